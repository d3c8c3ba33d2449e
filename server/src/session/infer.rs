//! `CREATE SOURCE` without columns.

use millrace_connectors::Inferred;
use millrace_planner::statement::UndeclaredSource;
use millrace_scalar::SqlResult;

use super::{Client, Company, Outcome, Session};
use crate::database::{Context, Notice};

impl Session {
    /// Runs the statement that lists the columns which the input has now, so the catalog never knows the difference.
    pub(super) fn create_inferred(
        &mut self,
        source: &UndeclaredSource,
        company: Company,
        context: &Context,
        client: &mut impl Client,
    ) -> SqlResult<Outcome> {
        let Inferred { columns, key } = self.database.infer_columns(&source.options)?;
        let listed: Vec<String> = columns.iter().map(|column| format!("{} {:#}", column.name, column.ty)).collect();
        let inferred = format!("inferred columns: {}", listed.join(", "));
        let outcome = millrace_planner::parse(&source.declare(&columns, &key)?)
            .and_then(|declared| self.run(&declared[0], None, &[], company, context, client))
            .map_err(|mut error| {
                // It would count in a text that the client has not seen.
                error.position = None;
                error.context(&inferred)
            })?;
        context.notify(Notice::info(inferred));
        Ok(outcome)
    }
}
