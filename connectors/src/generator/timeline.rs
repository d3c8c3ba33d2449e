//! When a generator's records happen.

use millrace_incremental::source::Extent;

/// 2025-01-01 00:00 UTC, in milliseconds.
pub(super) const ORIGIN_MS: i64 = 1_735_689_600_000;

/// Records are evenly spaced. An extent holds its timeline, so that a replay gives its records the same times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Timeline {
    /// When record 0 would have happened, in milliseconds since 1970.
    origin_ms: i64,
    records_per_second: u64,
}

impl Timeline {
    /// The same on every run: a record each millisecond.
    pub const FIXED: Self = Self { origin_ms: ORIGIN_MS, records_per_second: 1000 };

    /// The one on which `record` happens at `time_ms`.
    pub fn through(record: u64, time_ms: i64, records_per_second: u64) -> Self {
        let elapsed = Self { origin_ms: 0, records_per_second }.time_ms(record);
        Self { origin_ms: time_ms.wrapping_sub(elapsed), records_per_second }
    }

    pub fn time_ms(self, record: u64) -> i64 {
        self.origin_ms.wrapping_add((u128::from(record) * 1000 / u128::from(self.records_per_second)) as i64)
    }

    pub fn of(extent: &Extent) -> Self {
        match extent.checksum {
            0 => Self::FIXED,
            records_per_second => Self { origin_ms: extent.fingerprint.cast_signed(), records_per_second },
        }
    }

    /// An extent that holds nothing else.
    pub fn to_extent(self) -> Extent {
        Extent { checksum: self.records_per_second, fingerprint: self.origin_ms.cast_unsigned(), ..Extent::default() }
    }
}
