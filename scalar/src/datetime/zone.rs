//! Time zones: IANA names, abbreviations and fixed offsets.

use std::fmt;

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{Tz, TzOffset};
use serde::{Deserialize, Serialize};

use super::calendar::{Civil, DAY, SECOND, days_from_civil, is_leap, weekday};
use super::format::format_offset;
use crate::{SqlError, SqlResult, SqlState};

/// Stored as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone(Rule);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rule {
    /// Seconds east of Greenwich.
    Fixed(i32),
    Named(Tz),
}

/// The zone database lists changes of offset up to the year before this one.
const FIRST_UNLISTED_YEAR: i64 = 2100;
const MAX_OFFSET_HOURS: i32 = 167;

/// Minutes east of Greenwich, and the abbreviations that mean it.
const ABBREVIATIONS: &[(i32, &str)] = &[
    (0, "utc gmt z zulu ut uct wet"),
    (60, "cet met mez bst wat west wetdst"),
    (120, "cest mest mesz cetdst eet ist sast"),
    (180, "eest eetdst msk eat idt"),
    (240, "msd mut sct"),
    (210, "irt"),
    (270, "aft"),
    (300, "pkt uzt mvt"),
    (345, "npt"),
    (360, "bdt btt"),
    (390, "mmt"),
    (420, "ict"),
    (480, "awst hkt sgt myt pht cct"),
    (540, "jst kst"),
    (570, "acst"),
    (600, "aest chut pgt"),
    (630, "acdt"),
    (660, "aedt"),
    (720, "nzst nzt fjt"),
    (780, "nzdt"),
    (-120, "brst"),
    (-150, "ndt"),
    (-180, "adt art brt clst uyt"),
    (-210, "nst"),
    (-240, "ast edt bot clt vet"),
    (-300, "est cdt cot pet"),
    (-360, "cst mdt"),
    (-420, "mst pdt"),
    (-480, "pst akdt"),
    (-540, "akst"),
    (-600, "hst"),
];

impl Default for Zone {
    fn default() -> Self {
        Self::fixed(0)
    }
}

impl Zone {
    pub const fn fixed(seconds_east: i32) -> Self {
        Self(Rule::Fixed(seconds_east))
    }

    /// Reads the `TimeZone` setting, where a bare number counts hours east of Greenwich.
    pub fn parse(name: &str) -> SqlResult<Self> {
        match name.parse::<f64>() {
            Ok(hours) if hours.abs() <= f64::from(MAX_OFFSET_HOURS) => Ok(Self::fixed((hours * 3600.0) as i32)),
            _ => Self::named(name).map_or_else(|| Self::parse_argument(name), Ok),
        }
    }

    /// Reads the zone of `AT TIME ZONE`, where abbreviations come first and offsets count west, as in POSIX.
    pub fn parse_argument(name: &str) -> SqlResult<Self> {
        Self::abbreviated(name).or_else(|| Self::named(name)).or_else(|| Self::posix(name)).ok_or_else(|| {
            SqlError::new(SqlState::InvalidParameterValue, format!("time zone \"{name}\" not recognized"))
        })
    }

    fn abbreviated(name: &str) -> Option<Self> {
        let is_listed = |names: &str| names.split(' ').any(|known| known.eq_ignore_ascii_case(name));
        if name.len() > 6 {
            return None;
        }
        ABBREVIATIONS.iter().find(|(_, names)| is_listed(names)).map(|(minutes, _)| Self::fixed(minutes * 60))
    }

    fn named(name: &str) -> Option<Self> {
        Tz::from_str_insensitive(name)
            .ok()
            .map(|tz| if tz == Tz::UTC { Self::default() } else { Self(Rule::Named(tz)) })
    }

    /// `UTC+3`, `<+02>-02` or `-05:30`.
    fn posix(name: &str) -> Option<Self> {
        let offset = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        let sign = if offset.starts_with('-') { 1 } else { -1 };
        let mut parts = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':');
        let mut seconds = 0;
        for ((unit, limit), part) in [(3600, MAX_OFFSET_HOURS), (60, 59), (1, 59)].into_iter().zip(&mut parts) {
            seconds += unit * part.parse::<u8>().ok().map(i32::from).filter(|value| *value <= limit)?;
        }
        parts.next().is_none().then_some(Self::fixed(sign * seconds))
    }

    /// Seconds east of Greenwich at an instant.
    #[inline]
    pub fn offset_at(&self, instant: i64) -> i32 {
        match self.0 {
            Rule::Fixed(offset) => offset,
            Rule::Named(tz) => look_up(tz, instant).fix().local_minus_utc(),
        }
    }

    /// The offset by which to read a wall-clock time. A time that the clocks skipped takes the offset from
    /// before the change; one that they showed twice takes the offset from after it.
    #[inline]
    pub fn offset_for_local(&self, local: i64) -> i32 {
        let before = self.offset_at(local.saturating_sub(DAY));
        let after = self.offset_at(local.saturating_add(DAY));
        if before == after || self.offset_at(local.saturating_sub(i64::from(after) * SECOND)) == after {
            after
        } else {
            before
        }
    }

    /// The latest time that the clocks have shown by an instant. It stands still while they repeat themselves.
    pub fn wall_clock_at(&self, instant: i64) -> i64 {
        let (earlier, offset) = (instant.saturating_sub(DAY), self.offset_at(instant));
        let local = instant.saturating_add(i64::from(offset) * SECOND);
        match self.offset_at(earlier) {
            before if before > offset => {
                local.max(self.change_between(earlier, instant) - 1 + i64::from(before) * SECOND)
            }
            _ => local,
        }
    }

    /// The first instant at which the clocks show `local` or a later time.
    pub fn instant_at_wall_clock(&self, local: i64) -> i64 {
        let offsets = [-DAY, DAY].map(|shift| self.offset_at(local.saturating_add(shift)));
        let instants = offsets.map(|offset| local.saturating_sub(i64::from(offset) * SECOND));
        match (0..2).find(|&side| self.offset_at(instants[side]) == offsets[side]) {
            Some(side) => instants[side],
            None => self.change_between(instants[1], instants[0]),
        }
    }

    /// The first instant after `early` that has another offset, as `late` does.
    fn change_between(&self, mut early: i64, mut late: i64) -> i64 {
        let offset = self.offset_at(early);
        while late - early > 1 {
            let middle = early.midpoint(late);
            *if self.offset_at(middle) == offset { &mut early } else { &mut late } = middle;
        }
        late
    }

    /// What the zone is called at an instant, such as `CEST`.
    pub fn abbreviation_at(&self, instant: i64) -> String {
        match self.0 {
            Rule::Fixed(0) => "UTC".to_owned(),
            Rule::Fixed(offset) => offset_text(offset),
            Rule::Named(tz) => look_up(tz, instant).to_string(),
        }
    }
}

fn look_up(tz: Tz, instant: i64) -> TzOffset {
    let mut instant = instant.max(days_from_civil(1, 1, 1) * DAY);
    if instant >= days_from_civil(FIRST_UNLISTED_YEAR, 1, 1) * DAY {
        // Today's rules go on for ever, so a listed year with the same calendar has the same changes.
        let year = Civil::from_days(instant / DAY).year;
        let new_year = |year| days_from_civil(year, 1, 1);
        let twin = (FIRST_UNLISTED_YEAR - 28..FIRST_UNLISTED_YEAR)
            .find(|&twin| is_leap(twin) == is_leap(year) && weekday(new_year(twin)) == weekday(new_year(year)))
            .expect("28 years hold every calendar");
        instant -= (new_year(year) - new_year(twin)) * DAY;
    }
    let utc = DateTime::from_timestamp(instant.div_euclid(SECOND), 0).expect("the year is between 1 and 2100");
    tz.offset_from_utc_datetime(&utc.naive_utc())
}

fn offset_text(offset: i32) -> String {
    let mut text = Vec::new();
    format_offset(offset, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// The name that `SHOW TimeZone` gives, which [`Zone::parse`] reads back.
impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rule::Fixed(0) => f.write_str("UTC"),
            Rule::Fixed(offset) => write!(f, "<{}>{}", offset_text(offset), offset_text(-offset)),
            Rule::Named(tz) => f.write_str(tz.name()),
        }
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.to_string()
    }
}

impl TryFrom<String> for Zone {
    type Error = SqlError;

    fn try_from(name: String) -> SqlResult<Self> {
        Self::parse(&name)
    }
}
