//! Server-sent events and metrics.

use std::io::{BufRead, BufReader};

use millrace_sql_tests::{Server, Sql};
use reqwest::blocking::{RequestBuilder, Response};

pub fn get(server: &Server, path: &str) -> RequestBuilder {
    let client = reqwest::blocking::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
    client.get(format!("http://127.0.0.1:{}{path}", server.http_port()))
}

pub fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

fn server_with_table() -> Server {
    let server = Server::start_with(1, &["--http", "127.0.0.1:0"]);
    server.connect().run("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, E'a\\n\\nid: 9')");
    server
}

/// The changes of the first epoch that has some, without its number, and the id that closes it.
fn first_epoch(response: Response) -> (Vec<String>, String) {
    let mut changes = Vec::new();
    for line in BufReader::new(response).lines().map(Result::unwrap) {
        if let Some((_, change)) = line.strip_prefix("data: ").and_then(|data| data.split_once(',')) {
            changes.push(change.to_owned());
        } else if let Some(id) = line.strip_prefix("id: ").filter(|_| !changes.is_empty()) {
            return (changes, id.to_owned());
        }
    }
    panic!("the stream ended after {changes:?}");
}

#[test]
fn events_resume_after_a_restart_without_gap_or_repeat() {
    let mut server = server_with_table();
    let (changes, id) = first_epoch(get(&server, "/subscribe/t").send().unwrap());
    assert_eq!(changes, [r#""_diff":1,"id":1,"note":"a\n\nid: 9"}"#]);
    server.connect().run("UPDATE t SET note = NULL");
    server.restart(1);
    let resumed = get(&server, "/subscribe/public.t?envelope=upsert").header("Last-Event-ID", id).send().unwrap();
    assert_eq!(first_epoch(resumed).0, [r#""_op":"upsert","id":1,"note":null}"#]);
}

#[test]
fn a_subscription_that_cannot_start_or_go_on_says_why() {
    let server = server_with_table();
    for (path, expected) in [("t%22;", 404), ("t?envelope=x", 400), ("t?nonsense=1", 400), ("millrace.errors", 400)] {
        let refusal = get(&server, &format!("/subscribe/{path}")).send().unwrap();
        assert_eq!(refusal.status().as_u16(), expected, "{path}");
        assert!(refusal.text().unwrap().contains("\"sqlstate\":"), "{path}");
    }
    assert_eq!(status(get(&server, "/subscribe/t").header("Last-Event-ID", "1; SELECT")), 400);
    let following = get(&server, "/subscribe/t").send().unwrap();
    assert_eq!(following.headers()["x-accel-buffering"], "no");
    server.connect().run("DROP TABLE t");
    let text = following.text().unwrap();
    assert!(text.contains("event: failure\ndata: {") && text.contains("42P01"), "{text}");
}

#[test]
fn metrics_follow_the_system_relations_and_their_privileges() {
    let server = server_with_table();
    server
        .connect()
        .run(r#"CREATE MATERIALIZED VIEW "a""b" AS SELECT 1 / (id - 1) FROM t; CREATE USER ann; CHECKPOINT"#);
    let page = get(&server, "/metrics").send().unwrap().text().unwrap();
    assert!(page.contains("\nmillrace_failed_rows{relation=\"a\\\"b\"} 1\n"), "{page}");
    assert!(page.contains("# TYPE millrace_checkpoint_epoch gauge\nmillrace_checkpoint_epoch "), "{page}");
    let as_ann = || status(get(&server, "/metrics").basic_auth("ann", Some("")));
    assert_eq!(as_ann(), 403);
    server.connect().run("GRANT SELECT ON ALL TABLES IN SCHEMA millrace TO ann");
    assert_eq!(as_ann(), 200);
}

#[test]
fn other_sites_are_refused() {
    let server = Server::start_with(1, &["--http", "127.0.0.1:0"]);
    let own = format!("http://127.0.0.1:{}", server.http_port());
    for (header, value, expected) in [
        ("Origin", own.as_str(), 200),
        ("Origin", "null", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "https://elsewhere.invalid", 403),
        ("Host", "localhost:6471", 200),
        ("Host", "[::1]", 200),
        ("Host", "localhost.elsewhere.invalid", 403),
    ] {
        let response = get(&server, "/health").header(header, value).send().unwrap();
        assert_eq!(response.status().as_u16(), expected, "{header}: {value}");
        assert!(response.headers().contains_key("content-security-policy"), "{header}: {value}");
    }
}
