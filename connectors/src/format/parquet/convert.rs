//! From a Parquet column to a source's: first to the SQL type that is closest to it, then by PostgreSQL's cast.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Time64MicrosecondType, TimestampMicrosecondType};
use millrace_scalar::datetime::{check_date, check_timestamp, is_finite, is_finite_date};
use millrace_scalar::{CastContext, Column, Decimal, Env, Expr, SqlError, SqlResult, SqlType, resolve};

use crate::isolate::IsolatingEvaluator;

const DAY_MICROS: i64 = 86_400_000_000;

pub(super) struct Conversion {
    closest: DataType,
    /// Whether the step to the closest type can meet a value that it does not hold.
    is_checked: bool,
    cast: Option<IsolatingEvaluator>,
}

impl Conversion {
    pub fn new(stored: &DataType, column: &Column, env: &Env) -> SqlResult<Self> {
        let Column { name, ty } = column;
        let mismatch =
            || SqlError::unsupported(format!("its column \"{name}\" is {stored}, which cannot be read as {ty}"));
        let closest = closest_type(stored, ty).ok_or_else(mismatch)?;
        // An explicit cast would cut a string that is too long, so it is only for what an assignment cannot do.
        let convert = |context| resolve::cast(Expr::column(0, closest.clone()), ty, context, env);
        let expr =
            convert(CastContext::Assignment).or_else(|_| convert(CastContext::Explicit)).map_err(|_| mismatch())?;
        let cast = (closest != *ty).then(|| IsolatingEvaluator::new(&expr, env)).transpose()?;
        Ok(Self { closest: closest.arrow_type(), is_checked: !stored.is_numeric() || stored.is_decimal(), cast })
    }

    pub fn can_fail(&self) -> bool {
        self.is_checked || self.cast.is_some()
    }

    /// The values, and what is wrong with some of the rows.
    pub fn apply(&self, stored: &ArrayRef) -> SqlResult<(ArrayRef, Vec<(usize, String)>)> {
        let values = cast(stored, &self.closest)?;
        let mut faults = Vec::new();
        if self.is_checked && is_spoiled(stored, &values) {
            let rows = (0..values.len()).filter(|&row| is_spoiled(&stored.slice(row, 1), &values.slice(row, 1)));
            faults.extend(rows.map(|row| (row, "the value is out of range, or is not valid text".to_owned())));
        }
        let Some(cast) = &self.cast else { return Ok((values, faults)) };
        let (values, failures) = cast.evaluate(&[values], stored.len());
        faults.extend(failures.into_iter().map(|(row, error)| (row, error.message.clone())));
        Ok((values, faults))
    }
}

/// Whether Arrow's cast has put a NULL for a value that it could not convert, or has kept one that SQL does not have.
fn is_spoiled(stored: &dyn Array, values: &dyn Array) -> bool {
    if let Some((stored, values)) = stored.as_list_opt::<i32>().zip(values.as_list_opt::<i32>()) {
        return (0..stored.len()).any(|row| is_spoiled(&stored.value(row), &values.value(row)));
    }
    let has_nul = |text: &[u8]| memchr::memchr(0, text).is_some();
    let suspect = stored.as_string_opt::<i32>().is_none_or(|texts| has_nul(texts.value_data()));
    values.null_count() > stored.logical_null_count()
        || is_out_of_range(values)
        || suspect
            && values.as_string_view_opt().is_some_and(|texts| texts.iter().flatten().any(|it| has_nul(it.as_bytes())))
}

fn is_out_of_range(values: &dyn Array) -> bool {
    if let Some(dates) = values.as_primitive_opt::<Date32Type>() {
        dates.iter().flatten().any(|days| is_finite_date(days) && check_date(days.into()).is_err())
    } else if let Some(timestamps) = values.as_primitive_opt::<TimestampMicrosecondType>() {
        timestamps.iter().flatten().any(|micros| is_finite(micros) && check_timestamp(micros).is_err())
    } else if let Some(times) = values.as_primitive_opt::<Time64MicrosecondType>() {
        times.iter().flatten().any(|micros| !(0..=DAY_MICROS).contains(&micros))
    } else {
        false
    }
}

pub(super) fn natural_type(stored: &DataType) -> Option<SqlType> {
    match stored {
        DataType::Null => Some(SqlType::Text),
        DataType::List(field) if !field.data_type().is_nested() => {
            natural_type(field.data_type()).map(SqlType::array_of)
        }
        _ => closest_type(stored, &SqlType::Bytea),
    }
}

/// `declared` decides only what the file leaves open, such as whether bytes are text.
fn closest_type(stored: &DataType, declared: &SqlType) -> Option<SqlType> {
    let numeric = |scale| SqlType::Numeric(Some(Decimal { precision: Decimal::MAX_PRECISION, scale }));
    Some(match (stored, declared) {
        (DataType::Null, _) | (DataType::FixedSizeBinary(16), SqlType::Uuid) => declared.clone(),
        (DataType::Boolean, _) => SqlType::Bool,
        (DataType::Int8 | DataType::UInt8 | DataType::Int16, _) => SqlType::Int2,
        (DataType::UInt16 | DataType::Int32, _) => SqlType::Int4,
        (DataType::UInt32 | DataType::Int64, _) => SqlType::Int8,
        (DataType::UInt64, _) => numeric(0),
        (DataType::Float16 | DataType::Float32, _) => SqlType::Float4,
        (DataType::Float64, _) => SqlType::Float8,
        (DataType::Decimal128(_, scale @ 0..=38) | DataType::Decimal256(_, scale @ 0..=38), _) => numeric(*scale as u8),
        (DataType::Binary | DataType::FixedSizeBinary(_), SqlType::Bytea) => SqlType::Bytea,
        (DataType::Utf8 | DataType::Binary, _) => SqlType::Text,
        (DataType::Date32, _) => SqlType::Date,
        (DataType::Time32(_) | DataType::Time64(_), _) => SqlType::Time,
        (DataType::Timestamp(_, None), _) => SqlType::Timestamp(None),
        (DataType::Timestamp(_, Some(_)), _) => SqlType::TimestampTz(None),
        (DataType::List(field), SqlType::Array(element)) => closest_type(field.data_type(), element)?.array_of(),
        _ => return None,
    })
}
