//! Which rows a watermarked relation accepts.
//!
//! A partition's watermark is the greatest value of the watermark's expression among the rows it accepted earlier.
//! It is taken row by row, so the verdicts do not depend on where batches end.

use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use millrace_incremental::Changes;
use millrace_incremental::source::{Reason, WatermarkRule};
use millrace_scalar::{Datum, Env, Expr, SqlResult, SqlType, text};
use serde::{Deserialize, Serialize};

use crate::isolate::{Failures, IsolatingEvaluator};

/// A relation that has had no rows since some reading of the clock. After its `idle_timeout`, its watermark moves on
/// by all the time that has passed, so that its last window closes.
#[derive(Clone, Copy, Debug)]
pub struct Silence {
    pub since: i64,
    /// As it was then.
    pub watermark: i64,
    pub timeout: i64,
}

impl Silence {
    /// Each move costs an epoch, so there is one a second.
    const STEP: i64 = 1_000_000;

    pub fn watermark_at(self, clock: i64) -> i64 {
        let elapsed = clock.saturating_sub(self.since);
        let moved =
            elapsed.checked_sub(self.timeout).filter(|over| *over >= 0).map_or(0, |over| elapsed - over % Self::STEP);
        self.watermark.saturating_add(moved)
    }

    /// When the watermark next moves.
    pub fn alarm_after(self, clock: i64) -> i64 {
        let first = self.since.saturating_add(self.timeout);
        if clock < first { first } else { clock.saturating_add(Self::STEP - (clock - first) % Self::STEP) }
    }
}

/// A row that is not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub row: usize,
    pub reason: Reason,
    pub detail: String,
}

pub struct EventTime {
    watermark: WatermarkRule,
    evaluator: Option<IsolatingEvaluator>,
}

/// All that can be known of a batch without the watermark before it, and so can be computed in parallel.
#[derive(Serialize, Deserialize)]
pub(crate) struct Times {
    /// The event time, and then the watermark's expression if there is one.
    columns: Changes,
    failures: Failures,
}

impl Times {
    fn proposals(&self) -> Option<&TimestampMicrosecondArray> {
        self.columns.columns().get(1).map(AsArray::as_primitive)
    }

    /// The greatest watermark that these rows could give.
    pub fn reach(&self) -> Option<i64> {
        arrow::compute::max(self.proposals()?)
    }
}

impl EventTime {
    pub fn new(watermark: &WatermarkRule, env: &Env) -> SqlResult<Self> {
        let evaluator = watermark.expr.as_ref().map(|expr| IsolatingEvaluator::new(expr, env)).transpose()?;
        Ok(Self { watermark: watermark.clone(), evaluator })
    }

    /// Judges rows in order, and moves `watermark` past those accepted. `clock` is the machine's, in microseconds.
    pub fn judge(&self, columns: &[ArrayRef], len: usize, watermark: &mut Option<i64>, clock: i64) -> Vec<Refusal> {
        self.judge_times(&self.times(columns, len), watermark, clock)
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = usize> {
        self.watermark.expr.iter().flat_map(Expr::columns).chain([self.watermark.column])
    }

    pub(crate) fn times(&self, columns: &[ArrayRef], len: usize) -> Times {
        let (proposals, failures) = self.evaluator.as_ref().map(|evaluator| evaluator.evaluate(columns, len)).unzip();
        let columns = [columns[self.watermark.column].clone()].into_iter().chain(proposals).collect();
        Times { columns: Changes::inserts(columns, len), failures: failures.unwrap_or_default() }
    }

    pub(crate) fn judge_times(&self, times: &Times, watermark: &mut Option<i64>, clock: i64) -> Vec<Refusal> {
        let mut judge = Judge::new(&self.watermark, times, *watermark, clock);
        let mut refusals = Vec::new();
        for row in 0..times.columns.len() {
            if let Some((reason, detail)) = judge.judge(row) {
                refusals.push(Refusal { row, reason, detail });
            }
        }
        *watermark = Some(judge.watermark).filter(|&reached| reached > i64::MIN);
        refusals
    }

    /// Lends `choose` a function that says whether a row is accepted after those that it has accepted before.
    /// So which rows are offered can depend on the verdicts.
    pub fn judge_chosen<T>(
        &self,
        rows: &Changes,
        watermark: Option<i64>,
        clock: i64,
        choose: impl FnOnce(&mut dyn FnMut(usize) -> bool) -> T,
    ) -> T {
        let times = self.times(rows.columns(), rows.len());
        let mut judge = Judge::new(&self.watermark, &times, watermark, clock);
        choose(&mut |row| judge.judge(row).is_none())
    }
}

struct Judge<'a> {
    events: &'a TimestampMicrosecondArray,
    proposals: Option<&'a TimestampMicrosecondArray>,
    failures: &'a Failures,
    allowed_lateness: i64,
    latest: i64,
    watermark: i64,
}

impl<'a> Judge<'a> {
    fn new(rule: &WatermarkRule, times: &'a Times, watermark: Option<i64>, clock: i64) -> Self {
        Self {
            events: times.columns.columns()[0].as_primitive(),
            proposals: times.proposals(),
            failures: &times.failures,
            allowed_lateness: rule.allowed_lateness,
            latest: clock.saturating_add(rule.max_lead),
            watermark: watermark.unwrap_or(i64::MIN),
        }
    }

    /// Says why a row is refused, or else moves the watermark past it.
    #[inline(always)]
    fn judge(&mut self, row: usize) -> Option<(Reason, String)> {
        let (time, earliest) = (self.events.values()[row], self.watermark.saturating_sub(self.allowed_lateness));
        if let Ok(found) = self.failures.binary_search_by_key(&row, |failure| failure.0) {
            Some((Reason::Malformed, format!("the watermark cannot be computed: {}", self.failures[found].1)))
        } else if self.events.is_null(row) {
            Some((Reason::Malformed, "the event time is NULL".to_owned()))
        } else if time < earliest {
            Some((Reason::Late, late(time, earliest)))
        } else if time > self.latest {
            Some((Reason::Future, future(time, self.latest)))
        } else {
            if let Some(proposals) = self.proposals.filter(|proposals| proposals.is_valid(row)) {
                self.watermark = self.watermark.max(proposals.value(row));
            }
            None
        }
    }
}

#[cold]
fn late(time: i64, earliest: i64) -> String {
    format!("event time {} is before {}, the watermark less allowed_lateness", show(time), show(earliest))
}

#[cold]
fn future(time: i64, latest: i64) -> String {
    format!("event time {} is after {}, the clock plus max_lead", show(time), show(latest))
}

fn show(time: i64) -> String {
    text::format_datum(&Datum::Int(time), &SqlType::Timestamp(None), &Env::default()).unwrap_or_default()
}

/// Microseconds since 1970.
pub fn machine_clock() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_micros() as i64)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn verdicts_do_not_depend_on_where_batches_end() {
        let expr = Some(Expr::column(0, SqlType::Timestamp(None)));
        let watermark = WatermarkRule {
            column: 0,
            expr,
            allowed_lateness: 5,
            max_lead: 100,
            idle_timeout: None,
            fail_on_late: false,
        };
        let rule = EventTime::new(&watermark, &Env::default()).unwrap();
        let times = [Some(20), Some(15), Some(14), None, Some(101), Some(16), Some(100), Some(94)];
        for batch_rows in 1..=times.len() {
            let (mut watermark, mut verdicts) = (None, Vec::new());
            for (index, batch) in times.chunks(batch_rows).enumerate() {
                let column: ArrayRef = Arc::new(TimestampMicrosecondArray::from(batch.to_vec()));
                let refusals = rule.judge(&[column], batch.len(), &mut watermark, 0);
                verdicts.extend(refusals.iter().map(|refusal| (index * batch_rows + refusal.row, refusal.reason)));
            }
            assert_eq!(verdicts, [(2, Reason::Late), (3, Reason::Malformed), (4, Reason::Future), (7, Reason::Late)]);
            assert_eq!(watermark, Some(100));
        }
    }
}
