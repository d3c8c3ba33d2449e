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
pub mod wire;

pub use changes::{BATCH_ROWS, Changes, Epoch, Weight};
pub use engine::{
    Abandoned, Crew, Delivery, Engine, ErrandRunner, FrozenState, Held, HeldRows, Input, Link, Mesh, Outcome, Pipe,
    StateSize, Steward, follow,
};
pub use operators::run_sequence;
pub use pool::{Errand, Pool};
pub use state::{KEY_GROUPS, Records};
pub use time::{Times, Watermark};
