//! Writing topics.

use millrace_sql_tests::{Server, Sql};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::assert_fails;
use super::cluster::Cluster;

#[test]
fn each_envelope_shows_an_insert_an_update_and_a_delete() {
    let (cluster, server) = (Cluster::start(), Server::start(2));
    let mut client = server.connect();
    client.run("CREATE TABLE stock (item text PRIMARY KEY, n int)");
    let [diffs, latest, events] = [
        ("diffs", "format = 'csv', key = 'item', key_format = 'text'"),
        ("latest", "format = 'json', envelope = 'upsert'"),
        ("events", "format = 'json', envelope = 'debezium'"),
    ]
    .map(|(name, options)| {
        let topic = cluster.topic(name, 3);
        client.run(&format!("CREATE SINK {name} FROM stock {}", topic.sink(options)));
        topic
    });
    let [a, b, c] =
        ["INSERT INTO stock VALUES ('tea', 1)", "UPDATE stock SET n = 2", "DELETE FROM stock"].map(|write| {
            client.run(write);
            client.lines("SELECT current_epoch()").remove(0)
        });
    client.run("WAIT FOR diffs; WAIT FOR latest; WAIT FOR events");

    let records = diffs.records();
    let shown: Vec<_> = records
        .iter()
        .map(|it| format!("{} {} {}", it.headers["millrace.epoch"], it.headers["millrace.sequence"], it.show()))
        .collect();
    assert_eq!(
        shown.join(" | "),
        format!("{a} 0 tea {a},1,tea,1 | {b} 0 tea {b},-1,tea,1 | {b} 1 tea {b},1,tea,2 | {c} 0 tea {c},-1,tea,2")
    );
    let (key, one, two) = (r#"{"item":"tea"}"#, r#"{"item":"tea","n":1}"#, r#"{"item":"tea","n":2}"#);
    assert_eq!(latest.shown(), [one, two, "-"].map(|value| format!("{key} {value}")));
    let event = |before, after, op, epoch| {
        format!(r#"{key} {{"before":{before},"after":{after},"op":"{op}","source":{{"epoch":{epoch}}}}}"#)
    };
    assert_eq!(events.shown(), [event("null", one, "c", a), event(one, two, "u", b), event(two, "null", "d", c)]);
}

#[test]
fn keys_go_to_the_partitions_that_other_producers_choose() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    let (cluster, server) = (Cluster::start(), Server::start(2));
    let (ours, theirs, mut client) = (cluster.topic("ours", 7), cluster.topic("theirs", 7), server.connect());
    let keys = "SELECT repeat('é', n / 3) || n AS k FROM generate_series(1, 30) n";
    client.run(&format!("CREATE TABLE t AS {keys}"));
    client.run(&format!(
        "CREATE SINK out FROM t {}; WAIT FOR out",
        ours.sink("format = 'json', key = 'k', key_format = 'text'")
    ));
    let mut config = rdkafka::ClientConfig::new();
    let producer: BaseProducer =
        config.set("bootstrap.servers", &cluster.brokers).set("partitioner", "murmur2").create().unwrap();
    client.lines(keys).iter().for_each(|key| producer.send(BaseRecord::to(&theirs.name).key(key).payload("")).unwrap());
    producer.flush(std::time::Duration::from_secs(60)).unwrap();
    let [ours, theirs] = [ours, theirs].map(|topic| {
        topic
            .records()
            .into_iter()
            .map(|record| (record.key, record.partition))
            .collect::<std::collections::BTreeMap<_, _>>()
    });
    assert_eq!((ours.len(), &ours), (30, &theirs));
}

#[test]
fn a_sink_finds_its_place_behind_the_records_of_others() {
    let (cluster, mut server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("shared", 1), server.connect());
    client.run("CREATE TABLE t (n int) WITH (append_only = true); INSERT INTO t VALUES (1), (1)");
    for name in ["a", "b"] {
        client.run(&format!(
            "CREATE SINK {name} {} AS SELECT '{name}' || n FROM t; WAIT FOR {name}",
            topic.sink("format = 'text'")
        ));
    }
    topic.send_values(0, ["other"; 200]);
    server.restart(2);
    let mut client = server.connect();
    client.run("INSERT INTO t VALUES (2)");
    client.run("WAIT FOR a; WAIT FOR b");
    let mut shown = topic.shown();
    shown.retain(|record| record != "- other");
    shown.sort();
    assert_eq!(shown, ["- a1", "- a1", "- a2", "- b1", "- b1", "- b2"]);
}

#[test]
fn an_epoch_that_was_written_in_part_is_completed() {
    for transactions in [true, false] {
        let (cluster, server) = (Cluster::mock(), Server::start(2));
        let (topic, mut client) = (cluster.topic("out", 4), server.connect());
        client.run("CREATE TABLE t (n int) WITH (append_only = true)");
        let options =
            format!("format = 'text', key = 'n', properties.batch.num.messages = 20, transactions = {transactions}");
        client.run(&format!("CREATE SINK out FROM t {}; WAIT FOR out", topic.with(&options)));
        let mut errors = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR; 8];
        errors[3] = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
        errors[7] = RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS;
        cluster.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Produce, &errors);
        client.run("INSERT INTO t SELECT generate_series(1, 500)");
        client.run("WAIT FOR out");
        let values = topic.records().into_iter().map(|record| String::from_utf8(record.value.unwrap()).unwrap());
        let mut numbers: Vec<i32> = values.map(|value| value.parse().unwrap()).collect();
        numbers.sort();
        assert_eq!(numbers, (1..=500).collect::<Vec<_>>(), "transactions = {transactions}");
        assert!(server.log().contains("try again"));
    }
}

#[test]
fn a_record_that_is_too_large_holds_the_sink_until_the_limit_is_raised() {
    let (cluster, server) = (Cluster::mock(), Server::start(2));
    let (topic, mut client) = (cluster.topic("out", 1), server.connect());
    client.run("CREATE TABLE t (t text) WITH (append_only = true)");
    assert_fails(
        &mut client,
        &format!("CREATE SINK out FROM t {}", topic.with("format = 'text', key = 'k'")),
        "42703",
        "key",
    );
    client.run(&format!("CREATE SINK out FROM t {}", topic.with("format = 'text'")));
    client.run("INSERT INTO t VALUES (repeat('x', 1100000))");
    assert_fails(&mut client, "WAIT FOR out", "54000", "message.max.bytes");
    client.run("ALTER SINK out SET (properties.message.max.bytes = 2000000); WAIT FOR out");
    assert_eq!(topic.records().len(), 1);
}

#[test]
fn a_restored_sink_refuses_a_topic_that_has_moved_past_its_savepoint() {
    let (cluster, mut server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("out", 2), server.connect());
    client.run("CREATE TABLE t (n int) WITH (append_only = true); INSERT INTO t VALUES (1)");
    client.run(&format!("CREATE SINK out FROM t {}; WAIT FOR out", topic.sink("format = 'text'")));
    client.run("CREATE SAVEPOINT TO 'saved'");
    client.run("INSERT INTO t VALUES (2)");
    client.run("WAIT FOR out");
    server.kill();
    let restored = Server::start_with(2, &["--restore", server.file_root().join("saved").to_str().unwrap()]);
    let mut client = restored.connect();
    client.run("INSERT INTO t VALUES (3)");
    assert_fails(&mut client, "WAIT FOR out", "55000", "moved past the savepoint");
    assert_eq!(topic.records().len(), 2);
}

#[test]
fn a_sink_cannot_be_moved_to_brokers_that_are_away() {
    let (cluster, away, server) = (Cluster::start(), Cluster::mock(), Server::start(1));
    let (topic, mut client) = (cluster.topic("out", 1), server.connect());
    client.run("CREATE TABLE t (n int) WITH (append_only = true)");
    client.run(&format!("CREATE SINK out FROM t {}", topic.sink("format = 'text'")));
    away.set_up(false);
    assert_fails(
        &mut client,
        &format!("ALTER SINK out SET (brokers = '{}')", away.brokers),
        "08006",
        "could not reach",
    );
    client.run("INSERT INTO t VALUES (1)");
    client.run("WAIT FOR out");
    assert_eq!(topic.shown(), ["- 1"]);
}

#[test]
fn a_source_and_a_sink_keep_their_places_when_they_are_altered() {
    let (cluster, mut server) = (Cluster::start(), Server::start(1));
    let (input, output, mut client) = (cluster.topic("in", 1), cluster.topic("out", 1), server.connect());
    input.send_values(0, ["{\"n\": 1, \"note\": \"early\"}"]);
    client.run(&format!("CREATE SOURCE s (n int) {}", input.with("format = 'json'")));
    client.run(&format!("CREATE SINK out FROM s {}; WAIT FOR out", output.sink("format = 'csv'")));

    let brokers = format!("brokers = '{0},{0}'", cluster.brokers);
    client.run(&format!("ALTER SOURCE s SET ({brokers}, properties.client.id = 'renamed')"));
    client.run(&format!("ALTER SINK out SET ({brokers}, commit_interval = '10 milliseconds')"));
    client.run("ALTER SOURCE s ADD COLUMN note text");
    assert_fails(&mut client, "ALTER SOURCE s SET (topic = 'other')", "0A000", "topic");
    input.send_values(0, ["{\"n\": 2, \"note\": \"late\"}"]);
    client.run("WAIT FOR out");
    server.restart(2);
    let mut client = server.connect();
    input.send_values(0, ["{\"n\": 3}"]);
    client.run("WAIT FOR out");
    assert_eq!(output.shown(), ["- 1", "- 2", "- 3"]);
    assert_eq!(client.lines("SELECT * FROM s ORDER BY n"), ["1 NULL", "2 late", "3 NULL"]);
}
