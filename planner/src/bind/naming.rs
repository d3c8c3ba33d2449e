//! What can be read off the syntax tree: an expression's column name and its position.

use millrace_scalar::SqlResult;
use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Ident, ObjectName, Query, SelectItem, SetExpr, Spanned, TrimWhereField,
};

use super::types::resolve_type;
use crate::syntax::syntax_error;

pub(super) fn parts(name: &ObjectName) -> SqlResult<Vec<Ident>> {
    let parts = name.0.iter().map(|part| part.as_ident().filter(|ident| ident.quote_style != Some('\'')).cloned());
    parts
        .collect::<Option<_>>()
        .ok_or_else(|| syntax_error(format!("syntax error at or near \"{name}\"")).at(start(name)))
}

/// Where something starts, or 0 if the tree does not say. It walks the tree, so it is for errors.
pub(super) fn start(node: &impl Spanned) -> usize {
    node.span().start.column as usize
}

/// The position of an operator, or else the start.
pub(super) fn focus(expr: &Expr, operators: &[(usize, String)]) -> usize {
    let (symbol, right) = match expr {
        Expr::BinaryOp { op, right, .. }
        | Expr::AnyOp { compare_op: op, right, .. }
        | Expr::AllOp { compare_op: op, right, .. } => (symbol(op), start(&**right)),
        Expr::UnaryOp { op, expr } => (op.to_string(), start(&**expr)),
        _ => return start(expr),
    };
    let before = &operators[..operators.partition_point(|(position, _)| *position < right)];
    before.iter().rfind(|(_, text)| *text == symbol).map_or_else(|| start(expr), |(position, _)| *position)
}

pub(super) fn symbol(op: &BinaryOperator) -> String {
    match op {
        BinaryOperator::PGCustomBinaryOperator(path) => match path.as_slice() {
            [schema, symbol] if schema.trim_matches('"') == "pg_catalog" => symbol.clone(),
            _ => path.join("."),
        },
        _ => op.to_string(),
    }
}

pub(super) fn unparenthesized(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

pub(super) fn is_default(expr: &Expr) -> bool {
    matches!(unparenthesized(expr), Expr::Identifier(name) if name.quote_style.is_none() && name.value == "default")
}

/// A name that comes from a column or a function survives a cast or a `CASE`; a weak one does not.
enum Label {
    Strong(String),
    Weak(String),
}

/// The name of an output column without an alias. `None` is a subquery that selects `*`, which knows its own.
pub(super) fn column_name(expr: &Expr) -> Option<String> {
    label(expr).map(|(Label::Strong(name) | Label::Weak(name))| name)
}

fn label(expr: &Expr) -> Option<Label> {
    let strong = |name: &str| Some(Label::Strong(name.to_owned()));
    let weak = |name: &str| Some(Label::Weak(name.to_owned()));
    let or_weak = |inner: &Expr, name: &str| match label(inner)? {
        Label::Weak(_) => weak(name),
        strong => Some(strong),
    };
    let type_name = |ty| resolve_type(ty).map_or("?column?", |ty| ty.catalog_name());
    match expr {
        Expr::Identifier(name) => strong(&name.value),
        Expr::CompoundIdentifier(path) => strong(&path.last()?.value),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let mut fields = access_chain.iter().filter_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            label(fields.next_back().unwrap_or(root))
        }
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => label(inner),
        Expr::Function(function) => strong(&function.name.0.last()?.as_ident()?.value),
        Expr::Cast { expr, data_type, .. } => or_weak(expr, type_name(data_type)),
        Expr::TypedString(literal) => weak(type_name(&literal.data_type)),
        Expr::Interval(_) => weak("interval"),
        Expr::Case { else_result: Some(otherwise), .. } => or_weak(otherwise, "case"),
        Expr::Case { .. } => weak("case"),
        Expr::Subquery(query) => first_column_name(query).map(Label::Strong),
        Expr::Exists { negated: false, .. } => strong("exists"),
        Expr::Array(_) => strong("array"),
        Expr::AtTimeZone { .. } => strong("timezone"),
        Expr::BinaryOp { op: BinaryOperator::Overlaps, .. } => strong("overlaps"),
        Expr::Extract { .. } => strong("extract"),
        Expr::Position { .. } => strong("position"),
        Expr::Substring { .. } => strong("substring"),
        Expr::Overlay { .. } => strong("overlay"),
        Expr::Trim { trim_where, .. } => strong(trim_function(trim_where)),
        _ => weak("?column?"),
    }
}

pub(super) fn trim_function(side: &Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

fn first_column_name(query: &Query) -> Option<String> {
    let mut body = &*query.body;
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Select(select) => match select.projection.first()? {
                SelectItem::UnnamedExpr(expr) => return column_name(expr),
                SelectItem::ExprWithAlias { alias, .. } => return Some(alias.value.clone()),
                _ => return None,
            },
            _ => return None,
        };
    }
}
