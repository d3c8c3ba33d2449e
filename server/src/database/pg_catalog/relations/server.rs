//! The relations of `pg_catalog` that describe the server and the session.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{OffsetComponents, TZ_VARIANTS};
use millrace_connectors::machine_clock;
use millrace_planner::access::Object;
use millrace_scalar::{Datum, Interval};

use super::Computed;
use crate::database::pg_catalog::oids;
use crate::database::pg_catalog::sheet::Sheet;

pub const ALL: &[Computed] = &[
    (1262, "pg_database", pg_database),
    (1213, "pg_tablespace", pg_tablespace),
    (12010, "pg_settings", pg_settings),
    (12011, "pg_timezone_names", pg_timezone_names),
    (oids::PG_CURSORS, "pg_cursors", pg_cursors),
    (oids::PG_PREPARED_STATEMENTS, "pg_prepared_statements", pg_prepared_statements),
];

fn pg_database(sheet: &mut Sheet) {
    sheet
        .rows(|_| [oids::DATABASE])
        .add("oid oid", |oid| *oid)
        .database("datname")
        .ask("datdba oid", |_, viewer| viewer.access().owner(&Object::Database))
        .fixed("encoding int4 6, datlocprovider char c, datistemplate bool f, datallowconn bool t")
        .fixed("datconnlimit int4 -1, datfrozenxid oid 0, datminmxid oid 0")
        .add("dattablespace oid", |_| oids::DEFAULT_TABLESPACE)
        // Newer clients read `datlocale` whatever version the server says it is.
        .fixed("datcollate text C, datctype text C, daticulocale text, datlocale text, daticurules text")
        .fixed("datcollversion text")
        .ask("datacl text[]", |_, viewer| viewer.acl(&Object::Database));
}

fn pg_tablespace(sheet: &mut Sheet) {
    sheet
        .rows(|_| [oids::DEFAULT_TABLESPACE])
        .add("oid oid", |oid| *oid)
        .fixed("spcname name pg_default, spcowner oid 10, spcacl text[], spcoptions text[]");
}

fn pg_settings(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.settings.list())
        .add("name text", |setting| setting.name)
        .add("setting text", |setting| setting.value.clone())
        .add("unit text", |setting| setting.unit)
        .add(
            "category text",
            |setting| if setting.is_read_only { "Preset Options" } else { "Client Connection Defaults" },
        )
        .add("short_desc text", |setting| setting.description)
        .fixed("extra_desc text")
        .add("context text", |setting| if setting.is_read_only { "internal" } else { "user" })
        .add("vartype text", |setting| setting.kind)
        .add("source text", |setting| if setting.value == setting.default { "default" } else { "session" })
        .fixed("min_val text, max_val text")
        .add("enumvals text[]", |setting| setting.choices.map(<[_]>::to_vec))
        .add("boot_val text", |setting| setting.default.clone())
        .add("reset_val text", |setting| setting.default.clone())
        .fixed("sourcefile text, sourceline int4, pending_restart bool f");
}

fn pg_cursors(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.session.holdings.lock().cursors.clone())
        .add("name text", |(name, _)| name.clone())
        .fixed("statement text")
        .add("is_holdable bool", |(_, is_holdable)| *is_holdable)
        .fixed("is_binary bool f, is_scrollable bool f, creation_time timestamptz");
}

fn pg_prepared_statements(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.session.holdings.lock().statements.clone())
        .add("name text", |(name, ..)| name.clone())
        .add("statement text", |(_, text, _)| text.clone())
        .fixed("prepare_time timestamptz")
        .add("parameter_types regtype[]", |(.., types)| types.clone());
}

fn pg_timezone_names(sheet: &mut Sheet) {
    let now = DateTime::from_timestamp_micros(machine_clock()).unwrap_or_default().naive_utc();
    sheet
        .rows(|_| TZ_VARIANTS.iter().map(|zone| (zone.name(), zone.offset_from_utc_datetime(&now))))
        .add("name text", |(name, _)| *name)
        .add("abbrev text", |(_, offset)| offset.to_string())
        .add("utc_offset interval", |(_, offset)| {
            Datum::Interval(Interval {
                micros: i64::from(offset.fix().local_minus_utc()) * 1_000_000,
                ..Interval::default()
            })
        })
        .add("is_dst bool", |(_, offset)| !offset.dst_offset().is_zero());
}
