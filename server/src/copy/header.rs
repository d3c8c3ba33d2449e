//! What the first lines of a CSV file say about it, for a `COPY` whose options do not.

use millrace_scalar::Column;

use super::fields::Fields;
use super::lines::LineScanner;
use super::{DELIMITERS, Quoting};

/// How many lines of titles and comments may come before a header.
const MAX_TITLE_LINES: usize = 32;

#[derive(Debug)]
pub(super) struct Header {
    pub delimiter: u8,
    /// The records before it.
    pub titles: usize,
    pub headings: Vec<String>,
    /// For each field of a record, the column that it fills.
    pub columns: Vec<Option<usize>>,
    /// Whether a space follows each delimiter, and so is no part of a value.
    pub is_spaced: bool,
}

impl Header {
    /// The first record that names every column or else, as in PostgreSQL, the first, whatever it says.
    pub fn find(mut head: &[u8], columns: &[&Column], quoting: Option<Quoting>) -> Self {
        let (mut scanner, mut records) = (LineScanner::new(quoting), Vec::new());
        while records.len() <= MAX_TITLE_LINES
            && let Ok(Some(line)) = scanner.next(head, true)
        {
            records.push(
                super::legacy_text(&head[..line.len]).unwrap_or_else(|| String::from_utf8_lossy(&head[..line.len])),
            );
            head = &head[line.consumed..];
        }
        let split =
            |titles: usize, delimiter| Self::split(records.get(titles).map_or("", |it| it), titles, delimiter, quoting);
        let candidates = (0..records.len()).flat_map(|titles| DELIMITERS.map(|delimiter| split(titles, delimiter)));
        candidates.into_iter().find_map(|header| header.by_name(columns)).unwrap_or_else(|| {
            // The header may be anything, so the first row must agree.
            let fits = |&delimiter: &u8| split(records.len().min(2) / 2, delimiter).headings.len() == columns.len();
            let delimiter = DELIMITERS.into_iter().find(fits).filter(|_| columns.len() > 1).unwrap_or(DELIMITERS[0]);
            Self { columns: (0..columns.len()).map(Some).collect(), is_spaced: false, ..split(0, delimiter) }
        })
    }

    pub fn split(record: &str, titles: usize, delimiter: u8, quoting: Option<Quoting>) -> Self {
        let fields: Vec<&str> = Fields::new(record, delimiter, quoting).map(|field| field.raw).collect();
        let is_spaced = fields.len() > 1 && fields[1..].iter().all(|field| field.starts_with(' '));
        let headings = fields.iter().map(|field| field.trim().trim_matches('"').trim().to_owned()).collect();
        Self { delimiter, titles, headings, columns: Vec::new(), is_spaced }
    }

    /// People write `Unit Price` for `unit_price`.
    pub fn named_columns(&self, columns: &[&Column]) -> Vec<Option<usize>> {
        let folded = |name: &str| name.to_lowercase().replace([' ', '-'], "_");
        let named = |heading: &String| {
            let exact = columns.iter().position(|column| column.name == *heading);
            exact.or_else(|| columns.iter().position(|column| folded(&column.name) == folded(heading)))
        };
        self.headings.iter().map(named).collect()
    }

    fn by_name(self, columns: &[&Column]) -> Option<Self> {
        let named = self.named_columns(columns);
        let is_named_once = |column| named.iter().filter(|&&named| named == Some(column)).count() == 1;
        (0..columns.len()).all(is_named_once).then_some(Self { columns: named, ..self })
    }
}
