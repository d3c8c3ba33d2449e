//! The relations of the schema `millrace`, whose rows are made when they are read.

mod graph;
mod nodes;
mod status;
mod triggers;

use millrace_incremental::Changes;
use millrace_incremental::plan::{Op, RelationId};
use millrace_planner::access::RoleId;
use millrace_planner::catalog::{Definition, Kind, Name, Relation};
use millrace_scalar::SqlType::{self, Int4, Int8, Text};
use millrace_scalar::{Column, Datum, Interval, SqlResult};

use super::catalog::{column_types, maintained_plan};
use super::{Database, Snapshot};

pub const SCHEMA: &str = "millrace";

type Rows = Vec<Vec<Datum>>;

struct SystemRelation {
    name: &'static str,
    /// A name that ends in `[]` is that of an array, whose type cannot be a constant.
    columns: &'static [(&'static str, SqlType)],
    rows: fn(&Snapshot, &Database) -> SqlResult<Rows>,
}

/// A relation's id is its position here, counted from 1.
static RELATIONS: [SystemRelation; 13] = [
    SystemRelation {
        name: "errors",
        columns: &[("relation", Text), ("sqlstate", Text), ("message", Text), ("count", Int8)],
        rows: errors,
    },
    SystemRelation {
        name: "rejected",
        columns: &[("relation", Text), ("position", Text), ("reason", Text), ("detail", Text), ("raw", Text)],
        rows: rejected,
    },
    SystemRelation { name: "sources", columns: &status::SOURCE_COLUMNS, rows: status::sources },
    SystemRelation { name: "sinks", columns: &status::SINK_COLUMNS, rows: status::sinks },
    SystemRelation {
        name: "operators",
        columns: &[
            ("relation", Text),
            ("operator", Text),
            ("state_rows", Int8),
            ("state_bytes", Int8),
            ("spilled_bytes", Int8),
            ("node", Int4),
        ],
        rows: operators,
    },
    SystemRelation {
        name: "checkpoints",
        columns: &[
            ("epoch", Int8),
            ("finished_at", SqlType::TimestampTz(None)),
            ("duration", SqlType::Interval),
            ("bytes_written", Int8),
            ("total_bytes", Int8),
        ],
        rows: checkpoints,
    },
    SystemRelation {
        name: "backfills",
        columns: &[
            ("relation", Text),
            ("kind", Text),
            ("started_at", SqlType::TimestampTz(None)),
            ("rows_done", Int8),
            ("rows_total", Int8),
        ],
        rows: super::progress::rows,
    },
    SystemRelation { name: "triggers", columns: &triggers::COLUMNS, rows: triggers::rows },
    SystemRelation { name: "nodes", columns: &nodes::COLUMNS, rows: nodes::rows },
    SystemRelation { name: "relations", columns: &graph::RELATION_COLUMNS, rows: graph::relations },
    SystemRelation { name: "dependencies", columns: &graph::DEPENDENCY_COLUMNS, rows: graph::dependencies },
    SystemRelation { name: "plans", columns: &graph::PLAN_COLUMNS, rows: graph::plans },
    SystemRelation { name: "live_queries", columns: &super::live::COLUMNS, rows: super::live::rows },
];

pub fn definitions() -> impl Iterator<Item = Relation> {
    let column = |(name, ty): &(&str, SqlType)| match name.strip_suffix("[]") {
        Some(name) => Column::new(name, SqlType::Array(ty.clone().into())),
        None => Column::new(*name, ty.clone()),
    };
    RELATIONS.iter().zip(1..).map(move |(relation, id)| {
        let definition = Definition {
            name: Name::new(SCHEMA, relation.name),
            columns: relation.columns.iter().map(column).collect(),
            kind: Kind::System,
            dependencies: Vec::new(),
            sql: String::new(),
            creator: RoleId::ADMIN,
        };
        Relation { id: RelationId(id), definition }
    })
}

pub fn read(relation: &Relation, snapshot: &Snapshot, database: &Database) -> SqlResult<Changes> {
    let rows = (RELATIONS[relation.id.0 as usize - 1].rows)(snapshot, database)?;
    Ok(Changes::from_rows(&rows.into_iter().map(|row| (row, 1)).collect::<Vec<_>>(), &column_types(relation)))
}

fn errors(snapshot: &Snapshot, _: &Database) -> SqlResult<Rows> {
    let rows = snapshot.errors.iter().flat_map(|(id, errors)| {
        errors.iter().map(|(error, &count)| {
            vec![name(snapshot, *id), text(error.state.code()), text(&error.message), Datum::Int(count)]
        })
    });
    Ok(rows.collect())
}

fn rejected(snapshot: &Snapshot, _: &Database) -> SqlResult<Rows> {
    let rows = snapshot.rejected.iter().flat_map(|(id, records)| {
        records.iter().map(|record| {
            let fields = [&record.position, record.reason.name(), &record.detail, &record.raw].map(text);
            [name(snapshot, *id)].into_iter().chain(fields).collect()
        })
    });
    Ok(rows.collect())
}

fn operators(snapshot: &Snapshot, database: &Database) -> SqlResult<Rows> {
    let sizes = database.ask(|coordinator| Ok(coordinator.state_sizes()))?;
    let rows = sizes.into_iter().map(|size| {
        // A subscription's plan is not in the catalog.
        let plan = snapshot.catalog.get(size.relation).and_then(|relation| maintained_plan(relation));
        let numbers =
            [size.rows, size.bytes, size.spilled_bytes as usize, size.node].map(|number| Datum::Int(number as i64));
        let operator =
            plan.and_then(|plan| plan.nodes.get(size.node)).map_or(Datum::Null, |node| text(operator_name(&node.op)));
        [name(snapshot, size.relation), operator].into_iter().chain(numbers).collect()
    });
    Ok(rows.collect())
}

fn checkpoints(_: &Snapshot, database: &Database) -> SqlResult<Rows> {
    let finished = database.ask(|coordinator| Ok(coordinator.finished_checkpoints()))?;
    let rows = finished.into_iter().map(|summary| {
        vec![
            Datum::Int(summary.epoch as i64),
            Datum::Int(summary.finished_at),
            Datum::Interval(Interval { micros: summary.duration.as_micros() as i64, ..Default::default() }),
            Datum::Int(summary.bytes_written as i64),
            Datum::Int(summary.total_bytes as i64),
        ]
    });
    Ok(rows.collect())
}

fn operator_name(op: &Op) -> &'static str {
    match op {
        Op::Scan(_) | Op::StepInput(_) => "Scan",
        Op::Values(_) => "Values",
        Op::Project(_) => "Project",
        Op::Filter(_) => "Filter",
        Op::Expand { .. } => "Expand",
        Op::Repeat { .. } => "Repeat",
        Op::Union => "Union",
        Op::Join(_) => "Join",
        Op::Aggregate(_) => "Aggregate",
        Op::TopN(_) => "TopN",
        Op::Window(_) => "Window",
        Op::Sessions(_) => "Sessions",
        Op::Sequence(sequence) => sequence.program.name(),
        Op::AsOfJoin(_) => "AsOfJoin",
        Op::ClockFilter(_) => "ClockFilter",
        Op::Emit(_) => "Emit",
        Op::Recursive(_) => "Recursive",
    }
}

fn name(snapshot: &Snapshot, id: RelationId) -> Datum {
    let name = snapshot.catalog.get(id).map(|relation| relation.name.to_string());
    Datum::Text(name.unwrap_or_else(|| format!("subscription {}", id.0)))
}

/// A rejected record may hold a NUL, which no text value can.
fn text(text: &str) -> Datum {
    Datum::Text(text.replace('\0', "\u{fffd}"))
}
