//! Time through joins.
//!
//! If a match needs `x >= y + d`, then a change to the side of `y` meets only rows whose `x` is at least
//! the frontier of `y`, plus `d`. That bounds `x` in the output, and frees the rows below it.

use millrace_incremental::plan::{Join, JoinKind, Timing};
use millrace_scalar::{Comparison, Expr, ExprKind};

use super::derive::{Derivation, Known};
use super::progress::{Columns, Progress, shift_of};
use crate::logical::predicates::conjuncts;

/// `greater >= lesser + micros`, over the left columns and then the right ones.
struct Band {
    greater: usize,
    lesser: usize,
    micros: i64,
    is_key: bool,
}

impl Derivation<'_> {
    pub(super) fn join(&self, join: &Join, inputs: [&Known; 2], timing: &mut Timing) -> Columns {
        let left_width = inputs[0].columns.len();
        let both: Columns = inputs.iter().flat_map(|input| input.columns.clone()).collect();
        let mut output: Columns = vec![None; both.len()];
        if join.lookup.is_some() {
            output[..left_width].clone_from_slice(&inputs[0].columns);
            return output;
        }
        let bands = self.bands(join, &both, left_width);
        let counts_only = matches!(join.kind, JoinKind::Semi | JoinKind::Anti) && join.residual.is_none();
        for (side, range) in [0..left_width, left_width..both.len()].into_iter().enumerate() {
            for column in range.clone() {
                let own = both[column].as_ref();
                let met = bands.iter().filter(|band| band.greater == column && !range.contains(&band.lesser));
                let met = met.filter_map(|band| Some((both[band.lesser].as_ref()?.shifted(band.micros)?, band.is_key)));
                let met = met.max_by_key(|(met, is_key)| (*is_key, met.offset));
                output[column] = match (own, &met) {
                    _ if inputs[1 - side].is_constant => own.cloned(),
                    (Some(own), Some((met, is_key))) => combined(own, met, *is_key && join.kind == JoinKind::Inner),
                    _ => None,
                };
                let never_retracted = inputs[side].append_only && !counts_only;
                let expiry = if never_retracted { met.map(|(met, _)| met) } else { None };
                let expiry = expiry.or_else(|| output[column].clone()).filter(|_| !counts_only);
                if timing.expiry[side].is_none() {
                    timing.expiry[side] = expiry.map(|expiry| expiry.at(column - range.start));
                }
            }
            if timing.expiry[side].is_none() && !counts_only && inputs.iter().all(|input| input.append_only) {
                timing.expiry[side] = self.aged(inputs[side]);
            }
            let is_padded = join.kind == JoinKind::Full || join.kind == [JoinKind::Right, JoinKind::Left][side];
            output[range].iter_mut().flatten().for_each(|progress| progress.is_padded |= is_padded);
        }
        if counts_only
            && let Some((key, progress)) = join.keys.iter().find_map(|key| Some((key, output[key.left].as_ref()?)))
        {
            timing.expiry = [Some(progress.at(key.left)), Some(progress.at(key.right))];
        }
        output
    }

    fn bands(&self, join: &Join, both: &Columns, left_width: usize) -> Vec<Band> {
        let mut bands = Vec::new();
        for key in &join.keys {
            let (left, right) = (key.left, left_width + key.right);
            let is_padded = |column: usize| both[column].as_ref().is_none_or(|progress| progress.is_padded);
            if !(key.nulls_match && is_padded(left) && is_padded(right)) {
                bands.extend([(left, right), (right, left)].map(|(greater, lesser)| Band {
                    greater,
                    lesser,
                    micros: 0,
                    is_key: true,
                }));
            }
        }
        for condition in join.residual.clone().into_iter().flat_map(conjuncts) {
            let (greater, lesser) = match &condition.kind {
                ExprKind::Compare { op: Comparison::Gt | Comparison::GtEq, left, right } => (left, right),
                ExprKind::Compare { op: Comparison::Lt | Comparison::LtEq, left, right } => (right, left),
                _ => continue,
            };
            if let (Some((greater, ahead)), Some((lesser, behind))) =
                (self.shifted_column(greater), self.shifted_column(lesser))
            {
                bands.extend(behind.checked_sub(ahead).map(|micros| Band { greater, lesser, micros, is_key: false }));
            }
        }
        bands
    }

    fn shifted_column(&self, expr: &Expr) -> Option<(usize, i64)> {
        expr.as_column().map(|column| (column, 0)).or_else(|| {
            let (time, micros) = shift_of(expr, self.is_utc)?;
            let (column, earlier) = self.shifted_column(time)?;
            Some((column, earlier.checked_add(micros)?))
        })
    }
}

/// `is_equal` says that each row of the output has the same value in both columns.
fn combined(own: &Progress, met: &Progress, is_equal: bool) -> Option<Progress> {
    let is_closed = is_equal
        && if own.has_frontier_of(met) { own.is_closed || met.is_closed } else { own.is_closed && met.is_closed };
    let mut least = own.least(met)?;
    (least.is_closed, least.windows, least.is_padded) = (is_closed, own.windows, own.is_padded);
    Some(least)
}
