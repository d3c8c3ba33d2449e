//! How far each file has been delivered, and the watermark that all of them give.

use std::sync::Arc;
use std::time::Duration;

use millrace_incremental::source::Outlook;

use super::FileSource;
use super::fetch::Cursor;
use super::listing::Stamp;
use crate::{Silence, machine_clock};

/// Without an `idle_timeout`, a file that is read to its end stops holding the watermark back once it has not been
/// modified for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Partition {
    /// Its name in the history: that under which it was first read and, unless it is the first file to have had that
    /// name, a NUL and its generation.
    pub key: String,
    /// Its file's name and stamp, as last seen.
    pub name: Arc<str>,
    pub stamp: Option<Stamp>,
    pub is_gone: bool,
    /// Counts the changes of those.
    pub version: u64,
    /// The number of the first listing that may have held it.
    pub listing: u64,
    /// The machine's clock when it was last seen to have been written to, and when the history last has it read.
    pub last_written: i64,
    pub last_read: i64,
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

pub(super) fn key(name: &str, generation: u64) -> String {
    if generation == 0 { name.to_owned() } else { format!("{name}\0{generation}") }
}

pub(super) fn first_name(key: &str) -> &str {
    key.split_once('\0').map_or(key, |(name, _)| name)
}

impl Partition {
    pub fn first_name(&self) -> &str {
        first_name(&self.key)
    }

    pub fn generation(&self) -> u64 {
        self.key.split_once('\0').and_then(|(_, generation)| generation.parse().ok()).unwrap_or(0)
    }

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
    let now = machine_clock();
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
            None if partition.is_gone => false,
            None => {
                let age = Duration::from_micros(now.saturating_sub(partition.last_written).max(0) as u64);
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
