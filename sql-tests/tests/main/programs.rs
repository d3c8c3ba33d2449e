//! Functions, process functions and patterns: their examples, their plans, and what a crash leaves of them.

use std::process::Command;

use millrace_sql_tests::{Server, Sql, binary};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

const FRAUD: &str = include_str!("../../../examples/fraud.sql");
const SILENT_DEVICES: &str = include_str!("../../../examples/silent_devices.sql");

fn run_example(script: &str) -> String {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("example.sql"), script).unwrap();
    let mut command = Command::new(binary());
    let output = command.args(["run", "example.sql", "--format", "csv"]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_fraud_example_finds_the_tested_card() {
    assert_eq!(run_example(FRAUD), "card,probes,merchants,amount,ts\n****1111,3,2,899.00,2024-03-01 09:04:00\n");
}

#[test]
fn the_example_of_silent_devices_reports_each_silence() {
    let expected = [
        "device,status,at",
        "valve,silent,2024-03-01 12:01:10",
        "meter,silent,2024-03-01 12:01:20",
        "valve,back,2024-03-01 12:02:00",
    ];
    assert_eq!(run_example(SILENT_DEVICES).lines().collect::<Vec<_>>(), expected);
}

#[test]
fn explain_shows_programs_and_their_state() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(&[FRAUD, SILENT_DEVICES].concat());
    let query = "SELECT * FROM payments MATCH_RECOGNIZE (PARTITION BY card ORDER BY ts MEASURES sum(a.amount) AS total
                 PATTERN ((a | b)+? c{2,}) WITHIN INTERVAL '1 hour' DEFINE c AS amount > PREV(amount)),
                 silences(TABLE heartbeats PARTITION BY device ORDER BY ts, 30)";
    let plan = client.lines(&format!("EXPLAIN {query}")).join("\n");
    for part in ["Match ((a | b)+? c{2,}) within ", "until WITHIN ends them per", "Process silences(30) by", "timers"] {
        assert!(plan.contains(part), "{part} is not in\n{plan}");
    }
}

/// Each kill loses the state since the last checkpoint, which the log then replays on other workers.
#[test]
fn views_of_programs_equal_their_queries_after_crashes() {
    const QUERIES: [&str; 2] = [
        "SELECT * FROM runs(TABLE ticks PARTITION BY k ORDER BY ts)",
        "SELECT * FROM ticks MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES a.ts AS ts, array_agg(b.n) AS rises
         AFTER MATCH SKIP TO LAST b PATTERN (a b+) WITHIN INTERVAL '9 s' DEFINE b AS doubled(n) > doubled(PREV(n)))",
    ];
    let (mut server, mut random) = (Server::start(2), StdRng::seed_from_u64(1));
    let mut client = server.connect();
    client.run(
        "CREATE TABLE ticks (k int, n int, ts timestamp, WATERMARK FOR ts);
         CREATE FUNCTION doubled(n int) RETURNS int LANGUAGE javascript AS 'return 2 * n';
         CREATE FUNCTION runs(TABLE ticks) RETURNS TABLE (seen int[], ended timestamp) LANGUAGE javascript AS $$
           function onRow(row, ctx) { (ctx.state.seen ??= []).push(row.n); ctx.setTimer('end', new Date(+row.ts + 3000)) }
           function onTimer(name, ctx) { ctx.emit([ctx.state.seen, ctx.time]); ctx.clear() }
         $$",
    );
    for (index, query) in QUERIES.iter().enumerate() {
        client.run(&format!("CREATE MATERIALIZED VIEW v{index} AS {query}"));
    }
    let time = |second: u32| format!("timestamp '2024-01-01' + interval '{second} s'");
    for round in 0..9 {
        let row = |_| {
            let [key, value, second] = [8, 10, 20].map(|bound| random.random_range(0..bound));
            format!("({key}, {value}, {})", time(10 * round + second))
        };
        client.run(&format!("INSERT INTO ticks VALUES {}", (0..30).map(row).collect::<Vec<_>>().join(", ")));
        client.run(&format!("ALTER TABLE ticks ADVANCE WATERMARK TO {}", time(10 * round + 10)));
        match round % 3 {
            1 => client.run("CHECKPOINT"),
            2 => {
                server.restart(1 + round as usize / 3);
                client = server.connect();
            }
            _ => {}
        }
    }
    client.run("ALTER TABLE ticks ADVANCE WATERMARK TO '2024-01-02'");
    for (index, query) in QUERIES.iter().enumerate() {
        let expected = client.lines(&format!("{query} ORDER BY 1, 2, 3"));
        assert!(expected.len() > 20);
        assert_eq!(client.lines(&format!("SELECT * FROM v{index} ORDER BY 1, 2, 3")), expected);
    }
}
