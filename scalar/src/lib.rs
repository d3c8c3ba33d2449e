//! PostgreSQL's types, expressions and functions over Arrow arrays.

pub mod aggregate;
pub mod binary;
mod builder;
mod datum;
mod env;
mod error;
mod eval;
mod expr;
mod number;
mod oid;
pub mod registry;
pub mod resolve;
pub mod row;
pub mod text;
mod types;

pub use builder::ColumnBuilder;
pub use datum::{Datum, Float, Interval};
pub use env::{Env, Zone};
pub use error::{SqlError, SqlResult, SqlState};
pub use eval::{Evaluator, evaluate_constant};
pub use expr::{CastContext, Comparison, Expr, ExprKind};
pub use registry::Volatility;
pub use types::{Column, Decimal, SqlType};
