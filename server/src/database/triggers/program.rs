//! A trigger's procedure, planned once for one version of the catalog, and the two ways to run its calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_incremental::Changes;
use millrace_planner::Parameter;
use millrace_planner::access::Object;
use millrace_planner::catalog::Relation;
use millrace_planner::optimize::Template;
use millrace_planner::procedure::{Statements, Trigger};
use millrace_planner::statement::Statement;
use millrace_scalar::{Datum, Env, Evaluator, SqlResult};

use super::calls::{self, Aborts, numbers};
use super::trigger_of;
use super::waves::{self, Shape};
use crate::database::{Context, Snapshot, Transaction, write};

/// Calls that run one at a time are committed after this long, as other writers may be waiting for them.
const BATCH_TIME: Duration = Duration::from_millis(50);

pub struct Program {
    pub catalog_version: u64,
    trigger: Trigger,
    /// The trigger, whose owner's privileges count.
    relation: Arc<Relation>,
    statements: Statements,
    templates: Vec<Option<Template>>,
    shape: Option<Shape>,
    /// Whether it reads a view of a table that it writes. A view shows a call only once that is committed.
    commits_each_call: bool,
}

/// What became of the first rows of a batch.
pub struct Outcome {
    pub count: usize,
    pub aborts: Aborts,
}

impl Program {
    pub fn new(relation: &Arc<Relation>, snapshot: &Snapshot, env: &Env) -> SqlResult<Self> {
        let (trigger, catalog) = (trigger_of(relation).clone(), &snapshot.catalog);
        let procedure = catalog.require(trigger.procedure)?;
        let statements = Statements::of(procedure)?;
        let templates = with_planner(relation, snapshot, env, |planner| statements.templates(planner));
        let affected = catalog.downstream(&procedure.procedure().expect("a trigger calls a procedure").writes);
        let is_stored_view = |id: &_| snapshot.rows.contains_key(id) && !snapshot.tables.contains_key(id);
        let commits_each_call = catalog.upstream(&[procedure.id]).intersection(&affected).any(is_stored_view);
        let shape = Shape::of(&templates, trigger.arguments.len(), snapshot);
        let (catalog_version, relation) = (catalog.version(), relation.clone());
        Ok(Self { catalog_version, trigger, relation, statements, templates, shape, commits_each_call })
    }

    pub fn can_run_in_waves(&self) -> bool {
        self.shape.is_some()
    }

    /// Stages the calls for some of the rows, and at least for the first. An error is not the fault of one of
    /// them, or else waves could not tell of which.
    pub fn run(
        &self,
        rows: &Changes,
        in_waves: bool,
        transaction: &mut Transaction,
        context: &Context,
    ) -> SqlResult<Outcome> {
        let mut aborts = Aborts::default();
        let calls = self.calls(rows, &mut aborts, &context.env)?;
        let rest = match self.shape.as_ref().filter(|_| in_waves) {
            Some(shape) => waves::run(shape, &calls, transaction, &mut aborts, context)?,
            None => self.run_in_turn(&calls, transaction, &mut aborts, context)?,
        };
        let count = rest.unwrap_or(rows.len() as u32);
        aborts.0.split_off(&count);
        Ok(Outcome { count: count as usize, aborts })
    }

    /// For each row that meets the trigger's condition, its position and the arguments.
    fn calls(&self, rows: &Changes, aborts: &mut Aborts, env: &Env) -> SqlResult<Changes> {
        let condition = self.trigger.condition.as_ref().map(|condition| Evaluator::new(condition, env)).transpose()?;
        let arguments = calls::compile(&self.trigger.arguments, env)?;
        aborts.survivors(&calls::numbered(rows), |numbered| {
            let columns = |rows: &Changes| rows.with_columns(rows.columns()[1..].to_vec());
            let chosen = match &condition {
                Some(condition) => numbered.filter(&calls::holds(&columns(numbered), condition)?),
                None => numbered.clone(),
            };
            let values = calls::project(&columns(&chosen), 0, &arguments)?;
            Ok(chosen.with_columns([&chosen.columns()[..1], values.columns()].concat()))
        })
    }

    /// Gives the number of the first call that is left for another batch, if there is one.
    fn run_in_turn(
        &self,
        calls: &Changes,
        transaction: &mut Transaction,
        aborts: &mut Aborts,
        context: &Context,
    ) -> SqlResult<Option<u32>> {
        let started = Instant::now();
        for (row, &call) in numbers(calls).iter().enumerate() {
            if row > 0 && (self.commits_each_call || started.elapsed() > BATCH_TIME) {
                return Ok(Some(call));
            }
            let values = calls.columns()[1..].iter().map(|column| Datum::from_array(column, row));
            let arguments: Vec<Parameter> = values.zip(self.trigger.arguments.iter().map(|it| it.ty.clone())).collect();
            let (before, snapshot) = (transaction.save_writes(), transaction.snapshot());
            let mut planned =
                (0..self.templates.len()).map(|index| self.plan(index, &arguments, &snapshot, &context.env));
            if let Err(error) = planned.try_for_each(|statement| write::perform(transaction, &statement?, context)) {
                transaction.restore_writes(&before);
                aborts.add(call, error)?;
            }
        }
        Ok(None)
    }

    fn plan(&self, index: usize, arguments: &[Parameter], snapshot: &Snapshot, env: &Env) -> SqlResult<Statement> {
        match &self.templates[index] {
            Some(template) => template.fill(arguments, env),
            None => {
                with_planner(&self.relation, snapshot, env, |planner| self.statements.plan(index, planner, arguments))
            }
        }
    }
}

/// Plans as the trigger's owner, outside any session. The procedure's names are fixed, so no path is searched.
fn with_planner<T>(
    trigger: &Relation,
    snapshot: &Snapshot,
    env: &Env,
    work: impl FnOnce(&millrace_planner::Context) -> T,
) -> T {
    let access = &snapshot.catalog.access;
    let role = access.owner(&Object::Relation(trigger.id));
    let user = access.role(role).map_or("", |role| &role.name);
    work(&millrace_planner::Context {
        catalog: snapshot,
        search_path: &[],
        env,
        access,
        role,
        user,
        session_user: user,
        database: "millrace",
        epoch: snapshot.epoch,
        backend_pid: 0,
        setting: &|_| None,
    })
}
