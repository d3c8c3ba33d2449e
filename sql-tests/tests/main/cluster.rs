//! Several nodes: their failures, their coming and going, and who may join.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use millrace_sql_tests::{Network, Node, Server, Sql, free_address, wait_until};
use nix::sys::signal::Signal;
use postgres::NoTls;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::exactly_once::{SCHEMA, Sales, Subscriber, sorted};
use crate::raw::Raw;
use crate::{file_sink, s3};

/// The nodes that serve, once a write has shown that their workers answer.
fn active_nodes(server: &Server) -> Vec<usize> {
    let rows = server.config().connect(NoTls).and_then(|mut client| {
        client.try_rows("UPDATE accounts SET balance = 1 - balance")?;
        client.try_rows("SELECT node FROM millrace.nodes WHERE status = 'active'")
    });
    rows.unwrap_or_default().iter().map(|row| row[0].parse().unwrap()).collect()
}

/// Says how long that took.
fn await_nodes(server: &Server, active: &[usize]) -> Duration {
    let started = Instant::now();
    wait_until(&format!("the nodes {active:?} serve"), || active_nodes(server) == active);
    started.elapsed()
}

/// A file that flows through a window and a join into a sink, a writer, and a subscriber that resumes.
struct Workload {
    server: Server,
    sales: Sales,
    rng: SmallRng,
    subscriber: Subscriber,
    next_id: u64,
    /// The writes that were acknowledged, and those that got no answer at all.
    committed: BTreeSet<u64>,
    unanswered: BTreeSet<u64>,
}

impl Workload {
    fn new(server: Server) -> Self {
        let sales = Sales::new(File::create(server.file_root().join("sales.json")).unwrap());
        SCHEMA.split(';').for_each(|statement| server.connect().run(statement));
        let (subscriber, committed, unanswered) = Default::default();
        Self { server, sales, rng: SmallRng::seed_from_u64(11), subscriber, next_id: 0, committed, unanswered }
    }

    /// Has `fault` strike while all of it runs, and waits until these nodes serve.
    fn survive(&mut self, what: &str, active: &[usize], fault: impl FnOnce(&mut Server)) {
        let Self { server, sales, rng, subscriber, next_id, committed, unanswered } = self;
        let (mut writer, mut feed, has_written) = (Raw::connect(server), server.connect(), &AtomicBool::new(false));
        (0..50).for_each(|_| sales.add(rng));
        thread::scope(|scope| {
            let writing = scope.spawn(move || {
                loop {
                    *next_id += 1;
                    (0..3).for_each(|_| sales.add(rng));
                    let id = *next_id;
                    match &*writer.try_query(&format!("INSERT INTO transfers VALUES ({id}, {}, 0, 1)", id % 7)) {
                        "C(INSERT 0 1) Z(I)" => committed.insert(id),
                        "closed" => return unanswered.extend([id]),
                        answer => return assert_eq!(answer, "E(57P01) closed"),
                    };
                    has_written.store(true, Ordering::Relaxed);
                }
            });
            scope.spawn(|| subscriber.follow(&mut feed, None).unwrap_err());
            wait_until("a write commits", || has_written.load(Ordering::Relaxed) || writing.is_finished());
            fault(server);
            let recovery = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| await_nodes(server, active)));
            // Otherwise the clients would wait for ever.
            println!("{what}: serving again after {:.1?}", recovery.inspect_err(|_| server.kill()).expect(what));
        });
    }

    fn check(&mut self) {
        let mut client = self.server.connect();
        client.run("WAIT FOR out");
        let lines = file_sink::lines(&self.server, "out");
        let written = lines.iter().map(|line| line.split_once(',').unwrap().1.to_owned());
        assert_eq!(sorted(written.collect()), self.sales.closed_windows());
        let stored: BTreeSet<u64> =
            client.lines("SELECT id FROM transfers").iter().map(|id| id.parse().unwrap()).collect();
        assert_eq!(&stored - &self.unanswered, self.committed, "a write's answer was wrong");
        let paid = sorted(client.lines("SELECT payer, count(*), sum(amount) FROM transfers GROUP BY payer"));
        let last = client.lines("SELECT current_epoch()")[0].parse().ok();
        self.subscriber.follow(&mut client, last).unwrap();
        assert_eq!(Vec::from_iter(self.subscriber.contents.keys().cloned()), paid);
    }
}

#[test]
fn each_result_arrives_once_while_nodes_die_freeze_and_return() {
    let Some(store) = s3::Store::start() else { return };
    let (endpoint, flags) =
        (store.endpoint(), ["--checkpoint-interval", "300ms", "--checkpoint-store", "s3://test/state"]);
    let keys =
        [("AWS_ENDPOINT_URL", &*endpoint), ("AWS_ACCESS_KEY_ID", "test-key"), ("AWS_SECRET_ACCESS_KEY", "test-secret")];
    let mut work = Workload::new(Server::start_cluster(3, 2, &flags, &keys));
    work.survive("node 0 is killed and restarted", &[0, 1, 2], |server| server.restart(1));
    for (node, others) in [(1, [0, 2]), (2, [0, 1])] {
        work.survive("a node is killed", &others, |server| server.node(node).kill());
        work.survive("it returns", &[0, 1, 2], |server| server.node(node).restart());
    }
    work.survive("a node is frozen", &[0, 2], |server| server.node(1).signal(Signal::SIGSTOP));
    work.survive("the other stays dead", &[0], |server| server.node(2).kill());
    work.survive("the frozen one thaws", &[0, 1], |server| server.node(1).signal(Signal::SIGCONT));
    work.check();

    work.server.connect().run("CHECKPOINT");
    work.server.kill();
    fs::remove_dir_all(work.server.data_dir()).unwrap();
    work.server.node(2).restart();
    work.server.restart(2);
    work.server.await_active_nodes(3);
    work.survive("after node 0 has lost its disk, a node is killed", &[0, 1], |server| server.node(2).kill());
    work.check();
}

#[test]
fn each_result_arrives_once_while_nodes_are_cut_off() {
    let Some(network) = Network::new(3) else { return };
    let (addresses, secret) = (network.addresses(), [("MILLRACE_CLUSTER_SECRET", "between us")]);
    let _nodes = [1, 2].map(|node| Node::start(&addresses, node, None, &[], &secret, Some(network.namespace(node))));
    let flags = ["--cluster", &addresses.join(","), "--node", "0", "--checkpoint-interval", "300ms"];
    let server = Server::start_in(1, &flags, &secret);
    server.await_active_nodes(3);
    let mut work = Workload::new(server);
    work.survive("a node is cut off", &[0, 1], |_| network.cut(2, &[0, 1]));
    work.survive("it is connected again", &[0, 1, 2], |_| network.cut(2, &[]));

    // Either of the two may be left out.
    network.cut(2, &[1]);
    wait_until("two nodes serve", || active_nodes(&work.server).len() == 2);
    work.survive("two worker nodes reach each other again", &[0, 1, 2], |_| network.cut(2, &[]));
    work.check();
}

#[test]
fn state_is_kept_from_one_machine_to_several_and_back() {
    let addresses = [(); 3].map(|()| free_address());
    let mut work = Workload::new(Server::start_cluster(1, 2, &[], &[]));
    let mut nodes = vec![Node::start(&addresses[..2], 1, None, &[], &[], None)];
    work.survive("one machine becomes two", &[0, 1], |server| {
        server.set_flags(&["--cluster", &addresses[..2].join(","), "--node", "0"]);
        server.restart(1);
    });
    work.survive("a third has a longer list", &[0, 1, 2], |_| {
        nodes.push(Node::start(&addresses, 2, None, &[], &[], None))
    });
    let shares = "SELECT count(*), sum(key_groups), min(key_groups), min(workers) FROM millrace.nodes";
    assert_eq!(work.server.connect().lines(shares), ["3 256 85 1"]);
    work.survive("three become one", &[0], |server| {
        server.set_flags(&[]);
        server.restart(3);
    });
    work.check();
}

#[test]
fn a_write_that_no_worker_needs_is_answered_truly_when_a_checkpoint_meets_a_frozen_node() {
    let mut server = Server::start_cluster(2, 1, &["--checkpoint-interval", "1ms"], &[]);
    server.connect().run("CREATE TABLE t (n int)");
    let mut writer = Raw::connect(&server);
    server.node(1).signal(Signal::SIGSTOP);
    let answers = std::iter::repeat_with(|| writer.try_query("INSERT INTO t VALUES (1)"));
    let acknowledged = answers.take_while(|answer| answer.starts_with("C(")).count();
    assert_eq!(server.connect().lines("SELECT count(*) FROM t"), [acknowledged.to_string()]);
}

#[test]
fn node_0_stops_when_told_to_while_it_loses_a_node() {
    let mut server = Server::start_cluster(2, 1, &[], &[]);
    let _client = server.connect();
    server.node(1).kill();
    wait_until("the loss is noticed", || server.log().contains("a node is lost"));
    let status = server.terminate();
    assert!(status.success() || status.signal() == Some(Signal::SIGTERM as i32), "{status}");
}

#[test]
fn a_node_with_another_secret_is_refused() {
    let addresses = [(); 2].map(|()| free_address());
    let server =
        Server::start_in(1, &["--cluster", &addresses[0], "--node", "0"], &[("MILLRACE_CLUSTER_SECRET", "ours")]);
    let mut client = server.connect();
    let mut stranger = Node::start(&addresses, 1, None, &[], &[("MILLRACE_CLUSTER_SECRET", "theirs")], None);
    wait_until("the stranger gives up", || stranger.has_failed());
    assert!(stranger.log().contains("the two nodes have different secrets"), "{}", stranger.log());
    assert_eq!(client.lines("SELECT node, status, key_groups FROM millrace.nodes"), ["0 active 256"]);
}

/// Several chunks of records, of which some are late and some malformed.
fn untidy_readings(range: std::ops::Range<u64>) -> String {
    let line = |n: u64| match n % 5000 {
        1234 => "{\"sensor\": \"torn\n".to_owned(),
        rest => {
            let second = if rest == 4321 { 1_600_000_000 } else { 1_700_000_000 + n };
            format!(
                "{{\"sensor\": \"sensor number {}\", \"n\": {n}, \"ts\": {second}, \"padding\": \"{:300}\"}}\n",
                n % 97,
                ""
            )
        }
    };
    range.map(line).collect()
}

#[test]
fn rows_that_other_nodes_decode_count_as_on_one_machine() {
    let addresses = [(); 3].map(|()| free_address());
    let flags = ["--cluster", &addresses[0], "--node", "0"];
    let [alone, cluster] = [&[][..], &flags].map(|flags| Server::start_cluster(1, 1, flags, &[]));
    // One node sees the files, and the other does not.
    let nodes = [(1, Some(cluster.file_root())), (2, None)]
        .map(|(node, root)| Node::start(&addresses, node, root, &[], &[], None));
    cluster.await_active_nodes(3);
    let [expected, actual] = [&alone, &cluster].map(|server| {
        let (mut client, folder) = (server.connect(), server.file_root().join("readings"));
        fs::create_dir(&folder).unwrap();
        let add = |name: &str, range| {
            fs::write(folder.join("_draft"), untidy_readings(range)).unwrap();
            fs::rename(folder.join("_draft"), folder.join(name)).unwrap();
        };
        add("0.json", 0..30_000);
        for statement in [
            "CREATE SOURCE readings (sensor text, n bigint, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '1 minute')
               WITH (connector = 'file', path = 'readings', format = 'json')",
            "CREATE MATERIALIZED VIEW totals AS SELECT sensor, count(*), sum(n) FROM readings GROUP BY sensor",
            "WAIT FOR totals",
            "CREATE TABLE seen (place serial, n bigint)",
            "CREATE PROCEDURE see(x bigint) LANGUAGE sql BEGIN ATOMIC INSERT INTO seen (n) VALUES (x); END",
            "CREATE TRIGGER watch AFTER INSERT ON readings FOR EACH ROW CALL see(NEW.n)",
        ] {
            client.run(statement);
        }
        add("1.json", 30_000..42_000);
        client.run("WAIT FOR totals; WAIT FOR watch");
        let mut lines = client.lines("SELECT * FROM totals ORDER BY 1");
        lines.extend(client.lines("SELECT * FROM millrace.rejected ORDER BY 2"));
        lines.extend(client.lines("SELECT rows_out FROM millrace.relations WHERE name = 'readings'"));
        lines.extend(client.lines("SELECT rows_read, rows_rejected FROM millrace.sources"));
        lines.extend(client.lines("SELECT count(*), md5(string_agg(n::text, ',' ORDER BY place)) FROM seen"));
        lines
    });
    assert_eq!(actual, expected);
    assert!(expected.iter().any(|line| line.contains("late")) && expected.iter().any(|line| line.contains("torn")));
    assert!(cluster.log().contains("their contents are sent"), "{}", nodes[1].log());
}

#[test]
fn a_checkpoint_store_belongs_to_one_data_directory() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("file://{}", folder.path().display());
    let flags = ["--checkpoint-store", &url, "--checkpoint-interval", "1h"];
    let mut first = Server::start_with(1, &flags);
    let script = "CREATE TABLE t (n int); CREATE MATERIALIZED VIEW v AS SELECT n % 2 AS odd, max(n) FROM t GROUP BY 1;
        INSERT INTO t SELECT generate_series(1, 9); CHECKPOINT; INSERT INTO t VALUES (10); CHECKPOINT";
    script.split(';').for_each(|statement| first.connect().run(statement));
    // The next checkpoint makes good the objects that something else has removed.
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().contains("/part-")).for_each(|part| drop(fs::remove_file(part)));
    ["CHECKPOINT", "INSERT INTO t VALUES (11)"].iter().for_each(|statement| first.connect().run(statement));

    // What came after the checkpoint is only in the first one's log.
    let second = Server::start_with(2, &flags);
    let mut client = second.connect();
    client.run("DELETE FROM t WHERE n = 9");
    client.run("CHECKPOINT");
    assert_eq!(client.lines("SELECT * FROM v ORDER BY 1"), ["0 10", "1 7"]);
    assert_eq!(client.lines("SELECT count(*) FROM changes('t', 0)"), ["11"]);

    first.connect().try_rows("CHECKPOINT").unwrap_err();
    assert!(first.log().contains("another server has taken over"), "{}", first.log());
    assert!(first.fail_to_restart().contains("belongs to another data directory"));
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(names.filter(|name| name.starts_with("index-")).count(), 1);
}
