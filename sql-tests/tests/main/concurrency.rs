//! Writers, new views and subscribers at the same time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::thread;

use millrace_sql_tests::{Server, Sql};
use postgres::Client;

/// Rows without their epoch.
fn fetch(client: &mut Client, count: usize) -> Vec<String> {
    let mut rows = Vec::new();
    while rows.len() < count {
        let fetched = client.try_rows(&format!("FETCH {} feed WITH (timeout = '60s')", count - rows.len())).unwrap();
        assert!(!fetched.is_empty(), "only {rows:?} came");
        rows.extend(fetched.iter().map(|row| row[1..].join(" ")));
    }
    rows
}

#[test]
fn lone_statements_on_one_row_neither_fail_nor_lose_updates() {
    let server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE TABLE counters (id int PRIMARY KEY, n int); INSERT INTO counters VALUES (0, 0)");
    thread::scope(|scope| {
        for mut client in (0..6).map(|_| server.connect()) {
            scope.spawn(move || {
                for id in 1..=15 {
                    client.execute("UPDATE counters SET n = n + 1 WHERE id = $1", &[&0]).unwrap();
                    client.run(&format!(
                        "INSERT INTO counters VALUES ({id}, 1) ON CONFLICT (id) DO UPDATE SET n = counters.n + 1"
                    ));
                }
            });
        }
    });
    assert_eq!(client.lines("SELECT n, count(*) FROM counters GROUP BY n ORDER BY n"), ["6 15", "90 1"]);
}

#[test]
fn a_view_created_amid_writes_misses_none() {
    let server = Server::start(2);
    let mut client = server.connect();
    let mut file = File::create(server.file_root().join("extra.json")).unwrap();
    client.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT id, 1 FROM generate_series(1, 70000) AS id;
         CREATE SOURCE extra (m int, n int) WITH (connector = 'file', path = 'extra.json', format = 'json');
         CREATE MATERIALIZED VIEW narrow AS SELECT sum(m) FROM extra",
    );
    let mut writes = 0;
    thread::scope(|scope| {
        let mut creator = server.connect();
        let query = "SELECT sum(n) FROM (SELECT n FROM t UNION ALL SELECT n FROM extra) AS both_inputs";
        let creation = scope.spawn(move || creator.run(&format!("CREATE MATERIALIZED VIEW total AS {query}")));
        while writes == 0 || !creation.is_finished() {
            writes += 1;
            file.write_all(b"{\"m\": 1, \"n\": 10}\n").unwrap();
            client.run(&format!("UPDATE t SET n = n + 1 WHERE id = {writes}"));
        }
    });
    let expected = format!("{} {writes}", 70000 + 11 * writes);
    assert_eq!(client.lines("WAIT FOR total; SELECT * FROM total, narrow"), [expected]);
}

#[test]
fn a_changelog_is_consolidated_with_retractions_first_and_ends_with_its_relation() {
    let server = Server::start(2);
    let (mut writer, mut subscriber) = (server.connect(), server.connect());
    writer.run("CREATE TABLE t (n int); INSERT INTO t VALUES (5), (5)");
    subscriber.run("BEGIN; DECLARE feed CURSOR FOR SUBSCRIBE (SELECT n * 2 FROM t) WITH (progress = true)");
    assert_eq!(fetch(&mut subscriber, 2), ["2 10", "0 NULL"]);
    writer.run("BEGIN; INSERT INTO t VALUES (9); DELETE FROM t; INSERT INTO t VALUES (1), (5); COMMIT");
    while fetch(&mut subscriber, 1) != ["-1 10"] {}
    assert_eq!(fetch(&mut subscriber, 3), ["1 2", "0 NULL", "0 NULL"]);

    subscriber.run("CLOSE feed; DECLARE feed CURSOR FOR SUBSCRIBE t WITH (snapshot = false)");
    writer.run("INSERT INTO t VALUES (3)");
    writer.run("DROP TABLE t");
    assert_eq!(fetch(&mut subscriber, 1), ["1 3"]);
    assert_eq!(subscriber.error_code("FETCH ALL feed"), "42P01");
}

#[test]
fn a_changelog_adds_up_to_its_view_under_concurrent_writers() {
    let server = Server::start(4);
    let mut subscriber = server.connect();
    subscriber.run("CREATE TABLE t (k int, n int); CREATE MATERIALIZED VIEW v AS SELECT k, sum(n) FROM t GROUP BY k");
    thread::scope(|scope| {
        for mut writer in (0..3).map(|_| server.connect()) {
            scope.spawn(move || (0..30).for_each(|n| writer.run(&format!("INSERT INTO t VALUES ({}, {n})", n % 4))));
        }
        subscriber.run("BEGIN; DECLARE feed CURSOR FOR SUBSCRIBE v");
    });
    let (mut contents, mut last_epoch) = (BTreeMap::<String, i64>::new(), 0);
    for row in std::iter::repeat_with(|| subscriber.try_rows("FETCH ALL feed WITH (timeout = '0s')").unwrap())
        .take_while(|rows| !rows.is_empty())
        .flatten()
    {
        let epoch: u64 = row[0].parse().unwrap();
        assert!(std::mem::replace(&mut last_epoch, epoch) <= epoch);
        *contents.entry(row[2..].join(" ")).or_default() += row[1].parse::<i64>().unwrap();
    }
    contents.retain(|_, weight| *weight != 0);
    let expected = subscriber.lines("SELECT * FROM v").into_iter().map(|row| (row, 1)).collect();
    assert_eq!(contents, expected);
}

#[test]
fn a_subscriber_that_stops_reading_blocks_no_writer_and_is_told() {
    let server = Server::start(1);
    let (mut writer, mut subscriber) = (server.connect(), server.connect());
    writer.run("CREATE TABLE t (n int)");
    subscriber.run("BEGIN; DECLARE feed CURSOR FOR SUBSCRIBE (SELECT repeat('x', n) FROM t)");
    (0..8).for_each(|_| writer.run("INSERT INTO t VALUES (10000000)"));
    let error = (0..8).find_map(|_| subscriber.try_rows("MOVE 1 feed").err()).expect("an error");
    assert_eq!(error.code().unwrap().code(), "72000");
}

#[test]
fn a_cancelled_backfill_leaves_nothing_behind() {
    let server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE TABLE t AS SELECT n FROM generate_series(1, 200000) AS n");
    client.run("SET statement_timeout = 1");
    assert_eq!(client.error_code("CREATE MATERIALIZED VIEW v AS SELECT DISTINCT n FROM t"), "57014");
    let mut client = server.connect();
    assert_eq!(client.error_code("SELECT * FROM v"), "42P01");
    client.run("DROP TABLE t");
}
