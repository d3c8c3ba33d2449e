//! How a folder takes a file and its position in one step.
//!
//! A file is written and synced under a hidden name. Replacing the marker, which names it, is the commit;
//! only then does it get its visible name. So recovery renames the hidden file that the marker names and
//! removes any other, and never looks at the visible files, which their readers are free to take away.

use std::io;

use millrace_incremental::Epoch;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use millrace_storage::disk::Disk;

use super::folder_error;
use crate::sink::Position;

pub(super) const MARKER: &str = "_millrace";
/// The names of all that is not committed yet start with this.
const PENDING: &str = ".millrace-";
const NEXT_MARKER: &str = ".millrace-marker";
const SIGNATURE: &str = "millrace-sink/1";
const MAX_MARKER_BYTES: u64 = 256;

/// One line: the signature, the position, and the first epoch and extension of the last file, if there was one.
pub(super) struct Marker {
    pub position: Position,
    pub file: Option<(Epoch, String)>,
}

pub(super) fn pending_name(first_epoch: Epoch) -> String {
    format!("{PENDING}{first_epoch}")
}

/// Leaves only what was committed, all of it visible.
pub(super) fn recover(disk: &dyn Disk) -> SqlResult<Option<Position>> {
    let marker = Marker::read(disk)?;
    let names = marker.as_ref().and_then(Marker::names);
    let tidy = || {
        // The last writer may have stopped between replacing the marker and syncing that.
        disk.sync()?;
        for name in disk.list()?.iter().filter(|name| name.starts_with(PENDING)) {
            match &names {
                Some((pending, visible)) if pending == name => disk.rename(pending, visible)?,
                _ => disk.remove(name)?,
            }
        }
        disk.sync()
    };
    tidy().map_err(|error| folder_error("recover folder", &disk.path(""), &error))?;
    Ok(marker.map(|marker| marker.position))
}

impl Marker {
    pub(super) fn read(disk: &dyn Disk) -> SqlResult<Option<Self>> {
        let read = || {
            if !disk.list()?.iter().any(|name| name == MARKER) {
                return Ok(None);
            }
            let file = disk.open(MARKER)?;
            let mut bytes = vec![0; file.size()?.min(MAX_MARKER_BYTES) as usize];
            file.read_at(&mut bytes, 0).map(|()| Some(bytes))
        };
        let path = disk.path(MARKER);
        let Some(bytes) = read().map_err(|error| folder_error("read", &path, &error))? else { return Ok(None) };
        let marker = Self::parse(&String::from_utf8_lossy(&bytes));
        marker
            .map(Some)
            .ok_or_else(|| SqlError::new(SqlState::DataCorrupted, format!("file \"{}\" is damaged", path.display())))
    }

    /// The file must be synced already.
    pub(super) fn commit(&self, disk: &dyn Disk) -> io::Result<()> {
        let Position { epoch, checksum } = self.position;
        let file = self.file.as_ref().map(|(first_epoch, extension)| format!(" {first_epoch} {extension}"));
        let next = disk.open(NEXT_MARKER)?;
        next.write_at(format!("{SIGNATURE} {epoch} {checksum}{}\n", file.unwrap_or_default()).as_bytes(), 0)?;
        next.sync()?;
        disk.sync()?;
        disk.rename(NEXT_MARKER, MARKER)?;
        disk.sync()?;
        let Some((pending, visible)) = self.names() else { return Ok(()) };
        disk.rename(&pending, &visible)?;
        disk.sync()
    }

    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.strip_suffix('\n')?.split(' ').collect();
        let [SIGNATURE, epoch, checksum, ref file @ ..] = fields[..] else { return None };
        let file = match file {
            [] => None,
            [first_epoch, extension @ ("jsonl" | "csv" | "txt" | "parquet")] => {
                Some((first_epoch.parse().ok()?, extension.to_string()))
            }
            _ => return None,
        };
        Some(Self { position: Position { epoch: epoch.parse().ok()?, checksum: checksum.parse().ok()? }, file })
    }

    /// The last file's hidden name, and its visible one, which sorts in the order of epochs.
    fn names(&self) -> Option<(String, String)> {
        let (first, extension) = self.file.as_ref()?;
        Some((pending_name(*first), format!("{first:019}-{:019}.{extension}", self.position.epoch)))
    }
}
