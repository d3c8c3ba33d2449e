//! Avro and Protobuf, checked against their libraries.

use apache_avro::types::Value as Avro;
use apache_avro::{Schema, reader::datum::GenericDatumReader, writer::datum::GenericDatumWriter};
use millrace_sql_tests::{Server, Sql, wait_until};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::registry::Registry;
use super::{assert_fails, error_text};

/// Registers a record's schema, and writes one.
fn avro(registry: &Registry, fields: Value, values: Vec<Avro>) -> Vec<u8> {
    let names = fields.as_array().unwrap().iter().map(|field| field["name"].as_str().unwrap().to_owned());
    let record = Avro::Record(names.zip(values).collect());
    let text = json!({ "type": "record", "name": "Event", "fields": fields }).to_string();
    let schema = Schema::parse_str(&text).unwrap();
    let body = GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(record).unwrap();
    [registry.add("events-value", json!({ "schema": text })), body].concat()
}

#[test]
fn avro_records_are_read_by_name_as_their_schema_evolves() {
    let (cluster, registry, server) = (Cluster::start(), Registry::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("events", 1), server.connect());
    let first = json!([{ "name": "id", "type": "int" }, { "name": "who", "type": "string" }, { "name": "gone", "type": "bytes" }]);
    let first = avro(&registry, first, vec![1.into(), "ann".into(), Avro::Bytes(vec![1])]);
    let second = json!([
        { "name": "user", "type": { "type": "enum", "name": "User", "symbols": ["ann", "bob"] }, "aliases": ["who"] },
        { "name": "ID", "type": "long" },
        { "name": "price", "type": { "type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 3 } },
        { "name": "at", "type": ["null", { "type": "long", "logicalType": "timestamp-millis" }] },
        { "name": "tags", "type": { "type": "map", "values": { "type": "array", "items": "double" } } },
    ]);
    let values = vec![
        Avro::Enum(1, "bob".into()),
        2_i64.into(),
        Avro::Decimal(apache_avro::Decimal::new([0xf6]).unwrap()),
        Avro::Union(1, Avro::TimestampMillis(1500).into()),
        Avro::Map([("a\"".to_owned(), Avro::Array(vec![0.5.into()]))].into()),
    ];
    let second = avro(&registry, second, values);
    registry.add("name", json!({ "schema": r#"{"type": "enum", "name": "Name", "symbols": ["eve"]}"# }));
    let third = r#"{"type": "record", "name": "Event", "fields": [{"name": "id", "type": "int"}, {"name": "who", "type": "Name"}]}"#;
    let references = json!([{ "name": "Name", "subject": "name", "version": 1 }]);
    let third =
        [registry.add("events-value", json!({ "schema": third, "references": references })), vec![6, 0]].concat();
    let nested = r#"{"type": "record", "name": "Deep", "fields": [{"name": "next", "type": "Deep"}]}"#;
    let endless = r#"{"type": "array", "items": "null"}"#;
    let bad = [
        b"{}".to_vec(),
        vec![0, 0, 0, 9, 9],
        first[..7].to_vec(),
        registry.add("deep", json!({ "schema": nested })),
        [registry.add("endless", json!({ "schema": endless })), vec![0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f]].concat(),
    ];
    let with = topic.with(&format!("format = 'avro', {}", registry.option()));
    client.run(&format!("CREATE SOURCE s (id bigint, who text, price numeric, at timestamptz, tags jsonb) {with}"));
    client.run("CREATE MATERIALIZED VIEW v AS SELECT * FROM s");

    registry.state.lock().unwrap().is_down = true;
    topic.send_values(0, [first, second, third].into_iter().chain(bad));
    wait_until("the source is retrying", || client.lines("SELECT status FROM millrace.sources") == ["retrying"]);
    registry.state.lock().unwrap().is_down = false;
    client.run("WAIT FOR v");
    let rows =
        ["1 ann NULL NULL NULL", r#"2 bob -0.01 1970-01-01 00:00:01.5+00 {"a\"": [0.5]}"#, "3 eve NULL NULL NULL"];
    assert_eq!(client.lines("SELECT * FROM v ORDER BY id"), rows);
    assert_eq!(client.lines("SELECT * FROM s ORDER BY id"), rows);
    assert_eq!(
        client.lines("SELECT detail FROM millrace.rejected ORDER BY position"),
        [
            "the record does not start with a zero byte and a schema's id",
            "the registry has no schema 2313",
            "invalid Avro: the record ends early",
            "the record nests more than 64 levels deep",
            "the record expands to too much",
        ]
    );
}

#[test]
fn avro_references_may_need_each_other_and_defaults_do_not_matter() {
    let (cluster, registry, server) = (Cluster::start(), Registry::start(), Server::start(1));
    let (topic, mut client) = (cluster.topic("events", 1), server.connect());
    let add = |name: &str, fields: Value, needs: &[&str]| {
        let schema = json!({ "type": "record", "name": name, "fields": fields }).to_string();
        let references: Vec<_> = needs.iter().map(|it| json!({ "name": it, "subject": it, "version": 1 })).collect();
        registry.add(name, json!({ "schema": schema, "references": references }))
    };
    add("Money", json!([{ "name": "unit", "type": { "type": "enum", "name": "Unit", "symbols": ["EUR"] } }]), &[]);
    add("Line", json!([{ "name": "price", "type": "Money" }, { "name": "unit", "type": "Unit" }]), &["Money"]);
    let fields = json!([{ "name": "id", "type": "int", "default": null }, { "name": "line", "type": "Line" }]);
    let first = [add("First", fields.clone(), &["Line", "Money"]), vec![2, 0, 0]].concat();
    let second = [add("Second", fields, &["Money", "Line"]), vec![4, 0, 0]].concat();
    topic.send_values(0, [first, second]);
    let with = topic.with(&format!("format = 'avro', {}", registry.option()));
    client.run(&format!("CREATE SOURCE s (id int, line jsonb) {with}"));
    assert_eq!(client.lines("SELECT id, line -> 'price' ->> 'unit' FROM s ORDER BY id"), ["1 EUR", "2 EUR"]);
}

#[test]
fn every_type_comes_back_from_each_binary_format() {
    const COLUMNS: &str = "(n int2, b bool, big int8, r float4, d float8, exact numeric(8,3), open numeric, t text, raw bytea, \
        day date, time time, ts timestamp, at timestamptz, span interval, u uuid, doc jsonb, ip inet, tags text[])";
    let (cluster, registry, server) = (Cluster::start(), Registry::start(), Server::start(2));
    let mut client = server.connect();
    client.run(&format!(
        "CREATE TABLE t {COLUMNS} WITH (append_only = true); INSERT INTO t (n, tags) VALUES (1, '{{}}')"
    ));
    client.run(
        r#"INSERT INTO t VALUES (2, false, -9223372036854775808, 0.1, 'NaN', -12.5, 1e-20, e'"a"\né', '\x00ff', '1969-07-20',
           '23:59:59.5', '1900-01-02 03:04:05.000006', '2024-02-29 12:00+02', '1 mon -2 days 03:00',
           'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1, "b"]}', '10.0.0.1/8', '{a,"b c"}')"#,
    );
    for format in ["avro", "protobuf"] {
        let (topic, options) = (cluster.topic(format, 1), format!("format = '{format}', {}", registry.option()));
        client.run(&format!("CREATE SINK {format}_out FROM t {}; WAIT FOR {format}_out", topic.sink(&options)));
        client.run(&format!("CREATE SOURCE {format} {COLUMNS} {}", topic.with(&options)));
        assert_eq!(
            client.lines(&format!("SELECT * FROM {format} ORDER BY n")),
            client.lines("SELECT * FROM t ORDER BY n")
        );
        if format == "avro" {
            let schema = Schema::parse_str(&registry.schema_of(&format!("{}-value", topic.name))).unwrap();
            let record = topic.records().pop().unwrap().value.unwrap();
            let read = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut &record[5..]).unwrap();
            let Avro::Record(fields) = read else { panic!("{read:?}") };
            assert_eq!(fields[9], ("day".to_owned(), Avro::Union(1, Avro::Date(-165).into())));
        }
    }
}

#[test]
fn protobuf_with_a_schema_in_the_statement() {
    const SCHEMA: &str = "syntax = \"proto3\"; message Other {} message Order { enum State { NEW = 0; PAID = 1; } \
        uint32 id = 1; State state = 2; optional string note = 3; map<string, int32> items = 4; }";
    let (cluster, server) = (Cluster::start(), Server::start(2));
    let (topic, mut client) = (cluster.topic("orders", 1), server.connect());
    let options = format!("format = 'protobuf', message = 'Order', schema = '{SCHEMA}'");
    let sink = |query: &str| format!("CREATE SINK out {} AS {query}", topic.sink(&options));
    assert_fails(&mut client, &sink("SELECT 1 AS other"), "42703", "no field");
    assert_fails(&mut client, &sink("SELECT true AS id"), "42804", "does not fit");
    client.run(&format!("{}; WAIT FOR out", sink("SELECT 150 AS id, 'PAID' AS state")));
    assert_eq!(topic.records()[0].value.as_deref(), Some(&b"\x08\x96\x01\x10\x01"[..]));

    topic.send_values(0, [&b"\x1a\x00\x22\x05\x0a\x01a\x10\x02\x48\x01"[..], b"\x08"]);
    client.run(&format!("CREATE SOURCE s (id int, state text, note text, items jsonb) {}", topic.with(&options)));
    assert_eq!(client.lines("SELECT * FROM s ORDER BY id"), [r#"0 NEW  {"a": 2}"#, "150 PAID NULL {}"]);
    let deep = format!("{}{}", "message A { ".repeat(3000), "}".repeat(2999));
    for schema in ["import \"other.proto\"; message A {}", &deep] {
        let with = topic.with(&format!("format = 'protobuf', schema = '{schema}'"));
        assert_fails(&mut client, &format!("CREATE SOURCE bad (n int) {with}"), "22023", "invalid Protobuf schema");
    }
}

#[test]
fn protobuf_may_import_what_a_registry_has_built_in() {
    const SCHEMA: &str = r#"syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "google/type/date.proto"; import "google/type/timeofday.proto";
        message Value {
          int32 id = 1 [(confluent.field_meta) = { params: [{ key: "connect.type", value: "int16" }] }];
          google.type.Date born = 2; google.type.TimeOfDay wakes = 3; confluent.type.Decimal price = 4;
        }"#;
    let (cluster, registry, server) = (Cluster::start(), Registry::start(), Server::start(1));
    let (topic, mut client) = (cluster.topic("people", 1), server.connect());
    let frame = registry.add("people-value", json!({ "schema": SCHEMA, "schemaType": "PROTOBUF" }));
    topic.send_values(0, [[frame, vec![0, 0x08, 7, 0x12, 2, 0x10, 5]].concat()]);
    let with = topic.with(&format!("format = 'protobuf', {}", registry.option()));
    client.run(&format!("CREATE SOURCE s (id int2, born jsonb) {with}"));
    assert_eq!(client.lines("SELECT id, born ->> 'month' FROM s"), ["7 5"]);
}

#[test]
fn the_registry_is_asked_at_create_with_its_login() {
    let (cluster, registry, server) = (Cluster::mock(), Registry::start(), Server::start(1));
    let (topic, mut client) = (cluster.topic("frozen", 1), server.connect());
    registry.state.lock().unwrap().login = Some("Basic YW5uOmFAYg==");
    let with = |login| topic.with(&format!("format = 'avro', schema_registry = 'http://{login}@{}'", registry.address));
    let error = error_text(&mut client, &format!("CREATE SOURCE s (n int) {}", with("ann:hunter2")));
    assert!(error.starts_with("08006") && error.contains("401") && !error.contains("hunter2"), "{error}");
    client.run(&format!("CREATE SOURCE s (n int) {}", with("ann:a%40b")));
    assert_fails(&mut client, &format!("CREATE SINK out FROM s {}", with("ann:a%40b")), "22023", "incompatible");
}
