//! The webhook source, over HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;

use millrace_sql_tests::{Server, Sql};

const HTTP: [&str; 2] = ["--http", "127.0.0.1:0"];

/// Gives the status. `headers` say how long the body is.
fn send(server: &Server, source: &str, headers: &str, body: &[u8]) -> u16 {
    let mut socket = TcpStream::connect(("127.0.0.1", server.http_port())).unwrap();
    write!(socket, "POST /sources/{source} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n").unwrap();
    socket.write_all(body).unwrap();
    let mut status = String::new();
    BufReader::new(socket).read_line(&mut status).unwrap();
    status.split(' ').nth(1).and_then(|code| code.parse().ok()).expect(&status)
}

fn post(server: &Server, source: &str, body: &str) -> u16 {
    send(server, source, &format!("Content-Length: {}", body.len()), body.as_bytes())
}

#[test]
fn what_is_answered_is_visible_and_survives_a_crash() {
    let mut server = Server::start_with(2, &HTTP);
    server.connect().run(
        "CREATE SOURCE hits (n int NOT NULL, arrived timestamptz AS proctime()) WITH (connector = 'webhook');
         CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM hits",
    );
    thread::scope(|scope| {
        for body in ["{\n  \"N\": 1\n}", "[{\"n\": 2},\n {\"n\": 3}]", "{\"n\": 4}\r\n{\"n\": \r\n{}\r\n{\"n\": 5}", ""]
        {
            scope.spawn(|| (0..10).for_each(|_| assert_eq!(post(&server, "hits", body), 200)));
        }
    });
    assert_eq!(server.connect().lines("SELECT * FROM total"), ["50 150"]);
    assert_eq!(post(&server, "public.hits", "{\"n\": 50}"), 200);
    server.restart(1);
    let mut client = server.connect();
    assert_eq!(client.lines("SELECT * FROM total"), ["51 200"]);
    let rejected = client.lines("SELECT position, raw, count(*) FROM millrace.rejected GROUP BY 1, 2 ORDER BY 1");
    assert_eq!(rejected, ["request:2 {\"n\": 10", "request:3 {} 10"]);
    let status = client.lines("SELECT connector, status, rows_read, rows_rejected, lag FROM millrace.sources");
    assert_eq!(status, ["webhook running 51 20 00:00:00"]);
}

#[test]
fn records_change_stored_rows_by_key_or_by_weight() {
    let server = Server::start_with(2, &HTTP);
    let mut client = server.connect();
    client.run(
        "CREATE SOURCE keyed (k int PRIMARY KEY, v text) WITH (connector = 'webhook');
         CREATE SOURCE named (k int PRIMARY KEY, v text) WITH (connector = 'webhook', envelope = 'retract');
         CREATE SOURCE weighted (k int, v text) WITH (connector = 'webhook', envelope = 'retract')",
    );
    let record = |(k, v, diff): &(i32, &str, i32)| {
        format!(
            r#"{{"k": {k}, "v": "{v}", "_diff": {diff}, "_op": "{}"}}"#,
            if *diff < 0 { "delete" } else { "upsert" }
        )
    };
    let records = [(1, "a", -1), (1, "a", 1), (2, "b", 1), (2, "c", 1), (2, "b", -1), (3, "d", 1), (3, "d", 1)];
    for (source, expected) in
        [("keyed", &["1 a", "3 d"][..]), ("named", &["1 a", "2 c", "3 d"]), ("weighted", &["1 a", "2 c", "3 d", "3 d"])]
    {
        // Where requests end makes no difference.
        for (round, size) in (1..).zip([1, 3, 7]) {
            let shifted = records.map(|(k, v, diff)| (k + round * 10, v, diff));
            for part in shifted.chunks(size) {
                post(&server, source, &part.iter().map(record).collect::<Vec<_>>().join("\n"));
            }
            let rows = client.lines(&format!("SELECT k % 10, v FROM {source} WHERE k / 10 = {round} ORDER BY 1"));
            assert_eq!(rows, expected, "{source} in parts of {size}");
        }
    }
    assert_eq!(client.lines("SELECT relation, count(*) FROM millrace.rejected GROUP BY 1"), ["weighted 3"]);
}

#[test]
fn a_request_that_is_refused_stores_nothing() {
    let server = Server::start_with(1, &HTTP);
    let mut client = server.connect();
    client.run("CREATE SOURCE hits (n int) WITH (connector = 'webhook'); CREATE TABLE t (n int)");
    assert_eq!(["missing", "t"].map(|source| post(&server, source, "{}")), [404; 2]);
    assert_eq!(post(&server, "hits", "[{\"n\": 1},\n{\"n\": 2}"), 400);
    assert_eq!(post(&server, "hits", &"[".repeat(100_000)), 400);
    assert_eq!(send(&server, "hits", "Content-Length: 16777217", b""), 413);
    let endless = [&b"2000000\r\n"[..], &vec![b' '; (16 << 20) + 1]].concat();
    assert_eq!(send(&server, "hits", "Transfer-Encoding: chunked", &endless), 413);

    client.run("ALTER SOURCE hits PAUSE");
    assert_eq!(post(&server, "hits", "{}"), 503);
    client.run("ALTER SOURCE hits RESUME; CREATE ROLE ann LOGIN PASSWORD 'pw'");
    let as_ann = || send(&server, "hits", "Authorization: Basic YW5uOnB3\r\nContent-Length: 2", b"{}");
    assert_eq!(as_ann(), 403);
    assert_eq!(client.lines("SELECT count(*) FROM hits"), ["0"]);
    client.run("GRANT INSERT ON hits TO ann");
    assert_eq!(as_ann(), 200);
}
