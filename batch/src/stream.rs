//! Ways to make, join up and share iterators of batches.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use millrace_incremental::{BATCH_ROWS, Changes};
use millrace_scalar::{SqlResult, SqlType};
use parking_lot::Mutex;

use crate::budget::{Claim, bytes_of};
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
pub(crate) fn buffered(input: Batches, context: &Context) -> Batches {
    let (claim, mut read) = (context.budget.claim("a deeply nested query"), Vec::new());
    for batch in input {
        read.push(batch.and_then(|batch| claim.add(bytes_of(&batch)).map(|()| batch)));
        if read.last().is_some_and(Result::is_err) {
            break;
        }
    }
    claim.lasting(Box::new(read.into_iter()))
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
pub(crate) fn share(input: Batches, readers: usize, context: &Context) -> Vec<Batches> {
    if readers == 1 {
        return vec![input];
    }
    let claim = context.budget.claim("rows that the query reads more than once");
    let shared = Arc::new(Mutex::new(Shared { input, claim, unread: vec![Some(VecDeque::new()); readers] }));
    (0..readers).map(|index| Box::new(Reader { shared: shared.clone(), index }) as Batches).collect()
}

struct Shared {
    input: Batches,
    claim: Claim,
    /// For each reader that has not been dropped. The last to take a batch gives back its bytes.
    unread: Vec<Option<VecDeque<Arc<Unread>>>>,
}

struct Unread {
    batch: SqlResult<Changes>,
    bytes: usize,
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
            let bytes = batch.as_ref().map_or(0, bytes_of);
            let unread = Arc::new(match shared.claim.add(bytes) {
                Ok(()) => Unread { batch, bytes },
                Err(error) => Unread { batch: Err(error), bytes: 0 },
            });
            shared.unread.iter_mut().flatten().for_each(|queue| queue.push_back(unread.clone()));
        }
        let unread = shared.unread[self.index].as_mut()?.pop_front()?;
        if Arc::strong_count(&unread) == 1 {
            shared.claim.release(unread.bytes);
        }
        Some(unread.batch.clone())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.lock().unread[self.index] = None;
    }
}
