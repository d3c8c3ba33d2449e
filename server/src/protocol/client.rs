//! The messages that carry a statement's rows, notices and `COPY` data.

use std::time::Duration;

use bytes::Bytes;
use millrace_incremental::Changes;
use millrace_planner::Origin;
use millrace_planner::statement::CopyFormat;
use millrace_scalar::{Column, Env, SqlError, SqlResult, SqlState};
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA};
use pgwire::messages::data::{FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW, RowDescription};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};

use super::transport::Transport;
use super::{Request, decode, violation};
use crate::copy::{ValueFormat, put_tuple};
use crate::database::{Interrupt, Notice, Severity};
use crate::session::Client;

/// How often a `COPY` that waits for data looks whether it was cancelled.
const COPY_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The protocol gives no format for all text, one for all values, or one for each.
pub(super) fn format_at(formats: &[ValueFormat], index: usize) -> ValueFormat {
    formats.get(index).or(formats.first()).copied().unwrap_or(ValueFormat::Text)
}

impl Transport {
    /// `severity` is `ERROR`, or `FATAL` when the connection ends with it.
    pub fn send_error(&mut self, severity: &str, error: &SqlError) -> SqlResult<()> {
        self.send(&ErrorResponse::new(report_fields(severity, error)))
    }

    pub fn send_description(
        &mut self,
        columns: &[Column],
        origins: &[Origin],
        formats: &[ValueFormat],
    ) -> SqlResult<()> {
        let field = |(index, Column { name, ty }): (usize, &Column)| {
            let format = format_at(formats, index) as i16;
            let origin = origins.get(index).copied().flatten();
            let (table, number) = origin.map_or((0, 0), |(id, position)| (id.0 as i32, position as i16 + 1));
            FieldDescription::new(name.clone(), table, number, ty.oid(), ty.type_length(), ty.type_modifier(), format)
        };
        self.send(&RowDescription::new(columns.iter().enumerate().map(field).collect()))
    }

    pub fn send_rows(
        &mut self,
        batch: &Changes,
        columns: &[Column],
        formats: &[ValueFormat],
        env: &Env,
    ) -> SqlResult<()> {
        let mut body = Vec::with_capacity(256);
        (0..batch.len()).try_for_each(|row| {
            body.clear();
            put_tuple(batch, row, columns, |index| format_at(formats, index), env, &mut body);
            self.send_body(MESSAGE_TYPE_BYTE_DATA_ROW, &body)
        })
    }
}

impl Client for Transport {
    fn notice(&mut self, notice: &Notice) -> SqlResult<()> {
        let severity = if notice.severity == Severity::Warning { "WARNING" } else { "NOTICE" };
        self.send(&NoticeResponse::new(report_fields(severity, &notice.report)))
    }

    fn flush(&mut self) -> SqlResult<()> {
        Transport::flush(self)
    }

    fn begin_copy_in(&mut self, format: CopyFormat, width: usize) -> SqlResult<()> {
        let binary = format == CopyFormat::Binary;
        self.send(&CopyInResponse::new(binary.into(), width as i16, vec![binary.into(); width]))?;
        self.flush()
    }

    fn receive_copy(&mut self, interrupt: &Interrupt) -> SqlResult<Option<Bytes>> {
        loop {
            interrupt.check()?;
            let Some(frame) = self.receive(Some(COPY_POLL_INTERVAL))? else { continue };
            let message_type = frame[0];
            match decode(frame)? {
                Request::CopyData(message) => return Ok(Some(message.data)),
                Request::CopyDone(_) => return Ok(None),
                Request::CopyFail(failure) => {
                    let message = format!("COPY from stdin failed: {}", failure.message);
                    return Err(SqlError::new(SqlState::QueryCanceled, message));
                }
                // A driver sends these after every Execute, before it knows that this is a COPY.
                Request::Flush(_) | Request::Sync(_) => {}
                _ => return Err(violation(format!("unexpected message type {message_type:#04x} during COPY"))),
            }
        }
    }

    fn begin_copy_out(&mut self, format: CopyFormat, width: usize) -> SqlResult<()> {
        let binary = format == CopyFormat::Binary;
        self.send(&CopyOutResponse::new(binary.into(), width as i16, vec![binary.into(); width]))
    }

    fn send_copy(&mut self, data: &[u8]) -> SqlResult<()> {
        self.send_body(MESSAGE_TYPE_BYTE_COPY_DATA, data)
    }

    fn end_copy_out(&mut self) -> SqlResult<()> {
        self.send(&CopyDone::new())
    }
}

fn report_fields(severity: &str, report: &SqlError) -> Vec<(u8, String)> {
    let position = report.position.map(|position| position.to_string());
    let fields = [
        (b'S', Some(severity)),
        (b'V', Some(severity)),
        (b'C', Some(report.state.code())),
        (b'M', Some(&report.message)),
        (b'D', report.detail.as_deref()),
        (b'H', report.hint.as_deref()),
        (b'P', position.as_deref()),
        (b'W', report.context.as_deref()),
    ];
    // A NUL, quoted from bad input, would end its field early.
    fields.into_iter().filter_map(|(code, text)| Some((code, text?.replace('\0', "\\0")))).collect()
}
