//! Loses power before and after every step that writes, checkpoints, compacts or commits a sink, and recovers from
//! each loss.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use millrace_incremental::{Changes, Epoch};
use millrace_planner::statement::Statement;
use millrace_scalar::{Datum, Env, SqlResult, SqlState};
use millrace_storage::disk::{Disk, FakeDisk, Faults};
use tempfile::TempDir;

use super::{Clock, Config, Context, Coordinator, Database, Interrupt, Isolation, write};

const SETUP: [&str; 4] = [
    "CREATE TABLE t (id int PRIMARY KEY, k int, n int)",
    "CREATE MATERIALIZED VIEW v AS SELECT k, max(n) AS top FROM t GROUP BY k",
    "CREATE SINK out FROM v WITH (connector = 'file', path = 'out', format = 'csv', header = false, roll_interval = '1 day')",
    "WAIT FOR out",
];
const REPLACEMENT: &str =
    "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k, max(n) AS top FROM t WHERE id > 3 GROUP BY k";
const STEPS: [&str; 13] = [
    "INSERT INTO t SELECT n, n % 3, n FROM generate_series(1, 9) AS n",
    "CHECKPOINT",
    "UPDATE t SET n = n + 10 WHERE id < 5",
    "WAIT FOR out",
    "DELETE FROM t WHERE id IN (4, 9)",
    "CHECKPOINT",
    REPLACEMENT,
    "ALTER TABLE t ADD COLUMN note text DEFAULT 'old'",
    "UPDATE t SET k = k + 1",
    "WAIT FOR out",
    "CHECKPOINT",
    "INSERT INTO t VALUES (10, 0, 0)",
    "INSERT INTO t VALUES (11, 1, 50)",
];
const CONTENTS: &str = "SELECT id::bigint, k::bigint, n FROM t UNION ALL SELECT NULL, k, top FROM v
                        UNION ALL SELECT _epoch, _diff, top FROM changes('v', 0)";

struct Instance {
    database: Database,
    _directory: TempDir,
}

impl Instance {
    fn open(disk: &FakeDisk, workers: usize) -> SqlResult<Self> {
        let directory = TempDir::new().unwrap();
        let config = Config {
            data_dir: directory.path().join("data"),
            workers,
            file_roots: vec![directory.path().to_owned()],
            clock: Clock::Manual,
            checkpoint_interval: Duration::MAX,
            checkpoint_store: None,
            restore: None,
            memory_limit: None,
        };
        let database =
            Coordinator::start(config, millrace_incremental::Engine::start(workers), Some(Arc::new(disk.clone())))?;
        database.adjust_sinks().map(|()| Self { database, _directory: directory })
    }

    fn epoch(&self) -> Epoch {
        self.database.snapshot().epoch
    }

    /// Gives a query's rows, sorted.
    fn run(&self, sql: &str) -> SqlResult<Vec<String>> {
        let context = Context::new(Env::default(), Interrupt::default());
        let mut transaction = self.database.begin(Isolation::ReadCommitted);
        let planner = millrace_planner::Context {
            catalog: &*transaction.snapshot(),
            search_path: &["public".to_owned()],
            env: &context.env,
            access: &Default::default(),
            role: millrace_planner::access::RoleId::ADMIN,
            user: "millrace",
            session_user: "millrace",
            database: "millrace",
            epoch: self.epoch(),
            backend_pid: 1,
            setting: &|_| None,
        };
        let mut batches = Vec::new();
        match millrace_planner::plan(&millrace_planner::parse(sql)?[0], &planner, &[])? {
            Statement::Query(query) => {
                batches = transaction.query(&query.plan, &[], &context)?.collect::<SqlResult<_>>()?
            }
            Statement::Insert(insert) => _ = write::insert(&mut transaction, &insert, &context)?,
            Statement::Update(update) => _ = write::update(&mut transaction, &update, &context)?,
            Statement::Delete(delete) => _ = write::delete(&mut transaction, &delete, &context)?,
            Statement::WaitFor(sink) => self.database.wait_for(sink, &context)?,
            Statement::Checkpoint => self.database.checkpoint(&context)?,
            definition => _ = transaction.define(definition, &context)?,
        }
        transaction.commit(&context)?;
        let mut rows: Vec<String> = batches.iter().flat_map(Changes::to_rows).map(|row| format!("{row:?}")).collect();
        rows.sort();
        Ok(rows)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.database.shutdown();
    }
}

/// The records in the sink's finished files, sorted.
fn delivered(disk: &FakeDisk) -> Vec<String> {
    let mut lines = Vec::new();
    for name in disk.list().unwrap().iter().filter(|name| name.ends_with(".csv")) {
        let file = disk.open(name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read_at(&mut bytes, 0).unwrap();
        lines.extend(String::from_utf8_lossy(&bytes).lines().map(|line| format!("{:?}", ([Datum::text(line)], 1))));
    }
    lines.sort();
    lines
}

/// Says what is wrong after a loss of power that does harm.
fn simulate(seed: u64, skipped_syncs: Option<&'static str>) -> Result<(), String> {
    let (disk, acknowledged) = (FakeDisk::default(), Arc::new(AtomicU64::new(0)));
    let instance = Instance::open(&disk, 2).unwrap();
    SETUP.iter().for_each(|sql| drop(instance.run(sql).unwrap()));
    let mut expected = BTreeMap::from([(instance.epoch(), Vec::new())]);
    acknowledged.store(instance.epoch(), Ordering::SeqCst);
    let ((sender, crashes), promised) = (crossbeam_channel::unbounded(), acknowledged.clone());
    disk.set_faults(Faults { skipped_syncs, ..Faults::default() });
    disk.observe_crashes(seed, move |left| sender.send((left, promised.load(Ordering::SeqCst))).unwrap());
    let mut replaced = Epoch::MAX;
    for sql in STEPS {
        instance.run(sql).unwrap();
        replaced = if sql == REPLACEMENT { instance.epoch() } else { replaced };
        acknowledged.store(instance.epoch(), Ordering::SeqCst);
        expected.insert(instance.epoch(), instance.run(CONTENTS).unwrap());
    }
    drop(instance);

    // The last first, since a missing sync has had the most time to do harm there.
    for (step, (left, promised)) in Vec::from_iter(crashes.try_iter()).into_iter().enumerate().rev() {
        let check = || {
            let recovered = Instance::open(&left, 1 + step % 3)?;
            let is_intact = recovered.epoch() >= promised && recovered.run(CONTENTS)? == expected[&recovered.epoch()];
            let least_id = if recovered.epoch() < replaced { 0 } else { 3 };
            // Finding the runners-up takes the view's state.
            recovered.run("DELETE FROM t WHERE n IN (SELECT top FROM v)")?;
            recovered.run("WAIT FOR out")?;
            let recomputed = recovered.run(&format!("SELECT k, max(n) FROM t WHERE id > {least_id} GROUP BY k"))?;
            let changes = recovered.run("SELECT concat_ws(',', _epoch, _diff, k, top) FROM changes('v', 0)")?;
            SqlResult::Ok(is_intact && recovered.run("TABLE v")? == recomputed && delivered(&left) == changes)
        };
        match check() {
            Ok(true) => {}
            outcome => return Err(format!("seed {seed}, step {step}: {outcome:?}")),
        }
    }
    Ok(())
}

#[test]
fn no_loss_of_power_loses_what_was_acknowledged() {
    simulate(0, None).unwrap();
}

#[test]
fn the_simulation_notices_each_missing_sync() {
    for skipped in [".log", ".run", "manifest.new", "/", "history-16385-4", ".millrace-4", "-marker"] {
        assert!((0..4).any(|seed| simulate(seed, Some(skipped)).is_err()), "syncs of {skipped} seem needless");
    }
}

#[test]
fn a_full_disk_fails_writes_and_checkpoints_until_there_is_room() {
    let disk = FakeDisk::default();
    let instance = Instance::open(&disk, 1).unwrap();
    SETUP.iter().chain(&STEPS[..3]).for_each(|sql| drop(instance.run(sql).unwrap()));
    let before = instance.run(CONTENTS).unwrap();
    disk.set_faults(Faults { capacity: Some(0), ..Faults::default() });
    for sql in ["DELETE FROM t", "DROP MATERIALIZED VIEW v CASCADE", REPLACEMENT, "CHECKPOINT"] {
        assert_eq!(instance.run(sql).unwrap_err().state, SqlState::DiskFull, "{sql}");
    }
    assert_eq!(instance.run(CONTENTS).unwrap(), before);
    disk.set_faults(Faults::default());
    STEPS[3..].iter().for_each(|sql| drop(instance.run(sql).unwrap()));
    let after = instance.run(CONTENTS).unwrap();
    drop(instance);
    assert_eq!(Instance::open(&disk, 2).unwrap().run(CONTENTS).unwrap(), after);
}

/// The test runs itself as the process that is to stop.
#[test]
fn a_failed_sync_stops_the_server() {
    const STATEMENT: &str = "MILLRACE_DOOMED_STATEMENT";
    if let Ok(sql) = std::env::var(STATEMENT) {
        let disk = FakeDisk::default();
        let instance = Instance::open(&disk, 1).unwrap();
        SETUP.iter().chain(&STEPS[..1]).for_each(|sql| drop(instance.run(sql).unwrap()));
        disk.set_faults(Faults {
            failing_syncs: Some(if sql == "CHECKPOINT" { ".run" } else { ".log" }),
            ..Faults::default()
        });
        return drop(instance.run(&sql));
    }
    for sql in ["DELETE FROM t", "CHECKPOINT"] {
        let mut test = Command::new(std::env::current_exe().unwrap());
        let output = test.arg("a_failed_sync_stops_the_server").env(STATEMENT, sql).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{sql}");
    }
}
