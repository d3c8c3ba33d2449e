//! The functions that read the catalog or the session.
//!
//! Each is declared by its signature, with types by their names in `pg_type`. A bar parts the types that
//! an argument may have, the preferred first, and an empty choice lets it be left out:
//!
//! ```text
//! pg_get_viewdef(text|oid, bool|) text
//! pg_get_keywords() setof word text, catcode char
//! ```

mod definitions;
mod privileges;
mod server;
mod sessions;

use std::sync::LazyLock;

use millrace_scalar::system::CatalogFunction;
use millrace_scalar::{Column, Datum, SqlResult, SqlType};

use super::Viewer;
use super::sheet::{Value, column, named_type};

type Body = fn(&Viewer, Args) -> SqlResult<Datum>;

/// Unless declared otherwise, a function has no effect, and a NULL argument makes it NULL.
struct Declaration {
    signature: &'static str,
    body: Body,
    is_volatile: bool,
    is_strict: bool,
}

const fn declare(signature: &'static str, body: Body) -> Declaration {
    Declaration { signature, body, is_volatile: false, is_strict: true }
}

impl Declaration {
    const fn volatile(self) -> Self {
        Self { is_volatile: true, ..self }
    }

    const fn takes_nulls(self) -> Self {
        Self { is_strict: false, ..self }
    }

    fn overloads(&self, id: usize) -> impl Iterator<Item = CatalogFunction> {
        let (name, rest) = self.signature.split_once('(').expect("a signature has parentheses");
        let (params, result) = rest.split_once(") ").expect("a signature has a result");
        let lists = params.split(", ").fold(vec![Vec::new()], |lists: Vec<Vec<SqlType>>, choices| {
            let choices = choices.split('|').map(|choice| (!choice.is_empty()).then(|| named_type(choice)));
            choices.flat_map(|choice| lists.iter().map(move |list| [&list[..], choice.as_slice()].concat())).collect()
        });
        let set = result.strip_prefix("setof ");
        let columns = match set {
            Some(list) => list.split(", ").map(column).collect(),
            None => vec![Column::new(name, named_type(result))],
        };
        let (returns_set, is_volatile, is_strict) = (set.is_some(), self.is_volatile, self.is_strict);
        lists.into_iter().map(move |params| CatalogFunction {
            id,
            name,
            params,
            columns: columns.clone(),
            returns_set,
            is_volatile,
            is_strict,
        })
    }
}

static DECLARATIONS: LazyLock<Vec<&Declaration>> =
    LazyLock::new(|| [definitions::ALL, privileges::ALL, server::ALL, sessions::ALL].into_iter().flatten().collect());

/// In the order of their names.
static FUNCTIONS: LazyLock<Vec<CatalogFunction>> = LazyLock::new(|| {
    let mut all: Vec<_> = DECLARATIONS.iter().enumerate().flat_map(|(id, declared)| declared.overloads(id)).collect();
    all.sort_by_key(|function| function.name);
    all
});

pub fn all() -> &'static [CatalogFunction] {
    &FUNCTIONS
}

pub fn overloads(name: &str) -> &'static [CatalogFunction] {
    let rest = &FUNCTIONS[FUNCTIONS.partition_point(|function| function.name < name)..];
    &rest[..rest.partition_point(|function| function.name == name)]
}

pub fn call(function: &CatalogFunction, viewer: &Viewer, args: &[Datum]) -> SqlResult<Datum> {
    (DECLARATIONS[function.id].body)(viewer, Args(args))
}

fn give(value: impl Value) -> SqlResult<Datum> {
    Ok(value.datum())
}

/// The arguments of one call. What is NULL or left out reads as zero, empty or false.
#[derive(Clone, Copy)]
struct Args<'a>(&'a [Datum]);

impl<'a> Args<'a> {
    fn int(self, index: usize) -> Option<i64> {
        if let Some(Datum::Int(value)) = self.0.get(index) { Some(*value) } else { None }
    }

    fn oid(self, index: usize) -> u32 {
        self.int(index).unwrap_or(0) as u32
    }

    fn string(self, index: usize) -> Option<&'a str> {
        if let Some(Datum::Text(text)) = self.0.get(index) { Some(text) } else { None }
    }

    fn text(self, index: usize) -> &'a str {
        self.string(index).unwrap_or_default()
    }

    fn flag(self, index: usize) -> bool {
        self.0.get(index) == Some(&Datum::Bool(true))
    }
}
