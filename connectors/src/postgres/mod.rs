//! PostgreSQL: a table followed by logical replication, and a table kept equal to a view.

mod address;
mod connection;
mod feed;
mod reader;
mod replication;
mod rows;
mod shape;
mod sink;
mod source;
mod statements;
mod table;
mod tls;
mod wire;

use millrace_scalar::{SqlError, SqlResult, SqlState};
pub(crate) use reader::PostgresReader;
pub use sink::PostgresSink;
pub(crate) use source::{PostgresSource, infer};
use tokio::runtime::Builder;

/// Runs a connection's futures on the calling thread.
struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    fn new() -> SqlResult<Self> {
        let failed =
            |error| SqlError::new(SqlState::ConnectionFailure, format!("could not prepare to connect: {error}"));
        Ok(Self(Some(Builder::new_current_thread().enable_all().build().map_err(failed)?)))
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("it is there until it is dropped").block_on(work)
    }
}

impl Drop for Runtime {
    /// Does not wait for the look-up of a host's name, which cannot be cancelled.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// A name that PostgreSQL takes for a slot, that tells a person what it is for, and that nothing else has.
fn unique_name(relation: &str) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
    format!("millrace_{}_{:016x}", relation.chars().take(32).map(plain).collect::<String>(), rand::random::<u64>())
}
