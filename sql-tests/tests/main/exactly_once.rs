//! Bank transfers, a subscriber, and a growing file that flows through a window and a join into a
//! file sink, while the server is killed again and again. `MILLRACE_KILLS` says how often.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use millrace_sql_tests::{Row, Server, Sql, describe_error, wait_until};
use postgres::error::SqlState;
use postgres::{Client, Error};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::file_sink;

const ACCOUNTS: u64 = 8;
const WINDOW_SECONDS: u64 = 10;

pub const SCHEMA: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance int);
    CREATE TABLE transfers (id bigint PRIMARY KEY, payer int, payee int, amount int);
    CREATE TABLE shops (id int PRIMARY KEY, name text);
    INSERT INTO accounts SELECT n, 100 FROM generate_series(0, 7) n;
    INSERT INTO shops SELECT n, 'shop' || n FROM generate_series(0, 2) n;
    CREATE SOURCE sales (shop int, amount int, ts timestamp, WATERMARK FOR ts AS ts)
      WITH (connector = 'file', path = 'sales.json', format = 'json');
    CREATE MATERIALIZED VIEW money AS SELECT sum(balance) FROM accounts;
    CREATE MATERIALIZED VIEW paid AS SELECT payer, count(*) AS times, sum(amount) FROM transfers GROUP BY payer;
    CREATE MATERIALIZED VIEW closed AS SELECT shop, window_start, sum(amount) AS total
      FROM TUMBLE(sales, ts, INTERVAL '10 seconds') GROUP BY shop, window_start, window_end EMIT AFTER WATERMARK;
    CREATE MATERIALIZED VIEW takings AS SELECT name, extract(epoch FROM window_start)::int AS second, total
      FROM closed JOIN shops ON id = shop;
    CREATE SINK out FROM takings WITH (connector = 'file', path = 'out', format = 'csv', header = false,
      envelope = 'retract', roll_interval = '30 milliseconds')";

/// Runs `step` until the server goes away. Any other error fails the test.
fn until_killed(mut step: impl FnMut() -> Result<(), Error>) {
    let error = std::iter::repeat_with(&mut step).find_map(Result::err).expect("it never ends otherwise");
    assert!(error.code().is_none(), "{}", describe_error(&error));
}

/// Computes the new balances in the client, which only a serializable transaction makes safe.
/// Says whether it committed.
fn transfer(client: &mut Client, id: u64, rng: &mut SmallRng) -> Result<bool, Error> {
    let (payer, amount) = (rng.random_range(0..ACCOUNTS), rng.random_range(1..9));
    let payee = (payer + rng.random_range(1..ACCOUNTS)) % ACCOUNTS;
    client.try_rows("BEGIN ISOLATION LEVEL SERIALIZABLE")?;
    for (account, change) in [(payer, -amount), (payee, amount)] {
        let balance = client.try_rows(&format!("SELECT balance FROM accounts WHERE id = {account}"))?;
        let balance = balance[0][0].parse::<i32>().unwrap() + change;
        client.try_rows(&format!("UPDATE accounts SET balance = {balance} WHERE id = {account}"))?;
    }
    match client.try_rows(&format!("INSERT INTO transfers VALUES ({id}, {payer}, {payee}, {amount}); COMMIT")) {
        Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => Ok(false),
        result => result.map(|_| true),
    }
}

/// A copy of `paid`, to which only whole epochs are applied.
#[derive(Default)]
pub struct Subscriber {
    applied: Option<u64>,
    pub contents: BTreeMap<String, i64>,
}

impl Subscriber {
    /// Follows the changelog, until the server goes away or `last` is applied.
    pub fn follow(&mut self, client: &mut Client, last: Option<u64>) -> Result<(), Error> {
        let start = self.applied.map_or(") ".to_owned(), |epoch| format!(", snapshot = false) AS OF {epoch}"));
        client.try_rows(&format!("BEGIN; DECLARE feed CURSOR FOR SUBSCRIBE paid WITH (progress = true{start}"))?;
        let mut pending: Vec<Row> = Vec::new();
        while last.is_none() || self.applied < last {
            for row in client.try_rows("FETCH ALL feed")? {
                let epoch = row[0].parse().unwrap();
                if row[1] != "0" {
                    assert!(Some(epoch) > self.applied, "epoch {epoch} came again");
                    pending.push(row);
                    continue;
                }
                for change in pending.drain(..) {
                    *self.contents.entry(change[2..].join(" ")).or_default() += change[1].parse::<i64>().unwrap();
                }
                self.contents.retain(|_, weight| *weight != 0);
                assert!(self.contents.values().all(|&weight| weight == 1), "a gap or a repeat: {:?}", self.contents);
                assert!(Some(epoch) >= self.applied, "progress went back to {epoch}");
                self.applied = Some(epoch);
            }
        }
        Ok(())
    }
}

/// The source's file, a sale each second, and what the views must make of it.
pub struct Sales {
    file: File,
    second: u64,
    totals: BTreeMap<(u64, u64), u64>,
}

impl Sales {
    pub fn new(file: File) -> Self {
        Self { file, second: 0, totals: BTreeMap::new() }
    }

    pub fn add(&mut self, rng: &mut SmallRng) {
        let (shop, amount, second) = (rng.random_range(0..3), rng.random_range(1..100), self.second);
        let (day, hour, minute) = (1 + second / 86400, second / 3600 % 24, second / 60 % 60);
        let time = format!("1970-01-{day} {hour}:{minute}:{}", second % 60);
        let line = format!("{{\"shop\": {shop}, \"amount\": {amount}, \"ts\": \"{time}\"}}\n");
        // In two pieces, so that the reader meets unfinished lines.
        let (head, tail) = line.split_at(rng.random_range(0..line.len()));
        [head, tail].iter().for_each(|piece| self.file.write_all(piece.as_bytes()).unwrap());
        *self.totals.entry((shop, second - second % WINDOW_SECONDS)).or_default() += amount;
        self.second += 1;
    }

    pub fn closed_windows(&self) -> Vec<String> {
        let closed = self.totals.iter().filter(|((_, start), _)| start + WINDOW_SECONDS < self.second);
        sorted(closed.map(|((shop, start), total)| format!("1,shop{shop},{start},{total}")).collect())
    }
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn nothing_is_lost_or_repeated_under_sigkill() {
    let kills: u64 = env::var("MILLRACE_KILLS").map_or(5, |kills| kills.parse().unwrap());
    let rng = &mut SmallRng::seed_from_u64(kills);
    let mut server = Server::start_with(2, &["--checkpoint-interval", "100ms"]);
    let mut sales = Sales::new(File::create(server.file_root().join("sales.json")).unwrap());
    SCHEMA.split(';').for_each(|statement| server.connect().run(statement));
    let (mut subscriber, mut acknowledged) = (Subscriber::default(), Vec::new());
    for round in 0..kills {
        let (commits, goal) = (&AtomicUsize::new(0), rng.random_range(1..30));
        let [mut reader, mut feed] = [(); 2].map(|()| server.connect());
        thread::scope(|scope| {
            let writers = [1, 2, 3].map(|writer| {
                let (mut client, mut id) = (server.connect(), (round * 3 + writer) * 1_000_000);
                scope.spawn(move || {
                    let (mut rng, mut committed) = (SmallRng::seed_from_u64(id), Vec::new());
                    until_killed(|| {
                        id += 1;
                        if transfer(&mut client, id, &mut rng)? {
                            committed.push(id.to_string());
                            commits.fetch_add(1, Ordering::Relaxed);
                        }
                        Ok(())
                    });
                    committed
                })
            });
            scope.spawn(|| until_killed(|| subscriber.follow(&mut feed, None)));
            scope.spawn(|| {
                until_killed(|| {
                    let money = reader.try_rows("SELECT * FROM money, (SELECT sum(balance) FROM accounts) direct")?;
                    assert_eq!(money, [["800", "800"]]);
                    Ok(())
                })
            });
            while commits.load(Ordering::Relaxed) < goal && !writers.iter().any(|writer| writer.is_finished()) {
                let seen = commits.load(Ordering::Relaxed);
                (0..rng.random_range(1..20)).for_each(|_| sales.add(rng));
                wait_until("a transfer commits", || commits.load(Ordering::Relaxed) > seen || writers[0].is_finished());
            }
            server.kill();
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
        (0..rng.random_range(0..20)).for_each(|_| sales.add(rng));
        server.restart(rng.random_range(1..=4));
    }

    let mut client = server.connect();
    client.run("WAIT FOR out");
    let changelog = "SELECT concat_ws(',', _diff, name, second, total) FROM changes('takings', 0)";
    assert_eq!(sorted(client.lines(changelog)), sales.closed_windows());
    let written = file_sink::lines(&server, "out").into_iter().map(|line| line.split_once(',').unwrap().1.to_owned());
    assert_eq!(sorted(written.collect()), sales.closed_windows());
    let stored = sorted(client.lines("SELECT id FROM transfers"));
    assert!(acknowledged.iter().all(|id| stored.binary_search(id).is_ok()), "an acknowledged transfer is lost");
    let unexplained = "SELECT id FROM accounts a WHERE balance <> 100
        + (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payee = a.id)
        - (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payer = a.id)";
    assert_eq!(client.lines(unexplained), [""; 0]);
    let paid = sorted(client.lines("SELECT payer, count(*), sum(amount) FROM transfers GROUP BY payer"));
    let last = client.lines("SELECT current_epoch()")[0].parse().ok();
    subscriber.follow(&mut client, last).unwrap();
    assert_eq!(subscriber.contents.into_keys().collect::<Vec<_>>(), paid);
}
