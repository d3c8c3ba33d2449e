//! A source's columns, and the rules that make a decoded record a row.

use arrow::array::Array;
use hashbrown::HashMap;
use millrace_incremental::Changes;
use millrace_scalar::{Column, Env, Evaluator, Expr, SqlError, SqlResult, Volatility};

use crate::envelope::Envelope;
use crate::errand::Recipe;
use crate::format::{Decoded, Spelling};
use crate::isolate::IsolatingEvaluator;
use crate::{EventTime, SourceDefinition};

pub(crate) struct Schema {
    pub columns: Vec<Column>,
    pub env: Env,
    pub spelling: Spelling,
    pub event_time: Option<EventTime>,
    pub idle_timeout: Option<i64>,
    pub envelope: Envelope,
    pub recipe: Recipe,
    /// The positions of the primary key's columns.
    pub key: Vec<usize>,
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
        fields.retain(|field| definition.metadata.iter().all(|(position, _)| position != field));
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
        let field_names = field_names(&columns, &fields);
        Ok(Self {
            columns,
            env: env.clone(),
            spelling: Spelling::new(&definition.options)?,
            event_time,
            idle_timeout,
            envelope: Envelope::Plain,
            recipe: Recipe::new(definition, env),
            key: definition.key.clone(),
            fields,
            field_names,
            generated,
            stamps,
            not_null,
            deciding,
        })
    }

    /// Adds an envelope's fields: before the others in a record, and after them among the columns.
    pub fn with_envelope(mut self, envelope: Envelope, fields: &[Column]) -> Self {
        self.fields.splice(..0, self.columns.len()..self.columns.len() + fields.len());
        self.columns.extend_from_slice(fields);
        Self { field_names: field_names(&self.columns, &self.fields), envelope, ..self }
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
        built.resize(self.columns.len(), true);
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
    /// Only the key counts in a row that `is_key_only`.
    pub fn complete(&self, decoded: &mut Decoded, is_key_only: impl Fn(usize) -> bool) -> Vec<(usize, String)> {
        let mut faults = std::mem::take(&mut decoded.faults);
        let describe = |position: usize, cause: &str| format!("column \"{}\": {cause}", self.columns[position].name);
        for (position, evaluator) in &self.generated {
            let (values, failures) = evaluator.evaluate(&decoded.columns, decoded.spans.len());
            let failures = failures.iter().filter(|(row, _)| !is_key_only(*row));
            faults.extend(failures.map(|(row, error)| (*row, describe(*position, &error.message))));
            decoded.columns[*position] = values;
        }
        for &position in &self.not_null {
            let Some(nulls) = decoded.columns[position].nulls() else { continue };
            let rows = (0..nulls.len())
                .filter(|&row| nulls.is_null(row) && (self.key.contains(&position) || !is_key_only(row)));
            faults.extend(rows.map(|row| (row, describe(position, "a null value violates its not-null constraint"))));
        }
        faults.sort_by_key(|fault| fault.0);
        faults.dedup_by_key(|fault| fault.0);
        faults
    }
}

fn field_names(columns: &[Column], fields: &[usize]) -> HashMap<String, usize> {
    let names = || fields.iter().map(|&position| &columns[position].name).zip(0..);
    let folded = names().map(|(name, field)| (name.to_lowercase(), field));
    folded.chain(names().map(|(name, field)| (name.clone(), field))).collect()
}
