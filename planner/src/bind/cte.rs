//! `WITH`, and subplans that are bound once and read many times.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use millrace_scalar::row::Order;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use sqlparser::ast::{self, SetExpr};

use super::query::{Bound, has_trailing_clause, set_operator, sort_key};
use super::types::check_comparable;
use super::{Binder, Located, error, refuse, unsupported};
use crate::limits::MAX_RELATIONS;
use crate::logical::{Rel, SetOperator, SharedId};
use crate::syntax::{position, syntax_error};

/// A shared query whose visible columns are followed by its sort keys.
#[derive(Clone, Debug)]
pub(super) struct Shared {
    id: SharedId,
    names: Vec<String>,
    order: Vec<Order>,
}

pub(super) struct Cte {
    name: String,
    meaning: Meaning,
}

enum Meaning {
    Bound(Shared),
    /// It is being defined, and may not refer to itself here. Holds the end of the message.
    Unfinished(&'static str),
    /// Its recursive term is being bound.
    WorkingTable {
        id: usize,
        names: Vec<String>,
        types: Vec<SqlType>,
        is_read: bool,
    },
}

/// Gives the first columns the names that the alias lists.
pub(super) fn apply_alias(names: &mut [String], alias: &ast::TableAlias, kind: &str) -> SqlResult<()> {
    let (available, specified) = (names.len(), alias.columns.len());
    if alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()) {
        return Err(syntax_error("a column definition list is only allowed for functions returning \"record\""));
    } else if specified > available {
        let name = &alias.name.value;
        let message = format!("{kind} \"{name}\" has {available} columns available but {specified} columns specified");
        return Err(error(SqlState::InvalidColumnReference, message));
    }
    names.iter_mut().zip(&alias.columns).for_each(|(name, alias)| name.clone_from(&alias.name.value));
    Ok(())
}

/// Under `RECURSIVE`, a query may read one that is written after it, and is then bound after it.
fn in_binding_order(with: &ast::With) -> SqlResult<Vec<&ast::Cte>> {
    if !with.recursive || with.cte_tables.len() == 1 || with.cte_tables.len() > MAX_RELATIONS {
        return Ok(with.cte_tables.iter().collect());
    }
    let mut waiting: Vec<_> = with.cte_tables.iter().map(|cte| (cte, names_read(cte))).collect();
    let mut unbound: HashSet<_> = with.cte_tables.iter().map(|cte| cte.alias.name.value.clone()).collect();
    let mut ordered = Vec::new();
    while let Some((first, _)) = waiting.first() {
        let mutual = || unsupported("mutual recursion between WITH queries").at(position(&first.alias.name));
        let (next, _) =
            waiting.remove(waiting.iter().position(|(_, read)| read.is_disjoint(&unbound)).ok_or_else(mutual)?);
        unbound.remove(&next.alias.name.value);
        ordered.push(next);
    }
    Ok(ordered)
}

/// The unqualified names of the other relations that a `WITH` query reads.
fn names_read(cte: &ast::Cte) -> HashSet<String> {
    let mut names = HashSet::new();
    let ControlFlow::<Infallible>::Continue(()) = ast::visit_relations(&cte.query, |relation| {
        if let [ast::ObjectNamePart::Identifier(name)] = relation.0.as_slice() {
            names.insert(name.value.clone());
        }
        ControlFlow::Continue(())
    });
    names.remove(&cte.alias.name.value);
    names
}

impl Binder<'_> {
    pub(super) fn with_clause<T>(
        &mut self,
        with: Option<&ast::With>,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let outer = self.ctes.len();
        if let Some(with) = with {
            for cte in in_binding_order(with)? {
                self.define_cte(cte, with.recursive, outer).located(|| position(&cte.alias.name))?;
            }
        }
        let result = bind(self);
        self.ctes.truncate(outer);
        result
    }

    fn define_cte(&mut self, cte: &ast::Cte, recursive: bool, first_sibling: usize) -> SqlResult<()> {
        let name = cte.alias.name.value.clone();
        refuse(&[(cte.from.is_some(), "FROM after a WITH query")])?;
        if self.ctes[first_sibling..].iter().any(|sibling| sibling.name == name) {
            return Err(error(
                SqlState::DuplicateAlias,
                format!("WITH query name \"{name}\" specified more than once"),
            ));
        }
        self.count_relation()?;
        let index = self.ctes.len();
        let mut bound = if recursive {
            let meaning = Meaning::Unfinished("outside the form non-recursive-term UNION [ALL] recursive-term");
            self.ctes.push(Cte { name: name.clone(), meaning });
            self.nested(|this| this.recursive_query(cte, &cte.query, index))?
        } else {
            self.query(&cte.query)?
        };
        self.ctes.truncate(index);
        apply_alias(&mut bound.names, &cte.alias, "WITH query")?;
        let meaning = Meaning::Bound(self.share(bound)?);
        self.ctes.push(Cte { name, meaning });
        Ok(())
    }

    /// The query of `cte`, which stands at `index` and may turn out not to refer to itself.
    fn recursive_query(&mut self, cte: &ast::Cte, query: &ast::Query, index: usize) -> SqlResult<Bound> {
        match &*query.body {
            _ if has_trailing_clause(query) => self.query(query).map_err(|error| match error.state {
                SqlState::InvalidRecursion => unsupported("ORDER BY, LIMIT or OFFSET on a recursive query"),
                _ => error,
            }),
            SetExpr::Query(inner) => self
                .with_clause(query.with.as_ref(), |this| this.nested(|this| this.recursive_query(cte, inner, index))),
            SetExpr::SetOperation { left, op: op @ ast::SetOperator::Union, set_quantifier, right } => {
                let (_, all) = set_operator(op, set_quantifier)?;
                self.with_clause(query.with.as_ref(), |this| this.recursive_union(cte, index, left, right, all))
            }
            _ => self.query(query),
        }
    }

    fn recursive_union(
        &mut self,
        cte: &ast::Cte,
        index: usize,
        base: &SetExpr,
        step: &SetExpr,
        all: bool,
    ) -> SqlResult<Bound> {
        self.ctes[index].meaning = Meaning::Unfinished("within its non-recursive term");
        let mut base = self.body(base, &[])?;
        apply_alias(&mut base.names, &cte.alias, "WITH query")?;
        // Later rounds may need more digits or characters than the first.
        let types: Vec<_> = base.columns().iter().map(|column| column.ty.unconstrained()).collect();
        let (id, names) = (self.builder.new_recursion(), base.names.clone());
        self.ctes[index].meaning =
            Meaning::WorkingTable { id, names: names.clone(), types: types.clone(), is_read: false };
        let step = self.body(step, &[])?;
        if matches!(self.ctes[index].meaning, Meaning::WorkingTable { is_read: false, .. }) {
            return self.set_operation(SetOperator::Union, all, vec![base, step]);
        }
        let common = self.common_types(&[&base.outputs, &step.outputs], "UNION")?;
        for (number, (first, overall)) in (1..).zip(types.iter().zip(common)) {
            if *first != overall.unconstrained() {
                let name = &cte.alias.name.value;
                let message =
                    format!("recursive query \"{name}\" column {number} has type {first} in non-recursive term");
                return Err(error(SqlState::DatatypeMismatch, format!("{message} but type {overall} overall"))
                    .hint("Cast the output of the non-recursive term to the correct type."));
            } else if !all {
                check_comparable(first, "equality")?;
            }
        }
        let (base, step) = (self.convert(base, &types)?, self.convert(step, &types)?);
        let query = self.builder.recursive(id, base, step, !all);
        Ok(self.bound(query, names))
    }

    /// The rows of the innermost `WITH` query of this name.
    pub(super) fn read_cte(&mut self, name: &str) -> SqlResult<Option<Bound>> {
        let Some(cte) = self.ctes.iter_mut().rfind(|cte| cte.name == name) else { return Ok(None) };
        match &mut cte.meaning {
            Meaning::Bound(shared) => {
                let shared = shared.clone();
                self.read_shared(&shared).map(Some)
            }
            Meaning::Unfinished(place) => Err(misplaced_recursion(name, place)),
            Meaning::WorkingTable { is_read: true, .. } => Err(misplaced_recursion(name, "more than once")),
            Meaning::WorkingTable { id, names, types, is_read } => {
                *is_read = true;
                let (query, names) = (self.builder.working_table(*id, types.clone()), names.clone());
                Ok(Some(self.bound(query, names)))
            }
        }
    }

    /// Refuses a recursive reference in `rel`, which stands in a place where recursion has no meaning.
    pub(super) fn check_not_recursive(&self, rel: &Rel, place: &str) -> SqlResult<()> {
        match self.ctes.iter().rfind(|cte| matches!(cte.meaning, Meaning::WorkingTable { is_read: true, .. })) {
            Some(cte) if rel.reads_outer_working_table() => {
                Err(misplaced_recursion(&cte.name, &format!("within {place}")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn share(&mut self, mut bound: Bound) -> SqlResult<Shared> {
        let (names, order) = (std::mem::take(&mut bound.names), self.requested_order(&bound));
        let mut query = self.finish(bound)?;
        query.columns.extend(order.iter().map(|key| key.column));
        Ok(Shared { id: self.builder.share(query), names, order: order.iter().map(|key| key.order).collect() })
    }

    pub(super) fn read_shared(&mut self, shared: &Shared) -> SqlResult<Bound> {
        let mut query = self.builder.read_shared(shared.id);
        // A correlated query is copied for each reader, and copies of copies multiply.
        for _ in query.rel.nodes().filter(|rel| rel.inputs().len() > 1) {
            self.count_relation()?;
        }
        let keys = query.columns.split_off(shared.names.len());
        let order = keys.into_iter().zip(&shared.order).map(|(column, order)| sort_key(column, *order)).collect();
        Ok(Bound { order, ..self.bound(query, shared.names.clone()) })
    }
}

fn misplaced_recursion(name: &str, place: &str) -> SqlError {
    error(SqlState::InvalidRecursion, format!("recursive reference to query \"{name}\" must not appear {place}"))
}
