//! A declared source, and the three ways to read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use millrace_incremental::Pool;
use millrace_incremental::source::{Extent, Slice, SourceReader, Waker};
use millrace_scalar::{Column, Env, Expr, SqlError, SqlResult};
use serde::{Deserialize, Serialize};

use crate::file::{FileReader, FileSource, Replay, Until};
use crate::options::Options;
use crate::schema::Schema;
use crate::{FileAccess, Watermark};

/// What `CREATE SOURCE` says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceDefinition {
    pub columns: Vec<Column>,
    /// The position of each generated column, with its expression over the source's columns.
    pub generated: Vec<(usize, Expr)>,
    /// The positions of the columns declared `NOT NULL`.
    pub not_null: Vec<usize>,
    pub watermark: Option<Watermark>,
    /// Names are in lower case.
    pub options: BTreeMap<String, String>,
}

/// Slices in order. `next` waits for the pool's workers, so it must not be called on one of them.
pub type Slices = Box<dyn Iterator<Item = SqlResult<Slice>> + Send>;

#[derive(Clone)]
pub struct Source(Arc<FileSource>);

impl Source {
    /// Validates the options. It does not look at the input, so a restart does not depend on it.
    pub fn new(definition: &SourceDefinition, env: &Env, access: &FileAccess) -> SqlResult<Self> {
        let options = Options(&definition.options);
        options.require_connector("source", "file", &[])?;
        if options.flag("store")? == Some(true) {
            return Err(SqlError::unsupported("a source that stores its rows is not supported")
                .hint("Create a materialized view that selects from the source."));
        }
        Ok(Self(Arc::new(FileSource::new(options, Schema::new(definition, env)?, access)?)))
    }

    /// Checks that the input exists and may be read.
    pub fn check_input(&self) -> SqlResult<()> {
        self.0.check_input()
    }

    pub fn is_bounded(&self) -> bool {
        !self.0.follow
    }

    /// A live reader that goes on after `history`, the extents of all earlier slices.
    pub fn open(
        &self,
        history: &[Extent],
        wanted: &[bool],
        pool: &Pool,
        waker: Waker,
    ) -> SqlResult<Box<dyn SourceReader>> {
        let until = if self.is_bounded() { Until::Now } else { Until::Dropped };
        Ok(Box::new(FileReader::open(&self.0, history, wanted, until, pool, waker)?))
    }

    /// The rows that were accepted from these extents when they were first read.
    pub fn replay(&self, extents: &[Extent], wanted: &[bool], pool: &Pool) -> Slices {
        Box::new(Replay::new(&self.0, extents, wanted, pool))
    }

    /// Replays `history`, then reads the whole records that follow it now.
    pub fn scan(&self, history: &[Extent], wanted: &[bool], pool: &Pool) -> Slices {
        let (sender, wakes) = bounded(1);
        // A full channel already holds a wake.
        let waker = Arc::new(move || sender.try_send(()).unwrap_or(()));
        let rest: Slices = match FileReader::open(&self.0, history, wanted, Until::Now, pool, waker) {
            Ok(reader) => Box::new(Drain { reader: Some(reader), wakes }),
            Err(error) => Box::new(std::iter::once(Err(error))),
        };
        Box::new(self.replay(history, wanted, pool).chain(rest))
    }
}

/// Reads to the end, or to the first error.
struct Drain {
    reader: Option<FileReader>,
    wakes: Receiver<()>,
}

impl Iterator for Drain {
    type Item = SqlResult<Slice>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut reader = self.reader.take()?;
        loop {
            match reader.read() {
                Ok(Some(slice)) => {
                    self.reader = Some(reader);
                    return Some(Ok(slice));
                }
                Ok(None) if reader.is_finished() => return None,
                Ok(None) => self.wakes.recv().expect("the reader holds the sender"),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
