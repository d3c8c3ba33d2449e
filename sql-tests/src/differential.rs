//! Runs generated scripts, and after each step compares every view with a from-scratch answer.
//!
//! `MILLRACE_FUZZ_SECONDS` says for how long, and `MILLRACE_FUZZ_SEED` which script is the first.

use std::collections::HashSet;
use std::env;
use std::time::{Duration, Instant};

use postgres::types::Type;
use postgres::{Client, Error};

use crate::generator::{Dialect, Script, Step, View, script};
use crate::{Postgres, Row, Server, Sql, describe_error};

/// A run ends early once it has this many failures to show.
const MAX_FAILURES: usize = 3;
const SHRINK_TIME: Duration = Duration::from_secs(60);

/// Fails the test with short scripts on which a view differs from its query or, given PostgreSQL,
/// on which either differs from that.
pub fn compare(workers: usize, postgres: Option<&Postgres>, first_seed: u64, seconds: u64) {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().expect("a whole number"));
    let first_seed = setting("MILLRACE_FUZZ_SEED", first_seed);
    let deadline = Instant::now() + Duration::from_secs(setting("MILLRACE_FUZZ_SECONDS", seconds));
    let server = Server::start(workers);
    let mut judge = Judge { millrace: server.connect(), server, workers, postgres: postgres.map(Postgres::connect) };
    let (mut seed, mut failures) = (first_seed, 0);
    while seed == first_seed || (Instant::now() < deadline && failures < MAX_FAILURES) {
        if let Err(failure) = judge.run(&script(seed, &HashSet::new())) {
            eprintln!("-- MILLRACE_FUZZ_SEED={seed}, {workers} workers\n{}\n", judge.shrink(seed, failure));
            failures += 1;
        }
        seed += 1;
    }
    eprintln!("ran the scripts of seeds {first_seed}..{seed} on {workers} workers");
    assert_eq!(failures, 0, "the scripts above give wrong answers");
}

struct Failure {
    /// Shrinking keeps this the same, so that it does not wander off to another fault.
    kind: String,
    detail: String,
    /// How many of the script's steps it took.
    steps: usize,
}

impl Failure {
    fn new(kind: impl Into<String>, detail: String) -> Self {
        Self { kind: kind.into(), detail, steps: 0 }
    }

    fn refused(who: &str, sql: &str, error: &Error) -> Self {
        let state = error.code().map_or("a lost connection", |state| state.code());
        Self::new(format!("{who} fails with {state}"), format!("{}\nin: {sql}", describe_error(error)))
    }
}

struct Judge {
    server: Server,
    workers: usize,
    millrace: Client,
    postgres: Option<Client>,
}

impl Judge {
    fn run(&mut self, script: &Script) -> Result<(), Failure> {
        let mut views = Vec::new();
        let mut outcome =
            script.steps.iter().zip(1..).try_for_each(|(step, steps)| {
                self.apply(step, &mut views).map_err(|failure| Failure { steps, ..failure })
            });
        if self.millrace.simple_query("ROLLBACK").is_err() {
            let log = self.server.log();
            let panic = log.lines().skip_while(|line| !line.contains("panicked")).take(2).collect::<Vec<_>>();
            outcome =
                outcome.map_err(|failure| Failure { detail: failure.detail + "\n" + &panic.join("\n"), ..failure });
            self.server = Server::start(self.workers);
            self.millrace = self.server.connect();
        }
        for client in self.postgres.iter_mut().chain([&mut self.millrace]) {
            client.run("ROLLBACK");
            for step in script.steps.iter().rev() {
                match step {
                    Step::Table { name, .. } => client.run(&format!("DROP TABLE IF EXISTS {name} CASCADE")),
                    // One that reads no table would outlive them. The two servers call it different things.
                    Step::View(View { name, .. }) => {
                        let mut drop_as = |kind| client.simple_query(&format!("DROP {kind} IF EXISTS {name} CASCADE"));
                        drop_as("MATERIALIZED VIEW").or_else(|_| drop_as("VIEW")).expect("the view is dropped");
                    }
                    Step::Statement(_) => {}
                }
            }
        }
        outcome.or_else(|failure| if is_beyond_postgres(&failure) { Ok(()) } else { Err(failure) })
    }

    fn apply<'a>(&mut self, step: &'a Step, views: &mut Vec<&'a View>) -> Result<(), Failure> {
        if let Some(postgres) = &mut self.postgres {
            rows(postgres, "PostgreSQL", &step.sql(Dialect::Postgres))?;
        }
        rows(&mut self.millrace, "the statement", &step.sql(Dialect::Millrace))?;
        match step {
            Step::Table { .. } => Ok(()),
            Step::View(view) => {
                views.push(view);
                self.compare_columns(view)?;
                self.compare_rows(view)
            }
            Step::Statement(_) => views.iter().try_for_each(|view| self.compare_rows(view)),
        }
    }

    fn compare_columns(&mut self, view: &View) -> Result<(), Failure> {
        let Some(postgres) = &mut self.postgres else { return Ok(()) };
        for sql in [&view.query, &format!("SELECT * FROM {}", view.name)] {
            let (expected, found) =
                (columns(postgres, "PostgreSQL", sql)?, columns(&mut self.millrace, "PREPARE", sql)?);
            expect_same("the columns differ from PostgreSQL's", view, &expected, &found)?;
        }
        Ok(())
    }

    fn compare_rows(&mut self, view: &View) -> Result<(), Failure> {
        let expected = self.postgres.as_mut().map(|postgres| rows(postgres, "PostgreSQL", &view.query)).transpose()?;
        let computed = rows(&mut self.millrace, "the query", &view.query)?;
        if let Some(expected) = expected {
            expect_same("the query differs from PostgreSQL's", view, &expected, &computed)?;
        }
        let kept = rows(&mut self.millrace, "reading the view", &format!("SELECT * FROM {}", view.name))?;
        expect_same("the view differs from its query", view, &computed, &kept)
    }

    /// Prunes every part without which the script still fails in the same way.
    fn shrink(&mut self, seed: u64, mut failure: Failure) -> String {
        let deadline = Instant::now() + SHRINK_TIME;
        let (mut pruned, mut needed) = (HashSet::new(), HashSet::new());
        let mut smallest = script(seed, &pruned);
        while Instant::now() < deadline
            && let Some(&part) = smallest.parts.iter().find(|part| !needed.contains(*part))
        {
            pruned.insert(part);
            let candidate = script(seed, &pruned);
            match self.run(&candidate) {
                Err(again) if again.kind == failure.kind => (smallest, failure) = (candidate, again),
                _ => {
                    pruned.remove(&part);
                    needed.insert(part);
                }
            }
        }
        let steps = smallest.steps[..failure.steps].iter().map(|step| step.sql(Dialect::Millrace) + ";\n");
        format!("{}-- {}\n-- {}", steps.collect::<String>(), failure.kind, failure.detail.replace('\n', "\n-- "))
    }
}

/// PostgreSQL cannot plan a full join whose equality it has simplified away, nor let a subquery read a
/// full join's merged column after grouping by it. Then there is no answer to compare with.
fn is_beyond_postgres(failure: &Failure) -> bool {
    failure.kind == "PostgreSQL fails with 0A000"
        || failure.kind == "PostgreSQL fails with 42803" && failure.detail.contains("subquery uses ungrouped column")
}

fn expect_same<T: PartialEq + std::fmt::Debug>(
    kind: &str,
    view: &View,
    expected: &[T],
    found: &[T],
) -> Result<(), Failure> {
    if expected == found {
        return Ok(());
    }
    let show = |items: &[T]| format!("{} {:?}", items.len(), &items[..items.len().min(12)]);
    Err(Failure::new(kind, format!("{}: expected {}\n{0}: found    {}", view.name, show(expected), show(found))))
}

fn columns(client: &mut Client, who: &str, sql: &str) -> Result<Vec<(String, Type)>, Failure> {
    let statement = client.prepare(sql).map_err(|error| Failure::refused(who, sql, &error))?;
    Ok(statement.columns().iter().map(|column| (column.name().to_string(), column.type_().clone())).collect())
}

/// Sorted, and with numbers in one form.
fn rows(client: &mut Client, who: &str, sql: &str) -> Result<Vec<Row>, Failure> {
    let mut rows = client.try_rows(sql).map_err(|error| Failure::refused(who, sql, &error))?;
    rows.iter_mut().flatten().for_each(normalize_number);
    rows.sort();
    Ok(rows)
}

/// A `numeric`'s trailing zeros belong to its column here and to its value in PostgreSQL, and
/// either of −0 and 0 may stand for both.
fn normalize_number(value: &mut String) {
    if value.contains('.') && value.parse::<f64>().is_ok() {
        value.truncate(value.trim_end_matches('0').trim_end_matches('.').len());
    }
    if value == "-0" {
        value.remove(0);
    }
}
