//! Procedures and triggers, as the catalog keeps them, and the planning of a procedure's statements.

use std::sync::Arc;

use millrace_incremental::plan::{Plan, RelationId};
use millrace_scalar::{Expr, SqlResult};
use serde::{Deserialize, Serialize};

use crate::bind::{Binder, Open, Parameters};
use crate::catalog::{Definition, Kind, Relation, View};
use crate::optimize::Template;
use crate::routine::{Body, Routine};
use crate::statement::Statement;
use crate::{Context, Parameter, Parsed, parse};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Procedure {
    /// Its statements, which are bound again for a call, in the caller's time zone.
    pub body: View,
    /// What they name other than as a table to write to.
    pub reads: Vec<RelationId>,
    pub writes: Vec<RelationId>,
}

/// The columns of its definition are those that its relation had at its creation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub on: RelationId,
    /// Gives the relation's rows.
    pub plan: Plan,
    /// Whether it is on a table or a source, whose rows it takes in their order, without running the plan.
    pub follows_log: bool,
    /// This and the arguments are over the new row.
    pub condition: Option<Expr>,
    pub procedure: RelationId,
    pub arguments: Vec<Expr>,
}

impl Definition {
    pub fn procedure(&self) -> Option<&Procedure> {
        match &self.kind {
            Kind::Routine(Routine { body: Body::Procedure(procedure), .. }) => Some(procedure),
            _ => None,
        }
    }

    pub fn trigger(&self) -> Option<&Trigger> {
        if let Kind::Trigger(trigger) = &self.kind { Some(trigger) } else { None }
    }
}

/// The body of a procedure. Planning a statement checks the privileges of the context's role.
pub struct Statements {
    procedure: Arc<Relation>,
    parsed: Vec<Parsed>,
}

impl Statements {
    pub fn of(procedure: &Arc<Relation>) -> SqlResult<Self> {
        let body = &procedure.procedure().expect("only a procedure is called").body;
        Ok(Self { procedure: procedure.clone(), parsed: parse(&body.query)? })
    }

    pub fn plan(&self, index: usize, context: &Context, arguments: &[Parameter]) -> SqlResult<Statement> {
        let parsed = &self.parsed[index];
        Binder::new(context, parsed.operators(), Parameters::Values(arguments)).body_statement(&self.procedure, parsed)
    }

    pub(crate) fn plan_all(&self, context: &Context, arguments: &[Parameter]) -> SqlResult<Vec<Statement>> {
        (0..self.parsed.len()).map(|index| self.plan(index, context, arguments)).collect()
    }

    /// One for each statement that has a plan for all arguments.
    pub fn templates(&self, context: &Context) -> Vec<Option<Template>> {
        let parameters = self.procedure.routine().iter().flat_map(|routine| &routine.parameters).collect::<Vec<_>>();
        let template = |parsed: &Parsed| {
            let open =
                Open { types: parameters.iter().map(|parameter| parameter.ty.clone()).collect(), ..Open::default() };
            let mut binder = Binder::new(context, parsed.operators(), Parameters::Open(open));
            let statement = binder.body_statement(&self.procedure, parsed).ok()?;
            binder.into_template(statement)
        };
        self.parsed.iter().map(template).collect()
    }
}
