//! The watermark of a source whose records come in one order.

use crate::Silence;
use crate::schema::Schema;

pub(crate) struct SolePartition {
    pub watermark: Option<i64>,
    idle_timeout: Option<i64>,
    silence: Option<Silence>,
}

impl SolePartition {
    pub fn new(schema: &Schema, watermark: Option<i64>) -> Self {
        Self { watermark, idle_timeout: schema.idle_timeout, silence: None }
    }

    /// Ends a `read`. After the `idle_timeout` without activity, the watermark moves on with the clock.
    pub fn settle(&mut self, clock: i64, is_active: bool) {
        let Some((watermark, timeout)) = self.watermark.zip(self.idle_timeout) else { return };
        let silence = self.silence.filter(|_| !is_active).unwrap_or(Silence { since: clock, watermark, timeout });
        (self.watermark, self.silence) = (Some(silence.watermark_at(clock)), Some(silence));
    }

    pub fn alarm_after(&self, clock: i64) -> Option<i64> {
        self.silence.map(|silence| silence.alarm_after(clock))
    }
}
