//! The command line.

mod demo;
mod help;
mod nodes;
mod ports;
mod print;
mod progress;
mod restart;
mod run;
mod serve;
mod signals;
mod terminal;

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::database::{Clock, Config};

const MAX_WORKERS: u16 = 256;

/// A streaming SQL server that speaks the PostgreSQL protocol. With no command, it serves.
#[derive(Parser)]
#[command(name = "millrace", version, args_conflicts_with_subcommands = true, after_help = help::PROGRAM)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: ServeArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    #[command(after_help = help::SERVE)]
    Serve(ServeArgs),
    /// Run the server with an example in it: made-up DNS traffic on a live dashboard
    #[command(after_help = help::DEMO)]
    Demo {
        #[command(flatten)]
        demo: demo::Demo,
        #[command(flatten)]
        serve: ServeArgs,
    },
    /// Run a script on a throw-away server and print its results
    #[command(after_help = help::RUN)]
    Run(RunArgs),
    /// Print a script with which a shell completes commands and flags
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct ServeArgs {
    /// Where the data is kept; one server at a time can use it
    #[arg(long, env = "MILLRACE_DATA_DIR", value_name = "DIR", default_value = "./millrace-data")]
    data_dir: PathBuf,
    #[command(flatten)]
    ports: ports::PortArgs,
    /// How soon after a change a checkpoint follows, such as 10s or 200ms; a restart replays what came since
    #[arg(long, env = "MILLRACE_CHECKPOINT_INTERVAL", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = humantime::parse_duration)]
    checkpoint_interval: Duration,
    /// A savepoint to copy into the data directory, which must be empty
    #[arg(long, env = "MILLRACE_RESTORE", value_name = "PATH", value_parser = existing_folder)]
    restore: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    nodes: nodes::NodeArgs,
}

#[derive(Args)]
struct RunArgs {
    /// The script, or `-` for standard input
    #[arg(value_name = "FILE.sql")]
    script: PathBuf,
    /// How results are printed
    #[arg(long, env = "MILLRACE_FORMAT", value_enum, default_value = "table")]
    format: print::Format,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(Args)]
struct EngineArgs {
    /// Threads that maintain views [default: the number of cores]
    #[arg(long, env = "MILLRACE_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_WORKERS)))]
    workers: Option<u16>,
    /// A folder that paths in SQL may reach; repeat it, or separate folders with `:`
    #[arg(long, env = "MILLRACE_FILE_ROOT", value_name = "DIR", default_value = ".", value_delimiter = ':')]
    #[arg(value_parser = existing_folder)]
    file_root: Vec<PathBuf>,
    /// Move state and rows to disk to stay within this much memory, such as 512MB or 8GB [default: no limit]
    #[arg(long, env = "MILLRACE_MEMORY_LIMIT", value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,
    /// What now() and the timers of views read
    #[arg(long, env = "MILLRACE_CLOCK", value_enum, default_value = "system")]
    clock: Clock,
}

impl EngineArgs {
    /// Takes no checkpoints of its own accord.
    fn config(self, data_dir: PathBuf) -> Config {
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_WORKERS.into());
        Config {
            data_dir,
            workers: self.workers.map_or_else(cores, usize::from),
            file_roots: self.file_root,
            clock: self.clock,
            checkpoint_interval: Duration::MAX,
            checkpoint_store: None,
            restore: None,
            memory_limit: self.memory_limit,
        }
    }
}

/// Runs the program with the arguments of this process.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(args) => {
            start_logging("info");
            serve::serve(args, None)
        }
        Command::Demo { serve, .. } if serve.engine.clock == Clock::Manual => {
            Err("error: the demo runs in real time\nhint: Leave out --clock manual.".to_owned())
        }
        Command::Demo { demo, serve } => {
            start_logging("info");
            serve::serve(serve, Some(demo))
        }
        Command::Run(args) => {
            start_logging("error");
            run::run(args)
        }
        Command::Completions { shell } => help::print_completions(shell, Cli::command()),
    };
    outcome.map_or_else(
        |message| {
            eprintln!("{message}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn start_logging(default_level: &str) {
    let filter = EnvFilter::try_from_env("MILLRACE_LOG").unwrap_or_else(|_| EnvFilter::new(default_level));
    let colours = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(colours).init();
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = millrace_planner::parse_size(text).and_then(|bytes| usize::try_from(bytes).ok());
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| "expected a whole number of kB, MB, GB or TB, such as 512MB".into())
}

fn existing_folder(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    if path.is_dir() { Ok(path) } else { Err("not a folder".into()) }
}
