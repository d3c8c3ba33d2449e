//! Changelogs that outlast a slow reader, a restart and the clock.

use std::collections::BTreeMap;

use millrace_sql_tests::{Server, Sql};
use postgres::Client;
use rand::prelude::*;

fn epoch(client: &mut Client) -> u64 {
    client.lines("SELECT current_epoch()")[0].parse().unwrap()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn every_past_epoch_can_be_read_and_resumed_from_after_restarts() {
    let mut server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE TABLE t (k int, n int); CREATE MATERIALIZED VIEW v AS SELECT k, sum(n) FROM t GROUP BY k");
    let mut random = StdRng::seed_from_u64(3);
    let mut contents = BTreeMap::new();
    for step in 0..30 {
        let (k, n) = (random.random_range(0..4), random.random_range(0..9));
        client.run(&match step % 3 {
            0 => format!("DELETE FROM t WHERE k = {k}"),
            _ => format!("INSERT INTO t VALUES ({k}, {n}), ({n} % 4, {k})"),
        });
        contents.insert(epoch(&mut client), sorted(client.lines("SELECT * FROM v")));
        if step % 12 == 5 {
            client.run("CHECKPOINT");
        }
    }
    let last = epoch(&mut client);
    let changelog = client.lines("SELECT * FROM changes('v', 0)");
    server.restart(3);
    let mut client = server.connect();
    for (epoch, rows) in contents {
        assert_eq!(sorted(client.lines(&format!("SELECT * FROM v AS OF {epoch}"))), rows);
        let later = changelog.iter().filter(|line| line.split(' ').next().unwrap().parse::<u64>().unwrap() > epoch);
        let resumed = client.lines(&format!("SUBSCRIBE v WITH (snapshot = false) AS OF {epoch} UP TO {last}"));
        assert_eq!(resumed, later.cloned().collect::<Vec<_>>());
    }
}

#[test]
fn a_subscriber_that_stops_reading_still_gets_every_change_or_an_error() {
    let server = Server::start(1);
    let (mut writer, mut kept, mut lost) = (server.connect(), server.connect(), server.connect());
    writer.run(
        "CREATE TABLE t (n int, padding text);
         CREATE MATERIALIZED VIEW brief WITH (history_size = '1MB') AS SELECT * FROM t",
    );
    kept.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t");
    lost.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE brief");
    for n in 0..40 {
        writer.run(&format!("INSERT INTO t VALUES ({n}, repeat('x', 200000))"));
    }
    for n in 0..41 {
        if n == 40 {
            writer.run("INSERT INTO t VALUES (40, '')");
        }
        assert_eq!(kept.query_one("FETCH 1 c", &[]).unwrap().get::<_, i32>("n"), n);
    }
    let error = (0..41).find_map(|n| match lost.query_one("FETCH 1 c", &[]) {
        Ok(row) => {
            assert_eq!(row.get::<_, i32>("n"), n);
            None
        }
        Err(error) => Some(error),
    });
    assert_eq!(error.unwrap().code().unwrap().code(), "72000");
}

#[test]
fn up_to_ends_at_an_epoch_that_changes_something_else() {
    let server = Server::start(1);
    let (mut writer, mut reader) = (server.connect(), server.connect());
    writer.run("CREATE TABLE t (n int); CREATE TABLE other (n int)");
    let start = epoch(&mut writer);
    reader.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t UP TO {}", start + 2));
    for sql in ["INSERT INTO t VALUES (1)", "INSERT INTO other VALUES (2)", "INSERT INTO t VALUES (3)"] {
        writer.run(sql);
    }
    assert_eq!(reader.lines("FETCH ALL c; FETCH ALL c"), [format!("{} 1 1", start + 1)]);
}

#[test]
fn history_expires_by_the_clock_and_the_error_names_the_oldest_epoch() {
    let server = Server::start_with(1, &["--clock", "manual"]);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int) WITH (history = '10 minutes')");
    client.run("INSERT INTO t VALUES (1)");
    let first = epoch(&mut client);
    client.run("ALTER SYSTEM SET CLOCK = '2000-01-01 00:06+00'");
    client.run("INSERT INTO t VALUES (2)");
    assert_eq!(client.lines("SELECT n FROM changes('t', 0)"), ["1", "2"]);
    client.run("ALTER SYSTEM SET CLOCK = '2000-01-01 00:12+00'");
    let error = client.try_rows("SUBSCRIBE t AS OF 0").unwrap_err();
    assert!(error.as_db_error().unwrap().message().ends_with(&format!("the oldest kept is {first}")), "{error:?}");
    assert_eq!(client.lines(&format!("SELECT n FROM changes('t', {first})")), ["2"]);
}
