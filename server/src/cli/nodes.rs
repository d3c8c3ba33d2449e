//! The flags that make a server a node of a cluster, and the life of a node other than node 0.

use std::env;
use std::net::{SocketAddr, TcpListener};
use std::thread;

use axum::routing::get;
use clap::Args;
use millrace_connectors::{FileAccess, errand_runner};
use millrace_storage::DataDirectory;

use super::print::report;
use super::restart::Handover;
use super::signals::{StopSignals, runtime};
use crate::cluster::{self, Credentials, Settings};
use crate::database::{Config, MemoryLimit, STACK_BYTES};

/// The first that is set counts. They have no flags, which every user of the machine could read.
const SECRET_VARIABLES: [&str; 2] = ["MILLRACE_CLUSTER_SECRET", "MILLRACE_PASSWORD"];

#[derive(Args)]
#[command(next_help_heading = "Several machines")]
pub(super) struct NodeArgs {
    /// Where the nodes reach each other, node 0 first. Beyond loopback, set MILLRACE_CLUSTER_SECRET
    #[arg(long, env = "MILLRACE_CLUSTER", value_name = "HOST:PORT,…", value_delimiter = ',', requires = "node")]
    #[arg(value_parser = host_and_port)]
    cluster: Vec<String>,
    /// Which of them this is, counted from 0. Only node 0 serves clients and keeps data
    #[arg(long, env = "MILLRACE_NODE", value_name = "I", requires = "cluster")]
    node: Option<usize>,
    /// Keep a copy of each checkpoint in file:///folder or s3://bucket/folder; an empty data directory starts from it
    #[arg(long, env = "MILLRACE_CHECKPOINT_STORE", value_name = "URL")]
    pub checkpoint_store: Option<String>,
}

impl NodeArgs {
    /// Opens the node's port, if it is part of a cluster.
    pub fn open(&self, workers: usize, handover: &mut Handover) -> Result<Option<(Settings, TcpListener)>, String> {
        let (Some(node), addresses) = (self.node, self.cluster.clone()) else { return Ok(None) };
        let Some(address) = addresses.get(node) else {
            let last = addresses.len() - 1;
            return Err(format!("error: there is no node {node}\nhint: --cluster lists the nodes 0 to {last}."));
        };
        if let Some((_, twice)) = addresses.iter().enumerate().find(|(index, it)| addresses[..*index].contains(it)) {
            return Err(format!("error: --cluster lists {twice} twice"));
        }
        let listener = handover.listen("--cluster", address)?;
        let secret = SECRET_VARIABLES.iter().find_map(|name| env::var(name).ok().filter(|secret| !secret.is_empty()));
        if secret.is_none() && !listener.local_addr().is_ok_and(|address| address.ip().is_loopback()) {
            return Err(format!(
                "error: cannot listen on {address}: without a secret, any machine could join the cluster\n\
                 hint: Set {} to the same value on every node.",
                SECRET_VARIABLES[0]
            ));
        }
        let credentials = Credentials::new(&secret.unwrap_or_default());
        Ok(Some((Settings { addresses, node, credentials, workers }, listener)))
    }
}

/// Lends this machine's workers to node 0. Its data directory holds only what they spill.
pub(super) fn work(
    (settings, listener): (Settings, TcpListener),
    config: &Config,
    health: Option<SocketAddr>,
    mut handover: Handover,
) -> Result<(), String> {
    if config.restore.is_some() {
        return Err("error: only node 0 can restore a savepoint".to_owned());
    } else if config.checkpoint_store.is_some() {
        tracing::debug!("only node 0 uses the checkpoint store");
    }
    let directory = DataDirectory::lock(&config.data_dir).map_err(|error| report("error", &error))?;
    let files = FileAccess::new(&config.file_roots, directory.path()).map_err(|error| report("error", &error))?;
    let memory = MemoryLimit::new(config.memory_limit, directory.path());
    let health = health.map(|address| handover.listen("--http", &address.to_string())).transpose()?;
    let cannot_start = |error| format!("error: cannot start: {error}");
    let has_changed = runtime()?.block_on(async {
        let (signals, (sender, ended)) =
            (StopSignals::listen().map_err(cannot_start)?, tokio::sync::oneshot::channel());
        if let Some(health) = health {
            let health = super::serve::asynchronous(health)?;
            tokio::spawn(axum::serve(health, axum::Router::new().route("/health", get(async || "ok\n"))).into_future());
        }
        let follow = move || {
            let _ = sender.send(cluster::follow(&settings, listener, errand_runner(files), memory));
        };
        thread::Builder::new()
            .name("follower".to_owned())
            .stack_size(STACK_BYTES)
            .spawn(follow)
            .map_err(cannot_start)?;
        tokio::select! {
            outcome = ended => match outcome.unwrap_or_else(|_| Err("the node has failed".to_owned())) {
                Ok(()) => Ok(true),
                Err(problem) => Err(format!("error: {problem}")),
            },
            () = signals.received() => Ok(false),
        }
    })?;
    if has_changed { handover.restart() } else { Ok(()) }
}

/// The host is not looked up yet: its machine may not have started.
fn host_and_port(text: &str) -> Result<String, String> {
    match text.trim().rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
        Some((host, Ok(1..))) if !host.is_empty() => Ok(text.trim().to_owned()),
        _ => Err("expected HOST:PORT, with a port other than 0".to_owned()),
    }
}
