//! What the catalog's relations and functions are told of the session, and what `set_config` asks of it.

use std::sync::Arc;

use millrace_incremental::plan::Plan;
use millrace_planner::access::RoleId;
use millrace_planner::hide_secrets;
use millrace_scalar::SqlResult;

use super::Session;
use super::settings::Scope;
use crate::database::{Holdings, Viewer};

impl Session {
    /// One for each statement.
    pub(super) fn viewer(&self) -> Arc<Viewer> {
        let role = match self.settings().role {
            None => self.identity.role,
            Some(_) => self.role_in(&self.database.snapshot().catalog.access).map_or(RoleId::NOBODY, |(role, _)| role),
        };
        Arc::new(Viewer::new(self.link.clone(), role, self.settings().clone()))
    }

    /// Precedes a query, in case it reads `pg_cursors` or `pg_prepared_statements`.
    pub(super) fn list_holdings(&self, plan: &Plan) {
        if !plan.scans().any(|scan| Holdings::are_listed_by(scan.relation)) {
            return;
        }
        let portals = self.portals.iter().filter(|(name, _)| !name.is_empty());
        let statements = self.statements.iter().filter(|(name, _)| !name.is_empty()).map(|(name, statement)| {
            let text = statement.parsed.as_ref().map_or("", |parsed| parsed.text());
            (name.clone(), hide_secrets(text), statement.parameter_oids.clone())
        });
        self.link.hold(Holdings {
            cursors: portals.map(|(name, portal)| (name.clone(), portal.is_holdable())).collect(),
            statements: statements.collect(),
        });
    }

    /// Follows a statement that has succeeded.
    pub(super) fn apply_setting_changes(&mut self) -> SqlResult<()> {
        self.link.take_setting_changes().into_iter().try_for_each(|change| {
            let scope = if change.is_local { Scope::Local } else { Scope::Session };
            self.set(&change.name, change.value.as_deref(), scope)
        })
    }
}
