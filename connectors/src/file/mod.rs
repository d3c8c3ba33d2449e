//! The `file` source. Each file is a partition, and may only grow.

mod fetch;
mod listing;
mod partition;
mod prefetch;
mod reader;
mod replay;
#[cfg(test)]
mod tests;
mod watch;

use millrace_incremental::Pool;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use self::fetch::OpenFile;
use self::listing::Location;
pub(crate) use self::reader::{FileReader, Until};
pub(crate) use self::replay::Replay;
use crate::FileAccess;
use crate::format::Format;
use crate::options::{Options, invalid_value};
use crate::schema::Schema;

pub(crate) struct FileSource {
    location: Location,
    format: Format,
    schema: Schema,
    pub follow: bool,
}

impl FileSource {
    pub fn new(options: Options, schema: Schema, access: &FileAccess) -> SqlResult<Self> {
        let format = Format::new(options, &schema)?;
        options.allow_only(&[&["connector", "path", "follow", "envelope", "store"], format.option_names()].concat())?;
        match options.get("envelope") {
            None | Some("append") => {}
            Some(envelope @ ("retract" | "upsert" | "debezium")) => {
                return Err(SqlError::unsupported(format!("the {envelope} envelope is not supported for a source")));
            }
            Some(other) => return Err(invalid_value("envelope", other)),
        }
        let location = Location::new(options.require("path", "events/*.json")?, access)?;
        Ok(Self { location, format, schema, follow: options.flag("follow")?.unwrap_or(true) })
    }

    /// Reports at once the mistakes that would fail the source as soon as it was read.
    pub fn check_input(&self) -> SqlResult<()> {
        match self.location.list(&mut |_| {})?.first() {
            Some(first) => OpenFile::new(self, &first.name)?.shape().map(drop),
            None if self.follow => Ok(()),
            None => Err(SqlError::new(SqlState::UndefinedFile, format!("no file matches \"{}\"", self.location))
                .hint("Leave follow on to wait for files. Names that start with a dot or an underscore are skipped.")),
        }
    }
}

/// How much input, by [`cost`], makes an epoch of some tens of milliseconds.
fn slice_cost(pool: &Pool) -> usize {
    pool.workers().min(8) * (12 << 20)
}

/// Stands for both the work and the memory that a chunk takes.
fn cost(bytes: usize, records: usize) -> usize {
    4096 + bytes + 64 * records
}
