//! The functions that say what a role may do. Without a role, they ask about the session's.

use millrace_planner::access::{Object, Privileges, RoleId};
use millrace_scalar::{Datum, SqlError, SqlResult, SqlState};

use super::{Args, Declaration, declare, give};
use crate::database::pg_catalog::sheet::Value;
use crate::database::pg_catalog::{Viewer, oids};

pub const ALL: &[Declaration] = &[
    declare("has_table_privilege(name|oid|, text|oid, text) bool", on_table),
    // Privileges are granted on whole relations.
    declare("has_any_column_privilege(name|oid|, text|oid, text) bool", on_table),
    declare("has_column_privilege(name|oid|, text|oid, text|int4, text) bool", on_column),
    declare("has_sequence_privilege(name|oid|, text|oid, text) bool", |_, _| Ok(Datum::Null)),
    declare("has_schema_privilege(name|oid|, text|oid, text) bool", |viewer, args| {
        let (role, args) = split_role(viewer, args, 2)?;
        let schema = args.string(0).map(|name| viewer.schema_named(name)).transpose()?;
        let schema = schema.or_else(|| viewer.directory().schema(args.oid(0)));
        let object = schema.map(|schema| Object::Schema(schema.name.clone()));
        holds_any(viewer, role, object, args.text(1), Privileges::ALL_ON_SCHEMA)
    }),
    declare("has_database_privilege(name|oid|, text|oid, text) bool", |viewer, args| {
        let (role, args) = split_role(viewer, args, 2)?;
        if let Some(name) = args.string(0).filter(|name| *name != viewer.database_name()) {
            return Err(SqlError::new(SqlState::InvalidCatalogName, format!("database \"{name}\" does not exist")));
        }
        let object = args.int(0).is_none_or(|oid| oid == i64::from(oids::DATABASE)).then_some(Object::Database);
        holds_any(viewer, role, object, args.text(1), Privileges::ALL_ON_DATABASE)
    }),
    // Every role may use these.
    declare("has_function_privilege(name|oid|, text|oid, text) bool", |viewer, args| {
        let (_, args) = split_role(viewer, args, 2)?;
        let named = args.string(0).map(|name| viewer.proc_named(name)).transpose()?;
        give(named.or_else(|| viewer.directory().proc(args.oid(0))).map(|_| true))
    }),
    declare("has_language_privilege(name|oid|, text|oid, text) bool", |_, _| give(true)),
    declare("has_type_privilege(name|oid|, text|oid, text) bool", |_, _| give(true)),
    declare("pg_has_role(name|oid|, name|oid, text) bool", has_role),
    declare("pg_get_userbyid(oid) name", |viewer, args| give(viewer.role_name(RoleId(args.oid(0).into())))),
    declare("row_security_active(text|oid) bool", |_, _| give(false)),
    declare("acldefault(char, oid) text[]", |viewer, args| {
        let owner = RoleId(args.oid(1).into());
        let held = match args.text(0) {
            "r" => Privileges::ALL_ON_RELATION,
            "n" => Privileges::ALL_ON_SCHEMA,
            "d" => Privileges::ALL_ON_DATABASE,
            _ => return give(Vec::<String>::new()),
        };
        give(vec![viewer.acl_item(owner, held, owner)])
    }),
    declare("aclexplode(text[]) setof grantor oid, grantee oid, privilege_type text, is_grantable bool", explode),
];

fn role_argument(viewer: &Viewer, args: Args) -> SqlResult<RoleId> {
    match args.string(0) {
        Some("public") => Ok(RoleId::PUBLIC),
        Some(name) => Ok(viewer.access().require_role(name)?.id),
        None => Ok(RoleId(args.oid(0).into())),
    }
}

/// The role, and the `count` arguments after it.
fn split_role<'a>(viewer: &Viewer, args: Args<'a>, count: usize) -> SqlResult<(RoleId, Args<'a>)> {
    Ok(if args.0.len() == count { (viewer.role, args) } else { (role_argument(viewer, args)?, Args(&args.0[1..])) })
}

fn unrecognized(name: &str) -> SqlError {
    SqlError::new(SqlState::InvalidParameterValue, format!("unrecognized privilege type: \"{}\"", name.trim()))
}

/// Each privilege of a list, with whether the right to grant it is meant.
fn wanted(list: &str, possible: Privileges) -> SqlResult<Vec<(Privileges, bool)>> {
    let read = |written: &str| {
        let lower = written.trim().to_lowercase();
        let name = lower.strip_suffix(" with grant option");
        let privilege = Privileges::named(name.unwrap_or(&lower)).filter(|found| possible.contains(*found));
        Ok((privilege.ok_or_else(|| unrecognized(written))?, name.is_some()))
    };
    list.split(',').map(read).collect()
}

fn holds_any(
    viewer: &Viewer,
    role: RoleId,
    object: Option<Object>,
    list: &str,
    possible: Privileges,
) -> SqlResult<Datum> {
    let (access, wanted) = (viewer.access(), wanted(list, possible)?);
    let relation =
        |object: &Object| if let Object::Relation(id) = object { viewer.directory().catalog().get(*id) } else { None };
    give(object.map(|object| {
        wanted.into_iter().any(|(privilege, to_grant)| match relation(&object) {
            _ if to_grant => access.owns(role, &object),
            Some(relation) => access.may(role, privilege, relation),
            None => access.allows(role, privilege, &object),
        })
    }))
}

fn on_table(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let (role, args) = split_role(viewer, args, 2)?;
    let object = viewer.class_argument(args, 0)?.map(|class| class.object());
    holds_any(viewer, role, object, args.text(1), Privileges::ALL_ON_RELATION)
}

fn on_column(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let (role, args) = split_role(viewer, args, 3)?;
    let Some(class) = viewer.class_argument(args, 0)? else { return Ok(Datum::Null) };
    let exists = match args.string(1) {
        Some(name) => class.attribute_named(name).map(|_| true)?,
        None => (1..=class.attributes().count()).contains(&(args.oid(1) as usize)),
    };
    holds_any(viewer, role, exists.then(|| class.object()), args.text(2), Privileges::ALL_ON_RELATION)
}

fn has_role(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let (role, args) = split_role(viewer, args, 2)?;
    let (access, other) = (viewer.access(), role_argument(viewer, args)?);
    let holds = |written: &str| match written.trim().to_lowercase().as_str() {
        "member" | "set" => Ok(access.is_member(role, other)),
        "usage" => Ok(access.has_privileges_of(role, other)),
        lower if lower.ends_with(" with admin option") || lower.ends_with(" with grant option") => {
            Ok(access.is_superuser(role))
        }
        _ => Err(unrecognized(written)),
    };
    give(args.text(1).split(',').map(holds).collect::<SqlResult<Vec<_>>>()?.contains(&true))
}

/// Reads items of the form `grantee=letters/grantor`.
fn explode(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let Datum::Array(items) = &args.0[0] else { return Ok(Datum::Null) };
    let spelled = |text: &str| viewer.access().roles().map(|role| role.id).find(|&id| viewer.acl_name(id) == text);
    let read = |item: &str| {
        let (grantee, letters, grantor) = item.match_indices('=').find_map(|(at, _)| {
            let (letters, grantor) = item[at + 1..].split_once('/')?;
            let grantee = if at == 0 { RoleId::PUBLIC } else { spelled(&item[..at])? };
            Some((grantee, letters, spelled(grantor)?))
        })?;
        let all = Privileges::ALL_ON_RELATION | Privileges::ALL_ON_SCHEMA | Privileges::ALL_ON_DATABASE;
        let held =
            all.names().zip(all.letters().chars().collect::<Vec<_>>()).filter(|(_, letter)| letters.contains(*letter));
        Some(
            held.map(|(name, _)| vec![grantor.datum(), grantee.datum(), name.datum(), false.datum()])
                .collect::<Vec<_>>(),
        )
    };
    let rows = (0..items.len()).map(|index| Args(items).text(index)).map(|item| {
        read(item)
            .ok_or_else(|| SqlError::new(SqlState::InvalidTextRepresentation, format!("invalid ACL item: \"{item}\"")))
    });
    give(rows.collect::<SqlResult<Vec<_>>>()?.concat())
}
