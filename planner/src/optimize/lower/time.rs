//! Lowers sessions, temporal joins and filters on the clock.

use millrace_incremental::plan::{AsOfJoin, ClockFilter, JoinKey, Op, Sessions};

use super::{Lowered, Lowering};
use crate::logical::{ColumnSet, Rel};

impl Lowering<'_> {
    /// `read` is what `rel` and its readers use.
    pub(super) fn timed(&mut self, rel: &Rel, read: &ColumnSet) -> Lowered {
        let inputs: Vec<Lowered> = rel.inputs().into_iter().map(|input| self.narrowed(input, read)).collect();
        let mut layout: Vec<_> = inputs.iter().flat_map(|input| &input.layout).copied().collect();
        let input = &inputs[0];
        let op = match rel {
            Rel::Sessions { partition, time, gap, calls, .. } => {
                if calls.is_some() {
                    layout.clone_from(partition);
                }
                let calls = calls.as_ref().map(|calls| input.aggregate_calls(calls));
                let (partition, time) = (input.positions(partition), input.position(*time));
                Op::Sessions(Sessions { partition, time, gap: *gap, calls })
            }
            Rel::AsOf { keys, times, .. } => {
                let key = |key: &JoinKey| JoinKey {
                    left: input.position(key.left),
                    right: inputs[1].position(key.right),
                    ..*key
                };
                let times = [0, 1].map(|side| inputs[side].position(times[side]));
                Op::AsOfJoin(AsOfJoin { keys: keys.iter().map(key).collect(), times })
            }
            Rel::ClockFilter { from, until, .. } => {
                let [from, until] = [from, until].map(|bound| bound.map(|column| input.position(column)));
                Op::ClockFilter(ClockFilter { from, until })
            }
            _ => unreachable!("called for these three"),
        };
        layout.extend(rel.defined());
        self.node(rel, op, inputs, layout)
    }
}
