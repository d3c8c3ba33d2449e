//! PostgreSQL's types, expressions and functions over Arrow arrays.

pub mod aggregate;
mod datum;
mod error;
mod expr;
pub mod row;
mod types;

pub use datum::{Datum, Float, Interval};
pub use error::{SqlError, SqlResult, SqlState};
pub use expr::{CastContext, Comparison, Expr, ExprKind};
pub use types::{Column, Decimal, SqlType};
