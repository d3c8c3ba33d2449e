//! `GROUP BY`, and what it does to the expressions that come after it.

use std::collections::{BTreeSet, HashMap, HashSet};

use millrace_incremental::plan::AggregateCall;
use millrace_scalar::resolve::sortable;
use millrace_scalar::{Comparison, Expr, ExprKind, SqlError, SqlResult, SqlState, SqlType};
use sqlparser::ast;

use super::aggregate::{Aggregate, Aggregation};
use super::call::{Call, plain_arguments};
use super::naming::{start, unparenthesized};
use super::query::sort_key;
use super::scope::{Clause, unqualified_columns};
use super::select::{Source, Target, ordinal};
use super::steps::{Step, apply};
use super::types::check_comparable;
use super::{Binder, Located, error, int_literal, unsupported};
use crate::limits::MAX_GROUPING_SETS;
use crate::logical::{ColumnId, ColumnSet, Rel, without_repeats};
use crate::syntax::respell::{DISTINCT_SETS, GROUPING_SETS, is_marker};

/// Positions in [`Grouping::keys`].
type Set = BTreeSet<usize>;

pub(super) struct Grouping {
    keys: Vec<Expr>,
    sets: Vec<Set>,
    steps: Vec<Step>,
    pub is_written: bool,
}

/// Rewrites expressions over the input as expressions over the groups.
pub(super) struct Groups {
    keys: HashMap<Expr, ColumnId>,
    plain_keys: HashMap<ColumnId, ColumnId>,
    input: ColumnSet,
    first_read: usize,
}

impl Groups {
    /// Fails with a column that is neither grouped nor aggregated.
    fn rewrite(&self, expr: &mut Expr) -> Result<(), ColumnId> {
        let key = match expr.kind {
            ExprKind::Column(column) => self.column(column)?,
            ExprKind::Literal(_) => return Ok(()),
            _ => match self.keys.get(expr) {
                Some(&key) => key,
                None => return expr.children_mut().into_iter().try_for_each(|child| self.rewrite(child)),
            },
        };
        expr.kind = ExprKind::Column(key);
        Ok(())
    }

    fn column(&self, column: ColumnId) -> Result<ColumnId, ColumnId> {
        match self.plain_keys.get(&column) {
            Some(&key) => Ok(key),
            None if self.input.contains(&column) => Err(column),
            None => Ok(column),
        }
    }
}

fn check_set_count(count: usize) -> SqlResult<()> {
    if count > MAX_GROUPING_SETS {
        return Err(error(
            SqlState::StatementTooComplex,
            format!("too many grouping sets present (maximum {MAX_GROUPING_SETS})"),
        ));
    }
    Ok(())
}

fn product(left: &[Set], right: &[Set]) -> SqlResult<Vec<Set>> {
    check_set_count(left.len() * right.len())?;
    Ok(left.iter().flat_map(|left| right.iter().map(move |right| left | right)).collect())
}

impl Binder<'_> {
    pub(super) fn group_by(&mut self, clause: &ast::GroupByExpr, targets: &mut [Target]) -> SqlResult<Grouping> {
        let (distinct, elements) = match clause {
            ast::GroupByExpr::Expressions(elements, modifiers) if modifiers.is_empty() => match elements.as_slice() {
                [ast::Expr::Identifier(first), rest @ ..] if is_marker(first, DISTINCT_SETS) => (true, rest),
                all => (false, all),
            },
            _ => return Err(unsupported("this form of GROUP BY")),
        };
        let mut keys = Vec::new();
        let (mut sets, steps) = self.in_clause(Clause::GroupBy, |this| {
            elements.iter().try_fold(vec![Set::new()], |sets, element| {
                product(&sets, &this.grouping_element(element, targets, &mut keys)?)
            })
        })?;
        if distinct {
            let mut seen = HashSet::new();
            sets.retain(|set| seen.insert(set.clone()));
        }
        Ok(Grouping { keys, sets, steps, is_written: !elements.is_empty() })
    }

    fn grouping_element(
        &mut self,
        element: &ast::Expr,
        targets: &mut [Target],
        keys: &mut Vec<Expr>,
    ) -> SqlResult<Vec<Set>> {
        let construct =
            |name| if let ast::Expr::Function(function) = element { plain_arguments(function, name) } else { None };
        let mut sets = vec![Set::new()];
        if let Some(elements) = construct(GROUPING_SETS).filter(|elements| !elements.is_empty()) {
            sets.clear();
            for element in elements {
                sets.extend(self.nested(|this| this.grouping_element(element, targets, keys))?);
                check_set_count(sets.len())?;
            }
        } else if let Some(elements) = construct("rollup") {
            check_set_count(elements.len())?;
            for element in elements {
                sets.insert(0, &sets[0] | &self.grouping_set(element, targets, keys)?);
            }
        } else if let Some(elements) = construct("cube") {
            for element in elements {
                sets = product(&sets, &[self.grouping_set(element, targets, keys)?, Set::new()])?;
            }
        } else {
            sets = vec![self.grouping_set(element, targets, keys)?];
        }
        Ok(sets)
    }

    /// One key, or several in parentheses.
    fn grouping_set(&mut self, element: &ast::Expr, targets: &mut [Target], keys: &mut Vec<Expr>) -> SqlResult<Set> {
        if let ast::Expr::Tuple(elements) = unparenthesized(element) {
            return elements.iter().try_fold(Set::new(), |set, element| {
                Ok(&set | &self.nested(|this| this.grouping_set(element, targets, keys))?)
            });
        }
        let key = self.grouping_key(element, targets).located(|| start(element))?;
        let index = keys.iter().position(|known| *known == key).unwrap_or(keys.len());
        if index == keys.len() {
            keys.push(key);
        }
        super::select::check_target_count(keys.len())?;
        Ok(Set::from([index]))
    }

    /// Here, unlike in `ORDER BY`, an input column hides an output column of the same name.
    fn grouping_key(&mut self, element: &ast::Expr, targets: &mut [Target]) -> SqlResult<Expr> {
        let target = match unparenthesized(element) {
            ast::Expr::Identifier(name)
                if unqualified_columns(&self.level().scope).all(|(known, _)| *known != name.value) =>
            {
                let mut named = (0..targets.len()).filter(|&index| targets[index].name.as_ref() == Some(&name.value));
                let first = named.next();
                if named.any(|other| first.is_some_and(|first| targets[first].source != targets[other].source)) {
                    return Err(error(SqlState::AmbiguousColumn, format!("GROUP BY \"{}\" is ambiguous", name.value)));
                }
                first
            }
            other => ordinal(other, targets.len(), "GROUP BY")?,
        };
        let written = match target.map(|index| &targets[index].source) {
            Some(Source::Column(column)) => return check_comparable(&column.ty, "equality").map(|()| column.clone()),
            Some(Source::Written(written)) => *written,
            None => element,
        };
        let steps = self.level().steps.len();
        let mut key = self.expr(written).and_then(|key| self.typed(key))?;
        check_comparable(&key.ty, "equality")?;
        if let (Some(index), Some(_)) = (target, key.as_literal()) {
            // As a column, a constant can be NULL in the sets that leave it out.
            let column = self.builder.new_column(key.ty.clone());
            let expr = std::mem::replace(&mut key, self.builder.read(column));
            self.level().steps.push(Step::Compute { column, expr });
            targets[index].source = Source::Column(key.clone());
        } else if self.level().steps.len() > steps {
            self.level().repeatable.push((unparenthesized(written).clone(), key.clone()));
        }
        Ok(key)
    }

    pub(super) fn grouping_call(&mut self, call: &Call) -> SqlResult<Expr> {
        if call.args.len() >= 32 {
            return Err(error(SqlState::ProgramLimitExceeded, "GROUPING must have fewer than 32 arguments"));
        }
        let first_read = self.reads.len();
        let args = self.exprs(call.positional())?;
        let owner = self.owning_level(first_read, "grouping operations")?;
        let groupings = &mut self.levels[owner].aggregation.groupings;
        let column =
            groupings.iter().find(|(_, known, _)| *known == args).map(|(column, ..)| *column).unwrap_or_else(|| {
                let column = self.builder.new_column(SqlType::Int4);
                groupings.push((column, args, call.position));
                column
            });
        Ok(self.read(owner, column, call.position))
    }

    /// Columns that have one value in each group, because their table's primary key is grouped.
    fn add_dependent_keys(&mut self, grouping: &mut Grouping, first_read: usize) {
        let in_all = |index: &usize| grouping.sets.iter().all(|set| set.contains(index));
        let grouped: ColumnSet =
            (0..grouping.keys.len()).filter(in_all).filter_map(|index| grouping.keys[index].as_column()).collect();
        let read: ColumnSet = self.reads[first_read..].iter().map(|read| read.column).collect();
        let keyed = self.level().scope.iter().filter(|item| {
            item.primary_key.as_ref().is_some_and(|key| key.iter().all(|column| grouped.contains(column)))
        });
        let dependent: Vec<_> = keyed.flat_map(|item| &item.columns).map(|(_, column)| *column).collect();
        for column in dependent.into_iter().filter(|column| read.contains(column)) {
            if grouping.keys.iter().all(|key| key.as_column() != Some(column)) {
                grouping.sets.iter_mut().for_each(|set| set.extend([grouping.keys.len()]));
                grouping.keys.push(self.builder.read(column));
            }
        }
    }

    /// Groups `rel`. The references from `first_read` on are those that come after the grouping.
    pub(super) fn aggregate(
        &mut self,
        rel: Rel,
        mut grouping: Grouping,
        first_read: usize,
    ) -> SqlResult<(Rel, Groups)> {
        self.add_dependent_keys(&mut grouping, first_read);
        let Aggregation { steps, calls, groupings } = std::mem::take(&mut self.level().aggregation);
        let mut rel = apply(apply(rel, grouping.steps), steps);
        let input = rel.columns();
        let mut keys = self.builder.compute_all(&mut rel, grouping.keys.clone());
        // Calls that share an argument share its column, and with it any state for DISTINCT.
        let mut operands = HashMap::new();
        let mut operand =
            |expr: Expr| *operands.entry(expr).or_insert_with_key(|expr| self.builder.compute(&mut rel, expr.clone()));
        let lower = |(column, call): (ColumnId, Aggregate)| {
            let args = call.args.into_iter().map(&mut operand).collect();
            let filter = call.filter.map(&mut operand);
            let order = call.order.into_iter().map(|(key, order)| sort_key(operand(sortable(key)), order)).collect();
            (column, AggregateCall { function: call.function, args, distinct: call.distinct, filter, order })
        };
        let calls = calls.into_iter().map(lower).collect();
        let set_number = if grouping.sets.len() == 1 {
            rel = rel.aggregate(keys.clone(), calls);
            int_literal(0, SqlType::Int4)
        } else {
            let columns = |set: &Set| without_repeats(set.iter().map(|&index| keys[index]).collect());
            let sets: Vec<_> = grouping.sets.iter().map(columns).collect();
            let grouped = self.builder.grouping_sets(rel, &keys, &sets, calls);
            (rel, keys) = (grouped.rel, grouped.keys);
            self.builder.read(grouped.set)
        };
        let mut masks = Vec::new();
        for (column, args, position) in groupings {
            masks.push((
                column,
                grouping_mask(&args, &grouping.keys, &grouping.sets, &set_number).located(|| position)?,
            ));
        }
        let pairs = grouping.keys.into_iter().zip(keys);
        let plain_keys = pairs.clone().filter_map(|(key, column)| Some((key.as_column()?, column))).collect();
        Ok((rel.map(masks), Groups { keys: pairs.collect(), plain_keys, input, first_read }))
    }

    pub(super) fn regroup(&self, groups: &Groups, expr: &mut Expr) -> SqlResult<()> {
        let rule = "must appear in the GROUP BY clause or be used in an aggregate function";
        groups.rewrite(expr).map_err(|column| self.ungrouped(groups, column, "column", rule))
    }

    pub(super) fn regroup_step(&self, groups: &Groups, step: &mut Step) -> SqlResult<()> {
        step.exprs_mut().into_iter().try_for_each(|expr| self.regroup(groups, expr))?;
        if let Step::Subquery { rel, .. } = step {
            if let Some(column) = rel.outer_columns().into_iter().find_map(|column| groups.column(column).err()) {
                return Err(self.ungrouped(groups, column, "subquery uses ungrouped column", "from outer query"));
            }
            rel.renumber(&|column| groups.column(column).unwrap_or(column));
        }
        Ok(())
    }

    fn ungrouped(&self, groups: &Groups, column: ColumnId, before: &str, after: &str) -> SqlError {
        let items = self.levels.last().into_iter().flat_map(|level| &level.scope);
        let mut names = items.flat_map(|item| item.columns.iter().map(move |named| (&item.name, named)));
        let name = match names.find(|(_, named)| named.1 == column) {
            Some((Some(table), (name, _))) => format!("{table}.{name}"),
            Some((None, (name, _))) => name.clone(),
            None => "?column?".to_owned(),
        };
        let mut error = error(SqlState::GroupingError, format!("{before} \"{name}\" {after}"));
        error.position =
            self.reads[groups.first_read..].iter().find(|read| read.column == column).map(|read| read.position);
        error
    }
}

/// A bit for each argument, which is set in the grouping sets that leave it out.
fn grouping_mask(args: &[Expr], keys: &[Expr], sets: &[Set], set_number: &Expr) -> SqlResult<Expr> {
    let indexes: Option<Vec<usize>> = args.iter().map(|arg| keys.iter().position(|key| key == arg)).collect();
    let message = "arguments to GROUPING must be grouping expressions of the associated query level";
    let indexes = indexes.ok_or_else(|| error(SqlState::GroupingError, message))?;
    let int = |value| int_literal(value, SqlType::Int4);
    let masks =
        sets.iter().map(|set| indexes.iter().fold(0, |mask, index| mask << 1 | i64::from(!set.contains(index))));
    let is_set = |number| Expr::compare(Comparison::Eq, set_number.clone(), int(number));
    let branches: Vec<_> =
        (0..).zip(masks).filter(|(_, mask)| *mask != 0).map(|(number, mask)| (is_set(number), int(mask))).collect();
    Ok(if branches.is_empty() { int(0) } else { Expr::case(branches, int(0)) })
}
