//! The functions that `pg_proc` lists: those built in, and those of the catalog.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use millrace_incremental::plan::RelationId;
use millrace_planner::access::{Object, RoleId};
use millrace_planner::catalog::{Kind, Relation};
use millrace_planner::routine::{Code, Returns, Routine};
use millrace_scalar::system::quote_identifier;
use millrace_scalar::{Column, SqlType, Volatility, registry};

use super::directory::Directory;
use super::{CATALOG_SCHEMA, functions, types};

/// Built-in functions are numbered from here, in the order of their signatures.
const FIRST_BUILT_IN: u32 = 9000;

/// Each with its OID.
pub const LANGUAGES: [(u32, &str); 3] = [(12, "internal"), (14, "sql"), (15, "javascript")];

#[derive(Clone)]
pub struct Proc {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub owner: RoleId,
    pub params: Vec<u32>,
    pub result: u32,
    pub returns_set: bool,
    pub is_variadic: bool,
    pub is_strict: bool,
    pub volatility: Volatility,
    /// Absent for what is built in.
    pub relation: Option<Arc<Relation>>,
}

static BUILT_IN: LazyLock<Vec<Proc>> = LazyLock::new(|| {
    let plain = |name: &str, params, result| Proc {
        oid: 0,
        schema: CATALOG_SCHEMA.to_owned(),
        name: name.to_owned(),
        owner: RoleId::ADMIN,
        params,
        result,
        returns_set: false,
        is_variadic: false,
        is_strict: true,
        volatility: Volatility::Immutable,
        relation: None,
    };
    let scalar = registry::signatures().map(|found| Proc {
        is_variadic: found.is_variadic,
        is_strict: found.is_strict,
        volatility: found.volatility,
        ..plain(found.name, found.params, found.result)
    });
    let of_catalog = functions::all().iter().filter(|found| !found.name.contains('.')).map(|found| Proc {
        returns_set: found.returns_set,
        is_strict: found.is_strict,
        volatility: if found.is_volatile { Volatility::Volatile } else { Volatility::Stable },
        ..plain(found.name, found.params.iter().map(SqlType::oid).collect(), result_type(&found.columns))
    });
    let directions = |ty: &types::Type| ["in", "out", "recv", "send"].map(|direction| ty.io_function(direction));
    let of_types: BTreeSet<String> = types::all().iter().flat_map(directions).collect();
    let of_types = of_types.iter().map(|name| plain(name, Vec::new(), types::VOID));
    let mut all: Vec<Proc> = scalar.chain(of_catalog).chain(of_types).collect();
    all.sort_by(|left, right| (&left.name, &left.params).cmp(&(&right.name, &right.params)));
    all.iter_mut().zip(FIRST_BUILT_IN..).for_each(|(proc, oid)| proc.oid = oid);
    all
});

fn result_type(columns: &[Column]) -> u32 {
    match columns {
        [] => types::VOID,
        [only] => only.ty.oid(),
        _ => types::RECORD,
    }
}

pub fn built_in() -> &'static [Proc] {
    &BUILT_IN
}

/// The OID of the first overload.
pub fn built_in_oid(name: &str) -> u32 {
    FIRST_BUILT_IN + BUILT_IN.partition_point(|proc| proc.name.as_str() < name) as u32
}

impl Directory {
    pub fn user_procs(&self) -> impl Iterator<Item = Proc> {
        self.catalog().relations().filter_map(|relation| self.user_proc(relation))
    }

    pub fn proc(&self, oid: u32) -> Option<Proc> {
        let built_in = oid.checked_sub(FIRST_BUILT_IN).and_then(|position| BUILT_IN.get(position as usize));
        built_in.cloned().or_else(|| self.user_proc(self.catalog().get(RelationId(oid.into()))?))
    }

    fn user_proc(&self, relation: &Arc<Relation>) -> Option<Proc> {
        let Kind::Routine(routine) = &relation.kind else { return None };
        let function = routine.function();
        Some(Proc {
            oid: relation.id.0 as u32,
            schema: relation.name.schema.clone(),
            name: relation.name.name.clone(),
            owner: self.catalog().access.owner(&Object::Relation(relation.id)),
            params: routine.parameters.iter().map(|parameter| parameter.ty.oid()).collect(),
            result: result_type(&relation.columns),
            returns_set: function.is_some_and(|function| function.returns != Returns::Value),
            is_variadic: false,
            is_strict: function.is_some_and(|function| function.strict),
            volatility: match function.map(|function| &function.code) {
                Some(Code::JavaScript(_)) => Volatility::Immutable,
                Some(Code::Sql(_)) => Volatility::Stable,
                None => Volatility::Volatile,
            },
            relation: Some(relation.clone()),
        })
    }
}

pub fn type_name(oid: u32) -> String {
    types::get(oid).map_or_else(|| "???".to_owned(), |ty| ty.format(None))
}

impl Proc {
    pub fn routine(&self) -> Option<&Routine> {
        if let Kind::Routine(routine) = &self.relation.as_ref()?.kind { Some(routine) } else { None }
    }

    pub fn is_procedure(&self) -> bool {
        self.routine().is_some_and(|routine| routine.function().is_none())
    }

    pub fn language(&self) -> (u32, &'static str) {
        match self.routine().map(|routine| routine.function().map(|function| &function.code)) {
            None => LANGUAGES[0],
            Some(Some(Code::JavaScript(_))) => LANGUAGES[2],
            Some(_) => LANGUAGES[1],
        }
    }

    pub fn source(&self) -> String {
        match self.routine().and_then(Routine::function).map(|function| &function.code) {
            Some(Code::Sql(body)) => body.query.clone(),
            Some(Code::JavaScript(code)) => code.clone(),
            None => self.relation.as_ref().map_or(&self.name, |relation| &relation.sql).clone(),
        }
    }

    /// The columns of `RETURNS TABLE`.
    pub fn table_columns(&self) -> &[Column] {
        match (self.routine().and_then(Routine::function).map(|function| &function.returns), &self.relation) {
            (Some(Returns::Table | Returns::Process(_)), Some(relation)) => &relation.columns,
            _ => &[],
        }
    }

    /// As its definition has them.
    pub fn arguments(&self, with_defaults: bool) -> String {
        let Some(routine) = self.routine() else {
            let marker =
                |position| if self.is_variadic && position + 1 == self.params.len() { "VARIADIC " } else { "" };
            let params = self.params.iter().enumerate().map(|(at, &oid)| format!("{}{}", marker(at), type_name(oid)));
            return params.collect::<Vec<_>>().join(", ");
        };
        let table = routine.function().and_then(|function| match &function.returns {
            Returns::Process(name) => Some(format!("TABLE {}", quote_identifier(name))),
            _ => None,
        });
        let parameters = routine.parameters.iter().map(|parameter| {
            let name = Some(&parameter.name).filter(|name| !name.is_empty()).map(|name| quote_identifier(name) + " ");
            let default = parameter.default.as_ref().filter(|_| with_defaults).map(|value| format!(" DEFAULT {value}"));
            format!("{}{}{}", name.unwrap_or_default(), parameter.ty, default.unwrap_or_default())
        });
        table.into_iter().chain(parameters).collect::<Vec<_>>().join(", ")
    }

    /// What follows `RETURNS`.
    pub fn returns(&self) -> Option<String> {
        let column = |column: &Column| format!("{} {}", quote_identifier(&column.name), column.ty);
        match self.table_columns() {
            _ if self.is_procedure() => None,
            [] => Some(format!("{}{}", if self.returns_set { "SETOF " } else { "" }, type_name(self.result))),
            columns => Some(format!("TABLE({})", columns.iter().map(column).collect::<Vec<_>>().join(", "))),
        }
    }
}
