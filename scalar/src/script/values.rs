//! SQL values to and from JavaScript's primitives, never rounded. `adapt.js` makes objects of some of them.

use rquickjs::{Array, BigInt, Coerced, Ctx, Type, Value};

use crate::datetime::calendar::DAY;
use crate::{Column, Datum, Decimal, Env, SqlError, SqlType, text};

/// A number holds every integer up to this one.
const MAX_SAFE_INTEGER: i64 = (1 << 53) - 1;

pub(super) enum Fault {
    /// The engine holds the exception.
    Thrown,
    Invalid(String),
}

impl From<rquickjs::Error> for Fault {
    fn from(error: rquickjs::Error) -> Self {
        if error.is_exception() { Self::Thrown } else { Self::Invalid(error.to_string()) }
    }
}

impl From<SqlError> for Fault {
    fn from(error: SqlError) -> Self {
        Self::Invalid(error.message.clone())
    }
}

/// How `adapt.js` is to treat a type.
pub(super) fn wire_name(ty: &SqlType) -> String {
    match ty {
        SqlType::Array(element) => return format!("{}[]", wire_name(element)),
        SqlType::Numeric(_) => "numeric",
        SqlType::Date | SqlType::Timestamp(_) | SqlType::TimestampTz(_) => "time",
        SqlType::Json | SqlType::Jsonb => "json",
        SqlType::Bytea => "bytes",
        _ => "plain",
    }
    .to_owned()
}

pub(super) fn to_js<'js>(ctx: &Ctx<'js>, value: &Datum, ty: &SqlType) -> Result<Value<'js>, Fault> {
    let number = |number: f64| Value::new_number(ctx.clone(), number);
    let string = |text: &str| rquickjs::String::from_str(ctx.clone(), text).map(rquickjs::String::into_value);
    let integer = |integer: i64| match integer.unsigned_abs() <= MAX_SAFE_INTEGER.unsigned_abs() {
        true => Ok(number(integer as f64)),
        false => BigInt::from_i64(ctx.clone(), integer).map(BigInt::into_value),
    };
    let written = || text::format_datum(value, ty, &Env::default()).unwrap_or_default();
    Ok(match (value, ty) {
        (Datum::Null, _) => Value::new_null(ctx.clone()),
        (Datum::Bool(value), _) => Value::new_bool(ctx.clone(), *value),
        (Datum::Float(value), _) => number(value.get()),
        (Datum::Text(text), _) => string(text)?,
        (&Datum::Int(days), SqlType::Date) if [i32::MIN, i32::MAX].map(i64::from).contains(&days) => {
            number(days as f64 * f64::INFINITY)
        }
        (&Datum::Int(days), SqlType::Date) => integer(days.saturating_mul(DAY))?,
        (&Datum::Int(micros @ (i64::MIN | i64::MAX)), SqlType::Timestamp(_) | SqlType::TimestampTz(_)) => {
            number(micros as f64 * f64::INFINITY)
        }
        (&Datum::Int(value), _) if *ty != SqlType::Time => integer(value)?,
        (Datum::Decimal(_), _) => {
            let digits = written();
            match digits.parse::<f64>() {
                Ok(nearest) if nearest.to_string() == without_trailing_zeros(&digits) => number(nearest),
                _ => string(&digits)?,
            }
        }
        (Datum::Array(elements), SqlType::Array(ty)) => {
            let array = Array::new(ctx.clone())?;
            for (index, element) in elements.iter().enumerate() {
                array.set(index, to_js(ctx, element, ty)?)?;
            }
            array.into_value()
        }
        _ => string(&written())?,
    })
}

fn without_trailing_zeros(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}

/// Reads the result of one call. That may name one long string many times, so its size has its own limit.
pub(super) struct Reader {
    bytes_left: usize,
}

impl Reader {
    pub fn new(max_bytes: usize) -> Self {
        Self { bytes_left: max_bytes }
    }

    pub fn read(&mut self, value: Value, ty: &SqlType) -> Result<Datum, Fault> {
        self.spend(size_of::<Datum>())?;
        let is_time = matches!(ty, SqlType::Date | SqlType::Timestamp(_) | SqlType::TimestampTz(_));
        match (value.type_of(), ty) {
            (Type::Undefined | Type::Null, _) => Ok(Datum::Null),
            (Type::Bool, SqlType::Bool) => Ok(Datum::Bool(value.get()?)),
            (Type::Int | Type::Float, _) if let Some(datum) = from_number(value.get()?, ty)? => Ok(datum),
            (Type::BigInt, _) if is_time => from_micros(value.get::<BigInt>()?.to_i64()?, ty),
            (Type::Array, SqlType::Array(ty)) => {
                let elements = self.elements(value)?.map(|element| self.read(element?, ty));
                elements.collect::<Result<_, _>>().map(Datum::Array)
            }
            (Type::String | Type::BigInt, _)
            | (Type::Bool | Type::Int | Type::Float, SqlType::Text | SqlType::Varchar(_)) => {
                let written = self.text(&value)?;
                from_text(&written, ty)
            }
            (found, _) => {
                let found = match found {
                    Type::Int | Type::Float => "a number",
                    Type::Bool => "a boolean",
                    Type::Array => "an array",
                    Type::Symbol => "a symbol",
                    _ => "an object",
                };
                Err(Fault::Invalid(format!("it gave {found} where type {ty} is needed")))
            }
        }
    }

    /// Reads an array that holds the cells of each row in turn.
    pub fn read_rows(&mut self, cells: Value, columns: &[Column]) -> Result<Vec<Datum>, Fault> {
        self.elements(cells)?.zip(columns.iter().cycle()).map(|(cell, column)| self.read(cell?, &column.ty)).collect()
    }

    pub fn text(&mut self, value: &Value) -> Result<String, Fault> {
        let text = value.get::<Coerced<rquickjs::String>>()?.0.to_string().map_err(|error| match error {
            rquickjs::Error::Exception => Fault::Thrown,
            _ => Fault::Invalid("it gave a string with half of a surrogate pair".to_owned()),
        })?;
        self.spend(text.len()).map(|()| text)
    }

    /// The library's own iterator takes an array's length for a small integer, which it need not be.
    fn elements<'js>(
        &self,
        array: Value<'js>,
    ) -> Result<impl Iterator<Item = rquickjs::Result<Value<'js>>> + use<'js>, Fault> {
        let array: rquickjs::Object = array.get()?;
        let length: f64 = array.get("length")?;
        Ok((0..length as u32).map(move |index| array.get(index)))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        let too_large = || Fault::Invalid("its result is too large".to_owned());
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }
}

/// `None` if the type takes no number.
fn from_number(number: f64, ty: &SqlType) -> Result<Option<Datum>, Fault> {
    let misfit = || Fault::Invalid(format!("it gave {number}, which type {ty} cannot hold"));
    let integer = |min: i64, max: i64| {
        let fits = number.fract() == 0.0 && (min as f64..=max as f64).contains(&number);
        if fits { Ok(Datum::Int(number as i64)) } else { Err(misfit()) }
    };
    let datum = match ty {
        SqlType::Int2 => integer(i16::MIN.into(), i16::MAX.into()),
        SqlType::Int4 => integer(i32::MIN.into(), i32::MAX.into()),
        SqlType::Int8 if number.is_finite() && number.abs() > MAX_SAFE_INTEGER as f64 => {
            Err(Fault::Invalid(format!("it gave the number {number}, which may have been rounded; use a BigInt")))
        }
        SqlType::Int8 => integer(i64::MIN, i64::MAX),
        SqlType::Float8 => Ok(Datum::float(number)),
        SqlType::Float4 => {
            let single = number as f32;
            let is_in_range = single.is_finite() == number.is_finite() && (single == 0.0) == (number == 0.0);
            if is_in_range { Ok(Datum::float(single.into())) } else { Err(misfit()) }
        }
        SqlType::Numeric(_) if number.is_finite() => from_text(&number.to_string(), ty),
        SqlType::Numeric(_) => Err(misfit()),
        SqlType::Date | SqlType::Timestamp(_) | SqlType::TimestampTz(_) if number.is_infinite() => {
            from_text(if number < 0.0 { "-infinity" } else { "infinity" }, ty)
        }
        _ => return Ok(None),
    };
    datum.map(Some)
}

fn from_text(written: &str, ty: &SqlType) -> Result<Datum, Fault> {
    let fraction = || without_trailing_zeros(written).split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if matches!(ty, SqlType::Numeric(_)) && fraction() > Decimal::OPEN_SCALE.into() {
        return Err(Fault::Invalid(format!("it gave {written}, which has more digits than type {ty} holds")));
    }
    Ok(text::parse(written, ty, &Env::default())?)
}

fn from_micros(micros: i64, ty: &SqlType) -> Result<Datum, Fault> {
    let days = micros.div_euclid(DAY);
    match ty {
        _ if days < crate::datetime::FIRST_DAY => {
            Err(Fault::Invalid(format!("it gave a Date too early for type {ty}")))
        }
        SqlType::Date if micros % DAY == 0 => Ok(Datum::Int(days)),
        SqlType::Date => Err(Fault::Invalid("it gave a Date with a time of day where type date is needed".to_owned())),
        _ => Ok(Datum::Int(micros)),
    }
}
