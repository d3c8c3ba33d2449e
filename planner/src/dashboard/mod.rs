//! Dashboards: their widgets as they are written, and as the catalog keeps them.

mod body;
pub mod options;

use millrace_incremental::plan::RelationId;
use millrace_scalar::{Column, Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};
use serde::{Deserialize, Serialize};

use crate::catalog::{Definition, Kind, Options};
use crate::syntax::syntax_error;
pub use body::{Body, LivePlan, Retained};

pub const MAX_WIDGETS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dashboard {
    pub layout: Layout,
    /// One for each widget that has a statement, at the widget's position.
    pub bodies: Vec<Option<Body>>,
}

/// What `CREATE DASHBOARD` says, before any name in it has a meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub options: Options,
    pub widgets: Vec<Widget>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Widget {
    pub name: String,
    pub kind: WidgetKind,
    pub options: Options,
    /// Only an input has one.
    pub ty: Option<SqlType>,
    /// Only an input may lack one.
    pub sql: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WidgetKind {
    Number,
    Gauge,
    Line,
    Bar,
    Table,
    Map,
    Input,
    Form,
}

impl WidgetKind {
    pub const ALL: [Self; 8] =
        [Self::Number, Self::Gauge, Self::Line, Self::Bar, Self::Table, Self::Map, Self::Input, Self::Form];

    pub fn name(self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Gauge => "gauge",
            Self::Line => "line",
            Self::Bar => "bar",
            Self::Table => "table",
            Self::Map => "map",
            Self::Input => "input",
            Self::Form => "form",
        }
    }

    /// The most rows that it shows.
    pub fn row_limit(self) -> usize {
        if self == Self::Table { 500 } else { 2000 }
    }
}

impl Definition {
    pub fn dashboard(&self) -> Option<&Dashboard> {
        if let Kind::Dashboard(dashboard) = &self.kind { Some(dashboard) } else { None }
    }
}

impl Dashboard {
    pub(crate) fn dependencies(&self) -> Vec<RelationId> {
        let references = self.bodies.iter().flatten().flat_map(|body| &body.statement.references);
        let mut ids: Vec<_> = references.map(|reference| reference.relation).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

impl Layout {
    pub fn add(&mut self, widget: Widget) -> SqlResult<()> {
        let Widget { name, kind, ty, sql, .. } = &widget;
        if self.widgets.len() == MAX_WIDGETS {
            let message = format!("a dashboard can have at most {MAX_WIDGETS} widgets");
            return Err(SqlError::new(SqlState::ProgramLimitExceeded, message));
        } else if self.widgets.iter().any(|other| other.name == *name) {
            let message = format!("widget \"{name}\" specified more than once");
            return Err(SqlError::new(SqlState::DuplicateObject, message));
        } else if ty.is_some() != (*kind == WidgetKind::Input) {
            return Err(syntax_error("an input has a type, and no other widget does").context(widget.describe()));
        } else if sql.is_none() && ty.is_none() {
            return Err(syntax_error(format!("{} has no statement", widget.describe()))
                .hint("Write it in parentheses after AS."));
        }
        self.widgets.push(widget);
        Ok(())
    }

    pub fn input(&self, name: &str) -> Option<&Widget> {
        self.widgets.iter().find(|widget| widget.kind == WidgetKind::Input && widget.name == name)
    }
}

impl Widget {
    /// As in `line "history"`.
    pub fn describe(&self) -> String {
        format!("{} \"{}\"", self.kind.name(), self.name)
    }

    /// What an input holds until a viewer sets it.
    pub fn default_value(&self, env: &Env) -> SqlResult<Datum> {
        match (self.options.get("default"), &self.ty) {
            (Some(written), Some(ty)) => text::parse(written, ty, env),
            _ => Ok(Datum::Null),
        }
    }

    /// Fails if an option names a column that the query lacks.
    fn check_columns(&self, columns: &[Column]) -> SqlResult<()> {
        let has = |name: &str| columns.iter().any(|column| column.name == name);
        let mut named = options::named_columns(self, has);
        let Some((option, name)) = named.find(|(_, name)| !has(name)) else { return Ok(()) };
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        Err(SqlError::new(
            SqlState::UndefinedColumn,
            format!("column \"{name}\" of option \"{option}\" does not exist"),
        )
        .hint(format!("The query's columns are: {}.", names.join(", "))))
    }
}

fn no_such_input(name: &str) -> SqlError {
    SqlError::new(SqlState::UndefinedParameter, format!("there is no input \"{name}\""))
        .hint(format!("Declare it among the widgets, as in: {name} INPUT text."))
}
