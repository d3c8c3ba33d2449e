//! A source's columns, and the rules that make a decoded record a row.

use arrow::array::Array;
use hashbrown::HashMap;
use millrace_incremental::Changes;
use millrace_scalar::{Column, Env, Evaluator, Expr, SqlError, SqlResult, Volatility};

use crate::format::{Decoded, Spelling};
use crate::isolate::IsolatingEvaluator;
use crate::{EventTime, SourceDefinition};

pub(crate) struct Schema {
    pub columns: Vec<Column>,
    pub env: Env,
    pub spelling: Spelling,
    pub event_time: Option<EventTime>,
    pub idle_timeout: Option<i64>,
    /// The positions of the columns that records give. An index into this is a field.
    fields: Vec<usize>,
    /// Each field by its name, and by that in lower case.
    field_names: HashMap<String, usize>,
    generated: Vec<(usize, IsolatingEvaluator)>,
    /// The generated columns that read the clock.
    stamps: Vec<(usize, Expr)>,
    not_null: Vec<usize>,
    /// The columns that decide whether a row is accepted, and so are always built.
    deciding: Vec<usize>,
}

impl Schema {
    pub fn new(definition: &SourceDefinition, env: &Env) -> SqlResult<Self> {
        let SourceDefinition { columns, not_null, .. } = definition.clone();
        let event_time = definition.watermark.as_ref().map(|watermark| EventTime::new(watermark, env)).transpose()?;
        let mut deciding: Vec<usize> = event_time.iter().flat_map(EventTime::columns).chain(not_null.clone()).collect();
        let mut fields: Vec<usize> = (0..columns.len()).collect();
        let (mut generated, mut stamps) = (Vec::new(), Vec::new());
        for (position, expr) in &definition.generated {
            fields.retain(|field| field != position);
            let is_in_watermark = event_time.iter().flat_map(EventTime::columns).any(|column| column == *position);
            let problem = match expr.volatility() {
                Volatility::Immutable => {
                    deciding.extend(expr.columns());
                    generated.push((*position, IsolatingEvaluator::new(expr, env)?));
                    continue;
                }
                Volatility::Stable if is_in_watermark => {
                    "is its own watermark, and cannot be part of a WATERMARK clause"
                }
                Volatility::Stable if expr.columns().is_empty() => {
                    stamps.push((*position, expr.clone()));
                    continue;
                }
                _ => "must depend only on its record, or only on the clock",
            };
            return Err(SqlError::unsupported(format!("generated column \"{}\" {problem}", columns[*position].name)));
        }
        let idle_timeout = definition.watermark.as_ref().and_then(|watermark| watermark.idle_timeout);
        let names = || fields.iter().map(|&position| &columns[position].name).zip(0..);
        let folded = names().map(|(name, field)| (name.to_lowercase(), field));
        let field_names = folded.chain(names().map(|(name, field)| (name.clone(), field))).collect();
        Ok(Self {
            columns,
            env: env.clone(),
            spelling: Spelling::new(&definition.options)?,
            event_time,
            idle_timeout,
            fields,
            field_names,
            generated,
            stamps,
            not_null,
            deciding,
        })
    }

    /// The columns that records give, with their positions.
    pub fn fields(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.fields.iter().map(|&position| (position, &self.columns[position]))
    }

    /// The field with exactly this name or, failing that, with this name in another case.
    pub fn field_named(&self, name: &str) -> Option<usize> {
        self.field_names.get(name).or_else(|| self.field_names.get(&name.to_lowercase())).copied()
    }

    /// Which columns must be built to give the wanted ones.
    pub fn columns_to_build(&self, wanted: &[bool]) -> Vec<bool> {
        let mut built = wanted.to_vec();
        self.deciding.iter().for_each(|&position| built[position] = true);
        built
    }

    /// Fills in the columns that read the epoch's clock.
    pub fn stamp(&self, batches: &mut [Changes], clock: i64) -> SqlResult<()> {
        for (position, expr) in &self.stamps {
            let evaluator = Evaluator::new(expr, &Env { now: clock, ..self.env.clone() })?;
            for batch in batches.iter_mut() {
                let mut columns = batch.columns().to_vec();
                columns[*position] = evaluator.evaluate(&[], batch.len())?;
                *batch = batch.with_columns(columns);
            }
        }
        Ok(())
    }

    /// Computes the generated columns, and gives the rows that fail one or a `NOT NULL`, in order and each once.
    pub fn complete(&self, decoded: &mut Decoded) -> Vec<(usize, String)> {
        let mut faults = std::mem::take(&mut decoded.faults);
        let describe = |position: usize, cause: &str| format!("column \"{}\": {cause}", self.columns[position].name);
        for (position, evaluator) in &self.generated {
            let (values, failures) = evaluator.evaluate(&decoded.columns, decoded.spans.len());
            faults.extend(failures.iter().map(|(row, error)| (*row, describe(*position, &error.message))));
            decoded.columns[*position] = values;
        }
        for &position in &self.not_null {
            let Some(nulls) = decoded.columns[position].nulls() else { continue };
            let rows = (0..nulls.len()).filter(|&row| nulls.is_null(row));
            faults.extend(rows.map(|row| (row, describe(position, "a null value violates its not-null constraint"))));
        }
        faults.sort_by_key(|fault| fault.0);
        faults.dedup_by_key(|fault| fault.0);
        faults
    }
}
