//! The role that a session acts as, and the statements that change roles.

use millrace_incremental::plan::RelationId;
use millrace_planner::access::{Access, AccessCommand, Password, Privileges, RoleId, RoleOption, denied};
use millrace_planner::catalog::Relation;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::settings::{Scope, accept_for_role};
use super::{Outcome, Session};
use crate::database::{Context, Database, Notice};
use crate::login::scram::Verifier;

impl Session {
    /// The role whose privileges count, and its name. A `SET ROLE` holds only while the membership does.
    pub(super) fn role_in<'a>(&'a self, access: &'a Access) -> SqlResult<(RoleId, &'a str)> {
        match &self.settings().role {
            Some(name) => self.assumable(access, name).map(|role| (role, name.as_str())),
            None => Ok((self.identity.role, &self.identity.user)),
        }
    }

    fn assumable(&self, access: &Access, name: &str) -> SqlResult<RoleId> {
        let missing = || SqlError::new(SqlState::InvalidParameterValue, format!("role \"{name}\" does not exist"));
        let role = access.find_role(name).ok_or_else(missing)?.id;
        if access.is_member(self.identity.role, role) {
            return Ok(role);
        }
        Err(denied(format!("permission denied to set role \"{name}\"")))
    }

    /// Fails if the session may not take the role that its settings name.
    pub fn check_role(&self) -> SqlResult<()> {
        let Some(name) = &self.settings().role else { return Ok(()) };
        self.assumable(&self.database.snapshot().catalog.access, name).map(drop)
    }

    /// `None` goes back to the role that the session started with.
    pub(super) fn set_role(&mut self, name: Option<&str>, scope: Scope) -> SqlResult<()> {
        let snapshot = self.database.snapshot();
        let (access, name) = (&snapshot.catalog.access, name.unwrap_or(self.settings.initial_role()).to_owned());
        let role = if name == "none" { self.identity.role } else { self.assumable(access, &name)? };
        self.settings.set_role(name, access.is_superuser(role), scope);
        Ok(())
    }

    pub(super) fn change_access(
        &mut self,
        tag: String,
        mut command: AccessCommand,
        notices: Vec<String>,
        context: &Context,
    ) -> SqlResult<Outcome> {
        if let AccessCommand::CreateRole { options, .. } | AccessCommand::AlterRole { options, .. } = &mut command {
            options.iter_mut().try_for_each(prepare_option)?;
        }
        self.database.change_access(command)?;
        self.transaction.ddl_count += 1;
        notices.into_iter().for_each(|notice| context.notify(Notice::info(notice)));
        Outcome::done(tag)
    }

    /// The detail of a broken constraint quotes a row, which a role that may only update must not see.
    pub(super) fn hide_rows(&self, mut error: SqlError, table: &Relation) -> SqlError {
        let snapshot = self.database.snapshot();
        let access = &snapshot.catalog.access;
        if !self.role_in(access).is_ok_and(|(role, _)| access.may(role, Privileges::SELECT, table)) {
            error.detail = None;
        }
        error
    }

    /// The permit of a statement that has just been planned, and names these relations.
    pub(super) fn permit(&self, named: Vec<RelationId>) -> SqlResult<Option<Permit>> {
        let (role, _) = self.role_in(&self.database.snapshot().catalog.access)?;
        let (database, login) = (self.database.clone(), self.identity.role);
        Ok((login != RoleId::ADMIN || role != login).then_some(Permit { database, login, role, named, checked: None }))
    }
}

fn prepare_option(option: &mut RoleOption) -> SqlResult<()> {
    match option {
        RoleOption::Password(Some(password)) => *password = Password(Verifier::from_sql(&password.0)?.to_string()),
        RoleOption::Set(name, value) => (*name, *value) = accept_for_role(name, value.as_deref())?,
        _ => {}
    }
    Ok(())
}

/// What lets a cursor or a subscription go on reading, until it is revoked.
pub(super) struct Permit {
    database: Database,
    login: RoleId,
    role: RoleId,
    named: Vec<RelationId>,
    /// The version of the grants under which it last held.
    checked: Option<u64>,
}

impl Permit {
    pub fn check(&mut self) -> SqlResult<()> {
        let snapshot = self.database.snapshot();
        let access = &snapshot.catalog.access;
        if self.checked == Some(access.version()) {
            return Ok(());
        } else if !access.is_member(self.login, self.role) {
            return Err(denied("the role that began this statement is no longer granted".into()));
        }
        access.require_reads(self.role, &self.named, &*snapshot)?;
        self.checked = Some(access.version());
        Ok(())
    }
}
