//! What a client sees of a statement before it runs: column names, parameter types, positions and limits.

use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_scalar::{Env, SqlResult, SqlType};

use crate::access::{Access, RoleId};
use crate::catalog::{Catalog, Name, Relation};
use crate::statement::Statement;
use crate::{Context, Description, describe, parse, plan};

#[derive(Default)]
struct OneTable(Option<Arc<Relation>>);

impl Catalog for OneTable {
    fn has_schema(&self, schema: &str) -> bool {
        schema == "public"
    }

    fn find(&self, name: &Name) -> Option<Arc<Relation>> {
        self.0.clone().filter(|table| table.name == *name)
    }

    fn get(&self, _: RelationId) -> Option<Arc<Relation>> {
        self.0.clone()
    }

    fn in_schema(&self, _: &str) -> Vec<Arc<Relation>> {
        Vec::from_iter(self.0.clone())
    }

    fn indexes(&self, _: RelationId) -> Vec<Arc<Relation>> {
        Vec::new()
    }

    fn routines(&self, _: &Name) -> Vec<Arc<Relation>> {
        Vec::new()
    }
}

/// Describes the script's last statement, on a stack as large as a session's.
fn described(script: &str) -> SqlResult<Description> {
    let run = || {
        let (empty, search_path, env) = (OneTable::default(), ["public".to_owned()], Env::default());
        let context = Context {
            catalog: &empty,
            search_path: &search_path,
            env: &env,
            access: &Access::default(),
            role: RoleId::ADMIN,
            user: "ada",
            session_user: "ada",
            database: "millrace",
            epoch: 0,
            backend_pid: 0,
            setting: &|_| None,
        };
        let create = parse("CREATE TABLE t (id int, name varchar(9), tags text[], at timestamp)")?;
        let Statement::Create(create) = plan(&create[0], &context, &[])? else { panic!("not a definition") };
        let catalog = OneTable(Some(Arc::new(Relation { id: RelationId(1), definition: create.definition })));
        describe(parse(script)?.last().unwrap(), &Context { catalog: &catalog, ..context }, &[])
    };
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().unwrap())
}

#[test]
fn columns_are_named_as_in_postgres() {
    for (expr, name) in [
        ("id + 1", "?column?"),
        ("T.ID", "id"),
        ("1 \"Mixed\"", "Mixed"),
        ("id::text", "id"),
        ("1::bigint", "int8"),
        ("date '2020-01-01'", "date"),
        ("CASE WHEN true THEN 1 END", "case"),
        ("CASE WHEN true THEN 1 ELSE id END", "id"),
        ("tags[1]", "tags"),
        ("trim(name)", "btrim"),
        ("at AT TIME ZONE 'UTC'", "timezone"),
        ("pg_catalog.count(*)", "count"),
        ("(SELECT max(id) FROM t)", "max"),
        ("(SELECT * FROM (SELECT 1 AS one) s)", "one"),
        ("EXISTS (SELECT)", "exists"),
    ] {
        assert_eq!(described(&format!("SELECT {expr} FROM t")).unwrap().columns.unwrap()[0].name, name, "{expr}");
    }
}

#[test]
fn parameters_take_their_types_from_their_places() {
    use SqlType::*;
    for (sql, types) in [
        ("SELECT $1, $2::date FROM t WHERE id = $3 LIMIT $4", vec![Text, Date, Int4, Int8]),
        ("INSERT INTO t VALUES ($1, $2, $3)", vec![Int4, Varchar(None), Text.array_of()]),
        ("INSERT INTO t (at) SELECT $1", vec![Timestamp(None)]),
        ("UPDATE t SET at = $2 WHERE id = ANY ($1)", vec![Int4.array_of(), Timestamp(None)]),
        ("SELECT 1 FROM t WHERE $1 IS NULL OR id IN ($1, 2)", vec![Int4]),
        ("SELECT $1 UNION SELECT at FROM t", vec![Timestamp(None)]),
        ("DECLARE c CURSOR FOR SELECT lag(id, $1) OVER (ROWS $2 PRECEDING) FROM t", vec![Int4, Int8]),
    ] {
        assert_eq!(described(sql).unwrap().parameters, types, "{sql}");
    }
}

#[test]
fn errors_point_at_their_cause() {
    for (marked, state) in [
        ("SELECT 'é';\nSELECT id,\n  ▸nope FROM t", "42703"),
        ("SELECT 1 FROM ▸nope", "42P01"),
        ("SELECT id * 2 ▸+ name FROM t", "42883"),
        ("SELECT ▸nope(id) FROM t", "42883"),
        ("SELECT 1 FROM t WHERE ▸id", "42804"),
        ("SELECT sum(id), ▸id FROM t", "42803"),
        ("SELECT 1::▸nope", "42704"),
        ("SELECT 1 ▸2", "42601"),
        ("SELECT 1 + ▸FROM t", "42601"),
        ("SELECT 1 +▸", "42601"),
        ("SELECT ▸'open", "42601"),
        ("CREATE TABLE u (id int ▸PRIMARY)", "42601"),
        ("INSERT INTO t VALUES (▸'one')", "22P02"),
        ("INSERT INTO t (id, ▸nope) VALUES (1, 2)", "42703"),
    ] {
        let error = described(&marked.replace('▸', "")).unwrap_err();
        let position = marked.chars().position(|ch| ch == '▸').map(|index| index + 1);
        assert_eq!((error.state.code(), error.position), (state, position), "{marked}");
    }
}

#[test]
fn statements_past_the_limits_are_refused() {
    let nested = |open: &str, core: &str, close: &str, depth| open.repeat(depth) + core + &close.repeat(depth);
    for sql in [
        format!("SELECT {}", nested("(", "1", ")", 1001)),
        format!("SELECT {}", nested("(SELECT ", "1", ")", 600)),
        format!("SELECT {}", nested("", "1", " + 1", 1001)),
        format!("SELECT {}", nested("", "true", " AND true", 10_200)),
        format!("SELECT {}", nested("(", "true", " BETWEEN false AND true)", 30)),
        nested("", "SELECT 1", " UNION SELECT 1", 10_200),
        nested("", "SELECT FROM t", " JOIN t", 1020),
    ] {
        assert_eq!(described(&sql).unwrap_err().state.code(), "54001", "{}", &sql[..40]);
    }
    described(&format!("SELECT {}", nested("", "true", " OR 1 + 1 = 2", 10_000))).unwrap();
}
