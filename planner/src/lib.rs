//! SQL text and a catalog in, statements and plans out.

pub mod access;
mod api;
mod bind;
pub mod catalog;
pub mod changelog;
pub mod dashboard;
pub mod explain;
mod limits;
pub mod logical;
pub mod optimize;
pub mod procedure;
pub mod routine;
mod sink;
pub mod statement;
mod syntax;
#[cfg(test)]
mod tests;

pub use api::{Context, Description, Origin, Parameter, describe, execute_arguments, plan};
pub use bind::parse_size;
pub use syntax::secrets::{hide_option, hide_secrets};
pub use syntax::size::check_size;
pub use syntax::{Arguments, Parsed, parse, written};
