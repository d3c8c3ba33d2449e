//! Keys on which Arrow's equality and order are PostgreSQL's.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, LargeBinaryArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion_expr::EmitTo;
use datafusion_physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion_physical_plan::aggregates::order::GroupOrdering;
use millrace_incremental::Changes;
use millrace_incremental::plan::SortKey;
use millrace_scalar::row::{Form, Order, Rows, key_is_exact};
use millrace_scalar::{SqlResult, SqlType};

use crate::budget::{Budget, Claim};
use crate::datafusion::{schema, sql_error};

/// The Arrow type of [`encoded`] rows.
pub(crate) const ENCODED: DataType = DataType::LargeBinary;

/// Whether DataFusion can hash and compare this type as it is.
pub(crate) fn is_plain(ty: &SqlType) -> bool {
    key_is_exact(ty) && !matches!(ty, SqlType::Array(_)) && !ty.is_composite()
}

pub(crate) fn encoded(rows: &Rows, nulls: Option<NullBuffer>) -> ArrayRef {
    let (offsets, bytes, _) = LargeBinaryArray::from_iter_values(rows.iter()).into_parts();
    Arc::new(LargeBinaryArray::new(offsets, bytes, nulls))
}

/// Bytes that are equal for rows that are not distinct in `columns`.
pub(crate) fn equality(batch: &Changes, columns: impl IntoIterator<Item = usize>) -> Rows {
    Rows::keys(columns.into_iter().map(|index| &batch.columns()[index]), batch.len())
}

/// Bytes that sort by `order`, and then by the exact values of the columns `ties`.
pub(crate) fn ordering(batch: &Changes, order: &[SortKey], ties: impl IntoIterator<Item = usize>) -> Rows {
    let columns = batch.columns();
    let keys = order.iter().map(|key| (&columns[key.column], Form::Key(key.order)));
    let ties = ties.into_iter().map(|index| (&columns[index], Form::Row));
    Rows::encode(&keys.chain(ties).collect::<Vec<_>>(), batch.len())
}

/// An order that brings each partition's rows together.
pub(crate) fn partitioned(partition: &[usize], order: &[SortKey]) -> Vec<SortKey> {
    let partition = partition.iter().map(|&column| SortKey { column, order: Order::default() });
    partition.chain(order.iter().copied()).collect()
}

/// Numbers the distinct keys from 0, in the order in which they first come.
pub(crate) struct Groups {
    values: Box<dyn GroupValues>,
    plain: bool,
    claim: Claim,
}

impl Groups {
    pub fn new(types: &[SqlType], budget: &Budget) -> SqlResult<Self> {
        let plain = !types.is_empty() && types.iter().all(is_plain);
        let schema = if plain { schema(types.iter().map(SqlType::arrow_type)) } else { schema([ENCODED]) };
        Ok(Self {
            values: new_group_values(schema, &GroupOrdering::None).map_err(sql_error)?,
            plain,
            claim: budget.claim("the distinct keys"),
        })
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The group of each row of `keys`.
    pub fn intern(&mut self, keys: &Changes) -> SqlResult<Vec<usize>> {
        let mut groups = Vec::with_capacity(keys.len());
        let columns =
            if self.plain { keys.columns() } else { &[encoded(&Rows::keys(keys.columns(), keys.len()), None)] };
        self.values.intern(columns, &mut groups).map_err(sql_error)?;
        self.claim.set(self.values.size())?;
        Ok(groups)
    }

    /// Which rows are the first ever with their key.
    pub fn first_seen(&mut self, keys: &Changes) -> SqlResult<BooleanArray> {
        let known = self.len();
        let groups = self.intern(keys)?;
        let mut unseen = vec![true; self.len() - known];
        let mut is_first = |group: usize| group >= known && std::mem::take(&mut unseen[group - known]);
        Ok(groups.into_iter().map(&mut is_first).collect::<Vec<_>>().into())
    }

    /// Whether [`Self::into_keys`] gives the key columns, and not their encoding.
    pub fn keeps_values(&self) -> bool {
        self.plain
    }

    pub fn into_keys(mut self) -> SqlResult<Vec<ArrayRef>> {
        self.values.emit(EmitTo::All).map_err(sql_error)
    }
}
