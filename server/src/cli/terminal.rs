//! A session whose client is the program's own terminal.

use std::io::{self, BufWriter, IsTerminal, Read, Stdout, Write};

use bytes::Bytes;
use millrace_planner::Parsed;
use millrace_planner::access::{ADMIN_NAME, RoleId};
use millrace_planner::statement::CopyFormat;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::print::{self, Format, Printer};
use super::progress::Progress;
use crate::database::{Database, Interrupt, Notice, Severity};
use crate::session::{Client, Company, Identity, Outcome, Session, Settings};

pub(super) fn open_session(database: &Database) -> SqlResult<Session> {
    let identity =
        Identity { user: ADMIN_NAME.into(), role: RoleId::ADMIN, database: "millrace".into(), process_id: 1 };
    let settings = Settings::new(ADMIN_NAME, None, &[])?;
    let mut session = Session::new(database.clone(), identity, settings, Interrupt::default());
    session.waits_for_sources = true;
    Ok(session)
}

/// Results go to standard output and notices to standard error; `COPY … FROM STDIN` reads standard input.
pub(super) struct Terminal {
    out: BufWriter<Stdout>,
    /// The result that is being printed.
    printer: Option<Printer>,
    pub progress: Progress,
}

impl Terminal {
    pub fn new(progress: Progress) -> Self {
        Self { out: BufWriter::new(io::stdout()), printer: None, progress }
    }

    pub fn run(&mut self, session: &mut Session, statement: &Parsed, format: Format) -> SqlResult<()> {
        session.start_timer();
        if let Outcome::Rows(mut rows) = session.execute(statement, &[], Company::Alone, self)? {
            let printer = Printer::start(format, rows.columns.clone(), session.env(), &mut self.out);
            self.printer = Some(printer.map_err(output_failed)?);
            let count = session.deliver(&mut rows, None, self, |Self { out, printer, progress }, batch| {
                progress.make_way();
                printer.iter_mut().try_for_each(|printer| printer.rows(batch, out)).map_err(output_failed)
            })?;
            if let Some(printer) = self.printer.take() {
                self.progress.make_way();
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
        self.progress.make_way();
        eprintln!("{}", print::report(severity, &notice.report));
        Ok(())
    }

    fn flush(&mut self) -> SqlResult<()> {
        let printed = self.printer.iter_mut().try_for_each(|printer| printer.flush(&mut self.out));
        if !self.out.buffer().is_empty() {
            self.progress.make_way();
        }
        printed.and_then(|()| self.out.flush()).map_err(output_failed)
    }

    fn begin_copy_in(&mut self, _: CopyFormat, _: usize) -> SqlResult<()> {
        if io::stdin().is_terminal() {
            self.progress.end();
        }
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
        self.progress.make_way();
        self.out.write_all(data).map_err(output_failed)
    }

    fn end_copy_out(&mut self) -> SqlResult<()> {
        Ok(())
    }
}

fn output_failed(error: io::Error) -> SqlError {
    SqlError::new(SqlState::IoError, format!("cannot write to standard output: {error}"))
}
