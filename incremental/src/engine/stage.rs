//! A chain of operators as one timely operator: its capabilities, frontiers and failures.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use millrace_scalar::SqlError;
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::{DistributorPact, Pipeline};
use timely::dataflow::operators::InputCapability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use super::dataflow::{Edge, Tick};
use super::exchange::{ByKey, Parcel};
use crate::graph::Chain;
use crate::operators::{Footprint, Output};
use crate::plan::NodeId;
use crate::time::earliest;
use crate::{Changes, Times, Weight};

/// What one worker's stages have made since the engine last asked.
#[derive(Default)]
pub(super) struct Report {
    pub changes: Vec<Changes>,
    pub errors: HashMap<SqlError, Weight>,
    pub failure: Option<SqlError>,
    pub alarm: Option<i64>,
    /// The result is complete for every tick before this one.
    pub frontier: Tick,
}

pub(super) struct Stage {
    /// Gone once the dataflow has failed.
    chain: Option<Chain>,
    times: Rc<RefCell<Times>>,
    report: Rc<RefCell<Report>>,
}

type Drain = Box<dyn FnMut(&mut dyn FnMut(InputCapability<Tick>, &mut Parcel))>;

impl Stage {
    pub fn new(chain: Chain, times: Rc<RefCell<Times>>, report: Rc<RefCell<Report>>) -> Self {
        Self { chain: Some(chain), times, report }
    }

    /// An edge with key columns is exchanged by them.
    pub fn connect<'scope>(
        stage: Rc<RefCell<Self>>,
        scope: Scope<'scope, Tick>,
        edges: Vec<(Edge<'scope>, Option<Vec<usize>>)>,
    ) -> Edge<'scope> {
        let mut builder = OperatorBuilder::new("Stage".to_owned(), scope);
        let mut inputs: Vec<Drain> = Vec::new();
        for (edge, keys) in edges {
            inputs.push(match keys {
                Some(keys) => {
                    let mut input = builder.new_input(edge, DistributorPact(|_| ByKey(keys)));
                    Box::new(move |logic| input.for_each(logic))
                }
                None => {
                    let mut input = builder.new_input(edge, Pipeline);
                    Box::new(move |logic| input.for_each(logic))
                }
            });
        }
        let (mut output, edge) = builder.new_output();
        let closes = stage.borrow().chain.as_ref().is_some_and(Chain::emits_on_close);
        let is_timed = stage.borrow().chain.as_ref().is_some_and(|chain| chain.is_timed);
        builder.build(move |mut capabilities| {
            // Held from a tick's first input until it closes. The first tick closes even with no input,
            // and so does every tick of a chain that waits for time.
            let mut open = capabilities.pop().filter(|_| closes);
            move |frontiers| {
                let (stage, mut output) = (&mut *stage.borrow_mut(), output.activate());
                for (port, input) in inputs.iter_mut().enumerate() {
                    input(&mut |time, parcel| {
                        let send = &mut |changes| output.give(&time, &mut Parcel::from(changes));
                        stage.run(send, |chain, output| chain.push(port, std::mem::take(&mut parcel.0), output));
                        if closes && open.is_none() {
                            open = time.retain_least(0);
                        }
                    });
                }
                if let Some(time) = open.take_if(|time| frontiers.iter().all(|input| !input.less_equal(time.time()))) {
                    stage.close(&mut |changes| output.give(&time, &mut Parcel::from(changes)));
                    let has_ended = frontiers.iter().all(|input| input.is_empty());
                    open = (is_timed && !has_ended).then(|| time.delayed(&(time.time() + 1)));
                }
            }
        });
        edge
    }

    /// For work that emits nothing, between epochs.
    pub fn with_chain(&mut self, work: impl FnOnce(&mut Chain)) {
        self.run(&mut drop, |chain, _| work(chain));
    }

    pub fn footprints(&self) -> Vec<(NodeId, Footprint)> {
        self.chain.iter().flat_map(Chain::footprints).collect()
    }

    fn close(&mut self, send: &mut dyn FnMut(Changes)) {
        let (times, mut alarm) = (self.times.clone(), None);
        self.run(send, |chain, output| alarm = chain.close(&times.borrow(), output));
        let report = &mut *self.report.borrow_mut();
        report.alarm = earliest([report.alarm, alarm]);
    }

    /// A bug in an operator fails its view alone. If it stopped the server, the logged rows that
    /// provoked it would stop every restart too.
    fn run(&mut self, send: &mut dyn FnMut(Changes), work: impl FnOnce(&mut Chain, &mut dyn Output)) {
        let report = &mut *self.report.borrow_mut();
        if let (Some(chain), None) = (&mut self.chain, &report.failure)
            && catch_unwind(AssertUnwindSafe(|| work(chain, &mut StageOutput { send, report }))).is_err()
        {
            let error = SqlError::internal("an operator of this view failed");
            report.failure = Some(error.hint("The server's log has the cause. Drop the view and create it again."));
        }
        if report.failure.is_some() {
            self.chain = None;
        }
    }
}

struct StageOutput<'a> {
    send: &'a mut dyn FnMut(Changes),
    report: &'a mut Report,
}

impl Output for StageOutput<'_> {
    fn emit(&mut self, changes: Changes) {
        if !changes.is_empty() {
            (self.send)(changes);
        }
    }

    fn fail(&mut self, error: SqlError, weight: Weight) {
        *self.report.errors.entry(error).or_default() += weight;
    }

    fn abort(&mut self, error: SqlError) {
        self.report.failure.get_or_insert(error);
    }
}
