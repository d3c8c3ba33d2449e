//! The order and content of messages, for well-formed and malformed requests.

use millrace_sql_tests::{Server, Sql};
use postgres::NoTls;
use postgres::error::{ErrorPosition, SqlState};
use postgres::types::Type;
use rand::prelude::*;

use crate::raw::Raw;

fn server_with_table() -> (Server, Raw) {
    let server = Server::start(1);
    server.connect().run("CREATE TABLE t (id int PRIMARY KEY)");
    let raw = Raw::connect(&server);
    (server, raw)
}

#[test]
fn start_up_declines_encryption_and_later_protocols() {
    let server = Server::start(1);
    let mut raw = Raw::open(server.port());
    assert_eq!(raw.send_untyped(&80877103u32.to_be_bytes()).read_byte(), Some(b'N'));
    let answers = raw.send_untyped(b"\0\x03\0\x02user\0ann\0TimeZone\0asia/tokyo\0\0").answers();
    assert!(answers.starts_with("v R K"), "{answers}");
    assert!(answers.contains("S(TimeZone=Asia/Tokyo)") && answers.contains("S(server_version=16."), "{answers}");

    let refusal = |packet: &[u8]| Raw::open(server.port()).send_untyped(packet).answers();
    assert_eq!(refusal(b"\0\x02\0\0user\0ann\0\0"), "E(0A000) closed");
    assert_eq!(refusal(b"\0\x03\0\0\0"), "E(28000) closed");
    assert_eq!(refusal(b"\0\x03\0\0user\0\xff\0\0"), "E(22021) closed");
    assert_eq!(refusal(b"\0\x03\0\0user\0ann\0nonsense\0on\0\0"), "R E(42704) closed");
}

#[test]
fn connection_options_are_what_reset_returns_to() {
    let server = Server::start(1);
    let mut client = server.config().options("-c statement_timeout=9000 --app.name=a\\ b").connect(NoTls).unwrap();
    client.run("SET statement_timeout = 0; RESET ALL");
    assert_eq!(client.lines("SHOW statement_timeout; SHOW app.name"), ["9s", "a b"]);
}

#[test]
fn a_changed_setting_is_reported_and_so_is_its_rollback() {
    let (_server, mut raw) = server_with_table();
    assert_eq!(raw.query("BEGIN; SET TIME ZONE 'Asia/Tokyo'").answers(), "C(BEGIN) C(SET) S(TimeZone=Asia/Tokyo) Z(T)");
    assert_eq!(raw.query("ROLLBACK").answers(), "C(ROLLBACK) S(TimeZone=UTC) Z(I)");
}

#[test]
fn statements_sent_together_are_one_transaction() {
    let (_server, mut raw) = server_with_table();
    assert_eq!(raw.query("INSERT INTO t VALUES (1); SELECT * FROM missing").answers(), "C(INSERT 0 1) E(42P01) Z(I)");
    let answers = raw.query("INSERT INTO t VALUES (2); COMMIT; INSERT INTO t VALUES (3), (2)").answers();
    assert_eq!(answers, "C(INSERT 0 1) N(25P01) C(COMMIT) E(23505) Z(I)");
    assert_eq!(raw.query("SELECT * FROM t").answers(), "T D(2) C(SELECT 1) Z(I)");
    assert_eq!(raw.query(" ; -- nothing").answers(), "I Z(I)");
}

#[test]
fn a_failed_transaction_only_rolls_back() {
    let (_server, mut raw) = server_with_table();
    assert_eq!(raw.query("BEGIN; CREATE TABLE u (a int)").answers(), "C(BEGIN) C(CREATE TABLE) Z(T)");
    assert_eq!(raw.query("INSERT INTO t VALUES (1); SELEC").answers(), "E(42601) Z(E)");
    assert_eq!(raw.parse("", "SELECT 1").sync(), "E(25P02) Z(E)");
    assert_eq!(raw.parse("", "COMMIT").bind("", &[]).execute(0).sync(), "1 2 N(01000) C(ROLLBACK) Z(I)");
    assert_eq!(raw.query("SELECT * FROM u").answers(), "T C(SELECT 0) Z(I)");
}

#[test]
fn an_error_undoes_its_pipeline_and_skips_to_the_sync() {
    let (_server, mut raw) = server_with_table();
    raw.parse("add", "INSERT INTO t VALUES ($1)");
    for id in [b"1", b"1", b"2"] {
        raw.bind("add", &[id]).execute(0);
    }
    assert_eq!(raw.sync(), "1 2 C(INSERT 0 1) 2 E(23505) Z(I)");
    assert_eq!(raw.bind("add", &[b"1"]).execute(0).sync(), "2 C(INSERT 0 1) Z(I)");
    assert_eq!(raw.query("SELECT * FROM t").answers(), "T D(1) C(SELECT 1) Z(I)");
}

#[test]
fn a_portal_gives_its_rows_in_parts_until_the_transaction_ends() {
    let (_server, mut raw) = server_with_table();
    raw.parse("", "SELECT * FROM generate_series(1, 3)").bind("", &[]).send(b'D', b"P\0").execute(2).send(b'H', b"");
    assert_eq!([(); 6].map(|()| raw.answer()), ["1", "2", "T", "D(1)", "D(2)", "s"]);
    assert_eq!(raw.execute(2).execute(2).sync(), "D(3) C(SELECT 1) C(SELECT 0) Z(I)");
    assert_eq!(raw.execute(2).sync(), "E(34000) Z(I)");
}

#[test]
fn parameters_are_inferred_and_travel_in_binary() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (id bigint, name text, tags int[], score float8, data bytea)");
    let insert = client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4, $5) RETURNING *").unwrap();
    assert_eq!(insert.params(), [Type::INT8, Type::TEXT, Type::INT4_ARRAY, Type::FLOAT8, Type::BYTEA]);
    let row = client.query_one(&insert, &[&7i64, &"é", &vec![Some(1), None], &None::<f64>, &vec![0u8, 255]]).unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), (7i64, "é", vec![Some(1), None]));
    assert_eq!((row.get(3), row.get(4)), (None::<f64>, vec![0u8, 255]));
}

#[test]
fn a_prepared_statement_follows_the_catalog_but_keeps_its_types() {
    let (server, _) = server_with_table();
    let mut client = server.connect();
    let select = client.prepare("SELECT * FROM t").unwrap();
    client.run("DROP TABLE t; CREATE TABLE t (id int); INSERT INTO t VALUES (5)");
    assert_eq!(client.query_one(&select, &[]).unwrap().get::<_, i32>(0), 5);
    client.run("DROP TABLE t; CREATE TABLE t (id text)");
    assert_eq!(client.query(&select, &[]).unwrap_err().code(), Some(&SqlState::FEATURE_NOT_SUPPORTED));
}

#[test]
fn an_error_points_at_its_character() {
    let (server, _) = server_with_table();
    let error = server.connect().simple_query("SELECT 'é'; SELECT di FROM t").unwrap_err();
    assert_eq!(error.as_db_error().unwrap().position(), Some(&ErrorPosition::Original(20)));
}

#[test]
fn a_malformed_message_is_an_error_and_the_session_goes_on() {
    let (_server, mut raw) = server_with_table();
    assert_eq!(raw.send(b'Q', b"SELECT '\xff'\0").answers(), "E(22021) Z(I)");
    assert_eq!(raw.send(b'Q', b"SELECT 1").answers(), "E(08P01) Z(I)");
    assert_eq!(raw.send(b'Q', b"DELETE FROM t\0 WHERE false\0").answers(), "E(08P01) Z(I)");
    assert_eq!(raw.parse("", "SELECT 1; SELECT 2").sync(), "E(42601) Z(I)");
    assert_eq!(raw.parse("s", "SELECT $1::text").parse("s", "").sync(), "1 E(42P05) Z(I)");
    assert_eq!(raw.bind("s", &[]).sync(), "E(08P01) Z(I)");
    assert_eq!(raw.bind("s", &[b"a\0b"]).sync(), "E(22021) Z(I)");
    assert_eq!(raw.bind("other", &[]).sync(), "E(26000) Z(I)");
    assert_eq!(raw.send(b'B', b"\0s\0\0\0\0\x01\x7f\xff\xff\xff").sync(), "E(08P01) Z(I)");
    assert_eq!(raw.send(b'D', b"").sync(), "E(08P01) Z(I)");
    assert_eq!(raw.parse("loop", "EXECUTE loop").bind("loop", &[]).execute(0).sync(), "1 2 E(0A000) Z(I)");
    assert_eq!(raw.bind("s", &[b"ok"]).execute(0).sync(), "2 D(ok) C(SELECT 1) Z(I)");
}

#[test]
fn broken_framing_closes_only_that_connection() {
    let (server, mut bystander) = server_with_table();
    assert_eq!(Raw::connect(&server).write(b"Q\x7f\xff\xff\xff").answers(), "E(54000) closed");
    assert_eq!(Raw::connect(&server).write(b"Q\0\0\0\x01").answers(), "E(08P01) closed");
    assert_eq!(Raw::connect(&server).send(b'?', b"").answers(), "E(08P01) closed");
    assert_eq!(bystander.query("SELECT 1").answers(), "T D(1) C(SELECT 1) Z(I)");
}

#[test]
fn random_message_bodies_never_cause_an_internal_error() {
    let (_server, mut raw) = server_with_table();
    let mut random = StdRng::seed_from_u64(7);
    for _ in 0..1000 {
        let body: Vec<u8> =
            (0..random.random_range(0..16)).map(|_| *b"\0\0\0\0\x01\x04SP\xff".choose(&mut random).unwrap()).collect();
        let message_type = *b"PBDECHdcf".choose(&mut random).unwrap();
        let answers = raw.parse("", "SELECT $1::int").send(message_type, &body).sync();
        assert!(answers.ends_with("Z(I)") && !answers.contains("XX000"), "{message_type} {body:?}: {answers}");
    }
}
