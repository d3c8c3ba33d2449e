//! `millrace demo`: a server with the DNS example in it.

use std::io::{self, Write};
use std::net::SocketAddr;

use clap::Args;
use millrace_planner::Parsed;
use millrace_planner::catalog::{Catalog, Kind, Name};
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::print::{self, Format};
use super::progress::Progress;
use super::terminal::{Terminal, open_session};
use crate::database::Database;
use crate::session;

const SCRIPT: &str = include_str!("../../../examples/dns.sql");
/// The first thing that the script creates, and so the sign that the other names are the demo's too.
const SOURCE: &str = "dns_queries";

#[derive(Args, Clone, Copy)]
#[group(skip)]
pub(super) struct Demo {
    /// How many DNS queries the generator makes up each second
    #[arg(long, env = "MILLRACE_RATE", value_name = "N", default_value = "5000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
}

impl Demo {
    /// Creates what is missing of the example. What exists stays as it is, but for the rate.
    pub fn load(self, database: &Database) -> Result<(), String> {
        let (database, (sender, loaded)) = (database.clone(), crossbeam_channel::bounded(1));
        session::spawn("demo".to_owned(), move || drop(sender.send(self.run(&database))))
            .map_err(|error| format!("error: cannot start: {error}"))?;
        let outcome = loaded.recv().unwrap_or_else(|_| Err(SqlError::internal("the demo's session panicked")));
        outcome.map_err(|error| print::report("error: cannot load the demo", &error))
    }

    pub fn announce(web: Option<SocketAddr>, has_tls: bool) {
        let line = match web {
            Some(address) => {
                format!("The dashboard is live: http{}://{address}/d/dns\n", if has_tls { "s" } else { "" })
            }
            None => "The demo is running, but its dashboard needs --http.\n".to_owned(),
        };
        io::stdout().write_all(line.as_bytes()).ok();
    }

    fn run(self, database: &Database) -> SqlResult<()> {
        let snapshot = database.snapshot();
        let find = |name: &str| snapshot.find(&Name::new("public", name));
        let exists = |statement: &Parsed| match statement.text().starts_with("CREATE DASHBOARD") {
            true => snapshot.dashboard(&Name::new("public", target(statement))).is_some(),
            false => find(target(statement)).is_some(),
        };
        let mut statements = millrace_planner::parse(SCRIPT)?;
        let is_loaded = find(SOURCE).is_some_and(|relation| match &relation.kind {
            Kind::Source(source) => source.options.get("kind").is_some_and(|kind| kind == "dns"),
            _ => false,
        });
        if !is_loaded && let Some(name) = statements.iter().find(|statement| exists(statement)).map(target) {
            return Err(SqlError::new(SqlState::DuplicateTable, format!("\"{name}\" already exists"))
                .detail("The demo needs that name, and has changed nothing.")
                .hint("Give the demo a directory of its own with --data-dir."));
        }
        statements.retain(|statement| !exists(statement));
        let set_rate = format!("ALTER SOURCE {SOURCE} SET (rows_per_second = {})", self.rate);
        // As soon as the source exists, and so before a view reads it.
        statements.insert(usize::from(!is_loaded), millrace_planner::parse(&set_rate)?.remove(0));
        let (mut session, mut terminal) = (open_session(database)?, Terminal::new(Progress::default()));
        statements.iter().try_for_each(|statement| terminal.run(&mut session, statement, Format::Table))
    }
}

/// What a statement of the script creates or fills: its first word that is not a keyword, and so not in upper case.
fn target(statement: &Parsed) -> &str {
    let mut words = statement.text().split_whitespace();
    words.find(|word| word.starts_with(|first: char| first.is_ascii_lowercase())).unwrap_or_default()
}
