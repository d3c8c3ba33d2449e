//! SQL text and a catalog in, statements and plans out.

mod api;
pub mod catalog;
pub mod changelog;
pub mod explain;
pub mod logical;
pub mod optimize;
pub mod statement;

pub use api::{Arguments, Context, Description, Parameter, Parsed, describe, execute_arguments, parse, plan};
