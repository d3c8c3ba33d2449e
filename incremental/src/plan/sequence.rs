//! Programs that see each key's rows one by one, in order of time: process functions and patterns.

use std::sync::Arc;

use millrace_scalar::script::Script;
use millrace_scalar::{Datum, Expr};
use serde::{Deserialize, Serialize};

use super::SortKey;

/// Takes append-only input, and gives append-only output. A row is seen once the horizon of the node's
/// expiry has passed it; one without a time never is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sequence {
    pub partition: Vec<usize>,
    pub time: usize,
    /// Orders the rows of one time.
    pub ties: Vec<SortKey>,
    pub program: Program,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Program {
    /// Gives the partition, and then what the script emits. The script's row is the first columns of the input.
    Process {
        script: Arc<Script>,
        arguments: Vec<Datum>,
    },
    Pattern(Pattern),
}

/// `MATCH_RECOGNIZE`. A partial match keeps no rows, only a value in each register.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    /// Matches at least one row.
    pub expression: Regular,
    pub variables: Vec<Variable>,
    /// What registers take in from a row. Column `c` of the row `n` earlier is read as `n * width + c`.
    pub values: Vec<Expr>,
    pub registers: Vec<Register>,
    /// The registers that make up the row for a match.
    pub outputs: Vec<usize>,
    pub skip: Skip,
    /// A match's last row is less than this many microseconds after its first.
    pub within: Option<i64>,
}

/// Of several ways to match from one row, the one that backtracking would find first counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Regular {
    Variable(usize),
    Sequence(Vec<Regular>),
    Choice(Vec<Regular>),
    Repeat { body: Box<Regular>, min: usize, max: Option<usize>, greedy: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    /// Its columns are the registers, as they would be with the row taken for this variable.
    pub condition: Expr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Register {
    /// It is updated by each row that is taken for one of these.
    pub variables: Vec<usize>,
    pub update: Update,
}

/// A count starts at zero, and all else as NULL. A register that another names comes before it, and is
/// read as it was before the row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Update {
    Last(usize),
    /// Takes over what this register held.
    Previous(usize),
    /// Takes the value when the register `counter` is at `offset`.
    First {
        value: usize,
        counter: usize,
        offset: i64,
    },
    /// Counts rows, or those where a value is not NULL, up to `cap`.
    Count {
        value: Option<usize>,
        cap: i64,
    },
    /// The value has the type of the sum.
    Sum(usize),
    Min(usize),
    Max(usize),
    /// An array of the values. With `distinct`, it is in order and has no NULL.
    Collect {
        value: usize,
        distinct: bool,
    },
    /// The name of the variable.
    Classifier,
    /// The number of the first or the last row, for [`Skip::To`].
    Position {
        first: bool,
    },
}

/// Where the next match may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    /// At the position in this register.
    To(usize),
}

impl Program {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Process { .. } => "Process",
            Self::Pattern(_) => "Match",
        }
    }
}

impl Update {
    pub fn value(self) -> Option<usize> {
        match self {
            Self::Last(value) | Self::Sum(value) | Self::Min(value) | Self::Max(value) => Some(value),
            Self::First { value, .. } | Self::Collect { value, .. } => Some(value),
            Self::Count { value, .. } => value,
            Self::Previous(_) | Self::Classifier | Self::Position { .. } => None,
        }
    }
}

impl Regular {
    /// The fewest rows that it matches.
    pub fn min_rows(&self) -> usize {
        match self {
            Self::Variable(_) => 1,
            Self::Sequence(parts) => parts.iter().map(Self::min_rows).sum(),
            Self::Choice(parts) => parts.iter().map(Self::min_rows).min().unwrap_or(0),
            Self::Repeat { body, min, .. } => body.min_rows() * min,
        }
    }

    /// The fewest rows that come before one of `variable`, if it occurs.
    fn min_rows_before(&self, variable: usize) -> Option<usize> {
        match self {
            Self::Variable(own) => (*own == variable).then_some(0),
            Self::Sequence(parts) => {
                let starts = parts.iter().scan(0, |rows, part| Some(std::mem::replace(rows, *rows + part.min_rows())));
                parts.iter().zip(starts).filter_map(|(part, start)| Some(start + part.min_rows_before(variable)?)).min()
            }
            Self::Choice(parts) => parts.iter().filter_map(|part| part.min_rows_before(variable)).min(),
            Self::Repeat { body, .. } => body.min_rows_before(variable),
        }
    }
}

impl Pattern {
    /// Whether `PREV` can reach a row before a match's first, so that a key's last rows must always be kept.
    pub fn reads_before_match(&self, width: usize) -> bool {
        self.registers.iter().any(|register| {
            let back =
                register.update.value().and_then(|value| self.values[value].columns().pop()).unwrap_or(0) / width;
            let mut earliest = register.variables.iter().filter_map(|&it| self.expression.min_rows_before(it));
            back > 0 && earliest.any(|rows_before| rows_before < back)
        })
    }

    /// Whether an output is always the value of `column` in one of its match's rows, or NULL.
    pub fn passes_column(&self, output: usize, column: usize) -> bool {
        use Update::{First, Last, Max, Min};
        matches!(self.registers[self.outputs[output]].update, Last(value) | First { value, .. } | Min(value) | Max(value)
            if self.values[value].as_column() == Some(column))
    }
}
