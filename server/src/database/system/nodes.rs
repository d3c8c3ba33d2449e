//! `millrace.nodes`.

use millrace_scalar::SqlType::{self, Int4, Int8, Text};
use millrace_scalar::{Datum, SqlResult};

use super::{Rows, text};
use crate::cluster::NodeStatus;
use crate::database::{Database, Snapshot};

pub const COLUMNS: [(&str, SqlType); 8] = [
    ("node", Int4),
    ("address", Text),
    ("status", Text),
    ("workers", Int4),
    ("key_groups", Int4),
    ("sent_bytes", Int8),
    ("received_bytes", Int8),
    ("last_heard", SqlType::TimestampTz(None)),
];

pub fn rows(_: &Snapshot, database: &Database) -> SqlResult<Rows> {
    let alone = || vec![NodeStatus::alone(database.pool.workers())];
    let rows = database.cluster.as_ref().map_or_else(alone, |cluster| cluster.nodes()).into_iter().map(|node| {
        vec![
            Datum::Int(node.node as i64),
            node.address.as_deref().map_or(Datum::Null, text),
            text(if node.is_active { "active" } else { "away" }),
            Datum::Int(node.workers as i64),
            Datum::Int(node.key_groups as i64),
            Datum::Int(node.sent_bytes as i64),
            Datum::Int(node.received_bytes as i64),
            node.last_heard.map_or(Datum::Null, Datum::Int),
        ]
    });
    Ok(rows.collect())
}
