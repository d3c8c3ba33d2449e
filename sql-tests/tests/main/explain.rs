//! Plans as golden text.

use millrace_sql_tests::{Server, Sql};

/// Each paragraph is a statement and, after `----`, its exact lines. Indentation counts, unlike in `.slt` files.
const CASES: &str = include_str!("explain.txt");

#[test]
fn plans_are_as_written() {
    let server = Server::start(1);
    let mut client = server.connect();
    for case in CASES.trim_end().split("\n\n") {
        let (sql, expected) = case.split_once("\n----\n").unwrap_or((case, ""));
        let sql = sql.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
        let plan = client.lines(&sql).join("\n");
        assert!(plan == expected, "{sql}\n\nexpected:\n{expected}\n\nfound:\n{plan}");
    }
}

#[test]
fn sixty_four_tables_in_any_order_join_without_a_cross_product() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE link (id int PRIMARY KEY, next int); INSERT INTO link VALUES (1, 2), (2, 3), (3, 1)");
    let tables: Vec<String> = (0..64).map(|n| format!("link t{}", n * 37 % 64)).collect();
    let chain: Vec<String> = (0..63).map(|n| n * 29 % 63).map(|n| format!("t{n}.next = t{}.id", n + 1)).collect();
    let query =
        format!("SELECT t0.id, t63.next FROM {} WHERE {} AND t30.id = 2", tables.join(", "), chain.join(" AND "));
    assert!(!client.lines(&format!("EXPLAIN {query}")).iter().any(|line| line.contains("no key")));
    assert_eq!(client.lines(&query), ["2 3"]);
}

#[test]
fn recent_windows_and_lookups_of_networks_keep_no_events() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE hits (ip text, due timestamptz, ts timestamptz, WATERMARK FOR ts); CREATE TABLE nets (net cidr)",
    );
    let mut plan = |query: &str| client.lines(&format!("EXPLAIN CREATE MATERIALIZED VIEW v AS {query}")).join("\n");
    let filters_groups = |plan: String| plan.find("Show until").unwrap() < plan.find("Aggregate").unwrap();
    for window in ["TUMBLE(hits, ts, INTERVAL '1 minute')", "HOP(hits, ts, INTERVAL '1 minute', INTERVAL '1 hour')"] {
        let query = format!("SELECT count(*) FROM {window} GROUP BY window_end HAVING window_end > now()");
        assert!(filters_groups(plan(&query)), "{window}");
    }
    // No watermark would free these groups.
    assert!(!filters_groups(plan("SELECT count(*) FROM hits GROUP BY due HAVING due > now()")));
    let lookup = plan("SELECT net FROM hits JOIN nets FOR SYSTEM_TIME AS OF proctime() ON ip::inet <<= net");
    assert!(lookup.contains("searches an index of networks"), "{lookup}");
}
