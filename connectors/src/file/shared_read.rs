//! A chunk that has been read ahead, and that any node of the cluster may decode.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use millrace_incremental::wire::Blob;
use millrace_incremental::{Errand, Held, Pool};
use millrace_scalar::SqlResult;

use super::FileSource;
use super::lines::{Lines, Text};
use crate::chunk::{Chunk, contain_panic};
use crate::errand::Input;
use crate::format::Layout;

pub(super) struct SharedRead {
    pub source: Arc<FileSource>,
    pub pool: Pool,
    pub built: Arc<[bool]>,
    pub layout: Arc<Layout>,
    pub at_start: bool,
    pub bytes: Arc<Blob>,
    /// Where the same bytes are on disk, and whether some node has failed to find the reader's files.
    pub in_file: Option<(Text, Arc<AtomicBool>)>,
    pub deliver: Box<dyn FnOnce(SqlResult<Chunk>) + Send>,
}

impl Errand for SharedRead {
    fn run(self: Box<Self>) {
        let Self { source, built, layout, at_start, bytes, deliver, .. } = *self;
        let decode = || layout.decode(Arc::unwrap_or_clone(bytes).0, at_start, &source.schema, &built);
        deliver(contain_panic(|| Ok(Chunk::new(decode(), &source.schema))));
    }

    fn describe(&self) -> Vec<u8> {
        let text = self.in_file.as_ref().map_or_else(|| Text::Enclosed(self.bytes.clone()), |(text, _)| text.clone());
        let lines = Lines { layout: self.layout.clone(), at_start: self.at_start, text };
        self.source.schema.recipe.request(&self.built, Input::Lines(lines))
    }

    fn finish(self: Box<Self>, answer: &[u8], rows: Held) {
        let (layout, bytes, at_start) = (self.layout.clone(), self.bytes.clone(), self.at_start);
        let origin = move || layout.origin(Arc::unwrap_or_clone(bytes).0, at_start);
        match Chunk::of_answer(answer, rows, origin) {
            Ok(chunk) => (self.deliver)(Ok(chunk)),
            Err(error) => {
                if self.in_file.as_ref().is_some_and(|(_, is_unshared)| !is_unshared.swap(true, Ordering::Relaxed)) {
                    tracing::info!(%error, "another node cannot read a source's files, so their contents are sent");
                }
                self.pool.clone().spawn(|| self.run());
            }
        }
    }
}
