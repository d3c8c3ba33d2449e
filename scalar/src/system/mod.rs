//! The types and functions with which PostgreSQL's catalogs describe a database.

mod calls;
mod io;
mod names;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use calls::{CatalogFunction, SystemCatalog, catalog_call};
pub(crate) use io::{cast, format_binary, format_text, parse_binary, parse_text};
pub use names::parse_ident;

pub use crate::library::text::quote_identifier;
use crate::registry::Registry;
use crate::{CastContext, Column, SqlType};

pub const NAME: SqlType = SqlType::System(SystemType::Name);
pub const CHAR: SqlType = SqlType::System(SystemType::Char);
pub const OID: SqlType = SqlType::System(SystemType::Oid);

/// A type that is held as a plainer one, and differs from it in its casts and in how it is printed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SystemType {
    Name,
    /// `"char"`: one character, or none.
    Char,
    Oid,
    /// An OID that is read and printed as its object's name.
    Alias(ObjectKind),
    /// An array that is counted from 0 and printed with spaces.
    Int2Vector,
    OidVector,
    /// A row of a function with several columns, held as the text of its fields.
    Record(Arc<Vec<Column>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ObjectKind {
    Class,
    Type,
    /// A function by its name.
    Proc,
    /// A function by its name and the types of its arguments.
    Procedure,
    Namespace,
    Role,
}

impl ObjectKind {
    pub const fn alias(self) -> SqlType {
        SqlType::System(SystemType::Alias(self))
    }
}

impl SqlType {
    /// The plain type whose arrays hold this one's values.
    pub fn held_as(&self) -> SqlType {
        match self {
            Self::System(SystemType::Name | SystemType::Char) => Self::Text,
            Self::System(SystemType::Oid | SystemType::Alias(_)) => Self::Int8,
            Self::System(SystemType::Int2Vector) => Self::Int2.array_of(),
            Self::System(SystemType::OidVector) => Self::Int8.array_of(),
            Self::System(SystemType::Record(_)) => Self::Text.array_of(),
            Self::Array(element) => element.held_as().array_of(),
            plain => plain.clone(),
        }
    }

    /// The type of the elements of an `int2vector` or an `oidvector`.
    pub fn vector_element(&self) -> Option<&'static SqlType> {
        static ELEMENTS: [SqlType; 2] = [SqlType::Int2, OID];
        match self {
            Self::System(SystemType::Int2Vector) => Some(&ELEMENTS[0]),
            Self::System(SystemType::OidVector) => Some(&ELEMENTS[1]),
            _ => None,
        }
    }

    /// Whether its values, though not arrays, are held as lists, and so cannot be an array's elements.
    pub fn is_composite(&self) -> bool {
        matches!(self, Self::System(SystemType::Int2Vector | SystemType::OidVector | SystemType::Record(_)))
    }

    /// Whether the text of its values can change with the catalog.
    pub fn names_objects(&self) -> bool {
        match self {
            Self::System(SystemType::Alias(kind)) => *kind != ObjectKind::Type,
            Self::Array(element) => element.names_objects(),
            _ => false,
        }
    }
}

/// The least context that allows a cast, where that is not the rule for casts to and from text.
pub(crate) fn required_context(from: &SqlType, to: &SqlType) -> Option<CastContext> {
    use SqlType::{Array, Int2, Int4, Int8, System, Text, Varchar};
    use SystemType::{Alias, Char, Name, Oid};
    Some(match (from, to) {
        (System(Name | Char), Text | Varchar(_) | System(Name)) | (Text | Varchar(_), System(Name)) => {
            CastContext::Implicit
        }
        (Text | Varchar(_), System(Alias(ObjectKind::Class))) => CastContext::Implicit,
        (Int2 | Int4 | Int8 | System(Alias(_)), System(Oid)) => CastContext::Implicit,
        (Int2 | Int4 | Int8 | System(Oid), System(Alias(_))) => CastContext::Implicit,
        (System(Oid | Alias(_)), Int4 | Int8) | (Text | Varchar(_), System(Char)) => CastContext::Assignment,
        (System(Name), _) => return crate::cast::required_context(&Text, to),
        (_, System(Name)) => CastContext::Assignment,
        (System(Alias(_)), System(Alias(_))) => CastContext::Explicit,
        (System(SystemType::Record(_)), Array(_)) if *to == from.held_as() => CastContext::Explicit,
        (_, Array(element)) => return crate::cast::required_context(from.vector_element()?, element),
        _ => return None,
    })
}

/// Whether the same array serves as the result of a cast between two different types.
pub(crate) fn is_identity(from: &SqlType, to: &SqlType) -> bool {
    use SqlType::{Array, Int8, System, Text, Varchar};
    use SystemType::{Alias, Char, Name, Oid};
    match (from, to) {
        (System(Name | Char), Text | Varchar(None) | System(Name)) | (Text | Varchar(_), System(Name)) => true,
        (System(Oid | Alias(_)), Int8 | System(Oid | Alias(_))) => true,
        (System(SystemType::Record(_)), Array(_)) => *to == from.held_as(),
        (_, Array(element)) => from.vector_element().is_some_and(|own| crate::cast::is_identity(own, element)),
        _ => false,
    }
}

impl fmt::Display for SystemType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Char { "\"char\"" } else { SqlType::System(self.clone()).catalog_name() })
    }
}

pub(crate) fn register(registry: &mut Registry) {
    calls::register(registry);
    names::register(registry);
}
