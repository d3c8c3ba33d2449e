//! Chooses a changelog's envelope from the options that name it and from what its rows are known to be.

use millrace_incremental::plan::{AggregateCall, Changelog, Envelope, NodeId, Op, Pane, Plan, RelationId};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{Column, Expr, ExprKind, SqlError, SqlResult, SqlState};

use crate::catalog::{Catalog, Kind, Relation};

/// What the user asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub envelope: Option<&'a str>,
    /// Names of columns, between commas.
    pub key: Option<&'a str>,
    pub panes: bool,
}

impl Request<'_> {
    /// As much of the changelog as decides its columns.
    pub fn outline(self) -> SqlResult<Changelog> {
        let envelope = match self.envelope.unwrap_or("retract").to_ascii_lowercase().as_str() {
            "retract" => Envelope::Retract,
            "upsert" => Envelope::Upsert { key: Vec::new() },
            "delta" => Envelope::Delta { sums: Vec::new() },
            other => {
                let error = invalid(format!("unknown envelope \"{other}\""));
                return Err(error.hint("The envelopes are retract, upsert and delta."));
            }
        };
        Ok(Changelog { envelope, pane: if self.panes { Pane::Shown } else { Pane::Absent } })
    }
}

/// The rows whose changes are to be shown.
pub struct Subject<'a> {
    /// Without the pane.
    columns: &'a [Column],
    has_pane: bool,
    unique_keys: Vec<Vec<usize>>,
    plan: Option<&'a Plan>,
}

impl<'a> Subject<'a> {
    /// A plan that gives one column more than these ends in a pane.
    pub fn query(plan: &'a Plan, columns: &'a [Column]) -> Self {
        let result = plan.result();
        let has_pane = result.types.len() > columns.len();
        Self { columns, has_pane, unique_keys: result.facts.unique_keys.clone(), plan: Some(plan) }
    }

    pub fn relation(relation: &'a Relation) -> Self {
        let unique_keys = match &relation.kind {
            Kind::MaterializedView(view) => return Self::query(&view.plan, &relation.columns),
            Kind::Table(table) => table.primary_key.iter().map(|key| key.columns.clone()).collect(),
            _ => Vec::new(),
        };
        Self { columns: &relation.columns, has_pane: false, unique_keys, plan: None }
    }

    pub fn changelog(&self, request: Request, catalog: &dyn Catalog) -> SqlResult<Changelog> {
        if request.panes && !self.has_pane {
            return Err(invalid("only a query with EMIT has panes"));
        }
        let Changelog { envelope, pane } = request.outline()?;
        let envelope = match (envelope, request.key) {
            (Envelope::Upsert { .. }, Some(names)) => Envelope::Upsert { key: self.named_key(names)? },
            (Envelope::Upsert { .. }, None) => Envelope::Upsert { key: self.known_key()? },
            (_, Some(_)) => return Err(invalid("only the upsert envelope takes a key")),
            (Envelope::Delta { .. }, None) => Envelope::Delta { sums: self.sums(catalog)? },
            (Envelope::Retract, None) => Envelope::Retract,
        };
        Ok(Changelog { envelope, pane: if self.has_pane && !request.panes { Pane::Hidden } else { pane } })
    }

    fn named_key(&self, names: &str) -> SqlResult<Vec<usize>> {
        let position = |name: &str| {
            let find = |name: &str| self.columns.iter().position(|column| column.name == name);
            find(name.trim_matches('"')).or_else(|| find(&name.to_lowercase())).ok_or_else(|| {
                SqlError::new(SqlState::UndefinedColumn, format!("column \"{name}\" named in key does not exist"))
            })
        };
        names.split(',').map(str::trim).map(position).collect()
    }

    fn known_key(&self) -> SqlResult<Vec<usize>> {
        self.keys().next().cloned().ok_or_else(|| {
            SqlError::unsupported("the upsert envelope needs a key")
                .detail("The rows have no primary key, and do not show all the columns of a GROUP BY.")
                .hint("Name the columns that tell rows apart, as in key = 'a, b'.")
        })
    }

    fn keys(&self) -> impl Iterator<Item = &Vec<usize>> {
        self.unique_keys.iter().filter(|key| key.iter().all(|&column| column < self.columns.len()))
    }

    fn sums(&self, catalog: &dyn Catalog) -> SqlResult<Vec<usize>> {
        let refusal = |detail: String| {
            SqlError::unsupported("the delta envelope needs a GROUP BY's columns, sums and counts")
                .detail(detail)
                .hint("The upsert envelope gives the latest value of any column.")
        };
        let mut sums = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            match self.plan.map_or(Role::Other, |plan| role(plan, plan.nodes.len() - 1, index, catalog)) {
                Role::Group => {}
                Role::Sum => sums.push(index),
                Role::Other => return Err(refusal(format!("Column \"{}\" is none of those.", column.name))),
            }
        }
        if sums.is_empty() {
            return Err(refusal("No column is a sum or a count.".to_owned()));
        }
        if !self.keys().any(|key| key.iter().all(|column| !sums.contains(column))) {
            return Err(refusal("Not all the columns of the GROUP BY are shown.".to_owned()));
        }
        Ok(sums)
    }
}

/// What a column is to the aggregate that it comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The same throughout a group's life.
    Group,
    Sum,
    Other,
}

fn role(plan: &Plan, node: NodeId, column: usize, catalog: &dyn Catalog) -> Role {
    let node = &plan.nodes[node];
    let of_input = |column| role(plan, node.inputs[0], column, catalog);
    let of_calls =
        |keys: usize, calls: &[AggregateCall]| match column.checked_sub(keys).map(|call| &calls[call].function) {
            None => Role::Group,
            Some(AggregateFunction::Sum | AggregateFunction::Count) => Role::Sum,
            Some(_) => Role::Other,
        };
    match &node.op {
        Op::Aggregate(aggregate) => of_calls(aggregate.keys.len(), &aggregate.calls),
        Op::Sessions(sessions) => {
            sessions.calls.as_ref().map_or(Role::Other, |calls| of_calls(sessions.partition.len() + 2, calls))
        }
        Op::Project(exprs) => expression_role(&exprs[column], &of_input),
        Op::Filter(_) | Op::ClockFilter(_) | Op::Emit(_) | Op::TopN(_)
            if column < plan.nodes[node.inputs[0]].types.len() =>
        {
            of_input(column)
        }
        Op::Scan(scan) => stored_role(scan.relation, scan.columns[column], catalog),
        _ => Role::Other,
    }
}

fn stored_role(relation: RelationId, column: usize, catalog: &dyn Catalog) -> Role {
    match catalog.get(relation).as_ref().map(|relation| &relation.kind) {
        Some(Kind::MaterializedView(view)) => role(&view.plan, view.plan.nodes.len() - 1, column, catalog),
        _ => Role::Other,
    }
}

fn expression_role(expr: &Expr, of_column: &dyn Fn(usize) -> Role) -> Role {
    use millrace_scalar::SqlType::{Float4, Float8, Int2, Int4, Int8, Interval, Numeric};
    if let ExprKind::Column(column) = expr.kind {
        return of_column(column);
    }
    let roles: Vec<Role> = expr.children().into_iter().map(|child| expression_role(child, of_column)).collect();
    let is_linear = match &expr.kind {
        _ if roles.iter().all(|&role| role == Role::Group) => return Role::Group,
        ExprKind::Cast { .. } => roles == [Role::Sum],
        ExprKind::Coalesce(_) => roles == [Role::Sum, Role::Group],
        ExprKind::Call { name, .. } => (name == "+" || name == "-") && roles.iter().all(|&role| role == Role::Sum),
        _ => false,
    };
    let subtracts = matches!(expr.ty, Int2 | Int4 | Int8 | Float4 | Float8 | Numeric(_) | Interval);
    if is_linear && subtracts { Role::Sum } else { Role::Other }
}

fn invalid(message: impl Into<String>) -> SqlError {
    SqlError::new(SqlState::InvalidParameterValue, message)
}
