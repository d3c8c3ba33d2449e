//! A streaming SQL server that speaks the PostgreSQL protocol.

pub mod cli;
mod copy;
mod database;
mod http;
mod json;
mod login;
mod network;
mod protocol;
mod session;
