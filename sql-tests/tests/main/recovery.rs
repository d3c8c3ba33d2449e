//! What a restart brings back, and what refuses one.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use millrace_sql_tests::{Server, Sql, binary, wait_until};
use postgres::Client;
use postgres::error::SqlState;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const VIEWS: [(&str, &str); 3] = [
    ("money", "SELECT sum(balance) FROM accounts"),
    (
        "paid",
        "SELECT a.id, count(t.id) AS times, sum(t.amount) FROM accounts a LEFT JOIN transfers t ON t.payer = a.id GROUP BY a.id",
    ),
    ("busiest", "SELECT id, times FROM paid ORDER BY times DESC, id LIMIT 2"),
];

fn epoch(client: &mut Client) -> u64 {
    client.lines("SELECT current_epoch()")[0].parse().unwrap()
}

/// Gives the ids of the transfers that were acknowledged before the server went away.
fn transfer_until_killed(mut client: Client, first_id: u64, count: &AtomicUsize) -> Vec<u64> {
    let (mut random, mut acknowledged) = (StdRng::seed_from_u64(first_id), Vec::new());
    for id in first_id.. {
        let (payer, payee, amount) = (random.random_range(0..8), random.random_range(0..8), random.random_range(1..9));
        let result = client.try_rows(&format!(
            "BEGIN; UPDATE accounts SET balance = balance - {amount} WHERE id = {payer};
             UPDATE accounts SET balance = balance + {amount} WHERE id = {payee};
             INSERT INTO transfers VALUES ({id}, {payer}, {payee}, {amount}); COMMIT"
        ));
        match result.as_ref().map_err(|error| error.code()) {
            Ok(_) => {
                acknowledged.push(id);
                count.fetch_add(1, Ordering::Relaxed);
            }
            Err(Some(&SqlState::T_R_SERIALIZATION_FAILURE)) => drop(client.try_rows("ROLLBACK")),
            Err(Some(code)) => panic!("{code:?}"),
            Err(None) => break,
        }
    }
    acknowledged
}

#[test]
fn acknowledged_transfers_and_their_views_survive_sigkill() {
    let mut server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE TABLE accounts (id int PRIMARY KEY, balance int)");
    client.run("CREATE TABLE transfers (id bigint PRIMARY KEY, payer int, payee int, amount int)");
    client.run("INSERT INTO accounts SELECT n, 100 FROM generate_series(0, 7) AS n");
    for (name, query) in VIEWS {
        client.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
    }
    let mut acknowledged = Vec::new();
    for (round, workers) in (0..).zip([1, 4, 3]) {
        let (count, mut last_epoch) = (&AtomicUsize::new(0), 0);
        thread::scope(|scope| {
            let writers = [1, 2, 3, 4].map(|writer| {
                let client = server.connect();
                scope.spawn(move || transfer_until_killed(client, (round * 4 + writer) * 1_000_000, count))
            });
            // Judged after the kill, which alone ends the writers.
            let mut reads = Vec::new();
            wait_until("the writers have been busy", || {
                reads.extend(client.lines("SELECT * FROM money UNION ALL SELECT sum(balance) FROM accounts"));
                last_epoch = epoch(&mut client);
                count.load(Ordering::Relaxed) >= 40 || writers.iter().any(|writer| writer.is_finished())
            });
            server.kill();
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
            assert!(reads.iter().all(|money| money == "800"), "{reads:?}");
        });

        server.restart(workers);
        client = server.connect();
        assert!(epoch(&mut client) >= last_epoch);
        let stored = client.lines("SELECT id FROM transfers");
        assert!(acknowledged.iter().all(|id| stored.contains(&id.to_string())));
        let unexplained = "SELECT id FROM accounts a WHERE balance <> 100
            + (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payee = a.id)
            - (SELECT coalesce(sum(amount), 0) FROM transfers WHERE payer = a.id)";
        assert_eq!(client.lines(unexplained), [""; 0]);
        for (name, query) in VIEWS {
            let recomputed = client.lines(&format!("SELECT * FROM ({query}) AS q ORDER BY 1"));
            assert_eq!(client.lines(&format!("SELECT * FROM {name} ORDER BY 1")), recomputed, "{name}");
        }
    }
}

#[test]
fn definitions_counters_watermarks_and_errors_come_back() {
    let mut server = Server::start(1);
    server.connect().run(
        "CREATE SCHEMA s;
         CREATE TABLE s.t (id serial PRIMARY KEY, n int, ts timestamp, WATERMARK FOR ts AS ts);
         CREATE UNIQUE INDEX ON s.t (n);
         CREATE MATERIALIZED VIEW ratios AS SELECT 6 / n FROM s.t;
         CREATE TABLE gone AS SELECT 1 AS n; DROP TABLE gone; CREATE TABLE gone AS SELECT 'x' AS n;
         INSERT INTO s.t (n, ts) VALUES (0, '2024-01-02'), (2, '2024-01-03'), (3, '2024-01-01')",
    );
    server.kill();
    fs::write(server.data_dir().join("catalog-v1/db"), "damaged").unwrap();
    server.restart(2);
    let mut client = server.connect();
    assert_eq!(client.lines("SELECT * FROM ratios, gone"), ["3 x"]);
    assert_eq!(client.lines("SELECT sqlstate, count FROM millrace.errors"), ["22012 1"]);
    assert_eq!(client.lines("INSERT INTO s.t (n, ts) VALUES (4, '2024-01-02'), (5, '2024-01-04') RETURNING id"), ["5"]);
    assert_eq!(client.lines("SELECT relation, count(*) FROM millrace.rejected GROUP BY 1"), ["s.t 2"]);
    assert_eq!(client.error_code("INSERT INTO s.t (n, ts) VALUES (2, '2024-01-05')"), "23505");
}

#[test]
fn a_source_resumes_without_repeating_rows_or_rejections() {
    let mut server = Server::start(2);
    let path = server.file_root().join("numbers.json");
    let append = |text: &str| File::options().create(true).append(true).open(&path).unwrap().write_all(text.as_bytes());
    append("{\"n\": 1}\nbroken\n").unwrap();
    server.connect().run(
        "CREATE SOURCE numbers (n int) WITH (connector = 'file', path = 'numbers.json', format = 'json');
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM numbers; WAIT FOR total",
    );
    server.restart(3);
    let mut client = server.connect();
    assert_eq!(client.lines("SELECT * FROM total"), ["1"]);
    append("{\"n\": 2}\n").unwrap();
    assert_eq!(client.lines("WAIT FOR total; SELECT * FROM total"), ["3"]);
    assert_eq!(client.lines("SELECT raw FROM millrace.rejected"), ["broken"]);
    assert_eq!(client.lines("SELECT status, rows_read, rows_rejected FROM millrace.sources"), ["running 2 1"]);

    // A rewritten file fails its dependants alone, and is read afresh once they are gone.
    server.kill();
    fs::write(&path, "{\"n\": 7}\n").unwrap();
    server.restart(1);
    let mut client = server.connect();
    for statement in ["SELECT * FROM total", "WAIT FOR total"] {
        let error = client.try_rows(statement).unwrap_err();
        assert!(error.as_db_error().unwrap().message().starts_with("source numbers has failed"));
    }
    assert_eq!(client.lines("SELECT status FROM millrace.sources"), ["failed"]);
    client.run("DROP MATERIALIZED VIEW total; CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM numbers");
    assert_eq!(client.lines("WAIT FOR total; SELECT * FROM total"), ["7"]);
    server.restart(2);
    assert_eq!(server.connect().lines("SELECT * FROM total"), ["7"]);
}

#[test]
fn a_locked_or_damaged_directory_refuses_the_start_and_a_torn_end_does_not() {
    let mut server = Server::start(1);
    let refusal = |server: &Server| {
        let mut command = Command::new(binary());
        command.args(["serve", "--listen", "127.0.0.1:0", "--http", "off", "--data-dir"]).arg(server.data_dir());
        let output = command.output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    server.connect().run("CREATE TABLE t (word text); INSERT INTO t VALUES ('kept')");
    assert!(refusal(&server).contains("is locked by another server"));
    assert!(server.terminate().success());

    let path = server.data_dir().join("00000001.log");
    let log = fs::read(&path).unwrap();
    let mut damaged = log.clone();
    damaged[log.windows(4).position(|bytes| bytes == b"kept").unwrap()] ^= 1;
    fs::write(&path, damaged).unwrap();
    assert!(refusal(&server).contains("00000001.log\" is damaged"));

    fs::write(&path, [&log[..], &log[16..60]].concat()).unwrap();
    server.restart(1);
    assert_eq!(server.connect().lines("SELECT * FROM t"), ["kept"]);
}
