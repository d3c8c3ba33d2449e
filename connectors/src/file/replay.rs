//! Reading logged extents again. Each carries the floor and the clock that judged it, so all can be decoded in
//! parallel. Their bytes are fetched in order by the caller's thread, which may wait for a store or a decompressor.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use hashbrown::HashMap;
use millrace_incremental::source::{Extent, ExtentKind, Slice};
use millrace_incremental::{Changes, Pool};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::contents::{Contents, Packing, Stored};
use super::fetch::{CHUNK_BYTES, OpenFile, Records, Shape};
use super::listing::Stamp;
use super::names::{is_related, original};
use super::partition::first_name;
use super::{FileSource, changed, cost, is_change, slice_cost};
use crate::chunk::{Chunk, contain_panic};

struct Task {
    cost: usize,
    extents: Vec<Extent>,
    rows: Receiver<SqlResult<Vec<Changes>>>,
}

/// The file in which a partition was found.
struct Home {
    name: String,
    stamp: Stamp,
    packing: Packing,
    shape: Shape,
}

pub(crate) struct Replay {
    source: Arc<FileSource>,
    pool: Pool,
    built: Arc<[bool]>,
    waiting: VecDeque<Extent>,
    running: VecDeque<Task>,
    running_cost: usize,
    /// Where each partition's last extent ends, and the homes of those that have been begun and not ended.
    ends: HashMap<String, u64>,
    homes: HashMap<String, Home>,
}

impl Replay {
    pub fn new(source: &Arc<FileSource>, extents: &[Extent], wanted: &[bool], pool: &Pool) -> Self {
        Self {
            source: source.clone(),
            pool: pool.clone(),
            built: source.schema.columns_to_build(wanted).into(),
            waiting: extents.iter().cloned().collect(),
            running: VecDeque::new(),
            running_cost: 0,
            ends: extents.iter().map(|extent| (extent.partition.clone(), extent.end.bytes)).collect(),
            homes: HashMap::new(),
        }
    }

    /// The last extent of each generation that rotation has deleted, and of each object that is gone.
    pub fn expired(source: &Arc<FileSource>, history: &[Extent], pool: &Pool) -> SqlResult<Vec<Extent>> {
        let mut replay = Self::new(source, history, &vec![false; source.schema.columns.len()], pool);
        let records = history.iter().filter(|extent| extent.kind == ExtentKind::Records && extent.start != extent.end);
        let newest: HashMap<&str, &str> =
            records.clone().map(|it| (first_name(&it.partition), &*it.partition)).collect();
        let last: HashMap<&str, &Extent> = history.iter().map(|extent| (&*extent.partition, extent)).collect();
        let mut expired = Vec::new();
        for first in records.filter(|extent| extent.start.bytes == 0) {
            let name = first_name(&first.partition);
            let is_rotated =
                newest[name] != first.partition || original(name).is_some_and(|log| newest.contains_key(&*log));
            let found = match source.location.is_bucket() {
                true => Stored::open(&source.location, name, None).map(drop),
                false if is_rotated => replay.fetch(first).map(drop),
                false => Ok(()),
            };
            replay.homes.clear();
            match found {
                Err(error) if is_change(&error) => expired.push(last[&*first.partition].clone()),
                found => found?,
            }
        }
        Ok(expired)
    }

    fn start_tasks(&mut self) -> SqlResult<()> {
        while self.running_cost < slice_cost(&self.pool) && !self.waiting.is_empty() {
            // Small files would make tiny tasks and tiny batches.
            let (mut extents, mut group, mut group_cost) = (Vec::new(), Vec::new(), 0);
            while group_cost < CHUNK_BYTES as usize
                && let Some(extent) = self.waiting.pop_front()
            {
                let (start, end) = (extent.start, extent.end);
                group_cost += cost((end.bytes - start.bytes) as usize, (end.lines - start.lines) as usize);
                if extent.kind == ExtentKind::Records {
                    group.push((self.fetch(&extent)?, extent.clone()));
                }
                extents.push(extent);
            }
            let (source, built, (sender, rows)) = (self.source.clone(), self.built.clone(), bounded(1));
            // The send fails only if the replay has been dropped.
            self.pool.spawn(move || drop(sender.send(contain_panic(|| decode(&source, group, &built)))));
            self.running.push_back(Task { cost: group_cost, extents, rows });
            self.running_cost += group_cost;
        }
        Ok(())
    }

    fn fetch(&mut self, extent: &Extent) -> SqlResult<Records> {
        let name = first_name(&extent.partition);
        let found = match self.homes.remove(&extent.partition) {
            Some(home) => self.fetch_at(home, extent),
            None => self.fetch_from(name, extent),
        };
        let (home, records) = match found {
            Err(error) if is_change(&error) => self.search(extent)?.ok_or_else(|| lost(name, error))?,
            found => found?,
        };
        if self.ends[&extent.partition] > extent.end.bytes {
            self.homes.insert(extent.partition.clone(), home);
        } else if extent.stored == 0 {
            home.packing.park();
        }
        Ok(records)
    }

    fn fetch_at(&self, home: Home, extent: &Extent) -> SqlResult<(Home, Records)> {
        let stored = Stored::open(&self.source.location, &home.name, Some(home.stamp))?;
        let file = OpenFile { source: &self.source, contents: Contents::new(stored, Some(&home.packing))? };
        file.fetch_again(extent, &home.shape).map(|records| (home, records))
    }

    fn fetch_from(&self, name: &str, extent: &Extent) -> SqlResult<(Home, Records)> {
        let stored = Stored::open(&self.source.location, name, None)?;
        let packing = Packing::unpark(stored.stamp.identity).filter(|_| extent.start.bytes > 0);
        let file = OpenFile { source: &self.source, contents: Contents::new(stored, packing.as_ref())? };
        let mismatch = || file.contents.mismatch(extent.end.bytes);
        let is_alike = file.contents.starts_alike(extent.end.bytes, extent.fingerprint);
        // It could be read before, so whatever is wrong with it now is a change.
        let shape = match is_alike.and_then(|is_alike| if is_alike { file.shape() } else { Ok(None) }) {
            Err(error) if error.state == SqlState::BadCopyFileFormat => return Err(mismatch()),
            shape => shape?.ok_or_else(mismatch)?,
        };
        let records = file.fetch_again(extent, &shape)?;
        let Contents { stored: Stored { name, stamp, .. }, packing } = file.contents;
        Ok((Home { name, stamp, packing, shape }, records))
    }

    /// Any file that starts alike and has the extent's bytes in their place gives its rows.
    fn search(&self, extent: &Extent) -> SqlResult<Option<(Home, Records)>> {
        if self.source.location.is_bucket() {
            return Ok(None);
        }
        let mut files = match self.source.location.list(&mut |_| {}) {
            Err(error) if is_change(&error) => return Ok(None),
            files => files?,
        };
        files.sort_by_cached_key(|file| !is_related(&file.name, first_name(&extent.partition)));
        for file in files {
            match self.fetch_from(&file.name, extent) {
                Err(error) if is_change(&error) => {}
                found => return found.map(Some),
            }
        }
        Ok(None)
    }

    fn next_slice(&mut self) -> SqlResult<Option<Slice>> {
        let (mut slice, mut cost) = (Slice::default(), 0);
        self.start_tasks()?;
        while cost < slice_cost(&self.pool)
            && let Some(task) = self.running.pop_front()
        {
            slice.changes.extend(task.rows.recv().map_err(|_| SqlError::internal("the workers have stopped"))??);
            slice.extents.extend(task.extents);
            cost += task.cost;
            self.running_cost -= task.cost;
            self.start_tasks()?;
        }
        Ok((cost > 0).then_some(slice))
    }
}

impl Iterator for Replay {
    type Item = SqlResult<Slice>;

    fn next(&mut self) -> Option<Self::Item> {
        let slice = contain_panic(|| self.next_slice());
        if slice.is_err() {
            self.waiting.clear();
            self.running.clear();
        }
        slice.transpose()
    }
}

/// A file that is missing may come back, so that keeps its own state.
fn lost(name: &str, cause: SqlError) -> SqlError {
    if cause.state != SqlState::UndefinedFile {
        return cause;
    }
    let mut error = changed(name, "was removed");
    error.state = cause.state;
    error
}

fn decode(source: &FileSource, group: Vec<(Records, Extent)>, built: &[bool]) -> SqlResult<Vec<Changes>> {
    let (mut slice, is_several) = (Slice::default(), group.len() > 1);
    for (records, extent) in group {
        let decoded = records.decode(first_name(&extent.partition), &source.schema, built)?;
        Chunk::new(decoded, &source.schema).accept(&extent, &source.schema, &mut slice);
    }
    let is_fragmented = is_several && slice.changes.len() > 1;
    Ok(if is_fragmented { Changes::concat(&slice.changes).chunks().collect() } else { slice.changes })
}
