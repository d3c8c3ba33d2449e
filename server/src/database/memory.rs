//! Holding the process to `--memory-limit`, by moving the largest state and relations to disk.
//!
//! It is the resident size that counts, so buffers, queries and the allocator's waste all make state give way.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use millrace_incremental::plan::{NodeId, RelationId};
use millrace_incremental::spill::Scratch;
use millrace_incremental::{Crew, Steward};
use millrace_storage::{RowSet, ScratchFolder};

use super::Snapshot;

/// The rest is for a table that doubles, and for sorting what is spilled.
const TIGHT_PERCENT: usize = 78;
/// From here on, the allocator gives up some speed to keep nothing that is not in use.
const FRUGAL_PERCENT: usize = 25;
/// Less than this part of the limit is not worth spilling: something else is using the memory.
const LEAST_TOTAL: usize = 10;
/// And of that, nothing smaller than this part, since each takes a file.
const LEAST_EACH: usize = 4096;
const CHECK_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub struct MemoryLimit {
    bytes: Option<usize>,
    scratch: Arc<dyn Scratch>,
    next_check: Instant,
}

enum Holder {
    Operator(RelationId, NodeId),
    Rows(RelationId),
}

impl MemoryLimit {
    pub fn new(bytes: Option<usize>, data_dir: &Path) -> Self {
        Self { bytes, scratch: Arc::new(ScratchFolder(data_dir.to_owned())), next_check: Instant::now() }
    }

    /// Spills about half of what is in memory, largest first, if memory is tight. Returns whether that
    /// included rows of `head`.
    pub(super) fn relieve(&mut self, crew: &Crew, head: &mut Snapshot) -> bool {
        let Some(limit) = self.bytes.filter(|_| Instant::now() >= self.next_check) else { return false };
        let started = Instant::now();
        let holders = if is_tight(limit) { largest_holders(limit, crew, head) } else { Vec::new() };
        // Measuring visits all that is in memory, so when it is of no use it may take only a little of the time.
        self.next_check =
            started + if holders.is_empty() { CHECK_INTERVAL.max(20 * started.elapsed()) } else { Duration::ZERO };
        for holder in &holders {
            match *holder {
                Holder::Operator(relation, node) => crew.spill(relation, node, &self.scratch),
                Holder::Rows(relation) => Arc::make_mut(&mut head.rows[&relation]).spill(&self.scratch),
            }
        }
        if !holders.is_empty() {
            return_free_memory();
            tracing::debug!(holders = holders.len(), elapsed = ?started.elapsed(), "spilled");
        }
        holders.iter().any(|holder| matches!(holder, Holder::Rows(_)))
    }

    /// For rows that are being loaded or built, and that no snapshot has yet.
    pub fn relieve_rows(&self, rows: &mut RowSet) {
        if self.bytes.is_some_and(|limit| is_tight(limit) && rows.measure_bytes() > limit / LEAST_TOTAL) {
            rows.spill(&self.scratch);
            return_free_memory();
        }
    }
}

impl Steward for MemoryLimit {
    /// Without a limit, joins move the rows that nothing reads to disk by themselves.
    fn equip(&self, crew: &Crew) {
        if self.bytes.is_none() {
            crew.use_scratch(&self.scratch);
        }
    }

    fn relieve_state(&mut self, crew: &Crew) {
        if self.bytes.is_some() {
            self.relieve(crew, &mut Snapshot::new());
        }
    }
}

fn is_tight(limit: usize) -> bool {
    static FRUGAL: Once = Once::new();
    let resident = memory_stats::memory_stats().map_or(0, |used| used.physical_mem);
    if resident / FRUGAL_PERCENT >= limit / 100 {
        FRUGAL.call_once(be_frugal);
    }
    resident / TIGHT_PERCENT >= limit / 100
}

fn largest_holders(limit: usize, crew: &Crew, head: &Snapshot) -> Vec<Holder> {
    let operators = crew.state_sizes().into_iter();
    let operators = operators.map(|size| (size.spillable_bytes, Holder::Operator(size.relation, size.node)));
    let rows = head.rows.iter().map(|(&id, rows)| (rows.measure_bytes(), Holder::Rows(id)));
    let mut holders: Vec<_> = operators.chain(rows).filter(|&(bytes, _)| bytes > limit / LEAST_EACH).collect();
    holders.sort_by_key(|&(bytes, _)| Reverse(bytes));
    let (total, mut freed) = (holders.iter().map(|&(bytes, _)| bytes).sum::<usize>(), 0);
    let is_needed = |&(bytes, _): &(usize, Holder)| {
        freed += bytes;
        total > limit / LEAST_TOTAL && 2 * (freed - bytes) < total
    };
    holders.into_iter().take_while(is_needed).map(|(_, holder)| holder).collect()
}

/// Huge pages, and memory that was freed within the last second, would add a third to the resident size.
fn be_frugal() {
    /// `mi_option_purge_delay`, which the bindings do not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // What is waiting to be returned would be forgotten once there is no delay.
    return_free_memory();
    // SAFETY: both take plain numbers, and the allocator works with any value of the option.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY, 0);
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
}

/// The next check would otherwise take it for memory in use.
fn return_free_memory() {
    // SAFETY: it has no preconditions.
    unsafe { libmimalloc_sys::mi_collect(true) }
}
