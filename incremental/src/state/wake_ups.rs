//! The timers of keys that have left memory.

use std::sync::Arc;

use super::KeyHash;
use crate::spill::{Entry, Runs, Scratch};
use crate::time::{TIME_BYTES, Threshold, Times, earliest, leading_time, time_bytes};

/// For each threshold that an operator waits for, the keys to read back once it has passed some time.
#[derive(Default)]
pub(crate) struct WakeUps(Vec<Agenda>);

struct Agenda {
    threshold: Threshold,
    /// An entry is a time and a hash. A key that has been read back since leaves a stale one, which is harmless.
    runs: Runs,
    /// All before this time have been taken.
    passed: i64,
    earliest: Option<i64>,
}

/// Takes an operator's timers as its state leaves memory.
pub(crate) struct Timetable<'a> {
    wake_ups: &'a mut WakeUps,
    scratch: &'a Arc<dyn Scratch>,
    times: &'a Times,
    next: usize,
}

impl Timetable<'_> {
    /// An operator lists the same thresholds in the same order every time.
    pub fn add(&mut self, threshold: &Threshold, timers: impl Iterator<Item = (i64, KeyHash)>) {
        let agendas = &mut self.wake_ups.0;
        if agendas.len() == self.next {
            let threshold = threshold.clone();
            agendas.push(Agenda { threshold, runs: Runs::default(), passed: i64::MIN, earliest: None });
        }
        let (agenda, reached) = (&mut agendas[self.next], threshold.at(self.times));
        self.next += 1;

        // A key's first timer brings back the others.
        let waiting = timers.filter(|&(time, _)| time >= reached);
        let mut timers: Vec<_> = waiting.map(|(time, hash)| (hash, time.max(agenda.passed))).collect();
        timers.sort_unstable();
        timers.dedup_by_key(|&mut (hash, _)| hash);
        timers.sort_unstable_by_key(|&(hash, time)| (time, hash));
        agenda.earliest = earliest([agenda.earliest, timers.first().map(|&(_, time)| time)]);
        let encode = |(hash, time): (KeyHash, i64)| time_bytes(time).into_iter().chain(hash.to_bytes());
        let bytes: Vec<u8> = timers.into_iter().flat_map(encode).collect();
        let entries = bytes.chunks(TIME_BYTES + KeyHash::BYTES).map(|bytes| Entry { bytes, key_len: 0, weight: 1 });
        agenda.runs.push(self.scratch, 1, entries);
    }
}

impl WakeUps {
    /// The operator has done all that `times` allow.
    pub fn timetable<'a>(&'a mut self, scratch: &'a Arc<dyn Scratch>, times: &'a Times) -> Timetable<'a> {
        Timetable { wake_ups: self, scratch, times, next: 0 }
    }

    /// The keys that have something to do, with repeats.
    pub fn take_due(&mut self, times: &Times) -> Vec<KeyHash> {
        let mut due = Vec::new();
        for agenda in &mut self.0 {
            let reached = agenda.threshold.at(times);
            if agenda.earliest.is_none_or(|earliest| reached <= earliest) {
                continue;
            }
            let mut entries = agenda.runs.seek(&[]);
            agenda.earliest = loop {
                let Some(entry) = entries.next_entry() else { break None };
                match leading_time(entry.bytes) {
                    time if time < reached => due.push(KeyHash::split(&entry.bytes[TIME_BYTES..]).0),
                    time => break Some(time),
                }
            };
            agenda.passed = reached;
            agenda.runs.forget_below(&time_bytes(reached));
            if agenda.earliest.is_none() {
                agenda.runs = Runs::default();
            }
        }
        due
    }

    pub fn alarm(&self, times: &Times) -> Option<i64> {
        earliest(self.0.iter().map(|agenda| agenda.threshold.alarm(times, agenda.earliest)))
    }
}
