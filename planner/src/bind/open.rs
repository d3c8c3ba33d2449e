//! Binding a statement whose parameters get their values later.

use std::cell::Cell;

use millrace_incremental::plan::Plan;
use millrace_scalar::{Expr, SqlResult, SqlType, Volatility};

use super::{Binder, Parameters};
use crate::logical::{Query, Rel, StoredRelation};
use crate::optimize::{Purpose, Template, has_parameter, optimize};
use crate::statement::Statement;

/// The parameters' types, and what binding finds out for a [`Template`].
#[derive(Default)]
pub struct Open {
    pub types: Vec<SqlType>,
    /// Whether the statement has taken in something that may differ when it runs again.
    pub is_specific: Cell<bool>,
    pub rows: Option<Vec<Vec<Expr>>>,
    pub scanned: Vec<StoredRelation>,
}

impl Binder<'_> {
    /// Follows any use of a value that the session, the moment or a parameter decides.
    pub(super) fn note_specific(&self) {
        if let Parameters::Open(open) = &self.parameters {
            open.is_specific.set(true);
        }
    }

    /// Precedes evaluating an expression while binding.
    pub(super) fn note_evaluated(&self, expr: &Expr) {
        if has_parameter(expr) || expr.volatility() != Volatility::Immutable {
            self.note_specific();
        }
    }

    pub fn into_template(self, statement: Statement) -> Option<Template> {
        let Parameters::Open(open) = self.parameters else { return None };
        Template::new(statement, open)
    }

    pub(super) fn open_plan(&mut self, query: Query) -> SqlResult<Plan> {
        let builder = std::mem::take(&mut self.builder);
        if let Parameters::Open(open) = &mut self.parameters {
            let rels = builder.shared.iter().chain([&query]).flat_map(|query| query.rel.nodes());
            open.scanned.extend(rels.filter_map(|rel| match rel {
                Rel::Scan { relation, .. } => Some(StoredRelation::clone(relation)),
                _ => None,
            }));
        }
        optimize(builder, query, Purpose::Repeated, &self.env)
    }
}
