//! Who may run a statement. Every statement that is planned passes through here.

use millrace_incremental::plan::RelationId;
use millrace_scalar::SqlResult;

use super::Binder;
use crate::access::{AccessCommand, Object, Privileges, RoleId, RoleOption, denied};
use crate::catalog::{Kind, Relation};
use crate::statement::{Alteration, Aspect, Commented, Create, Statement, Subscribe, SubscribeTarget};
use crate::syntax::ast::Ast;

impl Binder<'_> {
    pub(super) fn authorize(&self, ast: &Ast, statement: &Statement) -> SqlResult<()> {
        let (access, role) = (self.context.access, self.context.role);
        if self.describing() {
            return Ok(());
        }
        access.require_reads(role, &self.dependencies(), self.context.catalog)?;
        if access.is_superuser(role) {
            return Ok(());
        }
        self.authorize_by_name(ast)?;
        // A write that looks at the rows shows them, if only by its errors or its count.
        let write = |privileges: Privileges, reads: bool, table: &Relation| {
            // By id, because in a procedure the table goes by the name that it once had.
            self.require(if reads { privileges | Privileges::SELECT } else { privileges }, table.id)
        };
        match statement {
            Statement::Query(_) | Statement::Subscribe(Subscribe { target: SubscribeTarget::Plan { .. }, .. }) => {
                Ok(())
            }
            Statement::Subscribe(Subscribe { target: SubscribeTarget::Stored(id), .. }) => {
                self.require(Privileges::SELECT, *id)
            }
            // The statement inside has been here already.
            Statement::Explain(_) | Statement::CopyTo { .. } | Statement::Call(_) => Ok(()),
            Statement::Insert(insert) => {
                let updates = insert.on_conflict.as_ref().is_some_and(|conflict| conflict.update.is_some());
                let privileges = if updates { Privileges::INSERT | Privileges::UPDATE } else { Privileges::INSERT };
                write(privileges, updates || insert.returning.is_some(), &insert.table)
            }
            Statement::Update(update) => {
                write(Privileges::UPDATE, !self.reads.is_empty() || update.returning.is_some(), &update.table)
            }
            Statement::Delete(delete) => {
                write(Privileges::DELETE, !self.reads.is_empty() || delete.returning.is_some(), &delete.table)
            }
            Statement::Truncate { tables, .. } => {
                tables.iter().try_for_each(|&table| self.require(Privileges::TRUNCATE, table))
            }
            Statement::CopyFrom(copy) => write(Privileges::INSERT, false, &copy.table),
            Statement::Create(create) => self.authorize_create(create),
            Statement::Alter(alter) => self.authorize_alter(&alter.change),
            Statement::InferSource(_) => access.require_superuser(role, "create a source"),
            Statement::Drop { relations, .. } => relations.iter().try_for_each(|&id| self.require_may_drop(id)),
            Statement::CreateSchema { owner, .. } => self.require_may_add_schemas().and(self.require_member(*owner)),
            Statement::DropSchema { names, .. } => {
                let mut existing = names.iter().filter(|name| self.context.catalog.has_schema(name));
                existing.try_for_each(|name| self.require_owns(&Object::Schema(name.clone())))
            }
            Statement::WaitFor(id) => self.require(Privileges::SELECT, *id),
            Statement::SetPaused { relation: id, .. } | Statement::AdvanceWatermark { table: id, .. } => {
                self.require_owner(*id)
            }
            Statement::Checkpoint => access.require_superuser(role, "take a checkpoint"),
            Statement::CreateSavepoint(_) => access.require_superuser(role, "create a savepoint"),
            Statement::SetClock(_) => access.require_superuser(role, "set the clock"),
            Statement::Access { command, .. } => self.authorize_access(command),
            // Names are public, as in `pg_catalog`.
            Statement::ShowObjects { .. } | Statement::Done { .. } | Statement::Session(_) => Ok(()),
        }
    }

    /// The statements whose plans no longer tell which relation they are about.
    fn authorize_by_name(&self, ast: &Ast) -> SqlResult<()> {
        let (access, role) = (self.context.access, self.context.role);
        match ast {
            Ast::ShowCreate(object_type, path) => match &*self.object(*object_type, path)? {
                owned if matches!(owned.kind, Kind::Source(_) | Kind::Sink(_) | Kind::Dashboard(_)) => {
                    access.require_owner(role, owned)
                }
                relation => access.require(role, Privileges::SELECT, relation),
            },
            Ast::Refresh(path) => access.require_owner(role, &*self.relation(path)?),
            _ => Ok(()),
        }
    }

    fn authorize_create(&self, Create { definition, replaces, .. }: &Create) -> SqlResult<()> {
        let (access, role) = (self.context.access, self.context.role);
        access.require_in_schema(role, Privileges::CREATE, &definition.name.schema)?;
        replaces.map_or(Ok(()), |id| self.require_owner(id))?;
        match &definition.kind {
            // They reach the server's files and its network.
            Kind::Source(_) | Kind::Sink(_) | Kind::System => {
                access.require_superuser(role, &format!("create a {}", definition.kind.object_type()))
            }
            Kind::Index(index) => self.require_owner(index.on),
            Kind::Trigger(trigger) => self.require_owner(trigger.on),
            // Binding it has checked what each of its queries reads.
            Kind::Dashboard(_) => Ok(()),
            Kind::Table(_) | Kind::View(_) | Kind::MaterializedView(_) | Kind::Routine(_) => Ok(()),
        }
    }

    fn authorize_alter(&self, change: &Alteration) -> SqlResult<()> {
        let (access, role) = (self.context.access, self.context.role);
        match change {
            Alteration::Relation { old, new, aspect } => {
                access.require_owner(role, old)?;
                match (aspect, &old.kind) {
                    (Aspect::Options, _) | (Aspect::Columns, Kind::Source(_)) => {
                        access.require_superuser(role, "change what a source or a sink reaches")
                    }
                    _ if new.name == old.name => Ok(()),
                    _ => access.require_in_schema(role, Privileges::CREATE, &new.name.schema),
                }
            }
            Alteration::RenameSchema { old, .. } => {
                self.require_owns(&Object::Schema(old.clone())).and(self.require_may_add_schemas())
            }
            Alteration::Comment { subject: Commented::Relation(id, _), .. } => self.require_owner(*id),
            Alteration::Comment { subject: Commented::Schema(name), .. } => {
                self.require_owns(&Object::Schema(name.clone()))
            }
        }
    }

    fn authorize_access(&self, command: &AccessCommand) -> SqlResult<()> {
        let (access, role) = (self.context.access, self.context.role);
        let is_personal = |option: &RoleOption| {
            matches!(option, RoleOption::Password(_) | RoleOption::Set(..) | RoleOption::ResetAll)
        };
        match command {
            AccessCommand::AlterRole { role: id, options } if *id == role && options.iter().all(is_personal) => Ok(()),
            AccessCommand::CreateRole { .. } => access.require_superuser(role, "create role"),
            AccessCommand::AlterRole { .. } => access.require_superuser(role, "alter role"),
            AccessCommand::DropRoles(_) => access.require_superuser(role, "drop role"),
            AccessCommand::SetMembers { .. } => access.require_superuser(role, "grant or revoke a role"),
            AccessCommand::ReassignOwned { .. } => access.require_superuser(role, "reassign objects"),
            AccessCommand::DropOwned(_) => access.require_superuser(role, "drop objects"),
            AccessCommand::SetPrivileges { objects, .. } => objects.iter().try_for_each(|it| self.require_owns(it)),
            AccessCommand::SetOwner { object, owner } => self.require_owns(object).and(self.require_member(*owner)),
        }
    }

    fn require(&self, wanted: Privileges, id: RelationId) -> SqlResult<()> {
        let (access, role) = (self.context.access, self.context.role);
        self.context.catalog.get(id).map_or(Ok(()), |relation| access.require(role, wanted, &relation))
    }

    fn require_owner(&self, id: RelationId) -> SqlResult<()> {
        let (access, role) = (self.context.access, self.context.role);
        self.context.catalog.get(id).map_or(Ok(()), |relation| access.require_owner(role, &relation))
    }

    /// The owner of a schema may drop all that is in it.
    fn require_may_drop(&self, id: RelationId) -> SqlResult<()> {
        let schema = self.context.catalog.get(id).map(|relation| Object::Schema(relation.name.schema.clone()));
        if schema.is_some_and(|schema| self.context.access.owns(self.context.role, &schema)) {
            return Ok(());
        }
        self.require_owner(id)
    }

    fn require_owns(&self, object: &Object) -> SqlResult<()> {
        match object {
            Object::Relation(id) => self.require_owner(*id),
            Object::Future { creator, .. } => self.require_member(*creator),
            _ if self.context.access.owns(self.context.role, object) => Ok(()),
            Object::Schema(name) => Err(denied(format!("must be owner of schema {name}"))),
            Object::Database => Err(denied(format!("must be owner of database {}", self.context.database))),
        }
    }

    fn require_may_add_schemas(&self) -> SqlResult<()> {
        if self.context.access.allows(self.context.role, Privileges::CREATE, &Object::Database) {
            return Ok(());
        }
        Err(denied(format!("permission denied for database {}", self.context.database)))
    }

    fn require_member(&self, other: RoleId) -> SqlResult<()> {
        let access = self.context.access;
        if access.is_member(self.context.role, other) {
            return Ok(());
        }
        Err(denied(format!("must be able to SET ROLE \"{}\"", access.role(other).map_or("", |role| &role.name))))
    }
}
