//! Short ways to run SQL and read the server's own text.

use std::thread;
use std::time::{Duration, Instant};

use postgres::{Client, Error, SimpleQueryMessage};

/// Values as the server prints them, with `NULL` for a null.
pub type Row = Vec<String>;

/// Statements over the simple protocol. All but `try_rows` fail the test on a surprise.
pub trait Sql {
    fn try_rows(&mut self, sql: &str) -> Result<Vec<Row>, Error>;

    /// A line for each row, with a space between values.
    #[track_caller]
    fn lines(&mut self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows.iter().map(|row| row.join(" ")).collect(),
            Err(error) => panic!("{sql}\n{}", describe_error(&error)),
        }
    }

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.lines(sql);
    }

    /// The SQLSTATE with which `sql` fails.
    #[track_caller]
    fn error_code(&mut self, sql: &str) -> String {
        self.try_rows(sql).expect_err(sql).code().expect("an error from the server").code().to_string()
    }
}

impl Sql for Client {
    fn try_rows(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        Ok(rows_of(&self.simple_query(sql)?))
    }
}

pub(crate) fn rows_of(messages: &[SimpleQueryMessage]) -> Vec<Row> {
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    rows.map(|row| (0..row.len()).map(|column| row.get(column).unwrap_or("NULL").to_string()).collect()).collect()
}

/// The SQLSTATE and message, which the error's own `Display` leaves out.
pub fn describe_error(error: &Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| format!("{} {error}", error.code().code()))
}

/// Asks until `holds` is true, and fails the test if that takes a minute.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
