//! How far each file has been delivered, and the watermark that all of them give.

use std::sync::Arc;
use std::time::Duration;

use millrace_incremental::source::Outlook;

use super::FileSource;
use super::fetch::Cursor;
use super::listing::Stamp;
use crate::Silence;

/// Without an `idle_timeout`, a file that is read to its end stops holding the watermark back once it has not been
/// modified for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Partition {
    pub name: Arc<str>,
    /// As last seen; `None` once the file has gone.
    pub stamp: Option<Stamp>,
    pub len: u64,
    /// Counts the changes of `stamp`.
    pub version: u64,
    /// The epoch's clock when it last gave records, or was first seen.
    pub heard: Option<i64>,
    pub delivered: Delivered,
}

#[derive(Default)]
pub(super) struct Delivered {
    pub cursor: Cursor,
    pub lines: u64,
    pub watermark: Option<i64>,
    pub version: u64,
    pub is_exhausted: bool,
}

impl Partition {
    pub fn is_caught_up(&self) -> bool {
        self.delivered.is_exhausted && self.delivered.version == self.version
    }
}

/// The least watermark of the files that may still have something to say, or else the greatest of all; and what
/// holds it back, and until when.
pub(super) fn assess(source: &FileSource, partitions: &mut [Partition], clock: i64) -> (Option<i64>, Outlook) {
    let mut outlook = Outlook { has_backlog: !partitions.iter().all(Partition::is_caught_up), ..Outlook::default() };
    if source.schema.event_time.is_none() {
        return (None, outlook);
    }
    let (mut laggard, mut last_heard): (Option<&Partition>, _) = (None, i64::MIN);
    for partition in partitions.iter_mut() {
        let heard = *partition.heard.get_or_insert(clock);
        last_heard = last_heard.max(heard);
        let is_active = match source.schema.idle_timeout {
            _ if !partition.is_caught_up() => true,
            _ if !source.follow => false,
            Some(timeout) => {
                let silent_at = Some(heard.saturating_add(timeout)).filter(|&silent_at| silent_at > clock);
                outlook.alarm = outlook.alarm.into_iter().chain(silent_at).min();
                silent_at.is_some()
            }
            None => {
                let age = partition.stamp.map_or(QUIET_PERIOD, |stamp| stamp.modified.elapsed().unwrap_or_default());
                let wait = Some(QUIET_PERIOD.saturating_sub(age)).filter(|wait| !wait.is_zero());
                outlook.wait = outlook.wait.into_iter().chain(wait).min();
                wait.is_some()
            }
        };
        if is_active && laggard.is_none_or(|laggard| partition.delivered.watermark < laggard.delivered.watermark) {
            laggard = Some(partition);
        }
    }
    if let Some(laggard) = laggard {
        return (laggard.delivered.watermark, Outlook { laggard: Some(laggard.name.to_string()), ..outlook });
    }
    let greatest = partitions.iter().filter_map(|partition| partition.delivered.watermark).max();
    let Some((watermark, timeout)) = greatest.zip(source.schema.idle_timeout) else { return (greatest, outlook) };
    let silence = Silence { since: last_heard, watermark, timeout };
    (Some(silence.watermark_at(clock)), Outlook { alarm: Some(silence.alarm_after(clock)), ..outlook })
}
