//! The log of a made-up DNS resolver.
//!
//! A few regions and domains make most of the traffic. Surges come and go on top of that, and now and then infected
//! machines ask for random names. Addresses and names are from the ranges that are kept for private use and examples.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::dice::Dice;
use super::events::Value::{self, Address, Instant, Number, Text, Word};
use super::timeline::Timeline;

pub(super) const FIELDS: &[&str] = &["id", "ts", "client", "name", "type", "status", "latency_ms"];

/// Region `r`, from 1, has the networks `10.r.0.0/16` and `2001:db8:r::/48`.
const REGIONS: u64 = 40;

/// The most popular first.
const DOMAINS: [&str; 24] = [
    "example.com",
    "videos.example",
    "search.example",
    "example.co.uk",
    "ad-exchange.test",
    "example.org",
    "chat.example",
    "example.net",
    "shop.example",
    "example.co.jp",
    "pixel-tracker.test",
    "news.example",
    "games.example",
    "example.com.br",
    "maps.example",
    "music.example",
    "example.edu",
    "coin-miner.test",
    "weather.example",
    "example.com.au",
    "bank.example",
    "travel.example",
    "free-prizes.test",
    "recipes.example",
];
const BOTNET: &str = "botnet.test";
const HOSTS: [&str; 8] = ["www.", "", "api.", "cdn.", "img.cdn.", "login.", "mail.", "eu.static."];
const TYPES: [&str; 8] = ["A", "A", "A", "AAAA", "AAAA", "HTTPS", "TXT", "MX"];

/// Each is a period, and how far the lag between an event and its record swings, in milliseconds. As the lag changes,
/// records that arrive at a steady pace crowd together or thin out in event time.
const SWELLS: [(u64, u64); 3] = [(1_700, 200), (5_000, 900), (13_000, 1_600)];
/// Each is a length in milliseconds, and the greatest share of the traffic in thousandths.
const SURGES: [(u64, u64); 3] = [(19_000, 120), (31_000, 160), (73_000, 200)];
/// An outbreak takes the last third of each period.
const OUTBREAKS: (u64, u64) = (54_000, 300);
const DISORDER_MS: u64 = 300;
/// One record in so many is held up for as long as `STRAGGLER_MS`.
const STRAGGLERS: u64 = 5_000;
const STRAGGLER_MS: u64 = 8_000;

pub(super) fn query(number: u64, timeline: Timeline) -> Vec<Value> {
    let (dice, arrival) = (&mut Dice::new(number), timeline.time_ms(number));
    let moment = arrival.cast_unsigned();
    let swell: u64 = SWELLS.iter().map(|&(period, reach)| drift(moment, period, reach)).sum();
    let hold_up = if dice.below(STRAGGLERS) == 0 { STRAGGLER_MS } else { DISORDER_MS };
    let lag = swell + dice.below(hold_up);

    let (region, name, status) = match outbreak(moment, dice) {
        Some(region) => (region, format!("{}.{BOTNET}", dice.word(10)), "NXDOMAIN"),
        None => {
            let usual = (skewed(dice, REGIONS), skewed(dice, DOMAINS.len() as u64));
            let (region, domain) = surge(moment, dice).unwrap_or(usual);
            let name = [HOSTS[skewed(dice, HOSTS.len() as u64) as usize], DOMAINS[domain as usize]].concat();
            let status = match dice.below(200) {
                0 => "SERVFAIL",
                1..5 => "NXDOMAIN",
                _ => "NOERROR",
            };
            (region, name, status)
        }
    };
    let is_cached = status == "NOERROR" && dice.below(10) < 8;
    vec![
        Number(number + 1),
        Instant(arrival.wrapping_sub_unsigned(lag)),
        Address(client(region + 1, dice)),
        Text(name),
        Word(TYPES[dice.below(TYPES.len() as u64) as usize]),
        Word(status),
        Number(if is_cached { 1 + skewed(dice, 4) } else { 10 + region + skewed(dice, 200) }),
    ]
}

/// Below `limit`, and the smaller the likelier.
fn skewed(dice: &mut Dice, limit: u64) -> u64 {
    const STEPS: u64 = 1 << 16;
    dice.below(STEPS).pow(2) * limit / STEPS.pow(2)
}

/// Dice that roll the same throughout one period.
fn dice_of_period(moment: u64, period: u64) -> Dice {
    Dice::new((moment / period).wrapping_mul(period) ^ period.rotate_right(20))
}

/// Swings smoothly between 0 and `reach`: up in one period and down in the next, each time by another amount.
fn drift(moment: u64, period: u64, reach: u64) -> u64 {
    let [from, to] = [moment, moment.wrapping_add(period)].map(|moment| {
        let shortfall = dice_of_period(moment, period).below(reach / 2);
        if (moment / period).is_multiple_of(2) { shortfall } else { reach - shortfall }
    });
    let passed = moment % period;
    let eased = passed.pow(2) * (3 * period - 2 * passed) / period.pow(2);
    (from * (period - eased) + to * eased) / period
}

/// Rises from 0 to `peak` and falls again, as `passed` goes from 0 to `length`.
fn hump(passed: u64, length: u64, peak: u64) -> u64 {
    4 * peak * passed * (length - passed) / length.pow(2)
}

/// The region and the domain, if a surge claims this record.
fn surge(moment: u64, dice: &mut Dice) -> Option<(u64, u64)> {
    let mut claims = |&&(length, peak): &&(u64, u64)| dice.below(1000) < hump(moment % length, length, peak);
    let surge = &mut dice_of_period(moment, SURGES.iter().find(&mut claims)?.0);
    let (region, domain) = (surge.below(REGIONS), surge.below(DOMAINS.len() as u64));
    // A third of it is the domain's alone, and a third the region's.
    Some(match dice.below(3) {
        0 => (skewed(dice, REGIONS), domain),
        1 => (region, skewed(dice, DOMAINS.len() as u64)),
        _ => (region, domain),
    })
}

/// The region, if an outbreak claims this record. Each has three.
fn outbreak(moment: u64, dice: &mut Dice) -> Option<u64> {
    let (period, peak) = OUTBREAKS;
    let passed = (moment % period).checked_sub(period * 2 / 3)?;
    let is_claimed = dice.below(1000) < hump(passed, period / 3, peak);
    is_claimed.then(|| (dice_of_period(moment, period).below(REGIONS) + 13 * dice.below(3)) % REGIONS)
}

/// One in a hundred is in no region's network.
fn client(region: u64, dice: &mut Dice) -> IpAddr {
    let [subnet, host] = [dice.below(256) as u8, 1 + dice.below(254) as u8];
    match dice.below(100) {
        0 => Ipv4Addr::new(192, 168, subnet, host).into(),
        1..16 => Ipv6Addr::new(0x2001, 0xdb8, region as u16, subnet.into(), 0, 0, 0, host.into()).into(),
        _ => Ipv4Addr::new(10, region as u8, subnet, host).into(),
    }
}
