//! Which columns a name can mean, and what the clause being bound allows.

use millrace_incremental::plan::SortKey;
use millrace_scalar::{Expr, SqlError, SqlResult, SqlState};
use sqlparser::ast::{self, Ident};

use super::aggregate::Aggregation;
use super::steps::Step;
use super::window::Windows;
use super::{Binder, error};
use crate::logical::ColumnId;
use crate::syntax::{position, syntax_error};

/// Something in `FROM`.
#[derive(Clone, Debug, Default)]
pub(super) struct Item {
    pub name: Option<String>,
    /// Set if the item is a relation under its own name.
    pub schema: Option<String>,
    /// The relation's name, where an alias hides it.
    pub hidden_name: Option<String>,
    pub columns: Vec<(String, ColumnId)>,
    /// A join with `USING` takes over the unqualified names of its sides.
    pub qualified_only: bool,
    pub primary_key: Option<Vec<ColumnId>>,
    /// A column that is NULL only where an outer join found no row.
    pub witness: Option<ColumnId>,
    /// Whether an outer join can leave it without a row.
    pub optional: bool,
    /// A function of one column: its own name means that column, not a row.
    pub is_scalar: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Clause {
    /// The select list, `ORDER BY` and `DISTINCT ON`.
    #[default]
    Select,
    Having,
    GroupBy,
    Window,
    FromFunction,
    /// Takes subqueries, but no aggregate, window or set-returning function.
    Plain(&'static str),
    /// Is evaluated on one row, outside any plan, and so takes no subquery either.
    Row(&'static str),
}

impl Clause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Select => "SELECT",
            Self::Having => "HAVING",
            Self::GroupBy => "GROUP BY",
            Self::Window => "window definitions",
            Self::FromFunction => "functions in FROM",
            Self::Plain(name) | Self::Row(name) => name,
        }
    }
}

/// The state of one `SELECT` while its expressions are bound.
#[derive(Default)]
pub(super) struct Level {
    pub scope: Vec<Item>,
    pub clause: Clause,
    /// What the expressions bound so far need done to their input.
    pub steps: Vec<Step>,
    pub aggregation: Aggregation,
    pub windows: Windows,
    /// Expressions with steps of their own, which mean the same columns when they are written again.
    pub repeatable: Vec<(ast::Expr, Expr)>,
    /// The `ORDER BY` of the only thing in `FROM`.
    pub input_order: Vec<SortKey>,
    /// The column name of the last scalar subquery.
    pub subquery_name: String,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    pub level: usize,
    pub column: ColumnId,
    pub position: usize,
}

pub(super) fn unqualified_columns(scope: &[Item]) -> impl Iterator<Item = &(String, ColumnId)> {
    scope.iter().filter(|item| !item.qualified_only).flat_map(|item| &item.columns)
}

pub(super) fn dotted(path: &[Ident]) -> String {
    path.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".")
}

/// The column called `name`, unless there is none. Several are an error.
fn only_match<'a>(columns: impl Iterator<Item = &'a (String, ColumnId)>, name: &str) -> SqlResult<Option<ColumnId>> {
    let mut matches = columns.filter(|(candidate, _)| candidate == name);
    match (matches.next(), matches.next()) {
        (_, Some(_)) => Err(error(SqlState::AmbiguousColumn, format!("column reference \"{name}\" is ambiguous"))),
        (found, None) => Ok(found.map(|(_, column)| *column)),
    }
}

impl Binder<'_> {
    pub(super) fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("expressions are bound within a level")
    }

    pub(super) fn in_level<T>(
        &mut self,
        scope: Vec<Item>,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<T> {
        self.levels.push(Level { scope, clause, ..Level::default() });
        let result = bind(self);
        self.levels.pop();
        result
    }

    /// Also gives the steps that the expressions need.
    pub(super) fn in_clause<T>(
        &mut self,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<(T, Vec<Step>)> {
        let outer = std::mem::replace(&mut self.level().clause, clause);
        let first = self.level().steps.len();
        let value = bind(self)?;
        self.level().clause = outer;
        Ok((value, self.level().steps.split_off(first)))
    }

    pub(super) fn read(&mut self, level: usize, column: ColumnId, position: usize) -> Expr {
        if let Some((_, argument)) = self.arguments.iter().find(|(parameter, _)| *parameter == column) {
            return argument.clone();
        }
        self.reads.push(Read { level, column, position });
        self.builder.read(column)
    }

    /// The level and the column that an unqualified name means.
    pub(super) fn find_column(&self, name: &str) -> SqlResult<Option<(usize, ColumnId)>> {
        for (index, level) in self.levels.iter().enumerate().rev() {
            if let Some(column) = only_match(unqualified_columns(&level.scope), name)? {
                return Ok(Some((index, column)));
            }
        }
        for (index, level) in self.levels.iter().enumerate().rev() {
            if let Some(item) = level.scope.iter().find(|item| item.name.as_deref() == Some(name)) {
                return Ok(item.is_scalar.then(|| (index, item.columns[0].1)));
            }
        }
        Ok(None)
    }

    pub(super) fn find_item(&self, path: &[Ident]) -> SqlResult<(usize, &Item)> {
        let (schema, name) = self.split_path(path)?;
        for (index, level) in self.levels.iter().enumerate().rev() {
            let named = level.scope.iter().filter(|item| item.name.as_deref() == Some(name));
            let mut matches = named.filter(|item| schema.is_none() || item.schema.as_deref() == schema);
            match (matches.next(), matches.next()) {
                (Some(item), None) => return Ok((index, item)),
                (Some(_), Some(_)) => {
                    return Err(error(SqlState::AmbiguousAlias, format!("table reference \"{name}\" is ambiguous")));
                }
                _ => {}
            }
        }
        let mut items = self.levels.iter().rev().flat_map(|level| &level.scope);
        Err(match items.find(|item| item.hidden_name.as_deref() == Some(name)).and_then(|item| item.name.as_ref()) {
            Some(alias) => {
                error(SqlState::UndefinedTable, format!("invalid reference to FROM-clause entry for table \"{name}\""))
                    .hint(format!("Perhaps you meant to reference the table alias \"{alias}\"."))
            }
            None => error(SqlState::UndefinedTable, format!("missing FROM-clause entry for table \"{name}\"")),
        })
    }

    pub(super) fn column_reference(&mut self, path: &[Ident]) -> SqlResult<Expr> {
        let (name, qualifier) = path.split_last().expect("a path has a part");
        if name.quote_style == Some('\'') {
            return Err(syntax_error(format!("syntax error at or near \"'{}'\"", name.value)));
        }
        let found = if qualifier.is_empty() {
            self.find_column(&name.value)?
        } else {
            let (level, item) = self.find_item(qualifier)?;
            only_match(item.columns.iter(), &name.value)?.map(|column| (level, column))
        };
        match found {
            Some((level, column)) => Ok(self.read(level, column, position(&path[0]))),
            None if qualifier.is_empty() && self.find_item(path).is_ok() => Err(super::special::row_value_error()),
            None => Err(self.undefined_column(path)),
        }
    }

    fn undefined_column(&self, path: &[Ident]) -> SqlError {
        let name = &path[path.len() - 1].value;
        let shown = if path.len() == 1 { format!("\"{name}\"") } else { dotted(path) };
        let error = error(SqlState::UndefinedColumn, format!("column {shown} does not exist"));
        let items = self.levels.iter().rev().flat_map(|level| &level.scope);
        let candidates = items.flat_map(|item| item.columns.iter().map(move |(column, _)| (item, column)));
        let distances = candidates.map(|(item, column)| (edit_distance(name, &column.to_lowercase()), item, column));
        match distances
            .filter(|(distance, ..)| *distance <= 3.min(name.len() / 2))
            .min_by_key(|(distance, ..)| *distance)
        {
            Some((_, Item { name: Some(table), .. }, column)) => {
                error.hint(format!("Perhaps you meant to reference the column \"{table}.{column}\"."))
            }
            _ => error,
        }
    }

    /// What `*` or `qualifier.*` stands for.
    pub(super) fn star(&mut self, qualifier: &[Ident], position: usize) -> SqlResult<Vec<(String, Expr)>> {
        let (level, columns): (_, Vec<_>) = if qualifier.is_empty() {
            if self.level().scope.is_empty() {
                return Err(syntax_error("SELECT * with no tables specified is not valid"));
            }
            (self.levels.len() - 1, unqualified_columns(&self.level().scope).cloned().collect())
        } else {
            self.find_item(qualifier).map(|(level, item)| (level, item.columns.clone()))?
        };
        Ok(columns.into_iter().map(|(name, column)| (name, self.read(level, column, position))).collect())
    }
}

fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<usize> = (0..=to.len()).collect();
    for (index, a) in from.bytes().enumerate() {
        let mut diagonal = std::mem::replace(&mut row[0], index + 1);
        for (at, b) in to.bytes().enumerate() {
            let best = (diagonal + usize::from(a != b)).min(row[at] + 1).min(row[at + 1] + 1);
            diagonal = std::mem::replace(&mut row[at + 1], best);
        }
    }
    row[to.len()]
}
