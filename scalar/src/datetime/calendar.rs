//! Day numbers and the calendar. Years are astronomical: 1 BC is year 0.

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

const DAYS_IN_400_YEARS: i64 = 146_097;
/// Years are counted from March below, which puts the leap day last.
const DAYS_SINCE_MARCH_OF_YEAR_0: i64 = 719_468;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

#[inline]
pub const fn days_from_civil(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    let in_cycle = year.rem_euclid(400);
    let day_in_cycle = in_cycle * 365 + in_cycle / 4 - in_cycle / 100 + (153 * month + 2) / 5 + day - 1;
    year.div_euclid(400) * DAYS_IN_400_YEARS + day_in_cycle - DAYS_SINCE_MARCH_OF_YEAR_0
}

impl Civil {
    #[inline]
    pub fn from_days(days: i64) -> Self {
        let days = days + DAYS_SINCE_MARCH_OF_YEAR_0;
        let in_cycle = days.rem_euclid(DAYS_IN_400_YEARS) as u32;
        let year = (in_cycle - in_cycle / 1460 + in_cycle / 36_524 - in_cycle / 146_096) / 365;
        let in_year = in_cycle - (365 * year + year / 4 - year / 100);
        let month = (5 * in_year + 2) / 153;
        let day = i64::from(in_year - (153 * month + 2) / 5 + 1);
        let (year, month) = (days.div_euclid(DAYS_IN_400_YEARS) * 400 + i64::from(year), i64::from(month));
        if month < 10 { Self { year, month: month + 3, day } } else { Self { year: year + 1, month: month - 9, day } }
    }

    #[inline]
    pub fn days(self) -> i64 {
        days_from_civil(self.year, self.month, self.day)
    }

    #[inline]
    pub fn is_valid(self) -> bool {
        (1..=12).contains(&self.month) && self.day >= 1 && self.day <= days_in_month(self.year, self.month)
    }

    /// The year as people write it, before `BC` or `AD`.
    pub fn year_of_era(self) -> i64 {
        if self.year > 0 { self.year } else { 1 - self.year }
    }
}

/// A time of day, or the time part of an interval, whose fields all have its sign.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub micros: i64,
}

impl Clock {
    #[inline]
    pub fn new(micros: i64) -> Self {
        Self {
            hour: micros / HOUR,
            minute: micros / MINUTE % 60,
            second: micros / SECOND % 60,
            micros: micros % SECOND,
        }
    }
}

#[inline]
pub fn is_leap(year: i64) -> bool {
    year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)
}

#[inline]
pub fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 => 28 + i64::from(is_leap(year)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Sunday is 0.
pub fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// A date in ISO 8601's calendar, whose weeks start on Monday and belong to the year of their Thursday.
#[derive(Clone, Copy, Debug)]
pub struct IsoWeek {
    pub year: i64,
    pub week: i64,
    /// Monday is 1.
    pub day: i64,
}

impl IsoWeek {
    pub fn from_days(days: i64) -> Self {
        let day = weekday(days - 1) + 1;
        let thursday = days - day + 4;
        let year = Civil::from_days(thursday).year;
        Self { year, week: (thursday - days_from_civil(year, 1, 1)) / 7 + 1, day }
    }

    pub fn days(self) -> i64 {
        let in_first_week = days_from_civil(self.year, 1, 4);
        in_first_week - weekday(in_first_week - 1) + (self.week - 1) * 7 + self.day - 1
    }
}

/// The number of the century or millennium that a year is in. There is none numbered 0.
pub fn period_of_year(year: i64, length: i64) -> i64 {
    if year > 0 { (year + length - 1) / length } else { -((length - year) / length) }
}
