//! `EMIT` and joins `FOR SYSTEM_TIME`.

use std::collections::HashMap;

use millrace_incremental::plan::{Delay, JoinKey, JoinKind};
use millrace_scalar::{Comparison, Expr};

use super::predicates::{Split, conjuncts, reads_any, reads_only};
use super::{Builder, ColumnId, Rel};

#[derive(Clone, Copy, Debug)]
pub struct Emit {
    pub after_watermark: bool,
    pub delay: Option<Delay>,
}

impl Rel {
    pub fn lookup(self, right: Rel, outer: bool, on: Expr) -> Self {
        let kind = if outer { JoinKind::Left } else { JoinKind::Inner };
        Self::Lookup { kind, left: Box::new(self), right: Box::new(right), on: conjuncts(on) }
    }
}

impl Builder {
    /// The equalities in `on` and the times pick a version, and the rest of `on` then accepts it or not.
    pub fn as_of_join(
        &mut self,
        mut left: Rel,
        mut right: Rel,
        outer: bool,
        on: Expr,
        mut times: [ColumnId; 2],
    ) -> Rel {
        let (left_columns, right_columns) = (left.columns(), right.columns());
        let (mut keys, mut conditions) = (Vec::new(), Vec::new());
        for condition in conjuncts(on) {
            match Split::equality(&condition, &left_columns)
                .filter(|split| reads_any(split.other, &right_columns) && reads_only(split.other, &right_columns))
            {
                Some(Split { own, op, other }) => keys.push(JoinKey {
                    left: self.compute(&mut left, own.clone()),
                    right: self.compute(&mut right, other.clone()),
                    nulls_match: op == Comparison::NotDistinct,
                }),
                None => conditions.push(condition),
            }
        }
        let join = |right, keys, times| Rel::AsOf { left: Box::new(left), right: Box::new(right), keys, times };
        if !outer {
            conditions.insert(0, self.read(times[1]).null_test().negated());
            return join(right, keys, times).filter_all(conditions);
        }
        if conditions.is_empty() {
            return join(right, keys, times);
        }

        // A version that is not accepted gives NULLs, so its own columns need other numbers.
        let shown: Vec<ColumnId> = right_columns.into_iter().collect();
        let own: HashMap<_, _> = shown.iter().copied().zip(self.columns_like(&shown)).collect();
        let renumber = |column| own.get(&column).copied().unwrap_or(column);
        right.renumber(&renumber);
        keys.iter_mut().for_each(|key| key.right = renumber(key.right));
        conditions.iter_mut().for_each(|condition| condition.renumber_columns(&renumber));
        times[1] = renumber(times[1]);
        let mut rel = join(right, keys, times);
        let accepted = self.compute(&mut rel, Expr::and(conditions));
        let show = |column: &ColumnId| {
            let otherwise = Expr::null(self.type_of(*column).clone());
            (*column, Expr::case(vec![(self.read(accepted), self.read(own[column]))], otherwise))
        };
        rel.map(shown.iter().map(show).collect())
    }
}
