//! `millrace serve`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use millrace_scalar::{Env, SqlError, SqlState};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;

use super::demo::Demo;
use super::restart::Handover;
use super::signals::{StopSignals, runtime};
use super::{ServeArgs, nodes, print};
use crate::cluster::{Change, Cluster};
use crate::database::{Config, Context, Database, Interrupt};
use crate::login::{Logins, Tls};
use crate::protocol::Connections;
use crate::{http, network};

/// How long sessions get to say goodbye to their clients.
const STOP_GRACE: Duration = Duration::from_secs(1);
/// How long a node that has come waits for the checkpoint that shortens the restart.
const CHECKPOINT_GRACE: Duration = Duration::from_secs(10);

enum Ending {
    Stop,
    Restart,
}

pub(super) fn serve(args: ServeArgs, demo: Option<Demo>) -> Result<(), String> {
    let (ports, data_dir, mut handover) = (args.ports, args.data_dir.clone(), Handover::receive());
    let config = Config {
        checkpoint_interval: args.checkpoint_interval,
        checkpoint_store: args.nodes.checkpoint_store.clone(),
        restore: args.restore.filter(|_| !handover.has_restored),
        ..args.engine.config(args.data_dir)
    };
    let node = match args.nodes.open(config.workers, &mut handover)? {
        Some(node) if node.0.node > 0 => return nodes::work(node, &config, ports.chosen_http(), handover),
        node => node,
    };
    let (password, tls, limits) = (ports.password()?, ports.tls()?, ports.limits());
    let (workers, runtime) = (config.workers, runtime()?);
    let (cluster, opened) = match node {
        None => (None, Database::open(config)),
        Some((settings, listener)) => {
            let started = Cluster::start(&settings, listener, handover.nodes.take());
            let (cluster, engine) = started.map_err(|error| format!("error: cannot start the cluster: {error}"))?;
            let Some(engine) = engine else { return restart(handover, &cluster) };
            handover.has_restored = true;
            (Some(cluster.clone()), Database::open_with(config, engine, Some(cluster)))
        }
    };
    let database = match (opened, &cluster) {
        (Err(error), Some(cluster)) if error.state == SqlState::AdminShutdown => {
            return restart(handover, cluster);
        }
        (opened, _) => opened.map_err(|error| print::report("error", &error))?,
    };
    let logins = Arc::new(Logins::new(database.clone(), password.as_deref()));
    let connections = Connections::new(database.clone(), logins.clone(), tls.clone(), limits);
    let ending = runtime.block_on(async {
        let is_first = !handover.has_port("--listen");
        let mut bind = |flag, address: SocketAddr| asynchronous(handover.listen(flag, &address.to_string())?);
        let listener = bind("--listen", ports.listen)?;
        let web = ports.http.0.map(|address| bind("--http", address)).transpose()?;
        let address = listener.local_addr().unwrap_or(ports.listen);
        let web_address = web.as_ref().and_then(|web| web.local_addr().ok());
        let signals = StopSignals::listen().map_err(|error| format!("error: cannot start: {error}"))?;
        demo.filter(|_| is_first).map_or(Ok(()), |demo| demo.load(&database))?;
        tracing::info!(%address, workers, data_dir = %data_dir.display(), "ready");
        if is_first {
            announce(address, web_address, tls.as_ref());
            demo.iter().for_each(|_| Demo::announce(web_address, tls.is_some()));
        }
        if let Some(web) = web {
            tokio::spawn(http::serve(web, database.clone(), logins, tls, limits));
        }
        tokio::select! {
            never = accept(&listener, &connections) => match never {},
            () = signals.received() => Ok(Ending::Stop),
            () = end_of_generation(cluster.as_deref(), &database) => Ok::<_, String>(Ending::Restart),
        }
    });
    runtime.shutdown_timeout(STOP_GRACE);
    if let (Ok(Ending::Restart), Some(cluster)) = (&ending, &cluster) {
        let reason =
            SqlError::new(SqlState::AdminShutdown, "terminating connection because the cluster's nodes have changed");
        // Nobody may read the last snapshot after a commit that it lacks has been acknowledged.
        connections.hang_up(&reason.hint("Connect again, and repeat what was not acknowledged."));
        database.halt();
        connections.await_closing(STOP_GRACE);
        return restart(handover, cluster);
    }
    tracing::info!("stopping");
    drop(handover);
    connections
        .hang_up(&SqlError::new(SqlState::AdminShutdown, "terminating connection because the server is shutting down"));
    connections.await_closing(STOP_GRACE);
    shut_down(database, cluster.as_deref())?;
    ending.map(drop)
}

async fn end_of_generation(cluster: Option<&Cluster>, database: &Database) {
    let Some(cluster) = cluster else { return std::future::pending().await };
    if cluster.changed(Change::Joined).await == Change::Joined {
        let (database, context) = (database.clone(), Context::new(Env::default(), Interrupt::default()));
        context.interrupt.set_deadline(Some(std::time::Instant::now() + CHECKPOINT_GRACE));
        tokio::select! {
            _ = spawn_blocking(move || database.checkpoint(&context)) => {}
            _ = cluster.changed(Change::Lost) => {}
        }
    }
}

fn restart(mut handover: Handover, cluster: &Cluster) -> Result<(), String> {
    tracing::info!("restarting, since the nodes have changed");
    handover.nodes = Some(cluster.recollection());
    handover.restart()
}

/// What waits for a node that is lost meanwhile is cut short, as by a crash.
fn shut_down(database: Database, cluster: Option<&Cluster>) -> Result<(), String> {
    let Some(cluster) = cluster else {
        database.shutdown();
        return Ok(());
    };
    let runtime = runtime()?;
    runtime.block_on(async {
        tokio::select! {
            _ = spawn_blocking(move || database.shutdown()) => {}
            _ = cluster.changed(Change::Lost) => {}
        }
    });
    runtime.shutdown_timeout(STOP_GRACE);
    Ok(())
}

pub(super) fn asynchronous(listener: std::net::TcpListener) -> Result<TcpListener, String> {
    let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
    listener.map_err(|error| format!("error: cannot start: {error}"))
}

fn announce(address: SocketAddr, web: Option<SocketAddr>, tls: Option<&Tls>) {
    let (host, port) = (address.ip(), address.port());
    let scheme = if tls.is_some() { "https" } else { "http" };
    let web = web.map(|address| format!("HTTP is ready: {scheme}://{address}/\n")).unwrap_or_default();
    let lines = format!("Millrace is ready: psql -h {host} -p {port} -U millrace millrace\n{web}");
    // A closed standard output is no reason not to serve.
    io::stdout().write_all(lines.as_bytes()).ok();
}

async fn accept(listener: &TcpListener, connections: &Arc<Connections>) -> std::convert::Infallible {
    loop {
        if let Err(error) = network::accept(listener).await.into_std().and_then(|stream| connections.accept(stream)) {
            tracing::warn!("cannot serve a connection: {error}");
        }
    }
}
