//! The `file` sink, from writes to finished files.

use std::fs;
use std::path::PathBuf;

use millrace_sql_tests::{Server, Sql, wait_until};

const STATUS: &str = "SELECT status FROM millrace.sinks";

fn finished_files(server: &Server, folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(server.file_root().join(folder)).unwrap().map(Result::unwrap);
    let finished = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']));
    let mut paths: Vec<_> = finished.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Of all the finished files, in order.
pub fn lines(server: &Server, folder: &str) -> Vec<String> {
    let texts = finished_files(server, folder).into_iter().map(|path| fs::read_to_string(path).unwrap());
    texts.collect::<String>().lines().map(str::to_owned).collect()
}

fn create_sink(client: &mut impl Sql, name: &str, input: &str, options: &str) {
    client.run(&format!("CREATE SINK {name} FROM {input} WITH (connector = 'file', path = '{name}', {options})"));
}

#[test]
fn each_envelope_shows_an_insert_an_update_and_a_delete() {
    let server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE TABLE stock (item text PRIMARY KEY, n int)");
    create_sink(&mut client, "diffs", "stock", "format = 'csv'");
    create_sink(&mut client, "latest", "stock", "format = 'json', envelope = 'upsert'");
    create_sink(&mut client, "events", "stock", "format = 'json', envelope = 'debezium'");
    let [a, b, c] =
        ["INSERT INTO stock VALUES ('tea', 1)", "UPDATE stock SET n = 2", "DELETE FROM stock"].map(|write| {
            client.run(write);
            client.lines("SELECT current_epoch()").remove(0)
        });
    client.run("WAIT FOR diffs; WAIT FOR latest; WAIT FOR events");

    let mut diffs = lines(&server, "diffs");
    diffs.retain(|line| line != "_epoch,_diff,item,n");
    assert_eq!(diffs.join(" "), format!("{a},1,tea,1 {b},-1,tea,1 {b},1,tea,2 {c},-1,tea,2"));
    let latest = |epoch, op, n| format!(r#"{{"_epoch":{epoch},"_op":"{op}","item":"tea","n":{n}}}"#);
    assert_eq!(lines(&server, "latest"), [latest(&a, "upsert", 1), latest(&b, "upsert", 2), latest(&c, "delete", 2)]);
    let (one, two) = (r#"{"item":"tea","n":1}"#, r#"{"item":"tea","n":2}"#);
    let event = |before, after, op, epoch| {
        format!(r#"{{"before":{before},"after":{after},"op":"{op}","source":{{"epoch":{epoch}}}}}"#)
    };
    assert_eq!(
        lines(&server, "events"),
        [event("null", one, "c", a), event(one, two, "u", b), event(two, "null", "d", c)]
    );
}

#[test]
fn a_source_reads_back_what_each_format_wrote() {
    const COLUMNS: &str = "(n numeric(6,2), t text, at timestamptz, span interval, tags text[], doc jsonb, b bytea)";
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(&format!("CREATE TABLE odd {COLUMNS} WITH (append_only = true)"));
    client.run(
        r#"INSERT INTO odd VALUES (NULL, '', NULL, NULL, '{}', NULL, NULL), (1, NULL, NULL, NULL, NULL, NULL, NULL),
           (1, NULL, NULL, NULL, NULL, NULL, NULL),
           (-0.5, E'a,"b"\nc', '2024-01-02 03:04:05.678+02', '1 mon', '{"x y",NULL}', '{"k": [1]}', '\x00ff')"#,
    );
    for format in ["json", "csv", "parquet"] {
        create_sink(&mut client, &format!("to_{format}"), "odd", &format!("format = '{format}'"));
        client.run(&format!("WAIT FOR to_{format}"));
        let options = format!("connector = 'file', path = 'to_{format}', format = '{format}'");
        client.run(&format!("CREATE SOURCE from_{format} {COLUMNS} WITH ({options})"));
        let read = client.lines(&format!("SELECT * FROM from_{format} ORDER BY n"));
        assert_eq!(read, client.lines("SELECT * FROM odd ORDER BY n"), "{format}");
    }
}

#[test]
fn files_roll_by_size_and_by_age() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int) WITH (append_only = true)");
    create_sink(&mut client, "by_size", "t", "format = 'json', roll_size = '10B', roll_interval = '1 day'");
    create_sink(&mut client, "by_age", "t", "format = 'json', roll_interval = '50 milliseconds'");
    (1..=4).for_each(|n| client.run(&format!("INSERT INTO t VALUES ({n})")));
    wait_until("both have rolled", || lines(&server, "by_size").len() == 4 && lines(&server, "by_age").len() == 4);
    assert_eq!(finished_files(&server, "by_size").len(), 2);
}

#[test]
fn rows_arrive_once_through_kills_pauses_and_checkpoints() {
    let mut server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int) WITH (append_only = true)");
    create_sink(&mut client, "out", "t", "format = 'csv', header = false");
    let between = ["WAIT FOR out", "SELECT 1", "CHECKPOINT", "ALTER SINK out PAUSE", "CHECKPOINT"];
    for (n, statement) in between.into_iter().enumerate() {
        client.run(&format!("INSERT INTO t VALUES ({n})"));
        client.run(statement);
        server.kill();
        server.restart(n % 3 + 1);
        client = server.connect();
    }
    assert_eq!(client.lines(STATUS), ["paused"]);
    assert_eq!(client.error_code("WAIT FOR out"), "55000");
    assert!(!lines(&server, "out").contains(&"4".to_owned()));
    client.run("ALTER SINK out RESUME; WAIT FOR out");
    assert_eq!(lines(&server, "out"), ["0", "1", "2", "3", "4"]);

    // A reader may take finished files away.
    finished_files(&server, "out").into_iter().for_each(|path| fs::remove_file(path).unwrap());
    server.kill();
    server.restart(1);
    server.connect().run("INSERT INTO t VALUES (5)");
    server.connect().run("WAIT FOR out");
    assert_eq!(lines(&server, "out"), ["5"]);
}

#[test]
fn a_target_with_other_changes_fails_its_sink_until_it_is_put_right() {
    let mut server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int) WITH (append_only = true)");
    create_sink(&mut client, "out", "t", "format = 'csv', header = false");
    server.kill();
    let marker = server.file_root().join("out/_millrace");
    let genuine = fs::read(&marker).unwrap();
    fs::write(&marker, "millrace-sink/1 4 7\n").unwrap();
    server.restart(1);
    let mut client = server.connect();
    for n in 0..3 {
        client.run(&format!("INSERT INTO t VALUES ({n})"));
        assert_eq!(client.error_code("WAIT FOR out"), "55000");
    }
    assert_eq!(client.lines("SELECT status, error LIKE '%moved past%' FROM millrace.sinks"), ["failed t"]);
    fs::write(&marker, genuine).unwrap();
    client.run("WAIT FOR out");
    assert_eq!(lines(&server, "out"), ["0", "1", "2"]);
    assert_eq!(client.lines(STATUS), ["running"]);
}

#[test]
fn a_restored_savepoint_goes_on_unless_its_target_has() {
    let mut original = Server::start(1);
    let mut client = original.connect();
    client.run("CREATE TABLE t (n int) WITH (append_only = true)");
    let root = original.file_root();
    for name in ["ahead", "still"] {
        let path = root.join(name);
        let options = format!("connector = 'file', path = '{}', format = 'csv', header = false", path.display());
        client.run(&format!("CREATE SINK {name} FROM t WITH ({options})"));
    }
    for statement in [
        "ALTER SINK still PAUSE",
        "INSERT INTO t VALUES (1)",
        "CREATE SAVEPOINT TO 'saved'",
        "INSERT INTO t VALUES (2)",
        "WAIT FOR ahead",
    ] {
        client.run(statement);
    }
    original.kill();

    let saved = root.join("saved");
    let restored =
        Server::start_with(2, &["--restore", saved.to_str().unwrap(), "--file-root", root.to_str().unwrap()]);
    let mut client = restored.connect();
    client.run("INSERT INTO t VALUES (3)");
    assert_eq!(client.error_code("WAIT FOR ahead"), "55000");
    client.run("ALTER SINK still RESUME; WAIT FOR still");
    assert_eq!([lines(&original, "ahead"), lines(&original, "still")], [["1", "2"], ["1", "3"]]);
}

#[test]
fn a_paused_source_reads_nothing_until_it_resumes() {
    let server = Server::start(1);
    let mut client = server.connect();
    let append = |name: &str| fs::write(server.file_root().join("in").join(name), "{\"n\": 1}\n").unwrap();
    fs::create_dir(server.file_root().join("in")).unwrap();
    append("a");
    client.run("CREATE SOURCE s (n int) WITH (connector = 'file', path = 'in', format = 'json')");
    client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s");
    client.run("WAIT FOR total; ALTER SOURCE s PAUSE");
    append("b");
    assert_eq!(client.error_code("WAIT FOR total"), "55000");
    assert_eq!(client.lines("SELECT sum, status FROM total, millrace.sources"), ["1 paused"]);
    client.run("ALTER SOURCE s RESUME; WAIT FOR total");
    assert_eq!(client.lines("SELECT sum, status FROM total, millrace.sources"), ["2 running"]);
    assert_eq!(client.error_code("ALTER SINK s PAUSE"), "42809");
}

#[test]
fn a_sink_that_could_not_keep_its_promise_is_refused() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    create_sink(&mut client, "used", "t", "format = 'json'");
    client.run("WAIT FOR used; DROP SINK used");
    create_sink(&mut client, "busy", "t", "format = 'json'");
    let elsewhere = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), server.file_root().join("link")).unwrap();
    for (options, code) in [
        ("path = 'used'", "42710"),
        ("path = 'busy'", "55006"),
        ("path = 'used/_millrace'", "42809"),
        ("path = 'link/new'", "42501"),
        (&format!("path = '{}/new'", server.data_dir().display()), "42501"),
        ("path = 'new', envelope = 'append'", "0A000"),
        ("path = 'new', envelope = 'upsert'", "0A000"),
        ("path = 'new', roll_size = 'big'", "22023"),
        ("path = 'new', delimiter = ';'", "22023"),
    ] {
        let sql = format!("CREATE SINK s FROM t WITH (connector = 'file', format = 'json', {options})");
        assert_eq!(client.error_code(&sql), code, "{options}");
    }
    assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 0);
}
