//! The rows of a result, computed as the client takes them.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use millrace_incremental::Changes;
use millrace_scalar::{Column, Datum, SqlResult, SqlType};

use super::role::Permit;
use super::{Client, Session};
use crate::database::{Context, Subscription};

/// After this long, a `FETCH` from a subscription that never pauses ends with the epoch in hand.
const FETCH_PATIENCE: Duration = Duration::from_millis(100);

/// The command tag that follows the rows.
enum Tag {
    Counted(&'static str),
    Fixed(String),
}

enum Feed {
    Finite(Box<dyn Iterator<Item = SqlResult<Changes>>>),
    Live(Box<Subscription>),
    Fetch(Fetch),
}

pub(crate) struct Rows {
    pub columns: Rc<[Column]>,
    context: Context,
    tag: Tag,
    feed: Feed,
    /// Rows that were computed but not yet asked for.
    held: Option<Changes>,
    permit: Option<Permit>,
}

impl Rows {
    fn new(columns: impl Into<Rc<[Column]>>, tag: Tag, feed: Feed, context: &Context) -> Self {
        Self { columns: columns.into(), context: context.clone(), tag, feed, held: None, permit: None }
    }

    /// The rows end with an error once the permit no longer holds.
    pub(super) fn under(self, permit: Option<Permit>) -> Self {
        Self { permit, ..self }
    }

    pub fn query(
        columns: Vec<Column>,
        batches: impl Iterator<Item = SqlResult<Changes>> + 'static,
        context: &Context,
    ) -> Self {
        Self::new(columns, Tag::Counted("SELECT"), Feed::Finite(Box::new(batches)), context)
    }

    pub fn subscription(columns: Vec<Column>, subscription: Subscription, context: &Context) -> Self {
        Self::new(columns, Tag::Counted("SELECT"), Feed::Live(Box::new(subscription)), context)
    }

    pub fn ready(columns: Vec<Column>, batches: Vec<Changes>, tag: impl Into<String>, context: &Context) -> Self {
        Self::new(columns, Tag::Fixed(tag.into()), Feed::Finite(Box::new(batches.into_iter().map(Ok))), context)
    }

    /// Rows whose columns are all text.
    pub fn text(columns: Vec<Column>, rows: impl Iterator<Item = Vec<String>>, tag: &str, context: &Context) -> Self {
        let rows: Vec<_> = rows.map(|row| (row.into_iter().map(Datum::Text).collect(), 1)).collect();
        let batch = Changes::from_rows(&rows, &vec![SqlType::Text; columns.len()]);
        Self::ready(columns, vec![batch], tag, context)
    }

    /// The next rows of a cursor: `count` of them, or all.
    pub fn fetch(cursor: Rc<RefCell<Rows>>, count: Option<u64>, timeout: Option<Duration>, context: &Context) -> Self {
        let columns = cursor.borrow().columns.clone();
        let fetch = Fetch { cursor, remaining: count.unwrap_or(u64::MAX), timeout, progress: None };
        Self::new(columns, Tag::Counted("FETCH"), Feed::Fetch(fetch), context)
    }

    pub fn is_fetch(&self) -> bool {
        matches!(self.feed, Feed::Fetch(_))
    }

    /// Whether it is a subscription that has not ended.
    pub fn is_live(&self) -> bool {
        matches!(self.feed, Feed::Live(_))
    }

    pub fn tag(&self, count: u64) -> String {
        match &self.tag {
            Tag::Counted(command) => format!("{command} {count}"),
            Tag::Fixed(tag) => tag.clone(),
        }
    }

    /// Up to `limit` rows. `None` is the end or, for a subscription, the `timeout`.
    fn next(&mut self, limit: u64, timeout: Option<Duration>) -> SqlResult<Option<Changes>> {
        self.context.interrupt.check()?;
        let batch = match (self.held.take(), &mut self.feed) {
            (Some(held), _) => Some(held),
            (None, Feed::Finite(batches)) => batches.next().transpose()?,
            (None, Feed::Live(subscription)) => subscription.next(timeout, &self.context)?,
            (None, Feed::Fetch(fetch)) => fetch.next(&self.context)?,
        };
        self.permit.as_mut().map_or(Ok(()), Permit::check)?;
        let Some(batch) = batch else {
            if !matches!(&self.feed, Feed::Live(subscription) if !subscription.has_ended()) {
                // Frees the query's snapshot and operators while its cursor stays open.
                self.feed = Feed::Finite(Box::new(std::iter::empty()));
            }
            return Ok(None);
        };
        let len = limit.min(batch.len() as u64) as usize;
        if len == batch.len() {
            return Ok(Some(batch));
        }
        self.held = Some(batch.slice(len, batch.len() - len));
        Ok(Some(batch.slice(0, len)))
    }
}

struct Fetch {
    cursor: Rc<RefCell<Rows>>,
    remaining: u64,
    /// How long to wait for a subscription's first rows.
    timeout: Option<Duration>,
    /// When they came, and the last epoch that has been given.
    progress: Option<(Instant, Datum)>,
}

impl Fetch {
    fn next(&mut self, context: &Context) -> SqlResult<Option<Changes>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let mut cursor = self.cursor.borrow_mut();
        if let Some((started, last_epoch)) = &self.progress {
            // Looks at what is next without taking it.
            let Some(batch) = cursor.next(u64::MAX, Some(Duration::ZERO))? else { return Ok(None) };
            let starts_epoch = !batch.is_empty() && epoch_of(&batch, 0) != *last_epoch;
            cursor.held = Some(batch);
            if starts_epoch && started.elapsed() > FETCH_PATIENCE {
                return Ok(None);
            }
        }
        let batch = cursor.next(self.remaining, self.timeout);
        cursor.context.take_notices().into_iter().for_each(|notice| context.notify(notice));
        let Some(batch) = batch? else { return Ok(None) };
        self.remaining -= batch.len() as u64;
        if cursor.is_live() && !batch.is_empty() {
            let started = self.progress.as_ref().map_or_else(Instant::now, |(started, _)| *started);
            self.progress = Some((started, epoch_of(&batch, batch.len() - 1)));
        }
        Ok(Some(batch))
    }
}

fn epoch_of(changelog: &Changes, row: usize) -> Datum {
    Datum::from_array(&changelog.columns()[0], row)
}

impl Session {
    /// Hands up to `limit` rows to `send`, a batch at a time, and counts them. With a limit, a subscription
    /// waits only for its first rows.
    pub fn deliver<C: Client>(
        &self,
        rows: &mut Rows,
        limit: Option<u64>,
        client: &mut C,
        mut send: impl FnMut(&mut C, &Changes) -> SqlResult<()>,
    ) -> SqlResult<u64> {
        let (is_limited, limit, mut count) = (limit.is_some(), limit.unwrap_or(u64::MAX), 0);
        while count < limit {
            let mut batch = rows.next(limit - count, Some(Duration::ZERO));
            if rows.is_live() && matches!(batch, Ok(None)) && !(is_limited && count > 0) {
                client.flush()?;
                batch = rows.next(limit - count, None);
            }
            self.send_notices(&rows.context, client)?;
            let Some(batch) = batch? else { break };
            send(client, &batch)?;
            count += batch.len() as u64;
        }
        Ok(count)
    }
}
