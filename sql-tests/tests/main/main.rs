//! All tests over the wire, in one binary so that they are linked once.

mod concurrency;
mod file_source;
mod random_queries;
mod recovery;
mod slt;
