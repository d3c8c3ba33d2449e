//! An epoch's record in the log: a version, the length of a JSON header, the header, then tables' rows.

use std::sync::Arc;

use millrace_incremental::Epoch;
use millrace_incremental::plan::RelationId;
use millrace_incremental::source::{Extent, Rejected};
use millrace_planner::catalog::Relation;
use millrace_scalar::{SqlError, SqlResult};
use millrace_storage::{Log, LogPosition};
use serde::{Deserialize, Serialize};

use super::catalog::CatalogChange;
use super::triggers::Firing;

const VERSION: u8 = 1;
/// How many rejected records each relation lists. The newest are kept.
pub const REJECTED_LIMIT: usize = 10_000;

/// All that is needed to repeat an epoch. Views are not here: they follow from the rest.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub epoch: Epoch,
    pub clock: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub catalog: Vec<CatalogChange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceRecord>,
    /// The triggers whose backlogs get rows, each with the length of its part of what follows the header.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<(RelationId, usize)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub firings: Vec<Firing>,
    /// A source or a sink, and whether it is paused from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<(RelationId, bool)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<BackfillRecord>,
}

/// Brackets a backfill whose result depends on the epoch that it starts from.
#[derive(Serialize, Deserialize)]
pub enum BackfillRecord {
    /// The id is the dataflow's. If it is given up, nothing says so.
    Begin(Arc<Relation>),
    /// The record's change to the catalog takes over this dataflow.
    End(RelationId),
}

#[derive(Serialize, Deserialize)]
pub struct TableRecord {
    pub table: RelationId,
    /// The length of the table's part of what follows the header.
    pub row_bytes: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<i64>,
    /// Each `serial` column, and the last value that it has given out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub serials: Vec<(usize, i64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Rejected>,
    /// All of them, of which `rejected` has the newest.
    pub rows_rejected: u64,
}

#[derive(Serialize, Deserialize)]
pub enum SourceRecord {
    Read(SourceRead),
    /// Forgets all that was read, because the input changed while nothing needed it.
    Rewind(RelationId),
    /// Forgets the records that the peer has dropped, as `Source::expired` gives them.
    Expire(RelationId, Vec<Extent>),
}

#[derive(Serialize, Deserialize)]
pub struct SourceRead {
    pub source: RelationId,
    pub extents: Vec<Extent>,
    pub watermark: Option<i64>,
    pub rows_read: u64,
    pub rows_rejected: u64,
    pub rejected: Vec<Rejected>,
    /// The length of the source's part of what follows the header, if it stores its rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row_bytes: Option<usize>,
    /// The same, if it does not store them, but this record has a copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_bytes: Option<usize>,
}

impl Record {
    /// The relations whose packed changes follow the header, in order, each with their length.
    pub fn row_parts(&self) -> impl Iterator<Item = (RelationId, usize)> {
        let sources = self.sources.iter().filter_map(|source| match source {
            SourceRecord::Read(read) => Some((read.source, read.row_bytes.or(read.copy_bytes)?)),
            _ => None,
        });
        self.tables
            .iter()
            .map(|write| (write.table, write.row_bytes))
            .chain(sources)
            .chain(self.entries.iter().copied())
    }

    pub fn is_empty(&self) -> bool {
        self.catalog.is_empty() && self.tables.is_empty() && self.sources.is_empty() && self.firings.is_empty()
    }

    /// `rows` holds the packed changes of each of [`Self::row_parts`].
    pub fn append_to(&self, log: &mut Log, rows: &[Vec<u8>]) -> SqlResult<LogPosition> {
        let header = serde_json::to_vec(self).expect("a record is plain data");
        let length = (header.len() as u64).to_le_bytes();
        let parts = [&[VERSION][..], &length, &header].into_iter().chain(rows.iter().map(Vec::as_slice));
        log.append(&parts.collect::<Vec<_>>())
    }

    /// Also gives the packed changes of each of [`Self::row_parts`].
    pub fn parse(bytes: &[u8]) -> SqlResult<(Self, Vec<&[u8]>)> {
        let short = || SqlError::internal("it ends too soon");
        let rest = bytes.strip_prefix(&[VERSION]).ok_or_else(|| SqlError::internal("its version is unknown"))?;
        let (length, mut rest) = rest.split_first_chunk().ok_or_else(short)?;
        let header = rest.split_off(..u64::from_le_bytes(*length) as usize).ok_or_else(short)?;
        let mut json = serde_json::Deserializer::from_slice(header);
        // The planner has already limited how deep a definition's expressions nest.
        json.disable_recursion_limit();
        let record = Self::deserialize(&mut json).map_err(|error| SqlError::internal(error.to_string()))?;
        let rows = record.row_parts().map(|(_, len)| rest.split_off(..len).ok_or_else(short));
        let rows = rows.collect::<SqlResult<_>>()?;
        Ok((record, rows))
    }
}

/// Drops the records that the list would forget at once.
pub fn keep_newest(rejected: &mut Vec<Rejected>) {
    rejected.drain(..rejected.len().saturating_sub(REJECTED_LIMIT));
}
