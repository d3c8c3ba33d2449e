//! Reading logged extents again. Each carries the floor and the clock that judged it, so all can go in parallel.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, bounded};
use hashbrown::HashMap;
use millrace_incremental::source::{Extent, ExtentKind, Slice};
use millrace_incremental::{Changes, Pool};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use xxhash_rust::xxh3::xxh3_64;

use super::fetch::{OpenFile, changed};
use super::{FileSource, contain_panic, cost, slice_cost};
use crate::chunk::Chunk;
use crate::format::Layout;

/// Filled in by the first task that needs it.
type SharedLayout = Arc<OnceLock<SqlResult<Option<Arc<Layout>>>>>;

struct Task {
    cost: usize,
    rows: Receiver<SqlResult<Vec<Changes>>>,
}

pub(crate) struct Replay {
    source: Arc<FileSource>,
    pool: Pool,
    built: Arc<[bool]>,
    waiting: VecDeque<Extent>,
    running: VecDeque<Task>,
    running_cost: usize,
    layouts: HashMap<String, SharedLayout>,
}

impl Replay {
    pub fn new(source: &Arc<FileSource>, extents: &[Extent], wanted: &[bool], pool: &Pool) -> Self {
        Self {
            source: source.clone(),
            pool: pool.clone(),
            built: source.schema.columns_to_build(wanted).into(),
            waiting: extents.iter().filter(|extent| extent.kind == ExtentKind::Records).cloned().collect(),
            running: VecDeque::new(),
            running_cost: 0,
            layouts: HashMap::new(),
        }
    }

    fn start_tasks(&mut self) {
        while self.running_cost < slice_cost(&self.pool)
            && let Some(extent) = self.waiting.pop_front()
        {
            let (start, end) = (extent.start, extent.end);
            let cost = cost((end.bytes - start.bytes) as usize, (end.lines - start.lines) as usize);
            let layout = self.layouts.entry_ref(&extent.partition).or_default().clone();
            let (source, built, (sender, rows)) = (self.source.clone(), self.built.clone(), bounded(1));
            // The send fails only if the replay has been dropped.
            self.pool.spawn(move || drop(sender.send(contain_panic(|| read(&source, &extent, &layout, &built)))));
            self.running.push_back(Task { cost, rows });
            self.running_cost += cost;
        }
    }
}

impl Iterator for Replay {
    type Item = SqlResult<Slice>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut slice, mut cost) = (Slice::default(), 0);
        self.start_tasks();
        while cost < slice_cost(&self.pool)
            && let Some(task) = self.running.pop_front()
        {
            match task.rows.recv().unwrap_or_else(|_| Err(SqlError::internal("the workers have stopped"))) {
                Ok(rows) => slice.changes.extend(rows),
                Err(error) => {
                    self.waiting.clear();
                    self.running.clear();
                    return Some(Err(error));
                }
            }
            cost += task.cost;
            self.running_cost -= task.cost;
            self.start_tasks();
        }
        (cost > 0).then_some(Ok(slice))
    }
}

fn read(source: &FileSource, extent: &Extent, layout: &SharedLayout, built: &[bool]) -> SqlResult<Vec<Changes>> {
    let name = &extent.partition;
    let file = match OpenFile::new(source, name) {
        Err(error) if error.state == SqlState::UndefinedFile => return Err(changed(name, "was removed")),
        file => file?,
    };
    let bytes = file.read(extent.start.bytes..extent.end.bytes)?;
    let rewritten = || changed(name, "was rewritten");
    if xxh3_64(&bytes) != extent.checksum {
        return Err(rewritten());
    }
    let layout = layout.get_or_init(|| file.layout()).clone()?.ok_or_else(rewritten)?;
    let mut slice = Slice::default();
    Chunk::decode(bytes, extent.start.bytes == 0, &layout, &source.schema, built).accept(
        extent,
        &source.schema,
        &mut slice,
    );
    Ok(slice.changes)
}
