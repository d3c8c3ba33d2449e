//! From a topic through a join and a window to a topic, while the server is killed and the brokers come and go.

use std::collections::BTreeMap;

use millrace_sql_tests::{Server, Sql, wait_until};

use super::cluster::{Cluster, Record};

const MINUTES: i64 = 12;
const PARTITIONS: i32 = 3;

fn check(sink_options: &str) {
    let (cluster, mut server) = (Cluster::start(), Server::start_with(2, &["--checkpoint-interval", "700ms"]));
    let (input, output, mut client) =
        (cluster.topic("orders", PARTITIONS), cluster.topic("totals", 4), server.connect());
    let with = input.with("format = 'json'");
    client.run(&format!("CREATE SOURCE orders (shop int, cents int, ts timestamp METADATA FROM 'timestamp', WATERMARK FOR ts AS ts) {with}"));
    client.run("CREATE TABLE shops (id int, name text) WITH (append_only = true)");
    client.run("INSERT INTO shops SELECT n, 'shop' || n FROM generate_series(0, 19) n");
    client.run(&format!(
        "CREATE SINK totals {} AS SELECT extract(minute FROM window_start)::int AS minute, name, sum(cents) AS cents, window_end
         FROM TUMBLE(orders, ts, INTERVAL '1 minute') JOIN shops FOR SYSTEM_TIME AS OF proctime() ON id = shop
         GROUP BY window_start, window_end, name EMIT AFTER WATERMARK",
        output.sink(&format!("format = 'csv', envelope = 'upsert', key = 'minute, name', {sink_options}"))
    ));

    let mut totals = BTreeMap::new();
    for minute in 0..=MINUTES {
        input.send((0..300).map(|n| {
            let (shop, cents) = (n * 7 % 20, n + minute);
            *totals.entry((minute, shop)).or_insert(0) += cents;
            let record = Record::new(n as i32 % PARTITIONS, format!("{{\"shop\": {shop}, \"cents\": {cents}}}"));
            record.at(1_704_067_200_000 + minute * 60_000 + n * 100)
        }));
        let read = format!("SELECT rows_read >= {} FROM millrace.sources", 300 * (minute + 1));
        match minute % 6 {
            // The sink may be anywhere in writing the window that has just closed.
            1 => wait_until("the records are read", || client.lines(&read) == ["t"]),
            2 => client.run("WAIT FOR totals"),
            3 => {
                wait_until("the records are read", || client.lines(&read) == ["t"]);
                cluster.set_up(false);
                let status = "SELECT status FROM millrace.sources";
                wait_until("the outage shows", || cluster.mock.is_none() || client.lines(status) == ["retrying"]);
                cluster.set_up(true);
                continue;
            }
            4 => {}
            _ => continue,
        }
        server.restart(1 + minute as usize % 3);
        client = server.connect();
    }
    client.run("WAIT FOR totals");

    let closed = totals.iter().filter(|((minute, _), _)| *minute < MINUTES);
    let mut expected: Vec<_> = closed
        .map(|((minute, shop), cents)| format!("{minute},shop{shop},{cents},2024-01-01 00:{:02}:00", minute + 1))
        .collect();
    let mut written: Vec<_> =
        output.records().into_iter().map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect();
    expected.sort();
    written.sort();
    assert_eq!(written, expected);
}

#[test]
fn each_result_is_written_once_with_transactions() {
    check("commit_interval = '50 milliseconds'");
}

#[test]
fn each_result_is_written_once_without_transactions() {
    check("transactions = false");
}
