//! PostgreSQL's types, expressions and functions over Arrow arrays.

pub mod aggregate;
pub mod array;
pub mod binary;
mod builder;
mod cast;
pub mod datetime;
mod datum;
mod display;
mod env;
mod error;
mod eval;
mod expr;
mod general;
pub mod inet;
#[cfg(test)]
mod io_tests;
pub mod json;
mod library;
mod number;
mod oid;
pub mod registry;
pub mod resolve;
pub mod row;
pub mod script;
pub mod system;
pub mod table_function;
pub mod text;
mod types;

pub use builder::ColumnBuilder;
pub use datetime::Zone;
pub use datum::{Datum, Float, Interval};
pub use env::Env;
pub use error::{SqlError, SqlResult, SqlState};
pub use eval::{Evaluator, IN_TIME_ZONE, evaluate_constant};
pub use expr::{CastContext, Comparison, Expr, ExprKind};
pub use number::Number;
pub use registry::Volatility;
pub use types::{Column, Decimal, SqlType};
