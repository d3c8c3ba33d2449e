//! Runs a sqllogictest file on a server of its own.
//!
//! Values are the server's text, with `NULL` and `(empty)`. `statement error (42P01)` matches a
//! SQLSTATE. The server works in its file root, which is `${FILE_ROOT}` under `control substitution on`.
//! In a file with the line `# Each query is also a view.`, every query is run again as a
//! materialized view, which must hold the same rows. The line `# The clock is manual.` starts the
//! server with `--clock manual`.

use std::fmt;
use std::fs;
use std::future::ready;
use std::path::Path;

use postgres::{Client, SimpleQueryMessage};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner, parse_file};

use crate::client::rows_of;
use crate::{Row, Server, Sql, describe_error};

const AS_VIEWS: &str = "# Each query is also a view.";
const MANUAL_CLOCK: &str = "# The clock is manual.";

/// Runs every record, and fails the test with all those that went wrong.
pub fn run_file(path: &Path, nodes: usize, workers: usize) {
    let text = fs::read_to_string(path).expect("a test file");
    let [as_views, has_manual_clock] = [AS_VIEWS, MANUAL_CLOCK].map(|wanted| text.lines().any(|line| line == wanted));
    let records = parse_file(path).unwrap_or_else(|error| panic!("{error}"));
    let server =
        Server::start_cluster(nodes, workers, if has_manual_clock { &["--clock", "manual"] } else { &[] }, &[]);
    let mut runner = Runner::new(|| ready(Ok(Connection::new(&server, as_views))));
    runner.set_var("FILE_ROOT".into(), server.file_root().display().to_string());
    let failures: Vec<String> = records
        .into_iter()
        .take_while(|record| !matches!(record, sqllogictest::Record::Halt { .. }))
        .filter_map(|record| runner.run(record).err())
        .map(|error| error.display(false).to_string())
        .collect();
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}

#[derive(Debug)]
enum Failure {
    Refused(postgres::Error),
    View(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(error) => f.write_str(&describe_error(error)),
            Self::View(problem) => write!(f, "as a view: {problem}"),
        }
    }
}

impl std::error::Error for Failure {}

struct Connection {
    client: Client,
    as_views: bool,
}

impl Connection {
    fn new(server: &Server, as_views: bool) -> Self {
        Self { client: server.connect(), as_views }
    }

    fn compare_with_view(&mut self, query: &str, width: usize, mut expected: Vec<Row>) -> Result<(), Failure> {
        let columns: Vec<String> = (0..width).map(|column| format!("c{column}")).collect();
        let mut run = |sql: &str| self.client.try_rows(sql).map_err(|error| Failure::View(describe_error(&error)));
        run(&format!("CREATE MATERIALIZED VIEW slt_query ({}) AS {query}", columns.join(", ")))?;
        let mut rows = run("SELECT * FROM slt_query")?;
        run("DROP MATERIALIZED VIEW slt_query")?;
        rows.sort();
        expected.sort();
        if rows == expected { Ok(()) } else { Err(Failure::View(format!("{rows:?} is not {expected:?}"))) }
    }
}

impl DB for Connection {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let messages = self.client.simple_query(sql).map_err(Failure::Refused)?;
        let (mut width, mut count) = (None, 0);
        for message in &messages {
            match message {
                SimpleQueryMessage::RowDescription(columns) => width = Some(columns.len()),
                SimpleQueryMessage::CommandComplete(rows) => count = *rows,
                _ => {}
            }
        }
        let Some(width) = width else { return Ok(DBOutput::StatementComplete(count)) };
        let mut rows = rows_of(&messages);
        if self.as_views && ["SELECT", "WITH", "VALUES", "("].iter().any(|start| sql.starts_with(start)) {
            self.compare_with_view(sql, width, rows.clone())?;
        }
        rows.iter_mut().flatten().filter(|value| value.is_empty()).for_each(|value| value.push_str("(empty)"));
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; width], rows })
    }

    fn engine_name(&self) -> &str {
        "millrace"
    }

    fn error_sql_state(error: &Failure) -> Option<String> {
        match error {
            Failure::Refused(error) => error.code().map(|state| state.code().to_string()),
            Failure::View(_) => None,
        }
    }
}
