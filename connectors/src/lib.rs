//! Sources, sinks and their formats.
//!
//! A source is a position in somebody else's log. Reading one yields rows and the extents that they came from;
//! replaying those extents yields the same rows, or an error that says what has changed.

mod alterable;
mod bucket;
mod chunk;
mod envelope;
mod errand;
mod event_time;
mod file;
mod file_access;
mod format;
mod generator;
mod infer;
mod isolate;
mod kafka;
mod object_folder;
mod options;
mod postgres;
mod schema;
mod sink;
mod sole_partition;
mod source;
#[cfg(test)]
mod testing;
mod webhook;

pub use alterable::check_alterable;
pub use errand::errand_runner;
pub use event_time::{EventTime, Refusal, Silence, machine_clock};
pub use file::{is_change, join_extents};
pub use file_access::FileAccess;
pub use format::{Spelling, binary_kind, encoding_by_name, null_advice, utf16_encoding};
pub use infer::{Inferred, infer_columns};
pub use kafka::join_offsets;
pub use millrace_incremental::source::WatermarkRule;
pub use object_folder::ObjectFolder;
pub use sink::{Layout, Position, RecordEnvelope, Sink, SinkWriter};
pub use source::{Completion, Slices, Source, SourceDefinition, stores_rows};
pub use webhook::split_records;
