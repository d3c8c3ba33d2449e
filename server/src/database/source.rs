//! What the database remembers of a source, and how it reaches the source's connector.

pub(super) mod remote_log;

use std::sync::Arc;

use imbl::Vector;
use millrace_connectors::{FileAccess, Slices, Source, SourceDefinition, is_change, join_extents, join_offsets};
use millrace_incremental::Pool;
use millrace_incremental::plan::RelationId;
use millrace_incremental::source::{Extent, ExtentKind, Post, Slice};
use millrace_planner::catalog::{Definition, Kind};
use millrace_scalar::{Env, SqlError, SqlResult, Zone};
use serde::{Deserialize, Serialize};

use super::rebuild::widened;
use super::{Context, Database};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SourceState {
    /// All that has been read, from which a new view or a restart gets the same rows.
    pub history: Vector<Arc<Extent>>,
    /// For each time that columns were added: the length of `history` then, and how many there were before.
    pub widths: Vec<(usize, usize)>,
    pub watermark: Option<i64>,
    pub rows_read: u64,
    pub rows_rejected: u64,
    pub status: SourceStatus,
    /// The partition with the least watermark.
    pub held_back_by: Option<String>,
    /// What last kept its reader from its peer, even if that has passed.
    pub last_error: Option<SqlError>,
    pub has_backlog: bool,
    /// While there is a backlog, when the last record that was read had been written, if its connector knows.
    pub written_at: Option<i64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceStatus {
    /// Nothing depends on it.
    #[default]
    Idle,
    Running,
    /// Its peer cannot be reached.
    Retrying,
    Finished,
    Failed,
}

impl SourceStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Retrying => "retrying",
            Self::Finished => "finished",
            Self::Failed => "failed",
        }
    }
}

impl SourceState {
    /// A source that stores its rows never reads them again, and keeps only where each partition ends.
    pub fn remember(&mut self, extents: Vec<Extent>, is_stored: bool) {
        for extent in extents {
            if is_stored && let Some(earlier) = self.history.iter().rposition(|it| it.partition == extent.partition) {
                self.history.remove(earlier);
            }
            if !is_stored && self.join(&extent) {
                continue;
            }
            let is_merged =
                extent.kind == ExtentKind::Generated && self.widths.last().is_none_or(|it| it.0 < self.history.len());
            // A generator keeps in these what, beside their numbers, its records depend on.
            let recipe = |extent: &Extent| (extent.kind, extent.checksum, extent.fingerprint);
            match self.history.back_mut().filter(|last| is_merged && recipe(last) == recipe(&extent)) {
                Some(last) => *last = Arc::new(Extent { start: last.start, floor: last.floor, ..extent }),
                None => self.history.push_back(Arc::new(extent)),
            }
        }
    }

    /// Adds the extent to the last of its partition, if that can be done and has the same columns.
    fn join(&mut self, extent: &Extent) -> bool {
        let is_messages = extent.kind == ExtentKind::Messages;
        let join = if is_messages { join_offsets } else { join_extents };
        let may_join = is_messages || extent.seam.is_some() && extent.start.bytes > 0;
        let last = may_join.then(|| self.history.iter().rposition(|it| it.partition == extent.partition)).flatten();
        let last = last.filter(|&last| self.widths.last().is_none_or(|it| it.0 <= last));
        let joined = last.and_then(|last| Some((last, join(&self.history[last], extent)?)));
        joined.map(|(last, joined)| self.history.set(last, Arc::new(joined))).is_some()
    }

    pub fn note_width(&mut self, width: usize) {
        self.widths.push((self.history.len(), width));
    }

    /// All the rows that were accepted. A column is NULL in those that were read before it was added.
    pub fn replay(&self, source: &Definition, wanted: &[bool], files: &FileAccess, pool: &Pool) -> SqlResult<Slices> {
        let (mut runs, mut start, extents) = (Vec::new(), 0, self.extents());
        for &(end, width) in self.widths.iter().chain([&(extents.len(), source.columns.len())]) {
            if start < end {
                let then = Definition { columns: source.columns[..width].to_vec(), ..source.clone() };
                runs.push((connect(&then, files)?, extents[start..end].to_vec(), wanted[..width].to_vec()));
            }
            start = end;
        }
        let (source, pool) = (source.clone(), pool.clone());
        let slices =
            runs.into_iter().flat_map(move |(reader, extents, wanted)| reader.replay(&extents, &wanted, &pool));
        Ok(Box::new(slices.map(move |slice| {
            let slice = slice?;
            let changes = slice.changes.iter().map(|batch| widened(batch, &source)).collect::<SqlResult<_>>()?;
            Ok(Slice { changes, ..slice })
        })))
    }

    pub fn extents(&self) -> Vec<Extent> {
        self.history.iter().map(|extent| Extent::clone(extent)).collect()
    }
}

impl Database {
    /// Hands records to a webhook source, and does not wait.
    pub fn post(&self, source: RelationId, post: Post) {
        self.tell(move |coordinator| coordinator.post(source, post));
    }

    /// Whether the input changed while nothing needed it. That is no failure: the source starts again.
    pub(super) fn is_outdated(&self, source: &Definition, state: &SourceState, context: &Context) -> SqlResult<bool> {
        if state.status != SourceStatus::Idle || state.history.is_empty() {
            return Ok(false);
        }
        let no_columns = vec![false; source.columns.len()];
        for slice in state.replay(source, &no_columns, &self.files, &self.pool)? {
            context.interrupt.check()?;
            if let Err(error) = slice {
                return if is_change(&error) { Ok(true) } else { Err(error) };
            }
        }
        Ok(false)
    }
}

/// Checks a source's options, and touches no input.
pub fn connect(definition: &Definition, files: &FileAccess) -> SqlResult<Source> {
    let Kind::Source(source) = &definition.kind else { unreachable!("{} is not a source", definition.name) };
    let declared = SourceDefinition {
        columns: definition.columns.clone(),
        generated: source.generated.clone(),
        not_null: source.not_null.clone(),
        key: source.primary_key.as_ref().map(|key| key.columns.clone()).unwrap_or_default(),
        metadata: source.metadata.clone(),
        watermark: source.watermark.clone(),
        options: source.options.clone(),
    };
    Source::new(&declared, &Env::new(Zone::parse(&source.time_zone)?, 0), files)
}
