//! Replacing views and altering connectors under a running server, and across restarts.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use millrace_sql_tests::{Server, Sql, wait_until};
use postgres::{Client, NoTls};

const SOURCE: &str = "CREATE SOURCE numbers (n int) WITH (connector = 'file', path = 'in', format = 'json')";

fn append(server: &Server, text: &str) {
    fs::create_dir_all(server.file_root().join("in")).unwrap();
    let file = File::options().create(true).append(true).open(server.file_root().join("in/numbers.json"));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

fn sink_lines(server: &Server) -> Vec<String> {
    let mut files: Vec<_> = fs::read_dir(server.file_root().join("out")).unwrap().map(Result::unwrap).collect();
    files.retain(|file| !file.file_name().to_string_lossy().starts_with(['.', '_']));
    files.sort_by_key(fs::DirEntry::file_name);
    let text: String = files.iter().map(|file| fs::read_to_string(file.path()).unwrap()).collect();
    text.lines().map(str::to_owned).collect()
}

/// What the query gives now is what it gives after a replay, and after a checkpoint, on other numbers of workers.
fn assert_survives_restarts(server: &mut Server, query: &str) -> Client {
    let before = server.connect().lines(query);
    server.restart(3);
    assert_eq!(server.connect().lines(query), before, "after a replay");
    server.connect().run("CHECKPOINT");
    server.restart(1);
    assert_eq!(server.connect().lines(query), before, "after a checkpoint");
    server.connect()
}

/// Runs `work` while another client repeats `write`.
fn under_writes(server: &Server, write: &str, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = server.connect();
            while !is_done.load(Ordering::Relaxed) {
                writer.run(write);
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn a_subscriber_and_a_sink_see_only_the_difference() {
    let mut server = Server::start_with(2, &["--checkpoint-interval", "3600s"]);
    append(&server, "{\"n\": 1}\n{\"n\": 2}\n");
    let (mut client, mut subscriber) = (server.connect(), server.connect());
    client.run(SOURCE);
    client.run(
        "CREATE MATERIALIZED VIEW v AS SELECT n % 2 AS k, max(n) AS top FROM numbers GROUP BY 1; WAIT FOR v;
         CREATE SINK out FROM v WITH (connector = 'file', path = 'out', format = 'csv', header = false); CHECKPOINT",
    );
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE v WITH (snapshot = false)");
    client.run("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT n % 2 AS k, max(n * n) AS top FROM numbers GROUP BY 1");
    let epoch = client.lines("SELECT current_epoch()").remove(0);
    assert_eq!(subscriber.lines("FETCH ALL c"), [format!("{epoch} -1 0 2"), format!("{epoch} 1 0 4")]);

    let mut client = assert_survives_restarts(&mut server, "SELECT * FROM changes('v', 0)");
    append(&server, "{\"n\": 3}\n");
    client.run("WAIT FOR out");
    let changes: Vec<_> = sink_lines(&server).iter().map(|line| line.split_once(',').unwrap().1.to_owned()).collect();
    assert_eq!(changes, ["1,0,2", "1,1,1", "-1,0,2", "1,0,4", "-1,1,1", "1,1,9"]);
}

#[test]
fn backfills_under_writes_are_repeated_exactly() {
    let mut server = Server::start_with(2, &["--checkpoint-interval", "3600s", "--clock", "manual"]);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE rates (k int PRIMARY KEY, rate int); INSERT INTO rates VALUES (0, 0);
         CREATE TABLE orders (id serial, k int) WITH (append_only = true);
         INSERT INTO orders (k) SELECT 0 FROM generate_series(1, 20000)",
    );
    let priced = "SELECT rate, count(*) FROM orders JOIN rates FOR SYSTEM_TIME AS OF proctime() USING (k) GROUP BY 1";
    under_writes(&server, "UPDATE rates SET rate = rate + 1; INSERT INTO orders (k) VALUES (0)", || {
        client.run(&format!("CREATE MATERIALIZED VIEW priced AS {priced}"));
        client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(count) FROM priced");
        client.run(&format!("CREATE OR REPLACE MATERIALIZED VIEW priced AS {priced}"));
        client.run("CREATE MATERIALIZED VIEW slow AS SELECT count(*) FROM orders EMIT AFTER DELAY INTERVAL '1 hour'");
        client.run("CREATE UNIQUE INDEX ON orders (id); ALTER TABLE orders ADD COLUMN note text DEFAULT 'x'");
    });
    assert_eq!(client.lines("TABLE slow"), [""; 0]);
    let everything =
        "SELECT * FROM changes('priced', 0) UNION ALL SELECT *, 0 FROM changes('total', 0) ORDER BY 1, 2, 3, 4";
    let mut client = assert_survives_restarts(&mut server, everything);
    client.run("CREATE SAVEPOINT TO 'saved'");
    let saved = server.file_root().join("saved");
    let restored = Server::start_with(2, &["--clock", "manual", "--restore", saved.to_str().unwrap()]);
    assert_eq!(restored.connect().lines(everything), client.lines(everything));
    let mut client = restored.connect();
    client.run("ALTER SYSTEM SET CLOCK = '2000-01-01 01:00+00'");
    let counts = "TABLE total UNION TABLE slow UNION SELECT count(note) FROM orders WHERE id > 0 UNION SELECT max(id) FROM orders";
    assert_eq!(client.lines(counts).len(), 1);
}

#[test]
fn a_backfill_shows_its_progress_lets_writes_pass_and_can_be_cancelled() {
    let server = Server::start(2);
    let (mut client, mut builder) = (server.connect(), server.connect());
    client.run("CREATE TABLE t (n int) WITH (append_only = true); INSERT INTO t SELECT generate_series(1, 50000)");
    let endless = "CREATE MATERIALIZED VIEW v AS SELECT n, max(i) FROM t, generate_series(n, n + 3000) AS i GROUP BY n
                   EMIT AFTER DELAY INTERVAL '1 second'";
    let token = builder.cancel_token();
    thread::scope(|scope| {
        let building = scope.spawn(|| builder.error_code(endless));
        let listed = "SELECT relation, kind, rows_total FROM millrace.backfills WHERE rows_done > 0";
        wait_until("it is listed", || client.lines(listed) == ["v materialized view 50000"]);
        client.run("INSERT INTO t VALUES (0)");
        token.cancel_query(NoTls).unwrap();
        assert_eq!(building.join().unwrap(), "57014");
    });
    builder.run("SET statement_timeout = 50");
    assert_eq!(builder.error_code(endless), "57014");
    assert_eq!(client.lines("SELECT 1 FROM millrace.backfills UNION SELECT 2 FROM millrace.operators"), [""; 0]);
    client.run("DROP TABLE t");
}

#[test]
fn a_backfill_over_a_source_frees_closed_windows_as_it_goes() {
    const ROWS: usize = 100_000;
    let server = Server::start(1);
    let (mut client, mut builder) = (server.connect(), server.connect());
    client.run(&format!(
        "CREATE SOURCE ticks (counter bigint, ts timestamp AS timestamp '2020-01-01' + counter * INTERVAL '1 second',
                              WATERMARK FOR ts AS ts) WITH (connector = 'generator', kind = 'counter', rows = {ROWS});
         CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM ticks; WAIT FOR total"
    ));
    let mut most = 0;
    thread::scope(|scope| {
        let windows =
            "SELECT window_end, count(*) FROM TUMBLE(ticks, ts, INTERVAL '2 seconds') GROUP BY 1 HAVING count(*) < 2";
        let building = scope.spawn(move || builder.run(&format!("CREATE MATERIALIZED VIEW v AS {windows}")));
        wait_until("it is built", || {
            most = most.max(client.lines("SELECT sum(state_rows) FROM millrace.operators")[0].parse().unwrap_or(0));
            building.is_finished()
        });
    });
    assert!(most < ROWS / 2 - 1000, "it held {most} rows");
    assert_eq!(client.lines("SELECT count(*) FROM v"), ["2"]);
}

#[test]
fn views_come_back_once_their_input_is_in_reach_again() {
    let mut server = Server::start_with(2, &["--checkpoint-interval", "3600s"]);
    append(&server, "{\"n\": 1}\n");
    server.connect().run(SOURCE);
    server.connect().run(
        "CREATE TABLE t (n int); CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM (TABLE numbers UNION ALL TABLE t) u;
         WAIT FOR total",
    );
    server.kill();
    let (folder, away) = (server.file_root().join("in"), server.file_root().join("away"));
    fs::rename(&folder, &away).unwrap();
    server.restart(1);
    let mut client = server.connect();
    assert_eq!(client.error_code("TABLE total"), "58P01");
    client.run("INSERT INTO t VALUES (10)");
    assert_eq!(client.error_code("CHECKPOINT"), "55000");
    fs::rename(&away, &folder).unwrap();
    server.restart(2);
    assert_eq!(server.connect().lines("CHECKPOINT; WAIT FOR total; TABLE total"), ["11"]);

    // With nothing to repeat, only the source fails, and it needs no restart.
    server.kill();
    fs::rename(&folder, &away).unwrap();
    server.restart(2);
    let mut client = server.connect();
    wait_until("the source has failed", || client.try_rows("WAIT FOR total").is_err());
    fs::rename(&away, &folder).unwrap();
    append(&server, "{\"n\": 100}\n");
    assert_eq!(client.lines("ALTER SOURCE numbers RESUME; WAIT FOR total; TABLE total"), ["111"]);
}

#[test]
fn spilling_keeps_the_log_that_a_view_needs_to_come_back() {
    let mut server = Server::start_with(2, &["--checkpoint-interval", "3600s", "--memory-limit", "1kB"]);
    let fill = "INSERT INTO t SELECT generate_series(1, 1000); SELECT count(*) FROM millrace.checkpoints";
    append(&server, "{\"n\": 1}\n");
    let mut client = server.connect();
    client.run(&format!("{SOURCE}; CREATE TABLE t (n int); CHECKPOINT"));
    wait_until("spilling has taken its one checkpoint", || client.lines(fill) == ["2"]);
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM numbers; WAIT FOR total");
    server.kill();
    let (folder, away) = (server.file_root().join("in"), server.file_root().join("away"));
    fs::rename(&folder, &away).unwrap();
    server.restart(1);
    let mut client = server.connect();
    for _ in 0..20 {
        assert_eq!(client.lines(fill), ["0"]);
    }
    fs::rename(&away, &folder).unwrap();
    server.restart(2);
    assert_eq!(server.connect().lines("WAIT FOR total; TABLE total"), ["1"]);
}

#[test]
fn an_index_that_is_dropped_while_a_column_is_added_stays_dropped() {
    let server = Server::start(1);
    let (mut client, mut other) = (server.connect(), server.connect());
    client.run("CREATE TABLE t AS SELECT n FROM generate_series(1, 100000) n; CREATE UNIQUE INDEX single ON t (n)");
    thread::scope(|scope| {
        let adding = scope.spawn(move || other.run("ALTER TABLE t ADD COLUMN m int"));
        wait_until("the rows are being copied", || {
            adding.is_finished() || !client.lines("SELECT 1 FROM millrace.backfills").is_empty()
        });
        client.run("DROP INDEX single");
    });
    client.run("INSERT INTO t VALUES (1, 1)");
}

#[test]
fn a_column_added_to_a_source_is_null_in_what_was_read_before() {
    for store in [false, true] {
        let mut server = Server::start_with(2, &["--checkpoint-interval", "3600s"]);
        append(&server, "{\"n\": 1, \"m\": \"not a number\"}\n");
        let mut client = server.connect();
        client.run(&SOURCE.replace("'json'", &format!("'json', store = {store}")));
        client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM numbers; WAIT FOR total");
        client.run("ALTER SOURCE numbers ADD COLUMN m int; ALTER SOURCE numbers RENAME TO pairs");
        append(&server, "{\"n\": 2, \"m\": 5}\n");
        client.run("WAIT FOR total; CREATE MATERIALIZED VIEW copied AS TABLE pairs");
        let query = "SELECT * FROM (TABLE copied UNION ALL TABLE pairs) u, total ORDER BY 1";
        let mut client = assert_survives_restarts(&mut server, query);
        assert_eq!(client.lines(query), ["1 NULL 3", "1 NULL 3", "2 5 3", "2 5 3"]);
    }
}

#[test]
fn options_change_unless_they_say_what_was_read_or_written() {
    let mut server = Server::start(1);
    append(&server, "{\"n\": 1}\n");
    let mut client = server.connect();
    client.run(&SOURCE.replace("'in'", "'in/*.typo'"));
    // It has read nothing yet, so anything may change.
    client.run("ALTER SOURCE numbers SET (path = 'in')");
    client.run(
        "CREATE SINK out FROM numbers WITH (connector = 'file', path = 'out', format = 'json', roll_size = '1MB')",
    );
    client.run("WAIT FOR out; ALTER SINK out SET (roll_interval = '10 ms'); ALTER SINK out RESET (roll_size)");
    for (statement, code) in [
        ("ALTER SOURCE numbers SET (path = 'in/*.json')", "0A000"),
        ("ALTER SOURCE numbers SET (colour = 'red')", "22023"),
        ("ALTER SINK out SET (path = 'elsewhere')", "0A000"),
        ("ALTER SINK out SET (envelope = 'retract')", "0A000"),
        ("ALTER SINK out SET (roll_interval = 'soon')", "22023"),
        ("ALTER SINK out RESET (path)", "22023"),
    ] {
        assert_eq!(client.error_code(statement), code, "{statement}");
    }
    append(&server, "{\"n\": 2}\n");
    wait_until("the sink has rolled", || sink_lines(&server) == ["{\"n\":1}", "{\"n\":2}"]);
    let shown = assert_survives_restarts(&mut server, "SHOW CREATE SINK out").lines("SHOW CREATE SINK out");
    let options = "connector = 'file', path = 'out', format = 'json', roll_interval = '10 ms'";
    assert_eq!(shown, [format!("out CREATE SINK out FROM numbers WITH ({options})")]);
}
