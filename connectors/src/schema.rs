//! A source's columns, and the rules that make a decoded record a row.

use arrow::array::Array;
use hashbrown::HashMap;
use millrace_scalar::{Column, Env, SqlError, SqlResult, Volatility};

use crate::format::Decoded;
use crate::isolate::IsolatingEvaluator;
use crate::{EventTime, SourceDefinition};

pub(crate) struct Schema {
    pub columns: Vec<Column>,
    pub env: Env,
    pub event_time: Option<EventTime>,
    /// The positions of the columns that records give. An index into this is a field.
    fields: Vec<usize>,
    /// Each field by its name, and by that in lower case.
    field_names: HashMap<String, usize>,
    generated: Vec<(usize, IsolatingEvaluator)>,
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
        let mut generated = Vec::new();
        for (position, expr) in &definition.generated {
            if expr.volatility() != Volatility::Immutable {
                let name = &columns[*position].name;
                return Err(SqlError::unsupported(format!(
                    "generated column \"{name}\" must depend only on its record"
                ))
                .detail("A source is read again for each new view, and must give the same rows each time."));
            }
            deciding.extend(expr.columns());
            fields.retain(|field| field != position);
            generated.push((*position, IsolatingEvaluator::new(expr, env)?));
        }
        let names = || fields.iter().map(|&position| &columns[position].name).zip(0..);
        let folded = names().map(|(name, field)| (name.to_lowercase(), field));
        let field_names = folded.chain(names().map(|(name, field)| (name.clone(), field))).collect();
        Ok(Self { columns, env: env.clone(), event_time, fields, field_names, generated, not_null, deciding })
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

    /// Computes the generated columns, and gives the rows that fail one or a `NOT NULL`, in order and each once.
    pub fn complete(&self, decoded: &mut Decoded) -> Vec<(usize, String)> {
        let mut faults = Vec::new();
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
