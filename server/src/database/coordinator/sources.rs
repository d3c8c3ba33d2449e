//! The live readers of sources, and the statements that wait for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_incremental::plan::RelationId;
use millrace_incremental::source::{Extent, Mark, Outlook, Post, Slice, SourceReader};
use millrace_incremental::{Changes, HeldRows, Input};
use millrace_scalar::{SqlError, SqlResult};
use millrace_storage::RowSet;

use super::pacing::Pacing;
use super::{Coordinator, Reply, Request};
use crate::database::reconcile::reconcile;
use crate::database::record::{Record, SourceRead, SourceRecord, keep_newest};
use crate::database::source::remote_log::pack_copy;
use crate::database::source::{SourceStatus, connect};
use crate::database::triggers::Entries;

/// How long sources rest after the log has refused a record.
const STALL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sources {
    readers: BTreeMap<RelationId, Box<dyn SourceReader>>,
    pub(super) pacing: Pacing,
    /// Those that were asked in this epoch.
    asked: BTreeSet<RelationId>,
    /// What those gave for triggers.
    pub(super) entries: Entries,
    waiters: Vec<Waiter>,
    /// Why no reader is open, and until when.
    stalled: Option<(SqlError, Instant)>,
}

struct Waiter {
    relation: RelationId,
    marks: Vec<(RelationId, Mark)>,
    reply: Reply<()>,
}

/// A slice's rows, which count once their epoch is logged.
pub enum Arrival {
    Passing(Vec<Changes>, Vec<HeldRows>),
    Stored(RowSet),
}

impl Sources {
    pub fn wake(&mut self, source: RelationId) {
        self.pacing.wake(source);
    }

    pub fn stalled_until(&self) -> Option<Instant> {
        self.stalled.as_ref().map(|stalled| stalled.1)
    }

    pub fn is_open(&self, source: RelationId) -> bool {
        self.readers.contains_key(&source)
    }

    /// If one reader of a shared log is asked, all of them are, and up to one position.
    fn align_shared_logs(&mut self) {
        let shared_log = |id: &RelationId| Some(self.readers.get_mut(id)?.shared_log()?.0);
        let logs: BTreeSet<Arc<str>> = self.asked.iter().filter_map(shared_log).collect();
        for log in logs {
            let members = self.readers.iter_mut().filter_map(|(&id, reader)| {
                let (_, position) = reader.shared_log().filter(|(name, _)| *name == log)?;
                Some((id, reader, position))
            });
            let members: Vec<_> = members.collect();
            let Some(least) = members.iter().map(|member| member.2).min() else { continue };
            for (id, reader, _) in members {
                reader.stop_at(least);
                self.asked.insert(id);
            }
        }
    }

    /// Whether some statement waits for one source and not for the other.
    pub fn is_awaited_without(&self, source: RelationId, other: RelationId) -> bool {
        let awaits = |waiter: &Waiter, id| waiter.marks.iter().any(|mark| mark.0 == id);
        self.waiters.iter().any(|waiter| awaits(waiter, source) && !awaits(waiter, other))
    }
}

impl Coordinator {
    /// A source that is paused, stalled or gone has no reader, and the post is dropped.
    pub fn post(&mut self, source: RelationId, post: Post) {
        if let Some(reader) = self.sources.readers.get_mut(&source) {
            reader.receive(post);
            self.sources.wake(source);
        }
    }

    pub fn wait_for(&mut self, relation: RelationId, reply: Reply<()>) {
        match self.mark_sources(relation) {
            Ok(marks) => self.sources.waiters.push(Waiter { relation, marks, reply }),
            Err(error) => self.answer(reply, Err(error)),
        }
    }

    /// Forgets what an idle source has read, unless something has come to depend on it meanwhile.
    pub fn rewind(&mut self, source: RelationId) -> SqlResult<()> {
        let is_needed = self.dataflows.wanted(source).is_some() || self.head.triggers_on(source).next().is_some();
        if is_needed || !self.head.sources.contains_key(&source) {
            return Ok(());
        }
        self.open_epoch(Record { sources: vec![SourceRecord::Rewind(source)], ..Record::default() }, &[])
    }

    pub fn expire(&mut self, source: RelationId, expired: Vec<Extent>) -> SqlResult<()> {
        self.head.catalog.require(source)?;
        self.open_epoch(Record { sources: vec![SourceRecord::Expire(source, expired)], ..Record::default() }, &[])
    }

    /// Has a source go on from its position with a new reader, even after a failure.
    pub(super) fn reopen_source(&mut self, id: RelationId) {
        if !self.head.sources.contains_key(&id) {
            return;
        }
        self.sources.readers.remove(&id);
        self.head.failures.remove(&id);
        self.touch();
        self.adjust_sources(vec![id]);
        // A mark means something only to the reader that made it.
        let waiters = self.sources.waiters.extract_if(.., |waiter| waiter.marks.iter().any(|mark| mark.0 == id));
        for waiter in waiters.collect::<Vec<_>>() {
            self.wait_for(waiter.relation, waiter.reply);
        }
    }

    /// Opens, closes or narrows the readers of those relations that are sources, to suit the dataflows.
    pub(super) fn adjust_sources(&mut self, relations: Vec<RelationId>) {
        for id in relations {
            if !self.head.sources.contains_key(&id) {
                self.sources.readers.remove(&id);
                continue;
            }
            let is_whole = self.head.rows.contains_key(&id) || self.head.triggers_on(id).next().is_some();
            let whole = self.head.catalog.get(id).filter(|_| is_whole).map(|source| vec![true; source.columns.len()]);
            let awaited = self.dataflows.wanted(id).filter(|_| self.dataflows.is_awaited(id));
            let Some(wanted) = whole.as_deref().or(awaited) else {
                self.sources.readers.remove(&id);
                self.head.failures.remove(&id);
                self.set_status(id, SourceStatus::Idle);
                continue;
            };
            if self.head.paused.contains(&id) {
                self.sources.readers.remove(&id);
            } else if let Some(reader) = self.sources.readers.get_mut(&id) {
                reader.build_columns(wanted);
            } else if !self.is_replaying && !self.head.failures.contains_key(&id) && self.sources.stalled.is_none() {
                match self.open_reader(id, wanted) {
                    Ok(reader) => {
                        self.sources.readers.insert(id, reader);
                        self.set_status(id, SourceStatus::Running);
                    }
                    Err(error) => self.fail_source(id, error),
                }
            }
            self.sources.wake(id);
        }
    }

    /// Takes a slice from each reader that is due. The rows that are to be stored are added to `packed`.
    pub(super) fn read_sources(
        &mut self,
        clock: i64,
        packed: &mut Vec<Vec<u8>>,
    ) -> (Vec<SourceRecord>, Vec<(RelationId, Arrival)>) {
        self.sources.readers.retain(|source, _| self.head.sources.contains_key(source));
        if self.sources.stalled.take_if(|(_, until)| Instant::now() >= *until).is_some() {
            self.adjust_sources(self.head.sources.keys().copied().collect());
        }
        let (mut records, mut arrivals) = (Vec::new(), Vec::new());
        self.sources.asked = self.due_sources(clock);
        self.sources.align_shared_logs();
        for source in self.sources.asked.clone() {
            match self.read_source(source, clock, packed) {
                Ok(Some((read, arrival))) => {
                    records.push(SourceRecord::Read(read));
                    arrivals.push((source, arrival));
                    self.sources.wake(source);
                }
                Ok(None) => {}
                Err(error) => self.fail_source(source, error),
            }
        }
        (records, arrivals)
    }

    fn read_source(
        &mut self,
        source: RelationId,
        clock: i64,
        packed: &mut Vec<Vec<u8>>,
    ) -> SqlResult<Option<(SourceRead, Arrival)>> {
        let Some(reader) = self.sources.readers.get_mut(&source) else { return Ok(None) };
        let Some(mut slice) = reader.read(clock)? else { return Ok(None) };
        let (relation, records) = (self.head.catalog.require(source)?, slice.rows() + slice.rejected.len());
        let has_triggers = self.head.triggers_on(source).next().is_some();
        if slice.wants_copy || has_triggers || self.dataflows.is_read_by_latecomer(source) {
            slice.gather();
        }
        let entries = self.head.entries_for(source, || slice.changes.clone());
        let stored = self.head.rows.get(&source).map(|rows| reconcile(relation, rows, &mut slice)).transpose()?;
        self.sources.entries.extend(entries);
        let Slice { changes, held, mut rejected, extents, wants_copy, .. } = slice;
        let (rows_read, rows_rejected) = ((records - rejected.len()) as u64, rejected.len() as u64);
        keep_newest(&mut rejected);
        let watermark = reader.watermark();
        let bytes = stored.as_ref().map(RowSet::pack);
        let row_bytes = bytes.as_ref().map(Vec::len);
        let copy = (wants_copy && stored.is_none()).then(|| pack_copy(relation, &changes));
        let copy_bytes = copy.as_ref().map(Vec::len);
        packed.extend(bytes.or(copy));
        let read = SourceRead { source, extents, watermark, rows_read, rows_rejected, rejected, row_bytes, copy_bytes };
        let held = held.into_iter().map(|(_, rows)| rows).collect();
        Ok(Some((read, stored.map_or(Arrival::Passing(changes, held), Arrival::Stored))))
    }

    /// Gives a slice as input, if a dataflow reads it.
    pub(super) fn take_in(&mut self, source: RelationId, arrival: Arrival) -> Option<Input> {
        match arrival {
            Arrival::Passing(changes, held) => {
                self.count_rows(source, held.iter().map(|rows| rows.count as u64).sum());
                self.engine.supply(source, held);
                Some(Input { relation: source, changes })
            }
            Arrival::Stored(changes) => {
                let mut rows = self.head.stored(source).ok()?.clone();
                rows.add(&changes);
                self.store_table(source, rows, &changes)
            }
        }
    }

    /// Closes the readers, which have gone past what the log holds. They open again from there in a while.
    pub(super) fn stall_sources(&mut self, error: &SqlError) {
        tracing::warn!(%error, "pausing the sources");
        self.sources.readers.clear();
        self.sources.stalled = Some((error.clone(), Instant::now() + STALL));
        for waiter in std::mem::take(&mut self.sources.waiters) {
            self.answer(waiter.reply, Err(error.clone()));
        }
    }

    /// Ends the epoch: notes where the readers stand, and answers those who waited for that.
    pub(super) fn settle_sources(&mut self) {
        for id in std::mem::take(&mut self.sources.asked) {
            let Some(reader) = self.sources.readers.get_mut(&id) else {
                self.sources.pacing.note(id, &Outlook::default());
                continue;
            };
            let (outlook, is_finished) = (reader.outlook(), reader.is_finished());
            if let Some(acknowledge) = reader.acknowledgement() {
                self.after_publishing(acknowledge);
            }
            self.sources.pacing.note(id, &outlook);
            self.note_outlook(id, outlook, is_finished);
        }
        for mut waiter in std::mem::take(&mut self.sources.waiters) {
            let readers = &self.sources.readers;
            waiter.marks.retain(|(source, mark)| readers.get(source).is_some_and(|reader| !reader.has_reached(mark)));
            let health = self.head.catalog.require(waiter.relation).and(self.head.check_failures(&[waiter.relation]));
            if waiter.marks.is_empty() || health.is_err() {
                self.answer(waiter.reply, health);
            } else {
                self.sources.waiters.push(waiter);
            }
        }
        self.release_held_sources();
    }

    fn note_outlook(&mut self, id: RelationId, outlook: Outlook, is_finished: bool) {
        let Outlook { has_backlog, laggard, retrying, written_at, .. } = outlook;
        let status = match &retrying {
            _ if is_finished => SourceStatus::Finished,
            Some(_) => SourceStatus::Retrying,
            None => SourceStatus::Running,
        };
        self.set_status(id, status);
        let state = &self.head.sources[&id];
        if let Some(error) = retrying.filter(|error| state.last_error.as_ref() != Some(error)) {
            let source = self.head.catalog.get(id).map(|relation| relation.name.to_string());
            tracing::warn!(source, %error, "a source cannot reach its peer; it will try again");
            self.head.source_mut(id).last_error = Some(error);
            self.touch();
        }
        let state = &self.head.sources[&id];
        if (&state.held_back_by, state.has_backlog, state.written_at) != (&laggard, has_backlog, written_at) {
            let state = self.head.source_mut(id);
            (state.held_back_by, state.has_backlog, state.written_at) = (laggard, has_backlog, written_at);
            self.touch();
        }
    }

    pub(super) fn fail_source(&mut self, id: RelationId, error: SqlError) {
        self.sources.readers.remove(&id);
        self.set_status(id, SourceStatus::Failed);
        self.fail(id, error);
    }

    fn mark_sources(&mut self, relation: RelationId) -> SqlResult<Vec<(RelationId, Mark)>> {
        // A source that was dropped since the last epoch may still have its reader.
        self.head.catalog.require(relation)?;
        let mut marks = Vec::new();
        for id in self.head.catalog.upstream(&[relation]) {
            if let Some((error, _)) = self.sources.stalled.as_ref().filter(|_| self.head.sources.contains_key(&id)) {
                return Err(error.clone());
            }
            match self.sources.readers.get_mut(&id).map(|reader| reader.mark()) {
                Some(Ok(mark)) => {
                    marks.push((id, mark));
                    self.sources.wake(id);
                }
                Some(Err(error)) => self.fail_source(id, error),
                None => {}
            }
        }
        Ok(marks)
    }

    fn open_reader(&self, id: RelationId, wanted: &[bool]) -> SqlResult<Box<dyn SourceReader>> {
        let requests = self.requests.clone();
        let waker = Arc::new(move || drop(requests.send(Request::SourceReady(id))));
        let source = connect(self.head.catalog.require(id)?, &self.files)?;
        let state = &self.head.sources[&id];
        // Rows that are stored are needed on this node.
        let pool = if self.head.rows.contains_key(&id) { self.engine.pool() } else { self.engine.cluster_pool() };
        source.open(&state.extents(), state.watermark, wanted, &pool, waker)
    }

    fn set_status(&mut self, id: RelationId, status: SourceStatus) {
        if self.head.sources[&id].status != status {
            self.head.source_mut(id).status = status;
            self.touch();
        }
    }
}
