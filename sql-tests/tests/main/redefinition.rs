//! Statements that were planned before another session changed a view. A held transaction makes the race certain.

use millrace_sql_tests::{Server, Sql, wait_until};
use postgres::{Client, NoTls};

const TABLE: &str = "CREATE TABLE t (k int, secret int); INSERT INTO t VALUES (1, 10), (1, 20)";

fn held(mut client: Client) -> Client {
    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    client
}

#[test]
fn replacing_a_view_does_not_undo_its_renaming() {
    let server = Server::start(1);
    let mut other = server.connect();
    other.run(&format!("{TABLE}; CREATE VIEW v AS SELECT k FROM t"));
    let mut late = held(server.connect());
    other.run("ALTER VIEW v RENAME TO w; CREATE TABLE v (n int)");
    assert_eq!(late.error_code("CREATE OR REPLACE VIEW v AS SELECT 5 AS k"), "40001");
    assert_eq!(other.lines("TABLE w; TABLE v"), ["1", "1"]);
}

#[test]
fn no_dataflow_starts_from_what_a_view_used_to_be() {
    let server = Server::start(1);
    let mut other = server.connect();
    other.run(TABLE);
    for kind in ["VIEW", "MATERIALIZED VIEW"] {
        for statement in ["CREATE MATERIALIZED VIEW m AS", "DECLARE c CURSOR FOR SUBSCRIBE"] {
            other.run(&format!("CREATE {kind} v AS SELECT DISTINCT k FROM t"));
            let mut late = held(server.connect());
            other.run(&format!("CREATE OR REPLACE {kind} v AS SELECT k FROM t"));
            assert_eq!(late.error_code(&format!("{statement} (SELECT DISTINCT k FROM v)")), "40001", "{kind}");
            other.run(&format!("DROP {kind} v"));
        }
    }
}

#[test]
fn a_new_grant_does_not_open_what_a_view_used_to_show() {
    let server = Server::start(1);
    let mut admin = server.connect();
    admin.run(&format!("{TABLE}; CREATE USER ann; CREATE TABLE plain (n int)"));
    admin.run("CREATE TABLE hidden AS TABLE t; GRANT SELECT ON t TO ann");
    for kind in ["VIEW", "MATERIALIZED VIEW"] {
        admin.run(&format!("CREATE {kind} v AS TABLE hidden"));
        let mut ann = held(server.config().user("ann").connect(NoTls).unwrap());
        admin.run("GRANT SELECT ON plain TO ann");
        assert_eq!(ann.lines("SELECT count(*) FROM plain"), ["0"]);
        admin
            .run(&format!("CREATE OR REPLACE {kind} v AS SELECT k, 0 AS secret FROM hidden; GRANT SELECT ON v TO ann"));
        assert_eq!(ann.lines("SELECT count(*) FROM t"), ["2"]);
        assert_eq!(ann.error_code("TABLE v"), "40001", "{kind}");
        assert_eq!(ann.lines("ROLLBACK; TABLE v"), ["1 0", "1 0"]);
        admin.run(&format!("DROP {kind} v"));
    }
}

#[test]
fn a_key_that_state_ttl_forgets_is_no_longer_a_key() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE visits (k int, ts timestamp, WATERMARK FOR ts AS ts);
         CREATE MATERIALIZED VIEW seen AS SELECT DISTINCT k FROM visits;
         CREATE MATERIALIZED VIEW ever AS SELECT DISTINCT k FROM seen",
    );
    let forgetful =
        "CREATE OR REPLACE MATERIALIZED VIEW seen WITH (state_ttl = '1 day') AS SELECT DISTINCT k FROM visits";
    assert_eq!(client.error_code(forgetful), "2BP01");
}

/// The conflict check of a transaction gives up after 100,000 rows, so it shows whether a read scans.
#[test]
fn a_replaced_view_is_read_by_its_new_key() {
    let mut server = Server::start(1);
    let (mut reader, mut writer) = (server.connect(), server.connect());
    writer.run(
        "CREATE TABLE t AS SELECT n AS a, -n AS b FROM generate_series(1, 51000) n; CREATE TABLE notes (n int);
         CREATE MATERIALIZED VIEW v AS SELECT a, min(b) AS b FROM t GROUP BY a; CHECKPOINT;
         CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT min(a) AS a, b FROM t GROUP BY b",
    );
    assert_eq!(reader.lines("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT a FROM v WHERE b = -7"), ["7"]);
    writer.run("INSERT INTO t VALUES (0, 0)");
    reader.run("INSERT INTO notes VALUES (1); COMMIT; CHECKPOINT");
    server.restart(2);
    assert_eq!(server.connect().lines("SELECT count(*), sum(a + b) FROM v"), ["51001 0"]);
}

#[test]
fn the_past_of_a_replaced_view_lacks_its_new_key() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(&format!("{TABLE}; CREATE MATERIALIZED VIEW v AS SELECT k FROM t"));
    let epoch = client.lines("SELECT current_epoch()").concat();
    client.run("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT DISTINCT k FROM t");
    assert_eq!(client.lines(&format!("SELECT k FROM v AS OF {epoch}")), ["1", "1"]);
    assert_eq!(client.lines(&format!("SELECT DISTINCT k FROM v AS OF {epoch}")), ["1"]);
}

#[test]
fn a_write_that_runs_again_is_planned_again_for_a_replaced_view() {
    let server = Server::start(1);
    let (mut slow, mut other) = (server.connect(), server.connect());
    other.run(&format!("{TABLE}; CREATE TABLE notes AS SELECT 0 AS keys, 0 AS edits"));
    other.run("CREATE MATERIALIZED VIEW v AS SELECT DISTINCT k FROM t");
    let writer = std::thread::spawn(move || {
        slow.run("UPDATE notes SET keys = (SELECT count(*) FROM (SELECT DISTINCT k FROM v) d) WHERE pg_sleep(1) = ''");
    });
    let running = "SELECT count(*) FROM pg_stat_activity WHERE starts_with(query, 'UPDATE notes')";
    wait_until("the update runs", || writer.is_finished() || other.lines(running) == ["1"]);
    other.run("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k FROM t");
    other.run("UPDATE notes SET edits = edits + 1");
    writer.join().unwrap();
    assert_eq!(other.lines("TABLE notes"), ["1 1"]);
}

#[test]
fn nothing_is_defined_over_columns_that_a_view_has_lost() {
    let server = Server::start(1);
    let mut other = server.connect();
    other.run(TABLE);
    for statement in [
        "CREATE VIEW w AS SELECT * FROM v",
        "CREATE INDEX ON v (secret)",
        "CREATE FUNCTION f() RETURNS int RETURN (SELECT max(secret) FROM v)",
    ] {
        other.run("CREATE MATERIALIZED VIEW v AS TABLE t");
        let mut late = held(server.connect());
        other.run("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k FROM t");
        assert_eq!(late.error_code(statement), "40001", "{statement}");
        other.run("DROP MATERIALIZED VIEW v");
    }
}

#[test]
fn replacing_a_function_does_not_undo_the_renaming_of_its_schema() {
    let server = Server::start(1);
    let mut other = server.connect();
    other.run(&format!("{TABLE}; CREATE SCHEMA a; CREATE FUNCTION a.f() RETURNS int RETURN 1"));
    let mut late = held(server.connect());
    other.run("ALTER SCHEMA a RENAME TO b; CREATE SCHEMA a");
    assert_eq!(late.error_code("CREATE OR REPLACE FUNCTION a.f() RETURNS int RETURN 2"), "40001");
    assert_eq!(other.lines("SELECT b.f()"), ["1"]);
}
