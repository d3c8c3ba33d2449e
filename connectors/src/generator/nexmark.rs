//! The Nexmark auction: of each 50 events, 1 ms apart, one is a new person, three are auctions and the rest are bids.
//!
//! Events refer to people and auctions that came shortly before, and a few of those are much hotter than the rest.

use super::dice::Dice;
use super::events::Value::{self, Number, Text, Time, Word};

const ROUND: u64 = 50;
const AUCTIONS: u64 = 3;
const BIDS: u64 = ROUND - 1 - AUCTIONS;
const FIRST_ID: u64 = 1000;

pub(super) const PERSON: &[&str] =
    &["id", "name", "email_address", "credit_card", "city", "state", "date_time", "extra"];
pub(super) const AUCTION: &[&str] = &[
    "id",
    "item_name",
    "description",
    "initial_bid",
    "reserve",
    "date_time",
    "expires",
    "seller",
    "category",
    "extra",
];
pub(super) const BID: &[&str] = &["auction", "bidder", "price", "channel", "url", "date_time", "extra"];

const PLACES: [(&str, &str); 6] =
    [("Tucson", "AZ"), ("Fresno", "CA"), ("Boise", "ID"), ("Salem", "OR"), ("Spokane", "WA"), ("Casper", "WY")];
const CHANNELS: [&str; 4] = ["Apple", "Google", "Facebook", "Baidu"];

/// An event's seed is its time.
impl Dice {
    /// From a dollar to a million, in cents, with each order of magnitude as likely as the next.
    fn price(&mut self) -> u64 {
        10u64.pow(self.below(6) as u32) * (100 + self.below(900))
    }

    /// One of `count` ids: the hot one of the newest hundred, or else any of the newest `recent`.
    fn id(&mut self, count: u64, recent: u64, hot_percent: u64) -> u64 {
        let is_hot = self.below(100) < hot_percent;
        FIRST_ID + if is_hot { (count - 1) / 100 * 100 } else { count - 1 - self.below(recent.min(count)) }
    }
}

pub(super) fn person(number: u64) -> Vec<Value> {
    let dice = &mut Dice::new(number * ROUND);
    let (city, state) = PLACES[dice.below(PLACES.len() as u64) as usize];
    vec![
        Number(FIRST_ID + number),
        Text(format!("{} {}", dice.word(6), dice.word(8))),
        Text(format!("{}@{}.example", dice.word(8), dice.word(6))),
        Text([(); 4].map(|()| format!("{:04}", dice.below(10_000))).join(" ")),
        Word(city),
        Word(state),
        Time(dice.seed),
        Text(dice.word(100)),
    ]
}

pub(super) fn auction(number: u64) -> Vec<Value> {
    let round = number / AUCTIONS;
    let dice = &mut Dice::new(round * ROUND + 1 + number % AUCTIONS);
    let initial_bid = dice.price();
    vec![
        Number(FIRST_ID + number),
        Text(dice.word(20)),
        Text(dice.word(100)),
        Number(initial_bid),
        Number(initial_bid + dice.price()),
        Time(dice.seed),
        // On average, it stays open until a hundred more have been made.
        Time(dice.seed + 1 + dice.below(2 * 100 * ROUND / AUCTIONS)),
        Number(dice.id(round + 1, 1000, 75)),
        Number(10 + dice.below(5)),
        Text(dice.word(300)),
    ]
}

pub(super) fn bid(number: u64) -> Vec<Value> {
    let round = number / BIDS;
    let dice = &mut Dice::new(round * ROUND + 1 + AUCTIONS + number % BIDS);
    let page = format!("https://auctions.example/{}/{}/{}/item.htm?query=1", dice.word(4), dice.word(4), dice.word(4));
    let (channel, url) = match (CHANNELS.get(dice.below(2 * CHANNELS.len() as u64) as usize), dice.below(10_000)) {
        (Some(name), _) => ((*name).to_owned(), page),
        (None, id) => (format!("channel-{id}"), format!("{page}&channel_id={id}")),
    };
    vec![
        Number(dice.id((round + 1) * AUCTIONS, 100, 50)),
        Number(dice.id(round + 1, 1000, 75)),
        Number(dice.price()),
        Text(channel),
        Text(url),
        Time(dice.seed),
        Text(dice.word(70)),
    ]
}
