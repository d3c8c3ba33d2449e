//! A plan that runs in an engine, and can be moved to another through its saved state.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use crate::plan::{Plan, RelationId};
use crate::spill::{InMemory, Scratch};
use crate::{Delivery, Engine, Input, Outcome, Records, Times, Weight};

const VIEW: RelationId = RelationId(9);

pub(crate) struct Subject {
    plan: Plan,
    pub engine: Engine,
    times: Times,
    has_spilled: bool,
    /// The sum of all that was frozen.
    pub saved: BTreeMap<Vec<u8>, Weight>,
}

impl Subject {
    pub fn start(plan: &Plan, workers: usize) -> Self {
        let mut engine = Engine::start(workers);
        engine.crew().use_scratch(&(Arc::new(InMemory) as Arc<dyn Scratch>));
        engine.create(VIEW, plan, Delivery::Collect).unwrap();
        engine.attach(VIEW);
        Self { plan: plan.clone(), engine, times: Times::default(), has_spilled: false, saved: BTreeMap::new() }
    }

    pub fn run_epoch(&mut self, inputs: Vec<Input>, times: &Times) -> Outcome {
        self.times = times.clone();
        let outcome = self.engine.catch_up(VIEW, inputs, times.clone());
        assert_eq!(outcome.failure, None);
        outcome
    }

    pub fn save(&mut self) {
        for (_, records) in self.engine.freeze() {
            let Ok(()) = records.try_for_each(|record, weight| {
                *self.saved.entry(record.to_vec()).or_default() += weight;
                Ok::<_, Infallible>(())
            });
        }
        self.saved.retain(|_, weight| *weight != 0);
    }

    pub fn spill(&mut self) {
        let scratch: Arc<dyn Scratch> = Arc::new(InMemory);
        self.has_spilled = true;
        (0..self.plan.nodes.len()).for_each(|node| self.engine.crew().spill(VIEW, node, &scratch));
    }

    /// If it has ever spilled, it does so while it is restored too.
    pub fn restart(&mut self, workers: usize) {
        self.save();
        self.engine = Self::start(&self.plan, workers).engine;
        let mut records = Records::default();
        for (record, weight) in self.saved.clone() {
            if self.has_spilled && records.memory_bytes() > 300 && !records.is_continued_by(&record) {
                self.engine.restore(VIEW, std::mem::take(&mut records));
                self.spill();
            }
            records.push(&record, weight);
        }
        self.engine.restore(VIEW, records);
        let outcome = self.engine.resume(VIEW, self.times.clone());
        assert!(outcome.changes.is_empty() && outcome.errors.is_empty() && outcome.failure.is_none(), "{outcome:?}");
    }
}
