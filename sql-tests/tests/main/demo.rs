//! `millrace demo`, and the generator in real time.

use std::process::Command;

use millrace_sql_tests::{Server, Sql, binary, wait_until};

#[test]
fn blocking_a_domain_revises_the_traffic_and_outlasts_a_restart() {
    let mut server = Server::demo(&["--rate", "500"]);
    let mut client = server.connect();
    let is_shown = "SELECT count(DISTINCT country) > 20 FROM dns_domains WHERE domain = 'example.com'";
    wait_until("the traffic shows", || client.lines(is_shown) == ["t"]);
    client.run("DELETE FROM blacklist; DELETE FROM countries WHERE code = 'FR'");
    assert_eq!(client.lines("SELECT sum(blocked) FROM dns_traffic"), ["0"]);
    client.run("INSERT INTO blacklist (domain) VALUES ('example.com')");
    let is_blocked = "SELECT sum(blocked) = (SELECT sum(requests) FROM dns_domains WHERE domain = 'example.com')
                      FROM dns_traffic";
    assert_eq!(client.lines(is_blocked), ["t"]);

    client.run(
        "CREATE MATERIALIZED VIEW mine AS SELECT count(*) FROM dns_domains; DROP MATERIALIZED VIEW dns_samples CASCADE",
    );
    server.restart(1);
    let mut client = server.connect();
    assert_eq!(client.lines("SELECT domain, (SELECT count(*) FROM countries) FROM blacklist"), ["example.com 39"]);
    assert_eq!(client.lines("SELECT count > 0 FROM mine"), ["t"]);
    wait_until("the missing view is back", || client.lines("SELECT count(*) > 0 FROM dns_samples") == ["t"]);

    client.run("CREATE OR REPLACE DASHBOARD dns (mine TABLE AS (SELECT * FROM mine))");
    server.restart(2);
    assert_eq!(server.connect().error_code("DROP MATERIALIZED VIEW mine"), "2BP01");
}

#[test]
fn the_demo_leaves_a_directory_alone_that_has_one_of_its_names() {
    let mut server = Server::start(1);
    server.connect().run("CREATE TABLE blacklist (domain text)");
    server.terminate();
    let mut demo = Command::new(binary());
    demo.args(["demo", "--listen", "127.0.0.1:0", "--http", "off", "--data-dir"]).arg(server.data_dir());
    let output = demo.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("\"blacklist\" already exists"), "{error}");
    server.restart(1);
    let contents =
        "SELECT relname, (SELECT count(*) FROM blacklist) FROM pg_class WHERE relnamespace = 'public'::regnamespace";
    assert_eq!(server.connect().lines(contents), ["blacklist 0"]);
}

#[test]
fn a_replay_gives_the_times_of_each_rate_and_each_run() {
    let mut server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE SOURCE s WITH (connector = 'generator', kind = 'dns', real_time = true, rows_per_second = 500)");
    client.run("CREATE MATERIALIZED VIEW live AS SELECT * FROM s");
    let read_more = |client: &mut postgres::Client| {
        let goal = client.lines("SELECT count(*) + 100 FROM live").remove(0);
        wait_until("rows arrive", || client.lines(&format!("SELECT count(*) > {goal} FROM live")) == ["t"]);
    };
    read_more(&mut client);
    client.run("ALTER SOURCE s SET (rows_per_second = 900)");
    read_more(&mut client);
    server.restart(1);
    let mut client = server.connect();
    read_more(&mut client);
    client.run("CREATE MATERIALIZED VIEW replayed AS SELECT * FROM s");
    let differences = "SELECT count(*) FROM live a FULL JOIN replayed b USING (id) WHERE a.ts IS DISTINCT FROM b.ts";
    assert_eq!(client.lines(differences), ["0"]);
    let is_recent = "SELECT min(ts) > now() - INTERVAL '1 hour', max(ts) < now() + INTERVAL '1 minute' FROM live";
    assert_eq!(client.lines(is_recent), ["t t"]);
}
