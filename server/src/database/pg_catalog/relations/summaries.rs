//! The views of `pg_catalog` that list relations by name.

use super::Computed;
use crate::database::pg_catalog::directory::Class;
use crate::database::pg_catalog::sheet::{Rows, Sheet};

pub const ALL: &[Computed] = &[
    (12020, "pg_indexes", pg_indexes),
    (12021, "pg_matviews", pg_matviews),
    (12022, "pg_tables", pg_tables),
    (12023, "pg_views", pg_views),
    (12024, "pg_stat_all_tables", table_statistics),
    (12025, "pg_stat_user_tables", table_statistics),
    (12026, "pg_stat_all_indexes", index_statistics),
    (12027, "pg_stat_user_indexes", index_statistics),
];

/// The schema, name and owner of the classes of one kind, whose columns start with `noun`.
fn listing<'s, 'a>(sheet: &'s mut Sheet<'a>, kind: &'static str, noun: &str) -> Rows<'s, 'a, &'a Class> {
    let mut rows = sheet.rows(|viewer| viewer.directory().classes_of(kind));
    rows.add("schemaname name", |class| &class.name.schema)
        .add(&format!("{noun}name name"), |class| &class.name.name)
        .ask(&format!("{noun}owner name"), |class, viewer| viewer.role_name(class.owner));
    rows
}

fn pg_tables(sheet: &mut Sheet) {
    listing(sheet, "r", "table")
        .fixed("tablespace name")
        .ask("hasindexes bool", |class, viewer| viewer.directory().has_index(class))
        .fixed("hasrules bool f")
        .ask("hastriggers bool", |class, viewer| viewer.directory().has_triggers(class))
        .fixed("rowsecurity bool f");
}

fn pg_views(sheet: &mut Sheet) {
    listing(sheet, "v", "view").ask("definition text", |class, viewer| viewer.directory().view_definition(class));
}

fn pg_matviews(sheet: &mut Sheet) {
    listing(sheet, "m", "matview")
        .fixed("tablespace name")
        .ask("hasindexes bool", |class, viewer| viewer.directory().has_index(class))
        .fixed("ispopulated bool t")
        .ask("definition text", |class, viewer| viewer.directory().view_definition(class));
}

fn pg_indexes(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().classes_of("i"))
        .add("schemaname name", |class| &class.name.schema)
        .add("tablename name", |class| &class.relation.name.name)
        .add("indexname name", |class| &class.name.name)
        .fixed("tablespace name")
        .ask("indexdef text", |class, viewer| viewer.index_definition(class, false));
}

/// What is not counted is NULL.
fn table_statistics(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().classes_of("rm").filter(|class| !class.is_system()))
        .add("relid oid", |class| class.oid)
        .add("schemaname name", |class| &class.name.schema)
        .add("relname name", |class| &class.name.name)
        .fixed("seq_scan int8, last_seq_scan timestamptz, seq_tup_read int8, idx_scan int8, last_idx_scan timestamptz")
        .fixed("idx_tup_fetch int8, n_tup_ins int8, n_tup_upd int8, n_tup_del int8, n_tup_hot_upd int8")
        .ask("n_live_tup int8", |class, viewer| viewer.row_count(class))
        .fixed("n_dead_tup int8 0, n_mod_since_analyze int8, n_ins_since_vacuum int8, last_vacuum timestamptz")
        .fixed("last_autovacuum timestamptz, last_analyze timestamptz, last_autoanalyze timestamptz")
        .fixed("vacuum_count int8 0, autovacuum_count int8 0, analyze_count int8 0, autoanalyze_count int8 0");
}

fn index_statistics(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().classes_of("i"))
        .add("relid oid", |class| class.relation_oid())
        .add("indexrelid oid", |class| class.oid)
        .add("schemaname name", |class| &class.name.schema)
        .add("relname name", |class| &class.relation.name.name)
        .add("indexrelname name", |class| &class.name.name)
        .fixed("idx_scan int8, last_idx_scan timestamptz, idx_tup_read int8, idx_tup_fetch int8");
}
