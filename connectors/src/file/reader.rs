//! The live reader: which files there are, and what each has to add.

use std::path::PathBuf;
use std::sync::Arc;

use hashbrown::HashMap;
use millrace_incremental::Pool;
use millrace_incremental::source::{
    Extent, ExtentKind, Mark, Offset, Outlook, PartitionMark, Reason, Seam, Slice, SourceReader, Waker,
};
use millrace_scalar::{SqlError, SqlResult};

use super::fetch::{Cursor, MAX_RECORD_BYTES, Shape};
use super::listing::{Listed, Stamp, micros};
use super::objects::is_outage;
use super::partition::{Delivered, Partition, assess, first_name, key};
use super::poll::Poll;
use super::prefetch::{Content, Piece, Prefetch};
use super::rotation::{Matcher, Placement};
use super::watch::Watch;
use super::{FileSource, Location, is_change};
use crate::chunk::rejected;
use crate::event_time::machine_clock;

/// How often a folder is listed again because it changed while it was being looked at.
const MAX_LISTINGS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    /// The end of what the files hold when the reader opens, or the first error.
    Now,
    /// The same, but it waits for a store that cannot be reached.
    End,
    Dropped,
}

pub(crate) struct FileReader {
    source: Arc<FileSource>,
    until: Until,
    prefetch: Arc<Prefetch>,
    /// Only a reader that follows files on disk has one, and only one of a bucket has the other.
    watch: Option<Watch>,
    poll: Option<Poll>,
    /// The number of the poll's last listing that succeeded, and what has become of a later one.
    listing: u64,
    outage: Option<SqlError>,
    partitions: Vec<Partition>,
    /// How many partitions have started under each name.
    generations: HashMap<String, u64>,
    by_real_path: HashMap<PathBuf, usize>,
    has_copies: bool,
    /// What was last found wrong with a file. That is final if it is found again, though no file has moved.
    suspicion: Option<SqlError>,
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
            until,
            prefetch: Prefetch::new(source.clone(), &built, until != Until::Now, pool, waker.clone()),
            watch: None,
            poll: None,
            listing: 0,
            outage: None,
            partitions: Vec::new(),
            generations: HashMap::new(),
            by_real_path: HashMap::new(),
            has_copies: false,
            suspicion: None,
            watermark,
            outlook: Outlook::default(),
            is_finished: history.last().is_some_and(|extent| extent.kind == ExtentKind::End),
        };
        if reader.is_finished {
            return Ok(reader);
        }
        let mut last_extents: HashMap<_, _> = history.iter().map(|extent| (&extent.partition, extent)).collect();
        history.iter().filter_map(|extent| last_extents.remove(&extent.partition)).for_each(|last| reader.resume(last));
        if let Location::Bucket(objects) = &source.location {
            let interval = (until == Until::Dropped).then_some(objects.poll_interval);
            reader.poll = Some(Poll::start(source.clone(), interval, waker.clone())?);
        } else {
            reader.watch = (until == Until::Dropped).then(|| Watch::new(waker.clone()));
            reader.list(false)?;
        }
        // A bounded source with nothing to read still has its end to report.
        waker();
        Ok(reader)
    }

    fn resume(&mut self, last: &Extent) {
        let (Offset { bytes, lines }, watermark) = (last.end, last.watermark.max(self.watermark));
        // How much of a compressed file is behind is unknown, unless that is all of it.
        let (stored, is_final) = (last.stored, last.stored != bytes && last.stored > 0);
        let cursor =
            Cursor { bytes, stored, is_final, rows: lines, fingerprint: last.fingerprint, ..Cursor::default() };
        let delivered = Delivered { cursor, lines, watermark, is_exhausted: true, version: 0 };
        self.add(Partition { key: last.partition.clone(), last_read: last.clock, delivered, ..Partition::default() });
    }

    fn add(&mut self, mut partition: Partition) -> usize {
        (partition.name, partition.listing) = (first_name(&partition.key).into(), self.listing + 1);
        let count = self.generations.entry_ref(partition.first_name()).or_default();
        *count = (partition.generation() + 1).max(*count);
        self.prefetch.add(partition.delivered.cursor.clone(), partition.delivered.watermark);
        self.partitions.push(partition);
        self.partitions.len() - 1
    }

    /// A file that is being rotated may be missing from one listing, so only two that agree show a loss.
    fn list(&mut self, doubts: bool) -> SqlResult<()> {
        let mut earlier = None;
        for attempt in 1.. {
            let watch = &mut |path: &_| self.watch.iter_mut().for_each(|watch| watch.include(path));
            let files = self.source.location.list(watch)?;
            let placement =
                Matcher::new(&self.source.location, &self.partitions, &files).place(self.source.rotated_since, doubts);
            let is_placed = |(home, partition): (&Option<usize>, &Partition)| home.is_some() || partition.is_gone;
            let is_complete = placement.as_ref().is_ok_and(|it| it.homes.iter().zip(&self.partitions).all(is_placed));
            let names = Some(files.iter().map(|file| (file.name.clone(), file.stamp.identity)).collect::<Vec<_>>());
            if is_complete || names == earlier || attempt == MAX_LISTINGS {
                self.settle(&files, placement?);
                break;
            }
            earlier = names;
        }
        Ok(())
    }

    fn settle(&mut self, files: &[Listed], Placement { homes, newcomers, has_copies, has_generations }: Placement) {
        let mut has_moved = has_generations;
        self.has_copies = has_copies;
        self.by_real_path.clear();
        for (index, home) in homes.into_iter().enumerate() {
            let partition = &mut self.partitions[index];
            let Some(file) = home.map(|home| &files[home]) else {
                if !std::mem::replace(&mut partition.is_gone, true) && !partition.is_caught_up() {
                    self.prefetch.request(index, partition);
                }
                continue;
            };
            let is_replaced = partition.stamp.is_some_and(|stamp| stamp.identity != file.stamp.identity);
            if std::mem::take(&mut partition.is_gone) || is_replaced || *partition.name != file.name {
                (partition.name, partition.stamp, has_moved) = (file.name.as_str().into(), None, true);
                self.suspicion = None;
            }
            self.observe(index, file);
        }
        for file in newcomers.into_iter().map(|file| &files[file]) {
            let key = key(&file.name, self.generations.get(&file.name).copied().unwrap_or(0));
            let index = self.add(Partition { key, ..Partition::default() });
            self.observe(index, file);
        }
        if has_moved {
            self.read_again();
        }
        self.prefetch.start();
    }

    /// Forgets what has been read ahead.
    fn read_again(&mut self) {
        self.prefetch.rewind(self.partitions.iter().map(|partition| &partition.delivered.cursor));
        for (index, partition) in self.partitions.iter().enumerate().filter(|(_, file)| !file.is_caught_up()) {
            self.prefetch.request(index, partition);
        }
        self.prefetch.start();
    }

    fn observe(&mut self, index: usize, file: &Listed) {
        self.by_real_path.insert(file.real_path.clone(), index);
        self.restamp(index, file.stamp);
    }

    fn restamp(&mut self, index: usize, stamp: Stamp) {
        let partition = &mut self.partitions[index];
        if partition.stamp.replace(stamp) != Some(stamp) {
            // Another machine's clock may be ahead.
            partition.last_written = micros(stamp.modified).min(machine_clock());
            partition.version += 1;
            self.prefetch.request(index, partition);
        }
    }

    fn follow_news(&mut self) -> SqlResult<()> {
        match self.poll.as_ref().and_then(Poll::take) {
            Some((number, Ok(files))) => {
                let placement = Matcher::new(&self.source.location, &self.partitions, &files)
                    .place(self.source.rotated_since, false)?;
                self.settle(&files, placement);
                (self.listing, self.outage) = (number, None);
            }
            Some((_, Err(error))) if self.until != Until::Now && is_outage(&error) => self.outage = Some(error),
            Some((_, Err(error))) => return Err(error),
            None => {}
        }
        let Some(news) = self.watch.as_ref().map(Watch::take_news) else { return Ok(()) };
        if news.needs_listing || self.has_copies && !news.written.is_empty() {
            return self.list(false);
        }
        for path in news.written {
            let Some(&index) = self.by_real_path.get(&path) else { continue };
            let before = self.partitions[index].stamp;
            let has_grown = |now: &Stamp| before.is_some_and(|it| it.identity == now.identity && it.len <= now.len);
            match path.metadata().ok().as_ref().map(Stamp::from).filter(has_grown) {
                Some(stamp) => self.restamp(index, stamp),
                None => return self.list(false),
            }
        }
        self.prefetch.start();
        Ok(())
    }

    /// A file that turns out to have changed may have been rotated since it was listed.
    fn take_pieces(&mut self) -> SqlResult<Vec<Piece>> {
        match self.prefetch.take() {
            Err(error) if self.poll.is_none() && is_change(&error) && self.suspicion.as_ref() != Some(&error) => {
                self.suspicion = Some(error);
                self.list(true)?;
                self.read_again();
                Ok(Vec::new())
            }
            pieces => pieces,
        }
    }

    fn deliver(&mut self, piece: Piece, clock: i64, slice: &mut Slice) {
        let Partition { key, name, delivered, heard, .. } = &mut self.partitions[piece.partition];
        let start = Offset { bytes: delivered.cursor.bytes, lines: delivered.lines };
        let mut extent = Extent {
            partition: name.to_string(),
            stored: piece.next.stored,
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
                let earlier = slice.rejected.len();
                extent.watermark = chunk.accept(&extent, &self.source.schema, slice);
                let has = |reason| slice.rejected[earlier..].iter().any(|record| record.reason == reason);
                let seam = Seam { has_late: has(Reason::Late), has_future: has(Reason::Future), is_lifted: false };
                extent.seam = matches!(delivered.cursor.shape, Some(Shape::Lines(_))).then_some(seam);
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
        self.suspicion = None;
        // Rejected records are listed under the name that the file has now.
        slice.extents.push(Extent { partition: key.clone(), ..extent });
    }
}

impl SourceReader for FileReader {
    fn read(&mut self, clock: i64) -> SqlResult<Option<Slice>> {
        if self.is_finished {
            return Ok(None);
        }
        self.follow_news()?;
        let (mut slice, before) = (Slice::default(), self.watermark);
        for piece in self.take_pieces()? {
            self.deliver(piece, clock, &mut slice);
        }
        self.source.schema.stamp(&mut slice.changes, clock)?;
        let (watermark, outlook) = assess(&self.source, &mut self.partitions, clock);
        // Until a bucket has been listed, nothing is known of its files.
        let is_listed = self.poll.is_none() || self.listing > 0;
        let retrying = self.outage.clone().or_else(|| self.prefetch.outage());
        self.outlook = Outlook { has_backlog: outlook.has_backlog || !is_listed, retrying, ..outlook };
        self.watermark = before.max(watermark.filter(|_| is_listed));
        self.is_finished = self.until != Until::Dropped && !self.outlook.has_backlog;
        if self.is_finished && !self.source.follow {
            (self.watermark, self.outlook) = (Some(i64::MAX), Outlook::default());
            slice.extents.push(Extent { kind: ExtentKind::End, ..Extent::default() });
        }
        Ok((!slice.extents.is_empty() || self.watermark != before).then_some(slice))
    }

    fn build_columns(&mut self, wanted: &[bool]) {
        if self.prefetch.build(&self.source.schema.columns_to_build(wanted)) {
            self.read_again();
        }
    }

    /// In a bucket, objects do not grow, and the mark is the number of a listing.
    fn mark(&mut self) -> SqlResult<Mark> {
        if let Some(poll) = &self.poll {
            return Ok(Mark(vec![PartitionMark { version: poll.request(), bytes: 0 }]));
        } else if self.watch.is_some() {
            self.list(false)?;
        }
        let mark = |partition: &Partition| PartitionMark {
            version: partition.version,
            bytes: partition.stamp.map_or(0, |stamp| stamp.len),
        };
        Ok(Mark(self.partitions.iter().map(mark).collect()))
    }

    fn has_reached(&self, mark: &Mark) -> bool {
        if self.is_finished || self.until != Until::Dropped {
            return self.is_finished;
        } else if self.poll.is_some() {
            let number = mark.0[0].version;
            return self.listing >= number && self.partitions.iter().all(|it| it.listing > number || it.is_caught_up());
        }
        let has_reached = |(Partition { delivered, .. }, mark): (&Partition, &PartitionMark)| {
            delivered.version >= mark.version && (delivered.is_exhausted || delivered.cursor.stored >= mark.bytes)
        };
        self.partitions.iter().zip(&mark.0).all(has_reached)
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
