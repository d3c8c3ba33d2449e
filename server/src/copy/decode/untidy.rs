//! Files as people save them, for `COPY … CSV HEADER` with no option that says more.

use std::borrow::Cow;

use millrace_connectors::{binary_kind, utf16_encoding};
use millrace_scalar::{Column, SqlError, SqlResult, SqlState, text};

use super::Decoder;
use crate::copy::fields::Fields;
use crate::copy::header::Header;
use crate::copy::transcode::Transcoder;
use crate::copy::{Quoting, bad_format, legacy_text};

/// The header is looked for in this much of the data, however that is cut into messages.
const HEAD_BYTES: usize = 256 << 10;

impl Decoder<'_> {
    /// Whether enough has arrived to go on.
    pub(super) fn detect(&mut self, at_end: bool) -> SqlResult<bool> {
        if self.pending.len() < 8 && !at_end {
            return Ok(false);
        } else if let Some(kind) = binary_kind(&self.pending) {
            return Err(
                bad_format(format!("the data is {kind}, not text")).hint("A file source reads gzip, zstd and Parquet.")
            );
        } else if let Some(encoding) = utf16_encoding(&self.pending).filter(|_| self.transcoder.is_none()) {
            let data = std::mem::take(&mut self.pending);
            self.transcoder.insert(Transcoder::new(encoding)).push(&data, at_end, &mut self.pending);
        }
        if self.pending.len() < HEAD_BYTES && !at_end {
            return Ok(false);
        }
        let head = &self.pending[..self.pending.len().min(HEAD_BYTES)];
        let head = head.strip_prefix(super::BYTE_ORDER_MARK).unwrap_or(head);
        let header = Header::find(head, &self.columns(), Quoting::of(self.options));
        self.spelling = self.spelling.map(|spelling| spelling.with_delimiter(header.delimiter));
        (self.delimiter, self.is_spaced, self.leading_records) =
            (header.delimiter, header.is_spaced, header.titles + 1);
        self.check_order(&header);
        let unused = header.headings.iter().zip(&header.columns).filter(|(name, to)| to.is_none() && !name.is_empty());
        let unused: Vec<&str> = unused.map(|(heading, _)| heading.as_str()).collect();
        if !unused.is_empty() {
            self.warn(format!("fields that name no column are left out: {}", unused.join(", ")), None);
        }
        if header.titles > 0 {
            self.warn("the lines before the header are left out".to_owned(), None);
        }
        self.field_targets = header.columns;
        Ok(true)
    }

    fn columns(&self) -> Vec<&Column> {
        self.targets.iter().map(|target| &target.column).collect()
    }

    fn warn(&mut self, message: String, hint: Option<String>) {
        if !self.warned.contains(&message) {
            self.warnings.push(hint.into_iter().fold(SqlError::new(SqlState::Warning, &message), SqlError::hint));
            self.warned.push(message);
        }
    }

    /// To match fields by position is a trap when the header has the columns' names in other places.
    pub(super) fn check_order(&mut self, header: &Header) {
        let named = header.named_columns(&self.columns());
        if named != header.columns && named.iter().zip(0..).any(|(named, at)| named.is_some_and(|named| named != at)) {
            let names = header.headings.join(", ").to_lowercase();
            let hint = format!("Fields are matched by position. List the columns after the table's name: ({names}).");
            self.warn("the header line names the columns in another order".to_owned(), Some(hint));
        }
    }

    pub(super) fn text_of<'r>(&mut self, record: &'r [u8]) -> SqlResult<Cow<'r, str>> {
        text::from_utf8(record).map(Cow::Borrowed).or_else(|error| {
            let may_be_legacy = self.options.detects && self.options.encoding.is_none() && self.transcoder.is_none();
            let hint = "If the data is in another encoding, name that, as in ENCODING 'WIN1252'.";
            let text = legacy_text(record).filter(|_| may_be_legacy).ok_or_else(|| error.hint(hint))?;
            self.warn("lines that are not UTF-8 are read as Windows-1252".to_owned(), Some(hint.to_owned()));
            Ok(text)
        })
    }

    /// Whether to skip a line that PostgreSQL would refuse. One of only delimiters is a row, as it is there.
    #[inline]
    pub(super) fn is_blank(&mut self, record: &str) -> bool {
        if !self.options.detects
            || self.field_targets.len() < 2
            || record.starts_with(|first: char| first.is_alphanumeric())
        {
            return false;
        }
        let is_blank = record.trim().is_empty() && !record.contains(char::from(self.delimiter));
        if !is_blank && Fields::new(record, self.delimiter, None).all(|field| field.raw.is_empty()) {
            self.warn("a line of only delimiters is a row of NULLs".to_owned(), None);
        }
        is_blank
    }
}
