//! The catalog as one statement of one session sees it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use millrace_incremental::plan::RelationId;
use millrace_planner::access::{Access, RoleId};
use millrace_scalar::system::{CatalogFunction, ObjectKind, SystemCatalog};
use millrace_scalar::{Datum, SqlResult};
use parking_lot::Mutex;

use super::directory::Directory;
use super::{functions, oids};
use crate::database::{Database, Interrupt, Snapshot};

/// A session's settings.
pub trait Settings: Send + Sync {
    fn search_path(&self) -> &[String];
    fn list(&self) -> Vec<Setting>;
    fn value(&self, name: &str) -> SqlResult<String>;
    /// What `SHOW` would print once the setting has this value, or with none, its default.
    fn check(&self, name: &str, value: Option<&str>) -> SqlResult<String>;
}

pub struct Setting {
    pub name: &'static str,
    pub value: String,
    pub default: String,
    pub unit: Option<&'static str>,
    pub description: &'static str,
    /// `bool`, `enum`, `integer` or `string`.
    pub kind: &'static str,
    pub choices: Option<&'static [&'static str]>,
    pub is_read_only: bool,
}

/// A call of `set_config`, which the session applies as the statement ends.
pub struct SettingChange {
    pub name: String,
    pub value: Option<String>,
    pub is_local: bool,
}

/// A session's cursors and prepared statements.
#[derive(Default)]
pub struct Holdings {
    /// Each name, with whether the cursor outlives its transaction.
    pub cursors: Vec<(String, bool)>,
    /// Each name, with the text and the OIDs of the parameters' types.
    pub statements: Vec<(String, String, Vec<u32>)>,
}

impl Holdings {
    pub fn are_listed_by(relation: RelationId) -> bool {
        [oids::PG_CURSORS, oids::PG_PREPARED_STATEMENTS].map(u64::from).contains(&relation.0)
    }
}

/// What a session shares with all its statements.
pub struct SessionLink {
    pub(super) database: Database,
    database_name: String,
    pub(super) process_id: i32,
    pub(super) interrupt: Interrupt,
    pub(super) setting_changes: Mutex<Vec<SettingChange>>,
    pub(super) holdings: Mutex<Holdings>,
}

impl SessionLink {
    pub fn new(database: Database, database_name: String, process_id: i32, interrupt: Interrupt) -> Arc<Self> {
        Arc::new(Self {
            database,
            database_name,
            process_id,
            interrupt,
            setting_changes: Mutex::default(),
            holdings: Mutex::default(),
        })
    }

    pub fn hold(&self, holdings: Holdings) {
        *self.holdings.lock() = holdings;
    }

    pub fn take_setting_changes(&self) -> Vec<SettingChange> {
        std::mem::take(&mut self.setting_changes.lock())
    }
}

/// Costs next to nothing until the catalog is read.
pub struct Viewer {
    pub(super) session: Arc<SessionLink>,
    pub(in crate::database) role: RoleId,
    pub(super) settings: Arc<dyn Settings>,
    directory: OnceLock<Box<Directory>>,
}

impl Viewer {
    pub fn new(session: Arc<SessionLink>, role: RoleId, settings: Arc<dyn Settings>) -> Self {
        Self { session, role, settings, directory: OnceLock::new() }
    }

    pub(super) fn database_name(&self) -> &str {
        &self.session.database_name
    }

    /// Makes this the catalog that the statement sees, unless it has read one already.
    pub(super) fn pin(&self, snapshot: &Arc<Snapshot>) -> &Directory {
        self.directory.get_or_init(|| Box::new(Directory::new(snapshot)))
    }

    pub(super) fn directory(&self) -> &Directory {
        self.directory.get_or_init(|| Box::new(Directory::new(&self.session.database.snapshot())))
    }

    pub(super) fn access(&self) -> &Access {
        &self.directory().catalog().access
    }
}

impl fmt::Debug for Viewer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Viewer").field("role", &self.role).finish_non_exhaustive()
    }
}

impl SystemCatalog for Viewer {
    fn functions(&self, name: &str) -> &'static [CatalogFunction] {
        functions::overloads(name)
    }

    fn call(&self, function: &CatalogFunction, args: &[Datum]) -> SqlResult<Datum> {
        self.session.interrupt.check().and_then(|()| functions::call(function, self, args))
    }

    fn find_object(&self, kind: ObjectKind, name: &str) -> SqlResult<u32> {
        self.find(kind, name)
    }

    fn object_name(&self, kind: ObjectKind, oid: u32) -> Option<String> {
        self.name_of(kind, oid)
    }
}
