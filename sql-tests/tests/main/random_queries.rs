//! Random views and writes, judged by recomputation and by PostgreSQL.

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
    let Some(postgres) = Postgres::start() else { return };
    compare(2, Some(&postgres), 3_000_000, 20);
}
