//! The PostgreSQL source, against a real server.

use std::fs;
use std::thread;

use millrace_sql_tests::{Postgres, Server, Sql, describe_error, wait_until};
use postgres::Client;

struct Pair {
    peer: Postgres,
    upstream: Client,
    server: Server,
    client: Client,
}

impl Pair {
    fn start() -> Option<Self> {
        let (peer, server) = (Postgres::start_peer()?, Server::start(2));
        Some(Self { upstream: peer.connect(), client: server.connect(), peer, server })
    }

    /// `source` is a name, and perhaps a list of columns.
    fn creation(&self, source: &str, table: &str) -> String {
        format!("CREATE SOURCE {source} WITH (connector = 'postgres', url = '{}', table = '{table}')", self.peer.url())
    }

    fn follow(&mut self, source: &str, table: &str) {
        self.client.run(&self.creation(source, table));
    }

    fn restart(&mut self) {
        self.server.restart(1);
        self.client = self.server.connect();
    }

    /// Runs `changes` upstream, and compares the table with the source of the same name.
    #[track_caller]
    fn check(&mut self, table: &str, changes: &str) {
        self.upstream.run(changes);
        self.client.run(&format!("WAIT FOR {table}"));
        let [ours, theirs] = [&mut self.client, &mut self.upstream].map(|client| {
            let mut rows = client.lines(&format!("SELECT * FROM {table}"));
            rows.sort();
            rows
        });
        assert!(ours == theirs, "after {changes}: {:.600} against {:.600}", ours.join("|"), theirs.join("|"));
    }

    #[track_caller]
    fn failure_of(&mut self, relation: &str) -> String {
        describe_error(&self.client.try_rows(&format!("WAIT FOR {relation}")).expect_err("it has failed"))
    }
}

const LONG: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

#[test]
fn a_source_equals_its_table_under_every_replica_identity() {
    let Some(mut pair) = Pair::start() else { return };
    pair.upstream.run(
        r#"CREATE TABLE keyed (id int PRIMARY KEY, n int, body text NOT NULL);
           CREATE TABLE indexed (id int NOT NULL UNIQUE, n int, body text);
           ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key;
           CREATE TABLE whole (id int, n int, body text); ALTER TABLE whole REPLICA IDENTITY FULL;
           CREATE TABLE parted (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (5); CREATE TABLE high PARTITION OF parted DEFAULT"#,
    );
    for table in ["keyed", "indexed", "whole", "parted"] {
        pair.upstream.run(&format!("INSERT INTO {table} VALUES (1, 0, {LONG}), (2, NULL, '')"));
        pair.follow(if table == "keyed" { "keyed (id int, n bigint, body text NOT NULL)" } else { table }, table);
        for changes in [
            "SELECT",
            "UPDATE @ SET n = 1",
            "UPDATE @ SET id = id + 10; UPDATE @ SET n = 2; UPDATE @ SET id = id + 10",
            "INSERT INTO @ VALUES (3, 0, LONG); UPDATE @ SET n = 4 WHERE id = 3; DELETE FROM @ WHERE id = 22",
            "INSERT INTO @ VALUES (4, 0, 'a'); TRUNCATE @; INSERT INTO @ VALUES (3, 5, 'b')",
        ] {
            pair.check(table, &changes.replace('@', table).replace("LONG", LONG));
        }
    }
    pair.check("whole", "INSERT INTO whole SELECT 7, 7, 'twin' FROM generate_series(1, 3)");
    pair.check("whole", "DELETE FROM whole WHERE ctid = (SELECT min(ctid) FROM whole WHERE id = 7)");

    pair.upstream.run(
        r#"CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN price AS numeric(8, 2);
           CREATE TABLE "Odd ""one" ("Key" uuid PRIMARY KEY, a bool, b float8, c price, d bytea, e date, f timestamptz,
                                     g interval, h jsonb, i inet, j text[], k mood, l varchar(5))"#,
    );
    pair.follow(r#""Odd ""one""#, r#""Odd ""one""#);
    let row = r#"INSERT INTO "Odd ""one" VALUES (gen_random_uuid(), true, 0.1, 2.5, '\x00ff', '0044-03-15 BC', now(),
                 '1 mon -2 days', '{"a": [1]}', '::1/64', '{"a,b",NULL}', 'glad', 'ü''')"#;
    pair.check(r#""Odd ""one""#, row);

    pair.restart();
    pair.check("keyed", "UPDATE keyed SET n = 6");
    assert_eq!(pair.client.lines("SELECT count(*) FROM millrace.rejected"), ["0"]);

    pair.upstream.run("ALTER TABLE keyed ADD extra int DEFAULT 9; UPDATE keyed SET n = 7");
    pair.client.run("WAIT FOR keyed");
    pair.client.run("ALTER SOURCE keyed ADD COLUMN extra int");
    pair.check("keyed", "SELECT");

    pair.client.run(r#"DROP SOURCE keyed, indexed, whole, parted, "Odd ""one""#);
    let left = "SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication";
    assert_eq!(pair.upstream.lines(left), [""; 0]);
}

#[test]
fn a_transaction_reaches_two_sources_in_one_epoch_and_an_idle_slot_advances() {
    let Some(mut pair) = Pair::start() else { return };
    for table in ["a", "b"] {
        pair.upstream
            .run(&format!("CREATE TABLE {table} (id int PRIMARY KEY, n int); INSERT INTO {table} VALUES (1, 0)"));
        pair.follow(table, table);
        pair.check(table, "SELECT");
    }
    pair.client.run("CREATE MATERIALIZED VIEW balance AS SELECT a.n + b.n AS total FROM a JOIN b USING (id)");
    let mut writer = pair.peer.connect();
    let writes = thread::spawn(move || {
        (0..300).for_each(|_| writer.run("UPDATE a SET n = n + 1; UPDATE b SET n = n - 1"));
    });
    wait_until("some have arrived", || pair.client.lines("SELECT n > 0 FROM a") == ["t"]);
    pair.restart();
    writes.join().unwrap();
    pair.check("a", "SELECT");
    assert_eq!(pair.client.lines("SELECT DISTINCT total FROM changes('balance', 0)"), ["0"]);

    let end = pair.upstream.lines("CREATE TABLE other AS SELECT 1; SELECT pg_current_wal_lsn()").remove(0);
    let advanced = format!("SELECT bool_and(confirmed_flush_lsn >= '{end}') FROM pg_replication_slots");
    wait_until("the slots have advanced", || pair.upstream.lines(&advanced) == ["t"]);
}

#[test]
fn what_cannot_be_followed_is_refused_or_fails_that_source_alone() {
    let Some(mut pair) = Pair::start() else { return };
    pair.upstream.run(
        "CREATE TABLE loose (id int, ts timestamp); INSERT INTO loose VALUES (1, '2020-01-02'), (2, '2020-01-01')",
    );
    for table in ["dropped", "retyped", "narrowed", "replaced", "unslotted", "healthy"] {
        pair.upstream
            .run(&format!("CREATE TABLE {table} (id int PRIMARY KEY, n numeric); INSERT INTO {table} VALUES (1, 1)"));
        pair.follow(table, table);
        pair.check(table, "SELECT");
    }
    for (source, table, code) in [
        ("s", "missing", "42P01"),
        ("s", "loose", "55000"),
        ("s (id int, nothing text)", "healthy", "42703"),
        ("s (n numeric)", "healthy", "55000"),
        ("s (id int, n numeric PRIMARY KEY)", "healthy", "55000"),
    ] {
        assert_eq!(pair.client.error_code(&pair.creation(source, table)), code, "{source} of {table}");
    }
    let wrong_password = pair.creation("s", "healthy").replace(Postgres::PASSWORD, "guess");
    assert_eq!(pair.client.error_code(&wrong_password), "28000");

    pair.follow("events (id int, ts timestamp, WATERMARK FOR ts AS ts)", "loose");
    pair.client.run("WAIT FOR events");
    pair.upstream.run("INSERT INTO loose VALUES (3, '2019-01-01'), (4, '2020-01-03'); DELETE FROM loose");
    pair.upstream.run("UPDATE healthy SET n = 'NaN'");
    pair.client.run("WAIT FOR events; WAIT FOR healthy");
    assert_eq!(pair.client.lines("SELECT id FROM events UNION ALL SELECT id FROM healthy ORDER BY 1"), ["1", "2", "4"]);
    let rejected = pair.client.lines("SELECT relation, reason FROM millrace.rejected ORDER BY 1");
    assert_eq!(rejected, ["events late", "healthy malformed"]);

    pair.client.run("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM narrowed");
    pair.upstream.run("DROP TABLE dropped; ALTER TABLE retyped ALTER n TYPE int USING n + 1");
    pair.upstream.run("ALTER TABLE narrowed DROP n; INSERT INTO narrowed VALUES (2)");
    pair.upstream.run("ALTER TABLE replaced DROP n, ADD n numeric");
    assert!(pair.failure_of("replaced").contains("has been replaced"));
    assert!(pair.failure_of("dropped").contains("dropped or renamed"));
    assert!(pair.failure_of("retyped").contains("column \"n\" has another type"));
    assert!(pair.failure_of("total").contains("has no column \"n\""));

    pair.server.kill();
    let slot = "FROM pg_replication_slots WHERE slot_name LIKE '%unslotted%'";
    wait_until("the slot is free", || pair.upstream.lines(&format!("SELECT active {slot}")) == ["f"]);
    pair.upstream.run(&format!("SELECT pg_drop_replication_slot(slot_name) {slot}"));
    pair.restart();
    assert!(pair.failure_of("unslotted").contains("no longer exists"));
    assert!(pair.failure_of("retyped").contains("has another type"));
    pair.check("healthy", "UPDATE healthy SET n = 2");
}

#[test]
fn a_copy_that_is_cut_short_starts_again() {
    let Some(mut pair) = Pair::start() else { return };
    pair.upstream.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)");
    // A new slot waits for this transaction.
    let mut blocker = pair.peer.connect();
    blocker.run("BEGIN; INSERT INTO t VALUES (0)");
    pair.follow("t", "t");
    wait_until("the slot is begun", || pair.upstream.lines("SELECT count(*) FROM pg_replication_slots") == ["1"]);
    pair.restart();
    blocker.run("COMMIT");
    pair.check("t", "DELETE FROM t WHERE id > 50");
}

#[test]
fn tls_is_checked_as_sslmode_says() {
    let Some(mut pair) = Pair::start() else { return };
    pair.upstream.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let creation = pair.creation("t", "t");
    let with = |parameters: &str| creation.replace("/postgres'", &format!("/postgres?{parameters}'"));
    assert_eq!(pair.client.error_code(&with("sslmode=require")), "08006");

    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["db.example".to_owned()]).unwrap());
    pair.peer.install("server.crt", &own.cert.pem());
    pair.peer.install("server.key", &own.signing_key.serialize_pem());
    fs::write(pair.server.file_root().join("own.pem"), own.cert.pem()).unwrap();
    fs::write(pair.server.file_root().join("other.pem"), other.cert.pem()).unwrap();
    pair.upstream.run("ALTER SYSTEM SET ssl = on");
    pair.peer.shut_down();
    pair.peer.resume();
    pair.upstream = pair.peer.connect();
    assert_eq!(pair.client.error_code(&with("sslmode=verify-ca&sslrootcert=other.pem")), "08006");
    assert_eq!(pair.client.error_code(&with("sslmode=verify-full&sslrootcert=own.pem")), "08006");
    pair.client.run(&with("sslmode=verify-ca&sslrootcert=own.pem"));
    pair.check("t", "INSERT INTO t VALUES (2)");
    assert_eq!(pair.upstream.lines("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"), ["t"]);
}
