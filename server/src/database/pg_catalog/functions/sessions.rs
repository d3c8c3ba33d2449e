//! The functions that act on sessions. Where PostgreSQL's give `void`, these give empty text.

use std::time::{Duration, Instant};

use millrace_planner::access::denied;
use millrace_scalar::{Datum, SqlError, SqlResult, SqlState};

use super::{Args, Declaration, declare, give};
use crate::database::Backend;
use crate::database::pg_catalog::Viewer;

pub const ALL: &[Declaration] = &[
    declare("pg_cancel_backend(int4) bool", |viewer, args| {
        signal(viewer, args, "cancel query", |backend| backend.interrupt.cancel())
    })
    .volatile(),
    declare("pg_terminate_backend(int4) bool", |viewer, args| {
        let reason = SqlError::new(SqlState::AdminShutdown, "terminating connection due to administrator command");
        signal(viewer, args, "terminate process", |backend| (backend.hang_up)(reason))
    })
    .volatile(),
    declare("pg_sleep(float8) text", sleep).volatile(),
    // Connection pools call it to clean a session, and none can hold an advisory lock.
    declare("pg_advisory_unlock_all() text", |_, _| give("")).volatile(),
];

/// `action` completes "permission denied to …".
fn signal(viewer: &Viewer, args: Args, action: &str, send: impl FnOnce(&Backend)) -> SqlResult<Datum> {
    let (backends, snapshot) = (viewer.session.database.backends(), viewer.session.database.snapshot());
    let Some(backend) = backends.iter().find(|backend| args.int(0) == Some(backend.process_id.into())) else {
        return give(false);
    };
    let access = &snapshot.catalog.access;
    if access.is_superuser(backend.role) {
        access.require_superuser(viewer.role, action)?;
    } else if !access.has_privileges_of(viewer.role, backend.role) {
        return Err(denied(format!("permission denied to {action}")).detail("The session is another role's."));
    }
    send(backend);
    give(true)
}

fn sleep(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let seconds = if let [Datum::Float(seconds)] = args.0 { seconds.get().max(0.0) } else { 0.0 };
    let until = Duration::try_from_secs_f64(seconds).ok().and_then(|duration| Instant::now().checked_add(duration));
    viewer.session.interrupt.wait(&crossbeam_channel::never::<()>(), until)?;
    give("")
}
