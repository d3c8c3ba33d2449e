//! From names to OIDs and back, along the session's search path.

use millrace_planner::access::{Object, Privileges, RoleId};
use millrace_planner::written;
use millrace_scalar::system::{ObjectKind, quote_identifier};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::directory::{Class, Schema};
use super::routines::{self, Proc, type_name};
use super::{CATALOG_SCHEMA, Viewer, types};
use crate::database::system;

fn missing(state: SqlState, what: &str, name: &str) -> SqlError {
    SqlError::new(state, format!("{what} \"{name}\" does not exist"))
}

impl Viewer {
    pub(super) fn role_name(&self, role: RoleId) -> String {
        self.access().role(role).map_or_else(|| format!("unknown (OID={})", role.0), |role| role.name.clone())
    }

    /// The schemas in which a name is looked up, in order.
    fn path(&self) -> impl Iterator<Item = &str> {
        let own = self.access().role(self.role).map(|role| role.name.as_str()).filter(|name| *name != system::SCHEMA);
        let written = self.settings.search_path().iter();
        let schemas = written.filter_map(move |name| if name == "$user" { own } else { Some(name.as_str()) });
        let is_usable =
            |name: &&str| self.access().allows(self.role, Privileges::USAGE, &Object::Schema((*name).to_owned()));
        [CATALOG_SCHEMA].into_iter().chain(schemas.filter(is_usable))
    }

    pub(super) fn is_on_path(&self, schema: &str) -> bool {
        self.path().any(|name| name == schema)
    }

    /// Whether its bare name means this class.
    pub(super) fn is_visible(&self, class: &Class) -> bool {
        let found = self.path().find_map(|schema| self.directory().find_class(schema, &class.name.name));
        found.is_some_and(|found| found.name.schema == class.name.schema)
    }

    /// With its schema only if that is needed.
    pub(super) fn class_name(&self, class: &Class) -> String {
        qualified((!self.is_visible(class)).then_some(&class.name.schema), &class.name.name)
    }

    /// The schemas to look in, and the name to look for.
    fn split(&self, text: &str) -> SqlResult<(Vec<String>, String)> {
        let mut parts = written::name(text)?;
        let name = parts.pop().unwrap_or_default();
        match parts.as_slice() {
            [] => Ok((self.path().map(str::to_owned).collect(), name)),
            [database, _] if database != self.database_name() => {
                Err(SqlError::unsupported(format!("cross-database references are not implemented: {text}")))
            }
            [schema] | [_, schema] => {
                self.access().require_in_schema(self.role, Privileges::USAGE, &self.schema_named(schema)?.name)?;
                Ok((vec![schema.clone()], name))
            }
            _ => Err(SqlError::new(
                SqlState::SyntaxError,
                format!("improper qualified name (too many dotted names): {text}"),
            )),
        }
    }

    pub(super) fn schema_named(&self, name: &str) -> SqlResult<&Schema> {
        self.directory().find_schema(name).ok_or_else(|| missing(SqlState::InvalidSchemaName, "schema", name))
    }

    pub(super) fn class_named(&self, text: &str) -> SqlResult<&Class> {
        let (schemas, name) = self.split(text)?;
        let found = schemas.iter().find_map(|schema| self.directory().find_class(schema, &name));
        found.ok_or_else(|| {
            missing(SqlState::UndefinedTable, "relation", &written::name(text).unwrap_or_default().join("."))
        })
    }

    /// `text` may end in the types of the arguments.
    pub(super) fn proc_named(&self, text: &str) -> SqlResult<Proc> {
        let (name, params) = match text.trim_end().strip_suffix(')').and_then(|text| text.split_once('(')) {
            Some((name, list)) => {
                // The comma in `numeric(10,2)` parts no parameters.
                let mut depth = 0;
                let parts = list.split(|character| {
                    depth += i64::from(character == '(') - i64::from(character == ')');
                    character == ',' && depth == 0
                });
                let params = parts.filter(|_| !list.trim().is_empty()).map(type_named);
                (name, Some(params.collect::<SqlResult<Vec<_>>>()?))
            }
            None => (text, None),
        };
        let (schemas, name) = self.split(name)?;
        let built_in = routines::built_in().iter().filter(|proc| proc.name == name).cloned();
        let mut found = built_in.chain(self.directory().user_procs()).filter(|proc| {
            proc.name == name && schemas.contains(&proc.schema) && params.as_ref().is_none_or(|all| *all == proc.params)
        });
        match (found.next(), found.next()) {
            (Some(_), Some(_)) if params.is_none() => {
                Err(SqlError::new(SqlState::AmbiguousFunction, format!("more than one function named \"{text}\"")))
            }
            (first, _) => first.ok_or_else(|| missing(SqlState::UndefinedFunction, "function", text)),
        }
    }

    pub(super) fn find(&self, kind: ObjectKind, text: &str) -> SqlResult<u32> {
        let single = || match <[String; 1]>::try_from(written::name(text)?) {
            Ok([name]) => Ok(name),
            Err(_) => Err(SqlError::new(SqlState::InvalidName, "invalid name syntax")),
        };
        Ok(match kind {
            ObjectKind::Class => self.class_named(text)?.oid,
            ObjectKind::Type => type_named(text)?,
            ObjectKind::Proc | ObjectKind::Procedure => self.proc_named(text)?.oid,
            ObjectKind::Namespace => self.schema_named(&single()?)?.oid,
            ObjectKind::Role => self.access().require_role(&single()?)?.id.0 as u32,
        })
    }

    pub(super) fn name_of(&self, kind: ObjectKind, oid: u32) -> Option<String> {
        let directory = self.directory();
        let proc_name = |proc: &Proc| qualified((!self.is_on_path(&proc.schema)).then_some(&proc.schema), &proc.name);
        Some(match kind {
            ObjectKind::Class => self.class_name(directory.class(oid)?),
            ObjectKind::Type => types::get(oid)?.format(None),
            ObjectKind::Proc => proc_name(&directory.proc(oid)?),
            ObjectKind::Procedure => {
                let proc = directory.proc(oid)?;
                let params: Vec<String> = proc.params.iter().copied().map(type_name).collect();
                format!("{}({})", proc_name(&proc), params.join(","))
            }
            ObjectKind::Namespace => quote_identifier(&directory.schema(oid)?.name),
            ObjectKind::Role => quote_identifier(&self.access().role(RoleId(oid.into()))?.name),
        })
    }
}

pub fn qualified(schema: Option<&String>, name: &str) -> String {
    schema.map(|schema| quote_identifier(schema) + ".").unwrap_or_default() + &quote_identifier(name)
}

fn type_named(text: &str) -> SqlResult<u32> {
    written::data_type(text).map(|ty| ty.oid()).or_else(|error| {
        let name = text.trim().trim_start_matches("pg_catalog.").trim_matches('"');
        let listed = types::all().iter().find(|ty| ty.name == name || ty.format(None) == name);
        listed.map(|ty| ty.oid).ok_or(error)
    })
}
