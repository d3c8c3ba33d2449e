//! What a dashboard's page asks of its viewer's session.

use millrace_planner::Parameter;
use millrace_planner::dashboard::Body;
use millrace_scalar::SqlResult;

use super::{Client, Company, Outcome, Session};
use crate::database::is_concurrently_altered;

impl Session {
    /// Lends the planner's view of the newest catalog.
    pub fn planning<T>(&mut self, work: impl FnOnce(&millrace_planner::Context) -> T) -> T {
        let (snapshot, env) = (self.database.snapshot(), self.env());
        self.with_planner(&snapshot, &env, work)
    }

    /// Runs and commits a form's statement, with this session's privileges. Gives its command tag.
    pub fn submit(&mut self, form: &Body, arguments: &[Parameter], client: &mut impl Client) -> SqlResult<String> {
        let context = self.context();
        let outcome = loop {
            let statement = self.planning(|planner| form.plan_form(planner, arguments))?;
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
