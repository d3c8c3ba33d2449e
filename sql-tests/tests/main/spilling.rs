//! With a memory limit that nothing fits in, all state and rows go to disk and no answer changes.

use millrace_sql_tests::{Server, Sql, wait_until};
use postgres::Client;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const VIEWS: [&str; 6] = [
    "SELECT owner, count(*), sum(balance), max(balance) FROM accounts GROUP BY owner",
    "SELECT count(DISTINCT balance) FROM accounts",
    "SELECT p.id, a.balance FROM payments p JOIN accounts a ON a.id = p.account",
    "SELECT a.id, count(p.id) FROM accounts a LEFT JOIN payments p ON a.id = p.account GROUP BY 1",
    "SELECT id FROM accounts WHERE id NOT IN (SELECT account FROM payments)",
    "SELECT * FROM (SELECT id, rank() OVER (PARTITION BY owner ORDER BY balance) FROM accounts) t WHERE rank < 3",
];

fn check(client: &mut Client) {
    for (index, query) in VIEWS.iter().enumerate() {
        let expected = client.lines(&format!("SELECT * FROM ({query}) t ORDER BY 1"));
        assert_eq!(client.lines(&format!("SELECT * FROM v{index} ORDER BY 1")), expected, "{query}");
    }
}

#[test]
fn answers_stay_right_across_writes_checkpoints_and_restarts() {
    write_checkpoint_and_restart(1);
}

#[test]
fn answers_stay_right_while_each_of_three_nodes_spills() {
    write_checkpoint_and_restart(3);
}

fn write_checkpoint_and_restart(nodes: usize) {
    let random = &mut SmallRng::seed_from_u64(1);
    let mut server = Server::start_cluster(nodes, 2, &["--memory-limit", "1kB", "--checkpoint-interval", "1h"], &[]);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE accounts (id int PRIMARY KEY, owner int, balance int);
         CREATE TABLE payments (id serial, account int NOT NULL) WITH (append_only = true);
         INSERT INTO accounts SELECT n, n % 50, n % 70 FROM generate_series(1, 600) n",
    );
    (0..VIEWS.len()).for_each(|view| client.run(&format!("CREATE MATERIALIZED VIEW v{view} AS {}", VIEWS[view])));
    for round in 0..12 {
        let [a, b, c] = [(); 3].map(|()| random.random_range(5..40));
        client.run(&format!("INSERT INTO payments (account) SELECT n * {a} % 700 FROM generate_series(1, 40) n"));
        client.run(&format!("UPDATE accounts SET balance = balance + {c} WHERE id % {b} = 1"));
        client.run(&format!("DELETE FROM accounts WHERE id % 97 = {c}"));
        match round {
            2 | 7 | 8 => client.run("CHECKPOINT"),
            3 => client.run("CREATE INDEX ON accounts (owner)"),
            5 | 9 => {
                let rows = client.lines("SELECT * FROM accounts ORDER BY id");
                server.restart(round % 4);
                client = server.connect();
                assert_eq!(client.lines("SELECT * FROM accounts ORDER BY id"), rows);
            }
            _ => check(&mut client),
        }
    }
    wait_until("every view has spilled", || {
        client.lines("SELECT count(DISTINCT relation) FROM millrace.operators WHERE spilled_bytes > 0") == ["6"]
    });
    assert_eq!(client.error_code("INSERT INTO accounts VALUES (1, 1, 1)"), "23505");
    client.run("TRUNCATE accounts");
    check(&mut client);
}

#[test]
fn without_a_limit_a_join_moves_unread_rows_to_disk_and_still_finds_them() {
    let mut server = Server::start_with(1, &["--checkpoint-interval", "1h"]);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE notes (id int) WITH (append_only = true);
         CREATE TABLE wanted (id int);
         CREATE MATERIALIZED VIEW found AS
         SELECT id, length(body), left(body, 4)
         FROM (SELECT id, rpad(id::text, 4000, '.') AS body FROM notes) n JOIN wanted USING (id)",
    );
    client.run("INSERT INTO notes SELECT generate_series(1, 10000)");
    assert_eq!(client.lines("SELECT sum(spilled_bytes) > 5000000 FROM millrace.operators"), ["t"]);
    client.run("INSERT INTO wanted VALUES (1)");
    client.run("CHECKPOINT");
    server.restart(1);
    client = server.connect();
    client.run("INSERT INTO wanted VALUES (500), (10000)");
    let found = client.lines("SELECT concat_ws(' ', length, \"left\") FROM found ORDER BY id");
    assert_eq!(found, ["4000 1...", "4000 500.", "4000 1000"]);
}
