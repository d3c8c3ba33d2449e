//! Splits a join's conditions into keys, which become columns of its inputs, and the rest.

use millrace_incremental::plan::{Join, JoinKey, JoinKind, Lookup, Node, Op};
use millrace_scalar::{Comparison, Expr, ExprKind, SqlType};

use super::{Lowered, Lowering, plan_facts, positional};
use crate::logical::predicates::{Split, is_volatile, reads_any, reads_only};
use crate::logical::{ColumnId, ColumnSet, Rel};
use crate::optimize::Purpose;

/// Stands in a layout for a computed key, which no expression reads.
const KEY_ONLY: ColumnId = ColumnId::MAX;

impl Lowering<'_> {
    pub(super) fn join(
        &mut self,
        rel: &Rel,
        mut kind: JoinKind,
        mut sides: [&Rel; 2],
        on: &[Expr],
        needed: &ColumnSet,
    ) -> Lowered {
        let columns = sides.map(Rel::columns);
        let (mut key_exprs, mut nulls_match, mut residual) = ([Vec::new(), Vec::new()], Vec::new(), Vec::new());
        for condition in on {
            match Split::equality(condition, &columns[0]).filter(|split| reads_any(split.other, &columns[1])) {
                Some(split) => {
                    key_exprs[0].push(protected(split.own, &residual, &columns[0]));
                    key_exprs[1].push(protected(split.other, &residual, &columns[1]));
                    nulls_match.push(split.op == Comparison::NotDistinct);
                }
                None => residual.push(condition.clone()),
            }
        }
        // A side that only sets a threshold, as in `price > (SELECT avg(price) …)`, need not be paired with
        // every row each time that it moves.
        let sets_threshold = |&side: &usize| {
            let key = key_exprs[side].iter().filter_map(Expr::as_column).collect();
            needed.is_disjoint(&columns[side]) && self.builder.facts(sides[side]).is_unique_on(&key)
        };
        let mut is_swapped = false;
        if matches!(
            (rel, &residual[..]),
            (Rel::Join { kind: JoinKind::Inner, .. }, [Expr { kind: ExprKind::Compare { .. }, .. }])
        ) && let Some(side) = [1, 0].into_iter().find(sets_threshold)
        {
            (kind, is_swapped) = (JoinKind::Semi, side == 0);
        }
        if is_swapped {
            sides.reverse();
            key_exprs.reverse();
        }
        let kept: ColumnSet = needed.iter().copied().chain(residual.iter().flat_map(Expr::columns)).collect();
        let is_lookup = self.purpose == Purpose::Maintained && matches!(rel, Rel::Lookup { .. });
        // The address and the network become columns as keys do, but are indexed in their own way.
        let contained = if is_lookup { containment(&residual, &columns) } else { None };
        for (exprs, operand) in key_exprs.iter_mut().zip(contained.iter().flatten()) {
            exprs.push(operand.clone());
        }
        let [(left, left_keys), (right, right_keys)] =
            [0, 1].map(|side| self.side(sides[side], &kept, &key_exprs[side]));
        let containment = contained.map(|_| [left_keys[nulls_match.len()], right_keys[nulls_match.len()]]);

        let key = |((left, right), nulls_match)| JoinKey { left, right, nulls_match };
        let keys = left_keys.into_iter().zip(right_keys).zip(nulls_match).map(key).collect();
        let mut layout = [&left.layout[..], &right.layout].concat();
        let residual = (!residual.is_empty()).then(|| positional(&Expr::and(residual), &layout));
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            layout.truncate(left.layout.len());
        }
        let inputs = vec![left.node, right.node];
        let types =
            inputs.iter().flat_map(|&input| &self.nodes.all()[input].types).take(layout.len()).cloned().collect();
        let side_facts =
            if is_swapped { vec![right.facts, left.facts.clone()] } else { vec![left.facts.clone(), right.facts] };
        let facts = self.builder.node_facts(rel, side_facts);
        let lookup = is_lookup.then_some(Lookup { containment });
        let op = Op::Join(Join { kind, keys, residual, lookup });
        let node =
            self.nodes.add(Node { op, inputs, types, facts: plan_facts(&facts, &layout), timing: Default::default() });
        Lowered { node, layout, facts }
    }

    /// One input with its `kept` columns and its keys, and the positions of those keys.
    fn side(&mut self, rel: &Rel, kept: &ColumnSet, keys: &[Expr]) -> (Lowered, Vec<usize>) {
        let input = self.rel(rel, &kept.iter().copied().chain(keys.iter().flat_map(Expr::columns)).collect());
        let is_kept =
            |column: &ColumnId| kept.contains(column) || keys.iter().any(|key| key.as_column() == Some(*column));
        let mut layout: Vec<ColumnId> =
            input.layout.iter().copied().filter(is_kept).collect::<ColumnSet>().into_iter().collect();
        let mut exprs: Vec<Expr> = layout.iter().map(|&column| input.expr(&self.builder.read(column))).collect();
        let place = |key: &Expr| match key.as_column() {
            Some(column) => super::position(&layout, column),
            None => {
                exprs.push(input.expr(key));
                exprs.len() - 1
            }
        };
        let positions = keys.iter().map(place).collect();
        layout.resize(exprs.len(), KEY_ONLY);
        let (types, facts) = (exprs.iter().map(|expr| expr.ty.clone()).collect(), plan_facts(&input.facts, &layout));
        let node = self.nodes.add(Node {
            op: Op::Project(exprs),
            inputs: vec![input.node],
            types,
            facts,
            timing: Default::default(),
        });
        (Lowered { node, layout, facts: input.facts }, positions)
    }
}

/// A left address and a right network that one of the conditions requires to contain it.
fn containment(conditions: &[Expr], columns: &[ColumnSet; 2]) -> Option<[Expr; 2]> {
    conditions.iter().enumerate().find_map(|(position, condition)| {
        let ExprKind::Call { name, args } = &condition.kind else { return None };
        let ((">>=" | ">>", [network, address]) | ("<<=" | "<<", [address, network])) = (name.as_str(), &args[..])
        else {
            return None;
        };
        let operand = |expr: &Expr, side: usize| {
            let expr = match &expr.kind {
                ExprKind::Cast { value, .. } if value.ty == SqlType::Cidr && expr.ty == SqlType::Inet => value,
                _ => expr,
            };
            let fits = matches!(expr.ty, SqlType::Inet | SqlType::Cidr) && reads_only(expr, &columns[side]);
            (fits && !is_volatile(expr)).then(|| protected(expr, &conditions[..position], &columns[side]))
        };
        Some([operand(address, 0)?, operand(network, 1)?])
    })
}

/// Keeps a key from failing on a row that `earlier` conditions on its own side reject.
fn protected(key: &Expr, earlier: &[Expr], columns: &ColumnSet) -> Expr {
    let guards: Vec<Expr> =
        earlier.iter().filter(|guard| reads_only(guard, columns) && !is_volatile(guard)).cloned().collect();
    if guards.is_empty() || !key.can_fail() {
        return key.clone();
    }
    Expr::case(vec![(Expr::and(guards), key.clone())], Expr::null(key.ty.clone()))
}
