//! A streaming SQL server that speaks the PostgreSQL protocol.

pub mod database;
