//! A pattern as an automaton with a state for each place where it takes a row.

use crate::plan::Regular;

/// Before the first row.
pub(super) const START: u32 = 0;

#[derive(Default)]
pub(super) struct State {
    /// That of the row that leads here.
    pub variable: usize,
    /// The states that the next row may lead to, the preferred first. All are preferred to ending here.
    pub next: Vec<u32>,
    pub accepts: bool,
}

/// The pattern with its repetitions written out. Each step names the steps that follow it.
enum Step {
    Take {
        state: u32,
        then: usize,
    },
    /// The first is preferred.
    Fork(Vec<usize>),
    Accept,
}

struct Builder {
    steps: Vec<Step>,
    states: Vec<State>,
}

pub(super) fn compile(expression: &Regular) -> Vec<State> {
    let mut builder = Builder { steps: vec![Step::Accept], states: vec![State::default()] };
    let first = builder.add(expression, 0);
    let Builder { steps, mut states } = builder;
    let takes = steps.iter().filter_map(|step| match *step {
        Step::Take { state, then } => Some((state, then)),
        _ => None,
    });
    for (state, then) in takes.chain([(START, first)]) {
        let (state, mut pending, mut seen) = (&mut states[state as usize], vec![then], vec![false; steps.len()]);
        while !state.accepts
            && let Some(step) = pending.pop()
        {
            match &steps[step] {
                _ if std::mem::replace(&mut seen[step], true) => {}
                Step::Take { state: next, .. } => state.next.push(*next),
                Step::Fork(choices) => pending.extend(choices.iter().rev()),
                Step::Accept => state.accepts = true,
            }
        }
    }
    states
}

impl Builder {
    fn push(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Returns the first step of `expression`, which goes on to `then`.
    fn add(&mut self, expression: &Regular, then: usize) -> usize {
        match expression {
            &Regular::Variable(variable) => {
                self.states.push(State { variable, ..State::default() });
                self.push(Step::Take { state: self.states.len() as u32 - 1, then })
            }
            Regular::Sequence(parts) => parts.iter().rev().fold(then, |then, part| self.add(part, then)),
            Regular::Choice(parts) => {
                let choices = parts.iter().map(|part| self.add(part, then)).collect();
                self.push(Step::Fork(choices))
            }
            &Regular::Repeat { ref body, min, max, greedy } => {
                let fork = |again: usize| Step::Fork(if greedy { vec![again, then] } else { vec![then, again] });
                let (mut rest, mut required) = (then, min);
                match max {
                    Some(max) => {
                        for _ in min..max {
                            let again = self.add(body, rest);
                            rest = self.push(fork(again));
                        }
                    }
                    None => {
                        let junction = self.push(Step::Accept);
                        let again = self.add(body, junction);
                        self.steps[junction] = fork(again);
                        // The loop's body is also the last of the required copies.
                        (rest, required) = if min == 0 { (junction, 0) } else { (again, min - 1) };
                    }
                }
                (0..required).fold(rest, |then, _| self.add(body, then))
            }
        }
    }
}
