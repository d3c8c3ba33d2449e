//! The functions and operators that expressions can call.
//!
//! An overload is one declaration: its name, its parameters, its result and a kernel over arrays.
//! [`Args`] lifts a closure over single values to such a kernel:
//!
//! ```text
//! registry.add("left", &[Text, Int4], Text, |args| args.map2(|text: &str, count: i32| left(text, count)));
//! ```
//!
//! An operator is named by its symbol, and a prefix operator has one parameter.

mod args;
mod param;
mod values;

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::array::ArrayRef;

pub use args::{Args, Operand};
pub use param::Param;
pub use values::{Elements, Input, Output, Reader};

use crate::{Datum, Env, Expr, SqlResult, SqlType};

/// How far a result can change while the arguments do not. A view keeps its time zone, so depending
/// on that is still immutable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    Immutable,
    /// Reads the clock, which stands still during a statement.
    Stable,
    Volatile,
}

/// Computes one value for each of `args.len` rows, as an array of the result's Arrow type.
pub type Kernel = Box<dyn Fn(&Args) -> SqlResult<ArrayRef> + Send + Sync>;

/// Boxes a closure as a [`Kernel`].
pub fn kernel(body: impl Fn(&Args) -> SqlResult<ArrayRef> + Send + Sync + 'static) -> SqlResult<Kernel> {
    Ok(Box::new(body))
}

/// What is known about a call before any row is.
pub struct Call<'a> {
    pub types: &'a [SqlType],
    /// The value of each argument that is the same on every row. Never NULL for a strict overload.
    pub constants: &'a [Option<Datum>],
    pub result: &'a SqlType,
    pub env: &'a Env,
}

impl Call<'_> {
    pub fn constant_text(&self, index: usize) -> Option<&str> {
        match self.constants.get(index)? {
            Some(Datum::Text(text)) => Some(text),
            _ => None,
        }
    }
}

enum Body {
    Plain(fn(&Args) -> SqlResult<ArrayRef>),
    Prepared(fn(&Call) -> SqlResult<Kernel>),
}

/// Unless declared otherwise, an overload is immutable and strict, and can fail.
pub struct Overload {
    pub(crate) params: Vec<Param>,
    pub(crate) result: Param,
    pub(crate) derive_result: Option<fn(&[Expr]) -> SqlType>,
    pub(crate) variadic: bool,
    pub(crate) volatility: Volatility,
    pub(crate) strict: bool,
    pub(crate) infallible: fn(&[Expr]) -> bool,
    body: Body,
}

impl Overload {
    /// The last parameter stands for one or more arguments.
    pub fn variadic(&mut self) -> &mut Self {
        self.variadic = true;
        self
    }

    pub fn volatility(&mut self, volatility: Volatility) -> &mut Self {
        self.volatility = volatility;
        self
    }

    /// A NULL argument need not make the result NULL.
    pub fn takes_nulls(&mut self) -> &mut Self {
        self.strict = false;
        self
    }

    /// No arguments make it fail, so it may run on rows whose result is not needed.
    pub fn infallible(&mut self) -> &mut Self {
        self.infallible_if(|_| true)
    }

    /// It cannot fail on arguments that pass this test, such as a literal divisor.
    pub fn infallible_if(&mut self, test: fn(&[Expr]) -> bool) -> &mut Self {
        self.infallible = test;
        self
    }

    /// Takes the result's length, precision or scale from the arguments, after they are converted.
    pub fn derive_result(&mut self, derive: fn(&[Expr]) -> SqlType) -> &mut Self {
        self.derive_result = Some(derive);
        self
    }

    /// The parameter that takes the argument at `index`.
    pub(crate) fn param(&self, index: usize) -> Param {
        self.params[index.min(self.params.len() - 1)]
    }

    pub(crate) fn takes(&self, count: usize) -> bool {
        count == self.params.len() || (self.variadic && count > self.params.len())
    }

    pub(crate) fn prepare(&self, call: &Call) -> SqlResult<Kernel> {
        match self.body {
            Body::Plain(body) => kernel(body),
            Body::Prepared(prepare) => prepare(call),
        }
    }
}

#[derive(Default)]
pub struct Registry {
    overloads: HashMap<&'static str, Vec<Overload>>,
}

impl Registry {
    pub fn add(
        &mut self,
        name: &'static str,
        params: &[Param],
        result: Param,
        kernel: fn(&Args) -> SqlResult<ArrayRef>,
    ) -> &mut Overload {
        self.insert(name, params, result, Body::Plain(kernel))
    }

    /// For work that is done once for a call, such as compiling a constant pattern. If `prepare`
    /// fails, so does every row that reaches the call.
    pub fn add_prepared(
        &mut self,
        name: &'static str,
        params: &[Param],
        result: Param,
        prepare: fn(&Call) -> SqlResult<Kernel>,
    ) -> &mut Overload {
        self.insert(name, params, result, Body::Prepared(prepare))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&'static str, &Overload)> {
        self.overloads.iter().flat_map(|(name, overloads)| overloads.iter().map(|overload| (*name, overload)))
    }

    fn insert(&mut self, name: &'static str, params: &[Param], result: Param, body: Body) -> &mut Overload {
        self.overloads.entry(name).or_default().push_mut(Overload {
            params: params.to_vec(),
            result,
            derive_result: None,
            variadic: false,
            volatility: Volatility::Immutable,
            strict: true,
            infallible: |_| false,
            body,
        })
    }
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    crate::general::register(&mut registry);
    crate::number::register(&mut registry);
    crate::library::register(&mut registry);
    crate::system::register(&mut registry);
    registry
});

/// An overload, as `pg_proc` lists it.
pub struct Signature {
    pub name: &'static str,
    pub params: Vec<u32>,
    pub result: u32,
    pub is_variadic: bool,
    pub is_strict: bool,
    pub volatility: Volatility,
}

/// The built-in scalar functions, without the operators. Types are given by their OIDs.
pub fn signatures() -> impl Iterator<Item = Signature> {
    REGISTRY.all().filter(|(name, _)| !crate::resolve::is_operator(name)).map(|(name, overload)| Signature {
        name,
        params: overload.params.iter().map(|param| param.oid()).collect(),
        result: overload.result.oid(),
        is_variadic: overload.variadic,
        is_strict: overload.strict,
        volatility: overload.volatility,
    })
}

pub(crate) fn overloads(name: &str) -> &'static [Overload] {
    REGISTRY.overloads.get(name).map_or(&[], Vec::as_slice)
}
