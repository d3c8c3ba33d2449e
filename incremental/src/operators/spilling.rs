//! An operator whose state can leave memory, and comes back a key at a time.
//!
//! Algebra: state = what is in memory + the runs − what has been read back from them. Spilling saves the
//!          operator's records as one more run and starts it afresh, so a key that did not change is not written.
//! State:   the runs, the timers of their keys, and the records read back since the last spill.
//! Cost:    nothing until the first spill. Then a key is looked up on disk once between two spills.

use std::sync::Arc;

use hashbrown::HashSet;
use millrace_scalar::SqlResult;
use millrace_scalar::row::Rows;

use super::{Operator, Output, exchange_keys};
use crate::plan::Node;
use crate::spill::{Entries, Runs, Scratch};
use crate::state::{Extent, KeyHash, Records, Size, WakeUps, Writer};
use crate::time::earliest;
use crate::{Changes, Times, Weight};

/// When many keys are due at once, about this much of their state is in memory at a time.
const DUE_BYTES: usize = if cfg!(test) { 100 } else { 4 << 20 };
/// For how many epochs an operator is left alone when spilling it has proved to be in vain.
const PATIENCE: usize = 64;

pub(crate) struct Spilling {
    inner: Box<dyn Operator>,
    build: Box<dyn Fn() -> SqlResult<Box<dyn Operator>>>,
    /// The key columns of each input.
    keys: Vec<Vec<usize>>,
    /// Whether a checkpoint holds any of the state that is in memory.
    was_saved: bool,
    cold: Option<Box<Cold>>,
}

/// How much state an operator has, and where.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub memory: Size,
    pub spilled_bytes: u64,
    /// What spilling would free.
    pub spillable_bytes: usize,
}

struct Cold {
    scratch: Arc<dyn Scratch>,
    runs: Runs,
    /// The state at the last checkpoint.
    saved: Runs,
    wake_ups: WakeUps,
    /// The keys that are wholly in memory.
    present: HashSet<KeyHash>,
    /// Their records in the runs, negated.
    taken: Records,
    found: Entries,
    /// Those of the last epoch that closed.
    times: Times,
    /// The epochs with input since the last spill.
    epochs: usize,
    has_input: bool,
    /// How much the first epoch after each of the last two spills read back.
    needed_at_once: [usize; 2],
}

impl Cold {
    /// Reads a key's records into the operator, which lacks them.
    fn fetch(&mut self, hash: KeyHash, into: &mut dyn Operator) {
        self.runs.find(&hash.to_bytes(), &hash.to_bytes(), &mut self.found);
        for entry in self.found.iter() {
            into.load(entry.row(), entry.weight);
            self.taken.push(entry.bytes, -entry.weight);
        }
    }

    /// Whether most of what is in memory would be back within an epoch, as when one key holds it all.
    fn is_in_vain(&self) -> bool {
        let needed = self.needed_at_once[0].min(self.needed_at_once[1]);
        self.epochs < PATIENCE && 2 * self.taken.memory_bytes() < 3 * needed
    }
}

impl Spilling {
    pub fn new(node: &Node, build: impl Fn() -> SqlResult<Box<dyn Operator>> + 'static) -> SqlResult<Self> {
        let keys = (0..node.inputs.len()).filter_map(|port| exchange_keys(&node.op, port)).collect();
        Ok(Self { inner: build()?, build: Box::new(build), keys, was_saved: false, cold: None })
    }

    /// Not for use with [`Self::spill`], which would bring all that is cold back into memory at once.
    pub fn use_scratch(&mut self, scratch: &Arc<dyn Scratch>) {
        self.inner.use_scratch(scratch);
    }

    /// Moves all state to disk. Called between epochs, or between two keys of a restore.
    pub fn spill(&mut self, scratch: &Arc<dyn Scratch>, times: &Times) {
        if !self.inner.can_spill() || self.cold.is_none() && self.inner.state_size().bytes == 0 {
            return;
        }
        self.inner.resume(times);
        if self.cold.is_some() {
            return self.flush(Extent::Changes);
        }
        let mut unsaved = Runs::default();
        if self.was_saved {
            let mut changes = Records::default();
            self.inner.save(&mut Writer::new(Some(&mut changes), Extent::Changes));
            changes.spill(&mut unsaved, scratch);
        }
        let (runs, saved, wake_ups, present, taken, found) = Default::default();
        let (scratch, times) = (scratch.clone(), times.clone());
        let (epochs, has_input, needed_at_once) = Default::default();
        let cold =
            Cold { scratch, runs, saved, wake_ups, present, taken, found, times, epochs, has_input, needed_at_once };
        self.cold = Some(Box::new(cold));
        self.flush(if self.was_saved { Extent::Whole } else { Extent::Changes });
        if let Some(cold) = self.cold.as_mut().filter(|_| self.was_saved) {
            cold.saved.add(&cold.runs, 1);
            cold.saved.add(&unsaved, -1);
        }
    }

    pub fn footprint(&self) -> Footprint {
        let mut memory = self.inner.state_size();
        let Some(cold) = &self.cold else {
            let spillable_bytes = if self.inner.can_spill() { memory.bytes } else { 0 };
            return Footprint { memory, spilled_bytes: self.inner.spilled_bytes(), spillable_bytes };
        };
        memory.bytes += cold.taken.memory_bytes() + cold.present.allocation_size();
        let spillable_bytes = if cold.is_in_vain() { 0 } else { memory.bytes };
        Footprint { memory, spilled_bytes: cold.runs.bytes(), spillable_bytes }
    }

    pub fn push(&mut self, port: usize, changes: Changes, output: &mut dyn Output) {
        if let Some(cold) = &mut self.cold {
            let keys = Rows::keys(self.keys[port].iter().map(|&column| &changes.columns()[column]), changes.len());
            let mut needed = self.inner.needs(port, &changes, keys.iter().map(KeyHash::of).collect());
            needed.retain(|&hash| cold.present.insert(hash));
            cold.runs.sift(&mut needed, |hash| hash.to_bytes());
            needed.sort_unstable();
            needed.into_iter().for_each(|hash| cold.fetch(hash, &mut *self.inner));
            self.inner.resume(&cold.times);
            cold.has_input = true;
        }
        self.inner.push(port, changes, output);
    }

    /// [`Operator::close`], and then [`Operator::advance`].
    pub fn close(&mut self, times: &Times, output: &mut dyn Output) -> Option<i64> {
        self.inner.close(output);
        let mut alarm = self.inner.advance(times, output);
        let Some(cold) = &mut self.cold else { return alarm };
        cold.runs.tidy();
        if std::mem::take(&mut cold.has_input) {
            cold.epochs += 1;
            if cold.epochs == 1 {
                cold.needed_at_once = [cold.needed_at_once[1], cold.taken.memory_bytes()];
            }
        }
        let earlier = std::mem::replace(&mut cold.times, times.clone());
        let mut due = cold.wake_ups.take_due(times);
        due.retain(|hash| !cold.present.contains(hash));
        due.sort_unstable();
        due.dedup();
        let mut due = due.into_iter().peekable();
        while let (Some(cold), Some(_)) = (&mut self.cold, due.peek()) {
            let enough = cold.taken.memory_bytes() + DUE_BYTES;
            while let Some(hash) = due.next_if(|_| cold.taken.memory_bytes() < enough) {
                cold.present.insert(hash);
                cold.fetch(hash, &mut *self.inner);
            }
            self.inner.resume(&earlier);
            alarm = self.inner.advance(times, output);
            if due.peek().is_some() {
                self.flush(Extent::Changes);
            }
        }
        earliest([alarm, self.cold.as_ref().and_then(|cold| cold.wake_ups.alarm(times))])
    }

    pub fn emits_on_close(&self) -> bool {
        self.inner.emits_on_close()
    }

    /// Once it has spilled, all goes through the runs: they know what the last checkpoint lacks.
    pub fn save(&mut self, out: &mut Writer<'_>) {
        self.flush(Extent::Changes);
        let Some(cold) = &mut self.cold else {
            self.was_saved = true;
            return self.inner.save(out);
        };
        let mut changes = cold.runs.clone();
        changes.add(&std::mem::replace(&mut cold.saved, cold.runs.clone()), -1);
        out.put_spilled(changes);
        if !cold.runs.has_runs() {
            self.cold = None;
        }
    }

    pub fn load(&mut self, record: &[u8], weight: Weight) {
        self.inner.load(record, weight);
    }

    pub fn resume(&mut self, times: &Times) {
        self.cold.iter_mut().for_each(|cold| cold.times = times.clone());
        self.inner.resume(times);
    }

    fn flush(&mut self, extent: Extent) {
        let Some(cold) = &mut self.cold else { return };
        let mut records = std::mem::take(&mut cold.taken);
        (cold.present, cold.found, cold.epochs) = Default::default();
        self.inner.save(&mut Writer::new(Some(&mut records), extent));
        self.inner.list_timers(&mut cold.wake_ups.timetable(&cold.scratch, &cold.times));
        self.inner = (self.build)().expect("it was built once");
        self.inner.resume(&cold.times);
        records.spill(&mut cold.runs, &cold.scratch);
    }
}
