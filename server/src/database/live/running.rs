//! One live query that has caught up: its dataflow, its rows, and what has gone wrong with them.

use std::sync::Arc;

use bytes::Bytes;
use millrace_incremental::Epoch;
use millrace_planner::access::RoleId;
use millrace_planner::catalog::Relation;
use millrace_scalar::{Env, SqlError, SqlResult};
use serde_json::json;

use super::sheet::Sheet;
use super::{LiveQuery, Shown};
use crate::database::changelog::Tap;
use crate::database::snapshot::Errors;
use crate::database::{Context, Database, Interrupt, Snapshot};
use crate::json;

/// What a reader is told of rows that have failed: a warning, or an error in place of the result.
type Fault = SqlResult<Option<String>>;

pub(super) struct Running {
    query: Arc<LiveQuery>,
    tap: Tap,
    sheet: Sheet,
    /// All that it is built on, as it was planned.
    upstream: Vec<Arc<Relation>>,
    /// As last shown, and `None` until its contents have come.
    fault: Option<Fault>,
}

impl Running {
    pub fn start(database: &Database, query: Arc<LiveQuery>, interrupt: Interrupt) -> SqlResult<Self> {
        let (snapshot, LiveQuery { reader, body, .. }) = (database.snapshot(), &*query);
        let (access, env) = (&snapshot.catalog.access, Env::new(Env::default().zone, database.now()));
        let user = access.role(*reader).map_or("", |role| &role.name);
        let planner = millrace_planner::Context {
            catalog: &*snapshot,
            search_path: &[],
            env: &env,
            access,
            role: *reader,
            user,
            session_user: user,
            database: "millrace",
            epoch: snapshot.epoch,
            backend_pid: 0,
            setting: &|_| None,
        };
        let plan = body.plan_live(&planner, &query.arguments, query.row_limit).map_err(|mut error| {
            // Names were resolved earlier, so it is the inputs' values or the catalog that is wrong, and no word.
            error.position = None;
            error
        })?;
        let upstream = snapshot.catalog.upstream(&body.reads).into_iter();
        let upstream = upstream.filter_map(|id| snapshot.catalog.get(id).cloned()).collect();
        let context = Context::new(env, interrupt);
        context.note_planned_with(&snapshot);
        // Catching up takes long, and must not keep an old epoch in memory.
        drop(snapshot);
        let tap = database.tap(&plan.plan, &body.reads, RoleId::NOBODY, &context)?;
        let sheet = Sheet::new(plan, query.row_limit, query.marks_changes);
        Ok(Self { query, tap, sheet, upstream, fault: None })
    }

    /// Whether its reader has lost a privilege, or a definition that its plan relies on has changed.
    pub fn is_outdated(&self, snapshot: &Snapshot) -> bool {
        let (catalog, LiveQuery { reader, body, .. }) = (&snapshot.catalog, &*self.query);
        let is_kept = |then: &Arc<Relation>| catalog.get(then.id).is_some_and(|now| Arc::ptr_eq(now, then));
        catalog.access.require_reads(*reader, &body.reads, snapshot).is_err() || !self.upstream.iter().all(is_kept)
    }

    /// Moves to `epoch`. Gives a result if that differs from the last.
    pub fn advance(&mut self, epoch: Epoch, snapshot: &Snapshot) -> SqlResult<Option<Shown>> {
        let mut arrived = Vec::new();
        while let Some(changes) = self.tap.next(epoch)? {
            arrived.push(changes);
        }
        if self.fault.is_none() && arrived.is_empty() {
            return Ok(None);
        }
        let (has_changed, fault) = (self.sheet.apply(arrived), self.find_fault(snapshot, true));
        if self.fault.as_ref() == Some(&fault) && (!has_changed || fault.is_err()) {
            return Ok(None);
        }
        let (rows, count) = self.sheet.render();
        let format = |fault: &Fault| match fault {
            Ok(warning) => Bytes::from(format!("{{{rows},\"warning\":{}}}", json!(warning))),
            Err(error) => error_result(error),
        };
        let whole = format(&fault);
        let discreet = if fault == Ok(None) { whole.clone() } else { format(&self.find_fault(snapshot, false)) };
        let error = self.fault.insert(fault).clone().err();
        Ok(Some(Shown { whole, discreet, rows: count, error }))
    }

    fn find_fault(&self, snapshot: &Snapshot, may_quote: bool) -> Fault {
        let reader = if may_quote { self.query.reader } else { RoleId::NOBODY };
        let inherited = snapshot.check_readable(&self.query.body.reads, reader)?;
        Ok(match snapshot.errors.get(&self.tap.dataflow()).and_then(Errors::get_min) {
            Some((first, _)) if may_quote => Some(format!("the query leaves out rows that failed: {first}")),
            Some((first, _)) => {
                Some(format!("the query leaves out rows that failed with error {}", first.state.code()))
            }
            None => inherited.into_iter().next().map(|warning| warning.report.message.clone()),
        })
    }
}

impl Shown {
    pub fn failure(error: SqlError) -> Self {
        let whole = error_result(&error);
        Self { discreet: whole.clone(), whole, rows: 0, error: Some(error) }
    }
}

fn error_result(error: &SqlError) -> Bytes {
    json!({ "error": json::error(error) }).to_string().into()
}
