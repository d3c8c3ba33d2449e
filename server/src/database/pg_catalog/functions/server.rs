//! The functions about the server, the session's settings and the sizes of relations.

use millrace_scalar::{Datum, SqlError, SqlResult, SqlState};

use super::{Args, Declaration, declare, give};
use crate::database::pg_catalog::viewer::SettingChange;
use crate::database::pg_catalog::{Viewer, oids};

/// PostgreSQL's number for the one encoding.
const UTF8: i64 = 6;

pub const ALL: &[Declaration] = &[
    declare("current_setting(text, bool|) text", |viewer, args| match viewer.settings.value(args.text(0)) {
        Err(_) if args.flag(1) => Ok(Datum::Null),
        value => give(value?),
    }),
    declare("set_config(text, text, bool) text", set_config).volatile().takes_nulls(),
    declare("getdatabaseencoding() name", |_, _| give("UTF8")),
    declare("pg_client_encoding() name", |viewer, _| give(viewer.settings.value("client_encoding")?)),
    declare("pg_encoding_to_char(int4) name", |_, args| give(if args.int(0) == Some(UTF8) { "UTF8" } else { "" })),
    declare("pg_char_to_encoding(name) int4", |_, args| {
        give(if args.text(0).replace('-', "").eq_ignore_ascii_case("utf8") { UTF8 } else { -1 })
    }),
    declare("pg_is_in_recovery() bool", |_, _| give(false)),
    // There are no temporary relations.
    declare("pg_my_temp_schema() oid", |_, _| give(0)),
    declare("pg_is_other_temp_schema(oid) bool", |_, _| give(false)),
    declare("pg_tablespace_location(oid) text", |_, _| give("")),
    // A relation's indexes are counted with its rows.
    declare("pg_relation_size(regclass, text|) int8", relation_size),
    declare("pg_table_size(regclass) int8", relation_size),
    declare("pg_total_relation_size(regclass) int8", relation_size),
    declare("pg_indexes_size(regclass) int8", |viewer, args| give(viewer.directory().class(args.oid(0)).map(|_| 0))),
    declare("pg_database_size(name|oid) int8", |viewer, args| {
        let is_this = args.string(0).map_or(args.oid(0) == oids::DATABASE, |name| name == viewer.database_name());
        give(is_this.then(|| database_size(viewer)))
    }),
    declare("pg_tablespace_size(name|oid) int8", |viewer, _| give(database_size(viewer))),
    declare("pg_stat_get_numscans(oid) int8", |_, _| Ok(Datum::Null)),
    declare("pg_stat_get_live_tuples(oid) int8", |viewer, args| {
        give(viewer.directory().class(args.oid(0)).and_then(|class| viewer.row_count(class)).unwrap_or(0))
    }),
];

fn set_config(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let name =
        args.string(0).ok_or_else(|| SqlError::new(SqlState::NullValueNotAllowed, "SET requires parameter name"))?;
    let shown = viewer.settings.check(name, args.string(1))?;
    let change =
        SettingChange { name: name.to_owned(), value: args.string(1).map(str::to_owned), is_local: args.flag(2) };
    let mut changes = viewer.session.setting_changes.lock();
    changes.retain(|earlier| (&earlier.name, earlier.is_local) != (&change.name, change.is_local));
    changes.push(change);
    give(shown)
}

fn relation_size(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    give(viewer.directory().class(args.oid(0)).map(|class| viewer.byte_count(class)))
}

fn database_size(viewer: &Viewer) -> usize {
    viewer.directory().classes.iter().map(|class| viewer.byte_count(class)).sum()
}
