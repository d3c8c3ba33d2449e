//! The other nodes of a test's cluster, and the network between them.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::{binary, missing_peer};

/// An address on which a node can listen later. Where all of 127/8 is loopback, no other test takes it meanwhile.
pub fn free_address() -> String {
    let [a, b]: [u8; 2] = rand::random();
    let listener = TcpListener::bind(format!("127.77.{a}.{}:0", b | 1)).or_else(|_| TcpListener::bind("127.0.0.1:0"));
    listener.and_then(|listener| listener.local_addr()).expect("a free port").to_string()
}

/// A node other than node 0. Killed when dropped.
pub struct Node {
    command: Command,
    process: Child,
    directory: TempDir,
}

impl Node {
    /// `namespace` is one of a [`Network`].
    pub fn start(
        addresses: &[String],
        node: usize,
        file_root: Option<PathBuf>,
        flags: &[&str],
        variables: &[(&str, &str)],
        namespace: Option<&str>,
    ) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let mut command = namespace.map_or_else(|| Command::new(binary()), |namespace| inside(namespace, binary()));
        command
            .args(["serve", "--cluster", &addresses.join(","), "--node", &node.to_string()])
            .args(["--data-dir".into(), directory.path().join("data")])
            .args(flags)
            .envs(variables.iter().copied())
            .current_dir(file_root.unwrap_or_else(|| directory.path().to_owned()))
            .stdin(Stdio::null())
            .stderr(File::options().create(true).append(true).open(directory.path().join("log")).expect("a log file"));
        Self { process: command.spawn().expect("the node starts"), command, directory }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.path().join("log")).unwrap_or_default()).into_owned()
    }

    /// Whether it has ended with an error.
    pub fn has_failed(&mut self) -> bool {
        self.process.try_wait().expect("it is our child").is_some_and(|status| !status.success())
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).expect("the node is running");
    }

    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the node ends");
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().expect("the node starts");
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            crate::server::print_end("A node's", &self.log());
        }
    }
}

fn inside(namespace: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("ip");
    command.args(["netns", "exec", namespace]).arg(program);
    command
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A network namespace for each node, on one bridge. The calling thread, and all that it starts, moves into node 0's.
pub struct Network {
    /// Node 0's has no name.
    namespaces: Vec<String>,
}

impl Network {
    /// It takes root, `ip` and `nft`.
    pub fn new(nodes: usize) -> Option<Self> {
        // Building it may need the machine's own network.
        binary();
        // SAFETY: it takes a plain number, and changes only the calling thread.
        #[cfg(target_os = "linux")]
        let is_apart = unsafe { nix::libc::unshare(nix::libc::CLONE_NEWNET) } == 0;
        #[cfg(not(target_os = "linux"))]
        let is_apart = false;
        if !is_apart {
            eprintln!("Only root can make network namespaces, so a test that needs them is skipped.");
            return None;
        } else if ["ip", "nft"].iter().any(|program| Command::new(program).arg("-V").output().is_err()) {
            return missing_peer("iproute2 or nftables");
        }
        let (mut network, id) = (Self { namespaces: Vec::new() }, rand::random::<u32>());
        let ip = |arguments: &str| run(Command::new("ip").args(arguments.split(' ')));
        for step in ["link set lo up", "link add hub type bridge", "address add 10.0.0.1/24 dev hub", "link set hub up"]
        {
            ip(step);
        }
        for node in 1..nodes {
            let name = format!("millrace-test-{id}-{node}");
            ip(&format!("netns add {name}"));
            network.namespaces.push(name.clone());
            ip(&format!("link add port{node} type veth peer name wire netns {name}"));
            ip(&format!("link set port{node} master hub up"));
            ip(&format!("-n {name} address add {}/24 dev wire", Self::host(node)));
            ip(&format!("-n {name} link set wire up"));
        }
        Some(network)
    }

    fn host(node: usize) -> String {
        format!("10.0.0.{}", node + 1)
    }

    pub fn addresses(&self) -> Vec<String> {
        (0..=self.namespaces.len()).map(|node| format!("{}:6472", Self::host(node))).collect()
    }

    pub fn namespace(&self, node: usize) -> &str {
        &self.namespaces[node - 1]
    }

    /// Drops all packets between a node and some others, and lets the rest through.
    pub fn cut(&self, node: usize, others: &[usize]) {
        let mut rules = "flush ruleset; add table ip cut;".to_owned();
        for (hook, field) in [("input", "saddr"), ("output", "daddr")] {
            rules += &format!("add chain ip cut {hook} {{ type filter hook {hook} priority 0; }};");
            rules.extend(
                others.iter().map(|&other| format!("add rule ip cut {hook} ip {field} {} drop;", Self::host(other))),
            );
        }
        run(inside(self.namespace(node), "nft").arg(rules));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.namespaces.iter().for_each(|name| drop(Command::new("ip").args(["netns", "delete", name]).status()));
    }
}
