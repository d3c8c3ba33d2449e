//! All tests over the wire, in one binary so that they are linked once.

mod checkpoints;
mod cli;
mod concurrency;
mod copy;
mod documentation;
mod exactly_once;
mod explain;
mod file_sink;
mod file_source;
mod history;
mod isolation;
mod kafka;
mod postgres_sink;
mod postgres_source;
mod protocol;
mod random_queries;
mod random_time;
mod raw;
mod recovery;
mod s3;
mod slt;
mod spilling;
mod stored_source;
mod streaming;
