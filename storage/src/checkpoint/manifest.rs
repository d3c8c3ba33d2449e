//! The one file that says which checkpoint is current. It is replaced whole, by a rename.

use millrace_scalar::{SqlError, SqlResult};
use serde::{Deserialize, Serialize};

use super::run::Run;
use crate::disk::{Disk, damaged, io_error};

pub const NAME: &str = "manifest";
pub const DRAFT_NAME: &str = "manifest.new";
const MAGIC: &[u8] = b"millrace top";
const VERSION: [u8; 4] = 1u32.to_le_bytes();

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The first log file that the checkpoint does not cover.
    pub first_log: u64,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// Follows the JSON in the file.
    #[serde(skip)]
    pub contents: Vec<u8>,
}

impl Manifest {
    pub fn read(disk: &dyn Disk) -> SqlResult<Self> {
        let path = disk.path(NAME);
        let bytes = disk.open(NAME).and_then(|file| {
            let mut bytes = vec![0; file.size()? as usize];
            file.read_at(&mut bytes, 0).map(|()| bytes)
        });
        let bytes = bytes.map_err(|error| io_error("read", &path, &error))?;
        let checked = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
        let body = checked.and_then(|(body, _)| body.strip_prefix(MAGIC));
        let body = body.ok_or_else(|| damaged(&path, 0).detail("It does not match its checksum."))?;
        let unknown = || {
            SqlError::unsupported(format!("file \"{}\" has a format that this version cannot read", path.display()))
                .hint("Run the version of Millrace that wrote it.")
        };
        let body = body.strip_prefix(&VERSION).ok_or_else(unknown)?;
        let mut json = serde_json::Deserializer::from_slice(body).into_iter::<Self>();
        let manifest = json.next().and_then(Result::ok).ok_or_else(unknown)?;
        Ok(Self { contents: body[json.byte_offset()..].to_vec(), ..manifest })
    }

    /// Makes this the current manifest, durably, and gives its size. The files that it names are synced already.
    pub fn write(&self, disk: &dyn Disk) -> SqlResult<u64> {
        let json = serde_json::to_vec(self).expect("a manifest is plain data");
        let mut bytes = [MAGIC, &VERSION, &json, &self.contents].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let replace = || {
            let draft = disk.open(DRAFT_NAME)?;
            draft.truncate(0)?;
            draft.write_at(&bytes, 0)?;
            draft.sync()?;
            // The names of the runs must not reach the disk later than the manifest that needs them.
            disk.sync()?;
            disk.rename(DRAFT_NAME, NAME)?;
            disk.sync()
        };
        replace().map_err(|error| io_error("replace", &disk.path(NAME), &error))?;
        Ok(bytes.len() as u64)
    }
}
