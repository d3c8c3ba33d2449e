//! Node 0: it admits the others, starts a generation with those that have come, and says when that is over.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use millrace_connectors::machine_clock;
use millrace_incremental::{Engine, KEY_GROUPS, Link, Mesh, wire};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::door::Door;
use super::handshake::{self, PATIENCE};
use super::link::{OnBreak, Traffic, link, pipe};
use super::roster::{Acquaintance, Recollection};
use super::{Settings, Start};

/// How long a generation waits for the nodes that it expects.
const GATHERING: Duration = Duration::from_secs(5);
/// A first start also waits this long for nodes that its list does not have, but that are calling.
const FIRST_CALL: Duration = Duration::from_millis(250);

/// The answer to a node that wants to join.
#[derive(Serialize, Deserialize)]
pub(super) enum Admission {
    Refused(String),
    Later(String),
    /// The other nodes. It would end every generation that it was part of, if it could not connect to one.
    IfItReaches(Vec<String>),
}

/// Why a generation is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// It can go on until a checkpoint has been taken.
    Joined,
    Lost,
}

/// A row of `millrace.nodes`. The bytes are those between the node and node 0, or between node 0 and all.
#[derive(Default)]
pub struct NodeStatus {
    pub node: usize,
    pub address: Option<String>,
    pub is_active: bool,
    pub workers: usize,
    pub key_groups: usize,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub last_heard: Option<i64>,
}

impl NodeStatus {
    pub fn alone(workers: usize) -> Self {
        Self { is_active: true, workers, key_groups: KEY_GROUPS, last_heard: Some(machine_clock()), ..Self::default() }
    }
}

struct Visitor {
    node: usize,
    traffic: Arc<Traffic>,
}

#[derive(Default)]
struct State {
    known: Recollection,
    /// Admitted, and in no generation yet.
    waiting: Vec<(Visitor, Link)>,
    /// The others of this generation, once it has started, in the order of their admission.
    active: Option<Vec<Visitor>>,
    /// Dropping it unwinds whoever waits for the workers.
    lifeline: Option<Sender<()>>,
}

pub struct Cluster {
    address: String,
    workers: usize,
    state: Mutex<State>,
    has_come: Condvar,
    /// Held while a node is being admitted, so that it is checked against all that came before it.
    admission: Mutex<()>,
    change: watch::Sender<Option<Change>>,
}

impl Cluster {
    /// Gives no engine if a node was lost while the generation started.
    pub fn start(
        settings: &Settings,
        listener: TcpListener,
        known: Option<Recollection>,
    ) -> io::Result<(Arc<Self>, Option<Engine>)> {
        let started = Instant::now();
        let listed = (1..).zip(&settings.addresses[1..]).map(|(node, at)| (node, Acquaintance::expected_at(at)));
        let (is_first, known) = (known.is_none(), known.unwrap_or_else(|| Recollection(listed.collect())));
        let cluster = Arc::new(Self {
            address: settings.addresses[0].clone(),
            workers: settings.workers,
            state: Mutex::new(State { known, ..State::default() }),
            has_come: Condvar::new(),
            admission: Mutex::new(()),
            change: watch::Sender::new(None),
        });
        let this = cluster.clone();
        let door = Door::open(listener, settings.credentials.clone(), move |node, address, stream| {
            if let Err(error) = this.admit(node, address, stream) {
                tracing::debug!(node, %error, "a node has not joined");
            }
        })?;
        if is_first {
            std::thread::sleep(FIRST_CALL);
        }
        let engine = cluster.start_generation(&door, started + GATHERING)?;
        Ok((cluster, engine))
    }

    fn start_generation(self: &Arc<Self>, door: &Door, deadline: Instant) -> io::Result<Option<Engine>> {
        let mut state = self.state.lock();
        let is_missing = |state: &mut State| {
            let has_come = |node: &usize| state.waiting.iter().any(|(visitor, _)| visitor.node == *node);
            state.known.0.iter().any(|(node, known)| known.is_expected && !has_come(node))
        };
        self.has_come.wait_while_until(&mut state, is_missing, deadline);
        let (visitors, links): (Vec<Visitor>, Vec<Link>) = state.waiting.drain(..).unzip();
        for (node, known) in &mut state.known.0 {
            known.is_expected = visitors.iter().any(|visitor| visitor.node == *node);
            if !known.is_expected {
                tracing::warn!(node, address = known.address, "going on without a node");
            }
        }
        let addresses: Vec<_> = visitors.iter().map(|visitor| state.known.0[&visitor.node].address.clone()).collect();
        let members: Vec<_> = visitors.iter().map(|visitor| (visitor.node, visitor.traffic.clone())).collect();
        let (holder, lifeline) = bounded(0);
        (state.active, state.lifeline) = (Some(visitors), Some(holder));
        drop(state);
        if links.is_empty() {
            return Ok(Some(Engine::start(self.workers)));
        }

        let (generation, nodes, workers) = (rand::random(), links.len() + 1, self.workers);
        for (earlier, link) in links.iter().enumerate() {
            let start = Start { generation, earlier: addresses[..earlier].to_vec(), nodes, workers };
            let _ = link.outbox.send(wire::to_bytes(&start));
        }
        let streams = match door.gather(generation, 1..nodes) {
            Ok(streams) => streams,
            Err(place) => {
                self.on_break(&members[place - 1].1)("it has not connected its workers");
                return Ok(None);
            }
        };
        let mut pipes = vec![None];
        for (stream, (_, traffic)) in streams.into_iter().zip(&members) {
            pipes.push(Some(pipe(stream, traffic.clone(), self.on_break(traffic))?));
        }
        tracing::info!(nodes, workers, "the cluster has formed");
        Ok(Some(Engine::lead(Mesh { pipes, workers, lifeline }, links)))
    }

    fn admit(self: &Arc<Self>, node: usize, address: String, stream: TcpStream) -> io::Result<()> {
        let _turn = self.admission.lock();
        let admission = self.judge(node, &address);
        handshake::send(&stream, &admission)?;
        if !matches!(admission, Admission::IfItReaches(_)) {
            return Ok(());
        }
        handshake::receive::<()>(&stream, 2 * PATIENCE)?;
        // If the link breaks at once, its visitor is listed by then.
        let (mut state, traffic) = (self.state.lock(), Arc::<Traffic>::default());
        let link = link(stream, traffic.clone(), self.on_break(&traffic))?;
        tracing::info!(node, address, "a node has come");
        let known = state.known.0.entry(node).or_default();
        (known.address, known.is_expected) = (address, true);
        state.waiting.push((Visitor { node, traffic }, link));
        self.has_come.notify_all();
        if state.active.is_some() {
            self.announce(Change::Joined);
        }
        Ok(())
    }

    fn judge(&self, node: usize, address: &str) -> Admission {
        let state = self.state.lock();
        let present = || state.active.iter().flatten().chain(state.waiting.iter().map(|(visitor, _)| visitor));
        match state.known.0.get(&node) {
            _ if self.change.borrow().is_some_and(|change| change == Change::Lost) => {
                Admission::Later("node 0 is restarting".to_owned())
            }
            // If that is this node's last process, its link will soon be found dead.
            Some(known) if present().any(|visitor| visitor.node == node) => {
                Admission::Later(format!("there is a node {node} already, at {}", known.address))
            }
            _ if present().any(|visitor| state.known.0[&visitor.node].address == address) => {
                Admission::Later(format!("another node has the address {address}"))
            }
            Some(known) if known.is_resting_at(machine_clock()) => {
                Admission::Later("this node has been lost several times, and has to wait".to_owned())
            }
            _ => {
                Admission::IfItReaches(present().map(|visitor| state.known.0[&visitor.node].address.clone()).collect())
            }
        }
    }

    /// A visitor is known by its traffic, since its node may have come again since.
    fn on_break(self: &Arc<Self>, traffic: &Arc<Traffic>) -> OnBreak {
        let (this, traffic) = (self.clone(), traffic.clone());
        Arc::new(move |reason| {
            let state = &mut *this.state.lock();
            let is_it = |visitor: &Visitor| Arc::ptr_eq(&visitor.traffic, &traffic);
            state.waiting.retain(|(visitor, _)| !is_it(visitor));
            // The others leave because the first has.
            if let Some(&Visitor { node, .. }) = state.active.iter().flatten().find(|visitor| is_it(visitor))
                && state.lifeline.is_some()
            {
                tracing::warn!(node, reason, "a node is lost");
                let known = state.known.0.entry(node).or_default();
                known.lose();
                known.last_heard = Some(traffic.last_heard.load(Ordering::Relaxed)).filter(|&heard| heard > 0);
                this.announce(Change::Lost);
                state.lifeline = None;
            }
        })
    }

    fn announce(&self, change: Change) {
        self.change.send_modify(|last| *last = Some(change).max(*last));
    }

    /// Waits for a change that is at least so grave.
    pub async fn changed(&self, least: Change) -> Change {
        let mut changes = self.change.subscribe();
        let change = *changes.wait_for(|change| *change >= Some(least)).await.expect("the sender is held here");
        change.expect("it is greater than none")
    }

    /// For the next generation.
    pub fn recollection(&self) -> Recollection {
        self.state.lock().known.clone()
    }

    pub fn nodes(&self) -> Vec<NodeStatus> {
        let state = self.state.lock();
        let (active, workers) = (state.active.as_deref().unwrap_or_default(), self.workers);
        let key_groups =
            |place| (0..KEY_GROUPS).filter(|group| group * (active.len() + 1) / KEY_GROUPS == place).count();
        let describe = |(&node, known): (&usize, &Acquaintance)| {
            let (address, last_heard) = (Some(known.address.clone()), known.last_heard);
            let Some((Visitor { traffic, .. }, place)) = active.iter().zip(1..).find(|(it, _)| it.node == node) else {
                return NodeStatus { node, address, last_heard, ..NodeStatus::default() };
            };
            NodeStatus {
                node,
                address,
                is_active: true,
                workers,
                key_groups: key_groups(place),
                sent_bytes: traffic.received.load(Ordering::Relaxed),
                received_bytes: traffic.sent.load(Ordering::Relaxed),
                last_heard: Some(traffic.last_heard.load(Ordering::Relaxed)),
            }
        };
        let others: Vec<_> = state.known.0.iter().map(describe).collect();
        let own = NodeStatus {
            address: Some(self.address.clone()),
            key_groups: key_groups(0),
            sent_bytes: others.iter().map(|other| other.received_bytes).sum(),
            received_bytes: others.iter().map(|other| other.sent_bytes).sum(),
            ..NodeStatus::alone(workers)
        };
        [own].into_iter().chain(others).collect()
    }
}
