//! `INSERT`, and what all writes share.

use std::sync::Arc;

use millrace_incremental::plan::{Facts, Node, Op, Plan};
use millrace_scalar::{
    CastContext, Column, Datum, Expr, ExprKind, SqlResult, SqlState, SqlType, evaluate_constant, resolve,
};
use sqlparser::ast::{self, Ident, SelectItem, SetExpr};

use super::modify::check_updatable;
use super::naming::{is_default, start};
use super::query::{ValuesRow, bare_body};
use super::relation::relation_item;
use super::scope::{Clause, Item};
use super::{Binder, Located, Parameters, error};
use crate::catalog::{Kind, Relation, Table};
use crate::logical::ColumnId;
use crate::optimize::Purpose;
use crate::statement::{ConflictUpdate, Insert, OnConflict, Returning};
use crate::syntax::ast::{self as syntax, Arbiter, Target};
use crate::syntax::{position, syntax_error};

/// The definition of what `writable_table` gave.
pub(super) fn table_of(relation: &Relation) -> &Table {
    let Kind::Table(table) = &relation.kind else { unreachable!("only tables are written to") };
    table
}

pub(super) fn column_position(columns: &[Column], name: &Ident, relation: &str) -> SqlResult<usize> {
    columns.iter().position(|column| column.name == name.value).ok_or_else(|| {
        let message = format!("column \"{}\" of relation \"{relation}\" does not exist", name.value);
        error(SqlState::UndefinedColumn, message).at(position(name))
    })
}

pub(super) fn duplicate_column(name: &str) -> millrace_scalar::SqlError {
    error(SqlState::DuplicateColumn, format!("column \"{name}\" specified more than once"))
}

/// The listed columns, or else all of them.
pub(super) fn column_positions(relation: &Relation, names: &[Ident]) -> SqlResult<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let index = column_position(&relation.columns, name, &relation.name.name)?;
        if positions.contains(&index) {
            return Err(duplicate_column(&name.value).at(position(name)));
        }
        positions.push(index);
    }
    Ok(if names.is_empty() { (0..relation.columns.len()).collect() } else { positions })
}

pub(super) fn default_value(relation: &Relation, column: usize) -> Expr {
    table_of(relation).rules[column].default.clone().unwrap_or_else(|| Expr::null(relation.columns[column].ty.clone()))
}

pub(super) fn target_item(target: &Target, table: &Relation, columns: &[ColumnId]) -> Item {
    let item = relation_item(table, columns);
    match &target.alias {
        Some(alias) => Item { name: Some(alias.value.clone()), schema: None, hidden_name: item.name.clone(), ..item },
        None => item,
    }
}

/// Makes an expression read `columns`, which are consecutive, by their positions.
pub(super) fn by_position(mut expr: Expr, columns: &[ColumnId]) -> Expr {
    expr.renumber_columns(&|column| column - columns[0]);
    expr
}

fn serial_columns(table: &Relation) -> impl Iterator<Item = usize> {
    table_of(table).rules.iter().enumerate().filter(|(_, rules)| rules.serial).map(|(column, _)| column)
}

/// A whole row from the values of `columns`, followed by whether each serial column takes its default.
fn whole_row(table: &Relation, columns: &[usize], values: Vec<Option<Expr>>) -> Vec<Expr> {
    let mut row = vec![None; table.columns.len()];
    columns.iter().zip(values).for_each(|(&column, value)| row[column] = value);
    let generated: Vec<_> = serial_columns(table).map(|column| Expr::bool(row[column].is_none())).collect();
    let row = row.into_iter().enumerate().map(|(column, value)| value.unwrap_or_else(|| default_value(table, column)));
    row.chain(generated).collect()
}

impl Binder<'_> {
    /// `action` completes "cannot …".
    pub(super) fn writable_table(&self, path: &[Ident], action: &str) -> SqlResult<Arc<Relation>> {
        let relation = self.stored_target(path).map_or_else(|| self.relation(path), Ok)?;
        if let Kind::Table(_) = relation.kind {
            return Ok(relation);
        }
        let message = format!("cannot {action} {} \"{}\"", relation.kind.object_type(), relation.name);
        Err(error(SqlState::WrongObjectType, message).detail("Only tables can be written to.").at(position(&path[0])))
    }

    /// Numbers for the columns of a row that no plan gives.
    pub(super) fn row_columns(&mut self, columns: &[Column]) -> Vec<ColumnId> {
        columns.iter().map(|column| self.builder.new_column(column.ty.clone())).collect()
    }

    pub(super) fn assign(&mut self, value: Expr, column: &Column) -> SqlResult<Expr> {
        if value.ty != SqlType::Unknown && !resolve::can_cast(&value.ty, &column.ty, CastContext::Assignment) {
            let message =
                format!("column \"{}\" is of type {} but expression is of type {}", column.name, column.ty, value.ty);
            return Err(
                error(SqlState::DatatypeMismatch, message).hint("You will need to rewrite or cast the expression.")
            );
        }
        self.cast(value, &column.ty, CastContext::Assignment)
    }

    /// The value for a column, or `None` for `DEFAULT`.
    pub(super) fn assigned(&mut self, written: &ast::Expr, column: &Column) -> SqlResult<Option<Expr>> {
        if is_default(written) {
            return Ok(None);
        }
        self.expr(written).and_then(|value| self.assign(value, column)).map(Some).located(|| start(written))
    }

    pub(super) fn returning(&mut self, items: &[SelectItem]) -> SqlResult<Returning> {
        let outputs = self.targets(items).and_then(|targets| self.outputs(targets))?;
        let exprs = outputs.values.into_iter().map(|value| self.typed(value)).collect::<SqlResult<Vec<_>>>()?;
        let columns =
            outputs.names.into_iter().zip(&exprs).map(|(name, value)| Column::new(name, value.ty.clone())).collect();
        Ok(Returning { exprs, columns })
    }

    pub(super) fn insert(&mut self, insert: &syntax::Insert) -> SqlResult<Insert> {
        let target = &insert.target;
        let table = self.writable_table(&target.table, "insert into")?;
        let plan = self.with_clause(target.with.as_ref(), |this| this.inserted_rows(insert, &table))?;
        let on_conflict =
            insert.on_conflict.as_ref().map(|clause| self.on_conflict(clause, target, &table)).transpose()?;
        let columns = self.row_columns(&table.columns);
        let (scope, clause) = (vec![target_item(target, &table, &columns)], Clause::Row("the RETURNING of an INSERT"));
        let mut returning = self.in_level(scope, clause, |this| this.returning(&target.returning))?;
        returning.exprs = returning.exprs.into_iter().map(|expr| by_position(expr, &columns)).collect();
        let returning = (!target.returning.is_empty()).then_some(returning);
        Ok(Insert { serials: serial_columns(&table).collect(), table, plan, on_conflict, returning })
    }

    fn inserted_rows(&mut self, insert: &syntax::Insert, table: &Relation) -> SqlResult<Plan> {
        let columns = super::clock::writable_columns(table, &insert.columns)?;
        let check_width = |width: usize| match insert.columns.get(width) {
            Some(extra) => Err(syntax_error("INSERT has more target columns than expressions").at(position(extra))),
            None if width > columns.len() => Err(syntax_error("INSERT has more expressions than target columns")),
            None => Ok(()),
        };
        let Some(query) = &insert.rows else {
            return self.values_plan(vec![(whole_row(table, &[], Vec::new()), Vec::new())]);
        };
        if let Some(SetExpr::Values(values)) = bare_body(query) {
            let rows = self.values_rows(values, |this, row| {
                check_width(row.len()).located(|| row.get(columns.len()).map_or(0, start))?;
                let values =
                    row.iter().zip(&columns).map(|(value, &column)| this.assigned(value, &table.columns[column]));
                Ok(whole_row(table, &columns, values.collect::<SqlResult<_>>()?))
            })?;
            return self.values_plan(rows);
        }
        let bound = self.query(query)?;
        check_width(bound.outputs.len())?;
        let values = bound
            .outputs
            .into_iter()
            .zip(&columns)
            .map(|(value, &column)| self.assign(value, &table.columns[column]).map(Some));
        let row = whole_row(table, &columns, values.collect::<SqlResult<_>>().located(|| start(&**query))?);
        let query = self.builder.select(bound.rel, row);
        self.plan(query, Purpose::OneOff)
    }

    /// Rows without subqueries are evaluated here and now, past the optimizer.
    fn values_plan(&mut self, rows: Vec<ValuesRow>) -> SqlResult<Plan> {
        let types = rows[0].0.iter().map(|value| value.ty.clone()).collect();
        if self.describing() || rows.iter().any(|(_, steps)| !steps.is_empty()) {
            let query = self.values_query(types, rows);
            return self.plan(query, Purpose::OneOff);
        }
        if let Parameters::Open(open) = &mut self.parameters {
            open.rows = Some(rows.into_iter().map(|(row, _)| row).collect());
            return Ok(self.constant_plan(types, Vec::new()));
        }
        let evaluate = |value: Expr| match value.kind {
            ExprKind::Literal(value) => Ok(value),
            _ => evaluate_constant(&value, &self.env),
        };
        let rows = rows.into_iter().map(|(row, _)| row.into_iter().map(evaluate).collect());
        Ok(self.constant_plan(types, rows.collect::<SqlResult<_>>()?))
    }

    pub(super) fn constant_plan(&self, types: Vec<SqlType>, rows: Vec<Vec<Datum>>) -> Plan {
        let node = Node {
            op: Op::Values(rows),
            inputs: Vec::new(),
            types,
            facts: Facts::default(),
            timing: Default::default(),
        };
        Plan::new(vec![node], self.env.zone.to_string())
    }

    fn on_conflict(&mut self, clause: &syntax::OnConflict, target: &Target, table: &Relation) -> SqlResult<OnConflict> {
        let key = self.arbiter(&clause.arbiter, table)?;
        let Some((assignments, filter)) = &clause.update else { return Ok(OnConflict { key, update: None }) };
        check_updatable(table, "update")?;
        let width = table.columns.len();
        let columns = [self.row_columns(&table.columns), self.row_columns(&table.columns)].concat();
        let excluded =
            Item { name: Some("excluded".to_owned()), schema: None, ..relation_item(table, &columns[width..]) };
        let scope = vec![target_item(target, table, &columns[..width]), excluded];
        self.in_level(scope, Clause::Row("ON CONFLICT DO UPDATE"), |this| {
            let row = this.new_row(assignments, table, &columns[..width])?;
            let filter = filter.as_ref().map(|filter| this.condition(filter, "WHERE")).transpose()?;
            let row = row.into_iter().map(|value| by_position(value, &columns)).collect();
            let filter = filter.map(|filter| by_position(filter, &columns));
            Ok(OnConflict { key, update: Some(ConflictUpdate { filter, row }) })
        })
    }

    fn arbiter(&self, arbiter: &Arbiter, relation: &Relation) -> SqlResult<Option<Vec<usize>>> {
        let table = table_of(relation);
        let mut keys = table.primary_key.iter().chain(&table.unique);
        let found = match arbiter {
            Arbiter::Any => return Ok(None),
            Arbiter::Constraint(name) => {
                keys.find(|key| key.name == name.value).map(|key| key.columns.clone()).ok_or_else(|| {
                    let message =
                        format!("constraint \"{}\" for table \"{}\" does not exist", name.value, relation.name.name);
                    error(SqlState::UndefinedObject, message).at(position(name))
                })
            }
            Arbiter::Columns(names) => {
                let wanted = column_positions(relation, names)?;
                let indexes = self.context.catalog.indexes(relation.id);
                let indexed = indexes.iter().filter_map(|index| match &index.kind {
                    Kind::Index(index) if index.unique => Some(&index.columns),
                    _ => None,
                });
                let matches = |key: &&Vec<usize>| {
                    key.iter().all(|c| wanted.contains(c)) && wanted.iter().all(|c| key.contains(c))
                };
                let message = "there is no unique constraint matching the ON CONFLICT specification";
                keys.map(|key| &key.columns)
                    .chain(indexed)
                    .find(matches)
                    .cloned()
                    .ok_or_else(|| error(SqlState::InvalidColumnReference, message))
            }
        };
        found.map(Some)
    }
}
