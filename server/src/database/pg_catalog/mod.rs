//! `pg_catalog` and `information_schema`: PostgreSQL's description of a database, computed from ours when it is read.

mod directory;
mod facts;
mod functions;
mod names;
mod relations;
mod routines;
mod sheet;
mod types;
mod viewer;

pub use relations::{definitions, read};
pub use viewer::{Holdings, SessionLink, Setting, Settings, Viewer};

pub const CATALOG_SCHEMA: &str = "pg_catalog";
pub const INFORMATION_SCHEMA: &str = "information_schema";

/// The OIDs that PostgreSQL gives to these.
mod oids {
    pub const DATABASE: u32 = 5;
    pub const CATALOG_SCHEMA: u32 = 11;
    pub const PUBLIC_SCHEMA: u32 = 2200;
    pub const HEAP: u32 = 2;
    pub const BTREE: u32 = 403;
    pub const DEFAULT_COLLATION: u32 = 100;
    pub const DEFAULT_TABLESPACE: u32 = 1663;
    pub const PG_ATTRDEF: u32 = 2604;
    pub const PG_CLASS: u32 = 1259;
    pub const PG_CONSTRAINT: u32 = 2606;
    pub const PG_NAMESPACE: u32 = 2615;
    pub const PG_PROC: u32 = 1255;
    pub const PG_REWRITE: u32 = 2618;
    /// From here on, system relations are views.
    pub const FIRST_VIEW: u32 = 12000;
    pub const PG_CURSORS: u32 = 12012;
    pub const PG_PREPARED_STATEMENTS: u32 = 12013;
}
