//! A plan that runs in an engine, and can be moved to another through its saved state.

use std::collections::HashMap;

use crate::plan::{Plan, RelationId};
use crate::{Delivery, Engine, Input, Outcome, Records, Times, Weight};

const VIEW: RelationId = RelationId(9);

pub(super) struct Subject {
    plan: Plan,
    pub engine: Engine,
    times: Times,
    /// The sum of all that was frozen.
    pub saved: HashMap<Vec<u8>, Weight>,
}

impl Subject {
    pub fn start(plan: &Plan, workers: usize) -> Self {
        let mut engine = Engine::start(workers);
        engine.create(VIEW, plan, Delivery::Collect).unwrap();
        engine.attach(VIEW);
        Self { plan: plan.clone(), engine, times: Times::default(), saved: HashMap::new() }
    }

    pub fn run_epoch(&mut self, inputs: Vec<Input>, times: &Times) -> Outcome {
        self.times = times.clone();
        let outcome = self.engine.catch_up(VIEW, inputs, times.clone());
        assert_eq!(outcome.failure, None);
        outcome
    }

    pub fn save(&mut self) {
        for (_, records) in self.engine.freeze() {
            records.iter().for_each(|(record, weight)| *self.saved.entry(record.to_vec()).or_default() += weight);
        }
        self.saved.retain(|_, weight| *weight != 0);
    }

    pub fn restart(&mut self, workers: usize) {
        self.save();
        self.engine = Self::start(&self.plan, workers).engine;
        let mut records = Records::default();
        self.saved.iter().for_each(|(record, &weight)| records.push(record, weight));
        self.engine.restore(VIEW, records);
        let outcome = self.engine.resume(VIEW, self.times.clone());
        assert!(outcome.changes.is_empty() && outcome.errors.is_empty() && outcome.failure.is_none(), "{outcome:?}");
    }
}
