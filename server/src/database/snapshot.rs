//! The whole database at one epoch. A clone costs nothing, and a change copies only what it touches.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use millrace_connectors::stores_rows;
use millrace_incremental::plan::RelationId;
use millrace_incremental::source::Rejected;
use millrace_incremental::{Epoch, Weight};
use millrace_planner::access::RoleId;
use millrace_planner::catalog::{self, Kind, Name, Relation};
use millrace_scalar::{Datum, SqlError, SqlResult, SqlState, SqlType};
use millrace_storage::{History, Index, RowSet};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::Notice;
use super::catalog::{
    Catalog, CatalogChange, column_types, concurrently_altered, concurrently_dropped, describe, maintained_plan,
};
use super::clock::{FIRST_READING, aging_column};
use super::rebuild::{fill, widened_set};
use super::record::{REJECTED_LIMIT, Record, SourceRecord};
use super::sinks::has_backlog;
use super::source::SourceState;
use super::triggers::TriggerState;

/// How many rows fail with each error.
pub(super) type Errors = OrdMap<SqlError, Weight>;

/// A checkpoint stores every field.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub epoch: Epoch,
    /// Microseconds since 1970. It never goes back.
    pub(super) clock: i64,
    pub catalog: Catalog,
    /// Of tables, materialized views and stored sources. A checkpoint stores these apart.
    #[serde(skip)]
    pub(super) rows: OrdMap<RelationId, Arc<RowSet>>,
    pub(super) histories: OrdMap<RelationId, Arc<History>>,
    pub(super) tables: OrdMap<RelationId, TableState>,
    /// The tables that have a retention.
    pub(super) retained: OrdSet<RelationId>,
    /// The last epoch in which a table or a source lost old rows without retracting them.
    pub(super) forgot_at: OrdMap<RelationId, Epoch>,
    pub(super) sources: OrdMap<RelationId, Arc<SourceState>>,
    pub(super) rejected: OrdMap<RelationId, Vector<Arc<Rejected>>>,
    /// The views and sinks that hold state, each with the epoch that created its dataflow.
    pub(super) dataflows: OrdMap<RelationId, Epoch>,
    /// Only of the dataflows that have some.
    #[serde(with = "error_list")]
    pub(super) errors: OrdMap<RelationId, Errors>,
    /// Why a source or a dataflow has stopped for good.
    pub(super) failures: OrdMap<RelationId, SqlError>,
    pub(super) triggers: OrdMap<RelationId, TriggerState>,
    /// Sources and sinks.
    pub(super) paused: OrdSet<RelationId>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TableState {
    pub watermark: Option<i64>,
    pub rows_rejected: u64,
    /// The counters of `serial` columns as they were last logged.
    pub serials: Vec<(usize, i64)>,
    #[serde(skip)]
    pub shared: Arc<TableShared>,
}

/// The part of a table that belongs to no epoch.
#[derive(Default)]
pub(super) struct TableShared {
    /// Commits share it. A lone statement that has met a conflict holds it alone, to run undisturbed.
    pub gate: RwLock<()>,
    /// The last value that each `serial` column has given out.
    pub serials: Mutex<BTreeMap<usize, i64>>,
}

impl Snapshot {
    pub(super) fn new() -> Self {
        Self {
            epoch: 0,
            clock: FIRST_READING,
            dataflows: OrdMap::new(),
            catalog: Catalog::new(),
            rows: OrdMap::new(),
            histories: OrdMap::new(),
            tables: OrdMap::new(),
            retained: OrdSet::new(),
            forgot_at: OrdMap::new(),
            sources: OrdMap::new(),
            rejected: OrdMap::new(),
            errors: OrdMap::new(),
            failures: OrdMap::new(),
            triggers: OrdMap::new(),
            paused: OrdSet::new(),
        }
    }

    pub(super) fn stored(&self, id: RelationId) -> SqlResult<&RowSet> {
        self.rows.get(&id).map(Arc::as_ref).ok_or_else(concurrently_dropped)
    }

    pub(super) fn stored_mut(&mut self, id: RelationId) -> Option<&mut RowSet> {
        self.rows.get_mut(&id).map(Arc::make_mut)
    }

    pub(super) fn table(&self, id: RelationId) -> SqlResult<&TableState> {
        self.tables.get(&id).ok_or_else(concurrently_dropped)
    }

    pub(super) fn source_mut(&mut self, id: RelationId) -> &mut SourceState {
        Arc::make_mut(&mut self.sources[&id])
    }

    /// Moves to the record's epoch in all but the rows of tables and views. Gives the relations whose
    /// watermarks have moved.
    pub(super) fn apply(&mut self, record: Record) -> Vec<RelationId> {
        (self.epoch, self.clock) = (record.epoch, record.clock);
        record.catalog.iter().for_each(|change| self.change_catalog(change));
        match record.pause {
            Some((id, true)) => drop(self.paused.insert(id)),
            Some((id, false)) => drop(self.paused.remove(&id)),
            None => {}
        }
        record.firings.into_iter().for_each(|firing| self.apply_firing(firing));
        let mut moved = Vec::new();
        for write in record.tables {
            let table = &mut self.tables[&write.table];
            table.serials = write.serials;
            table.rows_rejected += write.rows_rejected;
            if write.watermark > table.watermark {
                table.watermark = write.watermark;
                moved.push(write.table);
            }
            self.list_rejected(write.table, write.rejected);
        }
        for source in record.sources {
            match source {
                SourceRecord::Read(read) => {
                    let state = self.source_mut(read.source);
                    state.remember(read.extents, read.row_bytes.is_some());
                    if std::mem::replace(&mut state.watermark, read.watermark) != read.watermark {
                        moved.push(read.source);
                    }
                    state.rows_read += read.rows_read;
                    state.rows_rejected += read.rows_rejected;
                    self.list_rejected(read.source, read.rejected);
                }
                SourceRecord::Expire(source, expired) => {
                    self.source_mut(source).forget(&expired);
                    self.forgot_at.insert(source, record.epoch);
                }
                SourceRecord::Rewind(source) => {
                    self.sources.insert(source, Arc::default());
                    self.rejected.remove(&source);
                }
            }
        }
        moved
    }

    pub(super) fn count_errors(&mut self, id: RelationId, changes: Vec<(SqlError, Weight)>) {
        let mut errors = self.errors.remove(&id).unwrap_or_default();
        for (error, change) in changes {
            let count = errors.remove(&error).unwrap_or(0) + change;
            if count != 0 {
                errors.insert(error, count);
            }
        }
        if !errors.is_empty() {
            self.errors.insert(id, errors);
        }
    }

    /// Fails if one of the relations, or anything that they are built on, has stopped for good.
    pub(super) fn check_failures(&self, relations: &[RelationId]) -> SqlResult<()> {
        if self.failures.is_empty() {
            return Ok(());
        }
        let Some((id, cause)) =
            self.catalog.upstream(relations).into_iter().find_map(|id| self.failures.get_key_value(&id))
        else {
            return Ok(());
        };
        let mut error = cause.clone();
        error.message = format!("{} has failed: {cause}", self.describe(*id));
        error.hint.get_or_insert_with(|| match self.catalog.get(*id) {
            Some(source) if self.sources.contains_key(id) && may_pass(cause) => {
                format!("Once its input is back, ALTER SOURCE {} RESUME goes on from where it stopped.", source.name)
            }
            _ => "Drop the views and sinks that are affected, and create them again.".into(),
        });
        Err(error)
    }

    /// Fails if waiting for the relation would never end, because it or one of its sources is paused.
    pub fn check_unpaused(&self, relation: RelationId) -> SqlResult<()> {
        let Some(id) = self.catalog.upstream(&[relation]).into_iter().find(|id| self.paused.contains(id)) else {
            return Ok(());
        };
        let paused = self.catalog.require(id)?;
        let kind = paused.kind.object_type().to_string().to_uppercase();
        Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("{} is paused", describe(paused)))
            .hint(format!("ALTER {kind} {} RESUME starts it again.", paused.name)))
    }

    /// What a reader of the relations has to be told: an error, or a warning for each view that lacks failed rows.
    pub(super) fn check_readable(&self, relations: &[RelationId], reader: RoleId) -> SqlResult<Vec<Notice>> {
        self.check_failures(relations)?;
        let mut warnings = Vec::new();
        if self.errors.is_empty() {
            return Ok(warnings);
        }
        let is_strict = |id: &RelationId| {
            let kind = self.catalog.get(*id).map(|relation| &relation.kind);
            matches!(kind, Some(Kind::MaterializedView(view)) if view.fail_on_error)
        };
        let upstream = self.catalog.upstream(relations);
        let strict = self.catalog.upstream(&upstream.iter().copied().filter(is_strict).collect::<Vec<_>>());
        for id in upstream {
            let Some((first, _)) = self.errors.get(&id).and_then(Errors::get_min) else { continue };
            // The message can quote a value that the view does not show.
            let inputs = self.catalog.get(id).map_or(&[][..], |view| &view.dependencies[..]);
            let first = match self.catalog.access.require_reads(reader, inputs, self) {
                Ok(()) => first.clone(),
                Err(_) => SqlError::new(first.state, format!("error {} in a hidden row", first.state.code())),
            };
            let hint = "The failures are listed in millrace.errors until their rows are corrected or deleted.";
            if strict.contains(&id) {
                return Err(first.detail(format!("A row of {} failed.", self.describe(id))).hint(hint));
            }
            let message = format!("{} leaves out rows that failed: {first}", self.describe(id));
            warnings.push(Notice::warning(SqlError::new(SqlState::Warning, message).hint(hint)));
        }
        Ok(warnings)
    }

    pub(super) fn empty_rows(&self, relation: &Relation) -> RowSet {
        self.empty_rows_with(relation, column_types(relation), None)
    }

    /// As they will be once the relation has these columns and this index.
    pub(super) fn empty_rows_with(
        &self,
        relation: &Relation,
        types: Vec<SqlType>,
        new: Option<&catalog::Index>,
    ) -> RowSet {
        RowSet::new(types).with_indexes(&self.indexes_of(relation, new))
    }

    /// Fails if the relation no longer has the columns that a statement was planned with.
    pub(super) fn check_same_shape(&self, planned: &Relation) -> SqlResult<()> {
        let present = self.catalog.require(planned.id)?;
        match std::ptr::eq(&**present, planned) || column_types(present) == column_types(planned) {
            true => Ok(()),
            false => Err(concurrently_altered(planned)),
        }
    }

    /// The indexes that the catalog asks for, one for each list of columns.
    fn indexes_of(&self, relation: &Relation, new: Option<&catalog::Index>) -> Vec<Index> {
        let mut indexes = Vec::from_iter(relation.own_key().map(|columns| Index { columns, unique: false }));
        let keys = self.catalog.keys(relation).into_iter().map(|(key, unique)| (key.columns, unique));
        for (columns, unique) in keys.chain(new.map(|index| (index.columns.clone(), index.unique))) {
            match indexes.iter_mut().find(|index| index.columns == columns) {
                Some(index) => index.unique |= unique,
                None => indexes.push(Index { columns, unique }),
            }
        }
        if let Kind::Table(table) = &relation.kind
            && let Some(column) = aging_column(table)
            && indexes.iter().all(|index| index.columns != [column])
        {
            indexes.push(Index { columns: vec![column], unique: false });
        }
        indexes
    }

    /// A dataflow that the catalog does not know serves a subscription.
    fn describe(&self, id: RelationId) -> String {
        self.catalog.get(id).map_or_else(|| "the query".to_owned(), |relation| describe(relation))
    }

    fn change_catalog(&mut self, change: &CatalogChange) {
        let subject = match change {
            CatalogChange::Create(relation) => Some(relation.clone()),
            CatalogChange::Drop(id) => self.catalog.get(*id).cloned(),
            CatalogChange::Alter(relation) => {
                self.widen(relation);
                None
            }
            CatalogChange::Replace(relation) => {
                self.dataflows.insert(relation.id, self.epoch);
                None
            }
            _ => None,
        };
        self.catalog.apply(change);
        let Some(relation) = subject else { return };
        if maintained_plan(&relation).is_some() {
            self.dataflows.insert(relation.id, self.epoch);
        }
        match (&relation.kind, change) {
            (Kind::Index(index), _) => self.reindex(index.on),
            (_, CatalogChange::Drop(id)) => self.forget(*id),
            (Kind::Source(source), _) => {
                self.sources.insert(relation.id, Arc::default());
                if stores_rows(&source.options, &source.generated) {
                    self.start_storing(&relation);
                }
            }
            (Kind::Trigger(_), CatalogChange::Create(_)) => self.start_trigger(&relation),
            (Kind::Sink(_), _) if has_backlog(&relation) => {
                self.histories.insert(relation.id, Arc::new(History::new(relation.id, 0)));
            }
            (Kind::Table(_) | Kind::MaterializedView(_), _) => {
                self.start_storing(&relation);
                if let Kind::Table(table) = &relation.kind {
                    self.retained.extend(table.retention.map(|_| relation.id));
                    self.tables.insert(relation.id, TableState::default());
                }
            }
            _ => {}
        }
    }

    /// Makes room for the columns that a new definition adds, if any.
    fn widen(&mut self, new: &Relation) {
        let Some(width) = self.catalog.get(new.id).map(|old| old.columns.len()).filter(|it| *it < new.columns.len())
        else {
            return;
        };
        let Some(rows) = self.rows.get(&new.id) else { return self.source_mut(new.id).note_width(width) };
        let rows = if rows.types().len() == width {
            widened_set(rows, new, &self.empty_rows(new)).expect("the rows were widened once already")
        } else {
            // An index may have been created or dropped while the session was widening them.
            rows.with_indexes(&self.indexes_of(new, None))
        };
        self.rows.insert(new.id, Arc::new(rows));
        let added = (width..new.columns.len())
            .map(|column| Datum::to_array([&fill(new, column).unwrap_or(Datum::Null)], &new.columns[column].ty));
        Arc::make_mut(&mut self.histories[&new.id]).add_columns(self.epoch, &added.collect::<Vec<_>>());
    }

    fn start_storing(&mut self, relation: &Relation) {
        self.rows.insert(relation.id, Arc::new(self.empty_rows(relation)));
        self.histories.entry(relation.id).or_insert_with(|| Arc::new(History::new(relation.id, 0)));
    }

    pub(super) fn reindex(&mut self, id: RelationId) {
        if let Some(relation) = self.catalog.get(id) {
            let rows = self.rows[&id].with_indexes(&self.indexes_of(relation, None));
            self.rows.insert(id, Arc::new(rows));
        }
    }

    pub(super) fn forget(&mut self, id: RelationId) {
        self.rows.remove(&id);
        self.histories.remove(&id);
        self.tables.remove(&id);
        self.retained.remove(&id);
        self.forgot_at.remove(&id);
        self.sources.remove(&id);
        self.rejected.remove(&id);
        self.dataflows.remove(&id);
        self.errors.remove(&id);
        self.failures.remove(&id);
        self.triggers.remove(&id);
        self.paused.remove(&id);
    }

    pub(super) fn list_rejected(&mut self, id: RelationId, records: Vec<Rejected>) {
        for record in records {
            let list = self.rejected.entry(id).or_default();
            if list.len() == REJECTED_LIMIT {
                list.pop_front();
            }
            list.push_back(Arc::new(record));
        }
    }
}

/// Whether a source's input is only out of reach, and not known to have changed.
pub(super) fn may_pass(error: &SqlError) -> bool {
    matches!(error.state, SqlState::UndefinedFile | SqlState::IoError | SqlState::InsufficientPrivilege)
        || error.state.code().starts_with("08")
}

impl catalog::Catalog for Snapshot {
    fn has_schema(&self, schema: &str) -> bool {
        self.catalog.has_schema(schema)
    }

    fn find(&self, name: &Name) -> Option<Arc<Relation>> {
        self.catalog.find(name).cloned()
    }

    fn get(&self, id: RelationId) -> Option<Arc<Relation>> {
        self.catalog.get(id).cloned()
    }

    fn in_schema(&self, schema: &str) -> Vec<Arc<Relation>> {
        self.catalog.relations().filter(|it| it.name.schema == schema && it.routine().is_none()).cloned().collect()
    }

    fn indexes(&self, id: RelationId) -> Vec<Arc<Relation>> {
        self.catalog.dependants(id).filter(|relation| matches!(relation.kind, Kind::Index(_))).cloned().collect()
    }

    fn dashboard(&self, name: &Name) -> Option<Arc<Relation>> {
        self.catalog.dashboard(name).cloned()
    }

    fn routines(&self, name: &Name) -> Vec<Arc<Relation>> {
        self.catalog.routines(name).cloned().collect()
    }
}

/// An error cannot be the key of a JSON object.
mod error_list {
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, Errors, OrdMap, RelationId, SqlError, Weight};

    pub fn serialize<S: Serializer>(all: &OrdMap<RelationId, Errors>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(all.iter().map(|(id, errors)| (id, Vec::from_iter(errors))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<OrdMap<RelationId, Errors>, D::Error> {
        let all = Vec::<(RelationId, Vec<(SqlError, Weight)>)>::deserialize(deserializer)?;
        Ok(all.into_iter().map(|(id, errors)| (id, Errors::from(errors))).collect())
    }
}
