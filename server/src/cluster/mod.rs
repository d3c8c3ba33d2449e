//! Several machines. Node 0 is the whole server; the others only lend it their workers.
//!
//! The nodes of one generation are fixed, because timely's are. To change them, every node restarts in place, and
//! node 0 recovers from its checkpoint and log as it would after a crash. Only node 0 writes anything that lasts, and
//! a generation's connections end with it, so a node that was left behind can commit nothing.

mod door;
mod follower;
mod handshake;
mod leader;
mod link;
mod roster;

use std::io;
use std::thread;
use std::time::Duration;

pub use follower::follow;
pub use handshake::Credentials;
pub use leader::{Change, Cluster, NodeStatus};
pub use roster::Recollection;
use serde::{Deserialize, Serialize};

/// How long the nodes of a generation have to connect to each other.
const MESH_PATIENCE: Duration = Duration::from_secs(5);

pub struct Settings {
    /// As `HOST:PORT`, by the numbers of the nodes.
    pub addresses: Vec<String>,
    pub node: usize,
    pub credentials: Credentials,
    pub workers: usize,
}

/// The first message on a link.
#[derive(Serialize, Deserialize)]
struct Start {
    generation: u64,
    /// The addresses of the nodes that come before the receiver and after node 0. It connects to these.
    earlier: Vec<String>,
    nodes: usize,
    workers: usize,
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)
}
