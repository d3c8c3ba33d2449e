//! Plans, incremental operators and the workers that run them.
//!
//! This crate sees batches, weights and epochs; never SQL text, a socket or a clock.

mod changes;
pub mod plan;

pub use changes::{BATCH_ROWS, Changes, Epoch, Weight};
