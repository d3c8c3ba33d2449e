//! A node's cluster port.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};

use super::handshake::{Credentials, Failure, Purpose};
use super::{MESH_PATIENCE, spawn};

/// Each has a thread until it is in or out.
const MAX_CALLERS: usize = 512;
/// Accepting fails when the process is out of files, which takes a moment to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Door {
    /// Connections for a mesh, each with its generation and the caller's place.
    callers: Receiver<(u64, usize, TcpStream)>,
}

impl Door {
    /// `on_join` is given a node's number and address, on a thread of the caller's own.
    pub fn open(
        listener: TcpListener,
        credentials: Credentials,
        on_join: impl Fn(usize, String, TcpStream) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (sender, callers) = unbounded();
        let serve = Arc::new(move |stream: TcpStream| match credentials.admit(&stream) {
            Ok(Purpose::Join { node, address }) => on_join(node, address, stream),
            Ok(Purpose::Mesh { generation, place }) => drop(sender.send((generation, place, stream))),
            Ok(Purpose::Probe) | Err(Failure::Broken(_)) => {}
            Err(Failure::Refused(reason)) => {
                tracing::warn!(from = stream.peer_addr().ok().map(|at| at.to_string()), reason, "refused a node");
            }
        });
        spawn("cluster-door", move || {
            for stream in listener.incoming() {
                match stream {
                    Ok(_) if Arc::strong_count(&serve) > MAX_CALLERS => {}
                    Ok(stream) => {
                        let serve = serve.clone();
                        let _ = spawn("cluster-caller", move || serve(stream));
                    }
                    Err(_) => thread::sleep(ACCEPT_PAUSE),
                }
            }
        })?;
        Ok(Self { callers })
    }

    /// Waits for a connection from each of these places. Gives one that has not called in time, if it has to give up.
    pub fn gather(&self, generation: u64, places: std::ops::Range<usize>) -> Result<Vec<TcpStream>, usize> {
        let (deadline, mut streams) = (Instant::now() + MESH_PATIENCE, Vec::from_iter(places.clone().map(|_| None)));
        while let Some(missing) = streams.iter().position(Option::is_none) {
            let (its_generation, place, stream) =
                self.callers.recv_deadline(deadline).map_err(|_| places.start + missing)?;
            if its_generation == generation && places.contains(&place) {
                streams[place - places.start] = Some(stream);
            }
        }
        Ok(streams.into_iter().flatten().collect())
    }
}
