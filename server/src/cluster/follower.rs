//! A node other than node 0.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::bounded;
use millrace_incremental::{Abandoned, ErrandRunner, Link, Mesh, Steward, wire};
use parking_lot::Mutex;

use super::door::Door;
use super::handshake::{self, Failure, Purpose};
use super::leader::Admission;
use super::link::{OnBreak, link, pipe};
use super::{Settings, Start};

const RETRY: Duration = Duration::from_millis(100);
/// Node 0 admits one node at a time.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(10);
/// After losing another node, this one stays for a moment, so that node 0 sees which of the two went first.
const LINGER: Duration = Duration::from_secs(1);

/// Joins the cluster, and works for one generation. An error says why it can never join.
pub fn follow(
    settings: &Settings,
    listener: TcpListener,
    runner: ErrandRunner,
    steward: impl Steward,
) -> Result<(), String> {
    let turn_away = |_, _, stream: TcpStream| {
        drop(handshake::send(
            &stream,
            &Admission::Refused("the first address of --cluster is not node 0's".to_owned()),
        ));
    };
    let door = Door::open(listener, settings.credentials.clone(), turn_away).map_err(|error| error.to_string())?;
    let stream = join(settings)?;
    let (holder, lifeline) = bounded::<()>(0);
    let holder = Mutex::new(Some(holder));
    let on_break: OnBreak = Arc::new(move |reason| {
        if holder.lock().take().is_some() {
            tracing::info!(reason, "the nodes are changing");
        }
    });
    match connect(settings, &door, stream, &on_break) {
        Ok((pipes, workers, link)) => {
            let work = || millrace_incremental::follow(Mesh { pipes, workers, lifeline }, link, runner, steward);
            if let Err(panic) = catch_unwind(AssertUnwindSafe(work))
                && !panic.is::<Abandoned>()
            {
                resume_unwind(panic);
            }
        }
        Err(failure) => on_break(&failure.to_string()),
    }
    Ok(())
}

/// Tries until node 0 has admitted it.
fn join(settings: &Settings) -> Result<TcpStream, String> {
    let mut last_reason = String::new();
    loop {
        match apply(settings) {
            Ok(stream) => return Ok(stream),
            Err(Failure::Refused(reason)) => return Err(format!("cannot join {}: {reason}", settings.addresses[0])),
            Err(Failure::Broken(error)) if error.to_string() != last_reason => {
                last_reason = error.to_string();
                tracing::info!(address = settings.addresses[0], reason = last_reason, "waiting for node 0");
            }
            Err(Failure::Broken(_)) => {}
        }
        thread::sleep(RETRY);
    }
}

fn apply(Settings { addresses, node, credentials, .. }: &Settings) -> Result<TcpStream, Failure> {
    let stream = credentials.dial(&addresses[0], &Purpose::Join { node: *node, address: addresses[*node].clone() })?;
    let others = match handshake::receive(&stream, ADMISSION_PATIENCE)? {
        Admission::Refused(reason) => return Err(Failure::Refused(reason)),
        Admission::Later(reason) => return Err(io::Error::other(reason).into()),
        Admission::IfItReaches(others) => others,
    };
    let probe = |address: &String| {
        let reached = credentials.dial(address, &Purpose::Probe);
        reached.map(drop).map_err(|failure| io::Error::other(format!("cannot reach the node at {address}: {failure}")))
    };
    thread::scope(|scope| {
        let probes: Vec<_> = others.iter().map(|address| scope.spawn(|| probe(address))).collect();
        probes.into_iter().try_for_each(|probe| probe.join().expect("a probe does not panic"))
    })?;
    handshake::send(&stream, &())?;
    Ok(stream)
}

type Pipes = Vec<Option<Arc<dyn millrace_incremental::Pipe>>>;

/// Waits for the generation to start, and connects to its nodes. Also gives the number of workers.
fn connect(
    settings: &Settings,
    door: &Door,
    stream: TcpStream,
    on_break: &OnBreak,
) -> Result<(Pipes, usize, Link), Failure> {
    let link = link(stream, Arc::default(), on_break.clone())?;
    let start = link.inbox.recv().map_err(io::Error::other)?;
    let Start { generation, earlier, nodes, workers } = wire::from_bytes(&start);
    let place = earlier.len() + 1;
    let dial = |address: &String| settings.credentials.dial(address, &Purpose::Mesh { generation, place }).map(Some);
    let mut streams = settings.addresses[..1].iter().chain(&earlier).map(dial).collect::<Result<Vec<_>, _>>()?;
    let later = door.gather(generation, place + 1..nodes).map_err(|_| io::Error::other("a node has not connected"))?;
    streams.extend([None].into_iter().chain(later.into_iter().map(Some)));

    let on_break = on_break.clone();
    let linger: OnBreak = Arc::new(move |reason| {
        thread::sleep(LINGER);
        on_break(reason);
    });
    let open = |stream: Option<_>| stream.map(|stream| pipe(stream, Arc::default(), linger.clone())).transpose();
    let pipes = streams.into_iter().map(open).collect::<io::Result<_>>()?;
    if workers != settings.workers {
        tracing::warn!(workers, own = settings.workers, "every node runs as many workers as node 0");
    }
    tracing::info!(node = settings.node, nodes, workers, "joined the cluster");
    Ok((pipes, workers, link))
}
