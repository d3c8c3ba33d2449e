//! The `file` source. Each file is a partition, and may only grow or be rotated.

mod advice;
mod blocking;
mod contents;
mod fetch;
mod inflate;
mod join;
mod lines;
mod listing;
mod names;
mod objects;
mod partition;
mod poll;
mod prefetch;
mod reader;
mod replay;
mod rotation;
mod shared_read;
mod survey;
#[cfg(test)]
mod tests;
mod watch;

use std::path::Path;

use millrace_incremental::Pool;
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use self::contents::Contents;
use self::fetch::OpenFile;
pub use self::join::join_extents;
pub(crate) use self::lines::Lines;
use self::listing::{Files, Listed, Relevance};
use self::objects::Objects;
pub(crate) use self::reader::{FileReader, Until};
pub(crate) use self::replay::Replay;
pub(crate) use self::survey::infer_columns;
use crate::bucket::Bucket;
use crate::envelope::Deletion;
use crate::format::Format;
use crate::options::{Options, invalid_value};
use crate::schema::Schema;
use crate::{Completion, FileAccess, machine_clock};

const ROTATED_SINCE: &str = "rotated_since";

/// What a `path` stands for.
enum Location {
    Disk(Files),
    Bucket(Objects),
}

impl Location {
    fn new(options: Options, access: &FileAccess) -> SqlResult<Self> {
        let path = options.require("path", "events/*.json")?;
        match Bucket::of_path(path, options)? {
            Some((bucket, key)) => Objects::new(bucket, key, options).map(Self::Bucket),
            None => Files::new(path, access).map(Self::Disk),
        }
    }

    fn is_bucket(&self) -> bool {
        matches!(self, Self::Bucket(_))
    }

    /// `watch` is as for [`Files::list`].
    fn list(&self, watch: &mut dyn FnMut(&Path)) -> SqlResult<Vec<Listed>> {
        match self {
            Self::Disk(files) => files.list(watch),
            Self::Bucket(objects) => objects.list(),
        }
    }

    fn matching(&self) -> SqlResult<Vec<Listed>> {
        let mut files = self.list(&mut |_| {})?;
        files.retain(|file| file.relevance == Relevance::Matched);
        Ok(files)
    }
}

pub(crate) struct FileSource {
    location: Location,
    format: Format,
    schema: Schema,
    pub follow: bool,
    /// Older generations of a log are not wanted. Every source has it from its creation.
    rotated_since: Option<i64>,
}

impl FileSource {
    pub fn new(options: Options, schema: Schema, access: &FileAccess) -> SqlResult<Self> {
        let schema = schema.enveloped(options, Deletion::Field)?;
        let format = Format::new(options, &schema)?;
        let location = Location::new(options, access)?;
        let mut known = [&["connector", "path", "follow", "envelope", "store"], format.option_names()].concat();
        known.extend(Bucket::OPTIONS.iter().chain(&["poll_interval"]).filter(|_| location.is_bucket()));
        known.extend((!location.is_bucket()).then_some(ROTATED_SINCE));
        options.allow_only(&known)?;
        let time = |text| match text::parse(text, &SqlType::TimestampTz(None), &schema.env) {
            Ok(Datum::Int(time)) => Ok(time),
            _ => Err(invalid_value(ROTATED_SINCE, text).hint("It takes a time, such as '2024-01-31 12:00+00'.")),
        };
        let rotated_since = options.get(ROTATED_SINCE).map(time).transpose()?;
        Ok(Self { location, format, schema, follow: options.flag("follow")?.unwrap_or(true), rotated_since })
    }

    /// Fixes which generations of a log count, so that this does not depend on when they are first looked for.
    pub fn prepare(&self) -> SqlResult<Completion> {
        self.check_input()?;
        let now = text::format_datum(&Datum::Int(machine_clock()), &SqlType::TimestampTz(None), &Env::default());
        let now = now.filter(|_| self.rotated_since.is_none() && !self.location.is_bucket());
        Ok(Completion {
            key: Vec::new(),
            options: now.map(|now| (ROTATED_SINCE.to_owned(), now)).into_iter().collect(),
        })
    }

    pub fn is_remote(&self) -> bool {
        self.location.is_bucket()
    }

    /// Reports at once the mistakes that would fail the source as soon as it was read.
    pub fn check_input(&self) -> SqlResult<()> {
        match self.location.matching()?.first() {
            Some(first) => {
                OpenFile { source: self, contents: Contents::open(&self.location, &first.name)? }.shape().map(drop)
            }
            None if self.follow => Ok(()),
            None => Err(SqlError::new(SqlState::UndefinedFile, "no file matches the source's path")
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

fn unreadable(name: &str, mut error: SqlError) -> SqlError {
    error.message = format!("cannot read file \"{name}\": {}", error.message);
    error
}

/// `what` completes the sentence, as in "was truncated".
fn changed(name: &str, what: &str) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("file \"{name}\" {what}"))
        .detail(
            "A source does not copy its rows, so a file that it has read may only grow, or be rotated in its folder.",
        )
        .hint("Drop the source and create it again to read the files as they are now.")
}

/// Whether an error says that the input is not what it was, and not only that it cannot be read just now.
pub fn is_change(error: &SqlError) -> bool {
    matches!(error.state, SqlState::ObjectNotInPrerequisiteState | SqlState::UndefinedFile)
}
