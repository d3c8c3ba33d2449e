//! Threads the round through a recursive step.
//!
//! The step runs once a round, on that round's rows. So it is a subquery correlated with the round,
//! and decorrelating it gives one relation that computes all rounds side by side.

use std::mem::take;

use millrace_scalar::{Expr, ExprKind, SqlResult, SqlType};

use super::Decorrelator;
use super::domain::Domain;
use crate::logical::predicates::bigint;
use crate::logical::{ColumnId, Query, Recursive, Rel};

impl Decorrelator<'_> {
    /// The base is already decorrelated, and its last columns hold the values of the `outer` ones.
    pub(super) fn recursion(&mut self, mut recursive: Box<Recursive>, outer: &[ColumnId]) -> SqlResult<Rel> {
        let id = recursive.id;
        let carried: Vec<ColumnId> = outer.iter().copied().chain([self.builder.new_column(SqlType::Int8)]).collect();
        self.restrict_working_tables(&mut recursive.step.rel, id, &carried);

        let own = &recursive.columns[..recursive.columns.len() - outer.len()];
        let (own, keys) = (self.builder.columns_like(own), self.builder.columns_like(&carried));
        let working = Rel::WorkingTable { id, columns: [own, keys.clone()].concat() };
        let values = self.builder.share(Query { rel: working.distinct(keys.clone()), columns: keys });
        let domain = Domain { columns: carried, values, working_table: Some(id) };

        let Query { mut rel, mut columns } = self.push(take(&mut recursive.step.rel), &domain)?;
        let args = vec![self.builder.read(columns[outer.len()]), bigint(1)];
        let next_round = Expr { kind: ExprKind::Call { name: "+".into(), args }, ty: SqlType::Int8 };
        columns[outer.len()] = self.builder.compute(&mut rel, next_round);
        recursive.step.rel = rel;
        recursive.step.columns.extend(columns);
        Ok(Rel::Recursive(recursive))
    }

    /// Gives each working table a column for each of `carried`, and only the rows where they agree.
    fn restrict_working_tables(&mut self, rel: &mut Rel, recursion: usize, carried: &[ColumnId]) {
        match rel {
            Rel::WorkingTable { id, columns } if *id == recursion => {
                let added = self.builder.columns_like(carried);
                columns.extend(&added);
                rel.replace(|rel| rel.filter_all(self.not_distinct(&added, carried)));
            }
            _ => rel.inputs_mut().into_iter().for_each(|input| self.restrict_working_tables(input, recursion, carried)),
        }
    }
}
