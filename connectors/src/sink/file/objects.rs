//! A prefix in a bucket, as the folder that the commit protocol needs.
//!
//! An object appears whole when it is synced, and is renamed by a copy. A store has no locks, so the marker is replaced
//! only if it is as this writer left it. A new writer rewrites it first, which makes the last one's commits fail even
//! if they are already on their way.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{TryStreamExt, future};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::disk::{Disk, DiskFile};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutMode, UpdateVersion};
use parking_lot::Mutex;

use super::commit::MARKER;
use crate::bucket::Bucket;

/// All that a file holds in memory. With at most 10,000 parts, it could be far larger than a store can copy.
const PART_BYTES: usize = 8 << 20;

/// The prefixes that this server's sinks are writing to.
static IN_USE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(super) struct Prefix {
    bucket: Bucket,
    url: String,
    marker: Mutex<StoredMarker>,
}

/// In the store, a line that tells writers apart comes before the text.
struct StoredMarker {
    text: Bytes,
    condition: PutMode,
}

impl Prefix {
    /// Keeps out the server's other sinks until it is dropped.
    pub fn open(bucket: &Bucket, url: &str) -> SqlResult<Self> {
        let url = bucket.url(bucket.key(url)?.as_ref()).trim_end_matches('/').to_owned();
        if !IN_USE.lock().insert(url.clone()) {
            return Err(SqlError::new(SqlState::ObjectInUse, format!("another sink is writing to folder \"{url}\"")));
        }
        let marker = Mutex::new(StoredMarker { text: Bytes::new(), condition: PutMode::Create });
        let prefix = Self { bucket: bucket.clone(), url, marker };
        match prefix.get(MARKER) {
            Ok((bytes, version)) => {
                let text = bytes.slice(memchr::memchr(b'\n', &bytes).map_or(0, |end| end + 1)..);
                *prefix.marker.lock() = StoredMarker { text, condition: PutMode::Update(version) };
            }
            // A listing tells a missing marker from a missing bucket.
            Err(error) if error.state == SqlState::UndefinedFile => drop(prefix.hidden_names()?),
            Err(error) => return Err(error),
        }
        Ok(prefix)
    }

    pub fn take_over(&self) -> SqlResult<()> {
        let text = self.marker.lock().text.clone();
        self.replace_marker(text)
    }

    fn key(&self, name: &str) -> SqlResult<Path> {
        self.bucket.key(&format!("{}/{name}", self.url))
    }

    fn get(&self, name: &str) -> SqlResult<(Bytes, UpdateVersion)> {
        let key = self.key(name)?;
        self.bucket.wait(&self.url, async {
            let response = self.bucket.store.get(&key).await?;
            let version = UpdateVersion { e_tag: response.meta.e_tag.clone(), version: response.meta.version.clone() };
            Ok((response.bytes().await?, version))
        })
    }

    fn replace_marker(&self, text: Bytes) -> SqlResult<()> {
        let (key, mut marker) = (self.key(MARKER)?, self.marker.lock());
        let stored = [format!("{:016x}\n", rand::random::<u64>()).as_bytes(), &text].concat();
        let put = self.bucket.store.put_opts(&key, stored.into(), marker.condition.clone().into());
        *marker = StoredMarker { text, condition: PutMode::Update(self.bucket.wait(&self.url, put)?.into()) };
        Ok(())
    }

    /// They sort before the finished files, of which there may be millions.
    fn hidden_names(&self) -> SqlResult<Vec<String>> {
        let folder = self.key("")?;
        let names = self.bucket.store.list(Some(&folder));
        let names =
            names.map_ok(|object| object.location.as_ref()[folder.as_ref().len()..].trim_matches('/').to_owned());
        self.bucket.wait(&self.url, names.try_take_while(|name| future::ok(name.as_str() < "0")).try_collect())
    }
}

impl Drop for Prefix {
    fn drop(&mut self) {
        IN_USE.lock().remove(&self.url);
    }
}

pub(super) fn check_access(bucket: &Bucket, url: &str) -> SqlResult<()> {
    let folder = bucket.key(url)?;
    let mut objects = bucket.store.list(Some(&folder));
    bucket.wait(url, objects.try_next()).map(drop)
}

/// [`super::folder_error`] tells an outage by its kind.
fn to_io(error: SqlError) -> io::Error {
    let is_outage = error.state == SqlState::ConnectionFailure;
    io::Error::new(if is_outage { io::ErrorKind::NotConnected } else { io::ErrorKind::Other }, error.message.clone())
}

impl Disk for Prefix {
    /// Only the marker is ever read, and only other files are written.
    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let buffer = if name == MARKER { self.marker.lock().text.to_vec() } else { Vec::new() };
        let (key, state) = (self.key(name).map_err(to_io)?, Mutex::new(Progress { buffer, upload: None }));
        Ok(Arc::new(Object { bucket: self.bucket.clone(), url: self.url.clone(), key, state }))
    }

    /// Leaves out the finished files.
    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = self.hidden_names().map_err(to_io)?;
        names.extend((!self.marker.lock().text.is_empty()).then(|| MARKER.to_owned()));
        Ok(names)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.key(name).and_then(|key| self.bucket.wait(&self.url, self.bucket.store.delete(&key))).map_err(to_io)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let copy = || match to {
            MARKER => self.replace_marker(self.get(from)?.0),
            _ => self.bucket.wait(&self.url, self.bucket.store.copy(&self.key(from)?, &self.key(to)?)),
        };
        copy().map_err(to_io).and_then(|()| self.remove(from))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("{}/{name}", self.url).into()
    }
}

/// It is written from front to back, and synced once.
struct Object {
    bucket: Bucket,
    url: String,
    key: Path,
    state: Mutex<Progress>,
}

struct Progress {
    /// What has not been sent.
    buffer: Vec<u8>,
    upload: Option<Box<dyn MultipartUpload>>,
}

impl DiskFile for Object {
    fn size(&self) -> io::Result<u64> {
        Ok(self.state.lock().buffer.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.state.lock().buffer.get(offset as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, bytes: &[u8], _offset: u64) -> io::Result<()> {
        let Progress { buffer, upload } = &mut *self.state.lock();
        buffer.extend_from_slice(bytes);
        let send = async {
            // Some stores need all parts but the last to be of one size.
            while buffer.len() > PART_BYTES {
                let upload = match upload {
                    Some(upload) => upload,
                    None => upload.insert(self.bucket.store.put_multipart(&self.key).await?),
                };
                let rest = buffer.split_off(PART_BYTES);
                upload.put_part(std::mem::replace(buffer, rest).into()).await?;
            }
            Ok(())
        };
        self.bucket.wait(&self.url, send).map_err(to_io)
    }

    fn truncate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        let Progress { buffer, upload } = &mut *self.state.lock();
        let rest = std::mem::take(buffer).into();
        let send = async {
            let Some(upload) = upload else { return self.bucket.store.put(&self.key, rest).await };
            upload.put_part(rest).await?;
            upload.complete().await
        };
        self.bucket.wait(&self.url, send).map_err(to_io)?;
        *upload = None;
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Some(mut upload) = self.state.get_mut().upload.take()
            && let Err(error) = self.bucket.wait(&self.url, upload.abort())
        {
            tracing::warn!(%error, "cannot abort an upload, whose parts stay in the bucket");
        }
    }
}
