//! Statements that last: subscriptions through each door, and the ways to stop them.

use millrace_sql_tests::{Server, Sql, wait_until};

use crate::raw::Raw;

fn server_with_view() -> Server {
    let server = Server::start(1);
    server.connect().run(
        "CREATE TABLE t (n int); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t",
    );
    server
}

/// The next row of a changelog, without its epoch.
fn change(raw: &mut Raw) -> String {
    let row = raw.answer().replace('\t', ",");
    row.split_once(',').unwrap_or_else(|| panic!("{row} is not a change")).1.trim_end_matches(')').to_owned()
}

#[test]
fn changes_arrive_as_they_happen_until_a_cancel() {
    let server = server_with_view();
    let (mut raw, mut writer) = (Raw::connect(&server), server.connect());
    for (sql, opening) in [("SUBSCRIBE total", "T"), ("COPY (SUBSCRIBE total) TO STDOUT", "H")] {
        assert_eq!([raw.query(sql).answer(), change(&mut raw)], [opening, "1,1"]);
        writer.run("INSERT INTO t VALUES (2)");
        assert_eq!([change(&mut raw), change(&mut raw)], ["-1,1", "1,3"]);
        assert_eq!(raw.cancel().answers(), "E(57014) Z(I)");
        writer.run("DELETE FROM t WHERE n = 2");
    }
}

#[test]
fn a_portal_over_a_subscription_resumes_where_it_stopped() {
    let server = server_with_view();
    let mut raw = Raw::connect(&server);
    raw.parse("", "SUBSCRIBE total").bind("", &[]).execute(2).send(b'H', b"");
    assert_eq!([raw.answer(), raw.answer(), change(&mut raw), raw.answer()], ["1", "2", "1,1", "s"]);
    server.connect().run("INSERT INTO t VALUES (2)");
    raw.execute(1).send(b'H', b"");
    assert_eq!([change(&mut raw), raw.answer()], ["-1,1", "s"]);
    raw.execute(1).send(b'S', b"");
    assert_eq!([change(&mut raw), raw.answers()], ["1,3", "s Z(I)"]);
}

#[test]
fn fetch_returns_what_there_is_or_nothing_at_its_timeout() {
    let server = server_with_view();
    let mut client = server.connect();
    client.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE total");
    let mut fetch = |sql| -> Vec<(i64, i64)> {
        client.query(sql, &[]).unwrap().iter().map(|row| (row.get("_diff"), row.get("sum"))).collect()
    };
    assert_eq!(fetch("FETCH 10 c"), [(1, 1)]);
    assert_eq!(fetch("FETCH ALL c WITH (timeout = '10ms')"), []);
    server.connect().run("INSERT INTO t VALUES (2)");
    assert_eq!(fetch("FETCH 1 c"), [(-1, 1)]);
    assert_eq!(fetch("FETCH ALL c WITH (timeout = '1 minute')"), [(1, 3)]);
}

#[test]
fn a_cancel_stops_a_query_and_a_copy_but_not_the_next_statement() {
    let server = server_with_view();
    let mut raw = Raw::connect(&server);
    assert_eq!(raw.query("SELECT * FROM generate_series(1, 10000) a, generate_series(1, 1000000) b").answer(), "T");
    assert!(raw.cancel().answers().ends_with("E(57014) Z(I)"));
    assert_eq!(raw.query("COPY t FROM STDIN").answer(), "G");
    assert_eq!(raw.send(b'd', b"5\n").cancel().answers(), "E(57014) Z(I)");
    assert_eq!(raw.send(b'c', b"").cancel().query("SELECT * FROM total").answers(), "T D(1) C(SELECT 1) Z(I)");
}

#[test]
fn timeouts_end_a_statement_or_an_idle_transaction() {
    let server = server_with_view();
    let mut client = server.connect();
    client.run("SET statement_timeout = '50ms'");
    assert_eq!(client.error_code("SUBSCRIBE total"), "57014");
    let endless = "SELECT count(*) FROM generate_series(1, 1000000) a, generate_series(1, 1000000) b WHERE a + b < 0";
    assert_eq!(client.error_code(endless), "57014");

    let mut raw = Raw::connect(&server);
    assert_eq!(raw.query("SET idle_in_transaction_session_timeout = 10; BEGIN").answers(), "C(SET) C(BEGIN) Z(T)");
    assert_eq!(raw.answers(), "E(25P03) closed");
}

#[test]
fn a_vanished_client_loses_its_writes_and_frees_its_dataflow() {
    let server = server_with_view();
    let mut client = server.connect();
    let mut operators = || client.lines("SELECT count(*) FROM millrace.operators");
    let before = operators();
    let mut raw = Raw::connect(&server);
    raw.query("BEGIN; INSERT INTO t VALUES (7); SUBSCRIBE (SELECT n, count(*) FROM t GROUP BY n)");
    assert_eq!([raw.answer(), raw.answer(), raw.answer(), change(&mut raw)][3], "1,1,1");
    assert_ne!(operators(), before);
    drop(raw);
    wait_until("the subscription's dataflow is gone", || operators() == before);
    assert_eq!(client.lines("SELECT * FROM total"), ["1"]);
}

#[test]
fn sigterm_tells_every_client_and_keeps_what_was_committed() {
    let mut server = server_with_view();
    let [mut idle, mut subscriber, mut copier, mut stalled] = [(); 4].map(|()| Raw::connect(&server));
    assert_eq!([subscriber.query("SUBSCRIBE total").answer(), change(&mut subscriber)], ["T", "1,1"]);
    assert_eq!(copier.query("COPY t FROM STDIN").answer(), "G");
    assert_eq!(stalled.query("SELECT repeat('x', 1000) FROM generate_series(1, 1000000)").answer(), "T");
    copier.send(b'd', b"5\n");
    assert!(server.terminate().success());
    for client in [&mut idle, &mut subscriber] {
        assert_eq!(client.answers(), "E(57P01) closed");
    }
    server.restart(1);
    assert_eq!(server.connect().lines("SELECT * FROM total"), ["1"]);
}
