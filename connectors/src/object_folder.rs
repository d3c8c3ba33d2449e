//! A shared folder or a prefix in a bucket, whose objects are written whole and once.

use std::fs::File;
use std::path::PathBuf;

use bytes::Bytes;
use millrace_scalar::{SqlResult, SqlState};
use millrace_storage::disk::{Folder, io_error};
use object_store::{ObjectStoreExt, PutMode};

use crate::bucket::Bucket;
use crate::options::{Options, invalid};

#[derive(Clone)]
pub struct ObjectFolder {
    bucket: Bucket,
    /// Ends with a slash.
    url: String,
    /// On disk, the library leaves it to us to make an object durable.
    path: Option<PathBuf>,
}

impl ObjectFolder {
    /// The keys for a bucket come from the environment. It makes no request.
    pub fn new(url: &str) -> SqlResult<Self> {
        let wrong =
            || invalid(format!("cannot use \"{url}\"")).hint("Write it as file:///folder or s3://bucket/folder.");
        let url = format!("{}/", url.trim_end_matches('/'));
        if url.starts_with("file://") {
            let path = url::Url::parse(&url).ok().and_then(|url| url.to_file_path().ok()).ok_or_else(wrong)?;
            let Folder(path) = Folder::create(&path).map_err(|error| io_error("create", &path, &error))?;
            return Ok(Self { bucket: Bucket::of_folder(&path, &url)?, url, path: Some(path) });
        } else if !url.starts_with("s3://") {
            return Err(wrong());
        }
        let (bucket, _) = Bucket::of_path(&url, Options(&Default::default()))?.ok_or_else(wrong)?;
        Ok(Self { bucket, url, path: None })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn list(&self) -> SqlResult<Vec<String>> {
        let prefix = self.bucket.key(&self.url)?;
        let listed = self.bucket.wait(&self.url, self.bucket.store.list_with_delimiter(Some(&prefix)))?;
        Ok(listed.objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    pub fn get(&self, name: &str) -> SqlResult<Bytes> {
        let url = format!("{}{name}", self.url);
        let key = self.bucket.key(&url)?;
        self.bucket.wait(&url, async { self.bucket.store.get(&key).await?.bytes().await })
    }

    /// Writes an object durably. Gives `false`, and changes nothing, if there is one of this name.
    pub fn create(&self, name: &str, bytes: Vec<u8>) -> SqlResult<bool> {
        let url = format!("{}{name}", self.url);
        let key = self.bucket.key(&url)?;
        match self.bucket.wait(&url, self.bucket.store.put_opts(&key, bytes.into(), PutMode::Create.into())) {
            Err(error) if error.state == SqlState::ObjectInUse => return Ok(false),
            put => put?,
        };
        for path in self.path.iter().flat_map(|folder| [folder.join(name), folder.clone()]) {
            File::open(&path).and_then(|file| file.sync_all()).map_err(|error| io_error("sync", &path, &error))?;
        }
        Ok(true)
    }

    pub fn remove(&self, name: &str) -> SqlResult<()> {
        let url = format!("{}{name}", self.url);
        let key = self.bucket.key(&url)?;
        self.bucket.wait(&url, self.bucket.store.delete(&key))
    }
}
