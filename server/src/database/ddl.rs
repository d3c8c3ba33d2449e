//! The session's share of DDL: all that takes long is done here, before the coordinator changes the catalog.

mod peers;

use millrace_connectors::{Inferred, infer_columns};
use millrace_incremental::plan::Plan;
use millrace_planner::catalog::{Definition, Kind, Options};
use millrace_planner::statement::{Create, Statement};
use millrace_scalar::{SqlError, SqlResult};
use millrace_storage::RowSet;

use super::catalog::{column_types, needs};
use super::coordinator::Coordinator;
use super::{Context, Database, Notice, Transaction};

impl Database {
    pub fn infer_columns(&self, options: &Options) -> SqlResult<Inferred> {
        infer_columns(options, &self.files)
    }

    /// Puts a definition in the catalog by `enter`, unless what it was bound to has been replaced meanwhile.
    fn enter_definition(
        &self,
        definition: Definition,
        context: &Context,
        enter: impl FnOnce(&mut Coordinator, Definition) -> SqlResult<()> + Send + 'static,
    ) -> SqlResult<()> {
        let context = context.clone();
        self.ask_durably(move |coordinator| {
            context.check_plan_holds(&needs(&definition), coordinator.catalog())?;
            enter(coordinator, definition)
        })
    }
}

impl Transaction {
    /// Runs `CREATE`, `ALTER` or `DROP`, which takes effect at once. Counts the rows of `CREATE TABLE AS`.
    pub fn define(&mut self, statement: Statement, context: &Context) -> SqlResult<Option<u64>> {
        self.with_ddl(|transaction| transaction.run_ddl(statement, context))
    }

    fn run_ddl(&self, statement: Statement, context: &Context) -> SqlResult<Option<u64>> {
        let database = &self.database;
        let earlier =
            matches!(statement, Statement::Drop { .. } | Statement::DropSchema { .. }).then(|| database.snapshot());
        let notices = match statement {
            Statement::Create(create) => return self.create(create, context),
            Statement::Alter(alter) => {
                database.alter(alter.change, context)?;
                alter.notices.into_iter().map(Notice::info).collect()
            }
            Statement::Drop { relations, cascade, notices, .. } => {
                notices.into_iter().for_each(|notice| context.notify(Notice::info(notice)));
                database.ask_durably(move |coordinator| coordinator.drop_relations(&relations, cascade))?
            }
            Statement::CreateSchema { name, if_not_exists, owner } => {
                database.ask_durably(move |coordinator| coordinator.create_schema(name, if_not_exists, owner))?
            }
            Statement::DropSchema { names, if_exists, cascade } => {
                database.ask_durably(move |coordinator| coordinator.drop_schemas(names, if_exists, cascade))?
            }
            _ => return Err(SqlError::internal("the statement defines nothing")),
        };
        notices.into_iter().for_each(|notice| context.notify(notice));
        database.adjust_sinks()?;
        database.adjust_triggers()?;
        if let Some(earlier) = earlier {
            database.release_dropped(&earlier)?.into_iter().for_each(|error| context.notify(Notice::warning(error)));
        }
        Ok(None)
    }

    fn create(
        &self,
        Create { mut definition, replaces, rows, allows_loss }: Create,
        context: &Context,
    ) -> SqlResult<Option<u64>> {
        let database = &self.database;
        database.prepare_peer(&mut definition, context)?;
        let old = replaces.map(|id| self.snapshot.catalog.require(id).cloned()).transpose()?;
        match (&definition.kind, rows, old) {
            (Kind::MaterializedView(view), _, Some(old)) => {
                database.replace_maintained(old, (&definition, &view.plan), allows_loss, context)?;
            }
            (Kind::MaterializedView(view), ..) => self.maintain(&definition, &view.plan, context)?,
            (Kind::Sink(sink), ..) => {
                self.maintain(&definition, &sink.plan, context)?;
                database.adjust_sinks()?;
            }
            (Kind::Trigger(_), ..) => self.create_trigger(definition, context)?,
            (Kind::Routine(_), _, old) => {
                database.enter_definition(definition, context, move |it, new| it.create_routine(new, old.as_ref()))?;
            }
            (Kind::Index(index), ..) => {
                context.check_plan_holds(&[index.on], &database.snapshot().catalog)?;
                database.create_index(definition.clone(), index, context)?;
            }
            (_, Some(plan), _) => return self.create_table_as(definition, &plan, context).map(Some),
            (.., Some(old)) => {
                database.enter_definition(definition, context, move |it, new| it.replace_view(&old, new))?;
            }
            _ => database.enter_definition(definition, context, Coordinator::create)?,
        }
        Ok(None)
    }

    fn maintain(&self, definition: &Definition, plan: &Plan, context: &Context) -> SqlResult<()> {
        let backfill = self.database.begin_backfill(plan, &definition.dependencies, Some(definition), context)?;
        let (lease, contents) = backfill.run(context)?;
        let (id, definition) = (lease.id, definition.clone());
        self.database.ask_durably(move |coordinator| coordinator.create_maintained(id, definition, contents))
    }

    fn create_table_as(&self, definition: Definition, plan: &Plan, context: &Context) -> SqlResult<u64> {
        let batches = self.query(plan, &[], context)?.collect::<SqlResult<Vec<_>>>()?;
        let rows = RowSet::new(column_types(&definition)).encode(&batches);
        let count = rows.total() as u64;
        context.interrupt.check()?;
        self.database.ask_durably(move |coordinator| coordinator.create_filled(definition, rows))?;
        Ok(count)
    }
}
