//! Listing a bucket on a thread of its own, so that the reader never waits for the store.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use millrace_incremental::source::Waker;
use millrace_scalar::{SqlError, SqlResult};
use parking_lot::Mutex;

use super::FileSource;
use super::listing::Listed;
use super::objects::back_off;

#[derive(Default)]
struct Board {
    /// Listings are numbered from 1 as they begin.
    begun: u64,
    newest: Option<(u64, SqlResult<Vec<Listed>>)>,
}

pub(super) struct Poll {
    board: Arc<Mutex<Board>>,
    requests: Sender<()>,
}

impl Poll {
    /// Without an interval it stops after the first listing that succeeds.
    pub fn start(source: Arc<FileSource>, interval: Option<Duration>, waker: Waker) -> SqlResult<Self> {
        let ((requests, asked), board) = (bounded(1), Arc::<Mutex<Board>>::default());
        let poll = Self { board: board.clone(), requests };
        let work = move || {
            let mut failures = 0;
            for number in 1.. {
                board.lock().begun = number;
                let listing = source.location.list(&mut |_| {});
                failures = if listing.is_ok() { 0 } else { failures + 1 };
                board.lock().newest = Some((number, listing));
                waker();
                let pause = if failures == 0 { interval } else { Some(back_off(failures)) };
                if pause.is_none_or(|pause| asked.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected)) {
                    return;
                }
            }
        };
        let started = thread::Builder::new().name("s3-poll".to_owned()).spawn(work);
        started.map(|_| poll).map_err(|error| SqlError::internal(format!("cannot start a thread: {error}")))
    }

    /// Has a listing begin soon, and gives its number.
    pub fn request(&self) -> u64 {
        let next = self.board.lock().begun + 1;
        // A full channel already holds a request.
        self.requests.try_send(()).unwrap_or(());
        next
    }

    pub fn take(&self) -> Option<(u64, SqlResult<Vec<Listed>>)> {
        self.board.lock().newest.take()
    }
}
