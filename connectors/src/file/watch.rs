//! Hearing of changes to files, so that a source with nothing to read costs nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashSet;
use millrace_incremental::source::Waker;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, PollWatcher, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::listing::Location;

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
    watcher: Box<dyn Watcher + Send>,
    base: PathBuf,
    news: Arc<Mutex<News>>,
}

impl Watch {
    pub fn new(location: &Location, waker: Waker) -> SqlResult<Self> {
        let base = location.real_base()?;
        let news = Arc::new(Mutex::new(News::default()));
        let handler = {
            let (news, access) = (news.clone(), location.access.clone());
            let only = base.is_file().then(|| base.clone());
            let matters = move |path: &PathBuf| only.as_ref().map_or(!access.is_data(path), |only| path == only);
            move |event: notify::Result<Event>| {
                match event {
                    Ok(event) if event.need_rescan() => news.lock().needs_listing = true,
                    Ok(event) if event.kind.is_access() || !event.paths.iter().any(&matters) => return,
                    Ok(Event { kind: EventKind::Modify(ModifyKind::Data(_)), paths, .. }) => {
                        news.lock().written.extend(paths);
                    }
                    _ => news.lock().needs_listing = true,
                }
                waker();
            }
        };
        // A lone file is watched through its folder, which also tells when it is replaced.
        let (folder, mode) = match base.parent() {
            Some(parent) if base.is_file() => (parent, RecursiveMode::NonRecursive),
            _ if location.depth() == 0 => (base.as_path(), RecursiveMode::NonRecursive),
            _ => (base.as_path(), RecursiveMode::Recursive),
        };
        let start = |mut watcher: Box<dyn Watcher + Send>| watcher.watch(folder, mode).map(|()| watcher);
        let config = Config::default().with_follow_symlinks(false).with_poll_interval(POLL_INTERVAL);
        let watcher = RecommendedWatcher::new(handler.clone(), config)
            .and_then(|watcher| start(Box::new(watcher)))
            .or_else(|error| {
                tracing::warn!(%error, path = %location, "cannot watch for changes, so polling instead");
                start(Box::new(PollWatcher::new(handler, config)?))
            })
            .map_err(|error| SqlError::new(SqlState::IoError, format!("could not watch \"{location}\": {error}")))?;
        Ok(Self { watcher, base, news })
    }

    /// Also watches a file that a link leads to.
    pub fn include(&mut self, real_path: &Path) {
        if !real_path.starts_with(&self.base)
            && let Err(error) = self.watcher.watch(real_path, RecursiveMode::NonRecursive)
        {
            tracing::warn!(%error, path = %real_path.display(), "cannot watch a linked file for changes");
        }
    }

    pub fn take_news(&self) -> News {
        std::mem::take(&mut self.news.lock())
    }
}
