//! The files that an `s3://` path stands for, and their bytes.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use glob::Pattern;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::changed;
use super::listing::{GLOB, Identity, Listed, Relevance, Stamp, is_hidden, split_glob};
use crate::bucket::Bucket;
use crate::options::{Options, invalid_value};
use crate::sink::parse_duration;

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Requests grow from the first size to the second while one object is read from front to back.
const BLOCK_BYTES: Range<u64> = 2 << 20..16 << 20;

/// An object, a prefix or a glob.
pub(super) struct Objects {
    bucket: Bucket,
    /// The URL of the part before the first wildcard, and the rest if there is one.
    base: String,
    pattern: Option<Pattern>,
    pub poll_interval: Duration,
    last_block: Mutex<Option<Block>>,
}

#[derive(Clone)]
struct Block {
    identity: Identity,
    start: u64,
    bytes: Bytes,
}

impl Objects {
    pub fn new(bucket: Bucket, key: &str, options: Options) -> SqlResult<Self> {
        let (base, pattern) = split_glob(key)?;
        let base = bucket.url(&base.to_string_lossy());
        bucket.key(&base)?;
        let interval = |text| {
            let interval = parse_duration(text).filter(|interval| interval.as_millis() >= 10);
            interval.ok_or_else(|| invalid_value("poll_interval", text).hint("It takes a duration of at least 10 ms."))
        };
        let poll_interval = options.get("poll_interval").map_or(Ok(DEFAULT_POLL_INTERVAL), interval)?;
        Ok(Self { bucket, base, pattern, poll_interval, last_block: Mutex::default() })
    }

    /// In order of name.
    pub fn list(&self) -> SqlResult<Vec<Listed>> {
        let (store, base) = (&self.bucket.store, self.bucket.key(&self.base)?);
        let mut objects: Vec<ObjectMeta> = self.bucket.wait(&self.base, store.list(Some(&base)).try_collect())?;
        objects.retain(|object| {
            let relative = object.location.as_ref()[base.as_ref().len()..].trim_start_matches('/');
            // Some tools mark a folder with an empty object.
            object.size > 0
                && !relative.split('/').any(is_hidden)
                && self.pattern.as_ref().is_none_or(|pattern| pattern.matches_with(relative, GLOB))
        });
        if objects.is_empty() && self.pattern.is_none() && !base.as_ref().is_empty() {
            match self.bucket.wait(&self.base, store.head(&base)) {
                Err(error) if error.state == SqlState::UndefinedFile => {}
                object => objects.extend(Some(object?).filter(|object| object.size > 0)),
            }
        }
        objects.sort_by(|left, right| left.location.cmp(&right.location));
        let listed = |object: &ObjectMeta| Listed {
            name: self.bucket.url(object.location.as_ref()),
            real_path: PathBuf::new(),
            stamp: stamp(object),
            relevance: Relevance::Matched,
        };
        Ok(objects.iter().map(listed).collect())
    }

    pub fn stamp(&self, name: &str) -> SqlResult<Stamp> {
        self.bucket.wait(name, self.bucket.store.head(&self.bucket.key(name)?)).map(|object| stamp(&object))
    }

    /// The range lies within the object.
    pub fn read(&self, name: &str, expected: Stamp, range: Range<u64>) -> SqlResult<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let part = |Block { start, bytes, .. }: &Block| {
            let inside = range.start.checked_sub(*start)? as usize..(range.end - start) as usize;
            (inside.end <= bytes.len()).then(|| bytes.slice(inside))
        };
        let last = self.last_block.lock().clone().filter(|block| block.identity == expected.identity);
        if let Some(bytes) = last.as_ref().and_then(part) {
            return Ok(bytes);
        }
        let ahead = last.map_or(0, |last| 2 * last.bytes.len() as u64).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end);
        let (key, wanted) = (self.bucket.key(name)?, range.start..range.end.max(range.start + ahead).min(expected.len));
        let (found, bytes) = self.bucket.wait(name, async {
            let options = GetOptions { range: Some(wanted.into()), ..GetOptions::default() };
            let response = self.bucket.store.get_opts(&key, options).await?;
            Ok((stamp(&response.meta), response.bytes().await?))
        })?;
        let block = Block { identity: found.identity, start: range.start, bytes };
        let bytes = part(&block).filter(|_| found.identity == expected.identity);
        *self.last_block.lock() = Some(block);
        bytes.ok_or_else(|| changed(name, "was replaced"))
    }

    /// Frees the memory that would speed up reading on.
    pub fn release(&self) {
        *self.last_block.lock() = None;
    }
}

fn stamp(object: &ObjectMeta) -> Stamp {
    let time = || object.last_modified.timestamp().to_string();
    let version = object.e_tag.as_ref().map_or_else(time, |tag| tag.trim_matches('"').to_owned());
    let number = xxh3_64(format!("{} {} {version}", object.location, object.size).as_bytes());
    Stamp { identity: Identity::of_object(number), len: object.size, modified: object.last_modified.into() }
}

/// Whether the store may answer otherwise later.
pub(super) fn is_outage(error: &SqlError) -> bool {
    matches!(error.state, SqlState::ConnectionFailure | SqlState::InsufficientPrivilege)
}

/// How long to wait after some failures in a row.
pub(super) fn back_off(failures: u32) -> Duration {
    Duration::from_millis(100 << failures.min(7))
}
