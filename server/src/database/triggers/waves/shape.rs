//! Recognises a procedure that finds every row that it changes by a key made of its arguments.
//!
//! The expressions here read a call's number, then its arguments, and then the columns of the step before.

use std::sync::Arc;

use millrace_incremental::plan::{Op, Plan};
use millrace_planner::catalog::Relation;
use millrace_planner::optimize::Template;
use millrace_planner::statement::{Insert, Modify, Statement};
use millrace_scalar::{CastContext, Comparison, Datum, Expr, ExprKind, SqlType, Volatility};

use crate::database::Snapshot;
use crate::database::staged::rules;

pub struct Shape {
    pub steps: Vec<Step>,
    /// The tables whose rows are found by a key, with its columns.
    pub keyed: Vec<(Arc<Relation>, Vec<usize>)>,
    /// The tables that are only added to.
    pub appended: Vec<Arc<Relation>>,
    /// How many columns come before those of a row.
    offset: usize,
}

pub enum Step {
    /// `table` is a position in [`Shape::keyed`].
    Keyed { table: usize, key: Vec<Expr>, action: Action },
    /// `table` is a position in [`Shape::appended`]. The `serials` of the row hold a stand-in.
    Append { table: usize, row: Vec<Expr>, serials: Vec<usize> },
}

pub enum Action {
    /// The links lead from the `scanned` columns of the old row to the new row.
    Update {
        scanned: Vec<usize>,
        links: Vec<Link>,
    },
    Delete {
        scanned: Vec<usize>,
        links: Vec<Link>,
    },
    Insert {
        row: Vec<Expr>,
        if_present: IfPresent,
    },
}

pub enum IfPresent {
    Fail,
    Skip,
    /// The links lead from the existing row and the proposed one to the new row.
    Update(Vec<Link>),
}

pub enum Link {
    Filter(Expr),
    Project(Vec<Expr>),
}

impl Shape {
    pub fn of(templates: &[Option<Template>], parameter_count: usize, snapshot: &Snapshot) -> Option<Self> {
        let mut shape =
            Self { steps: Vec::new(), keyed: Vec::new(), appended: Vec::new(), offset: 1 + parameter_count };
        for template in templates {
            let template = template.as_ref()?;
            match &template.statement {
                Statement::Update(update) => shape.modify(update, true, snapshot)?,
                Statement::Delete(delete) => shape.modify(delete, false, snapshot)?,
                Statement::Insert(insert) => shape.insert(insert, template.rows.as_ref()?, snapshot)?,
                _ => return None,
            }
        }
        let is_keyed = |table: &Arc<Relation>| shape.keyed.iter().any(|(keyed, _)| keyed.id == table.id);
        (!shape.appended.iter().any(is_keyed)).then_some(shape)
    }

    fn modify(&mut self, modify: &Modify, updates: bool, snapshot: &Snapshot) -> Option<()> {
        let (table, Plan { nodes, .. }) = (&modify.table, &modify.plan);
        let (Op::Scan(scan), Op::Filter(condition)) = (&nodes[0].op, &nodes.get(1)?.op) else { return None };
        let conditions = match &condition.kind {
            ExprKind::And(operands) => operands,
            _ => std::slice::from_ref(condition),
        };
        let keys = snapshot.catalog.unique_keys(table);
        let fixing = |column: &usize| {
            let position = scan.columns.iter().position(|scanned| scanned == column)?;
            let value = |(index, condition)| Some((index, required_value(condition, position)?));
            conditions.iter().enumerate().find_map(value)
        };
        let (columns, fixed) =
            keys.iter().find_map(|key| Some((key, key.iter().map(fixing).collect::<Option<Vec<_>>>()?)))?;
        let rest = conditions.iter().enumerate().filter(|(index, _)| fixed.iter().all(|(used, _)| used != index));
        let rest: Vec<Expr> = rest.map(|(_, condition)| self.placed(condition)).collect();
        let mut links = Vec::from_iter((!rest.is_empty()).then(|| Link::Filter(Expr::and(rest))));
        // For each column at hand, the table's column that it is an unchanged copy of.
        let mut origins: Vec<Option<usize>> = scan.columns.iter().copied().map(Some).collect();
        for node in &nodes[2..] {
            links.push(match &node.op {
                Op::Filter(condition) => Link::Filter(self.placed(condition)),
                Op::Project(exprs) => {
                    origins = exprs.iter().map(|expr| origins[expr.as_column()?]).collect();
                    Link::Project(self.all_placed(exprs))
                }
                _ => return None,
            });
        }
        let (scanned, width) = (scan.columns.clone(), table.columns.len());
        let action = if updates {
            keys.iter().flatten().all(|&column| origins[width + column] == Some(column)).then_some(())?;
            let new =
                (width..).zip(&table.columns).map(|(at, column)| Expr::column(self.offset + at, column.ty.clone()));
            links.push(Link::Project(new.collect()));
            Action::Update { scanned, links }
        } else {
            Action::Delete { scanned, links }
        };
        let key = fixed.iter().map(|(_, value)| self.placed(value)).collect();
        self.add_keyed(table, columns, key, action)
    }

    fn insert(&mut self, insert: &Insert, rows: &[Vec<Expr>], snapshot: &Snapshot) -> Option<()> {
        insert.returning.is_none().then_some(())?;
        let (table, keys) = (&insert.table, snapshot.catalog.unique_keys(&insert.table));
        let width = table.columns.len();
        let generated = |row: &[Expr]| -> Vec<usize> {
            let flags = insert.serials.iter().zip(&row[width..]);
            flags.filter(|(_, flag)| **flag == Expr::bool(true)).map(|(&column, _)| column).collect()
        };
        if let ([row], [key]) = (rows, &keys[..])
            && !rules(table).append_only
            && generated(row).is_empty()
            && key.iter().all(|&column| rules(table).rules[column].not_null && is_repeatable(&row[column]))
        {
            let if_present = self.if_present(insert, key)?;
            let row = self.all_placed(&row[..width]);
            let values = key.iter().map(|&column| row[column].clone()).collect();
            return self.add_keyed(table, key, values, Action::Insert { row, if_present });
        }
        insert.on_conflict.is_none().then_some(())?;
        let checked: Vec<usize> = rules(table).checks.iter().flat_map(|check| check.condition.columns()).collect();
        let known = self.appended.iter().position(|known| known.id == table.id);
        self.appended.extend(known.is_none().then(|| table.clone()));
        for written in rows {
            let (mut row, serials) = (self.all_placed(&written[..width]), generated(written));
            for column in &serials {
                (!checked.contains(column)).then_some(())?;
                row[*column].kind = ExprKind::Literal(Datum::Int(0));
            }
            self.steps.push(Step::Append { table: known.unwrap_or(self.appended.len() - 1), row, serials });
        }
        Some(())
    }

    fn if_present(&self, insert: &Insert, key: &[usize]) -> Option<IfPresent> {
        let Some(clause) = &insert.on_conflict else { return Some(IfPresent::Fail) };
        let Some(update) = &clause.update else { return Some(IfPresent::Skip) };
        key.iter().all(|&column| update.row[column].as_column() == Some(column)).then_some(())?;
        let filter = update.filter.iter().map(|condition| Link::Filter(self.placed(condition)));
        Some(IfPresent::Update(filter.chain([Link::Project(self.all_placed(&update.row))]).collect()))
    }

    /// Two keys of one table could name the same row unnoticed.
    fn add_keyed(&mut self, table: &Arc<Relation>, columns: &[usize], key: Vec<Expr>, action: Action) -> Option<()> {
        let table = match self.keyed.iter().position(|(known, _)| known.id == table.id) {
            Some(known) => Some(known).filter(|&known| self.keyed[known].1 == columns)?,
            None => {
                self.keyed.push((table.clone(), columns.to_vec()));
                self.keyed.len() - 1
            }
        };
        self.steps.push(Step::Keyed { table, key, action });
        Some(())
    }

    fn placed(&self, expr: &Expr) -> Expr {
        let mut placed = expr.clone();
        placed.rewrite(&mut |expr| match expr.kind {
            ExprKind::Column(column) => expr.kind = ExprKind::Column(self.offset + column),
            ExprKind::Parameter(index) => expr.kind = ExprKind::Column(1 + index),
            _ => {}
        });
        placed
    }

    fn all_placed(&self, exprs: &[Expr]) -> Vec<Expr> {
        exprs.iter().map(|expr| self.placed(expr)).collect()
    }
}

fn is_repeatable(value: &Expr) -> bool {
    value.columns().is_empty() && value.volatility() != Volatility::Volatile
}

/// The value that a column has exactly in the rows that meet the condition. NULL stands for no value.
fn required_value(condition: &Expr, column: usize) -> Option<Expr> {
    use SqlType::{Int2, Int4, Int8, Text, Varchar};
    let ExprKind::Compare { op: Comparison::Eq, left, right } = &condition.kind else { return None };
    let (own, value) = if is_repeatable(right) { (left, right) } else { (right, left) };
    is_repeatable(value).then_some(())?;
    let ExprKind::Cast { value: stored, .. } = &own.kind else {
        return (own.as_column() == Some(column)).then(|| Expr::clone(value));
    };
    (stored.as_column() == Some(column)).then_some(())?;
    let greatest = match (&stored.ty, &own.ty) {
        (Text | Varchar(_), Text | Varchar(None)) => return Some(Expr::clone(value)),
        (Int2, Int4 | Int8) => i64::from(i16::MAX),
        (Int4, Int8) => i64::from(i32::MAX),
        _ => return None,
    };
    let bound = |op, limit| Expr::compare(op, Expr::clone(value), Expr::literal(Datum::Int(limit), value.ty.clone()));
    let fits = Expr::and(vec![bound(Comparison::GtEq, -greatest - 1), bound(Comparison::LtEq, greatest)]);
    let narrowed = ExprKind::Cast { value: value.clone(), context: CastContext::Explicit };
    Some(Expr::case(vec![(fits, Expr { kind: narrowed, ty: stored.ty.clone() })], Expr::null(stored.ty.clone())))
}
