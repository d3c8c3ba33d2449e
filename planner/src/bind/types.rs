//! Names of types and collations.

use millrace_scalar::system::{NAME, OID};
use millrace_scalar::{Decimal, SqlResult, SqlState, SqlType};
use sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType, Ident, TimezoneInfo, TypeModifier};

use super::naming::parts;
use super::scope::dotted;
use super::{Located, error, unsupported};
use crate::syntax::{position, syntax_error};

const MAX_VARCHAR_LENGTH: i64 = 10_485_760;
const MAX_FRACTION_DIGITS: i64 = 6;

/// PostgreSQL's other types.
const UNSUPPORTED: &str = "bit box circle daterange int4range int8range jsonpath line lseg macaddr macaddr8 money \
    numrange path point polygon record timetz tsquery tsrange tstzrange tsvector varbit xml";

pub fn resolve_type(written: &DataType) -> SqlResult<SqlType> {
    let listed =
        |number: &Option<u64>| number.iter().map(|&n| i64::try_from(n).unwrap_or(i64::MAX)).collect::<Vec<_>>();
    let zoned = |zone: &TimezoneInfo| matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
    match written {
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _)) => {
            // As in PostgreSQL, `int[][]` and `int[3]` are both just `int[]`.
            array_of(resolve_type(element)?)
        }
        DataType::DoublePrecision => Ok(SqlType::Float8),
        DataType::Char(_) | DataType::Character(_) => named_type("bpchar", &[]),
        DataType::CharVarying(None) | DataType::CharacterVarying(None) => Ok(SqlType::Varchar(None)),
        DataType::CharVarying(Some(CharacterLength::IntegerLength { length, unit: None }))
        | DataType::CharacterVarying(Some(CharacterLength::IntegerLength { length, unit: None })) => {
            named_type("varchar", &listed(&Some(*length)))
        }
        DataType::Time(digits, zone) => named_type(if zoned(zone) { "timetz" } else { "time" }, &listed(digits)),
        DataType::Timestamp(digits, zone) => {
            named_type(if zoned(zone) { "timestamptz" } else { "timestamp" }, &listed(digits))
        }
        DataType::Interval { fields: None, precision } => named_type("interval", &listed(precision)),
        DataType::Interval { .. } => Err(unsupported("an interval type with fields")),
        DataType::Custom(name, modifiers) => {
            let path = parts(name)?;
            let number = |modifier: &TypeModifier| match modifier {
                TypeModifier::Number(digits, _) => digits.parse().ok(),
                _ => None,
            };
            let modifiers = modifiers.iter().map(number).collect::<Option<Vec<i64>>>();
            let modifiers = modifiers.ok_or_else(|| syntax_error("type modifiers must be integer constants"));
            modifiers.and_then(|modifiers| named_type(&builtin_name(&path), &modifiers)).located(|| position(&path[0]))
        }
        other => named_type(&other.to_string().to_lowercase(), &[]),
    }
}

fn array_of(element: SqlType) -> SqlResult<SqlType> {
    match element {
        SqlType::Array(_) => Ok(element),
        _ if element.is_composite() => Err(unsupported(&format!("type {element}[]"))),
        _ => Ok(element.array_of()),
    }
}

/// The name of a type, function or collation, without the schema in which all of them are.
pub(super) fn builtin_name(path: &[Ident]) -> String {
    match path {
        [schema, name] if schema.value == "pg_catalog" => name.value.clone(),
        _ => dotted(path),
    }
}

fn named_type(name: &str, modifiers: &[i64]) -> SqlResult<SqlType> {
    let invalid = |message: &str| Err(error(SqlState::InvalidParameterValue, message));
    let plain = match name {
        "boolean" => SqlType::Bool,
        "smallint" => SqlType::Int2,
        "int" | "integer" => SqlType::Int4,
        "bigint" => SqlType::Int8,
        "real" => SqlType::Float4,
        "float" => SqlType::Float8,
        "decimal" | "dec" => SqlType::Numeric(None),
        "information_schema.sql_identifier" => NAME,
        "information_schema.character_data" | "information_schema.yes_or_no" => SqlType::Varchar(None),
        "information_schema.cardinal_number" => SqlType::Int4,
        "aclitem" | "pg_node_tree" => SqlType::Text,
        "xid" => OID,
        _ if let Some(element) = name.strip_prefix('_').and_then(SqlType::from_catalog_name) => array_of(element)?,
        "bpchar" | "nchar" => return Err(unsupported("type character").hint("Use text or varchar(n).")),
        _ if UNSUPPORTED.split(' ').any(|known| known == name) => return Err(unsupported(&format!("type {name}"))),
        _ => SqlType::from_catalog_name(name)
            .filter(|ty| *ty != SqlType::Unknown)
            .ok_or_else(|| error(SqlState::UndefinedObject, format!("type \"{name}\" does not exist")))?,
    };
    let digits = |digits: i64| Some(digits.clamp(0, MAX_FRACTION_DIGITS) as u8);
    Ok(match (plain, modifiers) {
        (plain, []) => plain,
        (SqlType::Float8, [bits]) if name == "float" => match bits {
            1..=24 => SqlType::Float4,
            25..=53 => SqlType::Float8,
            _ => return invalid("precision for type float must be between 1 and 53 bits"),
        },
        (SqlType::Numeric(_), &[precision]) => numeric(precision, 0)?,
        (SqlType::Numeric(_), &[precision, scale]) => numeric(precision, scale)?,
        (SqlType::Varchar(_), &[length @ 1..=MAX_VARCHAR_LENGTH]) => SqlType::Varchar(Some(length as u32)),
        (SqlType::Varchar(_), [_]) => return invalid("length for type varchar must be between 1 and 10485760"),
        (SqlType::Timestamp(_), &[precision]) => SqlType::Timestamp(digits(precision)),
        (SqlType::TimestampTz(_), &[precision]) => SqlType::TimestampTz(digits(precision)),
        (plain @ (SqlType::Time | SqlType::Interval), &[digits]) if digits >= MAX_FRACTION_DIGITS => plain,
        (SqlType::Time | SqlType::Interval, [_]) => return Err(unsupported(&format!("type {name} with a precision"))),
        _ => return Err(syntax_error(format!("type modifier is not allowed for type \"{name}\""))),
    })
}

fn numeric(precision: i64, scale: i64) -> SqlResult<SqlType> {
    if !(1..=1000).contains(&precision) {
        let message = format!("NUMERIC precision {precision} must be between 1 and {}", Decimal::MAX_PRECISION);
        return Err(error(SqlState::InvalidParameterValue, message));
    }
    if precision > Decimal::MAX_PRECISION.into() || !(0..=precision).contains(&scale) {
        return Err(unsupported(&format!("type numeric({precision},{scale})")).detail(format!(
            "The precision is at most {}, and the scale at most the precision.",
            Decimal::MAX_PRECISION
        )));
    }
    Ok(SqlType::Numeric(Some(Decimal { precision: precision as u8, scale: scale as u8 })))
}

/// Accepts the collations that sort by bytes, as all text does.
pub fn check_collation(path: &[Ident]) -> SqlResult<()> {
    match builtin_name(path).as_str() {
        "C" | "POSIX" | "default" | "ucs_basic" => Ok(()),
        name => {
            Err(unsupported(&format!("collation \"{name}\"")).detail("Text sorts by bytes.").at(position(&path[0])))
        }
    }
}

pub(super) fn is_comparable(ty: &SqlType) -> bool {
    match ty {
        SqlType::Json => false,
        SqlType::Array(element) => is_comparable(element),
        _ => true,
    }
}

/// `purpose` is "equality" or "ordering".
pub(super) fn check_comparable(ty: &SqlType, purpose: &str) -> SqlResult<()> {
    if is_comparable(ty) {
        return Ok(());
    }
    Err(error(SqlState::UndefinedFunction, format!("could not identify an {purpose} operator for type {ty}")))
}
