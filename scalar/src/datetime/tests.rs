use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::calendar::{Civil, IsoWeek};
use super::*;
use crate::Env;

fn printed(format: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    format(&mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn the_calendar_agrees_with_chrono() {
    use chrono::Datelike;
    for days in (-800_000..800_000).step_by(97) {
        let date = chrono::DateTime::from_timestamp(days * 86_400, 0).unwrap().date_naive();
        let (civil, week) = (Civil::from_days(days), IsoWeek::from_days(days));
        assert_eq!((civil.year, civil.month, civil.day), (date.year().into(), date.month().into(), date.day().into()));
        assert_eq!((week.year, week.week), (date.iso_week().year().into(), date.iso_week().week().into()));
        assert_eq!((civil.days(), week.days()), (days, days));
    }
}

#[test]
fn what_is_printed_reads_back() {
    let mut random = StdRng::seed_from_u64(1);
    for zone in ["UTC", "America/St_Johns", "Australia/Lord_Howe", "-3.5"] {
        let env = Env::new(Zone::parse(zone).unwrap(), 0);
        assert_eq!(Zone::parse(&env.zone.to_string()), Ok(env.zone));
        for _ in 0..1000 {
            let instant =
                random.random_range((FIRST_DAY + 1) * DAY..END_OF_TIMESTAMPS - DAY) >> random.random_range(0..16);
            let text = printed(|out| format_timestamptz(instant, &env.zone, out));
            // The leading space keeps the text from the fast path.
            for text in [&format!(" {text}"), &text] {
                assert_eq!(parse_timestamptz(text, &env), Ok(instant), "{text}");
            }
            let interval = Interval { months: random.random(), days: random.random(), micros: random.random() };
            assert_eq!(parse_interval(&printed(|out| format_interval(interval, out))), Ok(interval));
        }
    }
}
