//! The live reader: which files there are, and what each has to add.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use millrace_incremental::Pool;
use millrace_incremental::source::{
    Extent, ExtentKind, Mark, Offset, Outlook, PartitionMark, Reason, Slice, SourceReader, Waker,
};
use millrace_scalar::SqlResult;

use super::FileSource;
use super::fetch::{Cursor, MAX_RECORD_BYTES, OpenFile, changed};
use super::listing::{Listed, Stamp};
use super::partition::{Delivered, Partition, assess};
use super::prefetch::{Content, Piece, Prefetch};
use super::watch::Watch;
use crate::chunk::rejected;
use crate::event_time::machine_clock;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// The end of what the files hold when the reader opens.
    Now,
    Dropped,
}

pub(crate) struct FileReader {
    source: Arc<FileSource>,
    prefetch: Arc<Prefetch>,
    /// Only a reader that follows its files has one.
    watch: Option<Watch>,
    partitions: Vec<Partition>,
    by_name: HashMap<Arc<str>, usize>,
    by_real_path: HashMap<PathBuf, usize>,
    watermark: Option<i64>,
    outlook: Outlook,
    is_finished: bool,
}

impl FileReader {
    pub fn open(
        source: &Arc<FileSource>,
        history: &[Extent],
        watermark: Option<i64>,
        wanted: &[bool],
        until: Until,
        pool: &Pool,
        waker: Waker,
    ) -> SqlResult<Self> {
        let built = source.schema.columns_to_build(wanted);
        let mut reader = Self {
            source: source.clone(),
            prefetch: Prefetch::new(source.clone(), &built, pool, waker.clone()),
            watch: None,
            partitions: Vec::new(),
            by_name: HashMap::new(),
            by_real_path: HashMap::new(),
            watermark,
            outlook: Outlook::default(),
            is_finished: history.last().is_some_and(|extent| extent.kind == ExtentKind::End),
        };
        if reader.is_finished {
            return Ok(reader);
        }
        let mut last_read = Vec::new();
        for extent in history.iter().rev() {
            if !reader.by_name.contains_key(extent.partition.as_str()) {
                let (Offset { bytes, lines }, watermark) = (extent.end, extent.watermark.max(watermark));
                let cursor = Cursor { bytes, rows: lines, fingerprint: extent.fingerprint, ..Cursor::default() };
                reader.add(&extent.partition, Delivered { cursor, lines, watermark, is_exhausted: true, version: 0 });
                last_read.push(extent.clock);
            }
        }
        reader.watch = (until == Until::Dropped).then(|| Watch::new(waker.clone()));
        reader.list()?;
        reader.refuse_earlier_renaming(&last_read)?;
        // A bounded source with nothing to read still has its end to report.
        waker();
        Ok(reader)
    }

    fn add(&mut self, name: &str, delivered: Delivered) -> usize {
        let name: Arc<str> = name.into();
        self.prefetch.add(name.clone(), delivered.cursor.clone(), delivered.watermark);
        self.by_name.insert(name.clone(), self.partitions.len());
        self.partitions.push(Partition { name, len: delivered.cursor.bytes, delivered, ..Partition::default() });
        self.partitions.len() - 1
    }

    fn list(&mut self) -> SqlResult<()> {
        let known: HashMap<_, _> = self
            .partitions
            .iter()
            .zip(0..)
            .filter_map(|(partition, index)| Some((partition.stamp?.identity, index)))
            .collect();
        let mut stamps = vec![None; self.partitions.len()];
        let files =
            self.source.location.list(&mut |path| self.watch.iter_mut().for_each(|watch| watch.include(path)))?;
        for Listed { name, real_path, stamp } in files {
            let index = match self.by_name.get(name.as_str()) {
                Some(&index) => index,
                None => {
                    known.get(&stamp.identity).map_or(Ok(()), |&old| self.refuse_renaming(old, &name))?;
                    stamps.push(None);
                    self.add(&name, Delivered::default())
                }
            };
            stamps[index] = Some(stamp);
            self.by_real_path.insert(real_path, index);
        }
        stamps.into_iter().enumerate().for_each(|(index, stamp)| self.observe(index, stamp));
        self.prefetch.start();
        Ok(())
    }

    /// Reading a file again under a new name would count its rows twice.
    fn refuse_renaming(&self, old: usize, new_name: &str) -> SqlResult<()> {
        let cursor = self.prefetch.cursor(old);
        if cursor.bytes == 0 || OpenFile::new(&self.source, new_name).and_then(|file| file.verify(&cursor)).is_err() {
            return Ok(());
        }
        Err(changed(&self.partitions[old].name, &format!("was renamed to \"{new_name}\""))
            .hint("Give an unfinished file a name that starts with a dot or an underscore, which a source skips."))
    }

    /// The history holds no identities, so a file that was renamed while no reader was open is known by its age and
    /// its contents. `last_read` has the machine's clock for each of the history's partitions, which come first.
    fn refuse_earlier_renaming(&self, last_read: &[i64]) -> SqlResult<()> {
        let (known, new) = self.partitions.split_at(last_read.len());
        for (index, gone) in known.iter().enumerate().filter(|(_, partition)| partition.stamp.is_none()) {
            for file in new {
                if file.len >= gone.len && file.stamp.is_some_and(|stamp| stamp.may_predate(last_read[index])) {
                    self.refuse_renaming(index, &file.name)?;
                }
            }
        }
        Ok(())
    }

    fn observe(&mut self, index: usize, stamp: Option<Stamp>) {
        let partition = &mut self.partitions[index];
        if partition.stamp != stamp {
            partition.stamp = stamp;
            partition.len = stamp.map_or(partition.len, |stamp| stamp.len);
            partition.version += 1;
            self.prefetch.request(index, partition.version, partition.len);
        }
    }

    fn follow_news(&mut self) -> SqlResult<()> {
        let Some(news) = self.watch.as_ref().map(Watch::take_news) else { return Ok(()) };
        if news.needs_listing {
            return self.list();
        }
        for path in news.written {
            if let Some(&index) = self.by_real_path.get(&path) {
                self.observe(index, path.metadata().ok().as_ref().map(Stamp::from));
            }
        }
        self.prefetch.start();
        Ok(())
    }

    fn deliver(&mut self, piece: Piece, clock: i64, slice: &mut Slice) {
        let Partition { name, delivered, heard, .. } = &mut self.partitions[piece.partition];
        let start = Offset { bytes: delivered.cursor.bytes, lines: delivered.lines };
        let mut extent = Extent {
            partition: name.to_string(),
            start,
            end: Offset { bytes: piece.next.bytes, ..start },
            fingerprint: piece.next.fingerprint,
            floor: delivered.watermark.max(self.watermark),
            clock: machine_clock(),
            ..Extent::default()
        };
        (delivered.cursor, delivered.version, delivered.is_exhausted) = (piece.next, piece.version, piece.is_exhausted);
        match piece.content {
            Content::Nothing => return,
            Content::Records { chunk, checksum } => {
                extent.checksum = checksum;
                extent.end.lines += chunk.lines();
                extent.watermark = chunk.accept(&extent, &self.source.schema, slice);
            }
            Content::Oversized(excerpt) => {
                let detail = format!("the record is longer than the limit of {MAX_RECORD_BYTES} bytes");
                slice.rejected.push(rejected(name, start.lines, Reason::Malformed, &detail, &excerpt));
                (extent.kind, extent.watermark) = (ExtentKind::Oversized, extent.floor);
                extent.end.lines += 1;
            }
        }
        (delivered.lines, delivered.watermark) = (extent.end.lines, extent.watermark);
        *heard = Some(clock);
        slice.extents.push(extent);
    }
}

impl SourceReader for FileReader {
    fn read(&mut self, clock: i64) -> SqlResult<Option<Slice>> {
        if self.is_finished {
            return Ok(None);
        }
        self.follow_news()?;
        let (mut slice, before) = (Slice::default(), self.watermark);
        for piece in self.prefetch.take()? {
            self.deliver(piece, clock, &mut slice);
        }
        self.source.schema.stamp(&mut slice.changes, clock)?;
        let (watermark, outlook) = assess(&self.source, &mut self.partitions, clock);
        (self.watermark, self.outlook) = (before.max(watermark), outlook);
        self.is_finished = self.watch.is_none() && !self.outlook.has_backlog;
        if self.is_finished && !self.source.follow {
            (self.watermark, self.outlook) = (Some(i64::MAX), Outlook::default());
            slice.extents.push(Extent { kind: ExtentKind::End, ..Extent::default() });
        }
        Ok((!slice.extents.is_empty() || self.watermark != before).then_some(slice))
    }

    fn build_columns(&mut self, wanted: &[bool]) {
        if self.prefetch.build(&self.source.schema.columns_to_build(wanted)) {
            self.prefetch.rewind(self.partitions.iter().map(|partition| &partition.delivered.cursor));
            for (index, partition) in self.partitions.iter().enumerate().filter(|(_, file)| !file.is_caught_up()) {
                self.prefetch.request(index, partition.version, partition.len);
            }
            self.prefetch.start();
        }
    }

    fn mark(&mut self) -> SqlResult<Mark> {
        if self.watch.is_some() {
            self.list()?;
        }
        let mark = |partition: &Partition| PartitionMark { version: partition.version, bytes: partition.len };
        Ok(Mark(self.partitions.iter().map(mark).collect()))
    }

    fn has_reached(&self, mark: &Mark) -> bool {
        let has_reached = |(Partition { delivered, .. }, mark): (&Partition, &PartitionMark)| {
            delivered.version >= mark.version && (delivered.is_exhausted || delivered.cursor.bytes >= mark.bytes)
        };
        self.is_finished || (self.watch.is_some() && self.partitions.iter().zip(&mark.0).all(has_reached))
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn watermark(&self) -> Option<i64> {
        self.watermark
    }

    fn outlook(&self) -> Outlook {
        self.outlook.clone()
    }
}

impl Drop for FileReader {
    fn drop(&mut self) {
        self.prefetch.rewind(std::iter::empty());
    }
}
