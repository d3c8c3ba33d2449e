//! The `kafka` connector, against librdkafka's mock cluster or the brokers that `MILLRACE_TEST_KAFKA` names.

mod cluster;
mod envelopes;
mod exactly_once;
mod formats;
mod registry;
mod sink;
mod source;

use millrace_sql_tests::{Sql, describe_error};

/// The SQLSTATE, message, detail and hint with which `sql` fails.
#[track_caller]
fn error_text(client: &mut impl Sql, sql: &str) -> String {
    describe_error(&client.try_rows(sql).expect_err(sql))
}

#[track_caller]
fn assert_fails(client: &mut impl Sql, sql: &str, code: &str, words: &str) {
    let error = error_text(client, sql);
    assert!(error.starts_with(code) && error.contains(words), "{sql}\n{error}");
}
