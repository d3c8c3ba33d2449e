//! The columns, constraints and watermarks of tables and sources.

use std::collections::HashSet;

use millrace_scalar::{Column, Expr, SqlResult, SqlState, SqlType, Volatility};
use sqlparser::ast::{self, DataType, Ident};

use super::clock::{is_proctime, proctime_column};
use super::insert::{by_position, column_position, duplicate_column};
use super::naming::start;
use super::scope::{Clause, Item};
use super::settings::Settings;
use super::source_envelope::{primary_key, settle_envelope};
use super::types::{check_comparable, resolve_type};
use super::{Binder, Located, error, unsupported};
use crate::catalog::{Check, ColumnRules, Key, Source, Table, WatermarkRule};
use crate::limits::MAX_TABLE_COLUMNS;
use crate::syntax::ast::{ColumnDefinition, Constraint, Elements, Rule};
use crate::syntax::{position, syntax_error};

/// The place of an expression that is kept in a relation's definition.
pub(super) const STORED_EXPRESSION: Clause = Clause::Row("a column's definition or a constraint");

const DEFAULT_MAX_LEAD: i64 = 30 * 86_400_000_000;

pub(super) fn check_columns(columns: &[Column]) -> SqlResult<()> {
    if columns.len() > MAX_TABLE_COLUMNS {
        return Err(error(SqlState::TooManyColumns, format!("relations can have at most {MAX_TABLE_COLUMNS} columns")));
    } else if columns.is_empty() {
        return Err(unsupported("a relation without columns"));
    }
    let mut seen = HashSet::new();
    columns
        .iter()
        .find(|column| !seen.insert(&column.name))
        .map_or(Ok(()), |column| Err(duplicate_column(&column.name)))
}

/// `stem`, or `stem` with the first number that makes it free.
pub(super) fn free_name(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    // It must survive being written as an identifier, which is cut at 63 bytes.
    let stem = &stem[..stem.floor_char_boundary(59)];
    let mut candidates = std::iter::once(stem.to_owned()).chain((1..).map(|number| format!("{stem}{number}")));
    candidates.find(|name| !is_taken(name)).expect("there are numbers enough")
}

fn serial_type(written: &DataType) -> Option<SqlType> {
    match written.to_string().as_str() {
        "smallserial" | "serial2" => Some(SqlType::Int2),
        "serial" | "serial4" => Some(SqlType::Int4),
        "bigserial" | "serial8" => Some(SqlType::Int8),
        _ => None,
    }
}

pub(super) fn declared_column(ColumnDefinition { name, ty, .. }: &ColumnDefinition) -> SqlResult<Column> {
    let ty = serial_type(ty).map_or_else(|| resolve_type(ty), Ok).located(|| position(name))?;
    Ok(Column::new(&name.value, ty))
}

pub(super) fn declared_columns(elements: &Elements) -> SqlResult<Vec<Column>> {
    let columns = elements.columns.iter().map(declared_column).collect::<SqlResult<Vec<_>>>()?;
    check_columns(&columns).map(|()| columns)
}

pub(super) fn key_columns(names: &[Ident], columns: &[Column], table: &str) -> SqlResult<Vec<usize>> {
    let mut key = Vec::new();
    for name in names {
        let column = column_position(columns, name, table)?;
        check_comparable(&columns[column].ty, "equality")?;
        if key.contains(&column) {
            return Err(duplicate_column(&name.value).at(position(name)));
        }
        key.push(column);
    }
    Ok(key)
}

impl Binder<'_> {
    /// Binds an expression over a row of `columns`, which it then reads by position.
    fn over_row(
        &mut self,
        relation: &str,
        columns: &[Column],
        bind: impl FnOnce(&mut Self) -> SqlResult<Expr>,
    ) -> SqlResult<Expr> {
        let numbers = self.row_columns(columns);
        let named = columns.iter().map(|column| column.name.clone()).zip(numbers.iter().copied()).collect();
        let item = Item { name: Some(relation.to_owned()), columns: named, ..Item::default() };
        self.in_level(vec![item], STORED_EXPRESSION, bind).map(|expr| by_position(expr, &numbers))
    }

    /// A value of `target` that follows from a row alone.
    fn derived_value(
        &mut self,
        written: &ast::Expr,
        target: &Column,
        relation: &str,
        columns: &[Column],
    ) -> SqlResult<Expr> {
        let value =
            self.over_row(relation, columns, |this| this.expr(written).and_then(|value| this.assign(value, target)));
        let checked = value.and_then(|value| match value.volatility() {
            Volatility::Immutable => Ok(value),
            _ => Err(error(SqlState::InvalidObjectDefinition, "a generated column or a watermark must be immutable")),
        });
        checked.located(|| start(written))
    }

    pub(super) fn table(
        &mut self,
        name: &str,
        columns: &[Column],
        elements: &Elements,
        mut settings: Settings,
    ) -> SqlResult<Table> {
        let watermark = self.watermark(name, columns, elements, &mut settings)?;
        let append_only = settings.flag("append_only")?;
        let (proctime, retention) = (proctime_column(elements, columns)?, settings.duration("retention")?);
        let has_time = watermark.is_some() || proctime.is_some();
        if has_time && append_only == Some(false) {
            return Err(error(SqlState::InvalidTableDefinition, "a table with a watermark is append-only"));
        } else if retention.is_some() && !has_time {
            return Err(error(SqlState::InvalidParameterValue, "option \"retention\" needs a time for each row")
                .hint("Add a WATERMARK clause or a proctime() column."));
        }
        let history = super::changelog::history_limits(&mut settings)?;
        settings.finish()?;
        let mut table = Table {
            rules: vec![ColumnRules::default(); columns.len()],
            primary_key: None,
            unique: Vec::new(),
            checks: Vec::new(),
            append_only: append_only.unwrap_or(has_time),
            watermark,
            proctime,
            retention,
            history,
            time_zone: self.env.zone.to_string(),
        };
        for ((rules, written), column) in table.rules.iter_mut().zip(&elements.columns).zip(columns) {
            *rules = self.column_rules(written, column).located(|| position(&written.name))?;
        }
        let mut names = HashSet::new();
        for Constraint { name: written, position, .. } in &elements.constraints {
            if let Some(written) = written.as_ref().filter(|written| !names.insert(written.value.clone())) {
                let message = format!("constraint \"{}\" for relation \"{name}\" already exists", written.value);
                return Err(error(SqlState::DuplicateObject, message).at(*position));
            }
        }
        for constraint in &elements.constraints {
            self.add_constraint(&mut table, constraint, name, columns, &mut names).located(|| constraint.position)?;
        }
        let primary = table.primary_key.as_ref().map(|key| key.columns.clone());
        table.unique.retain(|key| Some(&key.columns) != primary.as_ref());
        Ok(table)
    }

    pub(super) fn column_rules(&mut self, written: &ColumnDefinition, column: &Column) -> SqlResult<ColumnRules> {
        let serial = written.identity || serial_type(&written.ty).is_some();
        if written.generated.as_ref().is_some_and(is_proctime) {
            return Ok(ColumnRules { not_null: true, default: Some(self.proctime_stand_in()?), ..Default::default() });
        } else if written.metadata.is_some() {
            return Err(unsupported("a METADATA column outside CREATE SOURCE"));
        } else if written.generated.is_some() {
            return Err(unsupported("a generated column in a table").hint("Compute it in a view."));
        } else if serial && written.default.is_some() {
            return Err(syntax_error(format!("multiple default values specified for column \"{}\"", column.name)));
        } else if serial && !matches!(column.ty, SqlType::Int2 | SqlType::Int4 | SqlType::Int8) {
            return Err(error(
                SqlState::InvalidParameterValue,
                "identity column type must be smallint, integer, or bigint",
            ));
        }
        let bind = |default: &ast::Expr| {
            let value = self.in_level(Vec::new(), STORED_EXPRESSION, |this| this.expr(default));
            value.and_then(|value| self.assign(value, column)).located(|| start(default))
        };
        Ok(ColumnRules {
            not_null: written.not_null || serial,
            default: written.default.as_ref().map(bind).transpose()?,
            serial,
            fill: None,
        })
    }

    fn add_constraint(
        &mut self,
        table: &mut Table,
        constraint: &Constraint,
        relation: &str,
        columns: &[Column],
        names: &mut HashSet<String>,
    ) -> SqlResult<()> {
        let mut name = |listed: &[usize], suffix: &str| {
            let parts: Vec<_> = [relation]
                .into_iter()
                .chain(listed.iter().map(|&column| &*columns[column].name))
                .chain([suffix])
                .collect();
            let chosen = || free_name(&parts.join("_"), |name| names.contains(name));
            let name = constraint.name.as_ref().map_or_else(chosen, |name| name.value.clone());
            names.insert(name.clone());
            name
        };
        match &constraint.rule {
            Rule::PrimaryKey(written) => {
                let key = key_columns(written, columns, relation)?;
                key.iter().for_each(|&column| table.rules[column].not_null = true);
                if table.primary_key.replace(Key { name: name(&[], "pkey"), columns: key }).is_some() {
                    let message = format!("multiple primary keys for table \"{relation}\" are not allowed");
                    return Err(error(SqlState::InvalidTableDefinition, message));
                }
            }
            Rule::Unique(written) => {
                let key = key_columns(written, columns, relation)?;
                table.unique.push(Key { name: name(&key, "key"), columns: key });
            }
            Rule::Check(written) => {
                let condition = self.over_row(relation, columns, |this| this.condition(written, "CHECK"))?;
                let read = condition.columns();
                table.checks.push(Check { name: name(if read.len() == 1 { &read } else { &[] }, "check"), condition });
            }
        }
        Ok(())
    }

    pub(super) fn source(
        &mut self,
        name: &str,
        columns: &[Column],
        elements: &Elements,
        mut settings: Settings,
    ) -> SqlResult<Source> {
        let primary_key = primary_key(name, columns, elements)?;
        let proctime = proctime_column(elements, columns)?;
        let (mut generated, mut not_null) = (Vec::new(), Vec::new());
        for (index, written) in elements.columns.iter().enumerate() {
            if written.default.is_some() || written.identity || serial_type(&written.ty).is_some() {
                return Err(unsupported("a default on a source").at(position(&written.name)));
            }
            let is_in_key = primary_key.as_ref().is_some_and(|key| key.columns.contains(&index));
            not_null.extend((written.not_null || is_in_key).then_some(index));
            let Some(expr) = &written.generated else { continue };
            let value = match proctime == Some(index) {
                true => self.proctime_stand_in()?,
                false => self.derived_value(expr, &columns[index], name, columns)?,
            };
            if value.columns().iter().any(|&column| elements.columns[column].generated.is_some()) {
                return Err(
                    error(SqlState::InvalidObjectDefinition, "a generated column cannot read another").at(start(expr))
                );
            }
            generated.push((index, value));
        }
        let watermark = self.watermark(name, columns, elements, &mut settings)?;
        let metadata =
            elements.columns.iter().enumerate().filter_map(|(index, it)| Some((index, it.metadata.clone()?)));
        settle_envelope(Source {
            metadata: metadata.collect(),
            primary_key,
            generated,
            not_null,
            watermark,
            proctime,
            options: settings.rest()?,
            time_zone: self.env.zone.to_string(),
        })
    }

    fn watermark(
        &mut self,
        relation: &str,
        columns: &[Column],
        elements: &Elements,
        settings: &mut Settings,
    ) -> SqlResult<Option<WatermarkRule>> {
        let Some((name, expr)) = &elements.watermark else {
            let options = ["allowed_lateness", "max_lead", "idle_timeout", "on_late"];
            let Some(name) = options.iter().find_map(|option| settings.take(option)).map(|setting| &setting.name)
            else {
                return Ok(None);
            };
            let message = format!("option \"{}\" needs a WATERMARK clause", name.value);
            return Err(error(SqlState::InvalidParameterValue, message).at(position(name)));
        };
        let column = column_position(columns, name, relation)?;
        let ty = &columns[column].ty;
        if !matches!(ty, SqlType::Timestamp(_) | SqlType::TimestampTz(_)) {
            let message = format!("watermark column \"{}\" must be a timestamp, not type {ty}", name.value);
            return Err(error(SqlState::DatatypeMismatch, message).at(position(name)));
        }
        Ok(Some(WatermarkRule {
            column,
            expr: expr
                .as_ref()
                .map(|expr| self.derived_value(expr, &columns[column], relation, columns))
                .transpose()?,
            allowed_lateness: settings.duration("allowed_lateness")?.unwrap_or(0),
            max_lead: settings.duration("max_lead")?.unwrap_or(DEFAULT_MAX_LEAD),
            idle_timeout: settings.duration("idle_timeout")?,
            fail_on_late: settings.choice("on_late", &[("reject", false), ("error", true)])?.unwrap_or(false),
        }))
    }
}
