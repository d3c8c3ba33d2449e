//! An index for a join that has inequalities and no key.
//!
//! Each row spans a range, and two rows can match only if their ranges overlap. The rows are sorted by
//! their lower ends, and each node of the tree knows the greatest upper end below it, so a probe costs
//! a logarithm for each row that it finds.

use millrace_scalar::row::Rows;
use millrace_scalar::{Env, Evaluator, Expr, SqlError, SqlResult};

use super::rows::RowId;
use crate::operators::Output;
use crate::operators::isolate::isolate;
use crate::state::{Bag, Bytes, Entry, Size, Summariser};
use crate::{Changes, Weight};

/// Below and above every key.
const OPEN_ENDS: [&[u8]; 2] = [&[], &[u8::MAX]];

/// A row's lower and upper end, or `None` if one is NULL and so the row matches nothing.
pub(super) type Span = Option<[Bytes; 2]>;

pub(super) struct Ranges {
    ends: [Option<Evaluator>; 2],
    /// An entry is the lower end, the upper end, the row's id and the lower end's length.
    sorted: Bag<Bytes>,
    /// By row.
    entries: Vec<Option<Bytes>>,
}

fn parse(entry: &[u8]) -> (&[u8], &[u8], RowId) {
    let (ends, &[a, b, c, d, e, f, g, h]) = entry.split_last_chunk().expect("an entry ends with two numbers");
    let (lower, upper) = ends.split_at(u32::from_le_bytes([e, f, g, h]) as usize);
    (lower, upper, RowId::from_le_bytes([a, b, c, d]))
}

impl Ranges {
    pub fn new([lower, upper]: &[Option<Expr>; 2], env: &Env) -> SqlResult<Self> {
        let compile = |end: &Option<Expr>| end.as_ref().map(|end| Evaluator::new(end, env)).transpose();
        Ok(Self { ends: [compile(lower)?, compile(upper)?], sorted: Bag::default(), entries: Vec::new() })
    }

    /// An end that cannot be computed stays open, so that the join's own condition reports the error.
    pub fn spans(&self, changes: &Changes) -> Vec<Span> {
        let mut spans = vec![Some(OPEN_ENDS.map(Bytes::new)); changes.len()];
        for (end, evaluator) in self.ends.iter().enumerate() {
            let Some(evaluator) = evaluator else { continue };
            isolate(
                changes,
                &mut Ignored,
                |part| evaluator.evaluate(part.columns(), part.len()),
                |start, part, values, _| {
                    for (row, key) in Rows::keys([&values], part.len()).iter().enumerate() {
                        match &mut spans[start + row] {
                            Some(span) if values.is_valid(row) => span[end] = Bytes::new(key),
                            span => *span = None,
                        }
                    }
                },
            );
        }
        spans
    }

    pub fn insert(&mut self, id: RowId, span: &Span) {
        let Some([lower, upper]) = span else { return };
        let entry = Bytes::new(&[lower, &upper[..], &id.to_le_bytes(), &(lower.len() as u32).to_le_bytes()].concat());
        self.sorted.add(&entry, 1);
        self.entries.resize(self.entries.len().max(id as usize + 1), None);
        self.entries[id as usize] = Some(entry);
    }

    pub fn remove(&mut self, id: RowId) {
        if let Some(entry) = self.entries.get_mut(id as usize).and_then(Option::take) {
            self.sorted.add(&entry, -1);
        }
    }

    /// Adds the rows that overlap a span of the other input.
    pub fn overlapping(&self, span: &Span, found: &mut Vec<RowId>) {
        let Some([lower, upper]) = span else { return };
        let starts_in_time = |entry: &[u8]| parse(entry).0 <= &**upper;
        self.sorted.search(
            starts_in_time,
            &GreatestUpper,
            |greatest| greatest >= lower,
            |entry| {
                let (_, own_upper, id) = parse(entry);
                found.extend((own_upper >= &**lower).then_some(id));
            },
        );
    }

    pub fn size(&self) -> Size {
        Size { rows: 0, ..self.sorted.size() } + Size::of_vec(&self.entries)
    }
}

struct GreatestUpper;

impl Summariser for GreatestUpper {
    type Summary = Bytes;

    fn summarise(&self, entries: &[Entry]) -> Bytes {
        entries.iter().map(|entry| parse(&entry.bytes).1).max().map(Bytes::new).unwrap_or_default()
    }

    fn merge(&self, into: &mut Bytes, later: &Bytes) {
        if later > into {
            *into = later.clone();
        }
    }
}

struct Ignored;

impl Output for Ignored {
    fn emit(&mut self, _: Changes) {}
    fn fail(&mut self, _: SqlError, _: Weight) {}
    fn abort(&mut self, _: SqlError) {}
}
