//! Reading logged extents again. Each carries the floor and the clock that judged it, so all can go in parallel.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, bounded};
use hashbrown::HashMap;
use millrace_incremental::source::{Extent, ExtentKind, Slice};
use millrace_incremental::{Changes, Pool};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::fetch::{CHUNK_BYTES, OpenFile, Shape, changed};
use super::{FileSource, cost, slice_cost};
use crate::chunk::{Chunk, contain_panic};

/// Filled in by the first task that needs it.
type SharedShape = Arc<OnceLock<SqlResult<Option<Shape>>>>;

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
    shapes: HashMap<String, SharedShape>,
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
            shapes: HashMap::new(),
        }
    }

    fn start_tasks(&mut self) {
        while self.running_cost < slice_cost(&self.pool) && !self.waiting.is_empty() {
            // A file that grew line by line has an extent for each, which would make tiny tasks and tiny batches.
            let (mut group, mut group_cost) = (Vec::new(), 0);
            while group_cost < CHUNK_BYTES as usize
                && let Some(extent) = self.waiting.pop_front()
            {
                let (start, end) = (extent.start, extent.end);
                group_cost += cost((end.bytes - start.bytes) as usize, (end.lines - start.lines) as usize);
                let shape = self.shapes.entry_ref(&extent.partition).or_default().clone();
                group.push((extent, shape));
            }
            let (source, built, (sender, rows)) = (self.source.clone(), self.built.clone(), bounded(1));
            // The send fails only if the replay has been dropped.
            self.pool.spawn(move || drop(sender.send(contain_panic(|| read(&source, &group, &built)))));
            self.running.push_back(Task { cost: group_cost, rows });
            self.running_cost += group_cost;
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

fn read(source: &FileSource, group: &[(Extent, SharedShape)], built: &[bool]) -> SqlResult<Vec<Changes>> {
    let mut slice = Slice::default();
    for run in group.chunk_by(|(left, _), (right, _)| left.partition == right.partition) {
        let name = &run[0].0.partition;
        let file = match OpenFile::new(source, name) {
            Err(error) if error.state == SqlState::UndefinedFile => return Err(changed(name, "was removed")),
            file => file?,
        };
        for (extent, shape) in run {
            // It could be read before, so whatever is wrong with it now is a change.
            let rewritten = || changed(name, "was rewritten");
            let shape =
                shape.get_or_init(|| file.shape()).as_ref().ok().and_then(Option::as_ref).ok_or_else(rewritten)?;
            let records = file.fetch_again(extent, shape)?;
            if records.checksum() != extent.checksum {
                return Err(rewritten());
            }
            let chunk = Chunk::new(records.decode(name, &source.schema, built)?, &source.schema);
            chunk.accept(extent, &source.schema, &mut slice);
        }
    }
    let is_fragmented = group.len() > 1 && slice.changes.len() > 1;
    Ok(if is_fragmented { Changes::concat(&slice.changes).chunks().collect() } else { slice.changes })
}
