//! Roles, owners and grants, as an immutable value, and what follows from them.

mod command;
mod privileges;

use std::collections::{BTreeMap, BTreeSet};

use imbl::OrdMap;
use millrace_incremental::plan::RelationId;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Kind, ObjectType, Relation};
pub use command::{AccessCommand, Password, RoleOption};
pub use privileges::Privileges;

/// The role that every database starts with.
pub const ADMIN_NAME: &str = "millrace";
/// Everybody may read the relations of these schemas.
const OPEN_SCHEMAS: [&str; 2] = ["pg_catalog", "information_schema"];

/// Also the role's OID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RoleId(pub u64);

impl RoleId {
    /// As a grantee, every role.
    pub const PUBLIC: Self = Self(0);
    pub const ADMIN: Self = Self(10);
    pub const READ_ALL_DATA: Self = Self(6181);
    /// No role has it, so it holds nothing.
    pub const NOBODY: Self = Self(u64::MAX);

    pub fn is_built_in(self) -> bool {
        self <= Self::READ_ALL_DATA
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub id: RoleId,
    pub name: String,
    pub superuser: bool,
    pub login: bool,
    /// Whether it has the privileges of the roles in `member_of` without `SET ROLE`.
    pub inherit: bool,
    pub connection_limit: Option<u32>,
    /// When the password expires, in microseconds since 1970.
    pub valid_until: Option<i64>,
    /// A SCRAM verifier.
    pub password: Option<Password>,
    pub member_of: BTreeSet<RoleId>,
    /// What its sessions start with.
    pub settings: BTreeMap<String, String>,
}

impl Role {
    fn new(id: RoleId, name: &str) -> Self {
        Self {
            id,
            name: name.to_owned(),
            superuser: false,
            login: false,
            inherit: true,
            connection_limit: None,
            valid_until: None,
            password: None,
            member_of: BTreeSet::new(),
            settings: BTreeMap::new(),
        }
    }
}

/// What privileges are granted on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Object {
    Database,
    Schema(String),
    Relation(RelationId),
    /// The relations that a role is yet to create, in one schema or in any.
    Future {
        creator: RoleId,
        schema: Option<String>,
    },
}

/// An object's owner, who holds every privilege on it, and what others hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acl {
    pub owner: RoleId,
    pub grants: BTreeMap<RoleId, Privileges>,
}

impl Acl {
    fn initial(object: &Object) -> Self {
        let public = match object {
            Object::Database => Some(Privileges::CONNECT),
            Object::Schema(name) if ["public", "millrace"].contains(&&**name) || OPEN_SCHEMAS.contains(&&**name) => {
                Some(Privileges::USAGE)
            }
            _ => None,
        };
        Self { owner: RoleId::ADMIN, grants: public.map(|held| (RoleId::PUBLIC, held)).into_iter().collect() }
    }
}

/// One step, as the log keeps it. `None` goes back to how a new database has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AccessChange {
    Role(RoleId, Option<Role>),
    Acl(Object, Option<Acl>),
}

impl AccessChange {
    /// Gives a new object its owner.
    pub fn owning(object: Object, owner: RoleId) -> Self {
        let acl = Acl { owner, ..Acl::initial(&object) };
        Self::acl(object, acl)
    }

    fn acl(object: Object, acl: Acl) -> Self {
        let acl = (acl != Acl::initial(&object)).then_some(acl);
        Self::Acl(object, acl)
    }
}

#[derive(Clone)]
pub struct Access {
    roles: OrdMap<RoleId, Role>,
    /// Only those that differ from [`Acl::initial`].
    acls: OrdMap<Object, Acl>,
    version: u64,
}

impl Default for Access {
    fn default() -> Self {
        let admin = Role { superuser: true, login: true, ..Role::new(RoleId::ADMIN, ADMIN_NAME) };
        let roles = [admin, Role::new(RoleId::READ_ALL_DATA, "pg_read_all_data")];
        Self { roles: roles.into_iter().map(|role| (role.id, role)).collect(), acls: OrdMap::new(), version: 0 }
    }
}

impl Access {
    /// Grows with every change, for as long as the server runs.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn roles(&self) -> impl Iterator<Item = &Role> {
        self.roles.values()
    }

    pub fn role(&self, id: RoleId) -> Option<&Role> {
        self.roles.get(&id)
    }

    pub fn find_role(&self, name: &str) -> Option<&Role> {
        self.roles().find(|role| role.name == name)
    }

    pub fn require_role(&self, name: &str) -> SqlResult<&Role> {
        let missing = || SqlError::new(SqlState::UndefinedObject, format!("role \"{name}\" does not exist"));
        self.find_role(name).ok_or_else(missing)
    }

    pub fn owner(&self, object: &Object) -> RoleId {
        self.acls.get(object).map_or(RoleId::ADMIN, |acl| acl.owner)
    }

    /// What has been granted, and to whom. The owner is not among them.
    pub fn grants(&self, object: &Object) -> impl Iterator<Item = (RoleId, Privileges)> + use<> {
        self.acl(object).grants.into_iter()
    }

    fn acl(&self, object: &Object) -> Acl {
        self.acls.get(object).cloned().unwrap_or_else(|| Acl::initial(object))
    }

    pub fn is_superuser(&self, role: RoleId) -> bool {
        self.role(role).is_some_and(|role| role.superuser)
    }

    /// The role and those that it is a member of, following the memberships of the roles that `passes`.
    fn reach(&self, role: RoleId, passes: impl Fn(&Role) -> bool) -> BTreeSet<RoleId> {
        let (mut found, mut unvisited) = (BTreeSet::new(), vec![role]);
        while let Some(id) = unvisited.pop() {
            if let Some(role) = self.role(id)
                && found.insert(id)
                && passes(role)
            {
                unvisited.extend(&role.member_of);
            }
        }
        found
    }

    /// Whether `role` may `SET ROLE` to `other`.
    pub fn is_member(&self, role: RoleId, other: RoleId) -> bool {
        self.is_superuser(role) || self.reach(role, |_| true).contains(&other)
    }

    pub fn has_privileges_of(&self, role: RoleId, other: RoleId) -> bool {
        self.is_superuser(role) || self.reach(role, |role| role.inherit).contains(&other)
    }

    pub fn owns(&self, role: RoleId, object: &Object) -> bool {
        self.has_privileges_of(role, self.owner(object))
    }

    /// Whether the role holds all of `wanted`. One that has been dropped holds nothing.
    pub fn allows(&self, role: RoleId, wanted: Privileges, object: &Object) -> bool {
        if self.is_superuser(role) {
            return true;
        }
        let (roles, acl) = (self.reach(role, |role| role.inherit), self.acl(object));
        let is_known = role == RoleId::PUBLIC || !roles.is_empty();
        let grantees = roles.iter().chain(is_known.then_some(&RoleId::PUBLIC));
        let granted = grantees.filter_map(|grantee| acl.grants.get(grantee).copied());
        let reads_all = roles.contains(&RoleId::READ_ALL_DATA).then_some(Privileges::SELECT | Privileges::USAGE);
        roles.contains(&acl.owner) || granted.chain(reads_all).collect::<Privileges>().contains(wanted)
    }

    /// Whether the role may do this to the relation, whatever it may do in its schema.
    pub fn may(&self, role: RoleId, wanted: Privileges, relation: &Relation) -> bool {
        let is_open = wanted == Privileges::SELECT && OPEN_SCHEMAS.contains(&relation.name.schema.as_str());
        is_open || self.allows(role, wanted, &Object::Relation(relation.id))
    }

    /// Fails unless the role may name the relation and do this to it.
    pub fn require(&self, role: RoleId, wanted: Privileges, relation: &Relation) -> SqlResult<()> {
        self.require_in_schema(role, Privileges::USAGE, &relation.name.schema)?;
        if self.may(role, wanted, relation) { Ok(()) } else { Err(denied_for(relation)) }
    }

    pub fn require_in_schema(&self, role: RoleId, wanted: Privileges, schema: &str) -> SqlResult<()> {
        if self.is_superuser(role) || self.allows(role, wanted, &Object::Schema(schema.to_owned())) {
            return Ok(());
        }
        Err(denied(format!("permission denied for schema {schema}")))
    }

    /// An index belongs to the owner of its relation.
    pub fn require_owner(&self, role: RoleId, relation: &Relation) -> SqlResult<()> {
        self.require_in_schema(role, Privileges::USAGE, &relation.name.schema)?;
        let id = if let Kind::Index(index) = &relation.kind { index.on } else { relation.id };
        if self.owns(role, &Object::Relation(id)) {
            return Ok(());
        }
        Err(denied(format!("must be owner of {} {}", relation.kind.object_type(), relation.name.name)))
    }

    /// `action` completes "permission denied to …".
    pub fn require_superuser(&self, role: RoleId, action: &str) -> SqlResult<()> {
        if self.is_superuser(role) {
            return Ok(());
        }
        Err(denied(format!("permission denied to {action}")).detail("Only a superuser may do that."))
    }

    /// Fails unless the role may read the relations that a query names. A plain view reads as its owner,
    /// and a function, which everybody may call, as its caller.
    pub fn require_reads(&self, role: RoleId, named: &[RelationId], catalog: &dyn Catalog) -> SqlResult<()> {
        let mut unchecked: Vec<_> = named.iter().map(|&id| (role, id, true)).collect();
        let mut seen = BTreeSet::new();
        while let Some((reader, id, is_named)) = unchecked.pop() {
            let Some(relation) = catalog.get(id) else { continue };
            if is_named {
                self.require_in_schema(reader, Privileges::USAGE, &relation.name.schema)?;
            }
            if relation.routine().is_none() && !self.may(reader, Privileges::SELECT, &relation) {
                return Err(denied_for(&relation));
            }
            let inner_reader = match relation.kind.object_type() {
                ObjectType::View => self.owner(&Object::Relation(id)),
                ObjectType::Function => reader,
                _ => continue,
            };
            if seen.insert((inner_reader, id)) {
                unchecked.extend(relation.dependencies.iter().map(|&id| (inner_reader, id, false)));
            }
        }
        Ok(())
    }

    pub fn apply(&mut self, change: &AccessChange) {
        self.version += 1;
        match change.clone() {
            AccessChange::Role(id, Some(role)) => drop(self.roles.insert(id, role)),
            AccessChange::Role(id, None) => drop(self.roles.remove(&id)),
            AccessChange::Acl(object, Some(acl)) => drop(self.acls.insert(object, acl)),
            AccessChange::Acl(object, None) => drop(self.acls.remove(&object)),
        }
    }

    /// The changes that make this of a new one.
    pub fn creations(&self) -> Vec<AccessChange> {
        let initial = Self::default();
        let roles = self.roles().filter(|role| initial.role(role.id) != Some(role));
        let acls = self.acls.iter().map(|(object, acl)| AccessChange::Acl(object.clone(), Some(acl.clone())));
        roles.map(|role| AccessChange::Role(role.id, Some(role.clone()))).chain(acls).collect()
    }

    /// What a new relation gets: its creator as its owner, and that role's default grants.
    pub fn adoption(&self, relation: &Relation) -> Option<AccessChange> {
        let mut acl = Acl { owner: relation.creator, grants: BTreeMap::new() };
        for schema in [None, Some(relation.name.schema.clone())].into_iter().filter(|_| relation.takes_grants()) {
            for (grantee, privileges) in self.grants(&Object::Future { creator: relation.creator, schema }) {
                acl.grant(grantee, privileges);
            }
        }
        let object = Object::Relation(relation.id);
        let is_needed = acl != Acl::initial(&object) && !matches!(relation.kind, Kind::Index(_));
        is_needed.then_some(AccessChange::Acl(object, Some(acl)))
    }

    /// Forgets all about an object that is being dropped.
    pub fn removal(&self, dropped: &Object) -> Vec<AccessChange> {
        let mut objects = Vec::from_iter(self.acls.contains_key(dropped).then_some(dropped));
        if let Object::Schema(name) = dropped {
            let is_inside = |object: &&Object| matches!(object, Object::Future { schema: Some(it), .. } if it == name);
            objects.extend(self.acls.keys().filter(is_inside));
        }
        objects.into_iter().map(|object| AccessChange::Acl(object.clone(), None)).collect()
    }

    /// Moves the owner and the grants to an object that takes another's place.
    pub fn transfer(&mut self, from: &Object, to: &Object) {
        let mut changes = self.removal(from);
        for (object, acl) in &self.acls {
            if let (Object::Future { creator, schema: Some(schema) }, Object::Schema(old), Object::Schema(new)) =
                (object, from, to)
                && schema == old
            {
                let moved = Object::Future { creator: *creator, schema: Some(new.clone()) };
                changes.push(AccessChange::acl(moved, acl.clone()));
            }
        }
        changes.push(AccessChange::acl(to.clone(), self.acl(from)));
        changes.iter().for_each(|change| self.apply(change));
    }
}

impl Relation {
    pub(crate) fn takes_grants(&self) -> bool {
        matches!(self.kind, Kind::Table(_) | Kind::Source(_) | Kind::View(_) | Kind::MaterializedView(_) | Kind::System)
    }
}

impl Acl {
    fn grant(&mut self, grantee: RoleId, privileges: Privileges) {
        let held = self.grants.remove(&grantee).unwrap_or_default() | privileges;
        self.grants.extend((!held.is_empty()).then_some((grantee, held)));
    }

    fn revoke(&mut self, grantee: RoleId, privileges: Privileges) {
        let held = self.grants.remove(&grantee).unwrap_or_default().without(privileges);
        self.grant(grantee, held);
    }
}

pub fn denied(message: String) -> SqlError {
    SqlError::new(SqlState::InsufficientPrivilege, message)
}

fn denied_for(relation: &Relation) -> SqlError {
    denied(format!("permission denied for {} {}", relation.kind.object_type(), relation.name.name))
}
