//! Restarting from checkpoints and savepoints.

use std::fs;

use millrace_sql_tests::{Server, Sql, wait_until};

#[test]
fn timers_lookups_and_open_windows_survive_with_or_without_a_checkpoint() {
    for checkpoint in ["CHECKPOINT", "SELECT 1"] {
        let mut server = Server::start_with(2, &["--clock", "manual", "--checkpoint-interval", "1h"]);
        let mut client = server.connect();
        for statement in [
            "CREATE TABLE hosts (id int PRIMARY KEY, city text); INSERT INTO hosts VALUES (1, 'Oslo')",
            "CREATE TABLE hits (host int, ts timestamp, WATERMARK FOR ts)",
            "INSERT INTO hits VALUES (1, '2024-01-01 12:00:10')",
            "CREATE MATERIALIZED VIEW located AS
             SELECT city FROM hits JOIN hosts FOR SYSTEM_TIME AS OF proctime() AS h ON h.id = hits.host",
            "CREATE MATERIALIZED VIEW closed AS SELECT window_end, count(*) FROM TUMBLE(hits, ts, INTERVAL '1 minute')
             GROUP BY window_start, window_end EMIT AFTER WATERMARK",
            "CREATE MATERIALIZED VIEW delayed AS
             SELECT host, count(*) FROM hits GROUP BY host EMIT AFTER DELAY INTERVAL '1 minute'",
            "ALTER SYSTEM SET CLOCK = '2000-01-01 00:00:30+00'",
            checkpoint,
            "UPDATE hosts SET city = 'Lima'",
            "INSERT INTO hits VALUES (1, '2024-01-01 12:00:20')",
        ] {
            client.run(statement);
        }
        let epoch = client.lines("SELECT current_epoch()");
        server.restart(3);
        let mut client = server.connect();
        assert_eq!(client.lines("SELECT current_epoch()"), epoch);
        assert_eq!(client.lines("SELECT * FROM located ORDER BY 1"), ["Lima", "Oslo"]);
        assert_eq!(client.lines("SELECT (SELECT count(*) FROM closed), count(*) FROM delayed"), ["0 0"]);
        assert_eq!(client.error_code("ALTER SYSTEM SET CLOCK = '2000-01-01 00:00:29+00'"), "22023");
        client.run("ALTER SYSTEM SET CLOCK = '2000-01-01 00:01:00+00'");
        client.run("ALTER TABLE hits ADVANCE WATERMARK TO '2024-01-01 12:01:00'");
        assert_eq!(client.lines("SELECT * FROM closed, delayed"), ["2024-01-01 12:01:00 2 1 2"]);
    }
}

#[test]
fn a_delayed_view_that_was_replaced_has_its_rows_after_a_restart() {
    let mut server = Server::start_with(2, &["--clock", "manual", "--checkpoint-interval", "1h"]);
    let view = "MATERIALIZED VIEW delayed AS SELECT sum(n) FROM t EMIT AFTER DELAY INTERVAL '1 minute'";
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    client.run(&format!("CREATE {view}; CREATE OR REPLACE {view}"));
    client.run("INSERT INTO t VALUES (2)");
    let changes = client.lines("SELECT * FROM changes('delayed', 0)");
    server.restart(3);
    let mut client = server.connect();
    assert_eq!(client.lines("TABLE delayed"), ["1"]);
    assert_eq!(client.lines("SELECT * FROM changes('delayed', 0)"), changes);
}

#[test]
fn the_machines_clock_fires_timers_and_checkpoints_unasked() {
    let server = Server::start_with(1, &["--checkpoint-interval", "50ms"]);
    let mut client = server.connect();
    client.run("CREATE TABLE t (ts timestamptz); CREATE MATERIALIZED VIEW due AS SELECT 1 FROM t WHERE ts <= now()");
    client.run("INSERT INTO t VALUES (now() + INTERVAL '200 milliseconds')");
    wait_until("the row is due", || client.lines("SELECT * FROM due") == ["1"]);
    let covered = "SELECT max(epoch) = current_epoch() FROM millrace.checkpoints";
    wait_until("a checkpoint covers it", || client.lines(covered) == ["t"]);
    assert!(!server.data_dir().join("00000001.log").exists());
    assert_eq!(client.error_code("ALTER SYSTEM SET CLOCK = '2100-01-01'"), "55000");
}

#[test]
fn a_checkpoint_writes_what_changed_and_nothing_of_a_dataflow_that_has_ended() {
    let mut server = Server::start_with(2, &["--checkpoint-interval", "1h"]);
    let mut client = server.connect();
    fs::write(server.file_root().join("n.json"), "{\"n\": 1}\n{\"n\": 2}\n").unwrap();
    client.run(
        "CREATE SOURCE s (n int) WITH (connector = 'file', path = 'n.json', format = 'json', follow = false);
         CREATE MATERIALIZED VIEW ended AS SELECT DISTINCT n FROM s;
         CREATE TABLE t AS SELECT n AS k, n FROM generate_series(1, 10000) AS n;
         CREATE MATERIALIZED VIEW v AS SELECT k, max(n) FROM t GROUP BY k",
    );
    wait_until("the source has ended", || client.lines("SELECT status FROM millrace.sources") == ["finished"]);
    for statement in ["CHECKPOINT", "UPDATE t SET n = 0 WHERE k <= 100", "CHECKPOINT"] {
        client.run(statement);
    }
    assert_eq!(client.lines("SELECT 20 * min(bytes_written) < max(bytes_written) FROM millrace.checkpoints"), ["t"]);
    assert_eq!(client.lines("SELECT DISTINCT relation FROM millrace.operators"), ["v"]);
    server.restart(1);
    let mut client = server.connect();
    client.run("DELETE FROM t WHERE k > 101");
    assert_eq!(client.lines("WAIT FOR ended; SELECT sum(max), (SELECT sum(n) FROM ended) FROM v"), ["101 3"]);
    client.run("DROP SOURCE s CASCADE");
}

#[test]
fn a_savepoint_starts_another_server_where_it_was_taken() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (id serial, n int); CREATE MATERIALIZED VIEW v AS SELECT max(n) FROM t");
    client.run("INSERT INTO t (n) VALUES (1), (2)");
    let epoch = client.lines("SELECT current_epoch()");
    client.run("CREATE SAVEPOINT TO 'saved'");
    client.run("DELETE FROM t");
    assert_eq!(client.error_code("CREATE SAVEPOINT TO 'saved'"), "55000");
    assert_eq!(client.error_code("CREATE SAVEPOINT TO '../outside'"), "42501");

    let restored = Server::start_with(4, &["--restore", server.file_root().join("saved").to_str().unwrap()]);
    let mut client = restored.connect();
    assert_eq!(client.lines("SELECT current_epoch()"), epoch);
    client.run("DELETE FROM t WHERE n = 2");
    assert_eq!(client.lines("INSERT INTO t (n) VALUES (0) RETURNING id; SELECT * FROM v"), ["3", "1"]);
}
