//! The general method: evaluates a subquery for all distinct outer values at once.
//!
//! Those values, the *domain*, are joined in beneath the operators that read them. Each operator
//! above carries them along, and one that looks at several rows keeps each value's rows apart.

use std::collections::HashMap;
use std::mem::take;

use millrace_incremental::plan::JoinKind;
use millrace_scalar::row::key_is_exact;
use millrace_scalar::{CastContext, Comparison, Expr, ExprKind, SqlError, SqlResult, SqlType};

use super::{Decorrelator, Joinable, is_correlated, node_can_fail};
use crate::logical::{ColumnId, ColumnSet, Query, Rel, SharedId};

pub(super) struct Domain {
    /// The outer columns.
    pub columns: Vec<ColumnId>,
    /// Their distinct values.
    pub values: SharedId,
    /// The recursion whose working table has exactly these values, in its last columns.
    pub working_table: Option<usize>,
}

impl Decorrelator<'_> {
    pub(super) fn over_domain(
        &mut self,
        outer: &mut Rel,
        guard: Option<ColumnId>,
        subquery: Rel,
    ) -> SqlResult<Joinable> {
        let mut columns: Vec<ColumnId> = subquery.outer_columns().into_iter().collect();
        // A subquery can tell −0 from 0, though they are not distinct. Their text is.
        let inexact = columns.iter().map(|&column| self.builder.read(column)).filter(|expr| !key_is_exact(&expr.ty));
        let as_text =
            |value| Expr { kind: ExprKind::Cast { value, context: CastContext::Explicit }, ty: SqlType::Text };
        let texts = inexact.map(Box::new).map(as_text).collect();
        columns.extend(self.builder.compute_all(outer, texts));

        let domain = Domain { values: self.distinct_values(outer, &columns, guard), columns, working_table: None };
        let Query { rel, columns } = self.push(subquery, &domain)?;
        Ok(Joinable { rel, on: self.not_distinct(&domain.columns, &columns) })
    }

    /// Keeps every row from what can fail in `subquery`, for as long as no outer row passes `guard`.
    pub(super) fn gate(&mut self, outer: &mut Rel, guard: ColumnId, subquery: &mut Rel) {
        let any_row = self.distinct_values(outer, &[], Some(guard));
        subquery.visit_mut(&mut |rel| {
            if node_can_fail(rel)
                && let Some(input) = rel.inputs_mut().into_iter().next().filter(|input| !is_correlated(input))
            {
                let gate = Rel::Shared { id: any_row, columns: Vec::new() };
                input.replace(|input| input.join(JoinKind::Semi, gate, Vec::new()));
            }
        });
    }

    /// Shares `outer` between its present reader and a list of its distinct values.
    fn distinct_values(&mut self, outer: &mut Rel, columns: &[ColumnId], guard: Option<ColumnId>) -> SharedId {
        let all: Vec<ColumnId> = outer.columns().into_iter().collect();
        let unchanged = all.iter().map(|&column| (column, column)).collect();
        let id = self.builder.share(Query { rel: take(outer), columns: all });
        *outer = Rel::Shared { id, columns: unchanged };
        let guard = guard.map(|guard| self.builder.read(guard));
        let rel = outer.clone().filter_all(guard.into_iter().collect()).distinct(columns.to_vec());
        let values = self.builder.renumbered(Query { rel, columns: columns.to_vec() });
        self.builder.share(values)
    }

    fn read_domain(&mut self, domain: &Domain) -> Query {
        let sources = self.builder.shared[domain.values].columns.clone();
        let columns = self.builder.columns_like(&sources);
        let rel = Rel::Shared { id: domain.values, columns: sources.into_iter().zip(columns.clone()).collect() };
        Query { rel, columns }
    }

    pub(super) fn not_distinct(&self, left: &[ColumnId], right: &[ColumnId]) -> Vec<Expr> {
        let same = |(&a, &b)| Expr::compare(Comparison::NotDistinct, self.builder.read(a), self.builder.read(b));
        left.iter().zip(right).map(same).collect()
    }

    /// The decorrelated rows of `rel` for every value of the domain, and the columns that hold that value.
    pub(super) fn push(&mut self, mut rel: Rel, domain: &Domain) -> SqlResult<Query> {
        if !domain.is_read_by(&rel) {
            let values = self.read_domain(domain);
            return Ok(Query { rel: values.rel.join(JoinKind::Inner, self.closed(rel)?, Vec::new()), ..values });
        }
        match rel {
            Rel::Filter { input, mut predicates } => match *input {
                Rel::WorkingTable { id, ref columns } if domain.working_table == Some(id) => {
                    let columns = columns[columns.len() - domain.columns.len()..].to_vec();
                    Ok(Query { rel: *input, columns })
                }
                input => {
                    let Query { rel, columns } = self.push_filtered(input, &mut predicates, domain)?;
                    let mut rel = rel.filter_all(predicates);
                    rel.renumber_reads(&domain.renamed_to(&columns));
                    Ok(Query { rel, columns })
                }
            },
            Rel::Dependent { .. } => self.push_filtered(rel, &mut Vec::new(), domain),
            Rel::Join { kind: JoinKind::Right, left, right, on } => {
                self.push_join(JoinKind::Left, *right, *left, on, domain)
            }
            Rel::Join { kind, left, right, on } => self.push_join(kind, *left, *right, on, domain),
            Rel::Union { mut inputs, mut columns } => {
                for input in &mut inputs {
                    let pushed = self.push(take(&mut input.rel), domain)?;
                    input.rel = pushed.rel;
                    input.columns.extend(pushed.columns);
                }
                let carried = self.builder.columns_like(&domain.columns);
                columns.extend(&carried);
                Ok(Query { rel: Rel::Union { inputs, columns }, columns: carried })
            }
            Rel::Aggregate { input, keys, calls } if keys.is_empty() => {
                let (input, mut values) = (self.push(*input, domain)?, self.read_domain(domain));
                let on = self.not_distinct(&values.columns, &input.columns);
                values.rel = self.join_totals(values.rel, Joinable { rel: input.rel, on }, calls);
                Ok(values)
            }
            Rel::Recursive(mut recursive) => {
                let base = self.push(take(&mut recursive.base.rel), domain)?;
                let columns = self.builder.columns_like(&domain.columns);
                recursive.base.rel = base.rel;
                recursive.base.columns.extend(base.columns);
                recursive.columns.extend(&columns);
                Ok(Query { rel: self.recursion(recursive, &domain.columns)?, columns })
            }
            _ => {
                if let Rel::AsOf { right, .. } | Rel::Lookup { right, .. } = &mut rel {
                    if domain.is_read_by(right) {
                        return Err(SqlError::unsupported(
                            "a relation read FOR SYSTEM_TIME cannot refer to an outer query",
                        ));
                    }
                    **right = self.closed(take(right))?;
                }
                let input = rel.inputs_mut().remove(0);
                let Query { rel: pushed, columns } = self.push(take(input), domain)?;
                *input = pushed;
                rel.renumber_reads(&domain.renamed_to(&columns));
                match &mut rel {
                    Rel::Aggregate { keys, .. }
                    | Rel::Window { partition: keys, .. }
                    | Rel::Sessions { partition: keys, .. } => keys.extend(&columns),
                    Rel::TopN { top, .. } => top.partition.extend(&columns),
                    _ => {}
                }
                Ok(Query { rel, columns })
            }
        }
    }

    /// As [`Self::push`], but a dependent join may absorb one of the `filters` above it.
    fn push_filtered(&mut self, mut rel: Rel, filters: &mut Vec<Expr>, domain: &Domain) -> SqlResult<Query> {
        let Rel::Dependent { input, .. } = &mut rel else { return self.push(rel, domain) };
        let Query { rel: input, columns } = self.push(take(input), domain)?;
        rel.renumber(&domain.renamed_to(&columns));
        let Rel::Dependent { subquery, kind, guard, .. } = rel else { unreachable!("matched above") };
        Ok(Query { rel: self.dependent(input, *subquery, kind, guard, filters)?, columns })
    }

    fn push_join(
        &mut self,
        kind: JoinKind,
        left: Rel,
        right: Rel,
        mut on: Vec<Expr>,
        domain: &Domain,
    ) -> SqlResult<Query> {
        if kind == JoinKind::Inner && !domain.is_read_by(&left) && domain.is_read_by(&right) {
            return self.push_join(kind, right, left, on, domain);
        }
        let Query { rel: left, columns } = self.push(left, domain)?;
        on.iter_mut().for_each(|condition| condition.renumber_columns(&domain.renamed_to(&columns)));
        if kind != JoinKind::Full && !domain.is_read_by(&right) {
            return Ok(Query { rel: left.join(kind, self.closed(right)?, on), columns });
        }
        let right = self.push(right, domain)?;
        on.splice(0..0, self.not_distinct(&columns, &right.columns));
        let rel = left.join(kind, right.rel, on);
        if kind != JoinKind::Full {
            return Ok(Query { rel, columns });
        }
        let either = |(&a, &b): (&ColumnId, &ColumnId)| Expr {
            kind: ExprKind::Coalesce(vec![self.builder.read(a), self.builder.read(b)]),
            ty: self.builder.type_of(a).clone(),
        };
        let exprs = columns.iter().zip(&right.columns).map(either).collect();
        Ok(self.builder.select(rel, exprs))
    }
}

impl Domain {
    fn is_read_by(&self, rel: &Rel) -> bool {
        let read: ColumnSet = rel.outer_columns();
        self.columns.iter().any(|column| read.contains(column))
    }

    fn renamed_to(&self, columns: &[ColumnId]) -> impl Fn(ColumnId) -> ColumnId + use<> {
        let new: HashMap<ColumnId, ColumnId> = self.columns.iter().copied().zip(columns.iter().copied()).collect();
        move |column| new.get(&column).copied().unwrap_or(column)
    }
}
