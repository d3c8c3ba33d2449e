//! The relational algebra that queries are bound to and optimized in.
//!
//! A column is named by a number that is unique in its statement, in [`ExprKind::Column`] and in
//! the structures borrowed from the plan alike. So a [`Rel`] gives a *set* of columns, nothing
//! needs a projection, and an outer reference is just a column that the input does not give.
//! A `Rel` must appear only once in a statement: [`Builder::share`] makes one readable many times.
//!
//! [`ExprKind::Column`]: millrace_scalar::ExprKind::Column

mod builder;
mod facts;
mod grouping_sets;
pub(crate) mod predicates;
mod set_operations;
mod time;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_incremental::plan::{
    AggregateCall, ChangesRead, ColumnFrontier, JoinKey, JoinKind, Ranking, RelationId, Sequence, SortKey, TableCall,
    WindowCall,
};
use millrace_scalar::{Expr, SqlType};

pub use builder::Builder;
pub(crate) use facts::Facts;
pub use grouping_sets::GroupingSets;
pub use set_operations::SetOperator;
pub use time::Emit;

pub type ColumnId = usize;
pub type ColumnSet = BTreeSet<ColumnId>;
/// Names a subplan that several others read.
pub type SharedId = usize;

/// Rows, and which of their columns are wanted in which order. A column may be listed twice.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub rel: Rel,
    pub columns: Vec<ColumnId>,
}

/// What the optimizer knows of a table, source or materialized view. Columns are positions in it.
#[derive(Clone, Debug)]
pub struct StoredRelation {
    pub id: RelationId,
    pub types: Vec<SqlType>,
    pub not_null: Vec<usize>,
    pub append_only: bool,
    /// Sets of columns on which no two rows agree, where NULL agrees with NULL. So a `UNIQUE`
    /// constraint counts only if its columns are `NOT NULL`.
    pub unique_keys: Vec<Vec<usize>>,
    /// The columns of each key and index that an `IndexRead` may name.
    pub indexes: Vec<Vec<usize>>,
    /// With this, the fields above describe the relation's changelog.
    pub changes: Option<ChangesRead>,
    pub frontiers: Vec<ColumnFrontier>,
    /// Whether a row can still change below a watermark that `frontiers` name.
    pub allows_lateness: bool,
}

#[derive(Clone, Debug)]
pub enum Rel {
    /// Gives a column for each listed position.
    Scan {
        relation: Arc<StoredRelation>,
        columns: Vec<(usize, ColumnId)>,
    },
    /// The expressions may read outer columns.
    Values {
        columns: Vec<ColumnId>,
        rows: Vec<Vec<Expr>>,
    },
    /// Reads a shared subplan, and gives each listed column of it under the second number.
    Shared {
        id: SharedId,
        columns: Vec<(ColumnId, ColumnId)>,
    },
    /// The rows that the last round of the [`Recursive`] with this `id` made.
    WorkingTable {
        id: usize,
        columns: Vec<ColumnId>,
    },
    /// Adds columns. Each is computed from the input alone, not from the others.
    Map {
        input: Box<Rel>,
        columns: Vec<(ColumnId, Expr)>,
    },
    /// A later predicate raises no error on a row that an earlier one rejects.
    Filter {
        input: Box<Rel>,
        predicates: Vec<Expr>,
    },
    /// Adds the columns of all table functions in turn. Their arguments may read outer columns.
    Expand {
        input: Box<Rel>,
        calls: Vec<TableCall>,
        columns: Vec<ColumnId>,
        ordinality: Option<ColumnId>,
    },
    /// Each row as many times as its `bigint` column says.
    Repeat {
        input: Box<Rel>,
        count: ColumnId,
    },
    /// `UNION ALL`.
    Union {
        inputs: Vec<Query>,
        columns: Vec<ColumnId>,
    },
    /// Neither side reads the other's columns. With no conditions, every pair matches.
    Join {
        kind: JoinKind,
        left: Box<Rel>,
        right: Box<Rel>,
        on: Vec<Expr>,
    },
    /// Evaluates `subquery`, which may read the columns of `input`, for each row of `input`.
    ///
    /// Where `guard` is not true, the subquery raises no error and what it adds means nothing.
    Dependent {
        input: Box<Rel>,
        subquery: Box<Rel>,
        kind: Dependence,
        guard: Option<Expr>,
    },
    /// Gives the keys, under the numbers they had, and the calls. No keys means exactly one row.
    Aggregate {
        input: Box<Rel>,
        keys: Vec<ColumnId>,
        calls: Vec<(ColumnId, AggregateCall)>,
    },
    TopN {
        input: Box<Rel>,
        top: Top,
    },
    /// Adds a column for each call. A frame's `Value` bound reads the sort column as column 0.
    Window {
        input: Box<Rel>,
        partition: Vec<ColumnId>,
        order: Vec<SortKey>,
        calls: Vec<(ColumnId, WindowCall)>,
    },
    /// Adds the bounds of each row's session. With `calls`, gives only those, the partition and the calls.
    Sessions {
        input: Box<Rel>,
        partition: Vec<ColumnId>,
        time: ColumnId,
        gap: i64,
        start: ColumnId,
        end: ColumnId,
        calls: Option<Vec<(ColumnId, AggregateCall)>>,
    },
    /// Gives only `columns`. The sequence numbers its input's columns by their positions in `reads`.
    Sequence {
        input: Box<Rel>,
        reads: Vec<ColumnId>,
        sequence: Arc<Sequence>,
        columns: Vec<ColumnId>,
    },
    /// Adds the right row with each left row's key and the latest time at or before its own, or NULLs.
    AsOf {
        left: Box<Rel>,
        right: Box<Rel>,
        keys: Vec<JoinKey>,
        times: [ColumnId; 2],
    },
    /// An inner or left join in which a left row meets the right input only as that is when the row arrives.
    Lookup {
        kind: JoinKind,
        left: Box<Rel>,
        right: Box<Rel>,
        on: Vec<Expr>,
    },
    /// The rows for which `from <= now() < until`.
    ClockFilter {
        input: Box<Rel>,
        from: Option<ColumnId>,
        until: Option<ColumnId>,
    },
    Recursive(Box<Recursive>),
}

/// What a [`Rel::Dependent`] makes of its subquery's rows.
#[derive(Clone, Debug)]
pub enum Dependence {
    /// `JOIN LATERAL`, or `LEFT JOIN LATERAL` if `outer`. Adds all the subquery's columns.
    Lateral { outer: bool, on: Vec<Expr> },
    /// Adds these columns of the subquery's only row: NULL if it has none, error 21000 if several.
    Scalar { columns: Vec<ColumnId> },
    /// Adds a boolean that is never NULL.
    Exists { output: ColumnId },
    /// Adds the three-valued `OR` of `test`, which reads both sides, over the subquery's rows.
    /// `x IN (…)` tests `x = y`, and `x < ALL (…)` is the negation of a test of `NOT (x < y)`.
    Any { output: ColumnId, test: Expr },
}

/// The rows of each partition that rank after `offset` and at most `offset + limit`.
#[derive(Clone, Debug)]
pub struct Top {
    pub partition: Vec<ColumnId>,
    pub order: Vec<SortKey>,
    pub ranking: Ranking,
    pub offset: u64,
    pub limit: Option<u64>,
    /// A `bigint` column to add.
    pub rank: Option<ColumnId>,
}

/// `WITH RECURSIVE`. The base, the step, its working table and `columns` have the same types.
#[derive(Clone, Debug)]
pub struct Recursive {
    pub id: usize,
    pub base: Query,
    /// Once decorrelated, it and its working table also have the round as their last column.
    pub step: Query,
    pub columns: Vec<ColumnId>,
    /// `UNION`, not `UNION ALL`.
    pub distinct: bool,
}

/// One row of no columns: what a `SELECT` without `FROM` reads.
impl Default for Rel {
    fn default() -> Self {
        Self::Values { columns: Vec::new(), rows: vec![Vec::new()] }
    }
}

impl Rel {
    pub fn filter(self, predicate: Expr) -> Self {
        self.filter_all(vec![predicate])
    }

    pub fn filter_all(self, predicates: Vec<Expr>) -> Self {
        if predicates.is_empty() { self } else { Self::Filter { input: Box::new(self), predicates } }
    }

    pub fn map(self, columns: Vec<(ColumnId, Expr)>) -> Self {
        if columns.is_empty() { self } else { Self::Map { input: Box::new(self), columns } }
    }

    pub fn join(self, kind: JoinKind, right: Rel, on: Vec<Expr>) -> Self {
        Self::Join { kind, left: Box::new(self), right: Box::new(right), on }
    }

    pub fn dependent(self, subquery: Rel, kind: Dependence, guard: Option<Expr>) -> Self {
        Self::Dependent { input: Box::new(self), subquery: Box::new(subquery), kind, guard }
    }

    pub fn aggregate(self, keys: Vec<ColumnId>, calls: Vec<(ColumnId, AggregateCall)>) -> Self {
        Self::Aggregate { input: Box::new(self), keys: without_repeats(keys), calls }
    }

    /// `SELECT DISTINCT`: gives only `columns`, and no row for no input even if there are none.
    pub fn distinct(self, columns: Vec<ColumnId>) -> Self {
        if columns.is_empty() { self.limit(Vec::new(), 0, Some(1), false) } else { self.aggregate(columns, Vec::new()) }
    }

    /// `DISTINCT ON`: the first row in `order` for each value of `keys`.
    pub fn distinct_on(self, keys: Vec<ColumnId>, mut order: Vec<SortKey>) -> Self {
        order.retain(|key| !keys.contains(&key.column));
        let partition = without_repeats(keys);
        self.top(Top { partition, order, ranking: Ranking::RowNumber, offset: 0, limit: Some(1), rank: None })
    }

    /// `ORDER BY … OFFSET … LIMIT`. It picks rows; like every `Rel`, it gives them in no order.
    pub fn limit(self, order: Vec<SortKey>, offset: u64, limit: Option<u64>, with_ties: bool) -> Self {
        if offset == 0 && limit.is_none() {
            return self;
        }
        let ranking = if with_ties { Ranking::Rank } else { Ranking::RowNumber };
        self.top(Top { partition: Vec::new(), order, ranking, offset, limit, rank: None })
    }

    pub fn top(self, top: Top) -> Self {
        Self::TopN { input: Box::new(self), top }
    }

    pub fn window(self, partition: Vec<ColumnId>, order: Vec<SortKey>, calls: Vec<(ColumnId, WindowCall)>) -> Self {
        Self::Window { input: Box::new(self), partition: without_repeats(partition), order, calls }
    }

    pub fn expand(self, calls: Vec<TableCall>, columns: Vec<ColumnId>, ordinality: Option<ColumnId>) -> Self {
        Self::Expand { input: Box::new(self), calls, columns, ordinality }
    }
}

pub(crate) fn without_repeats(mut columns: Vec<ColumnId>) -> Vec<ColumnId> {
    let mut seen = ColumnSet::new();
    columns.retain(|&column| seen.insert(column));
    columns
}
