//! Numbers a statement's columns and holds its shared subplans.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use millrace_scalar::{Expr, SqlType};

use super::{ColumnId, Emit, Facts, Query, Recursive, Rel, SharedId, StoredRelation, without_repeats};

/// All the [`Rel`]s of one statement come from one builder.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    types: Vec<SqlType>,
    pub(crate) shared: Vec<Query>,
    pub(super) shared_facts: Vec<OnceLock<Facts>>,
    recursions: usize,
    /// Gives a maintained plan one more column than its query: the pane.
    pub emit: Option<Emit>,
    /// How many microseconds behind the watermark joins and de-duplication may forget a row.
    pub state_ttl: Option<i64>,
}

impl Builder {
    pub fn new_column(&mut self, ty: SqlType) -> ColumnId {
        self.types.push(ty);
        self.types.len() - 1
    }

    pub fn type_of(&self, column: ColumnId) -> &SqlType {
        &self.types[column]
    }

    pub(crate) fn column_count(&self) -> usize {
        self.types.len()
    }

    /// An expression that reads `column`.
    pub fn read(&self, column: ColumnId) -> Expr {
        Expr::column(column, self.type_of(column).clone())
    }

    /// New columns with the types of `columns`.
    pub fn columns_like(&mut self, columns: &[ColumnId]) -> Vec<ColumnId> {
        columns.iter().map(|&column| self.new_column(self.type_of(column).clone())).collect()
    }

    /// Gives a column of `rel` that holds `expr`, adding one unless `expr` is already its column.
    ///
    /// Keys, arguments and outputs must be columns of their own input, so outer ones come through here.
    pub fn compute(&mut self, rel: &mut Rel, expr: Expr) -> ColumnId {
        self.compute_all(rel, vec![expr])[0]
    }

    /// As [`Self::compute`], for several expressions.
    pub fn compute_all(&mut self, rel: &mut Rel, exprs: Vec<Expr>) -> Vec<ColumnId> {
        let own = rel.columns();
        let mut added = Vec::new();
        let place = |expr: Expr| match expr.as_column() {
            Some(column) if own.contains(&column) && self.type_of(column) == &expr.ty => column,
            _ => {
                let column = self.new_column(expr.ty.clone());
                added.push((column, expr));
                column
            }
        };
        let columns = exprs.into_iter().map(place).collect();
        match rel {
            Rel::Map { columns: earlier, .. } if !reads_any(&added, earlier) => earlier.extend(added),
            _ => rel.replace(|rel| rel.map(added)),
        }
        columns
    }

    /// `rel`, with `exprs` as its columns.
    pub fn select(&mut self, mut rel: Rel, exprs: Vec<Expr>) -> Query {
        let columns = self.compute_all(&mut rel, exprs);
        Query { rel, columns }
    }

    /// All columns of `relation`. Those that nothing reads are pruned later.
    pub fn scan(&mut self, relation: StoredRelation) -> Query {
        let columns: Vec<ColumnId> = relation.types.iter().map(|ty| self.new_column(ty.clone())).collect();
        let rel = Rel::Scan { relation: Arc::new(relation), columns: columns.iter().copied().enumerate().collect() };
        Query { rel, columns }
    }

    /// Each row has an expression of each of `types`.
    pub fn values(&mut self, types: Vec<SqlType>, rows: Vec<Vec<Expr>>) -> Query {
        let columns: Vec<ColumnId> = types.into_iter().map(|ty| self.new_column(ty)).collect();
        Query { rel: Rel::Values { columns: columns.clone(), rows }, columns }
    }

    /// Keeps `query`, such as a CTE, to be read any number of times and computed at most once.
    pub fn share(&mut self, query: Query) -> SharedId {
        self.shared.push(query);
        self.shared_facts.push(OnceLock::new());
        self.shared.len() - 1
    }

    /// The rows of a shared query, in new columns.
    pub fn read_shared(&mut self, id: SharedId) -> Query {
        let Query { rel, columns } = &self.shared[id];
        // Its rows depend on where it is read from, so each reader needs its own.
        if !rel.outer_columns().is_empty() || rel.reads_outer_working_table() {
            return self.renumbered(self.shared[id].clone());
        }
        let listed = columns.clone();
        let sources = without_repeats(listed.clone());
        let pairs: Vec<_> = sources.iter().copied().zip(self.columns_like(&sources)).collect();
        let renamed: HashMap<_, _> = pairs.iter().copied().collect();
        Query { rel: Rel::Shared { id, columns: pairs }, columns: listed.iter().map(|old| renamed[old]).collect() }
    }

    /// `query` with a new number for each column that it makes.
    pub(crate) fn renumbered(&mut self, mut query: Query) -> Query {
        let old: Vec<ColumnId> = query.rel.nodes().flat_map(Rel::defined).copied().collect();
        let new: HashMap<_, _> = old.iter().copied().zip(self.columns_like(&old)).collect();
        let renumber = |column| new.get(&column).copied().unwrap_or(column);
        query.rel.renumber(&renumber);
        query.columns.iter_mut().for_each(|column| *column = renumber(*column));
        let mut recursions = HashMap::new();
        query.rel.visit_mut(&mut |rel| match rel {
            Rel::Recursive(recursive) => {
                recursive.id = *recursions.entry(recursive.id).insert_entry(self.new_recursion()).get();
            }
            Rel::WorkingTable { id, .. } => *id = recursions.get(id).copied().unwrap_or(*id),
            _ => {}
        });
        query
    }

    /// An id for [`Self::working_table`] and [`Self::recursive`].
    pub fn new_recursion(&mut self) -> usize {
        self.recursions += 1;
        self.recursions
    }

    /// What a recursive CTE's name stands for inside its step.
    pub fn working_table(&mut self, id: usize, types: Vec<SqlType>) -> Query {
        let columns: Vec<ColumnId> = types.into_iter().map(|ty| self.new_column(ty)).collect();
        Query { rel: Rel::WorkingTable { id, columns: columns.clone() }, columns }
    }

    pub fn recursive(&mut self, id: usize, base: Query, step: Query, distinct: bool) -> Query {
        let columns = self.columns_like(&base.columns);
        Query {
            rel: Rel::Recursive(Box::new(Recursive { id, base, step, columns: columns.clone(), distinct })),
            columns,
        }
    }
}

fn reads_any(readers: &[(ColumnId, Expr)], made: &[(ColumnId, Expr)]) -> bool {
    readers.iter().flat_map(|(_, expr)| expr.columns()).any(|column| made.iter().any(|(id, _)| *id == column))
}
