//! What the planner needs to know of the catalog, and the definitions that it stores there.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use millrace_incremental::plan::{Changelog, HistoryLimits, Plan, RelationId};
pub use millrace_incremental::source::WatermarkRule;
use millrace_scalar::{Column, Datum, Expr};
use serde::{Deserialize, Serialize};

use crate::access::RoleId;
use crate::dashboard::Dashboard;
use crate::procedure::Trigger;
use crate::routine::Routine;

/// One unchanging version of the catalog.
pub trait Catalog {
    fn has_schema(&self, schema: &str) -> bool;
    fn find(&self, name: &Name) -> Option<Arc<Relation>>;
    fn get(&self, id: RelationId) -> Option<Arc<Relation>>;
    /// Without the routines.
    fn in_schema(&self, schema: &str) -> Vec<Arc<Relation>>;
    /// The relations of kind [`Kind::Index`] that are on `id`.
    fn indexes(&self, id: RelationId) -> Vec<Arc<Relation>>;
    /// The functions and procedures of this name, which [`Self::find`] does not see.
    fn routines(&self, name: &Name) -> Vec<Arc<Relation>>;
    /// [`Self::find`] does not see dashboards either.
    fn dashboard(&self, _: &Name) -> Option<Arc<Relation>> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

/// The name that messages use, which leaves out the schema `public`.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.schema != "public" {
            write!(f, "{}.", self.schema)?;
        }
        f.write_str(&self.name)
    }
}

/// A definition that the catalog has given an id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub id: RelationId,
    pub definition: Definition,
}

impl std::ops::Deref for Relation {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: Name,
    /// Empty for an index. For a sink, the columns that it writes.
    pub columns: Vec<Column>,
    pub kind: Kind,
    /// The relations and routines that the statement names, plain views too. A plan scans what lies below those.
    pub dependencies: Vec<RelationId>,
    /// The `CREATE` statement, as it was written and altered. Only [`Self::current_sql`] may be shown.
    pub sql: String,
    /// Its first owner. [`crate::access::Access::owner`] tells the present one.
    pub creator: RoleId,
}

impl Definition {
    pub fn routine(&self) -> Option<&Routine> {
        if let Kind::Routine(routine) = &self.kind { Some(routine) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Table(Table),
    Source(Source),
    View(View),
    MaterializedView(MaterializedView),
    Sink(Sink),
    Index(Index),
    Routine(Routine),
    Trigger(Trigger),
    /// Read-only rows that the server makes up when a one-off query scans them.
    System,
    Dashboard(Dashboard),
}

/// A [`Kind`] without its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectType {
    Table,
    Source,
    View,
    MaterializedView,
    Sink,
    Index,
    Function,
    Procedure,
    Trigger,
    Dashboard,
    System,
}

impl Kind {
    pub fn object_type(&self) -> ObjectType {
        match self {
            Self::Table(_) => ObjectType::Table,
            Self::Source(_) => ObjectType::Source,
            Self::View(_) => ObjectType::View,
            Self::MaterializedView(_) => ObjectType::MaterializedView,
            Self::Sink(_) => ObjectType::Sink,
            Self::Index(_) => ObjectType::Index,
            Self::Routine(routine) => routine.object_type(),
            Self::Trigger(_) => ObjectType::Trigger,
            Self::Dashboard(_) => ObjectType::Dashboard,
            Self::System => ObjectType::System,
        }
    }
}

/// In lower case, as messages have it. A command tag has it in upper case.
impl fmt::Display for ObjectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::Source => "source",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Sink => "sink",
            Self::Index => "index",
            Self::Function => "function",
            Self::Procedure => "procedure",
            Self::Trigger => "trigger",
            Self::Dashboard => "dashboard",
            Self::System => "system relation",
        })
    }
}

/// `WITH (…)` options by lower-case name. A name without a value has the value `true`.
pub type Options = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// One for each column.
    pub rules: Vec<ColumnRules>,
    pub primary_key: Option<Key>,
    pub unique: Vec<Key>,
    pub checks: Vec<Check>,
    /// Asked for, or implied by a watermark or a `proctime()` column.
    pub append_only: bool,
    pub watermark: Option<WatermarkRule>,
    /// The `timestamptz` column that takes the clock of its row's epoch, whatever its default gave it.
    pub proctime: Option<usize>,
    /// Microseconds behind the watermark, or without one behind the clock, at which rows leave storage.
    pub retention: Option<i64>,
    pub history: HistoryLimits,
    /// The zone in which checks and the watermark are evaluated.
    pub time_zone: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnRules {
    /// Also set by a primary key and by `serial`.
    pub not_null: bool,
    /// Reads no column, and has the column's type.
    pub default: Option<Expr>,
    /// The default is the next value of a counter that starts at 1.
    pub serial: bool,
    /// Of an added column, its value in the rows from before. Without one it could be added only to an empty table.
    pub fill: Option<Datum>,
}

/// Columns on which no two rows may agree, unless one of them is NULL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub columns: Vec<usize>,
}

/// A row for which the condition is false is refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub condition: Expr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// A record replaces or deletes the row with its key. Its columns are among `not_null`.
    pub primary_key: Option<Key>,
    /// Columns that are computed, by position. Each expression reads only columns that are decoded.
    pub generated: Vec<(usize, Expr)>,
    /// Columns that hold something of a record other than its value, by position, each with the name of that.
    pub metadata: Vec<(usize, String)>,
    /// The columns in which a NULL makes the record malformed.
    pub not_null: Vec<usize>,
    pub watermark: Option<WatermarkRule>,
    /// The `timestamptz` column that takes the clock of its row's epoch. It is among the generated ones.
    pub proctime: Option<usize>,
    /// All but the watermark's. The connector checks them.
    pub options: Options,
    pub time_zone: String,
}

impl Source {
    pub fn is_append_only(&self) -> bool {
        self.options.get("envelope").is_none_or(|envelope| envelope == "append")
    }
}

/// A plain view, which is bound again wherever it is used, with its names fixed as they were.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    pub references: Vec<Reference>,
    pub time_zone: String,
}

/// What a relation's name meant when a view was created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub written: Vec<String>,
    pub relation: RelationId,
    /// The relation's name and columns, as they were.
    pub name: Name,
    pub columns: Vec<String>,
    /// The characters of the statement, counted from 1, at which the name starts.
    pub places: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaterializedView {
    pub plan: Plan,
    pub references: Vec<Reference>,
    /// `on_error = 'fail'`.
    pub fail_on_error: bool,
    pub history: HistoryLimits,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub plan: Plan,
    pub references: Vec<Reference>,
    /// The connector checks them.
    pub options: Options,
    pub framing: Framing,
    pub changelog: Changelog,
}

/// How a sink makes records of its changelog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    /// Each copy of a row, and nothing else.
    Append,
    /// As a subscriber sees it.
    Changelog,
    /// Rows before and after.
    Debezium,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// A table or a materialized view.
    pub on: RelationId,
    pub columns: Vec<usize>,
    /// Only on a table, where it is a constraint named after the index.
    pub unique: bool,
}
