//! The names of the table functions, and the arguments and columns of each.

use super::json::Shape;
use super::windows::Overlap;
use crate::SqlType::{Bool, Int4, Int8, Interval, Json, Jsonb, Numeric, Text, Timestamp, TimestampTz, Unknown};
use crate::{CastContext, Column, Env, Expr, SqlResult, SqlType, resolve};

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Series,
    Subscripts,
    Unnest,
    /// Elements with their positions.
    Numbered,
    SplitText,
    SplitByRegex,
    Matches,
    /// Only the planner calls these.
    Windows(Overlap),
    Json {
        shape: Shape,
        is_binary: bool,
    },
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "generate_series" => Self::Series,
            "generate_subscripts" => Self::Subscripts,
            "unnest" => Self::Unnest,
            "information_schema._pg_expandarray" | "_pg_expandarray" => Self::Numbered,
            "string_to_table" => Self::SplitText,
            "regexp_split_to_table" => Self::SplitByRegex,
            "regexp_matches" => Self::Matches,
            "hop_windows" => Self::Windows(Overlap::Hop),
            "cumulate_windows" => Self::Windows(Overlap::Cumulate),
            _ => {
                let (family, operation) =
                    name.split_once('_').filter(|(family, _)| matches!(*family, "json" | "jsonb"))?;
                let shape = match operation {
                    "array_elements" => Shape::Elements { as_text: false },
                    "array_elements_text" => Shape::Elements { as_text: true },
                    "each" => Shape::Members { as_text: false },
                    "each_text" => Shape::Members { as_text: true },
                    "object_keys" => Shape::Keys,
                    _ => return None,
                };
                Self::Json { shape, is_binary: family == "jsonb" }
            }
        })
    }

    /// The lists of parameters that might take arguments of these types, the preferred first.
    fn overloads(self, types: &[SqlType]) -> Vec<Vec<SqlType>> {
        let leading_arrays = || types.iter().take_while(|ty| element_of(ty).is_some()).cloned();
        match self {
            Self::Series => {
                let numbers = [Int4, Int8, Numeric(None)].into_iter().flat_map(|ty| [vec![ty.clone(); 2], vec![ty; 3]]);
                let is_local = types.iter().any(|ty| matches!(ty, Timestamp(_)));
                let local = is_local.then(|| vec![Timestamp(None), Timestamp(None), Interval]);
                let zoned = [TimestampTz(None), TimestampTz(None), Interval, Text];
                numbers.chain(local).chain([zoned[..3].to_vec(), zoned.to_vec()]).collect()
            }
            Self::Subscripts => leading_arrays()
                .take(1)
                .flat_map(|array| [vec![array.clone(), Int4], vec![array, Int4, Bool]])
                .collect(),
            Self::Numbered => leading_arrays().take(1).map(|array| vec![array]).collect(),
            Self::Windows(_) => Vec::new(),
            Self::Unnest if types.is_empty() => Vec::new(),
            Self::Unnest => vec![leading_arrays().collect()],
            Self::SplitText | Self::SplitByRegex | Self::Matches => vec![vec![Text; 2], vec![Text; 3]],
            Self::Json { is_binary, .. } => vec![vec![if is_binary { Jsonb } else { Json }]],
        }
    }

    fn columns(self, name: &str, params: &[SqlType]) -> Vec<Column> {
        let value = |as_text| Column::new("value", if as_text { Text } else { params[0].clone() });
        let element = |name, array| Column::new(name, element_of(array).expect("the parameter is an array").clone());
        match self {
            Self::Series => vec![Column::new(name, params[0].clone())],
            Self::Subscripts => vec![Column::new(name, Int4)],
            Self::Unnest => params.iter().map(|array| element(name, array)).collect(),
            Self::Numbered => vec![element("x", &params[0]), Column::new("n", Int4)],
            Self::SplitText | Self::SplitByRegex | Self::Json { shape: Shape::Keys, .. } => {
                vec![Column::new(name, Text)]
            }
            Self::Windows(_) => unreachable!("no arguments fit"),
            Self::Matches => vec![Column::new(name, Text.array_of())],
            Self::Json { shape: Shape::Elements { as_text }, .. } => vec![value(as_text)],
            Self::Json { shape: Shape::Members { as_text }, .. } => vec![Column::new("key", Text), value(as_text)],
        }
    }
}

fn element_of(array: &SqlType) -> Option<&SqlType> {
    if let SqlType::Array(element) = array { Some(element) } else { array.vector_element() }
}

pub fn exists(name: &str) -> bool {
    Kind::named(name).is_some()
}

/// Converts the arguments, and gives them with the columns of the result. `None` if `name` is no table function.
pub fn resolve(name: &str, args: Vec<Expr>, env: &Env) -> SqlResult<Option<(Vec<Expr>, Vec<Column>)>> {
    let Some(kind) = Kind::named(name) else { return Ok(None) };
    let types: Vec<SqlType> = args.iter().map(|arg| arg.ty.clone()).collect();
    let converts =
        |(from, to): (&SqlType, &SqlType)| *from == Unknown || resolve::can_cast(from, to, CastContext::Implicit);
    let fits = |params: &Vec<SqlType>| params.len() == types.len() && types.iter().zip(params).all(converts);
    let no_match = || resolve::no_match(name, &types.iter().collect::<Vec<_>>());
    let params = kind.overloads(&types).into_iter().find(fits).ok_or_else(no_match)?;
    let args = args.into_iter().zip(&params).map(|(arg, ty)| resolve::cast(arg, ty, CastContext::Implicit, env));
    Ok(Some((args.collect::<SqlResult<_>>()?, kind.columns(name, &params))))
}
