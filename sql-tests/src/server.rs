//! A server process on a free loopback port, with directories that last as long as it does.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use crate::{Node, Sql, binary, free_address, wait_until};

/// Killed when dropped. If a test is failing then, the end of the server's log is printed.
pub struct Server {
    process: Child,
    port: u16,
    http_port: Option<u16>,
    directory: TempDir,
    command: &'static str,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    /// From node 1 on.
    nodes: Vec<Node>,
}

impl Server {
    pub fn start(workers: usize) -> Self {
        Self::start_with(workers, &[])
    }

    /// `flags` are added to `millrace serve`, also at a restart.
    pub fn start_with(workers: usize, flags: &[&str]) -> Self {
        Self::start_in(workers, flags, &[])
    }

    /// As [`Self::start_with`], with more environment variables.
    pub fn start_in(workers: usize, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let nodes = std::env::var("MILLRACE_TEST_NODES").ok().filter(|_| !flags.contains(&"--cluster"));
        let nodes = nodes.map_or(1, |nodes| nodes.parse().expect("a number of nodes"));
        Self::start_cluster(nodes, workers, flags, variables)
    }

    /// Runs `millrace demo`, also at a restart.
    pub fn demo(flags: &[&str]) -> Self {
        Self::launch("demo", 1, 2, flags, &[])
    }

    /// As node 0 of so many, which all have its flags and see its files. A restart leaves the others running.
    pub fn start_cluster(nodes: usize, workers: usize, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::launch("serve", nodes, workers, flags, variables)
    }

    fn launch(command: &'static str, nodes: usize, workers: usize, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        fs::create_dir(directory.path().join("files")).expect("a file root");
        let addresses = Vec::from_iter((0..nodes).map(|_| free_address()));
        let follow = |node| Node::start(&addresses, node, Some(directory.path().join("files")), flags, variables, None);
        let nodes: Vec<Node> = (1..nodes).map(follow).collect();
        let mut flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
        if !nodes.is_empty() {
            flags.extend(["--cluster", &addresses.join(","), "--node", "0"].map(str::to_owned));
        }
        let variables: Vec<_> = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let process = spawn(&directory, command, workers, &flags, &variables);
        let mut server = Self { process, port: 0, http_port: None, directory, command, flags, variables, nodes };
        server.wait_until_ready();
        if !server.nodes.is_empty() && server.log().contains("going on without a node") {
            server.await_active_nodes(addresses.len());
        }
        server
    }

    pub fn node(&mut self, node: usize) -> &mut Node {
        &mut self.nodes[node - 1]
    }

    pub fn await_active_nodes(&self, nodes: usize) {
        let count =
            || self.config().connect(NoTls)?.try_rows("SELECT count(*) FROM millrace.nodes WHERE status = 'active'");
        wait_until("the nodes have joined", || count().is_ok_and(|rows| rows == [[nodes.to_string()]]));
    }

    /// For the next restart.
    pub fn set_flags(&mut self, flags: &[&str]) {
        self.flags = flags.iter().map(ToString::to_string).collect();
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn http_port(&self) -> u16 {
        self.http_port.expect("the server was started with --http")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// Also the server's working directory, so a relative path in SQL is inside it.
    pub fn file_root(&self) -> PathBuf {
        self.directory.path().join("files")
    }

    /// What the server has written to standard error, over all its restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory.path().join("log")).unwrap_or_default()).into_owned()
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.port).user("millrace").dbname("millrace");
        config
    }

    pub fn connect(&self) -> Client {
        self.config().connect(NoTls).expect("the server accepts a connection")
    }

    /// Sends SIGKILL, unless the server has already ended.
    pub fn kill(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("the server ends");
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&mut self) -> ExitStatus {
        kill(Pid::from_raw(self.process.id() as i32), Signal::SIGTERM).expect("the server is running");
        self.process.wait().expect("the server ends")
    }

    /// Kills the server if it is running, and starts it on the same directories and a new port.
    pub fn restart(&mut self, workers: usize) {
        self.kill();
        self.process = spawn(&self.directory, self.command, workers, &self.flags, &self.variables);
        self.wait_until_ready();
    }

    /// Gives what the server says before it ends with an error.
    pub fn fail_to_restart(&mut self) -> String {
        self.kill();
        let earlier = self.log().len();
        self.process = spawn(&self.directory, self.command, 1, &self.flags, &self.variables);
        wait_until("the server ends", || self.process.try_wait().unwrap().is_some_and(|status| !status.success()));
        self.log().split_off(earlier)
    }

    fn wait_until_ready(&mut self) {
        let mut output = BufReader::new(self.process.stdout.take().expect("piped output"));
        let mut ports = (&mut output).lines().map_while(Result::ok).filter_map(|line| port_in(&line));
        self.port = ports.next().expect("the server says where it listens before it ends");
        self.http_port = self.flags.iter().any(|flag| flag == "--http").then(|| ports.next()).flatten();
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            print_end("The server's", &self.log());
        }
    }
}

pub(crate) fn print_end(whose: &str, log: &str) {
    let lines: Vec<&str> = log.lines().collect();
    eprintln!("{whose} log ends:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
}

fn spawn(
    directory: &TempDir,
    command: &str,
    workers: usize,
    flags: &[String],
    variables: &[(String, String)],
) -> Child {
    let path = |name: &str| directory.path().join(name);
    Command::new(binary())
        .args([command, "--listen", "127.0.0.1:0", "--workers", &workers.to_string()])
        .args(["--data-dir".into(), path("data"), "--file-root".into(), path("files")])
        .args(flags)
        .env("MILLRACE_HTTP", "off")
        .envs(variables.iter().cloned())
        .current_dir(path("files"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::options().create(true).append(true).open(path("log")).expect("a log file"))
        .spawn()
        .expect("the server starts")
}

fn port_in(line: &str) -> Option<u16> {
    let (_, rest) = line.split_once("127.0.0.1:").or_else(|| line.split_once(" -p "))?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
