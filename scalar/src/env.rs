//! What an expression reads besides its row.

use crate::Zone;

/// The default is UTC, at the start of 1970.
#[derive(Clone, Debug, Default)]
pub struct Env {
    pub zone: Zone,
    /// Microseconds since 1970-01-01 00:00 UTC.
    pub now: i64,
}

impl Env {
    pub fn new(zone: Zone, now: i64) -> Self {
        Self { zone, now }
    }
}
