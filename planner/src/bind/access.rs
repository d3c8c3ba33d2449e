//! Statements about roles, grants and owners: the roles and objects that their names mean.

use millrace_scalar::{SqlResult, SqlState};
use sqlparser::ast::Ident;

use super::relation::wrong_type;
use super::{Binder, Located, error};
use crate::access::{AccessCommand, Object, RoleId};
use crate::catalog::ObjectType;
use crate::statement::Statement;
use crate::syntax::access::{AccessSyntax, Target};
use crate::syntax::ast::Path;
use crate::syntax::position;

impl Binder<'_> {
    pub(super) fn access_statement(&self, written: &AccessSyntax) -> SqlResult<Statement> {
        let verb = |granted| if granted { "GRANT" } else { "REVOKE" };
        let (tag, command) = match written {
            AccessSyntax::CreateRole { name, options, member_of, members } => {
                let (name, options) = (name.value.clone(), options.clone());
                let (member_of, members) = (self.roles(member_of)?, self.roles(members)?);
                ("CREATE ROLE".into(), AccessCommand::CreateRole { name, options, member_of, members })
            }
            AccessSyntax::AlterRole { role, options } => {
                ("ALTER ROLE".into(), AccessCommand::AlterRole { role: self.role(role)?, options: options.clone() })
            }
            AccessSyntax::DropRoles { roles, if_exists } => return self.drop_roles(roles, *if_exists),
            &AccessSyntax::SetMembers { ref roles, ref members, granted } => {
                let (roles, members) = (self.roles(roles)?, self.roles(members)?);
                (format!("{} ROLE", verb(granted)), AccessCommand::SetMembers { roles, members, granted })
            }
            &AccessSyntax::SetPrivileges { ref target, ref grantees, privileges, granted } => {
                let grantee = |name: &Ident| if name.value == "public" { Ok(RoleId::PUBLIC) } else { self.role(name) };
                let (objects, grantees) = (self.objects(target)?, grantees.iter().map(grantee));
                let grantees = grantees.collect::<SqlResult<_>>()?;
                let is_future = matches!(target, Target::Future { .. });
                let tag = if is_future { "ALTER DEFAULT PRIVILEGES" } else { verb(granted) };
                (tag.into(), AccessCommand::SetPrivileges { objects, grantees, privileges, granted })
            }
            AccessSyntax::SetRelationOwner { object_type, relation, if_exists, owner } => {
                if let Some(skipped) = self.skip_missing(*object_type, relation, *if_exists)? {
                    return Ok(skipped);
                }
                let tag = format!("ALTER {object_type}").to_uppercase();
                let object = self.owned_relation(*object_type, relation)?;
                (tag, AccessCommand::SetOwner { object, owner: self.role(owner)? })
            }
            AccessSyntax::SetSchemaOwner { schema, owner } => {
                let object = Object::Schema(self.schema(schema)?);
                ("ALTER SCHEMA".into(), AccessCommand::SetOwner { object, owner: self.role(owner)? })
            }
            AccessSyntax::ReassignOwned { roles, owner } => {
                let (roles, owner) = (self.roles(roles)?, self.role(owner)?);
                ("REASSIGN OWNED".into(), AccessCommand::ReassignOwned { roles, owner })
            }
            AccessSyntax::DropOwned(roles) => ("DROP OWNED".into(), AccessCommand::DropOwned(self.roles(roles)?)),
            AccessSyntax::CreateSchema { name, if_not_exists, owner } => {
                let owner = owner.as_ref().map_or(Ok(self.context.role), |owner| self.role(owner))?;
                let owner_name = || self.context.access.role(owner).map(|role| role.name.clone()).unwrap_or_default();
                let name = name.as_ref().map_or_else(owner_name, |name| name.value.clone());
                return Ok(Statement::CreateSchema { name, if_not_exists: *if_not_exists, owner });
            }
        };
        Ok(Statement::Access { tag, command, notices: Vec::new() })
    }

    fn drop_roles(&self, names: &[Ident], if_exists: bool) -> SqlResult<Statement> {
        let (mut roles, mut notices) = (Vec::new(), Vec::new());
        for name in names {
            match self.role(name) {
                Ok(role) if role == self.context.role || name.value == self.context.session_user => {
                    return Err(error(SqlState::ObjectInUse, "current user cannot be dropped"));
                }
                Ok(role) if roles.contains(&role) => {}
                Ok(role) => roles.push(role),
                Err(missing) if if_exists => notices.push(format!("{missing}, skipping")),
                Err(missing) => return Err(missing),
            }
        }
        Ok(Statement::Access { tag: "DROP ROLE".into(), command: AccessCommand::DropRoles(roles), notices })
    }

    fn role(&self, name: &Ident) -> SqlResult<RoleId> {
        let access = self.context.access;
        match (name.quote_style, name.value.as_str()) {
            (None, "current_user" | "current_role") => Ok(self.context.role),
            // A trusted client may go by a name that is no role's.
            (None, "session_user") => Ok(access.find_role(self.context.session_user).map_or(RoleId::ADMIN, |it| it.id)),
            (_, written) => access.require_role(written).map(|role| role.id).located(|| position(name)),
        }
    }

    fn roles(&self, names: &[Ident]) -> SqlResult<Vec<RoleId>> {
        names.iter().map(|name| self.role(name)).collect()
    }

    /// `ALTER TABLE` changes the owner of any relation, as in PostgreSQL.
    fn owned_relation(&self, object_type: ObjectType, path: &Path) -> SqlResult<Object> {
        let relation = self.object(object_type, path)?;
        match relation.kind.object_type() {
            ObjectType::Index | ObjectType::System => Err(wrong_type(&relation, "relation with an owner of its own")),
            found if found == object_type || object_type == ObjectType::Table => Ok(Object::Relation(relation.id)),
            _ => Err(wrong_type(&relation, &object_type.to_string())),
        }
    }

    fn objects(&self, target: &Target) -> SqlResult<Vec<Object>> {
        let schemas = |names: &[Ident]| names.iter().map(|name| self.schema(name)).collect::<SqlResult<Vec<_>>>();
        Ok(match target {
            Target::Database => vec![Object::Database],
            Target::Schemas(names) => schemas(names)?.into_iter().map(Object::Schema).collect(),
            Target::Relations(paths) => {
                let object = |path: &Path| match self.relation(path)? {
                    relation if relation.takes_grants() => Ok(Object::Relation(relation.id)),
                    relation => Err(wrong_type(&relation, "table, source or view").at(position(&path[0]))),
                };
                paths.iter().map(object).collect::<SqlResult<_>>()?
            }
            Target::Dashboards(paths) => {
                let object = |path: &Path| Ok(Object::Relation(self.object(ObjectType::Dashboard, path)?.id));
                paths.iter().map(object).collect::<SqlResult<_>>()?
            }
            Target::AllInSchemas(names) => {
                let relations = schemas(names)?.into_iter().flat_map(|schema| self.context.catalog.in_schema(&schema));
                relations.filter(|relation| relation.takes_grants()).map(|it| Object::Relation(it.id)).collect()
            }
            Target::Future { creators, schemas: names } => {
                let creators = if creators.is_empty() { vec![self.context.role] } else { self.roles(creators)? };
                let mut schemas: Vec<_> = schemas(names)?.into_iter().map(Some).collect();
                schemas.extend(names.is_empty().then_some(None));
                let of = |creator| schemas.iter().cloned().map(move |schema| Object::Future { creator, schema });
                creators.into_iter().flat_map(of).collect()
            }
        })
    }
}
