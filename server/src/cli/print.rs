//! Results and errors as text for a terminal or a pipe.

use std::io::{self, Write};
use std::rc::Rc;

use arrow::array::Array;
use clap::ValueEnum;
use millrace_incremental::Changes;
use millrace_planner::statement::{CopyFormat, CopyHeader, CopyOptions};
use millrace_scalar::{Column, Datum, Env, SqlError, SqlType, text};

use crate::copy::Encoder;
use crate::json::{self, is_number};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    /// Aligned columns
    Table,
    /// With a header line
    Csv,
    /// One object a line
    Json,
}

/// A message with its detail, hint and context, each on a line.
pub(super) fn report(severity: &str, report: &SqlError) -> String {
    format!("{severity}: {}{}", report.message, explanation(report))
}

pub(super) fn explanation(report: &SqlError) -> String {
    let parts = [("detail", &report.detail), ("hint", &report.hint), ("context", &report.context)];
    parts.into_iter().filter_map(|(label, text)| Some(format!("\n{label}: {}", text.as_ref()?))).collect()
}

/// Prints one result.
pub(super) struct Printer {
    format: Format,
    columns: Rc<[Column]>,
    env: Env,
    /// A table's rows wait here until their widths are known.
    cells: Vec<Vec<String>>,
    /// The widths so far, once the header is printed.
    widths: Option<Vec<usize>>,
}

impl Printer {
    pub fn start(format: Format, columns: Rc<[Column]>, env: Env, out: &mut impl Write) -> io::Result<Self> {
        if format == Format::Csv {
            let mut header = Vec::new();
            Encoder::new(&columns, &csv_options(), &env).header(&mut header);
            out.write_all(&header)?;
        }
        Ok(Self { format, columns, env, cells: Vec::new(), widths: None })
    }

    pub fn rows(&mut self, batch: &Changes, out: &mut impl Write) -> io::Result<()> {
        let options = csv_options();
        let mut encoder = Encoder::new(&self.columns, &options, &self.env);
        let mut bytes = Vec::new();
        for row in 0..batch.len() {
            let values = self.columns.iter().zip(batch.columns());
            match self.format {
                Format::Csv => encoder.row(batch, row, &mut bytes),
                Format::Json => writeln!(bytes, "{}", json::object(batch, row, &self.columns, &self.env))?,
                Format::Table => {
                    self.cells.push(values.map(|(column, array)| cell(array, row, &column.ty, &self.env)).collect());
                }
            }
        }
        out.write_all(&bytes)
    }

    /// Prints the rows of a table that have come so far.
    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.format != Format::Table {
            return Ok(());
        }
        let names: Vec<String> = self.columns.iter().map(|column| column.name.clone()).collect();
        let needs_header = self.widths.is_none();
        let widths = self.widths.get_or_insert_with(|| vec![0; names.len()]);
        for row in self.cells.iter().chain([&names]) {
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        if needs_header {
            writeln!(out, "{}", line(&names, widths, |_| false))?;
            writeln!(out, "{}", widths.iter().map(|width| "-".repeat(width + 2)).collect::<Vec<_>>().join("+"))?;
        }
        let aligns_right = |index: usize| is_number(&self.columns[index].ty);
        self.cells.drain(..).try_for_each(|row| writeln!(out, "{}", line(&row, widths, aligns_right)))
    }

    pub fn finish(mut self, count: u64, out: &mut impl Write) -> io::Result<()> {
        self.flush(out)?;
        if self.format == Format::Table {
            writeln!(out, "({count} {})\n", if count == 1 { "row" } else { "rows" })?;
        }
        Ok(())
    }
}

fn line(cells: &[String], widths: &[usize], aligns_right: impl Fn(usize) -> bool) -> String {
    let padded = cells.iter().zip(widths).enumerate().map(|(index, (cell, width))| {
        let padding = " ".repeat(width - cell.chars().count());
        if aligns_right(index) { format!(" {padding}{cell} ") } else { format!(" {cell}{padding} ") }
    });
    padded.collect::<Vec<_>>().join("|").trim_end().to_owned()
}

fn cell(array: &dyn Array, row: usize, ty: &SqlType, env: &Env) -> String {
    text::format_datum(&Datum::from_array(array, row), ty, env).unwrap_or_default().replace('\n', "\\n")
}

fn csv_options() -> CopyOptions {
    CopyOptions {
        format: CopyFormat::Csv,
        delimiter: b',',
        null: String::new(),
        header: CopyHeader::Present,
        quote: b'"',
        escape: b'"',
        force_quote: Vec::new(),
        force_not_null: Vec::new(),
        force_null: Vec::new(),
        detects: false,
        encoding: None,
        spelling: Default::default(),
    }
}
