//! Serializable transactions that race, also within one epoch.

use std::thread;

use millrace_sql_tests::{Server, Sql};
use postgres::error::SqlState;

const WRITERS: usize = 5;
const ROUNDS: usize = 12;

/// Each writer adds a row that holds the count it read. In any serial order, no two are equal.
fn take_tickets(statement: &str, may_conflict: bool) {
    let server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE TABLE tickets (n bigint); CREATE MATERIALIZED VIEW sold AS SELECT count(*) AS n FROM tickets");
    thread::scope(|scope| {
        for mut writer in (0..WRITERS).map(|_| server.connect()) {
            scope.spawn(move || {
                writer.run("SET default_transaction_isolation = serializable");
                for _ in 0..ROUNDS {
                    while let Err(error) = writer.try_rows(statement) {
                        assert!(
                            may_conflict && error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE),
                            "{error:?}"
                        );
                    }
                }
            });
        }
    });
    let total = WRITERS * ROUNDS;
    assert_eq!(client.lines("SELECT count(*), count(DISTINCT n) FROM tickets"), [format!("{total} {total}")]);
}

#[test]
fn transactions_that_read_a_table_are_serial() {
    take_tickets("BEGIN; INSERT INTO tickets SELECT count(*) FROM tickets; COMMIT", true);
}

#[test]
fn transactions_that_read_a_view_are_serial() {
    take_tickets("BEGIN; INSERT INTO tickets SELECT n FROM sold; COMMIT", true);
}

#[test]
fn lone_statements_are_serial_and_never_conflict() {
    take_tickets("INSERT INTO tickets SELECT n FROM sold", false);
}
