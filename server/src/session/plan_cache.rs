//! The plan that a prepared statement keeps from one run to the next.

use std::cell::RefCell;
use std::sync::Arc;

use millrace_planner::optimize::Template;
use millrace_planner::statement::Statement;
use millrace_planner::{Context, Parameter, Parsed};
use millrace_scalar::{Env, SqlResult};

use super::{Session, Values};
use crate::database::Snapshot;

#[derive(Default)]
pub(crate) struct PlanCache(RefCell<Option<Entry>>);

struct Entry {
    /// Of the catalog that it was planned against, and of the newest roles and grants.
    versions: [u64; 2],
    settings: Arc<Values>,
    plan: Kept,
}

enum Kept {
    /// Many statements run only once, so the first run makes no template.
    NotYet,
    Template(Box<Template>),
    Unsuitable,
}

impl Session {
    /// Grants count at once, also for a transaction that is held to an older catalog. But one that came after a view
    /// was narrowed must not open the view as it was.
    fn plan_afresh(
        &self,
        parsed: &Parsed,
        planner: &Context,
        parameters: &[Parameter],
        snapshot: &Snapshot,
    ) -> SqlResult<Statement> {
        let (statement, access) = (millrace_planner::plan(parsed, planner, parameters)?, &snapshot.catalog.access);
        if access.version() != planner.access.version()
            && !planner.access.is_superuser(planner.role)
            && let Err(redefined) = snapshot.catalog.check_nothing_redefined(&self.database.snapshot().catalog)
        {
            millrace_planner::plan(parsed, &Context { access, ..*planner }, parameters).map_err(|_| redefined)?;
        }
        Ok(statement)
    }

    /// Gives what planning the statement now would give.
    pub(super) fn plan(
        &self,
        parsed: &Parsed,
        cache: Option<&PlanCache>,
        parameters: &[Parameter],
        snapshot: &Snapshot,
        env: &Env,
    ) -> SqlResult<Statement> {
        let plan =
            || self.with_planner(snapshot, env, |planner| self.plan_afresh(parsed, planner, parameters, snapshot));
        let Some(PlanCache(entry)) = cache else { return plan() };
        let (mut entry, settings) = (entry.borrow_mut(), self.settings());
        let versions = [snapshot.catalog.version(), self.database.snapshot().catalog.access.version()];
        let is_current = |entry: &&mut Entry| {
            let kept = &entry.settings;
            let agree =
                || (kept.zone, &kept.search_path, &kept.role) == (settings.zone, &settings.search_path, &settings.role);
            entry.versions == versions && (Arc::ptr_eq(kept, settings) || agree())
        };
        let Some(Entry { plan: kept, .. }) = entry.as_mut().filter(is_current) else {
            *entry = Some(Entry { versions, settings: settings.clone(), plan: Kept::NotYet });
            return plan();
        };
        match kept {
            Kept::Template(template) => template.fill(parameters, env),
            Kept::Unsuitable => plan(),
            Kept::NotYet => {
                let (statement, types) = (plan()?, parameters.iter().map(|(_, ty)| ty.clone()).collect());
                let template = self.with_planner(snapshot, env, |planner| Template::plan(parsed, planner, types));
                // A value can decide a type, as the places do in `round(x, $1)`.
                let template = template.filter(|template| template.statement.columns() == statement.columns());
                *kept = template.map_or(Kept::Unsuitable, |template| Kept::Template(Box::new(template)));
                Ok(statement)
            }
        }
    }
}
