//! The relations of `pg_catalog` that describe roles. None of them shows a password.

use millrace_planner::access::Role;

use super::Computed;
use crate::database::pg_catalog::directory::hashed_oid;
use crate::database::pg_catalog::sheet::Sheet;

pub const ALL: &[Computed] = &[
    (1260, "pg_authid", pg_roles),
    (1261, "pg_auth_members", pg_auth_members),
    (2964, "pg_db_role_setting", pg_db_role_setting),
    (12000, "pg_roles", pg_roles),
    (12001, "pg_group", pg_group),
    (12002, "pg_user", pg_user),
];

fn settings(role: &Role) -> Option<Vec<String>> {
    (!role.settings.is_empty()).then(|| role.settings.iter().map(|(name, value)| format!("{name}={value}")).collect())
}

fn pg_roles(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.access().roles())
        .add("rolname name", |role| &role.name)
        .add("rolsuper bool", |role| role.superuser)
        .add("rolinherit bool", |role| role.inherit)
        .add("rolcreaterole bool", |role| role.superuser)
        .fixed("rolcreatedb bool f")
        .add("rolcanlogin bool", |role| role.login)
        .fixed("rolreplication bool f")
        .add("rolconnlimit int4", |role| role.connection_limit.map_or(-1, i64::from))
        .fixed("rolpassword text ********")
        .add("rolvaliduntil timestamptz", |role| role.valid_until)
        .fixed("rolbypassrls bool f")
        .add("rolconfig text[]", |role| settings(role))
        .add("oid oid", |role| role.id);
}

fn pg_user(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.access().roles().filter(|role| role.login))
        .add("usename name", |role| &role.name)
        .add("usesysid oid", |role| role.id)
        .fixed("usecreatedb bool f")
        .add("usesuper bool", |role| role.superuser)
        .fixed("userepl bool f, usebypassrls bool f, passwd text ********")
        .add("valuntil timestamptz", |role| role.valid_until)
        .add("useconfig text[]", |role| settings(role));
}

fn pg_group(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.access().roles().filter(|role| !role.login))
        .add("groname name", |group| &group.name)
        .add("grosysid oid", |group| group.id)
        .ask("grolist oid[]", |group, viewer| {
            let members = viewer.access().roles().filter(|role| role.member_of.contains(&group.id));
            members.map(|role| role.id).collect::<Vec<_>>()
        });
}

fn pg_auth_members(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.access().roles().flat_map(|role| role.member_of.iter().map(move |&of| (role, of))))
        .add("oid oid", |(member, of)| hashed_oid((member.id, of)))
        .add("roleid oid", |(_, of)| *of)
        .add("member oid", |(member, _)| member.id)
        .fixed("grantor oid 10, admin_option bool f")
        .add("inherit_option bool", |(member, _)| member.inherit)
        .fixed("set_option bool t");
}

fn pg_db_role_setting(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.access().roles().filter(|role| !role.settings.is_empty()))
        .fixed("setdatabase oid 0")
        .add("setrole oid", |role| role.id)
        .add("setconfig text[]", |role| settings(role));
}
