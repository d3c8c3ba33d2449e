//! What an expression reads besides its row.

use std::sync::Arc;

use crate::Zone;
use crate::system::SystemCatalog;

/// The default is UTC, at the start of 1970.
#[derive(Clone, Debug, Default)]
pub struct Env {
    pub zone: Zone,
    /// Microseconds since 1970-01-01 00:00 UTC.
    pub now: i64,
    /// Only a session's statements have one.
    pub catalog: Option<Arc<dyn SystemCatalog>>,
}

impl Env {
    pub fn new(zone: Zone, now: i64) -> Self {
        Self { zone, now, catalog: None }
    }

    pub fn in_zone(&self, zone: Zone) -> Self {
        Self { zone, ..self.clone() }
    }
}
