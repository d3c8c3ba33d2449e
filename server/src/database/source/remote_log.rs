//! Sources whose log is kept by a peer, which may be away when a restart needs it, and which forgets old records.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::new_null_array;
use millrace_connectors::{FileAccess, Source};
use millrace_incremental::Changes;
use millrace_incremental::plan::RelationId;
use millrace_incremental::source::Extent;
use millrace_planner::catalog::{Definition, Relation};
use millrace_scalar::{SqlResult, SqlState, SqlType};
use millrace_storage::{RowSet, Sign};

use super::{SourceState, SourceStatus, connect};
use crate::database::catalog::column_types;
use crate::database::{Context, Database, Notice, Snapshot};

const RETRY: Duration = Duration::from_secs(1);

/// A slice's rows for the log, with NULL in the columns that were not built.
pub fn pack_copy(source: &Definition, changes: &[Changes]) -> Vec<u8> {
    let types = column_types(source);
    let typed = |batch: &Changes| {
        let columns = batch.columns().iter().zip(types.iter().map(SqlType::arrow_type));
        let columns =
            columns.map(|(it, ty)| if it.data_type().is_null() { new_null_array(&ty, it.len()) } else { it.clone() });
        batch.with_columns(columns.collect())
    };
    RowSet::new(types.clone()).encode(&changes.iter().map(typed).collect::<Vec<_>>()).pack()
}

pub fn unpack_copy(source: &Definition, packed: &[u8]) -> Vec<Changes> {
    let mut rows = RowSet::new(column_types(source));
    rows.add_packed(packed);
    rows.batches(Sign::Any).collect()
}

/// For recovery, which cannot give an epoch other rows than it had, and so must wait for the peer.
pub fn until_reached<T>(source: &Source, mut read: impl FnMut() -> SqlResult<T>) -> SqlResult<T> {
    loop {
        match read() {
            Err(error) if error.state == SqlState::ConnectionFailure && source.is_remote_log() => {
                tracing::warn!(%error, "recovery must read a source's records again, and waits for them");
                std::thread::sleep(RETRY);
            }
            outcome => return outcome,
        }
    }
}

/// Waits until a relation's history can be read again, if that takes a peer.
pub fn await_peer(snapshot: &Snapshot, id: RelationId, files: &FileAccess) -> SqlResult<()> {
    let has_records = |state: &Arc<SourceState>| state.history.iter().any(|extent| extent.start != extent.end);
    if snapshot.rows.contains_key(&id) || !snapshot.sources.get(&id).is_some_and(has_records) {
        return Ok(());
    }
    let source = connect(snapshot.catalog.require(id)?, files)?;
    if source.is_remote_log() { until_reached(&source, || source.check_input()) } else { Ok(()) }
}

impl Database {
    /// What a new view or a query can read again of a source's history, or `None` if the source is to start afresh.
    /// Leaving out what has expired is logged, so that a restart gives a view that is created now the same rows.
    pub(in crate::database) fn readable_history(
        &self,
        source: &Relation,
        snapshot: &Snapshot,
        context: &Context,
    ) -> SqlResult<Option<Arc<SourceState>>> {
        let (id, mut state) = (source.id, snapshot.sources[&source.id].clone());
        let expired = connect(source, &self.files)?.expired(&state.extents(), &self.pool)?;
        if !expired.is_empty() && state.status == SourceStatus::Idle || self.is_outdated(source, &state, context)? {
            return Ok(None);
        }
        if !expired.is_empty() || snapshot.forgot_at.contains_key(&id) {
            let message =
                format!("records of source {} have expired; reading from the oldest that is left", source.name);
            context.notify(Notice::info(message));
        }
        if !expired.is_empty() {
            Arc::make_mut(&mut state).forget(&expired);
            self.ask(move |coordinator| coordinator.expire(id, expired))?;
        }
        Ok(Some(state))
    }
}

impl SourceState {
    /// A partition keeps its last extent, even if that is then empty: it says where to go on.
    pub fn forget(&mut self, expired: &[Extent]) {
        let mut kept = vec![true; self.history.len()];
        for lost in expired {
            let last = self.history.iter().rposition(|extent| extent.partition == lost.partition);
            for (index, extent) in self.history.iter_mut().enumerate().filter(|(_, it)| it.partition == lost.partition)
            {
                if extent.end.lines <= lost.end.lines {
                    kept[index] = Some(index) == last;
                    *extent = Arc::new(Extent { start: extent.end, checksum: 0, ..Extent::clone(extent) });
                } else if extent.start == lost.start {
                    let checksum = extent.checksum.wrapping_sub(lost.checksum);
                    *extent = Arc::new(Extent { start: lost.end, checksum, ..Extent::clone(extent) });
                }
            }
        }
        self.widths.iter_mut().for_each(|(len, _)| *len = kept.iter().take(*len).filter(|kept| **kept).count());
        self.history = self.history.iter().zip(kept).filter(|(_, kept)| *kept).map(|(it, _)| it.clone()).collect();
    }
}
