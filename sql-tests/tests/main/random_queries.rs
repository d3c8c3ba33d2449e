//! Random views and writes, judged by recomputation and by PostgreSQL.

use std::env;
use std::io::{Write, stderr};

use millrace_sql_tests::Postgres;
use millrace_sql_tests::differential::compare;

#[test]
fn views_equal_their_queries_on_one_worker() {
    compare(1, None, 1_000_000, 10);
}

#[test]
fn views_equal_their_queries_on_four_workers() {
    compare(4, None, 2_000_000, 10);
}

#[test]
fn views_and_queries_equal_postgres() {
    let Some(postgres) = Postgres::start() else {
        let required = env::var_os("MILLRACE_REQUIRE_POSTGRES").is_some_and(|value| value == "1");
        assert!(!required, "MILLRACE_REQUIRE_POSTGRES is set, but PostgreSQL is not installed");
        // Unlike `eprintln!`, this shows when the test passes.
        return writeln!(stderr(), "PostgreSQL is not installed, so nothing was compared with it.").unwrap();
    };
    compare(2, Some(&postgres), 3_000_000, 20);
}
