//! The list of the computed relations.

mod absent;
mod classes;
mod roles;
mod server;
mod sessions;
mod standard;
mod summaries;
mod triggers;
mod typing;

use std::sync::{Arc, LazyLock};

use millrace_incremental::Changes;
use millrace_incremental::plan::RelationId;
use millrace_planner::access::RoleId;
use millrace_planner::catalog::{Definition, Kind, Name, Relation};
use millrace_scalar::{Column, SqlError, SqlResult};

use super::sheet::{self, Fill};
use super::{CATALOG_SCHEMA, INFORMATION_SCHEMA, Viewer};
use crate::database::Snapshot;
use crate::database::catalog::column_types;

/// An OID, a name, and what gives the columns and rows. A table's OID is the one that it has in PostgreSQL.
type Computed = (u32, &'static str, Fill);

/// The relations of `information_schema` are numbered from here.
const FIRST_STANDARD: u32 = 13000;

fn computed() -> impl Iterator<Item = &'static Computed> {
    [classes::ALL, typing::ALL, roles::ALL, server::ALL, sessions::ALL, summaries::ALL, triggers::ALL, standard::ALL]
        .into_iter()
        .flatten()
}

static DEFINITIONS: LazyLock<Vec<Relation>> = LazyLock::new(|| {
    let filled = computed().map(|&(oid, name, fill)| define(oid, name, sheet::columns(fill)));
    let empty =
        absent::ALL.iter().map(|&(oid, name, list)| define(oid, name, list.split(", ").map(sheet::column).collect()));
    filled.chain(empty).collect()
});

fn define(oid: u32, name: &str, columns: Vec<Column>) -> Relation {
    let definition = Definition {
        name: Name::new(if oid < FIRST_STANDARD { CATALOG_SCHEMA } else { INFORMATION_SCHEMA }, name),
        columns,
        kind: Kind::System,
        dependencies: Vec::new(),
        sql: String::new(),
        creator: RoleId::ADMIN,
    };
    Relation { id: RelationId(oid.into()), definition }
}

pub fn definitions() -> impl Iterator<Item = Relation> {
    DEFINITIONS.iter().cloned()
}

/// Computes only the columns that are wanted.
pub fn read(
    relation: &Relation,
    wanted: &[bool],
    snapshot: &Arc<Snapshot>,
    viewer: Option<&Viewer>,
) -> SqlResult<Changes> {
    let viewer = viewer.ok_or_else(|| SqlError::unsupported(format!("{} cannot be read here", relation.name)))?;
    viewer.pin(snapshot);
    Ok(match computed().find(|(oid, ..)| u64::from(*oid) == relation.id.0) {
        Some(&(_, _, fill)) => sheet::contents(fill, viewer, wanted),
        None => Changes::empty(&column_types(relation)),
    })
}
