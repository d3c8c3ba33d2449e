//! Statements, and the data of `COPY`.

use std::sync::Arc;
use std::thread;

use millrace::fuzzing::decode_copy;
use millrace_incremental::plan::RelationId;
use millrace_planner::access::{Access, RoleId};
use millrace_planner::catalog::{Catalog, Kind, Name, Relation};
use millrace_planner::statement::Statement;
use millrace_planner::{Context, check_size, describe, hide_secrets, parse, plan};
use millrace_scalar::{Env, text};

use super::{accepted, first_line_and_rest};

/// As a session's.
const STACK_BYTES: usize = 64 << 20;

/// Plans a script. Each statement sees what those before it have created.
pub fn statements(input: &[u8]) {
    let Ok(script) = text::from_utf8(input) else { return };
    hide_secrets(script);
    accepted(check_size(script, usize::MAX));
    let mut created = Created::default();
    script.split_inclusive(";\n").for_each(|statement| drop(created.plan(statement)));
}

/// The first line has the options, and the rest is data. How that is cut into messages must not matter.
pub fn copy(input: &[u8]) {
    let Some((options, data)) = first_line_and_rest(input) else { return };
    let mut created = Created::default();
    created.plan("CREATE TABLE t (n int, s text, x numeric(8, 2), ts timestamp, a int[])");
    let Some(Statement::CopyFrom(copy)) = created.plan(&format!("COPY t FROM STDIN {options}")) else { return };
    let decode = |piece: usize| accepted(decode_copy(copy.table.columns.clone(), &copy.options, data.chunks(piece)));
    assert_eq!(decode(usize::MAX), decode(3));
}

#[derive(Default)]
struct Created(Vec<Arc<Relation>>);

impl Created {
    /// Gives the plan of the last statement.
    fn plan(&mut self, sql: &str) -> Option<Statement> {
        let run = || {
            let mut last = None;
            for parsed in accepted(parse(sql))? {
                let context = Context {
                    catalog: self,
                    search_path: &["public".to_owned()],
                    env: &Env::default(),
                    access: &Access::default(),
                    role: RoleId::ADMIN,
                    user: "millrace",
                    session_user: "millrace",
                    database: "millrace",
                    epoch: 1,
                    backend_pid: 1,
                    setting: &|_| None,
                };
                accepted(describe(&parsed, &context, &[]));
                last = accepted(plan(&parsed, &context, &[]));
                if let Some(Statement::Create(create)) = &last
                    && create.replaces.is_none()
                    && self.find(&create.definition.name).is_none()
                {
                    let (id, definition) = (RelationId(self.0.len() as u64), create.definition.clone());
                    self.0.push(Arc::new(Relation { id, definition }));
                }
            }
            last
        };
        let session = thread::Builder::new().stack_size(STACK_BYTES);
        thread::scope(|scope| session.spawn_scoped(scope, run).unwrap().join().unwrap())
    }

    fn all(&self, wanted: impl Fn(&Relation) -> bool) -> Vec<Arc<Relation>> {
        self.0.iter().filter(|relation| wanted(relation)).cloned().collect()
    }
}

impl Catalog for Created {
    fn has_schema(&self, schema: &str) -> bool {
        schema == "public"
    }

    fn find(&self, name: &Name) -> Option<Arc<Relation>> {
        self.all(|it| it.name == *name && it.routine().is_none()).pop()
    }

    fn get(&self, id: RelationId) -> Option<Arc<Relation>> {
        self.0.get(id.0 as usize).cloned()
    }

    fn in_schema(&self, schema: &str) -> Vec<Arc<Relation>> {
        self.all(|it| it.name.schema == schema && it.routine().is_none())
    }

    fn indexes(&self, id: RelationId) -> Vec<Arc<Relation>> {
        self.all(|it| matches!(&it.kind, Kind::Index(index) if index.on == id))
    }

    fn routines(&self, name: &Name) -> Vec<Arc<Relation>> {
        self.all(|it| it.name == *name && it.routine().is_some())
    }
}
