//! The relations that list the sessions.

use std::sync::Arc;

use millrace_planner::hide_secrets;

use super::Computed;
use crate::database::pg_catalog::sheet::Sheet;
use crate::database::pg_catalog::{Viewer, oids};
use crate::database::sessions::{Activity, Backend, BackendState};

pub const ALL: &[Computed] = &[(12100, "pg_stat_activity", pg_stat_activity), (12101, "pg_stat_ssl", pg_stat_ssl)];

struct Seen {
    backend: Arc<Backend>,
    application_name: String,
    /// Absent if it is none of the viewer's business.
    activity: Option<Activity>,
}

impl Seen {
    fn private<T>(&self, read: impl FnOnce(&Backend, &Activity) -> Option<T>) -> Option<T> {
        read(&self.backend, self.activity.as_ref()?)
    }
}

fn sessions(viewer: &Viewer) -> Vec<Seen> {
    let see = |backend: Arc<Backend>| {
        let activity = backend.activity.lock().clone();
        let (application_name, is_own) =
            (activity.application_name.clone(), viewer.access().has_privileges_of(viewer.role, backend.role));
        Seen { backend, application_name, activity: is_own.then_some(activity) }
    };
    viewer.session.database.backends().into_iter().map(see).collect()
}

fn pg_stat_activity(sheet: &mut Sheet) {
    sheet
        .rows(sessions)
        .add("datid oid", |_| oids::DATABASE)
        .add("datname name", |seen| seen.backend.database.clone())
        .add("pid int4", |seen| seen.backend.process_id)
        .fixed("leader_pid int4")
        .add("usesysid oid", |seen| seen.backend.role)
        .add("usename name", |seen| seen.backend.user.clone())
        .add("application_name text", |seen| seen.application_name.clone())
        .add("client_addr inet", |seen| seen.private(|backend, _| backend.client.map(|client| client.ip())))
        .fixed("client_hostname text")
        .add("client_port int4", |seen| seen.private(|backend, _| Some(i32::from(backend.client?.port()))))
        .add("backend_start timestamptz", |seen| seen.private(|backend, _| Some(backend.started)))
        .add("xact_start timestamptz", |seen| seen.private(|_, activity| activity.transaction_start))
        .add("query_start timestamptz", |seen| seen.private(|_, activity| activity.query_start))
        .add("state_change timestamptz", |seen| seen.private(|_, activity| activity.state_change))
        .add("wait_event_type text", |seen| seen.private(|_, activity| awaits_client(activity).then_some("Client")))
        .add("wait_event text", |seen| seen.private(|_, activity| awaits_client(activity).then_some("ClientRead")))
        .add("state text", |seen| seen.private(|_, activity| Some(state_name(activity.state))))
        .fixed("backend_xid oid, backend_xmin oid, query_id int8")
        .add("query text", |seen| {
            seen.private(|_, activity| Some(hide_secrets(&activity.query))).unwrap_or("<insufficient privilege>".into())
        })
        .add("backend_type text", |_| "client backend");
}

fn pg_stat_ssl(sheet: &mut Sheet) {
    sheet
        .rows(sessions)
        .add("pid int4", |seen| seen.backend.process_id)
        .add("ssl bool", |seen| seen.private(|backend, _| Some(backend.is_encrypted)));
}

fn awaits_client(activity: &Activity) -> bool {
    activity.state != BackendState::Active
}

fn state_name(state: BackendState) -> &'static str {
    match state {
        BackendState::Active => "active",
        BackendState::Idle => "idle",
        BackendState::InTransaction => "idle in transaction",
        BackendState::InFailedTransaction => "idle in transaction (aborted)",
    }
}
