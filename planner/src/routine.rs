//! Functions and procedures, as the catalog keeps them.
//!
//! A routine is a [`Relation`](crate::catalog::Relation) of kind `Routine`, so it has an id, a schema and
//! dependencies like any other. Its name is apart from those of tables, and is shared by its overloads.

use millrace_scalar::{Expr, SqlType};
use serde::{Deserialize, Serialize};

use crate::catalog::{Definition, Kind, ObjectType, View};
use crate::procedure::Procedure;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    /// Without the table of a process function.
    pub parameters: Vec<RoutineParameter>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoutineParameter {
    /// Empty if it is known only by its number.
    pub name: String,
    /// Has no length, precision or scale.
    pub ty: SqlType,
    /// Reads no column, and has the parameter's type.
    pub default: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Function(Function),
    Procedure(Procedure),
}

/// The columns of its definition are those of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub returns: Returns,
    /// A NULL argument gives NULL, or no rows, without a call.
    pub strict: bool,
    pub code: Code,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Returns {
    Value,
    /// `SETOF` a type: one column, named after the function.
    Set,
    Table,
    /// Rows, from a process function whose `TABLE` parameter has this name.
    Process(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Code {
    /// Bound again wherever it is called, in the caller's time zone.
    Sql(View),
    JavaScript(String),
}

impl Routine {
    pub fn object_type(&self) -> ObjectType {
        self.function().map_or(ObjectType::Procedure, |_| ObjectType::Function)
    }

    pub fn function(&self) -> Option<&Function> {
        match &self.body {
            Body::Function(function) => Some(function),
            Body::Procedure(_) => None,
        }
    }

    pub fn takes_table(&self) -> bool {
        self.function().is_some_and(|function| matches!(function.returns, Returns::Process(_)))
    }

    /// Two routines of one name may not agree on this. It is written as in `integer, text`.
    pub fn signature(&self) -> String {
        signature(self.takes_table(), self.parameters.iter().map(|parameter| &parameter.ty))
    }
}

impl Definition {
    /// The text that is bound again at each use of a plain view, a function in SQL or a procedure.
    pub(crate) fn stored_query(&self) -> Option<&View> {
        match &self.kind {
            Kind::View(query)
            | Kind::Routine(Routine { body: Body::Function(Function { code: Code::Sql(query), .. }), .. }) => {
                Some(query)
            }
            _ => self.procedure().map(|procedure| &procedure.body),
        }
    }
}

pub(crate) fn signature<'a>(takes_table: bool, types: impl Iterator<Item = &'a SqlType>) -> String {
    let table = takes_table.then(|| "table".to_owned());
    table.into_iter().chain(types.map(SqlType::to_string)).collect::<Vec<_>>().join(", ")
}
