//! The statements that change roles and grants, and the changes that each comes to.

use std::fmt;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use serde::{Deserialize, Serialize};

use super::{Access, AccessChange, Object, Privileges, Role, RoleId, denied};

/// A password or its verifier, which no log may show.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

#[derive(Clone, Debug)]
pub enum RoleOption {
    Name(String),
    Superuser(bool),
    Login(bool),
    Inherit(bool),
    ConnectionLimit(Option<u32>),
    ValidUntil(Option<i64>),
    /// As it was written, until the session puts its verifier here.
    Password(Option<Password>),
    /// No value resets it.
    Set(String, Option<String>),
    ResetAll,
}

#[derive(Clone, Debug)]
pub enum AccessCommand {
    CreateRole {
        name: String,
        options: Vec<RoleOption>,
        member_of: Vec<RoleId>,
        members: Vec<RoleId>,
    },
    AlterRole {
        role: RoleId,
        options: Vec<RoleOption>,
    },
    DropRoles(Vec<RoleId>),
    SetMembers {
        roles: Vec<RoleId>,
        members: Vec<RoleId>,
        granted: bool,
    },
    SetPrivileges {
        objects: Vec<Object>,
        grantees: Vec<RoleId>,
        privileges: Privileges,
        granted: bool,
    },
    SetOwner {
        object: Object,
        owner: RoleId,
    },
    ReassignOwned {
        roles: Vec<RoleId>,
        owner: RoleId,
    },
    /// Revokes all that the roles were granted. They must own nothing.
    DropOwned(Vec<RoleId>),
}

/// A copy of the roles and grants, and the changes that it has had.
struct Draft {
    access: Access,
    changes: Vec<AccessChange>,
}

impl AccessCommand {
    /// `new_id` is for a role that this creates. `describe` gives `None` for an object that is gone.
    pub fn changes(
        self,
        access: &Access,
        new_id: RoleId,
        describe: &dyn Fn(&Object) -> Option<String>,
    ) -> SqlResult<Vec<AccessChange>> {
        let mut draft = Draft { access: access.clone(), changes: Vec::new() };
        let exists = |object: &Object| {
            let message = "an object that the statement names has been dropped";
            describe(object).map(drop).ok_or_else(|| SqlError::new(SqlState::UndefinedObject, message))
        };
        match self {
            Self::CreateRole { name, options, member_of, members } => {
                draft.check_name(&name)?;
                draft.alter(Role::new(new_id, &name), options)?;
                draft.set_members(&member_of, &[new_id], true)?;
                draft.set_members(&[new_id], &members, true)?;
            }
            Self::AlterRole { role, options } => {
                let role = draft.role(role)?;
                check_alterable(&role, &options)?;
                draft.alter(role, options)?;
            }
            Self::DropRoles(roles) => roles.into_iter().try_for_each(|role| draft.drop_role(role, describe))?,
            Self::SetMembers { roles, members, granted } => draft.set_members(&roles, &members, granted)?,
            Self::SetPrivileges { objects, grantees, privileges, granted } => {
                grantees.iter().filter(|&&id| id != RoleId::PUBLIC).try_for_each(|&id| draft.role(id).map(drop))?;
                for object in objects {
                    exists(&object)?;
                    let mut acl = draft.access.acl(&object);
                    for &grantee in &grantees {
                        match granted {
                            true if grantee == acl.owner => {}
                            true => acl.grant(grantee, privileges),
                            false => acl.revoke(grantee, privileges),
                        }
                    }
                    draft.apply(AccessChange::acl(object, acl));
                }
            }
            Self::SetOwner { object, owner } => exists(&object).and_then(|()| draft.set_owner(object, owner))?,
            Self::ReassignOwned { roles, owner } => {
                check_not_built_in(access, &roles, "reassign the objects of")?;
                for (object, _) in access.acls.iter().filter(|(_, acl)| roles.contains(&acl.owner)) {
                    draft.set_owner(object.clone(), owner)?;
                }
            }
            Self::DropOwned(roles) => {
                check_not_built_in(access, &roles, "drop the objects of")?;
                draft.revoke_all(&roles, describe)?;
            }
        }
        Ok(draft.changes)
    }
}

impl Draft {
    fn apply(&mut self, change: AccessChange) {
        self.access.apply(&change);
        self.changes.push(change);
    }

    fn role(&self, id: RoleId) -> SqlResult<Role> {
        let dropped = || SqlError::new(SqlState::UndefinedObject, "a role that the statement names has been dropped");
        self.access.role(id).cloned().ok_or_else(dropped)
    }

    fn check_name(&self, name: &str) -> SqlResult<()> {
        if ["public", "none"].contains(&name) || name.starts_with("pg_") {
            Err(SqlError::new(SqlState::ReservedName, format!("role name \"{name}\" is reserved")))
        } else if self.access.find_role(name).is_some() {
            Err(SqlError::new(SqlState::DuplicateObject, format!("role \"{name}\" already exists")))
        } else {
            Ok(())
        }
    }

    fn alter(&mut self, mut role: Role, options: Vec<RoleOption>) -> SqlResult<()> {
        for option in options {
            match option {
                RoleOption::Name(name) => role.name = self.check_name(&name).map(|()| name)?,
                RoleOption::Superuser(value) => role.superuser = value,
                RoleOption::Login(value) => role.login = value,
                RoleOption::Inherit(value) => role.inherit = value,
                RoleOption::ConnectionLimit(limit) => role.connection_limit = limit,
                RoleOption::ValidUntil(time) => role.valid_until = time,
                RoleOption::Password(password) => role.password = password,
                RoleOption::Set(name, Some(value)) => drop(role.settings.insert(name, value)),
                RoleOption::Set(name, None) => drop(role.settings.remove(&name)),
                RoleOption::ResetAll => role.settings.clear(),
            }
        }
        self.apply(AccessChange::Role(role.id, Some(role)));
        Ok(())
    }

    fn set_members(&mut self, roles: &[RoleId], members: &[RoleId], granted: bool) -> SqlResult<()> {
        for (&id, &member) in roles.iter().flat_map(|role| members.iter().map(move |member| (role, member))) {
            let (role, mut member) = (self.role(id)?, self.role(member)?);
            if !granted {
                member.member_of.remove(&id);
            } else if self.access.reach(id, |_| true).contains(&member.id) {
                let message = format!("role \"{}\" is a member of role \"{}\"", role.name, member.name);
                return Err(SqlError::new(SqlState::InvalidGrantOperation, message));
            } else {
                member.member_of.insert(id);
            }
            self.apply(AccessChange::Role(member.id, Some(member)));
        }
        Ok(())
    }

    fn set_owner(&mut self, object: Object, owner: RoleId) -> SqlResult<()> {
        let mut acl = self.access.acl(&object);
        acl.owner = self.role(owner)?.id;
        acl.grants.remove(&owner);
        self.apply(AccessChange::acl(object, acl));
        Ok(())
    }

    fn drop_role(&mut self, id: RoleId, describe: &dyn Fn(&Object) -> Option<String>) -> SqlResult<()> {
        check_not_built_in(&self.access, &[id], "drop")?;
        let name = self.role(id)?.name;
        let needs = self.access.acls.iter().filter_map(|(object, acl)| match object {
            _ if acl.owner == id => Some(format!("owner of {}", describe(object)?)),
            Object::Future { creator, .. } if *creator == id => describe(object),
            _ if acl.grants.contains_key(&id) => Some(format!("privileges for {}", describe(object)?)),
            _ => None,
        });
        let needs: Vec<String> = needs.collect();
        if !needs.is_empty() {
            let message = format!("role \"{name}\" cannot be dropped because some objects depend on it");
            return Err(SqlError::new(SqlState::DependentObjectsStillExist, message)
                .detail(needs.join("\n"))
                .hint("REASSIGN OWNED gives its objects away, and DROP OWNED revokes its privileges."));
        }
        let members = self.access.roles().filter(|role| role.member_of.contains(&id)).map(|role| role.id);
        self.set_members(&[id], &members.collect::<Vec<_>>(), false)?;
        self.apply(AccessChange::Role(id, None));
        Ok(())
    }

    fn revoke_all(&mut self, roles: &[RoleId], describe: &dyn Fn(&Object) -> Option<String>) -> SqlResult<()> {
        for (object, mut acl) in self.access.acls.clone() {
            if roles.contains(&acl.owner) {
                let owned = describe(&object).unwrap_or_default();
                return Err(SqlError::unsupported(format!("DROP OWNED cannot drop {owned}"))
                    .hint("Drop it first, or give it away with REASSIGN OWNED."));
            } else if matches!(&object, Object::Future { creator, .. } if roles.contains(creator)) {
                self.apply(AccessChange::Acl(object, None));
            } else if roles.iter().any(|role| acl.grants.contains_key(role)) {
                acl.grants.retain(|grantee, _| !roles.contains(grantee));
                self.apply(AccessChange::acl(object, acl));
            }
        }
        Ok(())
    }
}

fn check_not_built_in(access: &Access, roles: &[RoleId], action: &str) -> SqlResult<()> {
    let Some(role) = roles.iter().filter(|id| id.is_built_in()).find_map(|&id| access.role(id)) else { return Ok(()) };
    let message = format!("cannot {action} role {} because it is required by the database system", role.name);
    Err(SqlError::new(SqlState::DependentObjectsStillExist, message))
}

/// Nothing may lock the first superuser out.
fn check_alterable(role: &Role, options: &[RoleOption]) -> SqlResult<()> {
    let is_setting = |option: &RoleOption| matches!(option, RoleOption::Set(..) | RoleOption::ResetAll);
    if !role.id.is_built_in() || options.iter().all(is_setting) {
        return Ok(());
    }
    let error = denied(format!("built-in role \"{}\" cannot be changed", role.name));
    Err(if role.id == RoleId::ADMIN { error.hint("MILLRACE_PASSWORD sets its password.") } else { error })
}
