//! Disordered streams in random batches, through every operator that waits for time.

use std::collections::HashSet;
use std::env;

use millrace_sql_tests::{Server, Sql};
use postgres::Client;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const EVENTS: i64 = 70;
const TABLES: [&str; 2] = ["l", "r"];

/// Windows in plain SQL, so that the answer owes nothing to the planning of the real ones.
const ORACLES: &str = "
    CREATE TABLE starts AS SELECT s FROM generate_series(TIMESTAMP '2023-12-31 23:59:40', '2024-01-01 00:01:40', '2 s') s;
    CREATE VIEW tumbled AS SELECT l.*, s AS window_start, s + '4 s' AS window_end
        FROM l JOIN starts ON extract(second FROM s) % 4 = 0 AND ts >= s AND ts < s + '4 s';
    CREATE VIEW hopped AS SELECT l.*, s AS window_start, s + '6 s' AS window_end
        FROM l JOIN starts ON ts >= s AND ts < s + '6 s';
    CREATE VIEW cumulated AS SELECT l.*, s AS window_start, s + n * INTERVAL '2 s' AS window_end
        FROM l, starts, generate_series(1, 3) n
        WHERE extract(second FROM s) % 6 = 0 AND ts >= s AND ts < s + n * INTERVAL '2 s';
    CREATE VIEW sessions AS SELECT k, v, ts, min(ts) OVER w AS window_start, max(ts) OVER w + '3 s' AS window_end
        FROM (SELECT *, count(*) FILTER (WHERE pause > '3 s') OVER (PARTITION BY k ORDER BY ts) AS session
              FROM (SELECT *, ts - lag(ts) OVER (PARTITION BY k ORDER BY ts) AS pause FROM l) paused) numbered
        WINDOW w AS (PARTITION BY k, session)";

/// Each with its oracle, and how its end compares with the watermark once it has closed.
const WINDOWS: [(&str, &str, &str); 4] = [
    ("TUMBLE(l, ts, INTERVAL '4 s')", "tumbled", "<="),
    ("HOP(l, ts, INTERVAL '2 s', INTERVAL '6 s')", "hopped", "<="),
    ("CUMULATE(l, ts, INTERVAL '2 s', INTERVAL '6 s')", "cumulated", "<="),
    ("SESSION(l PARTITION BY k, ts, INTERVAL '3 s')", "sessions", "<"),
];

/// Each has a window's end and a key as its first columns, and no two rows agree on those and the start.
const OVER_WINDOWS: [&str; 3] = [
    "SELECT window_end, k, window_start, count(*) AS n, sum(v), min(v), avg(v) FROM $ GROUP BY 1, 2, 3",
    "SELECT window_end, k, window_start, count(DISTINCT v), array_agg(v ORDER BY v) FROM $ GROUP BY 1, 2, 3",
    "SELECT window_end, k, window_start, v FROM (
        SELECT *, row_number() OVER (PARTITION BY window_start, window_end, k ORDER BY v DESC) AS place FROM $) ranked
     WHERE place = 1",
];

/// Queries whose state all goes once the watermarks have passed.
const FREED: [&str; 11] = [
    "SELECT date_bin('5 s', ts, '2024-01-01') AS bin, k, max(v) FROM l GROUP BY 1, 2",
    "SELECT date_trunc('minute', ts), count(DISTINCT v) FROM (SELECT * FROM l UNION ALL SELECT * FROM r) u GROUP BY 1",
    "SELECT DISTINCT k, ts FROM l",
    "SELECT k, ts, v, sum(v) OVER (PARTITION BY k, ts) AS total FROM l",
    "SELECT l.ts, l.v, r.v AS w FROM l JOIN r ON l.k = r.k AND r.ts BETWEEN l.ts - INTERVAL '2 s' AND l.ts + '3 s'",
    "SELECT l.ts, l.v, r.v AS w FROM l LEFT JOIN r ON l.k = r.k AND r.ts >= l.ts AND r.ts < l.ts + '2 s'",
    "SELECT l.ts, r.ts AS later FROM l FULL JOIN r ON l.k = r.k AND r.ts > l.ts + '1 s' AND r.ts <= l.ts + '4 s'",
    "SELECT * FROM l WHERE NOT EXISTS (SELECT FROM r WHERE r.k = l.k AND r.ts BETWEEN l.ts AND l.ts + '2 s')",
    "SELECT * FROM l WHERE EXISTS (SELECT FROM r WHERE r.ts = l.ts)",
    "SELECT a.window_start, a.v, b.v AS w FROM TUMBLE(l, ts, INTERVAL '4 s') a LEFT JOIN TUMBLE(r, ts, INTERVAL '4 s') b
        ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.k = b.k",
    "SELECT date_bin('12 s', window_start, '2024-01-01'), max(n) FROM (
        SELECT window_start, count(*) AS n FROM TUMBLE(l, ts, INTERVAL '4 s') GROUP BY window_start, window_end) w
     GROUP BY 1",
];

/// Queries that keep a little for each key for ever, with their oracles where they need one.
const TRIMMED: [(&str, Option<&str>); 4] = [
    ("SELECT k, ts, v, sum(v) OVER (PARTITION BY k ORDER BY ts) AS total FROM l", None),
    ("SELECT k, ts, max(v) OVER (PARTITION BY k ORDER BY ts RANGE '3 s' PRECEDING) FROM l", None),
    ("SELECT k, ts, lag(ts, 2) OVER (PARTITION BY k ORDER BY ts) FROM l", None),
    (
        "SELECT l.k, l.ts, r.ts AS since FROM l LEFT JOIN r FOR SYSTEM_TIME AS OF l.ts AS r ON r.k = l.k",
        Some("SELECT k, ts, (SELECT max(ts) FROM r WHERE r.k = l.k AND r.ts <= l.ts) FROM l"),
    ),
];

struct View {
    query: String,
    oracle: String,
    /// Under `EMIT AFTER WATERMARK`, how a closed window's end compares with the watermark.
    closes: Option<&'static str>,
    /// The most rows of state once all time has passed.
    state_limit: i64,
}

fn views() -> Vec<View> {
    let view = |query: &str, oracle: &str, state_limit| View {
        query: query.to_owned(),
        oracle: oracle.to_owned(),
        closes: None,
        state_limit,
    };
    let mut views: Vec<View> = FREED.iter().map(|query| view(query, query, 0)).collect();
    views.extend(TRIMMED.iter().map(|(query, oracle)| view(query, oracle.unwrap_or(query), 12)));
    for (window, plain, closes) in WINDOWS {
        for query in OVER_WINDOWS {
            let (query, oracle) = (query.replace('$', window), query.replace('$', plain));
            views.push(view(&query, &oracle, 0));
            views.push(View { closes: Some(closes), ..view(&format!("{query} EMIT AFTER WATERMARK"), &oracle, 0) });
        }
    }
    views
}

/// A table as the rule for late rows leaves it. Times are seconds.
#[derive(Default)]
struct Model {
    watermark: Option<i64>,
    accepted: usize,
}

struct Run {
    client: Client,
    views: Vec<(String, View)>,
    models: [Model; 2],
    delay: i64,
    lateness: i64,
    /// What has been run, to show with a failure.
    script: String,
}

impl Run {
    fn execute(&mut self, sql: &str) {
        self.script += &format!("{sql};\n");
        self.client.run(sql);
    }

    fn create(&mut self, view: View) {
        let name = format!("v{}", self.views.len());
        self.client.run(&format!("CREATE MATERIALIZED VIEW {name} AS {}", view.query));
        self.views.push((name, view));
    }

    /// One commit, with rows for one table or both.
    fn insert(&mut self, events: &[(usize, i64, String)]) {
        let mut statements = Vec::new();
        for (table, second, values) in events {
            let model = &mut self.models[*table];
            model.accepted += usize::from(model.watermark.is_none_or(|mark| *second >= mark - self.lateness));
            model.watermark = model.watermark.max(Some(second - self.delay));
            statements.push(format!("INSERT INTO {} VALUES ({values}, {})", TABLES[*table], timestamp(*second)));
        }
        self.execute(&statements.join("; "));
    }

    fn advance(&mut self, table: usize, second: i64) {
        self.models[table].watermark = self.models[table].watermark.max(Some(second));
        let (minutes, seconds) = (second / 60, second % 60);
        self.execute(&format!("ALTER TABLE {} ADVANCE WATERMARK TO '2024-01-01 0:{minutes}:{seconds}'", TABLES[table]));
    }

    fn sorted(&mut self, query: &str) -> Vec<String> {
        let mut rows = self.client.lines(query);
        rows.sort();
        rows
    }

    fn check(&mut self, index: usize) {
        let (name, View { query, oracle, closes, .. }) = &self.views[index];
        let (contents, query) = (format!("SELECT * FROM {name}"), query.clone());
        let watermark = self.models[0].watermark.map_or("NULL".to_owned(), timestamp);
        let closed = closes.map_or("true".to_owned(), |closes| format!("window_end {closes} {watermark}"));
        let one_off = closes.is_none() && query != *oracle;
        let expected = self.sorted(&format!("SELECT * FROM ({oracle}) oracle WHERE {closed}"));
        assert_eq!(self.sorted(&contents), expected, "\n{}{query}", self.script);
        if one_off {
            assert_eq!(self.sorted(&query), expected, "as a one-off query:\n{}{query}", self.script);
        }
    }

    fn check_end(&mut self) {
        for (table, model) in TABLES.iter().zip(&self.models) {
            assert_eq!(self.client.lines(&format!("SELECT * FROM {table}")).len(), model.accepted, "{}", self.script);
        }
        let mut unfreed = Vec::new();
        for (name, view) in &self.views {
            let state =
                format!("SELECT coalesce(sum(state_rows), 0) FROM millrace.operators WHERE relation = '{name}'");
            let rows: i64 = self.client.lines(&state)[0].parse().unwrap();
            unfreed.extend((rows > view.state_limit).then(|| format!("{rows} rows: {}", view.query)));
            if view.closes.is_some() && self.lateness == 0 {
                let changes = format!("SELECT _diff, window_start, window_end, k FROM changes('{name}', 0)");
                let mut seen = HashSet::new();
                let is_once = |change: String| change.starts_with("1 ") && seen.insert(change);
                assert!(self.client.lines(&changes).into_iter().all(is_once), "\n{}{}", self.script, view.query);
            }
        }
        assert!(unfreed.is_empty(), "state is not freed:\n{}", unfreed.join("\n"));
    }
}

fn timestamp(second: i64) -> String {
    format!("TIMESTAMP '2024-01-01' + INTERVAL '{second} s'")
}

fn run(seed: u64, server: Server, lateness: i64) {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let (delay, disorder, batch_limit) = (rng.random_range(0..4), rng.random_range(1..10), rng.random_range(3..14));
    let script = format!("-- MILLRACE_FUZZ_SEED={seed}\n");
    let mut run = Run { client: server.connect(), views: vec![], models: Default::default(), delay, lateness, script };
    for table in TABLES {
        run.execute(&format!(
            "CREATE TABLE {table} (k int, v int, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '{delay} s')
             WITH (allowed_lateness = '{lateness} seconds')"
        ));
    }
    run.client.run(ORACLES);
    let (early, mut late): (Vec<View>, Vec<View>) = views().into_iter().partition(|_| rng.random_bool(0.75));
    early.into_iter().for_each(|view| run.create(view));
    let mut now = 0;
    while now < EVENTS {
        let mut events = Vec::new();
        for _ in 0..rng.random_range(1..batch_limit) {
            let [k, v] = [2, 5].map(|bound| match rng.random_range(0..12) {
                0 => "NULL".to_owned(),
                _ => rng.random_range(0..bound).to_string(),
            });
            now += rng.random_range(0..3);
            events.push((usize::from(rng.random_bool(0.4)), now - rng.random_range(0..disorder), format!("{k}, {v}")));
        }
        run.insert(&events);
        if rng.random_bool(0.15) {
            run.advance(rng.random_range(0..2), now);
        }
        if now > EVENTS / 2 {
            late.drain(..).for_each(|view| run.create(view));
        }
        (0..run.views.len()).filter(|_| rng.random_bool(0.2)).for_each(|view| run.check(view));
    }
    assert_eq!(
        run.client.lines("SELECT sum(state_rows + spilled_bytes) > 0 FROM millrace.operators WHERE relation LIKE 'v%'"),
        ["t"]
    );
    (0..TABLES.len()).for_each(|table| run.advance(table, 3000));
    (0..run.views.len()).for_each(|view| run.check(view));
    run.check_end();
}

fn seed(default: u64) -> u64 {
    env::var("MILLRACE_FUZZ_SEED").map_or(default, |seed| seed.parse().unwrap())
}

#[test]
fn on_one_worker() {
    run(seed(1), Server::start(1), 0);
}

#[test]
fn on_four_workers() {
    run(seed(2), Server::start(4), 0);
}

#[test]
fn with_allowed_lateness_on_one_worker() {
    run(seed(3), Server::start(1), 4);
}

#[test]
fn with_allowed_lateness_on_four_workers() {
    run(seed(4), Server::start(4), 2);
}

#[test]
fn with_all_state_on_disk() {
    run(seed(5), Server::start_with(2, &["--memory-limit", "1kB"]), 3);
}
