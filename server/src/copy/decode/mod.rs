//! Turns the data of `COPY … FROM STDIN` into columns as it arrives.

mod untidy;

use bytes::Buf;
use millrace_connectors::{Spelling, encoding_by_name, null_advice};
use millrace_incremental::{BATCH_ROWS, Changes};
use millrace_planner::statement::{CopyFormat, CopyHeader, CopyOptions};
use millrace_scalar::{Column, ColumnBuilder, Env, SqlError, SqlResult, SqlState, binary, text};

use super::fields::Fields;
use super::header::Header;
use super::lines::LineScanner;
use super::transcode::Transcoder;
use super::{BINARY_SIGNATURE, DELIMITERS, END_MARKER, Quoting, bad_format};

const MAX_RECORD_BYTES: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// How many characters of a record or value an error quotes.
const QUOTED_CHARACTERS: usize = 100;

/// The line on which each row starts.
struct Origins {
    table: String,
    /// Row and line, for each row that does not start on the line after its predecessor's.
    jumps: Vec<(usize, usize)>,
}

impl Origins {
    fn describe_line(&self, line: usize) -> String {
        format!("COPY {}, line {line}", self.table)
    }

    fn line_of(&self, row: usize) -> usize {
        let (jump_row, line) = self.jumps.iter().rfind(|(jump_row, _)| *jump_row <= row).unwrap_or(&(0, 1));
        line + (row - jump_row)
    }

    fn record(&mut self, row: usize, line: usize) {
        if self.line_of(row) != line {
            self.jumps.push((row, line));
        }
    }
}

struct Target {
    column: Column,
    builder: ColumnBuilder,
    force_null: bool,
    force_not_null: bool,
}

#[derive(PartialEq)]
enum Stage {
    Detecting,
    Start,
    Rows,
    Ended,
}

pub(crate) struct Decoder<'a> {
    options: &'a CopyOptions,
    env: &'a Env,
    targets: Vec<Target>,
    /// For each field of a record, the target that it fills.
    field_targets: Vec<Option<usize>>,
    delimiter: u8,
    is_spaced: bool,
    /// The header and the titles above it, while they are still to come.
    leading_records: usize,
    /// `None` where values are only ever literals.
    spelling: Option<Spelling>,
    transcoder: Option<Transcoder>,
    scanner: LineScanner,
    stage: Stage,
    /// The start of a record whose end has not arrived.
    pending: Vec<u8>,
    scratch: Vec<u8>,
    /// The line on which the next record starts. In the binary format, a row counts as a line.
    line: usize,
    rows: usize,
    rows_in_batches: usize,
    batches: Vec<Changes>,
    origins: Origins,
    /// For the caller to take and pass on.
    pub warnings: Vec<SqlError>,
    warned: Vec<String>,
}

impl<'a> Decoder<'a> {
    pub fn new(table: &str, columns: Vec<Column>, options: &'a CopyOptions, env: &'a Env) -> SqlResult<Self> {
        let target = |(index, column): (usize, Column)| Target {
            builder: ColumnBuilder::new(&column.ty),
            force_null: options.force_null.contains(&index),
            force_not_null: options.force_not_null.contains(&index),
            column,
        };
        let is_spelled = options.detects || !options.spelling.is_empty();
        let encoding = options.encoding.as_deref().map(encoding_by_name).transpose()?;
        Ok(Self {
            options,
            env,
            field_targets: (0..columns.len()).map(Some).collect(),
            delimiter: options.delimiter,
            is_spaced: false,
            leading_records: usize::from(options.header != CopyHeader::Absent),
            spelling: is_spelled.then(|| Spelling::new(&options.spelling)).transpose()?,
            transcoder: encoding.filter(|&encoding| encoding != encoding_rs::UTF_8).map(Transcoder::new),
            targets: columns.into_iter().enumerate().map(target).collect(),
            scanner: LineScanner::new(Quoting::of(options)),
            stage: if options.detects { Stage::Detecting } else { Stage::Start },
            pending: Vec::new(),
            scratch: Vec::new(),
            line: 1,
            rows: 0,
            rows_in_batches: 0,
            batches: Vec::new(),
            origins: Origins { table: table.to_owned(), jumps: Vec::new() },
            warnings: Vec::new(),
            warned: Vec::new(),
        })
    }

    pub fn push(&mut self, data: &[u8]) -> SqlResult<()> {
        match &mut self.transcoder {
            Some(transcoder) => transcoder.push(data, false, &mut self.pending),
            None => self.pending.extend_from_slice(data),
        }
        self.decode_pending(false)
    }

    pub fn finish(&mut self) -> SqlResult<()> {
        self.transcoder.iter_mut().for_each(|transcoder| transcoder.push(&[], true, &mut self.pending));
        self.decode_pending(true).map(|()| self.finish_batch())
    }

    /// Those that have been completed since the last call.
    pub fn take_batches(&mut self) -> Vec<Changes> {
        std::mem::take(&mut self.batches)
    }

    pub fn describe_row(&self, row: usize) -> String {
        self.origins.describe_line(self.origins.line_of(row))
    }

    fn decode_pending(&mut self, at_end: bool) -> SqlResult<()> {
        if self.stage == Stage::Detecting {
            if !self.detect(at_end)? {
                return Ok(());
            }
            self.stage = Stage::Start;
        }
        let mut pending = std::mem::take(&mut self.pending);
        let rest = match self.options.format {
            CopyFormat::Binary => self.decode_tuples(&pending, at_end),
            CopyFormat::Text | CopyFormat::Csv => self.decode_lines(&pending, at_end),
        };
        let kept = rest.and_then(|rest| within_limit(rest.len())).map_err(|mut error| {
            error.context.get_or_insert_with(|| self.origins.describe_line(self.line));
            error
        })?;
        pending.drain(..pending.len() - kept);
        self.pending = pending;
        Ok(())
    }

    /// Returns what is left after the whole records.
    fn decode_lines<'d>(&mut self, mut data: &'d [u8], at_end: bool) -> SqlResult<&'d [u8]> {
        if self.stage == Stage::Start {
            if BYTE_ORDER_MARK.starts_with(data) && !at_end {
                return Ok(data);
            }
            data = data.strip_prefix(BYTE_ORDER_MARK).unwrap_or(data);
            self.stage = Stage::Rows;
        }
        while self.stage == Stage::Rows {
            let Some(line) = self.scanner.next(data, at_end)? else { return Ok(data) };
            let record = &data[..line.len];
            if record == END_MARKER {
                self.stage = Stage::Ended;
            } else if self.leading_records > 0 {
                self.leading_records -= 1;
                self.text_of(record).and_then(|record| self.read_header(&record))?;
            } else {
                let record = self.text_of(record)?;
                self.decode_record(&record).map_err(|error| self.diagnose(error, &record))?;
            }
            self.line += 1 + memchr::memchr_iter(b'\n', record).count();
            data = &data[line.consumed..];
            if self.stage == Stage::Rows && self.leading_records == 0 {
                data = self.decode_plain_lines(data)?;
            }
        }
        // PostgreSQL drops what follows the marker, which would lose the rest of a file silently.
        if data.iter().all(u8::is_ascii_whitespace) {
            return Ok(&[]);
        }
        Err(bad_format("data follows the end-of-copy marker").hint("Quote or escape a value of \"\\.\"."))
    }

    /// Takes a run of lines that need no look each for their end or their encoding. Returns what follows.
    fn decode_plain_lines<'d>(&mut self, data: &'d [u8]) -> SqlResult<&'d [u8]> {
        let Ok(lines) = text::from_utf8(self.scanner.plain_lines(data)) else { return Ok(data) };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines.as_bytes()) {
            let record = &lines[start..end];
            self.decode_record(record).map_err(|error| self.diagnose(error, record))?;
            self.line += 1;
            start = end + 1;
        }
        Ok(&data[start..])
    }

    /// Adds the likely cause to a record's error, where the record as a whole shows one.
    fn diagnose(&self, error: SqlError, record: &str) -> SqlError {
        let width = |delimiter| Fields::new(record, delimiter, Quoting::of(self.options)).count();
        let fits = |delimiter: &u8| width(*delimiter) == self.targets.len();
        if record.trim().is_empty() {
            return error.hint("The line is blank, and COPY takes every line as a row.");
        }
        match DELIMITERS.into_iter().find(fits).filter(|_| !fits(&self.delimiter)) {
            Some(b'\t') => error.hint("The line would fit with DELIMITER E'\\t'."),
            Some(other) => error.hint(format!("The line would fit with DELIMITER '{}'.", char::from(other))),
            None => error,
        }
    }

    fn read_header(&mut self, record: &str) -> SqlResult<()> {
        let quoting = Quoting::of(self.options);
        if self.options.detects {
            return Ok(());
        } else if self.options.header != CopyHeader::Match {
            self.check_order(&Header::split(record, 0, self.delimiter, quoting));
            return Ok(());
        }
        let fields: Vec<_> = Fields::new(record, self.delimiter, quoting).collect();
        let (got, expected) = (fields.len(), self.targets.len());
        if got != expected {
            return Err(bad_format(format!("wrong number of fields in header line: got {got}, expected {expected}")));
        }
        for (number, (field, target)) in (1..).zip(fields.iter().zip(&self.targets)) {
            let (got, expected) = (field.value(quoting, &mut self.scratch)?, &target.column.name);
            if got != expected {
                let mismatch = format!("field {number}: got \"{got}\", expected \"{expected}\"");
                return Err(bad_format(format!("column name mismatch in header line {mismatch}")));
            }
        }
        Ok(())
    }

    fn decode_record(&mut self, record: &str) -> SqlResult<()> {
        if self.is_blank(record) {
            return Ok(());
        }
        let (quoting, null) = (Quoting::of(self.options), self.options.null.as_str());
        let mut fields = Fields::new(record, self.delimiter, quoting);
        let place = || self.origins.describe_line(self.line);
        let malformed = |message: String| bad_format(message).context(format!("{}: {}", place(), excerpt(record)));
        for target in &self.field_targets {
            let field = fields.next();
            let Some(Target { column, builder, force_null, force_not_null }) = target.map(|at| &mut self.targets[at])
            else {
                continue;
            };
            let name = &column.name;
            let mut field = field.ok_or_else(|| malformed(format!("missing data for column \"{name}\"")))?;
            if self.is_spaced {
                field.raw = field.raw.strip_prefix(' ').unwrap_or(field.raw);
            }
            if field.raw == null && !*force_not_null {
                builder.append_null();
                continue;
            }
            let value = field.value(quoting, &mut self.scratch)?;
            if *force_null && field.is_encoded && value == null {
                builder.append_null();
            } else if let Err(error) = append(builder, value, column, self.spelling.as_ref(), self.env) {
                let error = null_advice(value)
                    .map(|advice| format!("The value is not NULL; {advice}."))
                    .into_iter()
                    .fold(error, SqlError::hint);
                return Err(error.context(format!("{}, column {name}: {}", place(), excerpt(value))));
            }
        }
        if fields.next().is_some() && !(self.targets.is_empty() && record.is_empty()) {
            return Err(malformed("extra data after last expected column".to_owned()));
        }
        self.finish_row();
        Ok(())
    }

    /// Returns what is left after the whole tuples.
    fn decode_tuples<'d>(&mut self, mut data: &'d [u8], at_end: bool) -> SqlResult<&'d [u8]> {
        if self.stage == Stage::Start {
            match skip_binary_header(data)? {
                Some(rest) => (data, self.stage) = (rest, Stage::Rows),
                None if at_end => return Err(bad_format("COPY file signature not recognized")),
                None => return Ok(data),
            }
        }
        let mut values = Vec::with_capacity(self.targets.len());
        while self.stage == Stage::Rows {
            if let Some(rest) = data.strip_prefix(&(-1i16).to_be_bytes()) {
                (data, self.stage) = (rest, Stage::Ended);
                break;
            }
            match split_tuple(data, self.targets.len(), &mut values)? {
                Some(rest) => data = rest,
                None if at_end && !data.is_empty() => return Err(bad_format("unexpected EOF in COPY data")),
                None => return Ok(data),
            }
            self.decode_tuple(&values)?;
            self.line += 1;
        }
        if data.is_empty() { Ok(data) } else { Err(bad_format("received copy data after EOF marker")) }
    }

    fn decode_tuple(&mut self, values: &[Option<&[u8]>]) -> SqlResult<()> {
        for (Target { column, builder, .. }, value) in self.targets.iter_mut().zip(values) {
            let place = || format!("{}, column {}", self.origins.describe_line(self.line), column.name);
            match value.map(|bytes| binary::parse(bytes, &column.ty, self.env)) {
                Some(datum) => builder.append_datum(&datum.map_err(|error| error.context(place()))?),
                None => builder.append_null(),
            }
        }
        self.finish_row();
        Ok(())
    }

    fn finish_row(&mut self) {
        self.origins.record(self.rows, self.line);
        self.rows += 1;
        if self.rows.is_multiple_of(BATCH_ROWS) {
            self.finish_batch();
        }
    }

    fn finish_batch(&mut self) {
        let len = self.rows - std::mem::replace(&mut self.rows_in_batches, self.rows);
        if len > 0 {
            let columns = self.targets.iter_mut().map(|target| target.builder.finish()).collect();
            self.batches.push(Changes::inserts(columns, len));
        }
    }
}

#[inline]
fn append(
    builder: &mut ColumnBuilder,
    value: &str,
    column: &Column,
    spelling: Option<&Spelling>,
    env: &Env,
) -> SqlResult<()> {
    let Some(spelling) = spelling else { return builder.append_text(value, env) };
    if spelling.is_literal(value, &column.ty) && builder.append_text(value, env).is_ok() {
        return Ok(());
    }
    // Some programs quote every field, and a type that can be empty has taken the value by now.
    if value.trim().is_empty() {
        builder.append_null();
        return Ok(());
    }
    spelling.parse(value, &column.ty, env).map(|value| builder.append_datum(&value))
}

fn within_limit(record_bytes: usize) -> SqlResult<usize> {
    if record_bytes <= MAX_RECORD_BYTES {
        return Ok(record_bytes);
    }
    let message = format!("a row of COPY data is longer than {} MB", MAX_RECORD_BYTES >> 20);
    Err(SqlError::new(SqlState::ProgramLimitExceeded, message).hint("A quote may be left open."))
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARACTERS) {
        Some((end, _)) => format!("\"{}...\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}

/// What follows the header, or `None` if that has not all arrived.
fn skip_binary_header(data: &[u8]) -> SqlResult<Option<&[u8]>> {
    let Some((signature, mut rest)) = data.split_at_checked(BINARY_SIGNATURE.len()) else { return Ok(None) };
    if signature != BINARY_SIGNATURE {
        return Err(bad_format("COPY file signature not recognized"));
    }
    let (Ok(flags), Ok(extension_len)) = (rest.try_get_u32(), rest.try_get_u32()) else { return Ok(None) };
    if flags >> 16 != 0 {
        return Err(bad_format("unrecognized critical flags in COPY file header"));
    }
    Ok(rest.get(extension_len as usize..))
}

/// Fills `values` and returns what follows the tuple, or `None` if that has not all arrived.
fn split_tuple<'d>(
    mut data: &'d [u8],
    width: usize,
    values: &mut Vec<Option<&'d [u8]>>,
) -> SqlResult<Option<&'d [u8]>> {
    let Ok(count) = data.try_get_i16() else { return Ok(None) };
    if usize::try_from(count) != Ok(width) {
        return Err(bad_format(format!("row field count is {count}, expected {width}")));
    }
    values.clear();
    for _ in 0..width {
        match data.try_get_i32() {
            Err(_) => return Ok(None),
            Ok(-1) => values.push(None),
            Ok(..0) => return Err(bad_format("invalid field size")),
            Ok(len) => {
                let Some((value, rest)) = data.split_at_checked(len as usize) else { return Ok(None) };
                values.push(Some(value));
                data = rest;
            }
        }
    }
    Ok(Some(data))
}
