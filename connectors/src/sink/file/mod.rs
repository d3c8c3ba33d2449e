//! The `file` sink: a folder of finished files, each of whole epochs.

mod commit;
mod objects;
mod parquet;
#[cfg(test)]
mod tests;
mod text;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use commit::Marker;
use millrace_incremental::{Changes, Epoch};
use millrace_scalar::{Column, Datum, Env, SqlError, SqlResult, SqlState, SqlType};
use millrace_storage::disk::{Disk, DiskFile, Folder, io_error};
use objects::Prefix;
pub(crate) use text::Csv;

use super::{Position, SinkWriter};
use crate::FileAccess;
use crate::bucket::Bucket;
use crate::options::{Options, invalid, invalid_value};

const OPTIONS: [&str; 5] = ["connector", "path", "format", "roll_size", "roll_interval"];
const DEFAULT_ROLL_BYTES: u64 = 128 << 20;
const DEFAULT_ROLL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct FileSink {
    path: PathBuf,
    /// If the path is a URL.
    bucket: Option<Bucket>,
    format: Format,
    roll_bytes: u64,
    roll_interval: Duration,
}

#[derive(Clone, Debug)]
enum Format {
    Json,
    Csv(Csv),
    Text,
    Parquet,
}

impl FileSink {
    pub(super) fn new(options: Options) -> SqlResult<Self> {
        let name = options.require("format", "json")?;
        let format = match name.to_ascii_lowercase().as_str() {
            "json" => Format::Json,
            "csv" => Format::Csv(Csv::new(options)?),
            "text" => Format::Text,
            "parquet" => Format::Parquet,
            _ => return Err(invalid_value("format", name).hint("A sink's formats are json, csv, text and parquet.")),
        };
        let path = options.require("path", "out")?;
        let bucket = Bucket::of_path(path, options)?.map(|(bucket, _)| bucket);
        let mut known = [&OPTIONS[..], if matches!(format, Format::Csv(_)) { &Csv::OPTIONS } else { &[] }].concat();
        known.extend(Bucket::OPTIONS.iter().filter(|_| bucket.is_some()));
        options.allow_only(&known)?;
        let size = |text| {
            parse_size(text).ok_or_else(|| invalid_value("roll_size", text).hint("It takes a size, such as '64MB'."))
        };
        let interval = |text| {
            let hint = "It takes a duration, such as '1 minute'.";
            parse_duration(text).ok_or_else(|| invalid_value("roll_interval", text).hint(hint))
        };
        Ok(Self {
            path: path.into(),
            bucket,
            format,
            roll_bytes: options.get("roll_size").map_or(Ok(DEFAULT_ROLL_BYTES), size)?,
            roll_interval: options.get("roll_interval").map_or(Ok(DEFAULT_ROLL_INTERVAL), interval)?,
        })
    }

    pub(super) fn check_target(&self, fields: &[Column], files: &FileAccess) -> SqlResult<()> {
        if matches!(self.format, Format::Text) && fields.len() != 1 {
            return Err(invalid("a record in the text format must have exactly one field")
                .hint("Select one column of a relation that never retracts, or use the json or csv format."));
        }
        let marker = match self.prefix()? {
            Some(prefix) => Marker::read(&prefix)?,
            None => self.lock(files).and_then(|(folder, _lock)| Marker::read(&folder))?,
        };
        if marker.is_none_or(|marker| marker.position.epoch == 0) {
            return Ok(());
        }
        let message = format!("folder \"{}\" holds the output of another sink", self.path.display());
        Err(SqlError::new(SqlState::DuplicateObject, message)
            .detail("A new sink starts with all the rows that exist, which would repeat those.")
            .hint("Name another folder, or empty this one."))
    }

    pub(super) fn check_peer(&self) -> SqlResult<()> {
        self.bucket.as_ref().map_or(Ok(()), |bucket| objects::check_access(bucket, &self.path.to_string_lossy()))
    }

    pub(super) fn open(&self, columns: &[Column], files: &FileAccess) -> SqlResult<FileWriter> {
        if let Some(prefix) = self.prefix()? {
            prefix.take_over()?;
            return self.open_on(Arc::new(prefix), columns);
        }
        let (folder, lock) = self.lock(files)?;
        let disk = files.sink_disk.clone().unwrap_or_else(|| Arc::new(folder));
        Ok(FileWriter { _lock: Some(lock), ..self.open_on(disk, columns)? })
    }

    fn open_on(&self, disk: Arc<dyn Disk>, columns: &[Column]) -> SqlResult<FileWriter> {
        let position = commit::recover(&*disk)?;
        Ok(FileWriter { sink: self.clone(), columns: columns.to_vec(), disk, position, part: None, _lock: None })
    }

    fn prefix(&self) -> SqlResult<Option<Prefix>> {
        self.bucket.as_ref().map(|bucket| Prefix::open(bucket, &self.path.to_string_lossy())).transpose()
    }

    /// Keeps out other sinks, of this server or another, until the file is closed.
    fn lock(&self, files: &FileAccess) -> SqlResult<(Folder, File)> {
        let path = make_folder(&self.path, files)?;
        let failed = |error| io_error("open folder", &self.path, &error);
        if !path.is_dir() {
            let message = format!("\"{}\" is not a folder", self.path.display());
            return Err(SqlError::new(SqlState::WrongObjectType, message).hint("A sink writes files into a folder."));
        }
        let lock = File::open(&path).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok((Folder(path), lock)),
            Err(TryLockError::Error(error)) => Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                let message = format!("another sink is writing to folder \"{}\"", self.path.display());
                Err(SqlError::new(SqlState::ObjectInUse, message))
            }
        }
    }
}

/// Makes each missing level only once the one above it is known to be inside a file root.
fn make_folder(path: &Path, files: &FileAccess) -> SqlResult<PathBuf> {
    let mut missing = Vec::new();
    let mut nearest = path;
    let mut real = loop {
        match (files.resolve(nearest), nearest.parent().zip(nearest.file_name())) {
            (Err(error), Some((parent, name))) if error.state == SqlState::UndefinedFile => {
                missing.push(name);
                nearest = parent;
            }
            (resolved, _) => break resolved?,
        }
    };
    for name in missing.into_iter().rev() {
        let made = fs::create_dir(real.join(name)).and_then(|()| Folder(real.clone()).sync());
        made.map_err(|error| io_error("create folder", path, &error))?;
        real = files.resolve(&real.join(name))?;
    }
    Ok(real)
}

/// An outage of a store may pass by itself.
fn folder_error(action: &str, path: &Path, cause: &io::Error) -> SqlError {
    let mut error = io_error(action, path, cause);
    if cause.kind() == io::ErrorKind::NotConnected {
        error.state = SqlState::ConnectionFailure;
    }
    error
}

fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|digit: char| !digit.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["b", "kb", "mb", "gb", "tb"].iter().position(|known| unit.trim().eq_ignore_ascii_case(known));
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power.or(unit.is_empty().then_some(0))?))
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    match millrace_scalar::text::parse(text, &SqlType::Interval, &Env::default()) {
        Ok(Datum::Interval(interval)) => u64::try_from(interval.span()).ok().map(Duration::from_micros),
        _ => None,
    }
}

/// Turns rows into the bytes of one file.
trait Encoder: Send {
    fn write(&mut self, rows: &Changes) -> io::Result<()>;
    /// About how long the file would be if it ended now.
    fn bytes(&self) -> u64;
    fn finish(self: Box<Self>) -> io::Result<()>;
}

struct Appender {
    file: Arc<dyn DiskFile>,
    bytes: u64,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.bytes)?;
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The file being written, under a name that readers ignore.
struct Part {
    first_epoch: Epoch,
    file: Arc<dyn DiskFile>,
    encoder: Box<dyn Encoder>,
}

pub(super) struct FileWriter {
    sink: FileSink,
    columns: Vec<Column>,
    disk: Arc<dyn Disk>,
    position: Option<Position>,
    part: Option<Part>,
    _lock: Option<File>,
}

impl FileWriter {
    fn start(&self, first_epoch: Epoch) -> io::Result<Part> {
        let file = self.disk.open(&commit::pending_name(first_epoch))?;
        let out = Appender { file: file.clone(), bytes: 0 };
        let encoder = match &self.sink.format {
            Format::Json => text::json_encoder(&self.columns, out),
            Format::Csv(csv) => csv.encoder(&self.columns, out),
            Format::Text => text::line_encoder(self.columns[0].ty.clone(), out),
            Format::Parquet => parquet::encoder(&self.columns, out)?,
        };
        Ok(Part { first_epoch, file, encoder })
    }

    fn failed(&self, error: &io::Error) -> SqlError {
        folder_error("write to folder", &self.sink.path, error)
    }
}

impl SinkWriter for FileWriter {
    fn position(&self) -> Option<Position> {
        self.position
    }

    fn write(&mut self, epoch: Epoch, rows: &Changes) -> SqlResult<()> {
        let written = self
            .part
            .take()
            .map_or_else(|| self.start(epoch), Ok)
            .and_then(|part| self.part.insert(part).encoder.write(rows));
        written.map_err(|error| self.failed(&error))
    }

    fn patience(&self) -> Duration {
        self.sink.roll_interval
    }

    fn is_full(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.encoder.bytes() >= self.sink.roll_bytes)
    }

    fn commit(&mut self, position: Position) -> SqlResult<()> {
        let extension = match self.sink.format {
            Format::Json => "jsonl",
            Format::Text => "txt",
            Format::Csv(_) => "csv",
            Format::Parquet => "parquet",
        };
        let mut marker = Marker { position, file: None };
        if let Some(Part { first_epoch, file, encoder }) = self.part.take() {
            encoder.finish().and_then(|()| file.sync()).map_err(|error| self.failed(&error))?;
            marker.file = Some((first_epoch, extension.to_owned()));
        }
        marker.commit(&*self.disk).map_err(|error| self.failed(&error))
    }
}
