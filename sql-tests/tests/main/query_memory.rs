//! One-off queries under `--memory-limit`.

use millrace_sql_tests::{Server, Sql};

const WIDE: &str = "(SELECT n, repeat('x', 1000) || n AS filler FROM generate_series(1, 40000) n) wide";

#[test]
fn a_sort_goes_to_disk_and_what_cannot_fails_alone() {
    let server = Server::start_with(1, &["--memory-limit", "32MB"]);
    let mut client = server.connect();
    for sql in [
        format!("SELECT count(*) FROM (SELECT DISTINCT filler FROM {WIDE}) groups"),
        format!("SELECT length(string_agg(filler, '')) FROM {WIDE}"),
        format!("SELECT max(before) FROM (SELECT lag(filler) OVER (ORDER BY n) AS before FROM {WIDE}) lagged"),
        format!("WITH w AS (SELECT * FROM {WIDE}) SELECT count(*) FROM w a JOIN w b USING (filler)"),
    ] {
        assert_eq!(client.error_code(&sql), "53200", "{sql}");
    }
    let sorted = client.lines(&format!("SELECT n, filler FROM {WIDE} ORDER BY n % 1000, n"));
    let mut expected: Vec<i32> = (1..=40_000).collect();
    expected.sort_by_key(|n| n % 1000);
    assert!(sorted.iter().map(|line| line.split(' ').next().unwrap().parse::<i32>().unwrap()).eq(expected));
}
