//! Plans, incremental operators and the workers that run them.
//!
//! This crate sees batches, weights and epochs; never SQL text, a socket or a clock.

mod changes;
mod engine;
mod graph;
mod operators;
pub mod plan;
mod pool;
pub mod source;
pub mod spill;
mod state;
#[cfg(test)]
mod testing;
mod time;

pub use changes::{BATCH_ROWS, Changes, Epoch, Weight};
pub use engine::{Delivery, Engine, Input, Outcome, StateSize};
pub use operators::run_sequence;
pub use pool::Pool;
pub use state::Records;
pub use time::{Times, Watermark};
