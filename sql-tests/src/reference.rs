//! A throw-away PostgreSQL, to compare answers with or to connect sources and sinks to.

use std::fs::Permissions;
use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use crate::missing_peer;
use crate::{Sql, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
/// Below the ports that the system hands out, so that one stays free while its server is down.
const PORTS: Range<u16> = 20_000..32_000;

/// Trusts whoever comes through the socket in its own directory, and is stopped when dropped.
pub struct Postgres {
    process: Option<Child>,
    programs: PathBuf,
    directory: TempDir,
    port: u16,
    settings: Vec<String>,
}

impl Postgres {
    pub const PASSWORD: &str = "s3cret-w0rd";

    /// `None` where PostgreSQL is not installed.
    pub fn start() -> Option<Self> {
        let mut server = Self::create(5432, &["--listen_addresses="]).or_else(|| missing_peer("PostgreSQL"))?;
        server.resume();
        Some(server)
    }

    /// One that also listens on a loopback port, asks for passwords there, and offers logical replication.
    pub fn start_peer() -> Option<Self> {
        let mut ports = std::iter::repeat_with(|| rand::random_range(PORTS));
        let port = ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("they never end");
        let server = Self::create(port, &["--listen_addresses=127.0.0.1", "--wal_level=logical"]);
        let mut server = server.or_else(|| missing_peer("PostgreSQL"))?;
        server.resume();
        server.connect().run(&format!("ALTER ROLE postgres PASSWORD '{}'", Self::PASSWORD));
        Some(server)
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/postgres", Self::PASSWORD, self.port)
    }

    /// Writes a file, such as a key, that only the server can read. A setting can name it by `name` alone.
    pub fn install(&self, name: &str, contents: &str) {
        let (path, owner) = (self.directory.path().join("data").join(name), self.owner());
        fs::write(&path, contents).expect("the file is written");
        fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("it is ours");
        chown(&path, owner, owner).expect("root may give a file away");
    }

    /// Ends the server without a checkpoint.
    pub fn crash(&mut self) {
        self.end(Signal::SIGQUIT);
    }

    pub fn shut_down(&mut self) {
        self.end(Signal::SIGINT);
    }

    /// Starts the server on its data and its port.
    pub fn resume(&mut self) {
        let process = (self.command("postgres").args(&self.settings).arg(format!("--port={}", self.port)))
            .args(["--fsync=off", "--jit=off", "--timezone=UTC", "-k"])
            .arg(self.directory.path())
            .stderr(Stdio::null())
            .spawn();
        self.process = Some(process.expect("postgres runs"));
        wait_until("PostgreSQL accepts connections", || self.config().connect(NoTls).is_ok());
    }

    fn create(port: u16, settings: &[&str]) -> Option<Self> {
        let (programs, directory) = (find_programs()?, TempDir::new().expect("a temporary directory"));
        let settings = settings.iter().map(ToString::to_string).collect();
        let server = Self { process: None, programs, directory, port, settings };
        chown(&server.directory, server.owner(), server.owner()).expect("root may give a directory away");
        let created = (server.command("initdb").args(["--auth-local=trust", "--auth-host=scram-sha-256"]))
            .args(["--username=postgres", "--locale=C", "--encoding=UTF8", "--no-sync"])
            .output()
            .expect("initdb runs");
        assert!(created.status.success(), "initdb failed: {}", String::from_utf8_lossy(&created.stderr));
        Some(server)
    }

    /// The user that the server runs as, unless that is the test's own.
    fn owner(&self) -> Option<u32> {
        [0, NOBODY].contains(&self.directory.path().metadata().expect("the directory").uid()).then_some(NOBODY)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        if let Some(owner) = self.owner() {
            command.uid(owner).gid(owner);
        }
        command.current_dir(&self.directory).args(["-D", "data"]).stdin(Stdio::null());
        command
    }

    fn end(&mut self, signal: Signal) {
        if let Some(mut process) = self.process.take()
            && kill(Pid::from_raw(process.id() as i32), signal).is_ok()
        {
            process.wait().expect("PostgreSQL ends");
        }
    }

    pub fn connect(&self) -> Client {
        self.config().connect(NoTls).expect("PostgreSQL accepts a connection")
    }

    fn config(&self) -> Config {
        let mut config = Config::new();
        config.host_path(self.directory.path()).port(self.port).user("postgres");
        config
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// The server's programs: on `PATH`, or the newest of Debian's.
fn find_programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<PathBuf> = versions.map(|version| version.path().join("bin")).collect();
    debian.sort();
    let has_server = |directory: &Path| ["initdb", "postgres"].iter().all(|name| directory.join(name).is_file());
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(debian.into_iter().rev()).find(|directory| has_server(directory))
}
