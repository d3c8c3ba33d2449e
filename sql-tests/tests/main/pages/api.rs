//! Files, logins, statements and live queries.

use std::io::Write;
use std::net::TcpStream;

use millrace_sql_tests::{Server, Sql, wait_until};
use serde_json::{Value, json};

use super::{Page, answer, as_role, post, start};
use crate::http::{get, status};

#[test]
fn the_console_is_served_without_a_login_and_under_a_strict_policy() {
    let server = Server::start_in(1, &["--http", "127.0.0.1:0"], &[("MILLRACE_PASSWORD", "secret")]);
    for path in ["/", "/d/any%3Cscript%3E", "/sql", "/design/a/b"] {
        let page = get(&server, path).send().unwrap();
        let policy = page.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
        assert!(page.text().unwrap().starts_with("<!doctype html>"), "{path}");
    }
    let licences = get(&server, "/assets/LICENSES.txt").header("Accept-Encoding", "br, gzip").send().unwrap();
    assert_eq!(licences.headers()["content-encoding"], "gzip");
    assert_eq!(status(get(&server, "/assets/LICENSES.txt").header("If-None-Match", &licences.headers()["etag"])), 304);
    assert_eq!(status(get(&server, "/assets/missing.js").basic_auth("millrace", Some("secret"))), 404);
}

#[test]
fn a_wrong_method_is_told_the_right_one() {
    let server = Server::start_in(1, &["--http", "127.0.0.1:0"], &[]);
    for path in ["/api/sql", "/api/login", "/sources/any"] {
        let refusal = get(&server, path).send().unwrap();
        assert_eq!((refusal.status().as_u16(), refusal.headers()["allow"].to_str().unwrap()), (405, "POST"), "{path}");
        assert!(refusal.text().unwrap().contains("this path does not take GET requests"), "{path}");
    }
}

#[test]
fn a_cookie_outlives_a_restart_but_not_a_new_password() {
    let mut server = Server::start_in(1, &["--http", "127.0.0.1:0"], &[("MILLRACE_PASSWORD", "secret")]);
    let run = |server: &Server, sql: &str| {
        answer(post(server, "/api/sql", &json!({ "sql": sql })).basic_auth("millrace", Some("secret")))["error"]
            .is_null()
    };
    assert!(run(&server, "CREATE USER ann PASSWORD 'first'; CHECKPOINT"));
    let refusal = get(&server, "/api/dashboards").send().unwrap();
    assert_eq!((refusal.status().as_u16(), refusal.headers().get("www-authenticate")), (401, None));
    let log_in = |password: &str| post(&server, "/api/login", &json!({ "user": "ann", "password": password }));
    assert_eq!(status(log_in("wrong")), 401);
    assert_eq!(status(log_in(&"x".repeat(16 << 10))), 413);
    let cookie = log_in("first").send().unwrap().headers()["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.ends_with("HttpOnly; SameSite=Strict"), "{cookie}");
    let ticket = cookie.split(['=', ';']).nth(1).unwrap();
    let user = |server: &Server, ticket: &str| {
        let cookies = format!("other=1; millrace_{}={ticket}", server.http_port());
        answer(get(server, "/api/session").header("Cookie", cookies))["user"].clone()
    };
    assert!(run(&server, "CREATE TABLE t (n int); CHECKPOINT"));
    server.restart(1);
    assert_eq!(user(&server, ticket), "ann");
    // The name is `millrace`, in Base64.
    assert_eq!(user(&server, &format!("bWlsbHJhY2U.{}", ticket.split_once('.').unwrap().1)), Value::Null);
    assert!(run(&server, "ALTER ROLE ann PASSWORD 'second'"));
    assert_eq!(user(&server, ticket), Value::Null);
}

#[test]
fn statements_run_until_the_first_error() {
    let (server, mut admin) = start("CREATE TABLE t (n int, note text)");
    let sql = "INSERT INTO t VALUES ($1, $2), (2, NULL), (3, ''); DROP TABLE IF EXISTS u; TABLE t ORDER BY n; SELECT é; DROP TABLE t";
    let body = json!({ "sql": sql, "parameters": [1, "'); DROP TABLE t; --"], "max_rows": 2 });
    let outcome = answer(post(&server, "/api/sql", &body));
    let [insert, skipped, select] = &outcome["results"].as_array().unwrap()[..] else { panic!("{outcome}") };
    assert_eq!((&insert["tag"], &skipped["notices"][0]["severity"]), (&json!("INSERT 0 3"), &json!("NOTICE")));
    assert_eq!(select["columns"][0], json!({ "name": "n", "type": "integer", "category": "number" }));
    assert_eq!(select["rows"], json!([["1", "'); DROP TABLE t; --"], ["2", null]]));
    assert_eq!(select["truncated"], true);
    assert_eq!(outcome["error"]["position"], sql.find('é').unwrap() + 1);

    let run = |sql: &str| answer(post(&server, "/api/sql", &json!({ "sql": sql })));
    assert_eq!(run("BEGIN; DELETE FROM t")["results"][1]["notices"][0]["severity"], "WARNING");
    for sql in ["SUBSCRIBE t", "COPY t FROM STDIN", "/* all */ copy (DELETE FROM t RETURNING n) TO STDOUT"] {
        assert_eq!(run(sql)["error"]["sqlstate"], "0A000", "{sql}");
    }
    assert_eq!(admin.lines("SELECT count(*) FROM t"), ["3"]);
    assert_eq!(run("SELECT 1 AS \"\0\"")["sqlstate"], "22021");
    assert_eq!(run(r"SELECT '\u0000'")["results"][0]["rows"], json!([[r"\u0000"]]));
    assert_eq!(status(post(&server, "/api/sql", &json!({ "query": "SELECT 1" }))), 400);
}

#[test]
fn requests_are_sessions_that_end_with_their_connection() {
    let (server, mut admin) = start("CREATE USER ann CONNECTION LIMIT 1");
    let mut listed =
        |query: &str| admin.lines(&format!("SELECT 1 FROM pg_stat_activity WHERE query = '{query}'")).len();
    let body = json!({ "sql": "SELECT pg_sleep(600)" }).to_string();
    let mut socket = TcpStream::connect(("127.0.0.1", server.http_port())).unwrap();
    let head = "POST /api/sql HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
    write!(socket, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    wait_until("the statement runs", || listed("SELECT pg_sleep(600)") == 1);
    drop(socket);
    wait_until("the statement is cancelled", || listed("SELECT pg_sleep(600)") == 0);

    let select =
        || answer(as_role("ann", post(&server, "/api/sql", &json!({ "sql": "SELECT 1" }))))["sqlstate"].clone();
    assert_eq!([select(), select()], [Value::Null, Value::Null]);
    let mut page = Page::open(&server, "ann", json!({ "queries": { "q": "SELECT 1" } }));
    assert_eq!(select(), "53300");
    admin.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'ann'");
    assert_eq!(page.failure(), "57P01");
}

#[test]
fn a_live_query_marks_its_changes() {
    let (server, mut admin) =
        start("CREATE TABLE t (k text, n int); INSERT INTO t VALUES ('a', 1), ('b', 2), ('b', 2)");
    let queries =
        json!({ "sorted": "SELECT k FROM t ORDER BY n DESC;", "wrong": "SELECT x", "write": "DELETE FROM t" });
    let mut page = Page::open(&server, "millrace", json!({ "queries": queries }));
    page.expect("sorted", "/rows", json!([["b"], ["b"], ["a"]]));
    page.expect("wrong", "/error/position", json!(8));
    page.expect("write", "/error/sqlstate", json!("0A000"));
    admin.run("UPDATE t SET k = 'c', n = 3 WHERE k = 'a'");
    page.expect("sorted", "/rows", json!([["c"], ["b"], ["b"]]));
    assert_eq!(
        [&page.results["sorted"]["inserted"], &page.results["sorted"]["retracted"]],
        [&json!([0]), &json!([["a"]])]
    );
    admin.run("DROP TABLE t");
    page.expect("sorted", "/error/sqlstate", json!("42P01"));
}

#[test]
fn results_are_bounded_and_streams_show_their_newest_rows() {
    let (server, mut admin) = start(
        "CREATE TABLE t (n int); CREATE TABLE log (n int) WITH (append_only = true);
         CREATE TABLE events (n int, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '1 day');
         INSERT INTO t SELECT generate_series(1, 3000); INSERT INTO log TABLE t;
         INSERT INTO events SELECT n, timestamp '2020-01-01' + n * INTERVAL '1 second' FROM t",
    );
    let queries = json!({ "t": "TABLE t ORDER BY n", "log": "TABLE log", "events": "TABLE events" });
    let mut page = Page::open(&server, "millrace", json!({ "queries": queries }));
    page.expect("events", "/rows/0/0", json!("3000"));
    admin.run("DELETE FROM t WHERE n <= 1000; INSERT INTO log VALUES (7777)");
    page.expect("t", "/rows/499/0", json!("1500"));
    page.expect("log", "/rows/0/0", json!("7777"));
    for result in page.results.values() {
        assert_eq!((result["rows"].as_array().unwrap().len(), &result["truncated"]), (500, &json!(true)));
    }
}

#[test]
fn a_viewer_that_stops_reading_holds_up_nobody_and_skips_to_the_present() {
    const ROUNDS: usize = 16;
    let (server, mut admin) = start("CREATE TABLE t (n int); INSERT INTO t VALUES (0)");
    let narrow = json!({ "queries": { "n": "TABLE t" } });
    let mut wide = Value::from_iter((0..4).map(|n| (format!("wide{n}"), "SELECT n, repeat('x', 1000000 + n) FROM t")));
    wide["n"] = json!("TABLE t");
    let [mut slow, mut quick] =
        [json!({ "queries": wide }), narrow].map(|subject| Page::open(&server, "millrace", subject));
    for round in 1..=ROUNDS {
        admin.run("UPDATE t SET n = n + 1");
        quick.expect("n", "/rows/0/0", json!(round.to_string()));
    }
    let mut updates = 0;
    while slow.results.get("n").is_none_or(|result| result["rows"] != quick.results["n"]["rows"]) {
        slow.advance().unwrap();
        updates += 1;
    }
    assert!(updates < ROUNDS, "{updates}");
}

#[test]
fn a_viewer_that_stops_reading_can_be_terminated() {
    let (server, mut admin) = start("CREATE USER ann");
    let wide = Value::from_iter((0..12).map(|n| (format!("wide{n}"), format!("SELECT {n}, repeat('x', 2000000)"))));
    let _stalled = Page::open(&server, "ann", json!({ "queries": wide }));
    wait_until("all have results", || admin.lines("SELECT sum(\"rows\") FROM millrace.live_queries") == ["12"]);
    admin.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'ann'");
    for held in ["pg_stat_activity WHERE usename = 'ann'", "millrace.live_queries"] {
        wait_until("it has let go", || admin.lines(&format!("SELECT 1 FROM {held}")).is_empty());
    }
}
