//! A streaming SQL server that speaks the PostgreSQL protocol.

pub mod cli;
mod cluster;
mod copy;
mod database;
#[doc(hidden)]
pub mod fuzzing;
mod http;
mod json;
mod login;
mod network;
mod protocol;
mod session;
