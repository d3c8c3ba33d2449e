//! A throw-away PostgreSQL, to compare answers with.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use crate::wait_until;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// Listens only on a socket in its own directory, and is stopped when dropped.
pub struct Postgres {
    process: Child,
    directory: TempDir,
}

impl Postgres {
    /// `None` where PostgreSQL is not installed.
    pub fn start() -> Option<Self> {
        let programs = find_programs()?;
        let directory = TempDir::new().expect("a temporary directory");
        let is_root = directory.path().metadata().expect("the directory").uid() == 0;
        if is_root {
            chown(&directory, Some(NOBODY), Some(NOBODY)).expect("root may give a directory away");
        }
        let command = |program: &str| {
            let mut command = Command::new(programs.join(program));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(&directory).args(["-D", "data"]).stdin(Stdio::null());
            command
        };
        let created = command("initdb")
            .args(["--username=postgres", "--auth=trust", "--locale=C", "--encoding=UTF8", "--no-sync"])
            .output()
            .expect("initdb runs");
        assert!(created.status.success(), "initdb failed: {}", String::from_utf8_lossy(&created.stderr));
        let process = command("postgres")
            .args(["--listen_addresses=", "--port=5432", "--fsync=off", "--jit=off", "--timezone=UTC", "-k"])
            .arg(directory.path())
            .stderr(Stdio::null())
            .spawn()
            .expect("postgres runs");
        let server = Self { process, directory };
        wait_until("PostgreSQL accepts connections", || server.config().connect(NoTls).is_ok());
        Some(server)
    }

    pub fn connect(&self) -> Client {
        self.config().connect(NoTls).expect("PostgreSQL accepts a connection")
    }

    fn config(&self) -> Config {
        let mut config = Config::new();
        config.host_path(self.directory.path()).port(5432).user("postgres");
        config
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if kill(Pid::from_raw(self.process.id() as i32), Signal::SIGQUIT).is_ok() {
            self.process.wait().expect("PostgreSQL ends");
        }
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
