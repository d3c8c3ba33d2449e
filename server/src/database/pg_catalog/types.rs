//! The types that `pg_type` lists, and what is said of each.

use std::sync::LazyLock;

use millrace_scalar::system::SystemType;
use millrace_scalar::{Decimal, SqlType};

use super::oids;

pub const VOID: u32 = 2278;
pub const RECORD: u32 = 2249;
const BPCHAR: u32 = 1042;
/// What a type of variable length adds to its modifier.
const HEADER_BYTES: i64 = 4;

/// The types that only describe functions, each with its OID and its length.
const PSEUDO_TYPES: [(&str, u32, i16); 8] = [
    ("unknown", 705, -2),
    ("record", RECORD, -1),
    ("any", 2276, 4),
    ("anyarray", 2277, -1),
    ("void", VOID, 4),
    ("trigger", 2279, 4),
    ("anyelement", 2283, 4),
    ("anynonarray", 2776, 4),
];
/// The types whose functions for input and output have an underscore, as in `date_recv`.
const UNDERSCORED: &str = "any anyarray anyelement anynonarray array cidr date inet interval json jsonb numeric \
    record time timestamp timestamptz trigger uuid void";

pub struct Type {
    pub oid: u32,
    pub name: String,
    /// Absent for a pseudo-type.
    pub ty: Option<SqlType>,
    pub length: i16,
    pub element: u32,
    pub array: u32,
}

static TYPES: LazyLock<Vec<Type>> = LazyLock::new(|| {
    let mut types = Vec::new();
    let mut add = |name: &str, oid, array, ty: &SqlType| {
        let (length, element) = (ty.type_length(), ty.vector_element().map_or(0, SqlType::oid));
        types.push(Type { oid, name: name.to_owned(), ty: Some(ty.clone()), length, element, array });
        let (name, ty) = (format!("_{name}"), Some(ty.clone().array_of()));
        types.push(Type { oid: array, name, ty, length: -1, element: oid, array: 0 });
    };
    for ty in SqlType::all().filter(|ty| **ty != SqlType::Unknown) {
        add(ty.catalog_name(), ty.oid(), ty.clone().array_of().oid(), ty);
    }
    // A parameter may be sent as `character`.
    add("bpchar", BPCHAR, 1014, &SqlType::Text);
    let pseudo =
        |(name, oid, length): (&str, _, _)| Type { oid, name: name.into(), ty: None, length, element: 0, array: 0 };
    types.extend(PSEUDO_TYPES.map(pseudo));
    types.sort_by_key(|ty| ty.oid);
    types
});

pub fn all() -> &'static [Type] {
    &TYPES
}

pub fn get(oid: u32) -> Option<&'static Type> {
    TYPES.binary_search_by_key(&oid, |ty| ty.oid).ok().map(|found| &TYPES[found])
}

pub fn of(ty: &SqlType) -> &'static Type {
    get(ty.oid()).or_else(|| get(RECORD)).expect("records are listed")
}

impl Type {
    pub fn is_array(&self) -> bool {
        matches!(self.ty, Some(SqlType::Array(_)))
    }

    pub fn category(&self) -> char {
        use SqlType::*;
        match &self.ty {
            None if self.name == "unknown" => 'X',
            None => 'P',
            Some(Bool) => 'B',
            Some(Array(_) | System(SystemType::Int2Vector | SystemType::OidVector)) => 'A',
            Some(Int2 | Int4 | Int8 | Float4 | Float8 | Numeric(_)) => 'N',
            Some(System(SystemType::Oid | SystemType::Alias(_))) => 'N',
            Some(Text | Varchar(_) | System(SystemType::Name)) => 'S',
            Some(System(SystemType::Char)) => 'Z',
            Some(Date | Time | Timestamp(_) | TimestampTz(_)) => 'D',
            Some(Interval) => 'T',
            Some(Inet | Cidr) => 'I',
            Some(_) => 'U',
        }
    }

    pub fn is_preferred(&self) -> bool {
        ["bool", "float8", "inet", "interval", "oid", "text", "timestamptz"].contains(&self.name.as_str())
    }

    pub fn is_by_value(&self) -> bool {
        (1..=8).contains(&self.length)
    }

    pub fn alignment(&self) -> char {
        match self.length {
            1 | 64 => 'c',
            2 => 's',
            8 | 16 => 'd',
            _ => 'i',
        }
    }

    pub fn storage(&self) -> char {
        if self.length == -1 { 'x' } else { 'p' }
    }

    pub fn collation(&self) -> u32 {
        let is_text = |ty: &Type| ty.category() == 'S';
        if is_text(self) || get(self.element).is_some_and(is_text) { oids::DEFAULT_COLLATION } else { 0 }
    }

    /// The name of its function for `in`, `out`, `recv` or `send`, by which drivers tell how values are encoded.
    pub fn io_function(&self, direction: &str) -> String {
        let family = if self.is_array() { "array" } else { &self.name };
        format!("{family}{}{direction}", if UNDERSCORED.split(' ').any(|name| name == family) { "_" } else { "" })
    }

    /// As a column's definition would have it.
    pub fn format(&self, modifier: Option<i64>) -> String {
        match &self.ty {
            _ if self.is_array() => get(self.element).map_or_else(String::new, |ty| ty.format(modifier)) + "[]",
            _ if self.oid == BPCHAR => match modifier.filter(|&modifier| modifier > HEADER_BYTES) {
                Some(modifier) => format!("character({})", modifier - HEADER_BYTES),
                None => "character".to_owned(),
            },
            None if self.name == "any" => "\"any\"".to_owned(),
            None => self.name.clone(),
            Some(ty) => format!("{:#}", modifier.and_then(|modifier| modified(ty, modifier)).as_ref().unwrap_or(ty)),
        }
    }
}

/// The type with the length or precision that an `atttypmod` stands for.
pub fn modified(ty: &SqlType, modifier: i64) -> Option<SqlType> {
    let packed = u32::try_from(modifier - HEADER_BYTES).ok();
    Some(match ty {
        SqlType::Varchar(_) => SqlType::Varchar(Some(packed?)),
        SqlType::Numeric(_) => {
            SqlType::Numeric(Some(Decimal { precision: (packed? >> 16) as u8, scale: packed? as u8 }))
        }
        SqlType::Timestamp(_) => SqlType::Timestamp(Some(u8::try_from(modifier).ok()?)),
        SqlType::TimestampTz(_) => SqlType::TimestampTz(Some(u8::try_from(modifier).ok()?)),
        _ => return None,
    })
}

/// What the standard says of a type's size.
#[derive(Default)]
pub struct Measures {
    pub characters: Option<u32>,
    pub bytes: Option<u32>,
    pub precision: Option<u8>,
    pub radix: Option<u8>,
    pub scale: Option<u8>,
    pub fraction_digits: Option<u8>,
}

pub fn measures(ty: &SqlType) -> Measures {
    let none = Measures::default();
    let binary = |bits, scale| Measures { precision: Some(bits), radix: Some(2), scale, ..Measures::default() };
    match ty {
        SqlType::Varchar(Some(length)) => Measures { characters: Some(*length), bytes: length.checked_mul(4), ..none },
        SqlType::Text | SqlType::Varchar(None) => Measures { bytes: Some(1 << 30), ..none },
        SqlType::Int2 => binary(16, Some(0)),
        SqlType::Int4 => binary(32, Some(0)),
        SqlType::Int8 => binary(64, Some(0)),
        SqlType::Float4 => binary(24, None),
        SqlType::Float8 => binary(53, None),
        SqlType::Numeric(decimal) => {
            let (precision, scale) = decimal.map(|decimal| (decimal.precision, decimal.scale)).unzip();
            Measures { precision, radix: Some(10), scale, ..none }
        }
        SqlType::Date => Measures { fraction_digits: Some(0), ..none },
        SqlType::Time | SqlType::Interval => Measures { fraction_digits: Some(6), ..none },
        SqlType::Timestamp(digits) | SqlType::TimestampTz(digits) => {
            Measures { fraction_digits: digits.or(Some(6)), ..none }
        }
        _ => none,
    }
}

/// Its `data_type` in `information_schema`.
pub fn standard_name(ty: &SqlType) -> String {
    if matches!(ty, SqlType::Array(_)) { "ARRAY".to_owned() } else { ty.to_string() }
}
