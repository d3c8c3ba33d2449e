//! Statements as they were written. Queries, expressions and types are `sqlparser`'s trees.

use sqlparser::ast::{DataType, Expr, Ident, Query, SelectItem, TableWithJoins, With};

use super::access::AccessSyntax;
use crate::catalog::ObjectType;
use crate::statement::Statement;

/// A name with its qualifiers. It has at least one part.
pub type Path = Vec<Ident>;

#[derive(Debug)]
pub enum Ast {
    Query(Box<Query>),
    Insert(Box<Insert>),
    Modify(Box<Modify>),
    Truncate {
        tables: Vec<Path>,
        restart_identity: bool,
    },
    CopyFrom {
        table: Path,
        columns: Vec<Ident>,
        options: Vec<Setting>,
    },
    CopyTable {
        table: Path,
        columns: Vec<Ident>,
        options: Vec<Setting>,
    },
    CopyTo {
        statement: Box<Ast>,
        options: Vec<Setting>,
    },
    Subscribe(Box<Subscribe>),
    /// A query and the epoch that it reads.
    QueryAsOf(Box<Query>, Box<Expr>),
    Explain(Box<Ast>),
    Create(Box<Create>),
    Alter(Box<super::alter::Alter>),
    Drop {
        object_type: ObjectType,
        names: Vec<Path>,
        if_exists: bool,
        cascade: bool,
    },
    ShowCreate(ObjectType, Path),
    Routine(Box<super::routine::RoutineAst>),
    Refresh(Path),
    WaitFor(Path),
    SetClock(Box<Expr>),
    AdvanceWatermark {
        table: Path,
        time: Box<Expr>,
    },
    SetPaused {
        object_type: ObjectType,
        name: Path,
        if_exists: bool,
        paused: bool,
    },
    Access(Box<AccessSyntax>),
    Procedure(Box<super::procedure::ProcedureAst>),
    Dashboard(Box<super::dashboard::CreateDashboard>),
    /// Needs no binding.
    Ready(Box<Statement>),
}

impl Ast {
    /// Whether it can have parameters or give rows. Otherwise there is nothing to describe.
    pub fn is_describable(&self) -> bool {
        match self {
            Self::Procedure(statement) => matches!(**statement, super::procedure::ProcedureAst::Call(_)),
            Self::Create(create) => matches!(create.object, Object::TableAs { .. }),
            Self::Routine(routine) => matches!(**routine, super::routine::RoutineAst::ShowCreate(..)),
            Self::Truncate { .. } | Self::Drop { .. } | Self::Refresh(_) | Self::WaitFor(_) => false,
            Self::SetPaused { .. } | Self::Alter(_) | Self::Access(_) | Self::Dashboard(_) => false,
            _ => true,
        }
    }
}

/// An option, as in `WITH (name = value)`.
#[derive(Debug)]
pub struct Setting {
    pub name: Ident,
    pub value: SettingValue,
}

#[derive(Debug)]
pub enum SettingValue {
    Text(String),
    Columns(Vec<Ident>),
    AllColumns,
}

#[derive(Debug)]
pub enum Input {
    Relation(Path),
    Query(Box<Query>, Option<Emit>),
}

/// When a query's changes appear.
#[derive(Debug)]
pub struct Emit {
    pub after_watermark: bool,
    /// With whether it is `ALIGNED`.
    pub delay: Option<(Box<Expr>, bool)>,
}

#[derive(Debug)]
pub struct Subscribe {
    pub input: Input,
    pub options: Vec<Setting>,
    pub as_of: Option<Expr>,
    pub up_to: Option<Expr>,
}

/// The table that a statement writes to.
#[derive(Debug)]
pub struct Target {
    pub with: Option<With>,
    pub table: Path,
    pub alias: Option<Ident>,
    pub returning: Vec<SelectItem>,
}

#[derive(Debug)]
pub struct Insert {
    pub target: Target,
    pub columns: Vec<Ident>,
    /// `None` is `DEFAULT VALUES`.
    pub rows: Option<Box<Query>>,
    pub on_conflict: Option<OnConflict>,
}

#[derive(Debug)]
pub struct OnConflict {
    pub arbiter: Arbiter,
    pub update: Option<(Vec<Assignment>, Option<Expr>)>,
}

#[derive(Debug)]
pub enum Arbiter {
    Any,
    Columns(Vec<Ident>),
    Constraint(Ident),
}

#[derive(Debug)]
pub enum Assignment {
    Column(Ident, Expr),
    Row(Vec<Ident>, Expr),
}

#[derive(Debug)]
pub struct Modify {
    pub target: Target,
    /// `None` is `DELETE`.
    pub assignments: Option<Vec<Assignment>>,
    pub from: Vec<TableWithJoins>,
    pub filter: Option<Expr>,
}

#[derive(Debug)]
pub struct Create {
    /// Empty for an index that is to be named after its columns.
    pub name: Path,
    pub if_not_exists: bool,
    pub options: Vec<Setting>,
    pub object: Object,
}

#[derive(Debug)]
pub enum Object {
    Table(Elements),
    TableAs { columns: Vec<Ident>, query: Box<Query>, with_data: bool },
    Source(Elements),
    View { columns: Vec<Ident>, query: Box<Query>, text: String, or_replace: bool },
    MaterializedView { columns: Vec<Ident>, query: Box<Query>, emit: Option<Emit>, or_replace: bool },
    Sink(Input),
    Index { on: Path, columns: Vec<Ident>, unique: bool },
}

/// What stands between the parentheses of `CREATE TABLE` or `CREATE SOURCE`.
#[derive(Debug, Default)]
pub struct Elements {
    pub columns: Vec<ColumnDefinition>,
    /// Those written beside a column too.
    pub constraints: Vec<Constraint>,
    pub watermark: Option<(Ident, Option<Expr>)>,
}

#[derive(Debug)]
pub struct ColumnDefinition {
    pub name: Ident,
    pub ty: DataType,
    pub not_null: bool,
    pub default: Option<Expr>,
    pub generated: Option<Expr>,
    /// The name after `METADATA FROM`, or else the column's own.
    pub metadata: Option<String>,
    /// `GENERATED BY DEFAULT AS IDENTITY`.
    pub identity: bool,
}

#[derive(Debug)]
pub struct Constraint {
    pub name: Option<Ident>,
    pub position: usize,
    pub rule: Rule,
}

#[derive(Debug)]
pub enum Rule {
    PrimaryKey(Vec<Ident>),
    Unique(Vec<Ident>),
    Check(Box<Expr>),
}
