//! Statements that are ready to execute.

mod alter;

use std::sync::Arc;
use std::time::Duration;

pub use alter::{Alter, Alteration, Aspect, Commented};
use millrace_incremental::Epoch;
use millrace_incremental::plan::{Changelog, Plan, RelationId, SortKey};
use millrace_scalar::{Column, Expr, SqlType};

use crate::Parsed;
use crate::access::{AccessCommand, RoleId};
use crate::catalog::{Definition, ObjectType, Relation};
pub use crate::syntax::undeclared::UndeclaredSource;

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "one is made for each statement, and none is kept in bulk")]
pub enum Statement {
    Query(Query),
    /// The lines of the one column `QUERY PLAN`.
    Explain(Vec<String>),
    Subscribe(Subscribe),
    Insert(Insert),
    Update(Modify),
    Delete(Modify),
    /// The queries and writes of a procedure, for these arguments.
    Call(Vec<Statement>),
    Truncate {
        tables: Vec<RelationId>,
        restart_identity: bool,
    },
    CopyFrom(CopyFrom),
    /// `COPY … TO STDOUT` of a `Query`, a `Subscribe` or a write with `RETURNING`.
    CopyTo {
        statement: Box<Statement>,
        options: CopyOptions,
    },
    Create(Create),
    Alter(Alter),
    /// A `CREATE SOURCE` that can be planned only once its input has told its columns.
    InferSource(UndeclaredSource),
    /// Drops all or none. The relations exist and are of the named type; the catalog checks dependants.
    Drop {
        object_type: ObjectType,
        relations: Vec<RelationId>,
        cascade: bool,
        /// One for each name that `IF EXISTS` skipped.
        notices: Vec<String>,
    },
    CreateSchema {
        name: String,
        if_not_exists: bool,
        owner: RoleId,
    },
    DropSchema {
        names: Vec<String>,
        if_exists: bool,
        cascade: bool,
    },
    /// Changes roles, grants or owners.
    Access {
        tag: String,
        command: AccessCommand,
        notices: Vec<String>,
    },
    /// `SHOW TABLES` and its like, for one schema or else for the search path.
    ShowObjects {
        object_type: ObjectType,
        schema: Option<String>,
    },
    WaitFor(RelationId),
    /// `ALTER SOURCE | SINK … PAUSE | RESUME`.
    SetPaused {
        object_type: ObjectType,
        relation: RelationId,
        paused: bool,
    },
    Checkpoint,
    /// `ALTER SYSTEM SET CLOCK`.
    SetClock(i64),
    /// The table has a watermark.
    AdvanceWatermark {
        table: RelationId,
        time: i64,
    },
    /// `CREATE SAVEPOINT TO`, with the folder as it was written.
    CreateSavepoint(String),
    /// Succeeds with this command tag and has nothing to do.
    Done {
        tag: String,
        notice: Option<String>,
    },
    Session(SessionStatement),
}

#[derive(Clone, Debug)]
pub struct Query {
    /// Gives the visible columns, then any that only `order` needs. `LIMIT` is already applied.
    pub plan: Plan,
    pub order: Vec<SortKey>,
    pub columns: Vec<Column>,
    pub as_of: Option<Epoch>,
    /// The relations that it names, plain views included.
    pub dependencies: Vec<RelationId>,
}

#[derive(Clone, Debug)]
pub struct Subscribe {
    pub target: SubscribeTarget,
    /// Without those that the envelope adds.
    pub columns: Vec<Column>,
    pub snapshot: bool,
    pub progress: bool,
    pub changelog: Changelog,
    /// Only for a stored relation.
    pub as_of: Option<Epoch>,
    pub up_to: Option<Epoch>,
}

#[derive(Clone, Debug)]
pub enum SubscribeTarget {
    /// A table or a materialized view.
    Stored(RelationId),
    /// A query, a plain view or a source, maintained for as long as the subscription lasts.
    Plan { plan: Plan, dependencies: Vec<RelationId> },
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub table: Arc<Relation>,
    /// Gives whole rows, then one boolean for each of `serials`. Constant rows are a lone `Op::Values`.
    pub plan: Plan,
    /// Columns that take their counter's next value in each row whose boolean is true.
    pub serials: Vec<usize>,
    pub on_conflict: Option<OnConflict>,
    /// Over the row as it was stored.
    pub returning: Option<Returning>,
}

#[derive(Clone, Debug)]
pub struct OnConflict {
    /// The columns of a primary key, unique constraint or unique index, in its order. `None` means any.
    pub key: Option<Vec<usize>>,
    /// `None` is `DO NOTHING`.
    pub update: Option<ConflictUpdate>,
}

/// Both parts read the existing row's columns and then the proposed row's.
#[derive(Clone, Debug)]
pub struct ConflictUpdate {
    pub filter: Option<Expr>,
    /// The whole new row.
    pub row: Vec<Expr>,
}

/// An `UPDATE` or a `DELETE`.
#[derive(Clone, Debug)]
pub struct Modify {
    pub table: Arc<Relation>,
    /// Gives each old row once, then for `UPDATE` the whole new row, then what `returning` needs.
    pub plan: Plan,
    /// Over the plan's columns.
    pub returning: Option<Returning>,
}

#[derive(Clone, Debug)]
pub struct Returning {
    pub exprs: Vec<Expr>,
    pub columns: Vec<Column>,
}

/// `COPY … FROM STDIN`. A column that is not listed takes its default, or its counter's next value.
#[derive(Clone, Debug)]
pub struct CopyFrom {
    pub table: Arc<Relation>,
    pub columns: Vec<usize>,
    pub options: CopyOptions,
}

/// Checked, and with the format's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyOptions {
    pub format: CopyFormat,
    pub delimiter: u8,
    pub null: String,
    pub header: CopyHeader,
    pub quote: u8,
    pub escape: u8,
    /// These three hold positions among the copied columns.
    pub force_quote: Vec<usize>,
    pub force_not_null: Vec<usize>,
    pub force_null: Vec<usize>,
    /// For `COPY FROM`: whether the data's first lines, and not these options, say how it is written.
    pub detects: bool,
    pub encoding: Option<String>,
    /// The options that say how dates and numbers are written, unchecked.
    pub spelling: crate::catalog::Options,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyHeader {
    Absent,
    Present,
    /// Present, and it must name the copied columns.
    Match,
}

/// The name was free when this was planned, unless `replaces` is set.
#[derive(Clone, Debug)]
pub struct Create {
    pub definition: Definition,
    /// `CREATE OR REPLACE`: the relation whose id the definition takes over.
    pub replaces: Option<RelationId>,
    /// `allow_loss = true`: the new query may lack rows that its input has forgotten.
    pub allows_loss: bool,
    /// `CREATE TABLE AS`: the first rows.
    pub rows: Option<Plan>,
}

/// Statements that need no catalog. See also [`Parsed::session_statement`].
#[derive(Clone, Debug)]
pub enum SessionStatement {
    Begin(TransactionModes),
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    SetTransaction(TransactionModes),
    /// `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    SetDefaultTransaction(TransactionModes),
    /// The name is in lower case; `SET TIME ZONE` sets `timezone`. No values means `DEFAULT`.
    Set {
        name: String,
        values: Vec<String>,
        local: bool,
    },
    /// `None` is `ALL`, here and below.
    Reset(Option<String>),
    Show(Option<String>),
    Prepare {
        name: String,
        types: Vec<SqlType>,
        statement: Box<Parsed>,
    },
    /// [`crate::execute_arguments`] gives the values.
    Execute {
        name: String,
        arguments: crate::Arguments,
    },
    Deallocate(Option<String>),
    Discard(Discard),
    /// The statement is a query or a `SUBSCRIBE`, planned with the parameters of the `DECLARE`.
    Declare {
        name: String,
        hold: bool,
        statement: Box<Parsed>,
    },
    /// `count` is `None` for `ALL`. `MOVE` skips the rows.
    Fetch {
        name: String,
        count: Option<u64>,
        timeout: Option<Duration>,
        skip: bool,
    },
    Close(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    All,
    Plans,
    Sequences,
    Temp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionModes {
    pub isolation: Option<Isolation>,
    pub read_only: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Statement {
    /// The columns of the rows that this returns. Session statements choose their own.
    pub fn columns(&self) -> Option<Vec<Column>> {
        match self {
            Self::Query(query) => Some(query.columns.clone()),
            Self::Explain(_) => Some(vec![Column::new("QUERY PLAN", SqlType::Text)]),
            Self::ShowObjects { .. } => Some(vec![Column::new("name", SqlType::Text)]),
            Self::Subscribe(subscribe) => Some(subscribe.changelog.columns(&subscribe.columns)),
            Self::Insert(Insert { returning, .. })
            | Self::Update(Modify { returning, .. })
            | Self::Delete(Modify { returning, .. }) => returning.as_ref().map(|returning| returning.columns.clone()),
            _ => None,
        }
    }
}
