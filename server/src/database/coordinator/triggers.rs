//! Creating triggers, replacing their procedures, and adding rows to their backlogs.

use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::{Definition, Relation};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::Sign;

use super::Coordinator;
use super::ddl::creation;
use crate::database::backfill::Contents;
use crate::database::catalog::{CatalogChange, concurrently_altered, describe};
use crate::database::record::Record;
use crate::database::triggers::{Entries, entry, entry_shape, trigger_of};

impl Coordinator {
    /// Creates a trigger on a table or a source.
    pub fn create_trigger(&mut self, definition: Definition) -> SqlResult<RelationId> {
        self.check_creatable(&definition)?;
        let on = trigger_of(&definition).on;
        if self.head.catalog.require(on)?.columns.len() != definition.columns.len() {
            return Err(concurrently_altered(self.head.catalog.require(on)?));
        }
        let id = self.allocate_id();
        let trigger = Arc::new(Relation { id, definition });
        self.check_triggers_end(trigger.id, &trigger)?;
        let stored = self.head.rows.get(&on).filter(|_| self.head.sources.contains_key(&on));
        let entries = Vec::from_iter(
            stored.map(|rows| (trigger.id, entry(&trigger, &rows.batches(Sign::Any).collect::<Vec<_>>()))),
        );
        let (mut record, mut packed) =
            (Record { catalog: vec![CatalogChange::Create(trigger)], ..Record::default() }, Vec::new());
        log_entries(&entries, &mut record, &mut packed);
        self.open_epoch(record, &packed)?;
        self.add_entries(entries);
        self.adjust_sources(vec![on]);
        Ok(id)
    }

    /// Makes a trigger on a view of a dataflow that has caught up with its snapshot.
    pub fn create_view_trigger(&mut self, id: RelationId, definition: Definition, contents: Contents) -> SqlResult<()> {
        self.check_triggers_end(id, &definition)?;
        self.create_maintained(id, definition, contents)
    }

    /// Its triggers go on with the new body.
    pub(super) fn replace_procedure(&mut self, id: RelationId, definition: Definition) -> SqlResult<()> {
        self.check_triggers_end(id, &definition)?;
        self.change_catalog(vec![creation(id, definition)])
    }

    /// Fails if, with this definition, some trigger's calls would bring it more rows.
    pub(super) fn check_triggers_end(&self, id: RelationId, definition: &Definition) -> SqlResult<()> {
        let mut catalog = self.head.catalog.clone();
        catalog.apply(&creation(id, definition.clone()));
        for trigger in catalog.relations().filter(|relation| relation.trigger().is_some()) {
            if catalog.triggers_leading_to(trigger_of(trigger).on).contains(&trigger.id) {
                let on = describe(catalog.require(trigger_of(trigger).on)?);
                let message = format!("trigger {} would fire itself without end", trigger.name);
                return Err(SqlError::new(SqlState::InvalidObjectDefinition, message)
                    .detail(format!("What its procedure writes leads back to {on}.")));
            }
        }
        Ok(())
    }

    /// Follows the opening of their epoch.
    pub(super) fn add_entries(&mut self, entries: Entries) {
        entries.iter().for_each(|(trigger, entry)| self.record_history(*trigger, entry));
    }

    pub(super) fn repeat_entry(&mut self, trigger: RelationId, packed: &[u8]) -> SqlResult<()> {
        let mut entry = entry_shape(self.head.catalog.require(trigger)?);
        entry.add_packed(packed);
        self.record_history(trigger, &entry);
        Ok(())
    }
}

/// Entries are the last parts of a record.
pub(super) fn log_entries(entries: &Entries, record: &mut Record, packed: &mut Vec<Vec<u8>>) {
    for (trigger, entry) in entries {
        let bytes = entry.pack();
        record.entries.push((*trigger, bytes.len()));
        packed.push(bytes);
    }
}
