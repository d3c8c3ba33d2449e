//! Records that change rows, from topics and from files.

use millrace_sql_tests::{Server, Sql};

use super::cluster::{Cluster, Record};
use super::registry::Registry;

const COLUMNS: &str = "id int NOT NULL, region text NOT NULL, n int NOT NULL, doc jsonb";

/// Each case is an envelope, whether the source has a key, and the `WITH` clauses of the sink and the source.
fn check_copies(writer: &Server, reader: &Server, cases: &[(&str, bool, String, String)]) {
    let (mut upstream, mut downstream) = (writer.connect(), reader.connect());
    upstream.run(&format!("CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id, region))"));
    upstream.run("INSERT INTO t SELECT n, 'r' || n % 3, n, jsonb_build_object('n', n) FROM generate_series(1, 40) n");
    for (index, (_, has_key, sink, source)) in cases.iter().enumerate() {
        upstream.run(&format!("CREATE SINK s{index} FROM t {sink}"));
        let key = if *has_key { ", PRIMARY KEY (id, region)" } else { "" };
        downstream.run(&format!("CREATE SOURCE s{index} ({COLUMNS}{key}) {source}"));
        downstream.run(&format!("CREATE MATERIALIZED VIEW v{index} AS SELECT * FROM s{index}"));
    }
    for write in [
        "UPDATE t SET n = n + 1, doc = NULL WHERE id % 2 = 0",
        "DELETE FROM t WHERE id % 5 = 0",
        "UPDATE t SET id = id + 100 WHERE id % 3 = 0",
        "INSERT INTO t VALUES (5, 'r2', 0, '\"back\"')",
        "UPDATE t SET n = -n",
    ] {
        upstream.run(write);
    }
    for (index, case) in cases.iter().enumerate() {
        upstream.run(&format!("WAIT FOR s{index}"));
        downstream.run(&format!("WAIT FOR v{index}"));
        let copy = downstream.lines(&format!("SELECT * FROM v{index} ORDER BY id"));
        assert_eq!(downstream.lines("SELECT * FROM millrace.rejected"), [""; 0], "{case:?}");
        assert_eq!(copy, upstream.lines("SELECT * FROM t ORDER BY id"), "{case:?}");
    }
}

const ENVELOPES: [(&str, bool); 5] =
    [("retract", false), ("retract", true), ("upsert", true), ("debezium", false), ("debezium", true)];

#[test]
fn one_servers_topic_is_anothers_source() {
    let (cluster, registry) = (Cluster::start(), Registry::start());
    let mut cases = Vec::new();
    for format in ["json", "csv", "avro", "protobuf"] {
        for (envelope, has_key) in ENVELOPES {
            let topic = cluster.topic(&format!("{format}-{envelope}-{has_key}"), 3);
            let mut options = format!("format = '{format}', envelope = '{envelope}'");
            if matches!(format, "avro" | "protobuf") {
                options += &format!(", {}", registry.option());
            }
            cases.push((envelope, has_key, topic.sink(&options), topic.with(&options)));
        }
    }
    check_copies(&Server::start(2), &Server::start(2), &cases);
}

#[test]
fn one_servers_folder_is_anothers_source() {
    let writer = Server::start(2);
    let reader = Server::start_with(2, &["--file-root", writer.file_root().to_str().unwrap()]);
    let mut cases = Vec::new();
    for format in ["json", "csv", "parquet"] {
        for (envelope, has_key) in ENVELOPES {
            let path = writer.file_root().join(format!("{format}-{envelope}-{has_key}"));
            let with = format!(
                "WITH (connector = 'file', path = '{}', format = '{format}', envelope = '{envelope}'",
                path.display()
            );
            cases.push((envelope, has_key, format!("{with}, roll_size = '1B')"), format!("{with})")));
        }
    }
    check_copies(&writer, &reader, &cases);
}

#[test]
fn a_tombstone_names_its_key_in_any_usual_way() {
    let (cluster, server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("users", 1), server.connect());
    topic.send(["a", "b", "c", "d", "e"].map(|id| Record::new(0, format!(r#"{{"id": "{id}", "n": 1}}"#)).keyed(id)));
    topic.send(
        ["a", "\"b\"", r#"{"id": "c"}"#, r#"{"schema": {}, "payload": {"id": "d"}}"#, "{}"].map(Record::tombstone),
    );
    topic.send([Record::new(0, r#"{"id": "a", "n": 2}"#).keyed("a")]);
    let with = topic.with("format = 'json'");
    client.run(&format!("CREATE SOURCE s (id text PRIMARY KEY, n int NOT NULL) {with}; WAIT FOR s"));
    assert_eq!(client.lines("SELECT * FROM s ORDER BY id"), ["a 2", "e 1"]);
    assert_eq!(client.lines("SELECT raw FROM millrace.rejected"), ["{}"]);
    client.run(&format!("CREATE SOURCE m (key text METADATA PRIMARY KEY, n int) {with}; WAIT FOR m"));
    assert_eq!(client.lines("SELECT * FROM m ORDER BY key"), ["a 2", "b 1", "c 1", "d 1", "e 1"]);
}

#[test]
fn change_events_as_debezium_writes_them() {
    let server = Server::start(2);
    let mut client = server.connect();
    let events = [
        r#"{"op": "r", "after": {"id": 9, "n": 9}}"#,
        r#"{"op": "t"}"#,
        r#"{"schema": {"type": "struct"}, "payload": {"op": "r", "before": null, "after": {"id": 1, "n": 1}, "ts_ms": 5}}"#,
        r#"{"op": "c", "after": {"id": 2, "n": 2}}"#,
        r#"{"op": "c", "after": {"id": 3, "n": 3}}"#,
        r#"{"op": "u", "before": null, "after": {"id": 1, "n": 10}}"#,
        r#"{"op": "d", "before": {"id": 2, "n": null}}"#,
        r#"{"op": "u", "before": {"id": 3, "n": 3}, "after": {"id": 3, "n": "many"}}"#,
        r#"{"op": "u", "before": {"id": 3, "n": 3}, "after": {"id": 3}}"#,
        r#"{"id": 4, "n": 4}"#,
    ];
    std::fs::write(server.file_root().join("events.json"), events.join("\n") + "\n").unwrap();
    let with = "WITH (connector = 'file', path = 'events.json', format = 'json', envelope = 'debezium')";
    client.run(&format!("CREATE SOURCE s (id int PRIMARY KEY, n int NOT NULL) {with}; WAIT FOR s"));
    assert_eq!(client.lines("SELECT * FROM s ORDER BY id"), ["1 10", "3 3"]);
    assert_eq!(
        client.lines("SELECT position FROM millrace.rejected ORDER BY 1"),
        ["events.json:10", "events.json:8", "events.json:9"]
    );
}

#[test]
fn the_versions_of_a_key_arrive_in_order() {
    let (cluster, server) = (Cluster::start(), Server::start(2));
    let (topic, options) = (cluster.topic("versions", 3), "format = 'json', envelope = 'retract'");
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT n, 0 FROM generate_series(1, 40) n");
    client.run(&format!("CREATE SINK changes FROM t {}", topic.sink(options)));
    (0..3).for_each(|_| client.run("UPDATE t SET n = n + 1"));
    client.run("WAIT FOR changes");
    client.run(&format!("CREATE SOURCE copied (id int PRIMARY KEY, n int) {}", topic.with(options)));
    client.run("CREATE MATERIALIZED VIEW v AS SELECT n, count(*) FROM copied GROUP BY n");
    client.run("WAIT FOR v");
    assert_eq!(client.lines("SELECT * FROM v"), ["3 40"]);
}
