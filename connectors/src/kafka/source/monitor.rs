//! The thread that asks the brokers for partitions and their ends, and tells the consumer group what has been read.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use millrace_scalar::SqlResult;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};

use super::changed;
use super::feed::Feed;
use crate::kafka::client::{Consumer, Offsets};

/// How often it looks for new partitions, and how often at most it commits.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// A shorter wait than for other requests, so that the status soon tells of an outage.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// `resumed` has the offsets of the partitions that earlier readers have read.
pub(super) fn run(feed: &Feed, resumed: &BTreeMap<usize, i64>) -> SqlResult<()> {
    // On the reader's own connections, a request would wait behind a fetch that waits for records.
    let surveyor = feed.source.consumer()?;
    let (mut answered, mut failures) = (0, 0);
    let (mut survey_at, mut commit_at) = (Instant::now(), Instant::now());
    loop {
        let (mut state, now) = (feed.state.lock(), Instant::now());
        if feed.is_stopped() {
            return Ok(());
        } else if failures == 0
            && now >= commit_at
            && let Some(offsets) = state.uncommitted.take()
        {
            drop(state);
            commit(feed, &offsets);
            commit_at = now + COMMIT_INTERVAL;
        } else if now >= survey_at || state.asked > answered || state.is_suspect {
            let (asked, known, refusal) = (state.asked, state.starts.len(), state.refusal.take());
            state.is_suspect = false;
            drop(state);
            surveyor.drain_errors(failures > 0);
            match survey(&surveyor, known, PROBE_TIMEOUT * (1 + failures.min(4))) {
                Ok((oldest, ends)) => {
                    adopt(feed, resumed, known, oldest, &ends)?;
                    let mut state = feed.state.lock();
                    state.answers.extend((asked > answered).then(|| (asked, ends.clone())));
                    let is_news = asked > answered || state.ends != ends || state.broker_trouble != refusal;
                    (state.ends, state.broker_trouble) = (ends, refusal);
                    drop(state);
                    is_news.then(&*feed.waker);
                    if failures > 0 || asked == answered {
                        // After an outage a client may not look for the brokers again until it is asked something.
                        drop(feed.consumer.partitions(PROBE_TIMEOUT));
                    }
                    (answered, failures, survey_at) = (asked, 0, now + SURVEY_INTERVAL);
                }
                Err(error) => {
                    feed.state.lock().broker_trouble = Some(error);
                    (feed.waker)();
                    feed.back_off(failures);
                    (failures, survey_at) = (failures + 1, now);
                }
            }
        } else {
            let deadline = if state.uncommitted.is_some() { survey_at.min(commit_at) } else { survey_at };
            feed.has_request.wait_until(&mut state, deadline);
        }
    }
}

/// The ends of all partitions and, if there are more than the `known` ones, their oldest offsets.
fn survey(surveyor: &Consumer, known: usize, timeout: Duration) -> SqlResult<(Option<Offsets>, Offsets)> {
    let count = surveyor.partitions(timeout)?.max(known);
    let oldest = (count > known).then(|| surveyor.offsets(count, Offset::Beginning)).transpose()?;
    Ok((oldest, surveyor.offsets(count, Offset::End)?))
}

/// Starts to read the partitions after the `known` ones.
fn adopt(
    feed: &Feed,
    resumed: &BTreeMap<usize, i64>,
    known: usize,
    oldest: Option<Offsets>,
    ends: &[i64],
) -> SqlResult<()> {
    let Some(oldest) = oldest else { return Ok(()) };
    if let Some((&lost, _)) = resumed.range(ends.len()..).next() {
        return Err(changed(format!("{} is gone: the topic was replaced", feed.source.partition_name(lost))));
    }
    let firsts = feed.source.first_offsets(oldest);
    let starts =
        || (known..firsts.len()).map(|partition| (partition, *resumed.get(&partition).unwrap_or(&firsts[partition])));
    {
        let mut state = feed.state.lock();
        state.starts.extend(starts().map(|(_, offset)| offset));
        state.ends = ends.to_vec();
    }
    (feed.waker)();
    feed.consumer.assign(starts())
}

/// Only lag monitors depend on it, so a failure is left to the next commit to mend.
fn commit(feed: &Feed, offsets: &[i64]) {
    let list = feed.consumer.list(offsets.iter().map(|&offset| Offset::Offset(offset)).enumerate());
    if let Err(error) = feed.consumer.client().commit(&list, CommitMode::Async) {
        tracing::debug!(%error, "could not commit offsets to the consumer group");
    }
}
