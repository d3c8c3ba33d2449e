//! `millrace serve`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use super::signals::{StopSignals, runtime};
use super::{ServeArgs, print};
use crate::database::{Config, Database};
use crate::protocol::Connections;

/// How long sessions get to say goodbye to their clients.
const STOP_GRACE: Duration = Duration::from_secs(1);
/// Accepting fails when the process is out of files, which takes a moment to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn serve(args: ServeArgs) -> Result<(), String> {
    let (listen, data_dir) = (args.listen, args.data_dir.clone());
    tracing::debug!(args.http, "this flag has no effect");
    let (checkpoint_interval, restore) = (args.checkpoint_interval, args.restore);
    let config = Config { checkpoint_interval, restore, ..args.engine.config(args.data_dir) };
    let workers = config.workers;
    let database = Database::open(config).map_err(|error| print::report("error", &error))?;
    let connections = Connections::new(database.clone());
    let outcome = runtime()?.block_on(async {
        let listener = TcpListener::bind(listen).await?;
        let signals = StopSignals::listen()?;
        let address = listener.local_addr()?;
        tracing::info!(%address, workers, data_dir = %data_dir.display(), "ready");
        announce(address);
        tokio::select! {
            () = accept(&listener, &connections) => {}
            () = signals.received() => tracing::info!("stopping"),
        }
        io::Result::Ok(())
    });
    connections.close_all(STOP_GRACE);
    database.shutdown();
    outcome
        .map_err(|error| format!("error: cannot listen on {listen}: {error}\nhint: Choose an address with --listen."))
}

fn announce(address: SocketAddr) {
    let (host, port) = (address.ip(), address.port());
    // A closed standard output is no reason not to serve.
    writeln!(io::stdout(), "Millrace is ready: psql -h {host} -p {port} -U millrace millrace").ok();
}

async fn accept(listener: &TcpListener, connections: &Arc<Connections>) {
    loop {
        let accepted = listener.accept().await.and_then(|(stream, _)| connections.accept(stream.into_std()?));
        if let Err(error) = accepted {
            tracing::warn!("cannot accept a connection: {error}");
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    }
}
