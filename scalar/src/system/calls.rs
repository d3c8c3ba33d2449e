//! Functions that read the catalog or the session, which the server supplies through [`Env`].

use std::fmt::Debug;

use arrow::array::ArrayRef;

use super::ObjectKind;
use crate::CastContext::Implicit;
use crate::registry::Param::{Any, Int4, Text};
use crate::registry::{Args, Registry};
use crate::{Column, Datum, Env, Expr, ExprKind, SqlError, SqlResult, SqlType, Volatility, resolve};

/// Both take a function's name, the position of one of its columns, and then its arguments.
const READ: &str = "catalog_read";
const ACT: &str = "catalog_act";

/// The catalog as one session sees it.
pub trait SystemCatalog: Debug + Send + Sync {
    /// The overloads of a name, the preferred first.
    fn functions(&self, name: &str) -> &'static [CatalogFunction];
    /// The value. Of a function that returns a set, an array of rows, each an array.
    fn call(&self, function: &CatalogFunction, args: &[Datum]) -> SqlResult<Datum>;
    fn find_object(&self, kind: ObjectKind, name: &str) -> SqlResult<u32>;
    /// As it would have to be written in this session.
    fn object_name(&self, kind: ObjectKind, oid: u32) -> Option<String>;
}

#[derive(Clone, Debug)]
pub struct CatalogFunction {
    /// Tells the overloads of all functions apart.
    pub id: usize,
    pub name: &'static str,
    pub params: Vec<SqlType>,
    /// Just one, unless it returns a set.
    pub columns: Vec<Column>,
    pub returns_set: bool,
    /// It has an effect, so it runs exactly for the rows that reach it.
    pub is_volatile: bool,
    pub is_strict: bool,
}

impl CatalogFunction {
    fn type_of(&self, column: usize) -> Option<SqlType> {
        let ty = self.columns.get(column)?.ty.clone();
        Some(if self.returns_set { ty.array_of() } else { ty })
    }
}

pub(super) fn register(registry: &mut Registry) {
    for (name, volatility) in [(READ, Volatility::Stable), (ACT, Volatility::Volatile)] {
        registry.add(name, &[Text, Int4], Text, evaluate).takes_nulls().volatility(volatility);
        registry.add(name, &[Text, Int4, Any], Text, evaluate).variadic().takes_nulls().volatility(volatility);
    }
}

pub(super) fn no_catalog() -> SqlError {
    SqlError::unsupported("the catalog cannot be read here")
}

/// Picks the overload that takes the most arguments as they are, and gives an expression for each of its
/// columns. Those of a set are arrays, to be unnested together.
pub fn catalog_call(
    overloads: &'static [CatalogFunction],
    args: &[Expr],
    env: &Env,
) -> SqlResult<Option<(&'static CatalogFunction, Vec<Expr>)>> {
    let pairs = |function: &'static CatalogFunction| args.iter().zip(&function.params);
    let fits = |function: &&'static CatalogFunction| {
        function.params.len() == args.len() && pairs(function).all(|(arg, ty)| resolve::can_cast(&arg.ty, ty, Implicit))
    };
    let inexact = |function: &&'static CatalogFunction| pairs(function).filter(|(arg, ty)| arg.ty != **ty).count();
    let Some(function) = overloads.iter().filter(fits).min_by_key(inexact) else { return Ok(None) };
    let args = pairs(function).map(|(arg, ty)| resolve::cast(arg.clone(), ty, Implicit, env));
    let args = args.collect::<SqlResult<Vec<_>>>()?;
    let call = |column: usize| {
        let name = Expr::literal(Datum::text(function.name), SqlType::Text);
        let args = [name, Expr::literal(Datum::Int(column as i64), SqlType::Int4)].into_iter().chain(args.clone());
        let name = if function.is_volatile { ACT } else { READ }.to_owned();
        Some(Expr { kind: ExprKind::Call { name, args: args.collect() }, ty: function.type_of(column)? })
    };
    Ok(Some((function, (0..).map_while(call).collect())))
}

fn evaluate(args: &Args) -> SqlResult<ArrayRef> {
    if args.len == 0 {
        return Ok(Datum::to_array([], args.result));
    }
    let catalog = args.env.catalog.as_ref().ok_or_else(no_catalog)?;
    let (Datum::Text(name), Datum::Int(column)) = (args.operands[0].datum(0), args.operands[1].datum(0)) else {
        return Err(no_catalog());
    };
    let column = column as usize;
    let is_meant = |function: &&CatalogFunction| {
        function.params == args.types[2..] && function.type_of(column).as_ref() == Some(args.result)
    };
    let function = catalog.functions(&name).iter().find(is_meant).ok_or_else(no_catalog)?;
    let field = |row: Datum| if let Datum::Array(mut fields) = row { fields.swap_remove(column) } else { row };
    let value = |row: usize| {
        let values: Vec<Datum> = args.operands[2..].iter().map(|operand| operand.datum(row)).collect();
        if function.is_strict && values.iter().any(Datum::is_null) {
            return Ok(Datum::Null);
        }
        Ok(match catalog.call(function, &values)? {
            Datum::Array(rows) if function.returns_set => Datum::Array(rows.into_iter().map(field).collect()),
            value => value,
        })
    };
    Ok(Datum::to_array(&(0..args.len).map(value).collect::<SqlResult<Vec<_>>>()?, args.result))
}
