//! What the database is made of: `millrace.relations`, `millrace.dependencies` and `millrace.plans`.

use millrace_incremental::plan::{Op, RelationId};
use millrace_planner::access::Object;
use millrace_planner::catalog::{Kind, Relation};
use millrace_planner::explain::{RelationNames, operator_lines};
use millrace_scalar::SqlType::{self, Int4, Int8, Text, Timestamp};
use millrace_scalar::{Datum, SqlResult};

use super::{Rows, name, operator_name, text};
use crate::database::catalog::{maintained_plan, needs};
use crate::database::{Database, Snapshot};

pub const RELATION_COLUMNS: [(&str, SqlType); 9] = [
    ("name", Text),
    ("kind", Text),
    ("owner", Text),
    ("rows_stored", Int8),
    ("rows_in", Int8),
    ("rows_out", Int8),
    ("watermark", Timestamp(None)),
    ("error", Text),
    ("definition", Text),
];

pub const DEPENDENCY_COLUMNS: [(&str, SqlType); 4] =
    [("relation", Text), ("kind", Text), ("depends_on", Text), ("depends_on_kind", Text)];

pub const PLAN_COLUMNS: [(&str, SqlType); 6] =
    [("relation", Text), ("node", Int4), ("operator", Text), ("inputs[]", Int4), ("reads", Text), ("detail", Text)];

fn defined(snapshot: &Snapshot) -> impl Iterator<Item = &Relation> {
    snapshot.catalog.relations().map(|relation| &**relation).filter(|relation| !matches!(relation.kind, Kind::System))
}

pub fn relations(snapshot: &Snapshot, database: &Database) -> SqlResult<Rows> {
    let (traffic, access) = (database.ask(|coordinator| Ok(coordinator.traffic()))?, &snapshot.catalog.access);
    let row = |relation: &Relation| {
        let id = relation.id;
        let is_input = matches!(relation.kind, Kind::Table(_) | Kind::Source(_));
        let counts =
            (is_input || maintained_plan(relation).is_some()).then(|| traffic.get(&id).copied().unwrap_or_default());
        let count = |count: Option<u64>| count.map_or(Datum::Null, |count| Datum::Int(count as i64));
        vec![
            name(snapshot, id),
            kind(relation),
            access.role(access.owner(&Object::Relation(id))).map_or(Datum::Null, |role| text(&role.name)),
            snapshot.rows.get(&id).map_or(Datum::Null, |rows| Datum::Int(rows.total())),
            count(counts.map(|counts| if is_input { counts.rows_out } else { counts.rows_in })),
            count(counts.map(|counts| counts.rows_out)),
            watermark(snapshot, id).map_or(Datum::Null, Datum::Int),
            snapshot.check_failures(&[id]).err().map_or(Datum::Null, |error| text(&error.message)),
            text(&relation.current_sql(snapshot)),
        ]
    };
    Ok(defined(snapshot).map(row).collect())
}

fn kind(relation: &Relation) -> Datum {
    text(&relation.kind.object_type().to_string())
}

fn watermark(snapshot: &Snapshot, id: RelationId) -> Option<i64> {
    let own = |id: RelationId| match snapshot.sources.get(&id) {
        Some(source) => source.watermark,
        None => snapshot.tables.get(&id)?.watermark,
    };
    snapshot.catalog.upstream(&[id]).into_iter().filter_map(own).min()
}

pub fn dependencies(snapshot: &Snapshot, _: &Database) -> SqlResult<Rows> {
    let rows = defined(snapshot).flat_map(|relation| {
        let mut needed = needs(relation);
        needed.dedup();
        let needed = needed.into_iter().filter_map(|id| snapshot.catalog.get(id));
        needed.map(|needed| vec![name(snapshot, relation.id), kind(relation), name(snapshot, needed.id), kind(needed)])
    });
    Ok(rows.collect())
}

pub fn plans(snapshot: &Snapshot, _: &Database) -> SqlResult<Rows> {
    let mut rows = Rows::new();
    for (id, plan) in defined(snapshot).filter_map(|relation| Some((relation.id, maintained_plan(relation)?))) {
        let lines = operator_lines(plan, &|id| RelationNames::of(snapshot, id));
        rows.extend(plan.nodes.iter().zip(lines).zip(0..).map(|((node, line), number)| {
            vec![
                name(snapshot, id),
                Datum::Int(number),
                text(operator_name(&node.op)),
                Datum::Array(node.inputs.iter().map(|&input| Datum::Int(input as i64)).collect()),
                if let Op::Scan(scan) = &node.op { name(snapshot, scan.relation) } else { Datum::Null },
                text(&line),
            ]
        }));
    }
    Ok(rows)
}
