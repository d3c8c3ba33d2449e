//! `UPDATE` and `DELETE`.

use std::sync::Arc;

use millrace_scalar::{Expr, SqlResult, SqlState, SqlType};
use sqlparser::ast::{self, Ident};

use super::comparison::row_fields;
use super::from::Input;
use super::insert::{column_position, default_value, table_of, target_item};
use super::naming::unparenthesized;
use super::scope::Clause;
use super::steps::apply;
use super::window::numbered;
use super::{Binder, Located, error, unsupported};
use crate::catalog::Relation;
use crate::logical::{ColumnId, Query};
use crate::optimize::Purpose;
use crate::statement::{Modify, Statement};
use crate::syntax::ast::{self as syntax, Assignment};
use crate::syntax::{position, syntax_error};

/// `action` completes "cannot …".
pub(super) fn check_updatable(table: &Relation, action: &str) -> SqlResult<()> {
    if table_of(table).append_only {
        return Err(error(SqlState::WrongObjectType, format!("cannot {action} append-only table \"{}\"", table.name))
            .detail("A table with a watermark or with append_only = true takes only inserts."));
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn modify(&mut self, written: &syntax::Modify) -> SqlResult<Statement> {
        let (action, statement): (_, fn(Modify) -> Statement) = match written.assignments {
            Some(_) => ("update", Statement::Update),
            None => ("delete from", Statement::Delete),
        };
        let table = self.writable_table(&written.target.table, action)?;
        check_updatable(&table, action)?;
        let bind = |this: &mut Self| {
            this.in_level(Vec::new(), Clause::Plain("FROM"), |this| this.changed_rows(written, table))
        };
        self.with_clause(written.target.with.as_ref(), bind).map(statement)
    }

    fn changed_rows(&mut self, written: &syntax::Modify, table: Arc<Relation>) -> SqlResult<Modify> {
        let Query { mut rel, columns: old } = self.read_relation(&table).and_then(|bound| self.finish(bound))?;
        let item = target_item(&written.target, &table, &old);
        // A row that joins several others is still changed once, so it needs an identity.
        let identity = (!written.from.is_empty()).then(|| {
            item.primary_key.clone().unwrap_or_else(|| {
                let number = self.builder.new_column(SqlType::Int8);
                rel = numbered(std::mem::take(&mut rel), Vec::new(), number);
                vec![number]
            })
        });
        let rel = self.tables(Some(Input { rel, items: vec![item], order: Vec::new() }), &written.from)?;
        let mut rel = self.where_clause(rel, written.filter.as_ref())?;
        if let Some(identity) = identity {
            rel = rel.distinct_on(identity, Vec::new());
        }
        let mut columns = old.clone();
        if let Some(assignments) = &written.assignments {
            let (row, steps) =
                self.in_clause(Clause::Plain("UPDATE"), |this| this.new_row(assignments, &table, &old))?;
            rel = apply(rel, steps);
            let new = self.builder.compute_all(&mut rel, row);
            self.level().scope[0] = target_item(&written.target, &table, &new);
            columns.extend(new);
        }
        let (mut returning, steps) =
            self.in_clause(Clause::Plain("RETURNING"), |this| this.returning(&written.target.returning))?;
        rel = apply(rel, steps);
        for column in self.builder.compute_all(&mut rel, std::mem::take(&mut returning.exprs)) {
            returning.exprs.push(Expr::column(columns.len(), self.builder.type_of(column).clone()));
            columns.push(column);
        }
        let plan = self.plan(Query { rel, columns }, Purpose::OneOff)?;
        Ok(Modify { table, plan, returning: (!written.target.returning.is_empty()).then_some(returning) })
    }

    /// The row that `SET` makes of the row in the columns `old`.
    pub(super) fn new_row(
        &mut self,
        assignments: &[Assignment],
        table: &Relation,
        old: &[ColumnId],
    ) -> SqlResult<Vec<Expr>> {
        let mut row = vec![None; old.len()];
        for assignment in assignments {
            let (names, source) = match assignment {
                Assignment::Column(name, value) => (std::slice::from_ref(name), Some(vec![value])),
                Assignment::Row(names, value) => (names.as_slice(), row_fields(value)),
            };
            let columns = names.iter().map(|name| column_position(&table.columns, name, &table.name.name));
            let columns = columns.collect::<SqlResult<Vec<_>>>()?;
            let values = self.assigned_values(assignment, source, &columns, table).located(|| position(&names[0]))?;
            for ((name, column), value) in names.iter().zip(columns).zip(values) {
                if row[column].replace(or_default(value, table, column, name)?).is_some() {
                    return Err(syntax_error(format!("multiple assignments to same column \"{}\"", name.value)));
                }
            }
        }
        Ok(row.into_iter().zip(old).map(|(value, &old)| value.unwrap_or_else(|| self.builder.read(old))).collect())
    }

    fn assigned_values(
        &mut self,
        assignment: &Assignment,
        fields: Option<Vec<&ast::Expr>>,
        columns: &[usize],
        table: &Relation,
    ) -> SqlResult<Vec<Option<Expr>>> {
        let (Assignment::Column(_, source) | Assignment::Row(_, source)) = assignment;
        let targets = columns.iter().map(|&column| &table.columns[column]);
        match (fields, unparenthesized(source)) {
            (Some(fields), _) if fields.len() != columns.len() => {
                Err(syntax_error("number of columns does not match number of values"))
            }
            (Some(fields), _) => {
                fields.into_iter().zip(targets).map(|(field, column)| self.assigned(field, column)).collect()
            }
            (None, ast::Expr::Subquery(query)) => {
                let values = self.row_subquery(query, Some(columns.len()))?;
                values.into_iter().zip(targets).map(|(value, column)| self.assign(value, column).map(Some)).collect()
            }
            _ => Err(unsupported("assigning to several columns from anything but a row or a subquery")),
        }
    }
}

fn or_default(value: Option<Expr>, table: &Relation, column: usize, name: &Ident) -> SqlResult<Expr> {
    match value {
        Some(value) => Ok(value),
        None if table_of(table).rules[column].serial => {
            Err(unsupported("setting a serial column to DEFAULT").at(position(name)))
        }
        None => Ok(default_value(table, column)),
    }
}
