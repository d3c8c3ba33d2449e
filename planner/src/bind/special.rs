//! Functions that the binder answers itself: those of the session, and those that take a whole row.

use millrace_scalar::{CastContext, Datum, Expr, SqlError, SqlResult, SqlState, SqlType, json};
use sqlparser::ast::{self, Ident};

use super::call::Call;
use super::comparison::row_fields;
use super::expr::coalesce;
use super::naming::{parts, unparenthesized};
use super::steps::only_where;
use super::{Binder, error, int_literal, text_literal, unsupported};
use crate::syntax::{position, syntax_error};

/// A `FROM` item used as a value.
pub(super) struct WholeRow {
    pub fields: Vec<(String, Expr)>,
    /// False where an outer join found no row. `None` if that cannot be told from the fields.
    present: Option<Expr>,
}

impl WholeRow {
    pub fn present(&self) -> SqlResult<Expr> {
        self.present.clone().ok_or_else(|| {
            unsupported("a whole row from the nullable side of an outer join")
                .detail("Only a row with a NOT NULL column can be told from its absence.")
        })
    }
}

pub(super) fn row_value_error() -> SqlError {
    SqlError::unsupported("a row cannot be used as a value here")
        .detail("Rows can be compared, tested for NULL, counted and converted to JSON.")
}

impl Binder<'_> {
    pub(super) fn identifier(&mut self, name: &Ident) -> SqlResult<Expr> {
        match (name.quote_style, name.value.as_str()) {
            (None, "default") => Err(syntax_error("DEFAULT is not allowed in this context")),
            (None, "current_role" | "current_schema") => {
                self.plain_call(&Call { name: name.value.clone(), ..Call::default() })
            }
            _ => self.column_reference(std::slice::from_ref(name)),
        }
    }

    pub(super) fn special_call(&mut self, call: &Call) -> SqlResult<Option<Expr>> {
        let (name, args) = (call.name.as_str(), call.positional());
        match (name, args.as_slice()) {
            ("coalesce", [_, ..]) => self.coalesce(&args).map(Some),
            ("grouping", [_, ..]) => self.grouping_call(call).map(Some),
            ("row", _) => Err(row_value_error()),
            ("to_json" | "row_to_json", [value]) => self.json_of(value, SqlType::Json).map(|(json, _)| Some(json)),
            ("to_jsonb", [value]) => self.json_of(value, SqlType::Jsonb).map(|(json, _)| Some(json)),
            ("proctime", []) => self.call("now", Vec::new()).map(Some),
            ("json_build_object" | "json_build_array", _) => self.json_builder(name, &args, SqlType::Json).map(Some),
            ("jsonb_build_object" | "jsonb_build_array", _) => self.json_builder(name, &args, SqlType::Jsonb).map(Some),
            ("current_time", _) => Err(unsupported("type timetz").hint("Use localtime or current_timestamp.")),
            ("nextval" | "currval" | "setval" | "lastval", _) => {
                Err(unsupported(&format!("{name}()")).hint("A serial column numbers its rows by itself."))
            }
            _ => self.session_function(name, &args),
        }
    }

    fn session_function(&mut self, name: &str, args: &[&ast::Expr]) -> SqlResult<Option<Expr>> {
        let context = self.context;
        let value = match (name, args) {
            ("current_database" | "current_catalog", []) => text_literal(context.database),
            ("session_user", []) => text_literal(context.session_user),
            ("current_user" | "current_role" | "user", []) => text_literal(context.user),
            ("current_schema", []) => self.search_path().next().map_or(Expr::null(SqlType::Text), text_literal),
            ("current_schemas", [implicit]) => {
                let implicit = self.constant_argument(implicit, &SqlType::Bool, name)? == Datum::Bool(true);
                let schemas = implicit.then_some("pg_catalog").into_iter().chain(self.search_path());
                Expr::literal(Datum::Array(schemas.map(Datum::text).collect()), SqlType::Text.array_of())
            }
            ("current_setting", [setting @ ast::Expr::Value(_)]) => self.current_setting(setting, None)?,
            ("current_setting", [setting @ ast::Expr::Value(_), missing_ok @ ast::Expr::Value(_)]) => {
                self.current_setting(setting, Some(missing_ok))?
            }
            ("current_epoch", []) => int_literal(self.as_of.unwrap_or(context.epoch).cast_signed(), SqlType::Int8),
            ("pg_backend_pid", []) => int_literal(context.backend_pid.into(), SqlType::Int4),
            _ => return Ok(None),
        };
        self.check_transient(name)?;
        Ok(Some(value))
    }

    /// The value of an argument that must be the same for all rows. It is NULL while describing.
    pub(super) fn constant_argument(&mut self, arg: &ast::Expr, ty: &SqlType, function: &str) -> SqlResult<Datum> {
        let value = self.expr_of(arg, ty, function)?;
        let varies = || unsupported(&format!("an argument of {function}() that varies by row"));
        self.constant(&value, Datum::Null)?.ok_or_else(varies)
    }

    fn current_setting(&mut self, setting: &ast::Expr, missing_ok: Option<&ast::Expr>) -> SqlResult<Expr> {
        let name = self.constant_argument(setting, &SqlType::Text, "current_setting")?;
        let missing_ok =
            missing_ok.map(|arg| self.constant_argument(arg, &SqlType::Bool, "current_setting")).transpose()?;
        let Datum::Text(name) = name else { return Ok(Expr::null(SqlType::Text)) };
        match (self.context.setting)(&name.to_lowercase()) {
            Some(value) => Ok(text_literal(value)),
            None if missing_ok.is_some_and(|value| value != Datum::Bool(false)) => Ok(Expr::null(SqlType::Text)),
            None => Err(error(SqlState::UndefinedObject, format!("unrecognized configuration parameter \"{name}\""))),
        }
    }

    /// The row that `t` or `t.*` means, unless the expression is something else.
    pub(super) fn whole_row(&mut self, expr: &ast::Expr) -> SqlResult<Option<WholeRow>> {
        let path = match unparenthesized(expr) {
            ast::Expr::QualifiedWildcard(name, _) => parts(name)?,
            ast::Expr::Identifier(name)
                if self.find_column(&name.value)?.is_none() && self.find_item(std::slice::from_ref(name)).is_ok() =>
            {
                vec![name.clone()]
            }
            _ => return Ok(None),
        };
        let (_, item) = self.find_item(&path)?;
        let present = match item.optional {
            true => item.witness.map(|column| self.builder.read(column).null_test().negated()),
            false => Some(Expr::bool(true)),
        };
        Ok(Some(WholeRow { fields: self.star(&path, position(&path[0]))?, present }))
    }

    /// Converts a value or a row to `json` or `jsonb`. Also gives the value, unless it is a row.
    pub(super) fn json_of(&mut self, expr: &ast::Expr, ty: SqlType) -> SqlResult<(Expr, Option<Expr>)> {
        let (fields, present) = if let Some(row) = self.whole_row(expr)? {
            let present = row.present()?;
            (row.fields, present)
        } else if let Some(fields) = row_fields(expr) {
            let names = (1..).map(|number| format!("f{number}"));
            (names.zip(self.exprs(fields)?).collect(), Expr::bool(true))
        } else {
            let value = self.expr(expr)?;
            let copy = self.copy(&value)?;
            return Ok((self.call(&format!("to_{ty}"), vec![value])?, Some(copy)));
        };
        let mut pieces = vec![text_literal("{")];
        for (index, (name, value)) in fields.into_iter().enumerate() {
            let mut key = String::from(if index == 0 { "" } else { "," });
            json::write_string(&name, &mut key);
            let value = self.typed(value).and_then(|value| self.call("to_json", vec![value]))?;
            pieces.extend([text_literal(key + ":"), self.json_text(value)?]);
        }
        pieces.push(text_literal("}"));
        let object = self.call("concat", pieces).and_then(|text| self.cast(text, &ty, CastContext::Explicit))?;
        Ok((only_where(present, object), None))
    }

    /// A function that builds JSON, in which a row becomes an object.
    fn json_builder(&mut self, name: &str, args: &[&ast::Expr], ty: SqlType) -> SqlResult<Expr> {
        let bind = |arg: &&ast::Expr| match row_fields(arg).is_some() || self.whole_row(arg)?.is_some() {
            true => self.json_of(arg, ty.clone()).map(|(json, _)| json),
            false => self.expr(arg),
        };
        let args = args.iter().map(bind).collect::<SqlResult<_>>()?;
        self.call(name, args)
    }

    /// JSON as text, in which SQL's NULL is `null`.
    pub(super) fn json_text(&mut self, json: Expr) -> SqlResult<Expr> {
        Ok(coalesce(vec![self.cast(json, &SqlType::Text, CastContext::Explicit)?, text_literal("null")]))
    }
}
