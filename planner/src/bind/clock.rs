//! `proctime()` columns, `EMIT`, and the statements that move time by hand.

use millrace_incremental::plan::Delay;
use millrace_scalar::{Column, Datum, Expr, SqlResult, SqlState, SqlType, Volatility};
use sqlparser::ast::{self, Ident};

use super::call::plain_arguments;
use super::insert::{column_positions, table_of};
use super::naming::{start, unparenthesized};
use super::scope::Clause;
use super::{Binder, Located, error};
use crate::catalog::Relation;
use crate::logical;
use crate::statement::Statement;
use crate::syntax::ast::{Elements, Emit};
use crate::syntax::position;

pub(super) fn is_proctime(written: &ast::Expr) -> bool {
    let ast::Expr::Function(function) = unparenthesized(written) else { return false };
    plain_arguments(function, "proctime").is_some_and(|args| args.is_empty())
}

/// The column that is declared `AS proctime()`.
pub(super) fn proctime_column(elements: &Elements, columns: &[Column]) -> SqlResult<Option<usize>> {
    let mut found = None;
    for (index, written) in elements.columns.iter().enumerate() {
        if !written.generated.as_ref().is_some_and(is_proctime) {
            continue;
        }
        let is_watermarked = elements.watermark.as_ref().is_some_and(|(name, _)| name.value == written.name.value);
        let (state, problem) = match found.replace(index) {
            Some(_) => (SqlState::InvalidTableDefinition, "a relation can have only one proctime() column"),
            None if is_watermarked => (SqlState::InvalidTableDefinition, "a proctime() column is its own watermark"),
            None if columns[index].ty == SqlType::TimestampTz(None) => continue,
            None => (SqlState::DatatypeMismatch, "a proctime() column must have type timestamptz"),
        };
        return Err(error(state, problem).at(position(&written.name)));
    }
    Ok(found)
}

/// The listed columns of a table, or else all that can be written to.
pub(super) fn writable_columns(table: &Relation, names: &[Ident]) -> SqlResult<Vec<usize>> {
    let mut columns = column_positions(table, names)?;
    if let Some(index) = columns.iter().position(|column| Some(*column) == table_of(table).proctime) {
        if let Some(name) = names.get(index) {
            return Err(error(SqlState::GeneratedAlways, format!("cannot insert into column \"{}\"", name.value))
                .detail("It holds the time at which its row arrives.")
                .at(position(name)));
        }
        columns.remove(index);
    }
    Ok(columns)
}

impl Binder<'_> {
    /// What stands for a `proctime()` column until the row's epoch gives it its time.
    pub(super) fn proctime_stand_in(&mut self) -> SqlResult<Expr> {
        self.call("now", Vec::new())
    }

    /// Applies to the statement's plan.
    pub(super) fn emit(&mut self, written: Option<&Emit>) -> SqlResult<()> {
        let Some(Emit { after_watermark, delay }) = written else { return Ok(()) };
        let delay = delay.as_ref().map(|(delay, aligned)| {
            self.positive_duration(delay, "the delay of EMIT").map(|micros| Delay { micros, aligned: *aligned })
        });
        self.builder.emit = Some(logical::Emit { after_watermark: *after_watermark, delay: delay.transpose()? });
        Ok(())
    }

    pub(super) fn set_clock(&mut self, time: &ast::Expr) -> SqlResult<Statement> {
        self.given_time(time, &SqlType::TimestampTz(None), "SET CLOCK").map(Statement::SetClock)
    }

    pub(super) fn advance_watermark(&mut self, path: &[Ident], time: &ast::Expr) -> SqlResult<Statement> {
        let table = self.writable_table(path, "advance the watermark of")?;
        let watermark = table_of(&table).watermark.as_ref().ok_or_else(|| {
            error(SqlState::ObjectNotInPrerequisiteState, format!("table \"{}\" has no watermark", table.name))
                .hint("Declare one with WATERMARK FOR in CREATE TABLE.")
                .at(position(&path[0]))
        })?;
        let time = self.given_time(time, &table.columns[watermark.column].ty.unconstrained(), "ADVANCE WATERMARK")?;
        Ok(Statement::AdvanceWatermark { table: table.id, time })
    }

    fn given_time(&mut self, written: &ast::Expr, ty: &SqlType, clause: &'static str) -> SqlResult<i64> {
        match self.fixed_value(written, ty, clause, Datum::Int(0))? {
            Datum::Int(time) => Ok(time),
            _ => Err(error(SqlState::NullValueNotAllowed, format!("the time of {clause} must not be null")))
                .located(|| start(written)),
        }
    }

    /// The value of an expression that sees no columns. While describing, `stand_in` takes its place.
    pub(super) fn fixed_value(
        &mut self,
        written: &ast::Expr,
        ty: &SqlType,
        clause: &'static str,
        stand_in: Datum,
    ) -> SqlResult<Datum> {
        let value = self.in_level(Vec::new(), Clause::Row(clause), |this| this.expr_of(written, ty, clause))?;
        let varies = || error(SqlState::InvalidColumnReference, format!("an argument of {clause} must be constant"));
        if self.maintained_for.is_some() && value.volatility() != Volatility::Immutable {
            return Err(varies()).located(|| start(written));
        }
        self.constant(&value, stand_in).and_then(|value| value.ok_or_else(varies)).located(|| start(written))
    }
}
