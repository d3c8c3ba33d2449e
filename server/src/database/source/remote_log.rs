//! Sources whose log is kept by a peer, which may be away when a restart needs it, and which forgets old records.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::new_null_array;
use millrace_connectors::{FileAccess, Source};
use millrace_incremental::Changes;
use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::Definition;
use millrace_scalar::{SqlResult, SqlState, SqlType};
use millrace_storage::{RowSet, Sign};

use super::{SourceState, connect};
use crate::database::Snapshot;
use crate::database::catalog::column_types;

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
