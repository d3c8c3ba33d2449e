//! Values to and from PostgreSQL's binary format.

use std::fmt::Write;

use arrow::array::Array;
use arrow::datatypes::i256;

use crate::array::too_many_dimensions;
use crate::datetime::calendar::DAY;
use crate::number::text::{not_finite, parse_numeric};
use crate::registry::{Elements, Input};
use crate::{
    Datum, Decimal, Env, Interval, Number, SqlError, SqlResult, SqlState, SqlType, datetime, inet, system, text,
};

/// The format counts from 2000-01-01, this many days after 1970-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY;
const JSONB_VERSION: u8 = 1;
const NUMERIC_NEGATIVE: u16 = 0x4000;

pub fn parse(bytes: &[u8], ty: &SqlType, env: &Env) -> SqlResult<Datum> {
    let mut fields = Fields { rest: bytes, ty };
    let value = match ty {
        SqlType::Bool => Datum::Bool(fields.next()? != [0]),
        SqlType::Int2 => Datum::Int(i16::from_be_bytes(fields.next()?).into()),
        SqlType::Int4 => Datum::Int(fields.int4()?.into()),
        SqlType::Int8 => Datum::Int(fields.int8()?),
        SqlType::Float4 => Datum::float(f32::from_be_bytes(fields.next()?).into()),
        SqlType::Float8 => Datum::float(f64::from_be_bytes(fields.next()?)),
        SqlType::Numeric(decimal) => Datum::Decimal(fields.numeric(*decimal)?),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Unknown | SqlType::Json => {
            return text::parse(text::from_utf8(bytes)?, ty, env);
        }
        SqlType::Jsonb if fields.next()? == [JSONB_VERSION] => {
            return text::parse(text::from_utf8(fields.rest)?, ty, env);
        }
        SqlType::Jsonb => return Err(fields.malformed()),
        SqlType::Bytea => return Ok(Datum::Bytes(bytes.to_vec())),
        SqlType::Uuid => Datum::Bytes(fields.next::<16>()?.to_vec()),
        SqlType::Inet | SqlType::Cidr => return inet::from_wire(bytes, ty).map(Datum::Bytes),
        SqlType::Date => Datum::Int(match fields.int4()? {
            infinite @ (i32::MIN | i32::MAX) => infinite.into(),
            days => datetime::check_date(i64::from(days) + i64::from(EPOCH_DAYS))?.into(),
        }),
        SqlType::Time => match fields.int8()? {
            micros @ 0..=DAY => Datum::Int(micros),
            _ => return Err(SqlError::new(SqlState::DatetimeFieldOverflow, "time out of range")),
        },
        SqlType::Timestamp(digits) | SqlType::TimestampTz(digits) => Datum::Int(match fields.int8()? {
            infinite @ (i64::MIN | i64::MAX) => infinite,
            micros => {
                let micros = micros.saturating_add(EPOCH_MICROS).min(i64::MAX - 1);
                datetime::round_timestamp(datetime::check_timestamp(micros)?, *digits)
            }
        }),
        SqlType::Interval => {
            Datum::Interval(Interval { micros: fields.int8()?, days: fields.int4()?, months: fields.int4()? })
        }
        SqlType::System(ty) => return system::parse_binary(bytes, ty, env),
        SqlType::Array(element) => Datum::Array(fields.array(element, env)?),
    };
    if fields.rest.is_empty() { Ok(value) } else { Err(fields.malformed()) }
}

/// Appends the value at `row`, which is not NULL.
pub fn format(array: &dyn Array, row: usize, ty: &SqlType, env: &Env, out: &mut Vec<u8>) {
    match ty {
        SqlType::Bool => out.push(bool::at(array, row).into()),
        SqlType::Int2 => out.extend(i16::at(array, row).to_be_bytes()),
        SqlType::Int4 => out.extend(i32::at(array, row).to_be_bytes()),
        SqlType::Int8 | SqlType::Time => out.extend(i64::at(array, row).to_be_bytes()),
        SqlType::Float4 => out.extend(f32::at(array, row).to_be_bytes()),
        SqlType::Float8 => out.extend(f64::at(array, row).to_be_bytes()),
        SqlType::Numeric(_) => format_numeric(Number::at(array, row), out),
        SqlType::Text | SqlType::Varchar(_) | SqlType::Unknown | SqlType::Json | SqlType::Jsonb => {
            out.extend((*ty == SqlType::Jsonb).then_some(JSONB_VERSION));
            text::format(array, row, ty, env, out);
        }
        SqlType::Bytea | SqlType::Uuid => out.extend_from_slice(Input::at(array, row)),
        SqlType::Inet | SqlType::Cidr => inet::to_wire(Input::at(array, row), ty, out),
        SqlType::Date => out.extend(match i32::at(array, row) {
            infinite @ (i32::MIN | i32::MAX) => infinite.to_be_bytes(),
            days => (days - EPOCH_DAYS).to_be_bytes(),
        }),
        SqlType::Timestamp(_) | SqlType::TimestampTz(_) => out.extend(match i64::at(array, row) {
            infinite @ (i64::MIN | i64::MAX) => infinite.to_be_bytes(),
            micros => (micros - EPOCH_MICROS).to_be_bytes(),
        }),
        SqlType::Interval => {
            let Interval { months, days, micros } = Input::at(array, row);
            out.extend(micros.to_be_bytes());
            out.extend([days, months].map(i32::to_be_bytes).as_flattened());
        }
        SqlType::System(ty) => system::format_binary(array, row, ty, env, out),
        SqlType::Array(element) => format_array(Input::at(array, row), element, env, out),
    }
}

/// Digits in base 10,000, after their count, the first one's exponent, the sign and the scale.
fn format_numeric(number: Number, out: &mut Vec<u8>) {
    let mut text = Vec::new();
    Number { digits: number.digits.wrapping_abs(), scale: 0 }.write(&mut text);
    let fraction_groups = number.scale.div_ceil(4);
    text.resize(text.len() + (fraction_groups * 4 - number.scale) as usize, b'0');
    let value = |group: &[u8]| group.iter().fold(0, |value, digit| value * 10 + u16::from(digit - b'0'));
    let mut groups: Vec<u16> = text.rchunks(4).rev().map(value).collect();
    let weight = if number.is_zero() { 0 } else { groups.len() as i16 - 1 - fraction_groups as i16 };
    while groups.pop_if(|group| *group == 0).is_some() {}
    let sign = if number.is_negative() { NUMERIC_NEGATIVE } else { 0 };
    let header = [groups.len() as u16, weight as u16, sign, number.scale as u16];
    out.extend(header.into_iter().chain(groups).flat_map(u16::to_be_bytes));
}

fn format_array(Elements { values, range }: Elements, ty: &SqlType, env: &Env, out: &mut Vec<u8>) {
    let has_null = range.clone().any(|index| values.is_null(index));
    let header = [(!range.is_empty()).into(), has_null.into(), ty.oid(), range.len() as u32, 1];
    out.extend(header[..if range.is_empty() { 3 } else { 5 }].iter().flat_map(|field| field.to_be_bytes()));
    for index in range {
        out.extend((-1i32).to_be_bytes());
        if values.is_valid(index) {
            let start = out.len();
            format(values, index, ty, env, out);
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}

/// What remains to be read of one value.
struct Fields<'a> {
    rest: &'a [u8],
    ty: &'a SqlType,
}

impl Fields<'_> {
    fn malformed(&self) -> SqlError {
        let message = format!("incorrect binary data format for type {}", self.ty);
        SqlError::new(SqlState::InvalidBinaryRepresentation, message)
    }

    fn next<const LENGTH: usize>(&mut self) -> SqlResult<[u8; LENGTH]> {
        let (field, rest) = self.rest.split_first_chunk().ok_or_else(|| self.malformed())?;
        self.rest = rest;
        Ok(*field)
    }

    fn uint2(&mut self) -> SqlResult<u16> {
        self.next().map(u16::from_be_bytes)
    }

    fn int4(&mut self) -> SqlResult<i32> {
        self.next().map(i32::from_be_bytes)
    }

    fn int8(&mut self) -> SqlResult<i64> {
        self.next().map(i64::from_be_bytes)
    }

    fn numeric(&mut self, decimal: Option<Decimal>) -> SqlResult<i256> {
        let (count, weight, sign, _scale) = (self.uint2()?, self.uint2()? as i16, self.uint2()?, self.uint2()?);
        let mut text = String::from(match sign {
            0 => "0.",
            NUMERIC_NEGATIVE => "-0.",
            0xC000 | 0xD000 | 0xF000 => return Err(not_finite()),
            _ => return Err(self.malformed()),
        });
        for _ in 0..count {
            let group @ 0..10_000 = self.uint2()? else { return Err(self.malformed()) };
            write!(text, "{group:04}").expect("a string takes any text");
        }
        parse_numeric(&format!("{text}e{}", (i32::from(weight) + 1) * 4), decimal)
    }

    fn array(&mut self, element: &SqlType, env: &Env) -> SqlResult<Vec<Datum>> {
        let (dimensions, _has_null, oid) = (self.int4()?, self.int4()?, self.int4()? as u32);
        if SqlType::from_oid(oid).is_none_or(|sent| sent.arrow_type() != element.unconstrained().arrow_type()) {
            let message = format!("binary data has array element type {oid} instead of {} ({element})", element.oid());
            return Err(SqlError::new(SqlState::DatatypeMismatch, message));
        }
        let (count, _lower_bound) = match dimensions {
            0 => (0, 1),
            1 => (self.int4()?, self.int4()?),
            2.. => return Err(too_many_dimensions()),
            _ => return Err(self.malformed()),
        };
        (0..u32::try_from(count).map_err(|_| self.malformed())?)
            .map(|_| match self.int4()? {
                -1 => Ok(Datum::Null),
                length => parse(self.rest.split_off(..length as usize).ok_or_else(|| self.malformed())?, element, env),
            })
            .collect()
    }
}
