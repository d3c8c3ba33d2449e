//! Seeing and ending other sessions.

use millrace_sql_tests::{Server, Sql, wait_until};
use postgres::{Client, NoTls};

use crate::raw::Raw;

fn await_state(observer: &mut Client, query: &str, state: &str) {
    let sql = format!("SELECT state FROM pg_stat_activity WHERE starts_with(query, '{query}')");
    wait_until(&format!("{query} is {state}"), || observer.lines(&sql) == [state]);
}

fn signal(observer: &mut Client, function: &str, query: &str) {
    let sql = format!("SELECT {function}(pid) FROM pg_stat_activity WHERE starts_with(query, '{query}')");
    assert_eq!(observer.lines(&sql), ["t"]);
}

#[test]
fn a_sleep_is_cancelled_and_its_session_terminated() {
    let server = Server::start(1);
    let (mut observer, mut sleeper) = (server.connect(), Raw::connect(&server));
    sleeper.query("BEGIN; SELECT pg_sleep('infinity')");
    await_state(&mut observer, "SELECT pg_sleep", "active");
    signal(&mut observer, "pg_cancel_backend", "SELECT pg_sleep");
    assert!(sleeper.answers().ends_with("E(57014) Z(E)"));
    await_state(&mut observer, "SELECT pg_sleep", "idle in transaction (aborted)");
    signal(&mut observer, "pg_terminate_backend", "SELECT pg_sleep");
    assert_eq!(sleeper.answers(), "E(57P01) closed");
    assert_eq!(observer.lines("SELECT pg_cancel_backend(-1), pg_sleep(-1) IS NULL"), ["f f"]);
}

#[test]
fn a_client_that_vanishes_or_never_reads_leaves_nothing_behind() {
    let server = Server::start(1);
    let mut observer = server.connect();
    observer.run("CREATE TABLE t (a int)");
    let [mut follower, mut loader, mut deaf, mut truncated] = [(); 4].map(|()| Raw::connect(&server));
    follower.query("SUBSCRIBE (SELECT count(*) FROM t)");
    loader.query("COPY t FROM STDIN").send(b'd', b"1\n");
    deaf.query("SELECT repeat('x', 1000) FROM generate_series(1, 100000000)");
    truncated.write(b"Q\0\0\x10\0SELECT");
    ["SUBSCRIBE", "COPY", "SELECT repeat"].iter().for_each(|query| await_state(&mut observer, query, "active"));
    signal(&mut observer, "pg_terminate_backend", "SELECT repeat");
    drop((follower, loader, truncated));
    let left =
        "SELECT (SELECT count(*) FROM pg_stat_activity), (SELECT count(*) FROM millrace.operators), count(*) FROM t";
    wait_until("all is freed", || observer.lines(left) == ["1 0 0"]);
}

#[test]
fn another_role_s_session_is_private() {
    let server = Server::start(1);
    let mut admin = server.connect();
    admin.run("CREATE USER ann; CREATE USER bob");
    let [mut ann, mut bob] = ["ann", "bob"].map(|user| server.config().user(user).connect(NoTls).unwrap());
    bob.run("SELECT 'private'");
    let own = ann.lines("SELECT inet_client_addr(), inet_server_port(), pg_postmaster_start_time() <= now()");
    assert_eq!(own, [format!("127.0.0.1 {} t", server.port())]);
    let seen = ann.lines("SELECT usename, state, query FROM pg_stat_activity WHERE pid <> pg_backend_pid() ORDER BY 1");
    assert_eq!(seen, ["bob NULL <insufficient privilege>", "millrace NULL <insufficient privilege>"]);
    for (function, user) in [("pg_cancel_backend", "bob"), ("pg_terminate_backend", "millrace")] {
        let sql = format!("SELECT {function}(pid) FROM pg_stat_activity WHERE usename = '{user}'");
        assert_eq!(ann.error_code(&sql), "42501");
    }
    assert_eq!(ann.error_code("SELECT set_config('role', 'millrace', false)"), "42501");
}

#[test]
fn an_update_s_error_shows_no_row_that_the_role_cannot_read() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int NOT NULL, b text); INSERT INTO t VALUES (1, 'private')");
    client.run("CREATE PROCEDURE blank(n int) BEGIN ATOMIC UPDATE t SET a = n; END");
    client.run("CREATE ROLE ann; GRANT UPDATE ON t TO ann; SET ROLE ann");
    for sql in ["UPDATE t SET a = NULL", "CALL blank(NULL)"] {
        let error = client.simple_query(sql).unwrap_err();
        assert_eq!(error.as_db_error().map(|error| (error.code().code(), error.detail())), Some(("23502", None)));
    }
}

#[test]
fn a_subscription_s_portal_gives_the_rows_that_there_are() {
    let server = Server::start(1);
    server.connect().run("CREATE TABLE t (a int); INSERT INTO t VALUES (1)");
    let mut raw = Raw::connect(&server);
    let answers = raw.parse("", "SUBSCRIBE t").bind("", &[]).execute(100).sync();
    assert!(answers.ends_with(",1,1) s Z(I)"), "{answers}");
}
