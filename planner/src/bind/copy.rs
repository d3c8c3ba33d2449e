//! `COPY` and its options.

use millrace_scalar::{Column, SqlError, SqlResult, SqlState};
use sqlparser::ast::Ident;

use super::insert::column_positions;
use super::settings::{Settings, invalid_value, parse_flag};
use super::{Binder, error};
use crate::catalog::Options;
use crate::statement::{CopyFormat, CopyFrom, CopyHeader, CopyOptions, Statement};
use crate::syntax::ast::{Ast, Setting, SettingValue};
use crate::syntax::position;

const SPELLING_OPTIONS: [&str; 3] = ["date_order", "decimal_separator", "epoch_unit"];

impl Binder<'_> {
    pub(super) fn copy_from(
        &mut self,
        table: &[Ident],
        columns: &[Ident],
        options: &[Setting],
    ) -> SqlResult<Statement> {
        let table = self.writable_table(table, "copy to")?;
        let columns = super::clock::writable_columns(&table, columns)?;
        let copied: Vec<_> = columns.iter().map(|&column| table.columns[column].clone()).collect();
        Ok(Statement::CopyFrom(CopyFrom { options: copy_options(options, &copied, true)?, table, columns }))
    }

    pub(super) fn copy_table(
        &mut self,
        path: &[Ident],
        columns: &[Ident],
        options: &[Setting],
    ) -> SqlResult<Statement> {
        let (relation, _) = self.referenced_relation(path)?;
        let columns = column_positions(&relation, columns)?;
        let mut bound = self.read_relation(&relation)?;
        (bound.names, bound.outputs) =
            columns.iter().map(|&index| (bound.names[index].clone(), bound.outputs[index].clone())).unzip();
        copy_out(self.query_statement(bound)?, options)
    }

    pub(super) fn copy_to(&mut self, statement: &Ast, options: &[Setting]) -> SqlResult<Statement> {
        copy_out(self.statement(statement, "")?, options)
    }
}

fn copy_out(statement: Statement, options: &[Setting]) -> SqlResult<Statement> {
    let columns =
        statement.columns().ok_or_else(|| SqlError::unsupported("COPY query must have a RETURNING clause"))?;
    Ok(Statement::CopyTo { options: copy_options(options, &columns, false)?, statement: Box::new(statement) })
}

fn copy_options(written: &[Setting], columns: &[Column], is_input: bool) -> SqlResult<CopyOptions> {
    let mut settings = Settings::new(written)?;
    let formats = [("text", CopyFormat::Text), ("csv", CopyFormat::Csv), ("binary", CopyFormat::Binary)];
    let format = settings.choice("format", &formats)?.unwrap_or(CopyFormat::Text);
    let is_csv = format == CopyFormat::Csv;
    for Setting { name, .. } in written {
        let needs = match name.value.as_str() {
            "delimiter" | "null" | "header" if format == CopyFormat::Binary => "the text or CSV format",
            "quote" | "escape" | "force_quote" | "force_not_null" | "force_null" if !is_csv => "the CSV format",
            "force_quote" if is_input => "COPY TO",
            "force_not_null" | "force_null" | "freeze" if !is_input => "COPY FROM",
            _ => continue,
        };
        return Err(SqlError::unsupported(format!("COPY option \"{}\" needs {needs}", name.value)).at(position(name)));
    }
    let mut byte = |name| {
        settings.parsed(name, "one ASCII character other than a line break", |text| match text.as_bytes() {
            [byte] if !matches!(byte, b'\r' | b'\n') => Some(*byte),
            _ => None,
        })
    };
    let delimiter = byte("delimiter")?.unwrap_or(if is_csv { b',' } else { b'\t' });
    let quote = byte("quote")?.unwrap_or(b'"');
    let escape = byte("escape")?.unwrap_or(quote);
    let null = settings.text("null")?.unwrap_or(if is_csv { "" } else { "\\N" }).to_owned();
    let header = settings.parsed("header", "true, false or, for COPY FROM, match", |text| match parse_flag(text) {
        Some(present) => Some(if present { CopyHeader::Present } else { CopyHeader::Absent }),
        None => (is_input && text.eq_ignore_ascii_case("match")).then_some(CopyHeader::Match),
    })?;
    let (mut encoding, mut spelling) = (None, Options::new());
    if is_input && format != CopyFormat::Binary {
        encoding = settings.text("encoding")?.map(str::to_owned);
        for name in SPELLING_OPTIONS {
            spelling.extend(settings.text(name)?.map(|value| (name.to_owned(), value.to_owned())));
        }
    }
    settings.choice("encoding", &[("UTF8", ()), ("UTF-8", ())])?;
    let is_general =
        |name: &str| ["format", "header", "encoding", "freeze"].contains(&name) || spelling.contains_key(name);
    let detects = is_input
        && is_csv
        && header == Some(CopyHeader::Present)
        && written.iter().all(|setting| is_general(&setting.name.value));
    // Rows are as good as frozen from the start.
    settings.flag("freeze")?;
    settings.refuse(&["default"])?;
    let mut listed = |name| settings.take(name).map_or(Ok(Vec::new()), |setting| listed_columns(setting, columns));
    let (force_quote, force_not_null, force_null) =
        (listed("force_quote")?, listed("force_not_null")?, listed("force_null")?);
    settings.finish()?;
    let fault = if !is_csv && (matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9')) {
        format!("COPY delimiter cannot be \"{}\"", char::from(delimiter))
    } else if is_csv && delimiter == quote {
        "COPY delimiter and quote must be different".to_owned()
    } else if null.bytes().any(|byte| matches!(byte, b'\r' | b'\n') || byte == delimiter || (is_csv && byte == quote)) {
        "COPY null representation cannot hold a line break, the delimiter or the quote".to_owned()
    } else {
        let header = header.unwrap_or(CopyHeader::Absent);
        return Ok(CopyOptions {
            format,
            delimiter,
            null,
            header,
            quote,
            escape,
            force_quote,
            force_not_null,
            force_null,
            detects,
            encoding,
            spelling,
        });
    };
    Err(error(SqlState::InvalidParameterValue, fault))
}

fn listed_columns(setting: &Setting, columns: &[Column]) -> SqlResult<Vec<usize>> {
    let find = |name: &Ident| {
        columns.iter().position(|column| column.name == name.value).ok_or_else(|| {
            error(SqlState::InvalidColumnReference, format!("column \"{}\" is not copied", name.value))
                .at(position(name))
        })
    };
    match &setting.value {
        SettingValue::AllColumns => Ok((0..columns.len()).collect()),
        SettingValue::Columns(names) => names.iter().map(find).collect(),
        SettingValue::Text(_) => Err(invalid_value(setting).hint("It takes a list of columns in parentheses.")),
    }
}
