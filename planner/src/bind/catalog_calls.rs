//! Calls of the functions that read the catalog, and the rows that set-returning functions give as one value.

use std::sync::Arc;

use millrace_incremental::plan::TableCall;
use millrace_scalar::system::{CatalogFunction, SystemType, catalog_call};
use millrace_scalar::{CastContext, Column, Expr, SqlResult, SqlState, SqlType, table_function};

use super::call::undefined_function;
use super::special::row_value_error;
use super::{Binder, error, int_literal, unsupported};

impl Binder<'_> {
    fn catalog_functions(&self, name: &str) -> &'static [CatalogFunction] {
        self.env.catalog.as_ref().map_or(&[], |catalog| catalog.functions(name))
    }

    pub(super) fn reads_catalog(&self, name: &str) -> bool {
        !self.catalog_functions(name).is_empty()
    }

    pub(super) fn is_built_in_set(&self, name: &str) -> bool {
        table_function::exists(name) || self.catalog_functions(name).iter().any(|function| function.returns_set)
    }

    /// Refuses what depends on the session or the catalog where it would outlive them.
    pub(super) fn check_transient(&self, name: &str) -> SqlResult<()> {
        self.check_repeatable(name)?;
        self.note_specific();
        if self.levels.first().is_some_and(|level| level.clause == super::table::STORED_EXPRESSION) {
            return Err(unsupported(&format!("{name}() in a column's default or a constraint")));
        }
        Ok(())
    }

    /// A cast looks names up in the catalog if it turns text into an OID, or an OID into a name.
    pub(super) fn check_name_lookup(&self, value: &Expr, to: &SqlType) -> SqlResult<()> {
        let parses_type = matches!(to, SqlType::System(SystemType::Alias(_))) && value.as_literal().is_none();
        match [to, &value.ty].into_iter().find(|ty| ty.names_objects()).or(parses_type.then_some(to)) {
            Some(ty) => self.check_transient(ty.catalog_name()),
            None => Ok(()),
        }
    }

    fn catalog_columns(&mut self, name: &str, args: &[Expr]) -> SqlResult<(&'static CatalogFunction, Vec<Expr>)> {
        self.check_transient(name)?;
        let found = catalog_call(self.catalog_functions(name), args, &self.env)?;
        let (function, columns) = found.ok_or_else(|| undefined_function(name, args))?;
        Ok((function, columns.into_iter().map(|column| self.resolved(column)).collect()))
    }

    pub(super) fn catalog_value(&mut self, name: &str, args: &[Expr]) -> SqlResult<Expr> {
        Ok(self.catalog_columns(name, args)?.1.remove(0))
    }

    pub(super) fn catalog_rows(&mut self, name: &str, args: &[Expr]) -> SqlResult<(TableCall, Vec<Column>)> {
        let (function, arrays) = self.catalog_columns(name, args)?;
        Ok((TableCall::built_in("unnest", arrays), function.columns.clone()))
    }

    /// Several columns as one value.
    pub(super) fn record(&mut self, fields: Vec<(String, Expr)>) -> SqlResult<Expr> {
        let columns = fields.iter().map(|(name, value)| Column::new(name, value.ty.clone())).collect();
        let texts = fields.into_iter().map(|(_, value)| self.cast(value, &SqlType::Text, CastContext::Explicit));
        let texts = texts.collect::<SqlResult<_>>()?;
        Ok(Expr { ty: SqlType::System(SystemType::Record(Arc::new(columns))), ..self.call("array_construct", texts)? })
    }

    /// `(record).name`.
    pub(super) fn record_field(&mut self, record: Expr, name: &str) -> SqlResult<Expr> {
        let SqlType::System(SystemType::Record(columns)) = record.ty.clone() else { return Err(row_value_error()) };
        let Some((column, number)) = columns.iter().zip(1..).find(|(column, _)| column.name == name) else {
            let message = format!("could not identify column \"{name}\" in record data type");
            return Err(error(SqlState::UndefinedColumn, message));
        };
        let texts = self.cast(record, &SqlType::Text.array_of(), CastContext::Explicit)?;
        let text = self.call("array_subscript", vec![texts, int_literal(number, SqlType::Int4)])?;
        self.cast(text, &column.ty, CastContext::Explicit)
    }
}
