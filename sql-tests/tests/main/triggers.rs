//! Triggers against a serial model, and across crashes. `MILLRACE_KILLS` says how many.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::{env, thread};

use millrace_sql_tests::{Server, Sql, binary, wait_until};
use postgres::Client;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const TABLES: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL CHECK (balance >= 0));
    CREATE TABLE seen (id bigint PRIMARY KEY);
    CREATE TABLE journal (entry bigserial PRIMARY KEY, payment bigint, share int);
    INSERT INTO accounts SELECT n, 50 FROM generate_series(0, 19) n;
    CREATE MATERIALIZED VIEW money AS SELECT sum(balance) FROM accounts";
const COLUMNS: &str = "(id bigint, payer bigint, payee int, amount int)";
const TRIGGER: &str = "CREATE TRIGGER settle AFTER INSERT ON payments FOR EACH ROW WHEN (NEW.amount <> 7)
    CALL pay(NEW.id, NEW.payer, NEW.payee, NEW.amount)";
/// Each changes nothing but the way in which the calls are run: in waves, from templates, or planned each time.
const CONDITIONS: [&str; 3] = ["id = payer", "id BETWEEN payer AND payer", "id IN (SELECT payer)"];

fn procedure(condition: &str) -> String {
    format!(
        "CREATE OR REPLACE PROCEDURE pay(payment bigint, payer bigint, payee int, amount int) BEGIN ATOMIC
           INSERT INTO seen VALUES (payment);
           INSERT INTO accounts VALUES (payer, 0) ON CONFLICT DO NOTHING;
           INSERT INTO accounts VALUES (payee, amount) ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + amount;
           INSERT INTO journal (payment, share) VALUES (payment, 100 / amount);
           UPDATE accounts SET balance = balance - amount WHERE {condition};
           DELETE FROM accounts WHERE id = payer AND balance = 0;
         END"
    )
}

/// Makes payments, and settles them one by one.
struct Model {
    rng: SmallRng,
    accounts: i64,
    balances: BTreeMap<i64, i64>,
    /// The payments that were settled, in order.
    journal: Vec<i64>,
    made: i64,
    aborted: u64,
}

impl Model {
    fn new(seed: u64, accounts: i64) -> Self {
        let balances = (0..20).map(|id| (id, 50)).collect();
        Self { rng: SmallRng::seed_from_u64(seed), accounts, balances, journal: Vec::new(), made: 0, aborted: 0 }
    }

    /// Each as `id,payer,payee,amount`. Some repeat an id, divide by zero or overdraw.
    fn payments(&mut self, count: usize) -> Vec<String> {
        let mut payment = || {
            self.made += 1;
            let id = self.made - i64::from(self.rng.random_ratio(1, 10));
            let [payer, payee, amount] = [self.accounts, self.accounts, 30].map(|end| self.rng.random_range(0..end));
            if amount != 7 {
                self.settle(id, payer, payee, amount);
            }
            format!("{id},{payer},{payee},{amount}")
        };
        (0..count).map(|_| payment()).collect()
    }

    fn settle(&mut self, id: i64, payer: i64, payee: i64, amount: i64) {
        let available = self.balances.get(&payer).unwrap_or(&0) + if payer == payee { amount } else { 0 };
        if self.journal.contains(&id) || amount == 0 || available < amount {
            self.aborted += 1;
            return;
        }
        *self.balances.entry(payee).or_default() += amount;
        self.balances.insert(payer, available - amount);
        self.balances.retain(|_, balance| *balance > 0);
        self.journal.push(id);
    }

    fn check(&self, client: &mut Client, case: &str) {
        client.run("WAIT FOR settle");
        let balances: Vec<String> = self.balances.iter().map(|(id, balance)| format!("{id} {balance}")).collect();
        assert_eq!(client.lines("SELECT * FROM accounts ORDER BY id"), balances, "{case}");
        let journal: Vec<String> = self.journal.iter().map(i64::to_string).collect();
        assert_eq!(client.lines("SELECT payment FROM journal ORDER BY entry"), journal, "{case}");
        let counts = client.lines("SELECT rows_fired, rows_aborted FROM millrace.triggers");
        assert_eq!(counts, [format!("{} {}", self.made, self.aborted)], "{case}");
        let listed = client.lines("SELECT count(*) FROM millrace.rejected WHERE reason = 'aborted'");
        assert_eq!(listed, [self.aborted.to_string()], "{case}");
    }
}

fn insert(client: &mut Client, payments: &[String]) {
    client.run(&format!("INSERT INTO payments VALUES ({})", payments.join("), (")));
}

#[test]
fn calls_have_the_effect_of_running_in_order_however_they_are_run() {
    for (seed, accounts) in [(1, 3), (2, 40)] {
        let server = Server::start(2);
        let (mut client, mut model) = (server.connect(), Model::new(seed, accounts));
        client.run(&format!("{TABLES}; CREATE TABLE payments {COLUMNS} WITH (append_only = true)"));
        client.run(&format!("{}; {TRIGGER}", procedure(CONDITIONS[0])));
        for (condition, count) in CONDITIONS.into_iter().zip([300, 30, 30]) {
            client.run(&procedure(condition));
            [1, count, 5].into_iter().for_each(|count| insert(&mut client, &model.payments(count)));
            model.check(&mut client, &format!("seed {seed}, {condition}"));
        }
    }
}

#[test]
fn each_row_of_a_file_is_settled_once_across_kills() {
    let kills = env::var("MILLRACE_KILLS").map_or(4, |kills| kills.parse().expect("a number"));
    let mut server = Server::start_with(2, &["--checkpoint-interval", "150ms"]);
    let (mut file, mut model) = (File::create(server.file_root().join("payments.csv")).unwrap(), Model::new(3, 30));
    let mut append = |model: &mut Model| writeln!(file, "{}", model.payments(80).join("\n")).unwrap();
    append(&mut model);
    // The trigger has to go back for what the view has read already, and to wait for the accounts to be committed.
    server.connect().run(&format!(
        "{TABLES}; {};
         CREATE SOURCE payments {COLUMNS} WITH (connector = 'file', path = 'payments.csv', format = 'csv', header = false);
         CREATE MATERIALIZED VIEW volume AS SELECT sum(amount) FROM payments; WAIT FOR volume; {TRIGGER}",
        procedure(CONDITIONS[1])
    ));
    for kill in 0..kills {
        let mut client = server.connect();
        append(&mut model);
        let fired = "SELECT rows_fired FROM millrace.triggers";
        let before = client.lines(fired);
        // It is killed just after a commit, with more rows waiting.
        wait_until("the trigger fires", || {
            assert_eq!(client.lines("SELECT * FROM money"), ["1000"]);
            let now = client.lines(fired);
            now != before || now == [model.made.to_string()]
        });
        server.restart(1 + kill % 4);
        server.connect().run(&procedure(CONDITIONS[kill % 2]));
    }
    model.check(&mut server.connect(), "after the kills");
}

#[test]
fn rows_of_tables_and_views_outlast_a_kill() {
    let mut server = Server::start(2);
    let (mut client, mut model) = (server.connect(), Model::new(4, 30));
    client.run(&format!(
        "{TABLES}; CREATE TABLE payments {COLUMNS} WITH (append_only = true); {}; {TRIGGER};
         CREATE TABLE copies (id bigint); CREATE VIEW large AS SELECT id FROM payments WHERE amount > 20;
         CREATE PROCEDURE keep(id bigint) BEGIN ATOMIC INSERT INTO copies SELECT id WHERE id > 0; END",
        procedure(CONDITIONS[1])
    ));
    client.run("CREATE TRIGGER keeper AFTER INSERT ON large FOR EACH ROW CALL keep(NEW.id)");
    for (round, workers) in [3, 1, 2].into_iter().enumerate() {
        insert(&mut client, &model.payments(60));
        if round == 1 {
            client.run("CHECKPOINT");
        }
        server.restart(workers);
        client = server.connect();
    }
    client.run("WAIT FOR copies; DROP TRIGGER keeper");
    assert_eq!(
        client.lines("SELECT * FROM copies ORDER BY 1"),
        client.lines("SELECT * FROM large WHERE id > 0 ORDER BY 1")
    );
    model.check(&mut client, "after the kills");
}

#[test]
fn a_trigger_and_other_writers_lose_no_update() {
    let server = Server::start(2);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0);
         CREATE TABLE ticks (id int) WITH (append_only = true);
         CREATE PROCEDURE tick(which int) BEGIN ATOMIC UPDATE counter SET n = n + 1 WHERE id = which; END;
         CREATE TRIGGER count AFTER INSERT ON ticks FOR EACH ROW CALL tick(NEW.id)",
    );
    thread::scope(|scope| {
        for statement in ["CALL tick(1)", "CALL tick(1)", "INSERT INTO ticks VALUES (1), (1), (2)"] {
            let mut client = server.connect();
            scope.spawn(move || (0..40).for_each(|_| client.run(statement)));
        }
    });
    assert_eq!(client.lines("WAIT FOR count; SELECT n FROM counter"), ["160"]);
}

#[test]
fn the_example_of_a_ledger() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/ledger.sql");
    let output = Command::new(binary()).args(["run", "--format", "csv", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    for expected in [
        "carrier,45.00\nshop,50.00\nsupplier,5.00\n",
        "3,shop,-20.00\n4,supplier,20.00\n5,supplier,-45.00\n6,carrier,45.00\n",
        "total\n100.00\n",
        "aborted,\"(supplier, carrier, 45.00)\"\n",
    ] {
        assert!(printed.contains(expected), "{printed}");
    }
}
