//! Triggers: a procedure is called for each row of a table, a source or a view.
//!
//! The rows wait in a backlog on disk, so a slow procedure holds up no write. A thread for each trigger runs a
//! batch of calls as one serializable transaction, whose record in the log also says how far the trigger has come.

mod backlog;
mod calls;
mod program;
mod state;
mod waves;
mod worker;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

pub(super) use backlog::{Entries, entry, entry_shape};
use crossbeam_channel::bounded;
use millrace_incremental::plan::RelationId;
use millrace_planner::catalog::{Definition, Relation};
use millrace_planner::procedure::Trigger;
use millrace_scalar::{SqlError, SqlResult};
use parking_lot::Mutex;
pub(super) use state::{Firing, TriggerState};
use worker::Worker;

use super::catalog::{Catalog, concurrently_dropped};
use super::{Context, Database, Transaction};

pub(super) fn trigger_of(definition: &Definition) -> &Trigger {
    definition.trigger().unwrap_or_else(|| unreachable!("{} is not a trigger", definition.name))
}

#[derive(Default)]
pub(super) struct Triggers {
    workers: Mutex<BTreeMap<RelationId, Worker>>,
}

impl Triggers {
    /// Why the trigger's last attempt failed, until one succeeds.
    pub fn error(&self, id: RelationId) -> Option<SqlError> {
        self.workers.lock().get(&id).and_then(Worker::error)
    }

    /// Gives up the calls under way, which are made again at the next start.
    pub fn stop(&self) {
        let workers = std::mem::take(&mut *self.workers.lock());
        workers.into_values().for_each(Worker::stop);
    }
}

impl Catalog {
    /// The triggers whose procedures write to the relation, or to a table that it is built on.
    pub(super) fn triggers_feeding(&self, id: RelationId) -> Vec<&Arc<Relation>> {
        let writers = self.upstream(&[id]).into_iter().flat_map(|table| {
            self.dependants(table).filter(move |user| user.procedure().is_some_and(|it| it.writes.contains(&table)))
        });
        let callers = writers.flat_map(|procedure| self.dependants(procedure.id));
        let mut triggers: Vec<_> = callers.filter(|caller| caller.trigger().is_some()).collect();
        triggers.sort_by_key(|trigger| trigger.id);
        triggers.dedup_by_key(|trigger| trigger.id);
        triggers
    }

    /// The triggers that lead to the relation by any number of steps, each after those that feed it. The
    /// relation is last, if it is a trigger.
    pub(super) fn triggers_leading_to(&self, id: RelationId) -> Vec<RelationId> {
        fn visit(catalog: &Catalog, id: RelationId, seen: &mut Vec<RelationId>, order: &mut Vec<RelationId>) {
            seen.push(id);
            let on = catalog.get(id).and_then(|relation| relation.trigger()).map(|trigger| trigger.on);
            for feeder in catalog.triggers_feeding(on.unwrap_or(id)) {
                if !seen.contains(&feeder.id) {
                    visit(catalog, feeder.id, seen, order);
                }
            }
            order.extend(on.map(|_| id));
        }
        let mut order = Vec::new();
        visit(self, id, &mut Vec::new(), &mut order);
        order
    }
}

impl Transaction {
    pub(super) fn create_trigger(&self, definition: Definition, context: &Context) -> SqlResult<()> {
        let (database, Trigger { plan, follows_log, .. }) = (&self.database, trigger_of(&definition));
        let caught_up = match follows_log {
            true => database.rewind_outdated_sources(plan, context).map(|()| None)?,
            false => Some(
                database.begin_backfill(plan, &definition.dependencies, Some(&definition), context)?.run(context)?,
            ),
        };
        // No other session may give it a thread first.
        let mut workers = database.triggers.workers.lock();
        let id = match caught_up {
            None => database.ask_durably(move |coordinator| coordinator.create_trigger(definition))?,
            Some((lease, contents)) => {
                let id = lease.id;
                database.ask_durably(move |coordinator| coordinator.create_view_trigger(id, definition, contents))?;
                id
            }
        };
        let (hold, release) = bounded(0);
        self.new_triggers.borrow_mut().push(hold);
        workers.insert(id, Worker::start(database.clone(), id, Some(release))?);
        Ok(())
    }
}

impl Database {
    /// Gives each trigger its thread, and ends those of triggers that are gone.
    pub(super) fn adjust_triggers(&self) -> SqlResult<()> {
        let mut workers = self.triggers.workers.lock();
        let snapshot = self.snapshot();
        let gone: Vec<_> = workers.extract_if(.., |id, _| !snapshot.triggers.contains_key(id)).collect();
        for &id in snapshot.triggers.keys() {
            if let Entry::Vacant(place) = workers.entry(id) {
                place.insert(Worker::start(self.clone(), id, None)?);
            }
        }
        // A procedure may be reading `millrace.triggers`.
        drop(workers);
        gone.into_iter().for_each(|(_, worker)| worker.stop());
        Ok(())
    }

    /// Waits until each trigger that leads to the relation has fired for all that its sources hold now.
    pub(super) fn flush_triggers(&self, relation: RelationId, context: &Context) -> SqlResult<()> {
        for id in self.snapshot().catalog.triggers_leading_to(relation) {
            self.wait_for_sources(id, context)?;
            self.adjust_triggers()?;
            let (reply, answer) = bounded(1);
            self.triggers.workers.lock().get(&id).ok_or_else(concurrently_dropped)?.flush(self.snapshot().epoch, reply);
            match context.interrupt.wait(&answer, None) {
                Err(_) if !self.snapshot().triggers.contains_key(&id) => return Err(concurrently_dropped()),
                answer => answer?.ok_or_else(concurrently_dropped)??,
            }
        }
        Ok(())
    }
}
