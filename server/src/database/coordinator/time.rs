//! Moving the clock and the watermarks of tables.

use std::time::{Duration, Instant};

use millrace_incremental::plan::RelationId;
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::Coordinator;
use crate::database::Clock;
use crate::database::record::{Record, TableRecord};

/// Alarms that are closer together than this share an epoch, and so an fsync.
const ALARM_STEP: Duration = Duration::from_millis(10);
/// The machine's clock may be set forward, so a distant alarm is looked at this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Coordinator {
    pub fn set_clock(&mut self, time: i64) -> SqlResult<()> {
        if self.clock != Clock::Manual {
            return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, "the clock is the machine's")
                .hint("Start the server with --clock manual."));
        }
        if time < self.head.clock || time == i64::MAX {
            let now = text::format_datum(&Datum::Int(self.head.clock), &SqlType::TimestampTz(None), &Env::default());
            return Err(SqlError::new(
                SqlState::InvalidParameterValue,
                "the clock moves only forward, to a finite time",
            )
            .detail(format!("It stands at {}.", now.unwrap_or_default())));
        }
        let times = self.open_epoch_at(time, Record::default(), &[])?;
        self.step(Vec::new(), times);
        // The watermarks of idle tables and sources move with the clock.
        self.run_epoch(Vec::new());
        Ok(())
    }

    pub fn advance_watermark(&mut self, table: RelationId, time: i64) -> SqlResult<()> {
        let state = self.head.table(table)?;
        if state.watermark >= Some(time) {
            return Ok(());
        }
        let serials = state.serials.clone();
        let write =
            TableRecord { table, row_bytes: 0, watermark: Some(time), serials, rejected: Vec::new(), rows_rejected: 0 };
        let times = self.open_epoch_at(self.head.clock, Record { tables: vec![write], ..Record::default() }, &[])?;
        self.step(Vec::new(), times);
        Ok(())
    }

    /// Brings the clock as far up to date as it can go without an epoch having to fire something.
    pub(super) fn refresh_clock(&mut self) {
        let limit = self.engine.next_alarm().map_or(i64::MAX, |alarm| alarm.saturating_sub(1));
        self.head.clock = self.clock.read(self.head.clock).min(limit).max(self.head.clock);
    }

    /// When the machine's clock gives a dataflow something to do.
    pub(super) fn alarm_due(&self) -> Option<Instant> {
        let alarm = self.engine.next_alarm().filter(|_| self.clock == Clock::System)?;
        let wait = alarm.saturating_sub(self.clock.read(self.head.clock)).max(0);
        Some(Instant::now() + Duration::from_micros(wait as u64).clamp(ALARM_STEP, LONGEST_SLEEP))
    }
}
