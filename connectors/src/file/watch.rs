//! Hearing of changes to files, so that a source with nothing to read costs nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hashbrown::HashSet;
use millrace_incremental::source::Waker;
use notify::event::ModifyKind;
use notify::{ErrorKind, Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::listing::{Identity, Stamp};

/// For when the system has no more watches to give.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct News {
    /// The real paths of files that were written to.
    pub written: HashSet<PathBuf>,
    /// Files may have come or gone.
    pub needs_listing: bool,
}

pub(super) struct Watch {
    /// `None` while polling.
    watcher: Option<RecommendedWatcher>,
    watched: HashSet<(PathBuf, Identity)>,
    news: Arc<Mutex<News>>,
    waker: Waker,
}

impl Watch {
    pub fn new(waker: Waker) -> Self {
        let mut watch = Self { watcher: None, watched: HashSet::new(), news: Arc::default(), waker: waker.clone() };
        let news = watch.news.clone();
        let handler = move |event: notify::Result<Event>| {
            match event {
                Ok(event) if event.kind.is_access() => return,
                Ok(Event { kind: EventKind::Modify(ModifyKind::Data(_)), paths, .. }) => {
                    news.lock().written.extend(paths)
                }
                _ => news.lock().needs_listing = true,
            }
            waker();
        };
        match notify::recommended_watcher(handler) {
            Ok(watcher) => watch.watcher = Some(watcher),
            Err(error) => watch.poll_instead(&error),
        }
        watch
    }

    /// Watches a file, or the entries of a folder. A listing calls this before it looks at either, so that no change
    /// can fall between the two, as one could with a recursive watch.
    pub fn include(&mut self, real_path: &Path) {
        let Some((watcher, metadata)) = self.watcher.as_mut().zip(real_path.metadata().ok()) else { return };
        if self.watched.insert((real_path.to_owned(), Stamp::from(&metadata).identity))
            && let Err(error) = watcher.watch(real_path, RecursiveMode::NonRecursive)
            && !matches!(error.kind, ErrorKind::PathNotFound)
        {
            self.poll_instead(&error);
        }
    }

    pub fn take_news(&self) -> News {
        std::mem::take(&mut self.news.lock())
    }

    fn poll_instead(&mut self, cause: &notify::Error) {
        tracing::warn!(%cause, "cannot watch a source's files, so polling them");
        self.watcher = None;
        let (news, waker) = (Arc::downgrade(&self.news), self.waker.clone());
        let poll = move || {
            while news.upgrade().map(|news| news.lock().needs_listing = true).is_some() {
                waker();
                thread::sleep(POLL_INTERVAL);
            }
        };
        if let Err(error) = thread::Builder::new().name("file-poll".to_owned()).spawn(poll) {
            tracing::error!(%error, "cannot poll a source's files, so only WAIT FOR will read them");
        }
    }
}
