//! Reading topics.

use std::net::TcpListener;

use millrace_sql_tests::{Server, Sql, wait_until};
use rdkafka::Offset;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::cluster::{Cluster, Record, Topic};
use super::{assert_fails, error_text};

const STATUS: &str = "SELECT status FROM millrace.sources";

fn numbers(range: std::ops::Range<i32>) -> impl Iterator<Item = String> {
    range.map(|n| format!("{{\"n\": {n}}}"))
}

fn create_total(client: &mut impl Sql, topic: &Topic) {
    client.run(&format!("CREATE SOURCE s (n int) {}", topic.with("format = 'json'")));
    client.run("CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM s; WAIT FOR total");
}

fn total(client: &mut impl Sql, view: &str) -> String {
    client.run(&format!("WAIT FOR {view}"));
    client.lines(&format!("SELECT * FROM {view}")).remove(0)
}

#[test]
fn other_nodes_decode_large_batches() {
    let (cluster, server) = (Cluster::mock(), Server::start_cluster(3, 1, &[], &[]));
    let (topic, mut client) = (cluster.topic("large", 4), server.connect());
    let padded = |n| if n == 777 { "torn".to_owned() } else { format!("{{\"n\": {n}, \"rest\": \"{:200}\"}}", "") };
    (0..4).for_each(|partition| topic.send_values(partition, (0..5000).map(padded)));
    create_total(&mut client, &topic);
    assert_eq!(total(&mut client, "total"), format!("19996 {}", 4 * (4999 * 2500 - 777)));
    assert_eq!(client.lines("SELECT DISTINCT split_part(position, ':', 2), raw FROM millrace.rejected"), ["777 torn"]);
    assert_eq!(client.lines("SELECT sent_bytes > 1000000 FROM millrace.nodes WHERE node = 0"), ["t"]);
}

#[test]
fn every_partition_is_read_once_by_views_queries_and_restarts() {
    let (cluster, mut server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("numbers", 3), server.connect());
    topic.send_values(0, numbers(0..100));
    create_total(&mut client, &topic);
    topic.send_values(2, numbers(100..200));
    assert_eq!(total(&mut client, "total"), "200 19900");
    client.run(&format!("CREATE SOURCE inferred {}", topic.with("format = 'json'")));
    assert_eq!(client.lines("SELECT max(n) + 1 FROM inferred"), ["200"]);
    let expected = [100, 0, 100].map(Offset::Offset);
    wait_until("the group has the offsets", || topic.committed("millrace.s") == expected);

    client.run("ALTER SOURCE s PAUSE");
    topic.send_values(1, numbers(200..300));
    assert_eq!(client.lines("SELECT count(*), sum(n) FROM s"), ["300 44850"]);
    client.run("ALTER SOURCE s RESUME; CREATE MATERIALIZED VIEW later AS SELECT count(*), max(n) FROM s");
    server.restart(1);
    let mut client = server.connect();
    assert_eq!([total(&mut client, "total"), total(&mut client, "later")], ["300 44850", "300 299"]);
}

#[test]
fn metadata_columns_and_bad_records() {
    let (cluster, server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("mixed", 2), server.connect());
    let headers = [("trace".to_owned(), "abc".to_owned())].into();
    topic.send([
        Record { headers, ..Record::new(1, "{\n  \"N\": 1\n}").keyed("7").at(1_700_000_000_123) },
        Record::new(1, "{\"n\": 2"),
        Record::new(1, "{\"n\": 3}\n{\"n\": 4}"),
        Record::new(1, b"{\"n\": 5, \"t\": \"\xff\"}"),
        Record::new(1, ""),
        Record { partition: 1, ..Record::tombstone("7") },
        Record::new(1, "{\"n\": 6}").keyed("seven"),
        Record::new(1, "{\"n\": 7}").at(1000),
    ]);
    let columns = "n int, key int METADATA, raw bytea METADATA FROM 'key', p int METADATA FROM 'partition' VIRTUAL, \
        o bigint METADATA FROM 'offset', ts timestamptz METADATA FROM 'timestamp', headers jsonb METADATA, next bigint AS o + 1";
    client.run(&format!("CREATE SOURCE s ({columns}) {}", topic.with("format = 'json'")));
    client.run("CREATE MATERIALIZED VIEW v AS SELECT * FROM s; WAIT FOR v");
    assert_eq!(
        client.lines("SELECT * FROM v ORDER BY n"),
        [
            r#"1 7 \x37 1 0 2023-11-14 22:13:20.123+00 {"trace": "abc"} 1"#,
            "7 NULL NULL 1 7 1970-01-01 00:00:01+00 {} 8"
        ]
    );
    let rejected = client.lines("SELECT position FROM millrace.rejected ORDER BY 1");
    assert_eq!(rejected, [1, 2, 3, 4, 6].map(|offset| format!("{}/1:{offset}", topic.name)));
}

#[test]
fn a_csv_or_text_message_is_one_record_whatever_it_holds() {
    let (cluster, server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("lines", 1), server.connect());
    topic.send_values(0, ["1,\"two\nlines\"", "2,\"open", "3,closed\"\r\n", "4,a\n5,b", "6,"]);
    client.run(&format!("CREATE SOURCE c (n int, t text) {}", topic.with("format = 'csv'")));
    assert_eq!(client.lines("SELECT * FROM c ORDER BY n"), ["1 two\nlines", "3 closed\"", "6 NULL"]);
    client.run(&format!("CREATE SOURCE t (o bigint METADATA FROM 'offset', t text) {}", topic.with("format = 'text'")));
    assert_eq!(client.lines("SELECT t FROM t WHERE o = 3"), ["4,a\n5,b"]);
}

#[test]
fn the_start_is_fixed_when_the_source_is_created() {
    let (cluster, mut server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("timed", 2), server.connect());
    let send = |n: i32| topic.send([Record::new(n % 2, n.to_string()).at(1_700_000_000_000 + 1000 * i64::from(n))]);
    (0..4).for_each(send);
    let create = |name: &str, start: &str| {
        format!("CREATE SOURCE {name} (n int) {}", topic.with(&format!("format = 'text', start = '{start}'")))
    };
    for (name, start) in [("a", "latest"), ("b", "1:1"), ("c", "2023-11-14 22:13:22+00")] {
        client.run(&create(name, start));
    }
    assert_fails(&mut client, &create("d", "0:3"), "22023", "from offset 0 to 2");
    assert_fails(&mut client, &create("d", "2:0"), "22023", "2 partitions");
    assert_fails(&mut client, &create("d", "soon"), "22023", "earliest");
    send(4);
    server.restart(2);
    let mut client = server.connect();
    let read = ["a", "b", "c"].map(|name| client.lines(&format!("SELECT n FROM {name} ORDER BY n")).join(" "));
    // The mock finds no record by its time, which stands for the end.
    assert_eq!(read, ["4", "0 2 3 4", if cluster.mock.is_some() { "4" } else { "2 3 4" }]);
}

#[test]
fn each_partition_has_a_watermark_and_an_idle_one_is_left_out() {
    let (cluster, server) = (Cluster::start(), Server::start_with(2, &["--clock", "manual"]));
    let (topic, mut client) = (cluster.topic("clicks", 2), server.connect());
    let with = topic.with("format = 'text', idle_timeout = '1 minute'");
    client.run(&format!("CREATE SOURCE s (ts timestamp, WATERMARK FOR ts AS ts) {with}"));
    client.run("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s");
    topic.send_values(0, ["2024-01-01 10:00", "2024-01-01 09:59"]);
    topic.send_values(1, ["2024-01-01 08:00"]);
    assert_eq!(total(&mut client, "v"), "2");
    let state = "SELECT watermark::timestamp::time, held_back_by FROM millrace.sources";
    assert_eq!(client.lines(state), [format!("08:00:00 {}/1", topic.name)]);

    client.run("ALTER SYSTEM SET CLOCK = '2000-01-01 00:00:30+00'");
    topic.send_values(0, ["2024-01-01 11:00"]);
    client.run("WAIT FOR v; ALTER SYSTEM SET CLOCK = '2000-01-01 00:01:10+00'");
    wait_until("the silent partition is left out", || client.lines(state) == [format!("11:00:00 {}/0", topic.name)]);
    topic.send_values(1, ["2024-01-01 10:30", "2024-01-01 11:30"]);
    assert_eq!(total(&mut client, "v"), "4");
    assert_eq!(client.lines("SELECT count(*) FROM s"), ["4"]);
}

#[test]
fn mistakes_are_refused_at_create_and_show_no_password() {
    let (cluster, server) = (Cluster::mock(), Server::start(1));
    let (topic, mut client) = (cluster.topic("t", 1), server.connect());
    for (columns, options, code, words) in [
        ("n int", "format = 'xml'", "22023", "protobuf"),
        ("n int", "format = 'json', header = true", "22023", "unrecognized option"),
        ("n int", "format = 'avro'", "22023", "schema_registry"),
        ("n int, m int", "format = 'text'", "22023", "exactly one column"),
        ("n int METADATA", "format = 'json'", "22023", "no metadata"),
        ("n int METADATA FROM 'offset'", "format = 'json'", "42804", "bigint"),
        ("n int, key text METADATA", "format = 'json', envelope = 'retract'", "0A000", "METADATA"),
        ("n int", "format = 'json', properties.plugin.library.paths = 'x'", "22023", "cannot be set"),
        ("n int", "format = 'json', properties.sasl.kerberos.kinit.cmd = 'true'", "22023", "cannot be set"),
        ("n int", "format = 'json', properties.ssl.engine.location = 'x'", "22023", "cannot be set"),
        ("n int", "format = 'json', properties.isolation.level = 'read_uncommitted'", "22023", "cannot be set"),
        ("n int", "format = 'json', properties.fetch.min.bytes = 'many'", "22023", "fetch.min.bytes"),
        ("n int", "format = 'json', properties.sasl.mechanism = 'GSSAPI'", "0A000", "SCRAM"),
        ("n int", "format = 'json', properties.ssl.ca.location = '../log'", "42501", "permission denied"),
    ] {
        assert_fails(&mut client, &format!("CREATE SOURCE s ({columns}) {}", topic.with(options)), code, words);
    }
    assert_eq!(client.error_code("CREATE TABLE t (key text METADATA)"), "0A000");
    assert_eq!(
        client.error_code("CREATE SOURCE s (key text METADATA) WITH (connector = 'generator', kind = 'counter')"),
        "0A000"
    );

    cluster.mock.as_ref().unwrap().topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    assert_fails(
        &mut client,
        &format!("CREATE SOURCE s (n int) {}", topic.with("format = 'json'")),
        "42704",
        "does not exist",
    );
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let with = format!(
        "WITH (connector = 'kafka', brokers = '{closed}', topic = 't', format = 'json', properties.security.protocol = 'sasl_ssl', \
         properties.sasl.mechanism = 'PLAIN', properties.sasl.username = 'ann', properties.sasl.password = 'hunter2')"
    );
    for statement in [format!("CREATE SOURCE s (n int) {with}"), format!("CREATE SINK out {with} AS SELECT 1 AS n")] {
        let error = error_text(&mut client, &statement);
        assert!(error.starts_with("08006") && error.contains("refused") && !error.contains("hunter2"), "{error}");
    }
    assert!(!server.log().contains("hunter2"));
}

#[test]
fn a_source_outlasts_errors_and_an_outage_that_spans_a_restart() {
    let (cluster, mut server) = (Cluster::mock(), Server::start(2));
    let (topic, mut client) = (cluster.topic("numbers", 2), server.connect());
    create_total(&mut client, &topic);
    let errors =
        [RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT];
    cluster.mock.as_ref().unwrap().request_errors(RDKafkaApiKey::Fetch, &errors);
    topic.send_values(0, numbers(0..10));
    assert_eq!(total(&mut client, "total"), "10 45");

    cluster.set_up(false);
    server.restart(2);
    let mut client = server.connect();
    assert_eq!(client.lines("SELECT * FROM total"), ["10 45"]);
    wait_until("the source is retrying", || client.lines(STATUS) == ["retrying"]);
    cluster.set_up(true);
    topic.send_values(1, numbers(10..20));
    assert_eq!(total(&mut client, "total"), "20 190");
    assert_eq!(client.lines(STATUS), ["running"]);

    cluster.set_up(false);
    wait_until("the source is retrying", || client.lines(STATUS) == ["retrying"]);
    cluster.set_up(true);
    topic.send_values(0, numbers(20..30));
    assert_eq!(total(&mut client, "total"), "30 435");
}

/// The mock drops a partition's oldest records once it holds 5 MiB.
fn push_out_old_records(topic: &Topic, mut after_each: impl FnMut()) {
    for _ in 0..6 {
        topic.send_values(0, [format!("{{\"n\": 0, \"padding\": \"{}\"}}", " ".repeat(1 << 20))]);
        after_each();
    }
}

#[test]
fn a_new_view_starts_at_the_oldest_record_left_but_an_unread_one_that_expires_fails_the_source() {
    let (cluster, mut server) = (Cluster::mock(), Server::start(2));
    let (topic, mut client) = (cluster.topic("short", 1), server.connect());
    create_total(&mut client, &topic);
    topic.send_values(0, numbers(1..4));
    client.run("WAIT FOR total");
    push_out_old_records(&topic, || client.run("WAIT FOR total"));
    let left = format!("{} 0", topic.records().len());
    assert_eq!(client.lines("SELECT count(*), sum(n) FROM s"), [left.as_str()]);
    client.run("CREATE MATERIALIZED VIEW later AS SELECT count(*), sum(n) FROM s");
    server.restart(2);
    let mut client = server.connect();
    assert_eq!([total(&mut client, "total"), total(&mut client, "later")], ["9 6", &left]);

    client.run("ALTER SOURCE s PAUSE");
    push_out_old_records(&topic, || {});
    client.run("ALTER SOURCE s RESUME");
    assert_fails(&mut client, "WAIT FOR total", "55000", "offset 9 of short/0 has expired");
    assert_eq!(client.lines(STATUS), ["failed"]);
}

/// The mock can neither add partitions nor compact, so the source is moved to another with a topic of the same name.
#[test]
fn a_new_partition_is_read_and_a_changed_record_fails_only_what_reads_it_again() {
    let (before, after, server) = (Cluster::mock(), Cluster::mock(), Server::start(2));
    let (narrow, wide, mut client) = (before.topic("t", 1), after.topic("t", 2), server.connect());
    narrow.send_values(0, numbers(0..3));
    create_total(&mut client, &narrow);
    wide.send_values(0, numbers(10..14));
    wide.send_values(1, numbers(100..101));
    client.run(&format!("ALTER SOURCE s SET (brokers = '{}')", after.brokers));
    assert_eq!(total(&mut client, "total"), "5 116");
    assert_fails(&mut client, "CREATE MATERIALIZED VIEW later AS SELECT * FROM s", "55000", "compacted");
    assert_eq!(total(&mut client, "total"), "5 116");
}

#[test]
fn a_record_past_the_limit_is_rejected() {
    let (cluster, server) = (Cluster::mock(), Server::start(2));
    let (topic, mut client) = (cluster.topic("large", 1), server.connect());
    create_total(&mut client, &topic);
    topic.send_values(0, [vec![b' '; (16 << 20) + 1]]);
    assert_eq!(total(&mut client, "total"), "0 NULL");
    assert_eq!(
        client.lines("SELECT detail FROM millrace.rejected"),
        ["the record is longer than the limit of 16777216 bytes"]
    );
}

#[test]
fn a_partition_that_is_far_ahead_in_event_time_waits_and_loses_nothing() {
    let (cluster, server) = (Cluster::mock(), Server::start(2));
    let (topic, mut client) = (cluster.topic("skewed", 2), server.connect());
    for (partition, first) in [(0, 0), (1, 1_000_000)] {
        topic.send((1..=130_000).map(|n| Record::new(partition, "1").at(first + n)));
    }
    let columns = "n int, ts timestamp METADATA FROM 'timestamp', WATERMARK FOR ts AS ts";
    client.run(&format!("CREATE SOURCE s ({columns}) {}", topic.with("format = 'text'")));
    client.run("CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM s");
    assert_eq!(total(&mut client, "v"), "260000");
}
