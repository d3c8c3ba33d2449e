//! How PostgreSQL's protocol and catalogs identify types.

use crate::system::{CHAR, NAME, OID, ObjectKind, SystemType};
use crate::{Decimal, SqlType};

/// A type with its OID, the OID of its arrays, its length in bytes and its name in `pg_type`.
type Entry = (SqlType, u32, u32, i16, &'static str);

static TYPES: [Entry; 32] = [
    (SqlType::Bool, 16, 1000, 1, "bool"),
    (SqlType::Bytea, 17, 1001, -1, "bytea"),
    (SqlType::Int8, 20, 1016, 8, "int8"),
    (SqlType::Int2, 21, 1005, 2, "int2"),
    (SqlType::Int4, 23, 1007, 4, "int4"),
    (SqlType::Text, 25, 1009, -1, "text"),
    (SqlType::Json, 114, 199, -1, "json"),
    (SqlType::Cidr, 650, 651, -1, "cidr"),
    (SqlType::Float4, 700, 1021, 4, "float4"),
    (SqlType::Float8, 701, 1022, 8, "float8"),
    (SqlType::Unknown, 705, 1009, -2, "unknown"),
    (SqlType::Inet, 869, 1041, -1, "inet"),
    (SqlType::Varchar(None), 1043, 1015, -1, "varchar"),
    (SqlType::Date, 1082, 1182, 4, "date"),
    (SqlType::Time, 1083, 1183, 8, "time"),
    (SqlType::Timestamp(None), 1114, 1115, 8, "timestamp"),
    (SqlType::TimestampTz(None), 1184, 1185, 8, "timestamptz"),
    (SqlType::Interval, 1186, 1187, 16, "interval"),
    (SqlType::Numeric(None), 1700, 1231, -1, "numeric"),
    (SqlType::Uuid, 2950, 2951, 16, "uuid"),
    (SqlType::Jsonb, 3802, 3807, -1, "jsonb"),
    (CHAR, 18, 1002, 1, "char"),
    (NAME, 19, 1003, 64, "name"),
    (SqlType::System(SystemType::Int2Vector), 22, 1006, -1, "int2vector"),
    (ObjectKind::Proc.alias(), 24, 1008, 4, "regproc"),
    (OID, 26, 1028, 4, "oid"),
    (SqlType::System(SystemType::OidVector), 30, 1013, -1, "oidvector"),
    (ObjectKind::Procedure.alias(), 2202, 2207, 4, "regprocedure"),
    (ObjectKind::Class.alias(), 2205, 2210, 4, "regclass"),
    (ObjectKind::Type.alias(), 2206, 2211, 4, "regtype"),
    (ObjectKind::Namespace.alias(), 4089, 4090, 4, "regnamespace"),
    (ObjectKind::Role.alias(), 4096, 4097, 4, "regrole"),
];
static RECORD: Entry = (SqlType::Unknown, 2249, 2287, -1, "record");

/// What PostgreSQL adds to the modifier of a type of variable length.
const HEADER_BYTES: i32 = 4;

impl SqlType {
    pub fn oid(&self) -> u32 {
        let (_, oid, array_oid, ..) = self.entry();
        if matches!(self, Self::Array(_)) { *array_oid } else { *oid }
    }

    /// Every type that has a name, without its length or precision.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        TYPES.iter().map(|(ty, ..)| ty)
    }

    /// `character` is read as text.
    pub fn from_oid(oid: u32) -> Option<Self> {
        match oid {
            1042 => Some(Self::Text),
            1014 => Some(Self::Text.array_of()),
            _ => TYPES.iter().find_map(|(ty, own, array, ..)| {
                let is_array = oid == *array && !ty.is_composite();
                (oid == *own).then(|| ty.clone()).or_else(|| is_array.then(|| ty.clone().array_of()))
            }),
        }
    }

    /// The length or precision as `atttypmod` holds it, or −1.
    pub fn type_modifier(&self) -> i32 {
        match self {
            Self::Numeric(Some(Decimal { precision, scale })) => {
                (i32::from(*precision) << 16 | i32::from(*scale)) + HEADER_BYTES
            }
            Self::Varchar(Some(length)) => *length as i32 + HEADER_BYTES,
            Self::Timestamp(Some(digits)) | Self::TimestampTz(Some(digits)) => i32::from(*digits),
            Self::Array(element) => element.type_modifier(),
            _ => -1,
        }
    }

    /// The length in bytes; negative where it varies.
    pub fn type_length(&self) -> i16 {
        if matches!(self, Self::Array(_)) { -1 } else { self.entry().3 }
    }

    /// The name in `pg_type`, such as `int4`; for an array, that of its elements.
    pub fn catalog_name(&self) -> &'static str {
        self.entry().4
    }

    pub fn from_catalog_name(name: &str) -> Option<Self> {
        TYPES.iter().find(|(ty, .., own)| *own == name && *ty != Self::Unknown).map(|(ty, ..)| ty.clone())
    }

    /// Whether the types differ at most in length, precision or scale.
    pub fn same_kind(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(own), Self::Array(other)) => own.same_kind(other),
            (Self::System(own), Self::System(other)) => own == other,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// The type without its length, precision or scale.
    pub fn unconstrained(&self) -> Self {
        match self {
            Self::Array(element) => element.unconstrained().array_of(),
            Self::Numeric(_) => Self::Numeric(None),
            Self::Varchar(_) => Self::Varchar(None),
            Self::Timestamp(_) => Self::Timestamp(None),
            Self::TimestampTz(_) => Self::TimestampTz(None),
            other => other.clone(),
        }
    }

    fn entry(&self) -> &'static Entry {
        match self {
            Self::Array(element) => element.entry(),
            Self::System(SystemType::Record(_)) => &RECORD,
            _ => TYPES.iter().find(|(ty, ..)| ty.same_kind(self)).expect("every type is listed"),
        }
    }
}
