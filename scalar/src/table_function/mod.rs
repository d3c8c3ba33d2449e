//! Functions that return a set of rows for each row of their arguments.

mod json;
mod lazy;
mod series;
mod signature;
mod windows;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, UInt32Array, new_null_array};
use arrow::compute::take;

pub use lazy::LazyExpansion;
pub use signature::{exists, resolve};

use crate::library::arrays::Runs;
use crate::library::{pattern, text};
use crate::registry::{Args, Operand};
use crate::script::{Callable, Script};
use crate::{Env, SqlError, SqlResult, SqlType};
use signature::Kind;

/// The rows made of a batch of arguments.
#[derive(Clone, Debug)]
pub struct Expansion {
    /// How many rows each row of the arguments gave.
    pub counts: Vec<usize>,
    pub columns: Vec<ArrayRef>,
}

#[derive(Clone, Debug)]
pub struct TableFunction {
    body: Body,
    types: Vec<SqlType>,
    env: Env,
}

#[derive(Clone, Debug)]
enum Body {
    BuiltIn(Kind),
    Script(Callable),
}

impl TableFunction {
    /// `types` are those of the arguments that [`resolve`] returned.
    pub fn new(name: &str, types: &[SqlType], env: &Env) -> SqlResult<Self> {
        let kind = Kind::named(name).ok_or_else(|| SqlError::internal(format!("{name} is not a table function")))?;
        Ok(Self { body: Body::BuiltIn(kind), types: types.to_vec(), env: env.clone() })
    }

    pub fn of_script(script: Arc<Script>) -> Self {
        Self { body: Body::Script(Callable::new(script)), types: Vec::new(), env: Env::default() }
    }

    /// Fails if any row does.
    pub fn expand(&self, args: &[ArrayRef], len: usize) -> SqlResult<Expansion> {
        let operands: Vec<Operand> = args.iter().cloned().map(Operand::column).collect();
        let kind = match &self.body {
            Body::BuiltIn(kind) => *kind,
            Body::Script(callable) => return callable.expand(&operands, len),
        };
        let args = &Args { operands: &operands, types: &self.types, result: &self.types[0], env: &self.env, len };
        match kind {
            Kind::Series => series::generate(args),
            Kind::Subscripts => Ok(subscripts(args)),
            Kind::Unnest => unnest(&operands, len),
            Kind::Numbered => {
                let Expansion { counts, mut columns } = unnest(&operands, len)?;
                columns.push(Arc::new(Int32Array::from_iter_values(counts.iter().flat_map(|count| 1..=*count as i32))));
                Ok(Expansion { counts, columns })
            }
            Kind::SplitText => unnest(&[Operand::column(text::split_to_lists(args)?)], len),
            Kind::SplitByRegex => unnest(&[Operand::column(pattern::split_to_lists(args)?)], len),
            Kind::Matches => {
                pattern::match_lists(args).map(|(counts, lists)| Expansion { counts, columns: vec![lists] })
            }
            Kind::Windows(overlap) => windows::expand(args, overlap),
            Kind::Json { shape, .. } => json::expand(args, shape),
        }
    }
}

/// Several arrays advance together, and the shorter ones are padded with NULLs.
fn unnest(arrays: &[Operand], len: usize) -> SqlResult<Expansion> {
    let arrays: Vec<Runs> = arrays.iter().map(Runs::new).collect();
    let longest = |row| arrays.iter().filter_map(|array| Some(array.get(row)?.len())).max().unwrap_or(0);
    let counts: Vec<usize> = (0..len).map(longest).collect();
    let column = |array: &Runs| {
        if array.values.is_empty() {
            return Ok(new_null_array(array.values.data_type(), counts.iter().sum()));
        }
        let padded = |(row, count): (usize, &usize)| {
            let positions = array.get(row).unwrap_or_default().map(|position| Some(position as u32));
            positions.chain(std::iter::repeat(None)).take(*count)
        };
        Ok(take(array.values, &counts.iter().enumerate().flat_map(padded).collect::<UInt32Array>(), None)?)
    };
    Ok(Expansion { columns: arrays.iter().map(column).collect::<SqlResult<_>>()?, counts })
}

fn subscripts(args: &Args) -> Expansion {
    let (arrays, dimensions) = (Runs::new(&args.operands[0]), args.reader::<Option<i32>>(1));
    let reversals = (args.operands.len() > 2).then(|| args.reader::<Option<bool>>(2));
    let first = i32::from(args.types[0].vector_element().is_none());
    let (mut counts, mut values) = (Vec::new(), Vec::new());
    for row in 0..args.len {
        let is_reversed = reversals.as_ref().map_or(Some(false), |reversals| reversals.get(row));
        let elements = arrays.get(row).filter(|_| dimensions.get(row) == Some(1) && is_reversed.is_some());
        let count = elements.unwrap_or_default().len() as i32;
        values.extend((0..count).map(|nth| first + if is_reversed == Some(true) { count - 1 - nth } else { nth }));
        counts.push(count as usize);
    }
    Expansion { counts, columns: vec![Arc::new(Int32Array::from(values))] }
}
