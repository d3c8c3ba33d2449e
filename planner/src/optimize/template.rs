//! A statement that is planned once, and run with many values of its parameters.
//!
//! Only statements that read through no join are kept so. For the others, values may change the best plan, and
//! running costs more than planning. Each run chooses its index afresh, as a range may be empty or a value NULL.

use millrace_incremental::plan::{Op, Plan};
use millrace_scalar::{Datum, Env, Expr, ExprKind, SqlResult, SqlType, evaluate_constant};

use super::fold_constants::fold_for_run;
use super::read_indexes::index_read;
use crate::bind::{Binder, Open, Parameters};
use crate::logical::StoredRelation;
use crate::logical::predicates::is_bool;
use crate::statement::{Insert, Modify, Query, Statement};
use crate::{Context, Parameter, Parsed};

#[derive(Clone, Debug)]
pub struct Template {
    /// A query or a write, whose expressions hold [`ExprKind::Parameter`]s.
    pub statement: Statement,
    /// The rows of `INSERT … VALUES`, for which the statement's plan only has room.
    pub rows: Option<Vec<Vec<Expr>>>,
    scanned: Vec<StoredRelation>,
}

impl Template {
    /// Plans a statement for all values of its parameters, if one plan suits them all and the statement is valid.
    pub fn plan(parsed: &Parsed, context: &Context, types: Vec<SqlType>) -> Option<Self> {
        let mut binder = Binder::new(context, parsed.operators(), Parameters::Open(Open { types, ..Open::default() }));
        let statement = binder.statement(parsed.ast(), parsed.text()).ok()?;
        binder.into_template(statement)
    }

    pub(crate) fn new(mut statement: Statement, open: Open) -> Option<Self> {
        let is_general = !open.is_specific.get() && plan_of(&mut statement).is_some_and(|plan| suits_all_values(plan));
        is_general.then_some(Self { statement, rows: open.rows, scanned: open.scanned })
    }

    /// The statement that planning with these values would give, or one as good.
    pub fn fill(&self, values: &[Parameter], env: &Env) -> SqlResult<Statement> {
        let mut statement = self.statement.clone();
        if let Statement::Insert(insert) = &mut statement {
            let update = insert.on_conflict.iter_mut().flat_map(|clause| &mut clause.update);
            let conflict = update.flat_map(|update| update.row.iter_mut().chain(&mut update.filter));
            let returned = insert.returning.iter_mut().flat_map(|returning| &mut returning.exprs);
            conflict.chain(returned).for_each(|expr| substitute(expr, values));
        }
        let plan = plan_of(&mut statement).expect("a template has a plan");
        if let Some(rows) = &self.rows {
            let row = |row: &Vec<Expr>| row.iter().map(|expr| evaluate(expr, values, env)).collect();
            plan.nodes[0].op = Op::Values(rows.iter().map(row).collect::<SqlResult<_>>()?);
        }
        for id in 0..plan.nodes.len() {
            let (earlier, [node, ..]) = plan.nodes.split_at_mut(id) else { break };
            match &mut node.op {
                Op::Project(exprs) => exprs.iter_mut().for_each(|expr| substitute(expr, values)),
                Op::Filter(condition) => {
                    substitute(condition, values);
                    fold_for_run(condition, env);
                    self.narrow(&mut earlier[node.inputs[0]].op, condition, env);
                }
                _ => {}
            }
        }
        Ok(statement)
    }

    /// Makes a scan skip the rows that its one reader's condition rules out.
    fn narrow(&self, input: &mut Op, condition: &Expr, env: &Env) {
        let Op::Scan(scan) = input else { return };
        if condition.as_literal().is_some() && !is_bool(condition, true) {
            *input = Op::Values(Vec::new());
        } else if let Some(relation) = self.scanned.iter().find(|relation| relation.id == scan.relation) {
            let columns: Vec<_> = scan.columns.iter().copied().zip(0..).collect();
            let predicates = match &condition.kind {
                ExprKind::And(operands) => operands,
                _ => std::slice::from_ref(condition),
            };
            scan.index = index_read(relation, &columns, predicates, env);
        }
    }
}

fn plan_of(statement: &mut Statement) -> Option<&mut Plan> {
    match statement {
        Statement::Query(Query { plan, as_of: None, .. })
        | Statement::Insert(Insert { plan, .. })
        | Statement::Update(Modify { plan, .. })
        | Statement::Delete(Modify { plan, .. }) => Some(plan),
        _ => None,
    }
}

/// Whether the plan is one chain, in which each condition on a parameter has reached the scan.
fn suits_all_values(plan: &Plan) -> bool {
    plan.nodes.iter().enumerate().all(|(id, node)| {
        let is_linked = node.inputs.iter().copied().eq(id.checked_sub(1));
        is_linked
            && match &node.op {
                Op::Scan(scan) => scan.changes.is_none(),
                Op::Filter(condition) => id == 1 || !has_parameter(condition),
                Op::Values(_) | Op::Project(_) | Op::Aggregate(_) | Op::TopN(_) => true,
                _ => false,
            }
    })
}

pub(crate) fn has_parameter(expr: &Expr) -> bool {
    let mut found = false;
    expr.visit(&mut |expr| found |= matches!(expr.kind, ExprKind::Parameter(_)));
    found
}

fn substitute(expr: &mut Expr, values: &[Parameter]) {
    expr.rewrite(&mut |expr| {
        if let ExprKind::Parameter(index) = expr.kind {
            expr.kind = ExprKind::Literal(values[index].0.clone());
        }
    });
}

fn evaluate(expr: &Expr, values: &[Parameter], env: &Env) -> SqlResult<Datum> {
    match &expr.kind {
        ExprKind::Literal(value) => Ok(value.clone()),
        ExprKind::Parameter(index) => Ok(values[*index].0.clone()),
        _ => {
            let mut expr = expr.clone();
            substitute(&mut expr, values);
            evaluate_constant(&expr, env)
        }
    }
}
