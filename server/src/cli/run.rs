//! `millrace run`: a script on an embedded database that is thrown away afterwards.

use std::io::{self, BufWriter, Read, Stdout, Write};

use bytes::Bytes;
use millrace_planner::access::{ADMIN_NAME, RoleId};
use millrace_planner::catalog::Kind;
use millrace_planner::statement::CopyFormat;
use millrace_planner::{Parsed, hide_secrets};
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, text};

use super::RunArgs;
use super::print::{self, Format, Printer};
use super::signals::{StopSignals, runtime};
use crate::database::{Context, Database, Interrupt, Notice, Severity};
use crate::session::{self, Block, Client, Company, Identity, Outcome, Session, Settings, contain_panic};

const REJECTED: &str = "SELECT relation::text, reason::text, count(*), min(detail)::text FROM millrace.rejected \
                        GROUP BY 1, 2 ORDER BY 1, 2";

pub(super) fn run(args: RunArgs) -> Result<(), String> {
    let script = Script::read(&args)?;
    let data_dir = tempfile::tempdir().map_err(|error| format!("error: cannot make a temporary folder: {error}"))?;
    let config = args.engine.config(data_dir.path().to_owned());
    let database = Database::open(config).map_err(|error| print::report("error", &error))?;
    let (sender, finished) = tokio::sync::oneshot::channel();
    let outcome = runtime()?.block_on(async {
        let (signals, database) = (StopSignals::listen()?, database.clone());
        session::spawn("script".to_owned(), move || drop(sender.send(script.run(&database, args.format))))?;
        io::Result::Ok(tokio::select! {
            outcome = finished => outcome.unwrap_or_else(|_| Err("error: internal error".to_owned())),
            () = signals.received() => Err("interrupted".to_owned()),
        })
    });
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

    fn run(&self, database: &Database, format: Format) -> Result<(), String> {
        let statements = millrace_planner::parse(&self.sql).map_err(|error| self.locate(&error, None))?;
        let mut terminal = Terminal { out: BufWriter::new(io::stdout()), printer: None };
        let mut session = open_session(database).map_err(|error| self.locate(&error, None))?;
        for statement in &statements {
            contain_panic(|| terminal.run(&mut session, statement, format))
                .map_err(|error| self.locate(&error, Some(statement)))?;
        }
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

fn open_session(database: &Database) -> SqlResult<Session> {
    let identity =
        Identity { user: ADMIN_NAME.into(), role: RoleId::ADMIN, database: "millrace".into(), process_id: 1 };
    let settings = Settings::new(ADMIN_NAME, None, &[])?;
    let mut session = Session::new(database.clone(), identity, settings, Interrupt::default());
    session.waits_for_sources = true;
    Ok(session)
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

/// Results go to standard output and notices to standard error; `COPY … FROM STDIN` reads standard input.
struct Terminal {
    out: BufWriter<Stdout>,
    /// The result that is being printed.
    printer: Option<Printer>,
}

impl Terminal {
    fn run(&mut self, session: &mut Session, statement: &Parsed, format: Format) -> SqlResult<()> {
        session.start_timer();
        if let Outcome::Rows(mut rows) = session.execute(statement, &[], Company::Alone, self)? {
            let printer = Printer::start(format, rows.columns.clone(), session.env(), &mut self.out);
            self.printer = Some(printer.map_err(output_failed)?);
            let count = session.deliver(&mut rows, None, self, |Self { out, printer }, batch| {
                printer.iter_mut().try_for_each(|printer| printer.rows(batch, out)).map_err(output_failed)
            })?;
            if let Some(printer) = self.printer.take() {
                printer.finish(count, &mut self.out).map_err(output_failed)?;
            }
        }
        session.commit_implicit(self)?;
        self.flush()
    }
}

impl Client for Terminal {
    fn notice(&mut self, notice: &Notice) -> SqlResult<()> {
        let severity = if notice.severity == Severity::Warning { "warning" } else { "notice" };
        eprintln!("{}", print::report(severity, &notice.report));
        Ok(())
    }

    fn flush(&mut self) -> SqlResult<()> {
        let printed = self.printer.iter_mut().try_for_each(|printer| printer.flush(&mut self.out));
        printed.and_then(|()| self.out.flush()).map_err(output_failed)
    }

    fn begin_copy_in(&mut self, _: CopyFormat, _: usize) -> SqlResult<()> {
        Ok(())
    }

    fn receive_copy(&mut self, interrupt: &Interrupt) -> SqlResult<Option<Bytes>> {
        interrupt.check()?;
        let mut data = Vec::new();
        let read = io::stdin().take(1 << 16).read_to_end(&mut data);
        read.map_err(|error| SqlError::new(SqlState::IoError, format!("cannot read standard input: {error}")))?;
        Ok((!data.is_empty()).then(|| data.into()))
    }

    fn begin_copy_out(&mut self, _: CopyFormat, _: usize) -> SqlResult<()> {
        Ok(())
    }

    fn send_copy(&mut self, data: &[u8]) -> SqlResult<()> {
        self.out.write_all(data).map_err(output_failed)
    }

    fn end_copy_out(&mut self) -> SqlResult<()> {
        Ok(())
    }
}

fn output_failed(error: io::Error) -> SqlError {
    SqlError::new(SqlState::IoError, format!("cannot write to standard output: {error}"))
}
