//! One aggregate call's state for all groups, as vectors indexed by slot.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use millrace_scalar::aggregate::AggregateFunction;
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlType};

use super::linear::{Count, Extreme, Folded, Sum};
use super::ordered::{Listing, Mode, Quantile};
use super::partial::Fold;
use super::sketch::Sketch;
use crate::Weight;
use crate::plan::{AggregateCall, Node};
use crate::state::{Bag, Image, Size, Slot};

pub(super) trait Accumulator {
    /// Makes room for every slot below `slots`, and forgets any others.
    fn grow(&mut self, slots: usize);

    fn update(&mut self, update: Update<'_>);

    /// The groups' values. A group that has none records why, unless an earlier call has.
    fn evaluate(&self, slots: &[Slot], errors: &mut [Option<SqlError>]) -> ArrayRef;

    /// Readies a slot for another group.
    fn clear(&mut self, slot: Slot);

    /// Appends a group's state to the image's head, or to its bags.
    fn save(&self, slot: Slot, image: &mut Image);

    /// Reads back its part of a head.
    fn load(&mut self, _slot: Slot, _head: &mut &[u8]) {}

    /// Whether it has [`Self::merge`].
    fn can_merge(&self) -> bool {
        false
    }

    /// Adds to a group the rows of another, given its part of that one's head.
    fn merge(&mut self, _slot: Slot, _head: &mut &[u8]) {
        unreachable!("it cannot be merged");
    }

    /// For each bag that it saves, that bag of every group.
    fn bags(&mut self) -> Vec<&mut Vec<Bag>> {
        Vec::new()
    }

    fn size(&self) -> Size;

    /// Whether duplicates can be left in under `DISTINCT`.
    fn handles_distinct(&self) -> bool {
        false
    }
}

/// A batch of input, with each row's group and the weight that it has for this call.
#[derive(Clone, Copy)]
pub(super) struct Update<'a> {
    pub columns: &'a [ArrayRef],
    pub slots: &'a [Slot],
    pub weights: &'a [Weight],
}

impl Update<'_> {
    /// Visits the row, slot and weight of each row that counts and is not NULL in `column`.
    #[inline]
    pub fn for_each_present(self, column: usize, mut visit: impl FnMut(usize, usize, Weight)) {
        let nulls = self.columns[column].nulls();
        for (row, (&slot, &weight)) in self.slots.iter().zip(self.weights).enumerate() {
            if weight != 0 && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                visit(row, slot as usize, weight);
            }
        }
    }
}

/// Builds a column from each group's value or error.
pub(in crate::operators) fn collect_values(
    values: impl Iterator<Item = SqlResult<Datum>>,
    ty: &SqlType,
    errors: &mut [Option<SqlError>],
) -> ArrayRef {
    let settle = |(value, error): (SqlResult<Datum>, &mut Option<SqlError>)| {
        value.unwrap_or_else(|cause| {
            error.get_or_insert(cause);
            Datum::Null
        })
    };
    Datum::to_array(&values.zip(errors).map(settle).collect::<Vec<_>>(), ty)
}

pub(super) fn build(call: &AggregateCall, input: &Node, result: &SqlType, env: &Env) -> Box<dyn Accumulator> {
    use AggregateFunction as Function;
    let Some(&arg) = call.args.first() else { return Box::new(Count::new(None)) };
    let (ty, result) = (&input.types[arg], result.clone());
    let folded = || -> Box<dyn Accumulator> {
        let fold = Fold::new(&call.function, Some(ty), &result).expect("the function has a partial result");
        Box::new(Folded::new(arg, fold))
    };
    match (&call.function, ty.arrow_type()) {
        (Function::CountCells, _) if input.facts.append_only => Box::new(Sketch::new(arg)),
        (Function::Count | Function::CountCells, _) => Box::new(Count::new(Some(arg))),
        // Equal intervals add up differently, so it matters which of them stands for the others.
        (Function::Sum, DataType::Interval(_)) if call.distinct => Box::new(Listing::new(call, input, result, env)),
        (Function::Sum, DataType::Int16) => Box::new(Sum::<Int16Type>::new(arg, result)),
        (Function::Sum, DataType::Int32) => Box::new(Sum::<Int32Type>::new(arg, result)),
        (Function::Sum, DataType::Int64) => Box::new(Sum::<Int64Type>::new(arg, result)),
        (Function::Sum, DataType::Decimal128(..)) => Box::new(Sum::<Decimal128Type>::new(arg, result)),
        (Function::Sum, DataType::Float32) => Box::new(Sum::<Float32Type>::new(arg, result)),
        (Function::Sum, DataType::Float64) => Box::new(Sum::<Float64Type>::new(arg, result)),
        (Function::Sum | Function::Spread(_), _) => folded(),
        (Function::Min | Function::Max, arrow_type) if input.facts.append_only => {
            let is_max = call.function == Function::Max;
            match arrow_type {
                DataType::Int32 => Box::new(Extreme::<Int32Type>::new(arg, is_max, result)),
                DataType::Int64 => Box::new(Extreme::<Int64Type>::new(arg, is_max, result)),
                DataType::Decimal128(..) => Box::new(Extreme::<Decimal128Type>::new(arg, is_max, result)),
                DataType::Date32 => Box::new(Extreme::<Date32Type>::new(arg, is_max, result)),
                DataType::Timestamp(..) => Box::new(Extreme::<TimestampMicrosecondType>::new(arg, is_max, result)),
                _ => folded(),
            }
        }
        (Function::Min | Function::Max | Function::PercentileCont { .. } | Function::PercentileDisc { .. }, _) => {
            Box::new(Quantile::new(arg, call.function.clone(), result))
        }
        (&Function::Mode { descending }, _) => Box::new(Mode::new(arg, descending, result)),
        (Function::StringAgg | Function::ArrayAgg | Function::JsonObjectAgg, _) => {
            Box::new(Listing::new(call, input, result, env))
        }
    }
}
