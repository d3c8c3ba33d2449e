//! The PostgreSQL sink, and a pipeline from PostgreSQL back into it.

use millrace_sql_tests::{Postgres, Server, Sql, wait_until};
use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

fn options(peer: &Postgres, table: &str) -> String {
    format!("WITH (connector = 'postgres', url = '{}', table = '{table}')", peer.url())
}

fn sorted(client: &mut Client, query: &str) -> Vec<String> {
    let mut rows = client.lines(query);
    rows.sort();
    rows
}

#[test]
fn targets_equal_their_inputs() {
    let Some(peer) = Postgres::start_peer() else { return };
    let server = Server::start(2);
    let (mut target, mut client) = (peer.connect(), server.connect());
    target.run(
        r#"CREATE TABLE "Copy" (id bigint PRIMARY KEY, "the name" text, data bytea, tags text[]);
           CREATE TABLE counts (name text UNIQUE, n int CHECK (n < 3)); CREATE TABLE keyless (id int PRIMARY KEY);
           CREATE TABLE narrow (id int PRIMARY KEY, bare bool, name text);
           CREATE TABLE journal (_epoch bigint, _diff bigint, id int); CREATE TABLE unindexed (name text, n int)"#,
    );
    client.run(r#"CREATE TABLE t (id int PRIMARY KEY, "the name" text, data bytea, tags text[])"#);
    let counts = r#"SELECT "the name" AS name, count(*) AS n FROM t GROUP BY 1"#;
    let by_two = "SELECT id, data IS NULL AS bare, max(\"the name\") AS name FROM t GROUP BY 1, 2";
    let inputs = [
        ("\"Copy\"", "SELECT * FROM t"),
        ("counts", counts),
        ("keyless", "SELECT -id * 2 AS id FROM t"),
        ("narrow", by_two),
    ];
    for (table, query) in inputs {
        client.run(&format!("CREATE SINK {table} {} AS {query}", options(&peer, table)));
    }
    client.run(&format!("CREATE SINK journal {} AS SELECT id % 1 AS id FROM t", options(&peer, "journal")));
    for (table, code) in [("missing", "42P01"), ("keyless", "42703"), ("unindexed", "42P10")] {
        assert_eq!(client.error_code(&format!("CREATE SINK s {} AS {counts}", options(&peer, table))), code);
    }
    let stranger = format!("ALTER SINK counts SET (url = '{}?user=stranger')", peer.url());
    assert_eq!(client.error_code(&stranger), "28000");
    for changes in [
        r#"INSERT INTO t VALUES (1, 'a\''); DROP TABLE counts; --', '\x00', '{"\\",NULL}'), (2, NULL, NULL, NULL)"#,
        "INSERT INTO t VALUES (3, NULL, '', '{}')",
        r#"UPDATE t SET id = id + 10, "the name" = "the name" || 'é'"#,
        "DELETE FROM t WHERE id > 11",
    ] {
        client.run(changes);
        for (table, query) in inputs {
            client.run(&format!("WAIT FOR {table}"));
            assert_eq!(sorted(&mut target, &format!("TABLE {table}")), sorted(&mut client, query), "{changes}");
        }
    }
    client.run("WAIT FOR journal");
    assert_eq!(target.lines("SELECT _diff FROM journal ORDER BY _epoch"), ["2", "1", "-2"]);

    client.run("INSERT INTO t SELECT n, 'many' FROM generate_series(1, 3) n");
    assert_eq!(client.error_code("WAIT FOR counts"), "23514");
    assert_eq!(client.lines("SELECT name FROM millrace.sinks WHERE status = 'failed'"), ["counts"]);
    target.run("ALTER TABLE counts DROP CONSTRAINT counts_n_check");
    client.run("WAIT FOR counts");
    assert_eq!(sorted(&mut target, "TABLE counts"), sorted(&mut client, counts));

    client.run("DROP TABLE t CASCADE");
    assert_eq!(target.lines("SELECT count(*) FROM millrace_sinks"), ["0"]);
}

#[test]
fn each_result_arrives_once_through_crashes_on_both_sides() {
    let Some(mut peer) = Postgres::start_peer() else { return };
    let mut server = Server::start_with(2, &["--checkpoint-interval", "200ms"]);
    let (mut upstream, mut client) = (peer.connect(), server.connect());
    upstream.run(
        "CREATE TABLE customers (id int PRIMARY KEY, region int); INSERT INTO customers SELECT n, 0 FROM generate_series(0, 9) n;
         CREATE TABLE orders (id serial PRIMARY KEY, customer int, amount int); INSERT INTO orders VALUES (0, 0, 1);
         CREATE TABLE totals (region int PRIMARY KEY, total bigint);
         CREATE TABLE journal (_epoch bigint, _diff bigint, id int, region int)",
    );
    let joined = "FROM orders o JOIN customers c ON c.id = o.customer";
    let (totals, pairs) =
        (format!("SELECT region, sum(amount) AS total {joined} GROUP BY 1"), format!("SELECT o.id, region {joined}"));
    for table in ["customers", "orders"] {
        client.run(&format!("CREATE SOURCE {table} {}", options(&peer, table)));
    }
    client.run(&format!("CREATE SINK totals {} AS {totals}", options(&peer, "totals")));
    let journal = options(&peer, "journal").replace(')', ", envelope = 'retract')");
    client.run(&format!("CREATE SINK journal {journal} AS {pairs}"));

    let mut random = StdRng::seed_from_u64(7);
    for round in 0..8 {
        for _ in 0..40 {
            let (customer, number) = (random.random_range(0..10), random.random_range(0..300));
            upstream.run(&match number % 5 {
                0 => format!("UPDATE customers SET region = {number} % 4 WHERE id = {customer}"),
                1 => format!("DELETE FROM orders WHERE id = {number}"),
                _ => format!("INSERT INTO orders (customer, amount) VALUES ({customer}, {number}), (0, 1)"),
            });
        }
        if round % 4 != 3 {
            server.restart(1 + round % 3);
            client = server.connect();
            client.run(["SELECT", "WAIT FOR orders", "WAIT FOR journal"][round % 3]);
            continue;
        }
        client.run("ALTER SINK journal PAUSE");
        upstream.run("INSERT INTO orders (customer, amount) VALUES (1, 1)");
        client.run("WAIT FOR orders");
        if round == 3 {
            peer.crash()
        } else {
            peer.shut_down()
        }
        client.run("ALTER SINK journal RESUME");
        let retrying = "SELECT status, error IS NOT NULL FROM millrace.sources
                        UNION SELECT status, error IS NOT NULL FROM millrace.sinks WHERE name = 'journal'";
        wait_until("all are retrying", || client.lines(retrying) == ["retrying t"]);
        client.run("SELECT count(*) FROM orders");
        assert_eq!(client.error_code(&format!("CREATE SOURCE s {}", options(&peer, "orders"))), "08006");
        peer.resume();
        upstream = peer.connect();
    }
    client.run("WAIT FOR totals; WAIT FOR journal");
    assert_eq!(sorted(&mut upstream, "TABLE totals"), sorted(&mut upstream, &totals));
    let net = "SELECT id, region FROM journal GROUP BY 1, 2 HAVING sum(_diff) <> 0";
    assert_eq!(sorted(&mut upstream, net), sorted(&mut upstream, &pairs));
    let repeated = "SELECT id FROM journal GROUP BY id, region HAVING sum(_diff) NOT IN (0, 1) OR count(*) > count(DISTINCT _epoch)";
    assert_eq!(upstream.lines(repeated), [""; 0]);

    let shown = ["SELECT * FROM millrace.sources", "SELECT * FROM millrace.sinks", "SHOW CREATE SOURCE orders"];
    let output = shown.map(|query| client.lines(query).concat()).concat() + &server.log();
    assert!(!output.contains(Postgres::PASSWORD), "{output}");
}
