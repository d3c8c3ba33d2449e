//! The `file` source, from files on disk to views.

use std::fs::{self, File};
use std::io::Write;

use millrace_sql_tests::{Server, Sql, wait_until};

fn append(server: &Server, name: &str, text: &str) {
    let path = server.file_root().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

#[test]
fn views_follow_a_growing_folder_across_a_restart() {
    let mut server = Server::start(2);
    let mut client = server.connect();
    append(&server, "sales/monday.csv", "");
    client.run("CREATE SOURCE sales (item text, n int) WITH (connector = 'file', path = 'sales', format = 'csv')");
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM sales");

    append(&server, "sales/monday.csv", "N,Item\n1,tea\nmany,tea\n2");
    client.run("WAIT FOR total");
    assert_eq!(client.lines("SELECT * FROM total"), ["1"]);

    append(&server, "sales/monday.csv", "0,jam\n");
    append(&server, "sales/tuesday.csv", "item;n\r\ntea;300\r\n");
    wait_until("the view moves by itself", || client.lines("SELECT * FROM total") == ["321"]);

    // This view needs a column that the reader has not been building.
    client.run("CREATE MATERIALIZED VIEW by_item AS SELECT item, sum(n) FROM sales GROUP BY item");
    append(&server, "sales/monday.csv", "4000,jam\n");
    client.run("WAIT FOR by_item");
    assert_eq!(client.lines("SELECT * FROM by_item ORDER BY item"), ["jam 4020", "tea 301"]);

    server.kill();
    append(&server, "sales/tuesday.csv", "tea;50000\r\n");
    server.restart(3);
    let mut client = server.connect();
    client.run("WAIT FOR by_item");
    assert_eq!(client.lines("SELECT * FROM by_item ORDER BY item"), ["jam 4020", "tea 50301"]);
    assert_eq!(client.lines("SELECT sum(n) FROM sales"), ["54321"]);
    assert_eq!(client.lines("SELECT rows_read, rows_rejected FROM millrace.sources"), ["5 1"]);
    assert_eq!(
        client.lines("SELECT relation, position, reason, raw FROM millrace.rejected"),
        ["sales sales/monday.csv:3 malformed many,tea"]
    );
}

#[test]
fn a_log_is_rotated_while_the_server_is_down() {
    let mut server = Server::start(2);
    let mut client = server.connect();
    append(&server, "app.log", "{\"Order\": 1, \"ts\": 1711361700000, \"at\": \"2024-03-25 10:15:00\"}\n");
    client.run(
        "CREATE SOURCE log (seen timestamptz AS to_timestamp(ts / 1000), WATERMARK FOR at AS at)
         WITH (connector = 'file', path = 'app.log', format = 'json', allowed_lateness = '1 day')",
    );
    let declared = "(\"order\" bigint, ts bigint, at timestamp without time zone, seen timestamptz AS";
    assert!(client.lines("SHOW CREATE SOURCE log")[0].contains(declared));
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(\"order\") FROM log");
    client.run("WAIT FOR total");

    server.kill();
    append(&server, "app.log", "{\"order\": 20, \"at\": 1711361701}\n");
    fs::rename(server.file_root().join("app.log"), server.file_root().join("app.log.1")).unwrap();
    append(&server, "app.log", "{\"order\": 300, \"at\": \"25.03.2024 10:16\"}\n");
    server.restart(1);
    let mut client = server.connect();
    client.run("WAIT FOR total");
    assert_eq!(client.lines("SELECT * FROM total UNION ALL SELECT sum(\"order\") FROM log"), ["321", "321"]);
}

#[test]
fn every_reader_accepts_the_same_rows() {
    let server = Server::start(2);
    let mut client = server.connect();
    let lines = [
        r#"{"id": 1, "n": 4, "seconds": 100}"#,
        r#"{"id": 2, "n": 5, "seconds": 85}"#,
        r#"{"id": 3, "n": 5, "seconds": 84}"#,
        r#"{"id": 4, "n": 0, "seconds": 500}"#,
        r#"{"n": 1, "seconds": 500}"#,
        r#"{"id": 6, "n": 1}"#,
        r#"{"id": 7, "n": 1, "seconds": 99999999999}"#,
        r#"{"id": 8, "n": 1, "seconds": 500, "unused": "x"}"#,
        r#"{"id": 9, "n": 2, "seconds": 90}"#,
    ];
    append(&server, "events.json", &lines.join("\n"));
    client.run(
        "CREATE SOURCE events (id int NOT NULL, n int, seconds bigint, unused date, share int AS 100 / n,
           ts timestamptz AS to_timestamp(seconds), WATERMARK FOR ts AS ts - INTERVAL '5 seconds')
         WITH (connector = 'file', path = 'events.json', format = 'json', follow = false, allowed_lateness = '10 seconds')",
    );
    let accepted = ["1 25", "2 20", "9 50"];
    assert_eq!(client.lines("SELECT id, share FROM events ORDER BY id"), accepted);
    for view in ["first_view", "second_view"] {
        client.run(&format!("CREATE MATERIALIZED VIEW {view} AS SELECT id, share FROM events"));
        client.run(&format!("WAIT FOR {view}"));
        assert_eq!(client.lines(&format!("SELECT * FROM {view} ORDER BY id")), accepted);
    }
    assert_eq!(
        client.lines("SELECT position, reason FROM millrace.rejected ORDER BY position"),
        [
            "events.json:3 late",
            "events.json:4 malformed",
            "events.json:5 malformed",
            "events.json:6 malformed",
            "events.json:7 future",
            "events.json:8 malformed",
        ]
    );
    assert_eq!(client.lines("SELECT status FROM millrace.sources"), ["finished"]);
}

#[test]
fn a_rewritten_file_fails_only_what_depends_on_it() {
    let mut server = Server::start(2);
    let mut client = server.connect();
    for name in ["kept", "changed"] {
        append(&server, name, "one\ntwo\n");
        client.run(&format!(
            "CREATE SOURCE {name} (line text) WITH (connector = 'file', path = '{name}', format = 'text')"
        ));
        client.run(&format!("CREATE MATERIALIZED VIEW {name}_lines AS SELECT count(*) FROM {name}"));
        client.run(&format!("WAIT FOR {name}_lines"));
    }
    fs::write(server.file_root().join("changed"), "uno\ndos\ntres\n").unwrap();
    assert_eq!(client.error_code("WAIT FOR changed_lines"), "55000");

    server.restart(2);
    let mut client = server.connect();
    assert_eq!(client.error_code("SELECT * FROM changed_lines"), "55000");
    append(&server, "kept", "three\n");
    client.run("WAIT FOR kept_lines");
    assert_eq!(client.lines("SELECT * FROM kept_lines"), ["3"]);
    assert_eq!(
        client.lines("SELECT name, status FROM millrace.sources ORDER BY name"),
        ["changed failed", "kept running"]
    );
    client.run("DROP SOURCE changed CASCADE");
}

#[test]
fn a_stored_source_outlives_its_files_and_stamps_the_clock() {
    let mut server = Server::start_with(2, &["--clock", "manual"]);
    let mut client = server.connect();
    append(&server, "log/a", "one\n");
    client.run(
        "CREATE SOURCE log (line text, arrived timestamptz AS proctime()) WITH (connector = 'file', path = 'log', format = 'text')",
    );
    client.run("WAIT FOR log");
    client.run("CHECKPOINT");
    client.run("ALTER SYSTEM SET CLOCK = '2001-01-01 00:00+00'");
    append(&server, "log/b", "two\n");
    client.run("WAIT FOR log");
    fs::remove_file(server.file_root().join("log/a")).unwrap();

    server.restart(1);
    let mut client = server.connect();
    client.run("CREATE MATERIALIZED VIEW years AS SELECT line, extract(year FROM arrived) FROM log");
    append(&server, "log/b", "three\n");
    client.run("WAIT FOR years");
    assert_eq!(client.lines("SELECT * FROM years ORDER BY line"), ["one 2000", "three 2001", "two 2001"]);
    assert_eq!(client.lines("SELECT count(*) FROM log"), ["3"]);
    client.run("DROP SOURCE log CASCADE");
    append(&server, "log/b", "four\n");
    assert_eq!(client.lines("SELECT count(*) FROM millrace.sources"), ["0"]);
}

#[test]
fn an_idle_timeout_lets_watermarks_follow_the_clock() {
    let server = Server::start_with(2, &["--clock", "manual"]);
    let mut client = server.connect();
    append(&server, "in/a", "2024-01-01 12:00:00\n");
    append(&server, "in/b", "2024-01-01 12:00:20\n");
    client.run(
        "CREATE SOURCE s (ts timestamp, WATERMARK FOR ts AS ts)
         WITH (connector = 'file', path = 'in', format = 'text', idle_timeout = '10 seconds', store = true)",
    );
    client.run("CREATE TABLE t (ts timestamp, WATERMARK FOR ts AS ts) WITH (idle_timeout = '10 seconds')");
    client.run("INSERT INTO t VALUES ('2024-01-01 12:00:20')");
    client.run("WAIT FOR s");
    let standing = "SELECT watermark, held_back_by FROM millrace.sources WHERE status <> 'table'";
    assert_eq!(client.lines(standing), ["2024-01-01 12:00:00 in/a"]);

    client.run("ALTER SYSTEM SET CLOCK = '2000-01-01 00:01:00+00'");
    assert_eq!(client.lines(standing), ["2024-01-01 12:01:20 NULL"]);
    client.run("INSERT INTO t VALUES ('2024-01-01 12:01:19'), ('2024-01-01 12:01:20')");
    assert_eq!(client.lines("SELECT relation, reason FROM millrace.rejected"), ["t late"]);
}

#[test]
fn a_source_that_is_ahead_waits_unless_it_is_asked_for() {
    let server = Server::start(2);
    let mut client = server.connect();
    append(&server, "ahead", "2025-06-01\n");
    let columns = "(ts timestamp, WATERMARK FOR ts AS ts)";
    client.run(&format!("CREATE SOURCE ahead {columns} WITH (connector = 'file', path = 'ahead', format = 'text')"));
    client.run(&format!(
        "CREATE SOURCE behind {columns} WITH (connector = 'generator', kind = 'counter', rows = 1000000000)"
    ));
    client.run("CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM (SELECT ts FROM ahead UNION ALL SELECT ts FROM behind) AS t");
    client.run("WAIT FOR ahead");
    let mut rows_read = |name: &str| -> u64 {
        client.lines(&format!("SELECT rows_read FROM millrace.sources WHERE name = '{name}'"))[0].parse().unwrap()
    };
    wait_until("the other source has a watermark", || rows_read("behind") > 0);

    append(&server, "ahead", "2025-06-02\n");
    let before = rows_read("behind");
    wait_until("several epochs have passed", || rows_read("behind") > before + 100_000);
    assert_eq!(rows_read("ahead"), 1);
    client.run("WAIT FOR ahead");
    assert_eq!(client.lines("SELECT rows_read FROM millrace.sources WHERE name = 'ahead'"), ["2"]);
}

#[test]
fn a_wrong_declaration_creates_nothing() {
    let server = Server::start(1);
    let mut client = server.connect();
    append(&server, "a.csv", "x,y\n1,2\n");
    for (options, code) in [
        ("path = 'a.csv', format = 'csv'", "22023"),
        ("connector = 'pigeon'", "22023"),
        ("connector = 'kafka', topic = 't'", "22023"),
        ("connector = 'file', format = 'csv'", "22023"),
        ("connector = 'file', path = 'a.csv', format = 'avro'", "0A000"),
        ("connector = 'file', path = 'a.csv', format = 'parquet'", "22P04"),
        ("connector = 'file', path = 'a.csv', format = 'text'", "22023"),
        ("connector = 'file', path = 'a.csv', format = 'json', header = true", "22023"),
        ("connector = 'file', path = 'a.csv', format = 'csv', folow = false", "22023"),
        ("connector = 'file', path = 'a.csv', format = 'csv', follow = 'maybe'", "22023"),
        ("connector = 'file', path = 'a.csv', format = 'csv', delimiter = '::'", "22023"),
        ("connector = 'file', path = 'a.csv', format = 'csv', encoding = 'morse'", "22023"),
        ("connector = 'file', path = 'a.csv', format = 'csv', envelope = 'upsert'", "42P16"),
        ("connector = 'file', path = 'a.csv', format = 'csv'", "22P04"),
        ("connector = 'file', path = 'b.csv', format = 'csv'", "58P01"),
        ("connector = 'file', path = '*.json', format = 'json', follow = false", "58P01"),
        ("connector = 'file', path = '../log', format = 'csv'", "42501"),
        ("connector = 'file', path = '../data/*', format = 'csv'", "42501"),
    ] {
        assert_eq!(client.error_code(&format!("CREATE SOURCE s (a int, b int) WITH ({options})")), code, "{options}");
    }
    assert_eq!(client.error_code("SELECT * FROM s"), "42P01");

    client.run("CREATE SOURCE s (x int) WITH (connector = 'file', path = 'a.csv', format = 'csv')");
    assert_eq!(client.error_code("CREATE SINK out FROM s WITH (connector = 'blackhole', path = 'out')"), "22023");
    client.run("CREATE SINK out FROM s WITH (connector = 'blackhole')");
    client.run("WAIT FOR out");
    assert_eq!(client.lines("SELECT rows_read FROM millrace.sources"), ["1"]);
}
