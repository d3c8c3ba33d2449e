//! A prepared statement keeps its plan, and still gives what planning it afresh would.

use millrace_sql_tests::{Server, Sql};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, k bigint, price numeric(6,2), note varchar(4) DEFAULT 'x');
    INSERT INTO t SELECT n, n % 3, n / 4.0 FROM generate_series(1, 9) n;
    CREATE INDEX ON t (k, price)";

#[test]
fn every_run_equals_the_statement_with_its_values_written_in() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(TABLE);
    client.run("CREATE MATERIALIZED VIEW v AS SELECT sum(price), k FROM t GROUP BY k");
    let statements = [
        "SELECT * FROM t WHERE id = $1",
        "SELECT * FROM v WHERE k = $1",
        "SELECT id + $1 FROM t WHERE k = $1 AND price > $1 / 2.0 ORDER BY id DESC LIMIT 2",
        "SELECT count(*), max(id * $1) FROM t WHERE $1 IS NULL OR id IN ($1, 3)",
        "SELECT id FROM t WHERE id = ANY (ARRAY[$1, 2]) ORDER BY 1",
        "SELECT id FROM t ORDER BY id LIMIT $1",
        "SELECT round(price, $1::int % 4) FROM t WHERE id = 2",
        "SELECT 6 / $1 FROM t WHERE id = 1",
        "SELECT a.id FROM t a JOIN t b ON a.k = b.id WHERE b.id = $1 ORDER BY 1",
        "UPDATE t SET price = price * $1 WHERE id = $1 OR id = 9 RETURNING price, $1",
        "DELETE FROM t WHERE id <= $1 RETURNING id - $1",
        "INSERT INTO t (id, note) VALUES ($1 + 8, $1), (20, 'y') RETURNING *, $1",
        "INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET k = $1 WHERE t.id < $1 RETURNING k",
    ];
    for statement in statements {
        client.run(&format!("DEALLOCATE ALL; PREPARE p (bigint) AS {statement}"));
        for value in ["1", "2", "2", "NULL", "0", "1", "9", "5000000000"] {
            let mut outcome = |sql: &str| {
                client.run("BEGIN");
                let rows = client.try_rows(sql).map_err(|error| error.code().cloned());
                client.run("ROLLBACK");
                rows
            };
            let written = statement.replace("$1", &format!("({value}::bigint)"));
            assert_eq!(outcome(&format!("EXECUTE p ({value})")), outcome(&written), "{written}");
        }
    }
}

#[test]
fn a_kept_plan_follows_the_catalog_the_settings_and_the_clock() {
    let server = Server::start_with(1, &["--clock", "manual"]);
    let mut client = server.connect();
    client.run(TABLE);
    client.run("CREATE SCHEMA other; CREATE TABLE other.t AS SELECT 1 AS id, 'far'::varchar(4) AS note");
    client.run("PREPARE note AS SELECT note, now()::text FROM t WHERE id = $1");
    client.run("PREPARE moment AS SELECT current_epoch(), current_setting('application_name')");
    let mut after = |change: &str, expected: &str| {
        client.run(change);
        for _ in 0..3 {
            assert_eq!(client.lines("EXECUTE note (1)"), [expected], "{change}");
            let moment = client.lines("SELECT current_epoch(), current_setting('application_name')");
            assert_eq!(client.lines("EXECUTE moment"), moment, "{change}");
        }
    };
    after("SELECT", "x 2000-01-01 00:00:00+00");
    after("UPDATE t SET note = 'y'; SET application_name = 'test'", "y 2000-01-01 00:00:00+00");
    after("ALTER SYSTEM SET CLOCK = '2001-01-01'", "y 2001-01-01 00:00:00+00");
    after("SET TIME ZONE 'Asia/Tokyo'", "y 2001-01-01 09:00:00+09");
    after("SET search_path = other, public", "far 2001-01-01 09:00:00+09");
    after("DROP TABLE other.t", "y 2001-01-01 09:00:00+09");
    client.run("DROP TABLE t");
    assert_eq!(client.error_code("EXECUTE note (1)"), "42P01");
}

#[test]
fn a_kept_plan_does_not_outlast_a_privilege() {
    let server = Server::start(1);
    let (mut owner, mut client) = (server.connect(), server.connect());
    owner.run(&format!("{TABLE}; CREATE ROLE reader; CREATE ROLE nobody; GRANT SELECT ON t TO reader"));
    client.run("PREPARE p AS SELECT k FROM t WHERE id = $1");
    let warm = "SET ROLE reader; EXECUTE p (1); EXECUTE p (1); EXECUTE p (1)";
    client.run(warm);
    assert_eq!(client.error_code("SET ROLE nobody; EXECUTE p (1)"), "42501");
    client.run(warm);
    owner.run("REVOKE SELECT ON t FROM reader");
    assert_eq!(client.error_code("EXECUTE p (1)"), "42501");
}
