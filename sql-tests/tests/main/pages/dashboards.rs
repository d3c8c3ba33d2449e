//! Stored dashboards and previews, as their viewers see them.

use millrace_sql_tests::{Server, Sql, wait_until};
use serde_json::{Value, json};

use super::{Page, answer, as_role, post, start};
use crate::http::{get, status};

const SHOP: &str = "
    CREATE TABLE sales (region text, amount int CHECK (amount > 0));
    INSERT INTO sales VALUES ('north', 1), ('north', 2), ('south', 4);
    CREATE DASHBOARD shop WITH (title = 'Shop') (
      region INPUT text WITH (default = 'north') AS (SELECT DISTINCT region FROM sales ORDER BY 1),
      total NUMBER AS (SELECT sum(amount) FROM sales WHERE :region IS NULL OR region = :region),
      sell FORM AS (INSERT INTO sales VALUES (:region, :amount)));
    CREATE USER ann";

fn shop(server: &Server, role: &str, inputs: Value) -> Page {
    Page::open(server, role, json!({ "dashboard": "shop", "inputs": inputs }))
}

#[test]
fn viewers_with_equal_inputs_share_a_query_until_the_last_leaves() {
    let (server, mut admin) = start(SHOP);
    let inputs =
        [json!({}), json!({ "region": "north" }), json!({ "region": null }), json!({ "region": "' OR true --" })];
    let mut pages = inputs.map(|inputs| shop(&server, "millrace", inputs));
    admin.run("INSERT INTO sales VALUES ('north', 8)");
    for (page, total) in pages.iter_mut().zip([json!("11"), json!("11"), json!("15"), Value::Null]) {
        page.expect("total", "/rows/0/0", total);
        page.expect("region", "/rows", json!([["north"], ["south"]]));
    }
    assert_eq!(admin.lines("SELECT viewers FROM millrace.live_queries ORDER BY 1"), ["1", "1", "2", "4"]);
    drop(pages);
    let running = "SELECT 1 FROM millrace.live_queries UNION SELECT 1 FROM millrace.operators";
    wait_until("the queries have ended", || admin.lines(running).is_empty());
}

#[test]
fn all_widgets_show_one_epoch() {
    let (server, mut admin) = start(
        "CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE MATERIALIZED VIEW over_b AS SELECT count(*) FROM b;
         CREATE DASHBOARD shop (a NUMBER AS (SELECT count(*) FROM a), b NUMBER AS (TABLE over_b))",
    );
    let mut page = shop(&server, "millrace", json!({}));
    ["a", "b"].iter().for_each(|widget| page.expect(widget, "/rows", json!([["0"]])));
    std::thread::scope(|scope| {
        let watching = scope.spawn(|| {
            for _ in 0..6 {
                page.advance().unwrap();
                assert_eq!(page.results["a"]["rows"], page.results["b"]["rows"]);
            }
        });
        while !watching.is_finished() {
            admin.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)");
        }
    });
}

#[test]
fn a_grant_shows_the_widgets_and_nothing_more() {
    let (server, mut admin) = start(SHOP);
    let listed = || answer(as_role("ann", get(&server, "/api/dashboards")));
    let sell = |amount: &str| {
        let body = json!({ "values": { "amount": amount }, "inputs": { "region": "south" } });
        answer(as_role("ann", post(&server, "/api/dashboards/shop/forms/sell", &body)))
    };
    assert_eq!(listed(), json!([]));
    assert_eq!(status(as_role("ann", post(&server, "/api/stream", &json!({ "dashboard": "shop" })))), 403);
    admin.run("GRANT SELECT ON DASHBOARD shop TO ann");
    assert_eq!([&listed()[0]["title"], &listed()[0]["editable"]], [&json!("Shop"), &json!(false)]);
    assert_eq!(answer(get(&server, "/api/dashboards/shop"))["shared_with"], json!(["ann"]));

    let mut page = shop(&server, "ann", json!({ "region": "south" }));
    page.expect("total", "/rows", json!([["4"]]));
    let form = &page.heading["definition"]["widgets"][2];
    assert_eq!(
        [&form["sql"], &form["allowed"], &form["fields"][0]["type"]],
        [&Value::Null, &json!(false), &json!("integer")]
    );
    assert_eq!(sell("8")["sqlstate"], "42501");
    let query = "SELECT sum(amount) FROM sales";
    Page::open(&server, "ann", json!({ "queries": { "q": query } })).expect("q", "/error/sqlstate", json!("42501"));

    admin.run("GRANT INSERT ON sales TO ann");
    assert_eq!(
        [&sell("many")["sqlstate"], &sell("-1")["sqlstate"], &sell("8")["tag"]],
        ["22P02", "23514", "INSERT 0 1"]
    );
    page.expect("total", "/rows", json!([["12"]]));
    assert_eq!(page.heading["definition"]["widgets"][2]["allowed"], true);
    admin.run("REVOKE SELECT ON DASHBOARD shop FROM ann; INSERT INTO sales VALUES ('south', 100)");
    assert_eq!(page.failure(), "42501");
    assert_eq!(page.results["total"]["rows"], json!([["12"]]));
}

#[test]
fn widgets_read_with_the_privileges_that_their_owner_has_now() {
    let (server, mut admin) = start(SHOP);
    admin.run("GRANT SELECT ON sales TO ann; ALTER DASHBOARD shop OWNER TO ann");
    let mut page = shop(&server, "millrace", json!({}));
    page.expect("total", "/rows", json!([["3"]]));
    admin.run("REVOKE SELECT ON sales FROM ann");
    page.expect("total", "/error/sqlstate", json!("42501"));
    admin.run("GRANT SELECT ON sales TO ann");
    page.expect("total", "/rows", json!([["3"]]));
}

#[test]
fn a_failing_widget_leaves_the_others_alone_and_quotes_no_hidden_row() {
    let (server, mut admin) = start(
        "CREATE TABLE t (v text); CREATE USER ann;
         CREATE MATERIALIZED VIEW strict WITH (on_error = 'fail') AS SELECT v::int FROM t;
         CREATE DASHBOARD shop (n INPUT int, typed NUMBER AS (SELECT :n), all NUMBER AS (SELECT count(*) FROM t),
           lossy TABLE AS (SELECT v::int FROM t), strict TABLE AS (TABLE strict));
         GRANT SELECT ON DASHBOARD shop TO ann",
    );
    let mut pages = ["millrace", "ann"].map(|role| shop(&server, role, json!({ "n": "ten" })));
    pages[0].expect("strict", "/rows", json!([]));
    admin.run("INSERT INTO t VALUES ('private')");
    for (page, may_see) in pages.iter_mut().zip([true, false]) {
        page.expect("typed", "/error/sqlstate", json!("22P02"));
        page.expect("strict", "/error/sqlstate", json!("22P02"));
        page.expect("all", "/rows", json!([["1"]]));
        while !page.results.get("lossy").is_some_and(|result| result["warning"].is_string()) {
            page.advance().unwrap();
        }
        for widget in ["lossy", "strict"] {
            assert_eq!(page.results[widget].to_string().contains("private"), may_see, "{}", page.results[widget]);
        }
    }
    let mut latecomer = Page::open(&server, "millrace", json!({ "queries": { "strict": "TABLE strict" } }));
    latecomer.expect("strict", "/error/message", json!("invalid input syntax for type integer: \"private\""));
    admin.run("UPDATE t SET v = '7'");
    [&mut pages[1], &mut latecomer].into_iter().for_each(|page| page.expect("strict", "/rows", json!([["7"]])));
}

#[test]
fn changes_to_definitions_reach_the_viewers_and_outlive_restarts() {
    let (mut server, mut admin) = start(SHOP);
    let mut page = shop(&server, "millrace", json!({}));
    page.expect("total", "/rows", json!([["3"]]));
    admin.run(
        "CREATE VIEW shown AS SELECT min(amount) AS n FROM sales; GRANT SELECT ON DASHBOARD shop TO ann; CHECKPOINT;
         CREATE OR REPLACE DASHBOARD shop (total NUMBER AS (SELECT n FROM shown))",
    );
    page.expect("total", "/rows", json!([["1"]]));
    admin.run("CREATE OR REPLACE VIEW shown AS SELECT max(amount) AS n FROM sales; ALTER VIEW shown RENAME TO largest");
    page.expect("total", "/rows", json!([["4"]]));
    for _ in 0..2 {
        server.restart(1);
        shop(&server, "ann", json!({})).expect("total", "/rows", json!([["4"]]));
        server.connect().run("CHECKPOINT");
    }
    let mut page = shop(&server, "ann", json!({}));
    server.connect().run("DROP VIEW largest CASCADE");
    assert_eq!(page.failure(), "42704");
}

#[test]
fn a_definition_is_previewed_and_saved_as_the_statement_that_gives_it_back() {
    let (server, mut admin) = start(SHOP);
    let hostile = "</script>\"'); DROP TABLE sales; --";
    let mut definition = json!({ "name": hostile, "options": { "title": hostile }, "widgets": [
        { "name": "from", "kind": "input", "type": "timestamp without time zone", "category": "time", "options": { "top": 1 }, "sql": null },
        { "name": hostile, "kind": "bar", "options": { "min": -0.5, "stacked": true }, "sql": "-- all\nSELECT count(*) FROM sales" },
    ] });
    let convert = |definition: &Value| answer(post(&server, "/api/definition", &json!({ "definition": definition })));
    let converted = convert(&definition);
    assert_eq!(converted["definition"], definition);
    admin.run(converted["sql"].as_str().unwrap());
    let mut saved = Page::open(&server, "millrace", json!({ "dashboard": hostile }));
    saved.expect(hostile, "/rows", json!([["3"]]));
    assert_eq!(saved.heading["definition"], definition);

    let escaping = json!({ "name": "a", "kind": "table", "sql": "SELECT 1), b TABLE AS (SELECT 2" });
    definition["widgets"].as_array_mut().unwrap().push(escaping);
    assert_eq!(convert(&definition)["sqlstate"], "42601");
    definition["widgets"][0]["options"]["width"] = json!(0);
    let mut preview = Page::open(&server, "millrace", json!({ "definition": definition }));
    preview.expect("a", "/error/sqlstate", json!("42601"));
    preview.expect("from", "/error/sqlstate", json!("22023"));
    preview.expect(hostile, "/rows", json!([["3"]]));
}

#[test]
fn an_error_in_a_widget_points_into_the_script() {
    let (server, _) = start(SHOP);
    for (widgets, culprit) in [
        ("é TABLE AS (\n SELECT 'é', wrong FROM sales)", "wrong"),
        ("a TABLE AS (SELECT :wrong)", ":wrong"),
        ("a TABLE AS (SELECT 1 1)", "1))"),
        ("a TABLE WITH (wrong = 1) AS (SELECT 1)", "wrong"),
        ("wrong LINE WITH (x = 'x') AS (SELECT 1)", "wrong"),
    ] {
        let sql = format!("SELECT 1; CREATE DASHBOARD d ({widgets})");
        let position = sql[..sql.find(culprit).unwrap()].chars().count() + 1;
        assert_eq!(answer(post(&server, "/api/sql", &json!({ "sql": sql })))["error"]["position"], position, "{sql}");
    }
}

#[test]
fn one_role_can_start_only_so_many_queries() {
    let (server, mut admin) = start("CREATE USER ann");
    let page = |role, first: usize| {
        let queries = Value::from_iter((first..first + 100).map(|n| (format!("q{n:03}"), format!("SELECT {n}"))));
        Page::open(&server, role, json!({ "queries": queries }))
    };
    let mut pages = [0, 100, 200].map(|first| page("ann", first));
    pages[2].expect("q256", "/error/sqlstate", json!("54000"));
    assert_eq!(admin.lines("SELECT count(*) FROM millrace.live_queries"), ["256"]);
    Page::open(&server, "millrace", json!({ "queries": { "q": "SELECT 1" } })).expect("q", "/rows", json!([["1"]]));
}

#[test]
fn a_name_with_a_dot_does_not_hide_one_in_a_schema() {
    let (server, _) = start(
        r#"CREATE SCHEMA ops; CREATE DASHBOARD ops.dns (n NUMBER AS (SELECT 1));
           CREATE DASHBOARD "ops.dns" (n NUMBER AS (SELECT 2))"#,
    );
    let listed = answer(get(&server, "/api/dashboards"));
    for (index, name, shown) in [(0_usize, "ops.dns", "1"), (1, "public.ops.dns", "2")] {
        assert_eq!(listed[index]["name"], name);
        let described = answer(get(&server, &format!("/api/dashboards/{name}")));
        assert_eq!(described["definition"]["widgets"][0]["sql"], format!("SELECT {shown}"));
    }
}

#[test]
fn of_simultaneous_saves_of_one_revision_only_one_is_stored() {
    let (server, _) = start(SHOP);
    let read = || answer(get(&server, "/api/dashboards/shop"));
    let opened = read();
    let saving = |title: &str, revision: &Value| {
        let mut body = json!({ "definition": opened["definition"], "replace": true, "revision": revision });
        body["definition"]["options"]["title"] = json!(title);
        post(&server, "/api/dashboards", &body)
    };
    let titles = ["a", "b", "c", "d"];
    let requests = titles.map(|title| saving(title, &opened["revision"]));
    let answers = std::thread::scope(|scope| {
        requests.map(|request| scope.spawn(move || answer(request))).map(|thread| thread.join().unwrap())
    });
    let stored = read();
    assert!(stored["revision"].is_string() && stored["revision"] != opened["revision"], "{answers:?}");
    for (title, outcome) in titles.into_iter().zip(answers) {
        if stored["definition"]["options"]["title"] == title {
            assert_eq!(outcome["revision"], stored["revision"]);
        } else {
            assert_eq!(outcome["sqlstate"], "40001", "{outcome}");
        }
    }
    assert_eq!(status(as_role("ann", saving("hers", &stored["revision"]))), 403);
    assert_eq!(status(saving("next", &stored["revision"])), 200);
    assert_eq!(status(saving("regardless", &Value::Null)), 200);
}

#[test]
fn a_widget_that_met_the_limit_starts_later_although_its_page_is_never_idle() {
    let (server, mut admin) = start("CREATE TABLE t (n int)");
    let open = |queries: Value| Page::open(&server, "millrace", json!({ "queries": queries }));
    let numbered = |n: usize| (format!("q{n}"), format!("SELECT {n}"));
    let others = [0..100_usize, 100..200, 200..255].map(|numbers| open(numbers.map(numbered).collect()));
    let mut page = open(json!({ "busy": "SELECT count(*) FROM t", "late": "SELECT -1" }));
    page.expect("late", "/error/sqlstate", json!("54000"));
    drop(others);
    while page.results["late"]["rows"] != json!([["-1"]]) {
        admin.run("INSERT INTO t VALUES (1)");
        page.advance().unwrap();
    }
}
