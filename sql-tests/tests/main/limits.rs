//! The limits of docs/limits.md: what is within one works, and what is past one is refused and harms nothing.

use millrace_sql_tests::{Server, Sql};

fn each(template: &str, count: usize, separator: &str) -> String {
    (0..count).map(|index| template.replace('#', &index.to_string())).collect::<Vec<_>>().join(separator)
}

#[test]
fn chains_are_counted_by_their_links() {
    let server = Server::start(1);
    let mut client = server.connect();
    let from = "FROM (VALUES (9999)) t (n)";
    assert_eq!(client.lines(&format!("SELECT {} {from}", each("n = #", 10_000, " OR "))), ["t"]);
    assert_eq!(client.lines(&format!("SELECT CASE {} END {from}", each("WHEN n = # THEN #", 12_000, " "))), ["9999"]);
}

#[test]
fn statements_past_a_limit_are_refused() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int, b int, ts timestamp)");
    let not_in = (0..40).rev().fold("SELECT 1".to_owned(), |inner, level| {
        format!("SELECT a FROM t t{} WHERE b = t{level}.b AND a NOT IN ({inner})", level + 1)
    });
    let cases = [
        ("54001", format!("SELECT {}1{}", "(".repeat(1001), ")".repeat(1001))),
        ("54001", format!("SELECT {}", "(".repeat(3_000_000))),
        ("54001", format!("SELECT {}", each("#", 1100, " + "))),
        ("54001", format!("SELECT {}", each("true", 11_000, " OR "))),
        ("54001", format!("SELECT {}", each("CASE WHEN true THEN # END", 11_000, " + "))),
        ("54001", format!("SELECT true {}", each("BETWEEN true AND true = true", 11_000, " "))),
        ("54001", each("SELECT # AS case WHERE 1 = 1", 11_000, " UNION ALL ")),
        ("54001", format!("SELECT FROM {}", each("t t#", 1100, " CROSS JOIN "))),
        ("54001", format!("SELECT FROM {}", each("t t#", 1100, ", "))),
        ("54001", format!("SELECT FROM t t0 WHERE a NOT IN ({not_in})")),
        ("54001", format!("SELECT FROM t GROUP BY CUBE ({})", each("a + #", 13, ", "))),
        ("54001", format!("SELECT '{}'::jsonb", "[".repeat(513))),
        ("54011", format!("SELECT {}", each("#", 1665, ", "))),
        ("54011", format!("CREATE TABLE wide ({})", each("c# int", 1601, ", "))),
        ("54000", "SELECT * FROM HOP(t, ts, INTERVAL '1 second', INTERVAL '1 day')".to_owned()),
        ("54000", "SELECT repeat('x', 300000000)".to_owned()),
    ];
    for (code, sql) in cases {
        let refusal = client.try_rows(&sql).err().and_then(|error| Some(error.code()?.code().to_owned()));
        assert_eq!(refusal.as_deref(), Some(code), "{sql:.80}");
    }
}

#[test]
fn the_longest_statement_follows_the_memory_limit() {
    let server = Server::start_with(1, &["--memory-limit", "200MB"]);
    let mut client = server.connect();
    let list = each("#", 400_000, ",");
    let long = format!("SELECT 1 IN ({list})");
    assert_eq!(client.try_rows(&long).unwrap_err().code().unwrap().code(), "54000");
    assert_eq!(client.prepare(&long).unwrap_err().code().unwrap().code(), "54000");
    assert_eq!(client.lines(&format!("SELECT 1 = ANY ('{{{list}}}'::int[])")), ["t"]);
}
