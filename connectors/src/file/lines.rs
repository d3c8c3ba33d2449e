//! A chunk of lines, as another node is told of it.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use millrace_incremental::wire::Blob;
use millrace_scalar::SqlResult;
use serde::{Deserialize, Serialize};

use super::changed;
use super::contents::read_at;
use crate::FileAccess;
use crate::chunk::Chunk;
use crate::file_access::io_error;
use crate::format::Layout;
use crate::schema::Schema;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lines {
    pub(super) layout: Arc<Layout>,
    pub(super) at_start: bool,
    pub(super) text: Text,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Text {
    Enclosed(Arc<Blob>),
    /// For a node that may see the same file. The checksum tells whether it does.
    InFile {
        name: Arc<str>,
        start: u64,
        len: usize,
        checksum: u64,
    },
}

impl Lines {
    pub fn decode(self, schema: &Schema, built: &[bool], files: &FileAccess) -> SqlResult<Chunk> {
        let bytes = match self.text {
            Text::Enclosed(bytes) => Arc::unwrap_or_clone(bytes).0,
            Text::InFile { name, start, len, checksum } => {
                let (path, mut bytes) = (files.resolve(Path::new(&*name))?, Vec::new());
                // Opening a pipe would block the worker.
                if path.is_file() {
                    let read = File::open(&path).and_then(|file| read_at(&file, start, len as u64));
                    bytes = read.map_err(|error| io_error(&path, &error))?;
                }
                if bytes.len() != len || u64::from(crc32fast::hash(&bytes)) != checksum {
                    return Err(changed(&name, "is another file on this node"));
                }
                bytes
            }
        };
        Ok(Chunk::new(self.layout.decode(bytes, self.at_start, schema, built), schema))
    }
}
