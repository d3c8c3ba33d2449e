//! The extended query protocol: Parse, Bind, Describe, Execute and Close.

use std::cell::RefCell;
use std::rc::Rc;

use millrace_planner::Origin;
use millrace_scalar::{Column, Datum, Env, SqlError, SqlResult, SqlState, SqlType, binary, text};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_PORTAL, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::client::format_at;
use super::connection::Connection;
use super::violation;
use crate::copy::ValueFormat;
use crate::session::{Company, Outcome, Portal, Progress, Rows};

/// The type `oid`, which is read as a `bigint` but sent as four bytes.
const OID_TYPE: u32 = 26;

impl Connection<'_> {
    pub fn parse(&mut self, message: Parse) -> SqlResult<()> {
        let name = message.name.unwrap_or_default();
        if name.is_empty() {
            self.session.close_statement("");
        }
        let mut statements = self.session.parse(&message.query)?;
        if statements.len() > 1 {
            let message = "cannot insert multiple commands into a prepared statement";
            return Err(SqlError::new(SqlState::SyntaxError, message));
        }
        let declared = message.type_oids.iter().map(|&oid| declared_type(oid)).collect::<SqlResult<Vec<_>>>()?;
        let mut statement = self.session.prepare(statements.pop(), &declared)?;
        for ((oid, named), ty) in statement.parameter_oids.iter_mut().zip(message.type_oids).zip(declared) {
            if ty != SqlType::Unknown {
                *oid = named;
            }
        }
        self.session.add_statement(&name, statement)?;
        self.transport.send(&ParseComplete::new())
    }

    pub fn bind(&mut self, message: Bind) -> SqlResult<()> {
        let name = message.statement_name.unwrap_or_default();
        let statement = self.session.statement(&name)?;
        self.session.check_not_failed(statement.session_statement())?;
        let (given, wanted) = (message.parameters.len(), statement.parameters.len());
        if given != wanted {
            let requirement = format!("prepared statement \"{name}\" requires {wanted}");
            return Err(violation(format!("bind message supplies {given} parameters, but {requirement}")));
        }
        let formats = value_formats(&message.parameter_format_codes, given, "parameter")?;
        let env = self.session.env();
        let mut parameters = Vec::with_capacity(given);
        for (index, (bytes, ty)) in message.parameters.iter().zip(&statement.parameters).enumerate() {
            let (format, oid) = (format_at(&formats, index), statement.parameter_oids[index]);
            let value = bytes.as_ref().map_or(Ok(Datum::Null), |bytes| parameter_value(bytes, format, oid, ty, &env));
            parameters.push((value.map_err(|error| error.context(format!("parameter ${}", index + 1)))?, ty.clone()));
        }
        let codes = &message.result_column_format_codes;
        let width = self.session.describe_statement(&statement)?.map_or(codes.len(), |columns| columns.len());
        let portal = Portal::bound(statement, parameters, value_formats(codes, width, "result")?);
        self.session.add_portal(&message.portal_name.unwrap_or_default(), portal)?;
        self.transport.send(&BindComplete::new())
    }

    pub fn describe(&mut self, message: Describe) -> SqlResult<()> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                let statement = self.session.statement(&name)?;
                let columns = self.session.describe_statement(&statement)?;
                self.transport.send(&ParameterDescription::new(statement.parameter_oids.clone()))?;
                self.send_description(columns.as_deref(), &statement.origins, &[])
            }
            TARGET_TYPE_BYTE_PORTAL => {
                let portal = self.session.portal(&name)?;
                self.send_description(
                    self.session.describe_portal(&portal)?.as_deref(),
                    &portal.origins(),
                    portal.formats(),
                )
            }
            other => Err(violation(format!("invalid DESCRIBE message subtype {other}"))),
        }
    }

    fn send_description(
        &mut self,
        columns: Option<&[Column]>,
        origins: &[Origin],
        formats: &[ValueFormat],
    ) -> SqlResult<()> {
        match columns {
            Some(columns) => self.transport.send_description(columns, origins, formats),
            None => self.transport.send(&NoData::new()),
        }
    }

    pub fn execute(&mut self, message: Execute) -> SqlResult<()> {
        let name = message.name.unwrap_or_default();
        let portal = self.session.portal(&name)?;
        let limit = u64::try_from(message.max_rows).ok().filter(|&limit| limit > 0);
        let progress = portal.progress.borrow().clone();
        let (statement, parameters) = match progress {
            Progress::Bound(statement, parameters) => (statement, parameters),
            Progress::Rows(rows) => {
                self.session.check_not_failed(None)?;
                self.session.start_timer();
                return self.send_rows(&mut rows.borrow_mut(), limit, portal.formats());
            }
            Progress::Done => {
                let message = format!("portal \"{name}\" cannot be run");
                return Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, message));
            }
        };
        let Some(parsed) = &statement.parsed else { return self.transport.send(&EmptyQueryResponse::new()) };
        // The client is owed no answer before its next message, so waiting for that is safe.
        let is_alone = self.session.is_between_transactions() && self.transport.peek(None)? == Some(b'S');
        let company = if is_alone { Company::Alone } else { Company::Others };
        portal.progress.replace(Progress::Done);
        self.session.start_timer();
        self.seat.begin_statement(parsed);
        match self.session.execute_as(parsed, Some(&statement), &parameters, company, self.transport)? {
            Outcome::Done(tag) => self.transport.send(&CommandComplete::new(tag)),
            Outcome::Rows(rows) => {
                statement.check_result(&rows)?;
                let rows = Rc::new(RefCell::new(*rows));
                portal.progress.replace(Progress::Rows(rows.clone()));
                self.send_rows(&mut rows.borrow_mut(), limit, portal.formats())
            }
        }
    }

    fn send_rows(&mut self, rows: &mut Rows, limit: Option<u64>, formats: &[ValueFormat]) -> SqlResult<()> {
        let (columns, env) = (rows.columns.clone(), self.session.env());
        let count = self.session.deliver(rows, limit, self.transport, |transport, batch| {
            transport.send_rows(batch, &columns, formats, &env)
        })?;
        if Some(count) == limit || rows.is_live() {
            self.transport.send(&PortalSuspended::new())
        } else {
            self.transport.send(&CommandComplete::new(rows.tag(count)))
        }
    }

    pub fn close(&mut self, message: Close) -> SqlResult<()> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            TARGET_TYPE_BYTE_STATEMENT => self.session.close_statement(&name),
            TARGET_TYPE_BYTE_PORTAL => self.session.close_portal(&name),
            other => return Err(violation(format!("invalid CLOSE message subtype {other}"))),
        }
        self.transport.send(&CloseComplete::new())
    }
}

fn declared_type(oid: u32) -> SqlResult<SqlType> {
    let ty = if oid == 0 { Some(SqlType::Unknown) } else { SqlType::from_oid(oid) };
    ty.ok_or_else(|| SqlError::unsupported(format!("parameters of the type with OID {oid} are not supported")))
}

fn value_formats(codes: &[i16], count: usize, of: &str) -> SqlResult<Vec<ValueFormat>> {
    if codes.len() > 1 && codes.len() != count {
        return Err(violation(format!("bind message has {} {of} formats but {count} values", codes.len())));
    }
    let format = |code: &i16| match code {
        0 => Ok(ValueFormat::Text),
        1 => Ok(ValueFormat::Binary),
        _ => Err(SqlError::new(SqlState::InvalidParameterValue, format!("unsupported format code: {code}"))),
    };
    codes.iter().map(format).collect()
}

fn parameter_value(bytes: &[u8], format: ValueFormat, oid: u32, ty: &SqlType, env: &Env) -> SqlResult<Datum> {
    match (format, oid, bytes.try_into()) {
        (ValueFormat::Text, ..) => text::parse(text::from_utf8(bytes)?, ty, env),
        (ValueFormat::Binary, OID_TYPE, Ok(bytes)) => Ok(Datum::Int(u32::from_be_bytes(bytes).into())),
        (ValueFormat::Binary, ..) => binary::parse(bytes, ty, env),
    }
}
