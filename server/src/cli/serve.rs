//! `millrace serve`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use super::demo::Demo;
use super::signals::{StopSignals, runtime};
use super::{ServeArgs, print};
use crate::database::{Config, Database};
use crate::login::{Logins, Tls};
use crate::protocol::Connections;
use crate::{http, network};

/// How long sessions get to say goodbye to their clients.
const STOP_GRACE: Duration = Duration::from_secs(1);

pub(super) fn serve(args: ServeArgs, demo: Option<Demo>) -> Result<(), String> {
    let (ports, data_dir) = (args.ports, args.data_dir.clone());
    let (password, tls, limits) = (ports.password()?, ports.tls()?, ports.limits());
    let (checkpoint_interval, restore) = (args.checkpoint_interval, args.restore);
    let config = Config { checkpoint_interval, restore, ..args.engine.config(args.data_dir) };
    let (workers, runtime) = (config.workers, runtime()?);
    let database = Database::open(config).map_err(|error| print::report("error", &error))?;
    let logins = Arc::new(Logins::new(database.clone(), password.as_deref()));
    let connections = Connections::new(database.clone(), logins.clone(), tls.clone(), limits);
    let outcome = runtime.block_on(async {
        let (listener, address) = bind(ports.listen, "--listen").await?;
        let web = match ports.http.0 {
            Some(address) => Some(bind(address, "--http").await?),
            None => None,
        };
        let signals = StopSignals::listen().map_err(|error| format!("error: cannot start: {error}"))?;
        demo.map_or(Ok(()), |demo| demo.load(&database))?;
        tracing::info!(%address, workers, data_dir = %data_dir.display(), "ready");
        announce(address, web.as_ref().map(|(_, address)| *address), tls.as_ref());
        if demo.is_some() {
            Demo::announce(web.as_ref().map(|(_, address)| *address), tls.is_some());
        }
        if let Some((listener, _)) = web {
            tokio::spawn(http::serve(listener, database.clone(), logins, tls, limits));
        }
        tokio::select! {
            () = accept(&listener, &connections) => {}
            () = signals.received() => tracing::info!("stopping"),
        }
        Ok(())
    });
    runtime.shutdown_timeout(STOP_GRACE);
    connections.close_all(STOP_GRACE);
    database.shutdown();
    outcome
}

/// Also gives the address, with the port that was taken.
async fn bind(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr), String> {
    let bound = TcpListener::bind(address).await.and_then(|listener| listener.local_addr().map(|at| (listener, at)));
    bound.map_err(|error| format!("error: cannot listen on {address}: {error}\nhint: Choose an address with {flag}."))
}

fn announce(address: SocketAddr, web: Option<SocketAddr>, tls: Option<&Tls>) {
    let (host, port) = (address.ip(), address.port());
    let scheme = if tls.is_some() { "https" } else { "http" };
    let web = web.map(|address| format!("HTTP is ready: {scheme}://{address}/\n")).unwrap_or_default();
    let lines = format!("Millrace is ready: psql -h {host} -p {port} -U millrace millrace\n{web}");
    // A closed standard output is no reason not to serve.
    io::stdout().write_all(lines.as_bytes()).ok();
}

async fn accept(listener: &TcpListener, connections: &Arc<Connections>) {
    loop {
        if let Err(error) = network::accept(listener).await.into_std().and_then(|stream| connections.accept(stream)) {
            tracing::warn!("cannot serve a connection: {error}");
        }
    }
}
