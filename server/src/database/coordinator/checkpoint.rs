//! When to take a checkpoint, and freezing the database for it. The writing holds up no epoch.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};
use millrace_incremental::Epoch;
use millrace_incremental::plan::RelationId;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::{Coordinator, Reply, Request, spawn_vital};
use crate::database::catalog::{describe, maintained_plan};
use crate::database::checkpointer::{Checkpointer, Frozen, Summary};
use crate::database::clock::follows_clock;
use crate::database::source::SourceStatus;

/// How many checkpoints `millrace.checkpoints` lists.
const LISTED: usize = 100;
/// The least time between attempts that fail.
const RETRY: Duration = Duration::from_secs(1);

struct Job {
    frozen: Frozen,
    savepoint: Option<Box<Path>>,
    reply: Option<Reply<()>>,
}

pub struct Checkpointing {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
    interval: Duration,
    /// The newest epoch that a checkpoint holds, or will if those under way succeed.
    covered: Epoch,
    under_way: usize,
    /// Whether that checkpoint may have many rows that are not spilled.
    holds_memory: bool,
    /// One interval after the first change that no checkpoint covers.
    next: Option<Instant>,
    finished: VecDeque<Summary>,
    /// The requests that wait for a backfill which needs the log.
    postponed: Vec<(Option<Box<Path>>, Reply<()>)>,
    /// The views and sinks whose input was out of reach at the start. Only the log can bring them back.
    pub stranded: BTreeSet<RelationId>,
}

impl Checkpointing {
    pub fn start(
        mut writer: Checkpointer,
        covered: Epoch,
        interval: Duration,
        requests: Sender<Request>,
    ) -> SqlResult<Self> {
        let (jobs, inbox) = unbounded();
        // The store may be new, or have missed the last checkpoint.
        let next = writer.has_store().then(Instant::now);
        let thread = spawn_vital("checkpointer", move || {
            for Job { frozen, savepoint, reply } in inbox {
                let written = writer.write(frozen);
                let uploaded = written.clone().and_then(|summary| writer.upload().map(|()| summary));
                let noted = uploaded.clone();
                let _ = requests.send(Request::Call(Box::new(|coordinator| coordinator.note_checkpoint(noted))));
                let result = savepoint.map_or(uploaded.map(drop), |path| written.and_then(|_| writer.copy_to(&path)));
                if let Some(reply) = reply {
                    let _ = reply.send(result);
                }
                if let Err(error) = writer.compact() {
                    tracing::warn!(%error, "could not compact the checkpoint");
                }
            }
        })?;
        Ok(Self {
            jobs,
            thread,
            interval,
            covered,
            under_way: 0,
            holds_memory: covered > 0,
            next,
            finished: VecDeque::new(),
            postponed: Vec::new(),
            stranded: BTreeSet::new(),
        })
    }

    /// Waits for the checkpoints under way.
    pub fn stop(self) {
        drop(self.jobs);
        self.thread.join().expect("the checkpointer ends the process if it panics");
    }
}

impl Coordinator {
    pub fn request_checkpoint(&mut self, savepoint: Option<Box<Path>>, reply: Reply<()>) {
        if let Some(stranded) = self.stranded() {
            let message = format!("cannot take a checkpoint while the input of {stranded} is out of reach");
            let error = SqlError::new(SqlState::ObjectNotInPrerequisiteState, message)
                .hint("Bring the input back and restart the server, or drop the views and sinks that are affected.");
            self.answer(reply, Err(error));
        } else if self.dataflows.latecomers.need_the_log() {
            self.checkpointing.postponed.push((savepoint, reply));
        } else {
            self.checkpoint(savepoint, Some(reply));
        }
    }

    pub(super) fn checkpoint_due(&self) -> Option<Instant> {
        self.checkpointing.next.filter(|_| self.checkpointing.under_way == 0 && self.may_trim_log())
    }

    fn may_trim_log(&self) -> bool {
        !self.dataflows.latecomers.need_the_log() && self.stranded().is_none()
    }

    fn stranded(&self) -> Option<String> {
        let id = self.checkpointing.stranded.iter().find(|id| self.head.failures.contains_key(id))?;
        self.head.catalog.get(*id).map(|relation| describe(relation))
    }

    fn checkpoint(&mut self, savepoint: Option<Box<Path>>, reply: Option<Reply<()>>) {
        self.checkpointing.under_way += 1;
        match self.freeze() {
            Ok(frozen) => {
                (self.checkpointing.covered, self.checkpointing.next) = (self.head.epoch, None);
                self.checkpointing.holds_memory = true;
                let jobs = self.checkpointing.jobs.clone();
                self.after_publishing(move || drop(jobs.send(Job { frozen, savepoint, reply })));
            }
            Err(error) => {
                // If it was the log's fsync that failed, this stops the server.
                self.publisher.sync(self.log.end());
                reply.into_iter().for_each(|reply| self.answer(reply, Err(error.clone())));
                self.note_checkpoint(Err(error));
            }
        }
    }

    /// Since the server started, oldest first.
    pub fn finished_checkpoints(&self) -> Vec<Summary> {
        self.checkpointing.finished.iter().cloned().collect()
    }

    pub(super) fn checkpoint_if_due(&mut self) {
        for (savepoint, reply) in std::mem::take(&mut self.checkpointing.postponed) {
            self.request_checkpoint(savepoint, reply);
        }
        let checkpointing = &mut self.checkpointing;
        if checkpointing.next.is_none() && checkpointing.covered < self.head.epoch {
            checkpointing.next = Instant::now().checked_add(checkpointing.interval);
        }
        if self.checkpoint_due().is_some_and(|due| Instant::now() >= due) {
            self.checkpoint(None, None);
        }
    }

    /// The checkpointer holds on to the rows that it last wrote, so rows that are spilled stay in memory until it
    /// has written them again.
    pub(super) fn relieve_memory(&mut self) {
        if self.memory.relieve(self.engine.crew(), &mut self.head) {
            if self.checkpointing.holds_memory && !self.is_replaying && self.may_trim_log() {
                self.checkpoint(None, None);
                self.checkpointing.holds_memory = false;
            }
            self.touch();
            self.publish();
        }
    }

    fn note_checkpoint(&mut self, outcome: SqlResult<Summary>) {
        let checkpointing = &mut self.checkpointing;
        checkpointing.under_way -= 1;
        match outcome {
            Ok(summary) => {
                tracing::debug!(summary.epoch, summary.bytes_written, ?summary.duration, "took a checkpoint");
                checkpointing.finished.drain(..checkpointing.finished.len().saturating_sub(LISTED - 1));
                checkpointing.finished.push_back(summary);
            }
            Err(error) => {
                tracing::warn!(%error, "could not take a checkpoint; it will be tried again");
                checkpointing.next = Instant::now().checked_add(checkpointing.interval.max(RETRY));
            }
        }
    }

    fn freeze(&mut self) -> SqlResult<Frozen> {
        self.settle_histories()?;
        let first_log = self.log.rotate()?;
        self.retire_ended_dataflows();
        let state = self.engine.freeze();
        Ok(Frozen { snapshot: self.head.clone(), next_id: self.next_id, state, first_log })
    }

    /// Frees the state of the dataflows that can never change again. One that reads a view can, for that
    /// view may be replaced.
    fn retire_ended_dataflows(&mut self) {
        let head = self.head.clone();
        for &id in head.dataflows.keys() {
            let Some(plan) = head.catalog.get(id).and_then(|relation| maintained_plan(relation)) else { continue };
            let has_ended = |source| head.sources.get(&source).is_some_and(|it| it.status == SourceStatus::Finished);
            if head.failures.contains_key(&id)
                || !follows_clock(plan) && plan.scans().all(|scan| has_ended(scan.relation))
            {
                self.head.dataflows.remove(&id);
                self.retire(id);
            }
        }
    }
}
