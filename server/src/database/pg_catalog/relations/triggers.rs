//! Triggers, in `pg_catalog` and in `information_schema`.

use millrace_planner::catalog::Relation;
use millrace_planner::written::TriggerText;

use super::Computed;
use super::standard::is_shown;
use crate::database::pg_catalog::Viewer;
use crate::database::pg_catalog::sheet::Sheet;

pub const ALL: &[Computed] = &[(2620, "pg_trigger", pg_trigger), (13502, "triggers", triggers)];

fn text(trigger: &Relation, viewer: &Viewer) -> TriggerText {
    TriggerText::of(&trigger.current_sql(&*viewer.directory().snapshot))
}

/// The `tgtype` 5 means AFTER INSERT, for each row.
fn pg_trigger(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().triggers())
        .add("oid oid", |(relation, ..)| relation.id.0 as u32)
        .add("tgrelid oid", |(.., on)| on.oid)
        .fixed("tgparentid oid 0")
        .add("tgname name", |(relation, ..)| &relation.name.name)
        .add("tgfoid oid", |(_, trigger, _)| trigger.procedure.0 as u32)
        .fixed("tgtype int2 5, tgenabled char O, tgisinternal bool f")
        .fixed("tgconstrrelid oid 0, tgconstrindid oid 0, tgconstraint oid 0")
        .fixed("tgdeferrable bool f, tginitdeferred bool f, tgnargs int2 0, tgattr int2vector, tgargs bytea")
        .ask("tgqual text", |(relation, ..), viewer| text(relation, viewer).condition().map(str::to_owned))
        .fixed("tgoldtable name, tgnewtable name");
}

fn triggers(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().triggers().filter(move |(.., on)| is_shown(on, viewer)))
        .database("trigger_catalog")
        .add("trigger_schema name", |(relation, ..)| &relation.name.schema)
        .add("trigger_name name", |(relation, ..)| &relation.name.name)
        .fixed("event_manipulation varchar INSERT")
        .database("event_object_catalog")
        .add("event_object_schema name", |(.., on)| &on.name.schema)
        .add("event_object_table name", |(.., on)| &on.name.name)
        .fixed("action_order int4")
        .ask("action_condition varchar", |(relation, ..), viewer| text(relation, viewer).condition().map(str::to_owned))
        .ask("action_statement varchar", |(relation, ..), viewer| text(relation, viewer).call().to_owned())
        .fixed("action_orientation varchar ROW, action_timing varchar AFTER")
        .fixed("action_reference_old_table name, action_reference_new_table name")
        .fixed("action_reference_old_row name, action_reference_new_row name, created timestamptz");
}
