//! A query as plain, versioned data: what the planner makes and both executors run.
//!
//! A view's plan is stored at `CREATE`, so a later planner never changes a running view. Wherever
//! an ordering leaves a tie, the whole input row breaks it, ascending in its exact encoding.

mod changelog;
mod inequalities;
mod sequence;
mod time;
mod window;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::row::Order;
use millrace_scalar::script::Script;
use millrace_scalar::table_function::TableFunction;
use millrace_scalar::{Datum, Env, Expr, SqlResult, SqlType};
use serde::{Deserialize, Serialize};

pub use changelog::{Changelog, ChangesRead, Envelope, HistoryLimits, Pane};
pub use inequalities::Inequality;
pub use sequence::{Pattern, Program, Register, Regular, Sequence, Skip, Update, Variable};
pub use time::{AsOfJoin, ClockFilter, ColumnFrontier, Delay, Emit, Frontier, Lookup, Sessions, Timing};
pub use window::{Frame, FrameBound, FrameExclusion, FrameUnit, Window, WindowCall, WindowFunction};

/// Names a table, source, view or sink. An id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RelationId(pub u64);

/// A position in [`Plan::nodes`].
pub type NodeId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Plan {
    pub version: u32,
    /// The time zone in which expressions are evaluated.
    pub time_zone: String,
    /// Each node comes after its inputs, and the last is the result. A node may feed several.
    pub nodes: Vec<Node>,
    /// Whether it frees state that later rows could have met, so that its result depends on when watermarks move.
    pub has_state_ttl: bool,
}

impl Plan {
    pub const VERSION: u32 = 1;

    pub fn new(nodes: Vec<Node>, time_zone: impl Into<String>) -> Self {
        Self { version: Self::VERSION, time_zone: time_zone.into(), nodes, has_state_ttl: false }
    }

    pub fn result(&self) -> &Node {
        self.nodes.last().expect("a plan has a node")
    }

    /// The relations whose watermarks it waits for.
    pub fn watched(&self) -> BTreeSet<RelationId> {
        let mut watched = BTreeSet::new();
        for frontier in self.nodes.iter().flat_map(|node| node.timing.frontiers()) {
            frontier.for_each_leaf(&mut |leaf| {
                if let Frontier::Relation(relation) = leaf {
                    watched.insert(*relation);
                }
            });
        }
        watched
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.nodes.iter().filter_map(|node| match &node.op {
            Op::Scan(scan) => Some(scan),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<NodeId>,
    /// The types of the output, which may have no columns at all.
    pub types: Vec<SqlType>,
    pub facts: Facts,
    pub timing: Timing,
}

/// What the planner has proved about a node's output. Operators are chosen by these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Facts {
    /// No change has a negative weight, not even one that cancels within its epoch.
    pub append_only: bool,
    /// Sets of columns on which no two rows agree. An empty set means at most one row.
    pub unique_keys: Vec<Vec<usize>>,
    /// The columns that a watermark or the clock bounds.
    pub frontiers: Vec<ColumnFrontier>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Scan(Scan),
    Values(Vec<Vec<Datum>>),
    Project(Vec<Expr>),
    Filter(Expr),
    /// The input's columns, then the functions' columns, then a `bigint` ordinal if asked for.
    /// Several functions advance together, and the shorter ones are padded with NULLs.
    Expand {
        calls: Vec<TableCall>,
        ordinality: bool,
    },
    /// Each row as many times as its `bigint` column says, which is not negative. The column stays.
    Repeat {
        count: usize,
    },
    /// All rows of all inputs.
    Union,
    Join(Join),
    Aggregate(Aggregate),
    TopN(TopN),
    Window(Window),
    Sessions(Sessions),
    Sequence(Arc<Sequence>),
    AsOfJoin(AsOfJoin),
    ClockFilter(ClockFilter),
    Emit(Emit),
    Recursive(Recursive),
    /// In a [`Recursive`] step: 0 is the working table, and `n` is the recursive node's input `n`.
    StepInput(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scan {
    pub relation: RelationId,
    pub columns: Vec<usize>,
    /// Lets a one-off query skip rows. A filter above the scan still decides which rows count.
    pub index: Option<IndexRead>,
    pub changes: Option<ChangesRead>,
}

/// The rows whose first indexed columns equal `equal`, and whose next one is within the bounds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IndexRead {
    /// The relation's columns that make up the index or key. The values below have their types.
    pub columns: Vec<usize>,
    /// One prefix for each range to read; no two are equal.
    pub equal: Vec<Vec<Datum>>,
    pub lower: Bound<Datum>,
    pub upper: Bound<Datum>,
}

/// A function that returns rows, found by its name and the types of its arguments unless it has a script.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableCall {
    pub name: String,
    pub args: Vec<Expr>,
    pub script: Option<Arc<Script>>,
}

impl TableCall {
    pub fn built_in(name: impl Into<String>, args: Vec<Expr>) -> Self {
        Self { name: name.into(), args, script: None }
    }

    pub fn function(&self, env: &Env) -> SqlResult<TableFunction> {
        match &self.script {
            Some(script) => Ok(TableFunction::of_script(script.clone())),
            None => {
                TableFunction::new(&self.name, &self.args.iter().map(|arg| arg.ty.clone()).collect::<Vec<_>>(), env)
            }
        }
    }
}

/// Gives the left columns and then the right ones; `Semi` and `Anti` give only the left.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// The rest of the condition, over the left columns and then the right ones.
    pub residual: Option<Expr>,
    pub lookup: Option<Lookup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

/// A column of each input, both of one Arrow type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinKey {
    pub left: usize,
    pub right: usize,
    pub nulls_match: bool,
}

/// Gives the keys and then the calls. With no keys there is always one row; with no calls it is
/// `DISTINCT`. Where equal keys differ in form, such as −0 and 0, a group shows their `Min`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Aggregate {
    pub keys: Vec<usize>,
    pub calls: Vec<AggregateCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    pub args: Vec<usize>,
    pub distinct: bool,
    /// A boolean column: only rows where it is true count.
    pub filter: Option<usize>,
    /// For functions that list their input. Ties break on the arguments.
    pub order: Vec<SortKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub order: Order,
}

/// The rows of each partition whose rank is within the limit, less the first `offset` rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TopN {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub ranking: Ranking,
    pub offset: u64,
    /// Rows that rank at most `offset + limit` are kept. `WITH TIES` is this under `Ranking::Rank`.
    pub limit: Option<u64>,
    /// Adds the rank as a last `bigint` column.
    pub with_rank: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

/// `WITH RECURSIVE`. Input 0 is the base; the others are what the step reads besides itself.
///
/// The working table has one more column than the result: a `bigint`, the round that made the row,
/// which is 0 for the base. The step gives the next round's rows, with that round last.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recursive {
    /// Its only leaves are [`Op::StepInput`]s.
    pub step: Plan,
    /// `UNION`, not `UNION ALL`.
    pub distinct: bool,
}
