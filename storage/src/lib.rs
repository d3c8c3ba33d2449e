//! The write-ahead log, checkpoints, stored relations and the catalog store.
//!
//! This crate sees bytes and batches. What a log record or a catalog entry means is the server's business.

mod catalog_store;
mod checkpoint;
mod directory;
pub mod disk;
mod history;
mod log;
mod row_set;
mod scratch;

pub use catalog_store::CatalogStore;
pub use checkpoint::{ChangeWriter, Checkpoints, Collection, Increment};
pub use directory::DataDirectory;
pub use history::{History, HistoryReader};
pub use log::{Log, LogPosition, LogRecords};
pub use row_set::{Conflict, Index, Matches, Overlay, RowSet, Sign, Writes};
pub use scratch::ScratchFolder;
