//! Casts among dates, times, timestamps and intervals.

use arrow::array::ArrayRef;

use super::cannot_cast;
use crate::SqlResult;
use crate::SqlType::{Date, Interval, Time, Timestamp, TimestampTz};
use crate::datetime::{
    date_to_timestamp, from_local, interval_to_time, round_timestamp, time_to_interval, timestamp_to_date,
    timestamp_to_time, to_local,
};
use crate::registry::Args;

pub(super) fn cast(args: &Args) -> SqlResult<ArrayRef> {
    let zone = &args.env.zone;
    match (&args.types[0], args.result) {
        (Date, Timestamp(_)) => args.map1(date_to_timestamp),
        (Date, TimestampTz(_)) => args.map1(|date| from_local(date_to_timestamp(date)?, zone)),
        (Timestamp(_), Date) => args.map1(timestamp_to_date),
        (Timestamp(_), Time) => args.map1(timestamp_to_time),
        (Timestamp(_), TimestampTz(digits)) => {
            args.map1(|local| Ok(round_timestamp(from_local(local, zone)?, *digits)))
        }
        (Timestamp(_), Timestamp(digits)) | (TimestampTz(_), TimestampTz(digits)) => {
            args.map1(|micros| round_timestamp(micros, *digits))
        }
        (TimestampTz(_), Date) => args.map1(|instant| to_local(instant, zone).map(timestamp_to_date)),
        (TimestampTz(_), Time) => args.map1(|instant| to_local(instant, zone).map(timestamp_to_time)),
        (TimestampTz(_), Timestamp(digits)) => {
            args.map1(|instant| Ok(round_timestamp(to_local(instant, zone)?, *digits)))
        }
        (Time, Interval) => args.map1(time_to_interval),
        (Interval, Time) => args.map1(interval_to_time),
        (from, to) => Err(cannot_cast(from, to)),
    }
}
