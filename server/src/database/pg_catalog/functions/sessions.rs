//! The functions that act on sessions. Where PostgreSQL's give `void`, these give empty text.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use millrace_planner::access::denied;
use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::{Args, Declaration, declare, give};
use crate::database::Backend;
use crate::database::pg_catalog::Viewer;
use crate::database::pg_catalog::sheet::Value;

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
    declare("pg_postmaster_start_time() timestamptz", |viewer, _| {
        give(viewer.session.database.sessions.server_started)
    }),
    declare("inet_client_addr() inet", |viewer, _| give(address(viewer, |it| it.client).map(|it| it.ip()))),
    declare("inet_server_addr() inet", |viewer, _| give(address(viewer, |it| it.server).map(|it| it.ip()))),
    declare("inet_client_port() int4", |viewer, _| give(address(viewer, |it| it.client).map(port))),
    declare("inet_server_port() int4", |viewer, _| give(address(viewer, |it| it.server).map(port))),
];

impl Value for IpAddr {
    fn datum(self) -> Datum {
        text::parse(&self.to_canonical().to_string(), &SqlType::Inet, &Env::default()).unwrap_or(Datum::Null)
    }
}

/// One end of the viewer's own connection, if it has one.
fn address(viewer: &Viewer, end: fn(&Backend) -> Option<SocketAddr>) -> Option<SocketAddr> {
    let backends = viewer.session.database.backends();
    end(backends.iter().find(|backend| backend.process_id == viewer.session.process_id)?)
}

fn port(address: SocketAddr) -> i32 {
    address.port().into()
}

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
