//! What a dashboard's page and its designer ask of a session.

use millrace_planner::dashboard::{Body, Layout};
use millrace_planner::statement::{Create, Statement};
use millrace_planner::{Parameter, Parsed};
use millrace_scalar::SqlResult;

use super::{Client, Company, Outcome, Session};
use crate::database::is_concurrently_altered;

impl Session {
    /// Lends the planner's view of the newest catalog.
    pub fn planning<T>(&mut self, work: impl FnOnce(&millrace_planner::Context) -> T) -> T {
        let (snapshot, env) = (self.database.snapshot(), self.env());
        self.with_planner(&snapshot, &env, work)
    }

    /// Runs a `CREATE DASHBOARD`, if `check` accepts what it replaces. Unlike [`Self::execute`] it does not try again
    /// when another session has replaced that meanwhile, but fails with 40001.
    pub fn save_dashboard(
        &mut self,
        parsed: &Parsed,
        check: impl FnOnce(&Layout) -> SqlResult<()>,
        client: &mut impl Client,
    ) -> SqlResult<()> {
        let context = self.context();
        let snapshot = self.open_transaction().start_statement();
        let statement = self.plan(parsed, None, &[], &snapshot, &context.env)?;
        context.note_planned_with(&snapshot);
        if let Statement::Create(Create { replaces: Some(id), .. }) = &statement
            && let Some(replaced) = snapshot.catalog.get(*id).and_then(|relation| relation.dashboard())
        {
            check(&replaced.layout)?;
        }
        self.perform(statement, Company::Alone, &context, client)?;
        self.commit_implicit(client)
    }

    /// Runs and commits a form's statement, with this session's privileges. Gives its command tag.
    pub fn submit(&mut self, form: &Body, arguments: &[Parameter], client: &mut impl Client) -> SqlResult<String> {
        let context = self.context();
        let outcome = loop {
            let snapshot = self.database.snapshot();
            let statement = self.with_planner(&snapshot, &context.env, |planner| form.plan_form(planner, arguments))?;
            context.note_planned_with(&snapshot);
            drop(snapshot);
            match self.perform(statement, Company::Alone, &context, client) {
                Err(error) if is_concurrently_altered(&error) => continue,
                outcome => break outcome?,
            }
        };
        self.send_notices(&context, client)?;
        Ok(match outcome {
            Outcome::Done(tag) => tag,
            Outcome::Rows(rows) => rows.tag(0),
        })
    }
}
