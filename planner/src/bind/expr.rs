//! Expressions.

use millrace_scalar::{CastContext, Datum, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType, datetime, resolve};
use sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, DateTimeField, Subscript, UnaryOperator, Value};

use super::naming::{focus, parts, start, symbol, trim_function, unparenthesized};
use super::special::row_value_error;
use super::types::{check_collation, resolve_type};
use super::{Binder, Located, error, int_literal, text_literal, unsupported};
use crate::limits::{MAX_DEPTH, too_deep};
use crate::syntax::syntax_error;

/// The operands of a chain of `AND`s or of `OR`s, without recursion.
pub(super) fn operands<'a>(expr: &'a ast::Expr, connective: &BinaryOperator) -> Vec<&'a ast::Expr> {
    let (mut pending, mut operands) = (vec![expr], Vec::new());
    while let Some(next) = pending.pop() {
        match unparenthesized(next) {
            ast::Expr::BinaryOp { left, op, right } if op == connective => pending.extend([&**right, &**left]),
            operand => operands.push(operand),
        }
    }
    operands
}

pub(super) fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { expr.negated() } else { expr }
}

pub(super) fn coalesce(values: Vec<Expr>) -> Expr {
    Expr { ty: values[0].ty.clone(), kind: ExprKind::Coalesce(values) }
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> SqlResult<Expr> {
        let expr = unparenthesized(expr);
        if let Some((_, bound)) = self.level().repeatable.iter().find(|(written, _)| written == expr) {
            return Ok(bound.clone());
        }
        let operators = self.operators;
        self.nested(|this| this.dispatch(expr)).located(|| focus(expr, operators))
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> SqlResult<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn expr_of(&mut self, expr: &ast::Expr, ty: &SqlType, construct: &str) -> SqlResult<Expr> {
        let value = self.expr(expr)?;
        self.coerce(value, ty, construct).located(|| start(expr))
    }

    pub(super) fn condition(&mut self, expr: &ast::Expr, construct: &str) -> SqlResult<Expr> {
        self.expr_of(expr, &SqlType::Bool, construct)
    }

    /// Each arm is a call, which keeps this frame small: it is on the stack once for each level of nesting.
    fn dispatch(&mut self, expr: &ast::Expr) -> SqlResult<Expr> {
        use ast::Expr as E;
        match expr {
            E::Identifier(name) => self.identifier(name),
            E::CompoundIdentifier(path) => self.column_reference(path),
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            E::Value(value) => self.literal(&value.value),
            E::TypedString(literal) => self.typed_literal(literal),
            E::Interval(interval) => self.interval(interval),
            E::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None } => {
                self.explicit_cast(expr, data_type)
            }
            E::Array(array) => self.array(array, None),
            E::Collate { expr, collation } => self.collate(expr, collation),
            E::UnaryOp { op, expr } => self.prefix(op, expr),
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.connective(expr, op),
            E::BinaryOp { left, op: BinaryOperator::Overlaps, right } => self.overlaps(left, right),
            E::BinaryOp { left, op, right } => self.infix(left, &symbol(op), right),
            E::AnyOp { left, compare_op, right, .. } => self.quantified(left, &symbol(compare_op), false, right),
            E::AllOp { left, compare_op, right } => self.quantified(left, &symbol(compare_op), true, right),
            E::IsNull(value) => self.null_test(value, false),
            E::IsNotNull(value) => self.null_test(value, true),
            E::IsTrue(value) => self.truth_test(value, Some(true), false),
            E::IsNotTrue(value) => self.truth_test(value, Some(true), true),
            E::IsFalse(value) => self.truth_test(value, Some(false), false),
            E::IsNotFalse(value) => self.truth_test(value, Some(false), true),
            E::IsUnknown(value) => self.truth_test(value, None, false),
            E::IsNotUnknown(value) => self.truth_test(value, None, true),
            E::IsDistinctFrom(left, right) => self.distinct_test(left, right, true),
            E::IsNotDistinctFrom(left, right) => self.distinct_test(left, right, false),
            E::In { expr, target, negated, .. } => self.membership(expr, target, *negated),
            E::Between { expr, negated, low, high } => self.between(expr, low, high, *negated),
            E::Like { negated, any: false, expr, pattern, escape_char } => {
                self.pattern_match("~~", *negated, expr, pattern, escape_char.as_deref())
            }
            E::ILike { negated, any: false, expr, pattern, escape_char } => {
                self.pattern_match("~~*", *negated, expr, pattern, escape_char.as_deref())
            }
            E::SimilarTo { negated, expr, pattern, escape_char } => {
                self.pattern_match("~", *negated, expr, pattern, escape_char.as_deref())
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            E::Exists { subquery, negated } => self.exists(subquery, *negated),
            E::Subquery(query) => self.scalar_subquery(query),
            E::Function(function) => self.function(function),
            other => self.keyword_call(other),
        }
    }

    /// Functions whose arguments are set apart by keywords.
    fn keyword_call(&mut self, expr: &ast::Expr) -> SqlResult<Expr> {
        use ast::Expr as E;
        let (name, args) = match expr {
            E::AtTimeZone { timestamp, time_zone } => ("timezone", self.exprs([&**time_zone, timestamp])?),
            E::Extract { field, syntax: ast::ExtractSyntax::From, expr } => {
                ("extract", vec![text_literal(field_name(field)), self.expr(expr)?])
            }
            E::Position { expr, r#in } => ("position", self.exprs([&**r#in, expr])?),
            E::Substring { expr, substring_from, substring_for, .. } => {
                let mut args =
                    self.exprs([expr].into_iter().chain(substring_from).chain(substring_for).map(|arg| &**arg))?;
                if substring_from.is_none() && substring_for.is_some() {
                    args.insert(1, int_literal(1, SqlType::Int4));
                }
                ("substring", args)
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let args = [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten());
                (trim_function(trim_where), self.exprs(args)?)
            }
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => (
                "overlay",
                self.exprs([&**expr, overlay_what, overlay_from].into_iter().chain(overlay_for.as_deref()))?,
            ),
            E::Tuple(fields) if fields.is_empty() => return Err(syntax_error("syntax error at or near \")\"")),
            E::Tuple(_) | E::QualifiedWildcard(..) => return Err(row_value_error()),
            _ => return Err(unsupported("this kind of expression")),
        };
        self.call(name, args)
    }

    fn literal(&mut self, value: &Value) -> SqlResult<Expr> {
        match value {
            Value::Number(digits, _) => number(digits, ""),
            Value::SingleQuotedString(text) => Ok(Expr::literal(Datum::text(text), SqlType::Unknown)),
            Value::Boolean(value) => Ok(Expr::bool(*value)),
            Value::Null => Ok(Expr::null(SqlType::Unknown)),
            Value::Placeholder(name) if name.starts_with('$') => self.parameter(name),
            Value::HexStringLiteral(_) | Value::SingleQuotedByteStringLiteral(_) => Err(unsupported("type bit")),
            other => Err(syntax_error(format!("syntax error at or near \"{other}\""))),
        }
    }

    fn typed_literal(&mut self, literal: &ast::TypedString) -> SqlResult<Expr> {
        let (value, ty) = (self.literal(&literal.value.value)?, resolve_type(&literal.data_type)?);
        self.check_name_lookup(&value, &ty)?;
        self.cast(value, &ty, CastContext::Explicit)
    }

    fn interval(&mut self, interval: &ast::Interval) -> SqlResult<Expr> {
        let ast::Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = &*interval.value
        else {
            return Err(syntax_error("INTERVAL takes a quoted literal")
                .hint("Cast or multiply to make an interval from an expression."));
        };
        if interval.leading_precision.or(interval.fractional_seconds_precision).is_some() {
            return Err(unsupported("type interval with a precision"));
        }
        let Some(leading) = &interval.leading_field else {
            return self.cast(
                Expr::literal(Datum::text(text), SqlType::Unknown),
                &SqlType::Interval,
                CastContext::Explicit,
            );
        };
        let last = interval.last_field.as_ref().map(field_name);
        let value = datetime::parse_interval_fields(text, &field_name(leading), last.as_deref())?;
        Ok(Expr::literal(Datum::Interval(value), SqlType::Interval))
    }

    fn explicit_cast(&mut self, value: &ast::Expr, ty: &ast::DataType) -> SqlResult<Expr> {
        // One character needs no padding, so `'r'::char` can do without the type `character`.
        let ty = if matches!(ty, ast::DataType::Char(None)) { SqlType::Varchar(Some(1)) } else { resolve_type(ty)? };
        let value = match (unparenthesized(value), &ty) {
            (ast::Expr::Array(array), SqlType::Array(element)) => self.array(array, Some(element))?,
            _ => self.expr(value)?,
        };
        self.check_name_lookup(&value, &ty)?;
        self.cast(value, &ty, CastContext::Explicit)
    }

    fn collate(&mut self, value: &ast::Expr, collation: &ast::ObjectName) -> SqlResult<Expr> {
        check_collation(&parts(collation)?)?;
        let value = self.expr(value)?;
        match value.ty {
            SqlType::Text | SqlType::Varchar(_) | SqlType::Unknown | SqlType::Array(_) => Ok(value),
            _ if value.ty.held_as() == SqlType::Text => Ok(value),
            ty => Err(error(SqlState::DatatypeMismatch, format!("collations are not supported by type {ty}"))),
        }
    }

    /// `ARRAY[…]`. A cast around it gives the type of its elements.
    fn array(&mut self, array: &ast::Array, element: Option<&SqlType>) -> SqlResult<Expr> {
        let mut values = self.exprs(&array.elem)?;
        if !array.named || values.iter().any(|value| matches!(value.ty, SqlType::Array(_))) {
            return Err(multidimensional());
        }
        match element {
            Some(element) if values.is_empty() => {
                return Ok(Expr::literal(Datum::Array(Vec::new()), element.clone().array_of()));
            }
            Some(element) => {
                let cast = values.into_iter().map(|value| self.cast(value, element, CastContext::Explicit));
                values = cast.collect::<SqlResult<_>>()?;
            }
            None if values.is_empty() => {
                return Err(error(SqlState::IndeterminateDatatype, "cannot determine type of empty array")
                    .hint("Explicitly cast to the desired type, for example ARRAY[]::integer[]."));
            }
            None => {}
        }
        let (values, _) = self.unify(values, "ARRAY")?;
        self.call("array_construct", values)
    }

    /// Subscripts, and the fields that may come before them.
    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> SqlResult<Expr> {
        let field = |access: &AccessExpr| match access {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name.clone()),
            _ => None,
        };
        let fields: Vec<_> = chain.iter().map_while(field).collect();
        let mut value = match (unparenthesized(root), fields.as_slice()) {
            (root, []) => self.expr(root)?,
            (ast::Expr::Identifier(first), [field]) if self.names_record(root, first)? => {
                self.identifier(first).and_then(|record| self.record_field(record, &field.value))?
            }
            (ast::Expr::CompoundIdentifier(path), [field]) if matches!(root, ast::Expr::Nested(_)) => {
                self.column_reference(path).and_then(|record| self.record_field(record, &field.value))?
            }
            (ast::Expr::Identifier(first), _) => {
                self.column_reference(&[std::slice::from_ref(first), &fields].concat())?
            }
            (ast::Expr::Function(function), [field]) => self.function_field(function, field)?,
            _ => return Err(row_value_error()),
        };
        let subscripts = &chain[fields.len()..];
        if subscripts.len() > 1 && matches!(value.ty, SqlType::Array(_)) {
            return Err(multidimensional());
        } else if self.depth + subscripts.len() > MAX_DEPTH {
            return Err(too_deep());
        }
        for access in subscripts {
            let is_array = matches!(value.ty, SqlType::Array(_)) || value.ty.vector_element().is_some();
            if !is_array && value.ty != SqlType::Jsonb {
                let message = format!("cannot subscript type {} because it does not support subscripting", value.ty);
                return Err(error(SqlState::DatatypeMismatch, message));
            }
            let mut bound = |index: Option<&ast::Expr>, omitted: i32| match index {
                Some(index) if is_array => self.expr_of(index, &SqlType::Int4, "an array subscript"),
                Some(index) => self.expr(index),
                None => Ok(int_literal(omitted.into(), SqlType::Int4)),
            };
            let (name, args) = match access {
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    ("array_subscript", vec![value, bound(Some(index), 1)?])
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => (
                    "array_slice",
                    vec![value, bound(lower_bound.as_ref(), 1)?, bound(upper_bound.as_ref(), i32::MAX)?],
                ),
                _ => return Err(unsupported("this kind of subscript")),
            };
            value = self.call(name, args)?;
        }
        Ok(value)
    }

    /// Whether `(name).field` takes a field of a column, and not a column of a table.
    fn names_record(&mut self, root: &ast::Expr, name: &ast::Ident) -> SqlResult<bool> {
        Ok(matches!(root, ast::Expr::Nested(_)) && self.find_column(&name.value)?.is_some())
    }

    fn prefix(&mut self, op: &UnaryOperator, operand: &ast::Expr) -> SqlResult<Expr> {
        match (op, unparenthesized(operand)) {
            (UnaryOperator::Not, _) => Ok(self.condition(operand, "NOT")?.negated()),
            (UnaryOperator::Minus, ast::Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. })) => {
                number(digits, "-")
            }
            _ => {
                let operand = self.expr(operand)?;
                self.operator(&op.to_string(), vec![operand])
            }
        }
    }

    fn connective(&mut self, chain: &ast::Expr, op: &BinaryOperator) -> SqlResult<Expr> {
        let name = op.to_string();
        let operands = operands(chain, op).into_iter().map(|operand| self.condition(operand, &name));
        operands.collect::<SqlResult<_>>().map(if *op == BinaryOperator::And { Expr::and } else { Expr::or })
    }

    fn pattern_match(
        &mut self,
        symbol: &str,
        negated: bool,
        value: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
    ) -> SqlResult<Expr> {
        let value = self.expr(value)?;
        let mut args = self.exprs([pattern].into_iter().chain(escape))?;
        let pattern = match (symbol, escape) {
            ("~", _) => self.call("similar_to_escape", args)?,
            (_, Some(_)) => self.call("like_escape", args)?,
            (_, None) => args.remove(0),
        };
        self.operator(&format!("{}{symbol}", if negated { "!" } else { "" }), vec![value, pattern])
    }

    /// Binds something that is evaluated only on the rows where `reached` is true.
    fn branch(
        &mut self,
        construct: &str,
        reached: impl FnOnce() -> Expr,
        bind: impl FnOnce(&mut Self) -> SqlResult<Expr>,
    ) -> SqlResult<Expr> {
        let clause = self.level().clause;
        let (value, mut steps) = self.in_clause(clause, bind)?;
        if !steps.is_empty() {
            self.guard(&mut steps, &reached(), construct)?;
            self.level().steps.extend(steps);
        }
        Ok(value)
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> SqlResult<Expr> {
        /// True where the first condition to hold is the last one, or with `taken` false, where none holds.
        fn reaches(conditions: &[Expr], taken: bool) -> Expr {
            let outcome = |index: usize| Expr::bool(taken && index + 1 == conditions.len());
            let branches: Vec<_> =
                conditions.iter().enumerate().map(|(index, when)| (when.clone(), outcome(index))).collect();
            if branches.is_empty() { Expr::bool(true) } else { Expr::case(branches, Expr::bool(!taken)) }
        }
        let operand = operand.map(|operand| self.expr(operand)).transpose()?;
        let operand =
            operand.map(|operand| self.typed(operand).and_then(|typed| self.evaluated_once(typed))).transpose()?;
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for ast::CaseWhen { condition, result } in branches {
            let test = |this: &mut Self| match &operand {
                Some(operand) => {
                    let sides = vec![this.copy(operand)?, this.expr(condition)?];
                    this.operator("=", sides).located(|| start(condition))
                }
                None => this.condition(condition, "CASE/WHEN"),
            };
            conditions.push(self.branch("CASE", || reaches(&conditions, false), test)?);
            results.push(self.branch("CASE", || reaches(&conditions, true), |this| this.expr(result))?);
        }
        // PostgreSQL lets the ELSE branch have the first say in the type.
        let fallback = |this: &mut Self| otherwise.map_or(Ok(Expr::null(SqlType::Unknown)), |expr| this.expr(expr));
        results.insert(0, self.branch("CASE", || reaches(&conditions, false), fallback)?);
        let (mut results, _) = self.unify(results, "CASE")?;
        let otherwise = results.remove(0);
        Ok(Expr::case(conditions.into_iter().zip(results).collect(), otherwise))
    }

    pub(super) fn coalesce(&mut self, args: &[&ast::Expr]) -> SqlResult<Expr> {
        let mut values: Vec<Expr> = Vec::new();
        for arg in args {
            let undecided = |value: &Expr| match value.as_literal() {
                Some(value) => Expr::bool(value.is_null()),
                None => value.clone().null_test(),
            };
            let reached = || Expr::and(values.iter().map(undecided).collect());
            values.push(self.branch("COALESCE", reached, |this| this.expr(arg))?);
        }
        Ok(coalesce(self.unify(values, "COALESCE")?.0))
    }
}

pub(super) fn multidimensional() -> SqlError {
    SqlError::unsupported("multidimensional arrays are not supported")
}

fn field_name(field: &DateTimeField) -> String {
    match field {
        DateTimeField::Custom(name) => name.value.clone(),
        _ => field.to_string().to_lowercase(),
    }
}

fn number(digits: &str, sign: &str) -> SqlResult<Expr> {
    let mut digits = digits.replace('_', "");
    let has_prefix = |prefix| digits.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    if let Some((_, radix)) = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| has_prefix(prefix)) {
        let invalid = |_| syntax_error(format!("invalid integer \"{digits}\""));
        digits = u128::from_str_radix(&digits[2..], radix).map_err(invalid)?.to_string();
    }
    Ok(resolve::number_literal(&format!("{sign}{digits}")))
}
