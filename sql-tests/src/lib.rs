//! What the tests in `tests/main` share: the real binary as a server, and ways to talk to it.

mod binary;
mod client;
pub mod differential;
mod generator;
mod nodes;
mod peers;
mod reference;
mod server;
pub mod slt;

pub use binary::binary;
pub use client::{Row, Sql, describe_error, wait_until};
pub use nodes::{Network, Node, free_address};
pub use peers::missing_peer;
pub use reference::Postgres;
pub use server::Server;
