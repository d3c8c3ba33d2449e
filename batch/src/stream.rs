//! Ways to make, join up and share iterators of batches.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use millrace_incremental::{BATCH_ROWS, Changes};
use millrace_scalar::{SqlResult, SqlType};
use parking_lot::Mutex;

use crate::{Batches, Context};

/// Calls `next` until it gives `None`.
pub(crate) fn from_fn(mut next: impl FnMut() -> SqlResult<Option<Changes>> + Send + 'static) -> Batches {
    Box::new(iter::from_fn(move || next().transpose()))
}

pub(crate) fn map(input: Batches, mut each: impl FnMut(Changes) -> SqlResult<Changes> + Send + 'static) -> Batches {
    Box::new(input.map(move |batch| each(batch?)))
}

pub(crate) fn flat_map(
    input: Batches,
    mut each: impl FnMut(Changes) -> SqlResult<Batches> + Send + 'static,
) -> Batches {
    Box::new(input.flat_map(move |batch| flatten(batch.and_then(&mut each))))
}

/// Calls `start` when the first batch is asked for.
pub(crate) fn deferred(start: impl FnOnce() -> SqlResult<Batches> + Send + 'static) -> Batches {
    Box::new(iter::once_with(start).flat_map(flatten))
}

fn flatten(rows: SqlResult<Batches>) -> Batches {
    rows.unwrap_or_else(|error| Box::new(iter::once(Err(error))))
}

pub(crate) fn of(batches: Vec<Changes>) -> Batches {
    Box::new(batches.into_iter().map(Ok))
}

pub(crate) fn chunked(rows: Changes) -> Batches {
    let starts = (0..rows.len()).step_by(BATCH_ROWS);
    Box::new(starts.map(move |start| Ok(rows.slice(start, BATCH_ROWS.min(rows.len() - start)))))
}

/// Reads everything now. An error still waits for a reader that gets as far as it.
pub(crate) fn buffered(input: Batches) -> Batches {
    Box::new(input.collect::<Vec<_>>().into_iter())
}

pub(crate) fn concat(batches: &[Changes], types: &[SqlType]) -> Changes {
    if batches.is_empty() { Changes::empty(types) } else { Changes::concat(batches) }
}

/// Notices an interrupt before each batch, leaves out empty ones, and frees the input at its end
/// or its first error.
pub(crate) fn guarded(input: Batches, context: &Context) -> Batches {
    let interrupt = context.interrupt.clone();
    let mut input = Some(input);
    from_fn(move || {
        while let Some(mut rows) = input.take() {
            interrupt()?;
            let Some(batch) = rows.next().transpose()? else { break };
            input = Some(rows);
            if !batch.is_empty() {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    })
}

/// The same rows for each of several readers, computed once and kept until the slowest has them.
pub(crate) fn share(input: Batches, readers: usize) -> Vec<Batches> {
    if readers == 1 {
        return vec![input];
    }
    let shared = Arc::new(Mutex::new(Shared { input, unread: vec![Some(VecDeque::new()); readers] }));
    (0..readers).map(|index| Box::new(Reader { shared: shared.clone(), index }) as Batches).collect()
}

struct Shared {
    input: Batches,
    /// For each reader that has not been dropped.
    unread: Vec<Option<VecDeque<SqlResult<Changes>>>>,
}

struct Reader {
    shared: Arc<Mutex<Shared>>,
    index: usize,
}

impl Iterator for Reader {
    type Item = SqlResult<Changes>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut shared = self.shared.lock();
        if shared.unread[self.index].as_ref()?.is_empty() {
            let batch = shared.input.next()?;
            shared.unread.iter_mut().flatten().for_each(|queue| queue.push_back(batch.clone()));
        }
        shared.unread[self.index].as_mut()?.pop_front()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.lock().unread[self.index] = None;
    }
}
