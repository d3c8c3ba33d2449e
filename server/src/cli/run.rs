//! `millrace run`: a script on an embedded database that is thrown away afterwards.

use std::io::{self, Read};

use millrace_planner::catalog::Kind;
use millrace_planner::{Parsed, hide_secrets};
use millrace_scalar::{Datum, Env, SqlError, SqlResult, text};

use super::RunArgs;
use super::print::{self, Format};
use super::progress::Progress;
use super::signals::{StopSignals, runtime};
use super::terminal::{Terminal, open_session};
use crate::database::{Context, Database, Interrupt};
use crate::session::{self, Block, Company, Outcome, contain_panic};

const REJECTED: &str = "SELECT relation::text, reason::text, count(*), min(detail)::text FROM millrace.rejected \
                        GROUP BY 1, 2 ORDER BY 1, 2";

pub(super) fn run(args: RunArgs) -> Result<(), String> {
    let script = Script::read(&args)?;
    let data_dir = tempfile::tempdir().map_err(|error| format!("error: cannot make a temporary folder: {error}"))?;
    let config = args.engine.config(data_dir.path().to_owned());
    let database = Database::open(config).map_err(|error| print::report("error", &error))?;
    let (sender, finished) = tokio::sync::oneshot::channel();
    let progress = Progress::on_terminal(&database);
    let outcome = runtime()?.block_on(async {
        let (signals, database, progress) = (StopSignals::listen()?, database.clone(), progress.clone());
        session::spawn("script".to_owned(), move || drop(sender.send(script.run(&database, args.format, progress))))?;
        io::Result::Ok(tokio::select! {
            outcome = finished => outcome.unwrap_or_else(|_| Err("error: internal error".to_owned())),
            () = signals.received() => Err("interrupted".to_owned()),
        })
    });
    progress.end();
    database.shutdown();
    database.release_peers().iter().for_each(|error| eprintln!("{}", print::report("warning", error)));
    outcome.map_err(|error| format!("error: cannot start: {error}"))?
}

struct Script {
    name: String,
    sql: String,
}

impl Script {
    fn read(args: &RunArgs) -> Result<Self, String> {
        let name = args.script.display().to_string();
        let mut bytes = Vec::new();
        let read = match name.as_str() {
            "-" => io::stdin().read_to_end(&mut bytes),
            _ => std::fs::File::open(&args.script).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        read.map_err(|error| format!("error: cannot read {name}: {error}"))?;
        let sql = text::from_utf8(&bytes).map_err(|error| print::report(&format!("{name}: error"), &error))?;
        Ok(Self { sql: sql.trim_start_matches('\u{feff}').to_owned(), name })
    }

    fn run(&self, database: &Database, format: Format, progress: Progress) -> Result<(), String> {
        let statements = millrace_planner::parse(&self.sql).map_err(|error| self.locate(&error, None))?;
        let mut terminal = Terminal::new(progress);
        let mut session = open_session(database).map_err(|error| self.locate(&error, None))?;
        let (total, mut line, mut characters) = (statements.len(), 1, (1..).zip(self.sql.chars()).peekable());
        for (done, statement) in statements.iter().enumerate() {
            while let Some((_, character)) = characters.next_if(|&(at, _)| at < statement.position()) {
                line += usize::from(character == '\n');
            }
            terminal.progress.begin(format!("line {line}"), done, total);
            contain_panic(|| terminal.run(&mut session, statement, format))
                .map_err(|error| self.locate(&error, Some(statement)))?;
        }
        terminal.progress.begin("finishing views and sinks".to_owned(), total, total);
        if session.block() != Block::Implicit {
            eprintln!("warning: the script ended inside a transaction, which was not committed");
        }
        warn_of_rejected_rows(database, &mut terminal).map_err(|error| self.locate(&error, None))
    }

    /// The error with its line and column; without a position of its own, those of its statement.
    fn locate(&self, error: &SqlError, statement: Option<&Parsed>) -> String {
        let Some(position) = error.position.or(statement.map(Parsed::position)) else {
            return print::report(&format!("{}: error", self.name), error);
        };
        let offset = self.sql.char_indices().nth(position.saturating_sub(1));
        let (before, after) = self.sql.split_at(offset.map_or(self.sql.trim_end().len(), |(offset, _)| offset));
        let (left, right) = (before.rsplit('\n').next().unwrap_or(""), after.lines().next().unwrap_or(""));
        let (line, column) = (before.matches('\n').count() + 1, left.chars().count() + 1);
        let indent: String = left.chars().map(|c| if c == '\t' { c } else { ' ' }).collect();
        let (name, code, explanation) = (&self.name, error.state.code(), print::explanation(error));
        let written = [left, right].concat();
        let has_secret = !hide_secrets(&self.sql).contains(&written);
        let excerpt = if has_secret { String::new() } else { format!("\n  {written}\n  {indent}^") };
        format!("{name}:{line}:{column}: error {code}: {error}{excerpt}{explanation}")
    }
}

/// Also lets sinks and unread views finish with their sources, so that the counts are whole.
fn warn_of_rejected_rows(database: &Database, terminal: &mut Terminal) -> SqlResult<()> {
    let context = Context::new(Env::default(), Interrupt::default());
    let snapshot = database.snapshot();
    for relation in snapshot.catalog.relations() {
        if matches!(relation.kind, Kind::MaterializedView(_) | Kind::Sink(_))
            && snapshot.check_unpaused(relation.id).is_ok()
        {
            database.wait_for(relation.id, &context)?;
        }
    }
    terminal.progress.end();
    let mut session = open_session(database)?;
    let query = millrace_planner::parse(REJECTED)?.remove(0);
    let Outcome::Rows(mut rows) = session.execute(&query, &[], Company::Alone, terminal)? else { return Ok(()) };
    let warned = session.deliver(&mut rows, None, terminal, |_, batch| {
        for (row, _) in batch.to_rows() {
            let [Datum::Text(relation), Datum::Text(reason), Datum::Int(count), detail] = &row[..] else { continue };
            let rows = if *count == 1 { "row" } else { "rows" };
            eprintln!("warning: \"{relation}\" rejected {count} {rows} as {reason}");
            if let Datum::Text(detail) = detail {
                eprintln!("detail: For example: {detail}");
            }
            eprintln!("hint: SELECT * FROM millrace.rejected lists them.");
        }
        Ok(())
    });
    warned.map(drop)
}
