//! Upstream changes as the rows of a slice.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use millrace_incremental::source::{Reason, Rejected, Slice, Unchanged};
use millrace_incremental::{Changes, Weight};
use millrace_scalar::{ColumnBuilder, SqlResult, text};

use super::feed::{Change, Transaction};
use super::source::PostgresSource;
use super::wire::{Cell, Lsn, Tuple};
use crate::chunk::rejected;
use crate::format::{Decoded, Origin};
use crate::machine_clock;

/// One of these is a value of each type that can be long. It holds the place of one that was not sent.
const STAND_INS: [&str; 2] = ["0", "{}"];

struct Row {
    cells: Tuple,
    weight: Weight,
    /// The row that replaced or deleted this one's earlier version.
    predecessor: usize,
    position: Lsn,
}

impl PostgresSource {
    pub(super) fn decode(
        &self,
        transactions: Vec<Transaction>,
        watermark: &mut Option<i64>,
        clock: i64,
    ) -> SqlResult<Slice> {
        let mut slice = Slice::default();
        let rows = self.flatten(transactions, &mut slice)?;
        let mut decoded = self.parse(&rows, &mut slice.unchanged)?;
        let mut weights: Vec<Weight> = rows.iter().map(|row| row.weight).collect();
        for (row, detail) in self.schema.complete(&mut decoded, |_| false) {
            if weights[row] > 0 {
                slice.rejected.push(self.reject(&rows[row].cells, rows[row].position, Reason::Malformed, &detail));
            }
            // A row that cannot be read must not leave its earlier version standing.
            weights[row] = if self.key.is_empty() { 0 } else { -1 };
        }
        slice.unchanged.retain(|value| weights[value.row] > 0);
        let kept: Vec<&Row> = rows.iter().zip(&weights).filter(|(_, weight)| **weight != 0).map(|it| it.0).collect();
        let mut changes = Changes::new(decoded.columns, weights).without_zeros();
        if let Some(rule) = &self.schema.event_time {
            let mut weights = changes.weights().to_vec();
            for refusal in rule.judge(changes.columns(), changes.len(), watermark, machine_clock()) {
                let Row { cells, position, .. } = kept[refusal.row];
                slice.rejected.push(self.reject(cells, *position, refusal.reason, &refusal.detail));
                weights[refusal.row] = 0;
            }
            changes = changes.with_weights(weights).without_zeros();
        }
        slice.changes.extend(Some(changes).filter(|changes| !changes.is_empty()));
        self.schema.stamp(&mut slice.changes, clock).map(|()| slice)
    }

    fn flatten(&self, transactions: Vec<Transaction>, slice: &mut Slice) -> SqlResult<Vec<Row>> {
        let mut rows = Vec::new();
        for Transaction { changes, end: position, .. } in transactions {
            for change in changes {
                let predecessor = rows.len();
                let mut push = |cells, weight| rows.push(Row { cells, weight, predecessor, position });
                match change {
                    Change::Insert(cells) => push(cells, 1),
                    other if self.is_append_only => {
                        let (kind, cells) = match &other {
                            Change::Update { new, .. } => ("an update", &new[..]),
                            Change::Delete(old) => ("a delete", &old[..]),
                            _ => ("a truncation", &[][..]),
                        };
                        let detail = format!("{kind} cannot be applied to an append-only source");
                        slice.rejected.push(self.reject(cells, position, Reason::Malformed, &detail));
                    }
                    Change::Update { old: None, .. } if self.key.is_empty() => {
                        return Err(self.changed("its replica identity is no longer full"));
                    }
                    Change::Update { old: None, new } => push(new, 1),
                    Change::Update { old: Some(old), mut new } => {
                        for (new, old) in new.iter_mut().zip(&old) {
                            if *new == Cell::Unchanged && *old != Cell::Null {
                                new.clone_from(old);
                            }
                        }
                        if self.key.is_empty() || self.key.iter().any(|&field| old[field] != new[field]) {
                            push(old, -1);
                        }
                        push(new, 1);
                    }
                    Change::Delete(cells) => push(cells, -1),
                    Change::Truncate => {
                        rows.clear();
                        slice.truncates = true;
                    }
                }
            }
        }
        Ok(rows)
    }

    fn parse(&self, rows: &[Row], unchanged: &mut Vec<Unchanged>) -> SqlResult<Decoded> {
        let (env, mut faults) = (&self.schema.env, Vec::new());
        let mut columns = vec![Arc::new(NullArray::new(rows.len())) as ArrayRef; self.schema.columns.len()];
        for (field, (position, column)) in self.schema.fields().enumerate() {
            let mut builder = ColumnBuilder::new(&column.ty);
            builder.reserve(rows.len());
            for (row, Row { cells, predecessor, .. }) in rows.iter().enumerate() {
                match &cells[field] {
                    Cell::Null => {}
                    Cell::Text(bytes) => {
                        if let Err(error) = text::from_utf8(bytes).and_then(|text| builder.append_text(text, env)) {
                            faults.push((row, format!("column \"{}\": {error}", column.name)));
                        }
                    }
                    Cell::Unchanged if self.key.is_empty() || self.generator_inputs.contains(&field) => {
                        return Err(self.changed(&format!("an update has left out the value of \"{}\"", column.name)));
                    }
                    Cell::Unchanged => {
                        unchanged.push(Unchanged { row, column: position, predecessor: *predecessor });
                        let stand_in = STAND_INS.iter().find_map(|it| text::parse(it, &column.ty, env).ok());
                        stand_in.inspect(|value| builder.append_datum(value));
                    }
                }
                if builder.len() == row {
                    builder.append_null();
                }
            }
            columns[position] = builder.finish();
        }
        unchanged.sort_by_key(|value| value.row);
        let spans = (0..rows.len() as u32).map(|row| row..row + 1).collect();
        Ok(Decoded { origin: Origin::Rows, lines: rows.len(), columns, spans, faults, malformed: Vec::new() })
    }

    /// The record is shown as its values, with tabs between them.
    fn reject(&self, cells: &[Cell], position: Lsn, reason: Reason, detail: &str) -> Rejected {
        let values = cells.iter().map(|cell| if let Cell::Text(text) = cell { &text[..] } else { b"\\N" });
        let raw = values.collect::<Vec<_>>().join(&b'\t');
        Rejected { position: format!("{}:{position}", self.table), ..rejected("", 0, reason, detail, &raw) }
    }
}
