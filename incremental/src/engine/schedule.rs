//! Which dataflows an epoch reaches, and in what order.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::Times;
use crate::plan::{Plan, RelationId};

struct Needs {
    scanned: BTreeSet<RelationId>,
    watched: BTreeSet<RelationId>,
    alarm: Option<i64>,
    /// The longest chain of dataflows that feeds it, once it is attached.
    depth: Option<usize>,
}

#[derive(Default)]
pub(super) struct Schedule {
    dataflows: HashMap<RelationId, Needs>,
    /// Each relation with an attached dataflow that scans it.
    readers: Pairs,
    /// Each relation with an attached dataflow that waits for its watermark.
    watchers: Pairs,
    alarms: BTreeSet<(i64, RelationId)>,
}

#[derive(Default)]
struct Pairs(BTreeSet<(RelationId, RelationId)>);

impl Pairs {
    fn of(&self, relation: RelationId) -> impl Iterator<Item = RelationId> {
        self.0.range((relation, RelationId(0))..=(relation, RelationId(u64::MAX))).map(|&(_, dataflow)| dataflow)
    }
}

impl Schedule {
    pub fn add(&mut self, dataflow: RelationId, plan: &Plan) {
        let scanned = plan.scans().map(|scan| scan.relation).collect();
        self.dataflows.insert(dataflow, Needs { scanned, watched: plan.watched(), alarm: None, depth: None });
    }

    pub fn attach(&mut self, dataflow: RelationId) {
        let mut needs = self.dataflows.remove(&dataflow).expect("created earlier");
        let feeding = needs.scanned.iter().filter_map(|scanned| self.dataflows.get(scanned)?.depth);
        needs.depth = Some(feeding.max().map_or(0, |depth| depth + 1));
        self.readers.0.extend(needs.scanned.iter().map(|&relation| (relation, dataflow)));
        self.watchers.0.extend(needs.watched.iter().map(|&relation| (relation, dataflow)));
        self.alarms.extend(needs.alarm.map(|alarm| (alarm, dataflow)));
        self.dataflows.insert(dataflow, needs);
        // One that replaces another may have readers already, and be deeper than they expect.
        let mut unvisited = vec![dataflow];
        while let Some(read) = unvisited.pop() {
            let least = self.dataflows[&read].depth.map(|depth| depth + 1);
            for reader in self.readers.of(read) {
                let depth = &mut self.dataflows.get_mut(&reader).expect("a reader is attached").depth;
                if *depth < least {
                    *depth = least;
                    unvisited.push(reader);
                }
            }
        }
    }

    pub fn rename(&mut self, old: RelationId, new: RelationId) {
        let needs = self.dataflows.remove(&old).expect("created earlier");
        self.dataflows.insert(new, needs);
    }

    pub fn remove(&mut self, dataflow: RelationId) {
        self.set_alarm(dataflow, None);
        if let Some(needs) = self.dataflows.remove(&dataflow) {
            needs.scanned.into_iter().for_each(|relation| _ = self.readers.0.remove(&(relation, dataflow)));
            needs.watched.into_iter().for_each(|relation| _ = self.watchers.0.remove(&(relation, dataflow)));
        }
    }

    pub fn attached(&self) -> impl Iterator<Item = RelationId> {
        self.dataflows.iter().filter(|(_, needs)| needs.depth.is_some()).map(|(&dataflow, _)| dataflow)
    }

    pub fn set_alarm(&mut self, dataflow: RelationId, alarm: Option<i64>) {
        let Some(needs) = self.dataflows.get_mut(&dataflow) else { return };
        if let Some(old) = std::mem::replace(&mut needs.alarm, alarm) {
            self.alarms.remove(&(old, dataflow));
        }
        self.alarms.extend(needs.depth.and(alarm).map(|alarm| (alarm, dataflow)));
    }

    pub fn next_alarm(&self) -> Option<i64> {
        self.alarms.first().map(|&(alarm, _)| alarm)
    }

    /// In levels, each of which reads only from those before it.
    pub fn reached(&self, changed: impl Iterator<Item = RelationId>, times: &Times) -> Vec<Vec<RelationId>> {
        let mut unvisited: Vec<RelationId> = changed.flat_map(|relation| self.readers.of(relation)).collect();
        unvisited.extend(times.watermarks.keys().flat_map(|&relation| self.watchers.of(relation)));
        unvisited
            .extend(self.alarms.iter().take_while(|(alarm, _)| *alarm <= times.clock).map(|&(_, dataflow)| dataflow));
        let mut levels: BTreeMap<_, BTreeSet<RelationId>> = BTreeMap::new();
        while let Some(dataflow) = unvisited.pop() {
            if levels.entry(self.dataflows[&dataflow].depth).or_default().insert(dataflow) {
                unvisited.extend(self.readers.of(dataflow));
            }
        }
        levels.into_values().map(Vec::from_iter).collect()
    }
}
