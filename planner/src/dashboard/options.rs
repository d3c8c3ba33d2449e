//! The options of a dashboard and of each kind of widget.

use millrace_scalar::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::Widget;
use super::WidgetKind::{self, Bar, Form, Gauge, Input, Line, Map, Number, Table};
use crate::catalog::Options;
use crate::syntax::syntax_error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Text,
    Column,
    /// One, or several with commas.
    Columns,
    Flag,
    Real,
    /// From the first to the second.
    Integer(u32, u32),
}

const ANY: &[WidgetKind] = &WidgetKind::ALL;
const CHARTS: &[WidgetKind] = &[Line, Bar];

/// In the order in which they are written. A dashboard takes the first [`SHARED`].
const OPTIONS: &[(&str, Takes, &[WidgetKind])] = &[
    ("title", Takes::Text, ANY),
    ("description", Takes::Text, ANY),
    ("x", Takes::Column, CHARTS),
    ("y", Takes::Columns, CHARTS),
    ("series", Takes::Column, CHARTS),
    ("region", Takes::Column, &[Map]),
    ("latitude", Takes::Column, &[Map]),
    ("longitude", Takes::Column, &[Map]),
    ("label", Takes::Column, &[Map]),
    ("value", Takes::Column, &[Number, Gauge, Map]),
    ("unit", Takes::Text, &[Number, Gauge, Line, Bar, Map]),
    ("decimals", Takes::Integer(0, 20), &[Number, Gauge, Line, Bar, Table, Map]),
    ("min", Takes::Real, &[Gauge, Line, Bar]),
    ("max", Takes::Real, &[Gauge, Line, Bar]),
    ("warn", Takes::Real, &[Number, Gauge]),
    ("alert", Takes::Real, &[Number, Gauge]),
    ("area", Takes::Flag, &[Line]),
    ("horizontal", Takes::Flag, &[Bar]),
    ("stacked", Takes::Flag, CHARTS),
    ("sets", Takes::Text, &[Bar, Table, Map]),
    ("default", Takes::Text, &[Input]),
    ("placeholder", Takes::Text, &[Input]),
    ("submit", Takes::Text, &[Form]),
    ("left", Takes::Integer(0, 11), ANY),
    ("top", Takes::Integer(0, 10_000), ANY),
    ("width", Takes::Integer(1, 12), ANY),
    ("height", Takes::Integer(1, 100), ANY),
];
const SHARED: usize = 2;

/// Checks an option of a widget or, with no kind, of a dashboard, and adds it in its plainest spelling.
pub fn set(options: &mut Options, kind: Option<WidgetKind>, name: &str, written: &str) -> SqlResult<()> {
    let invalid = |message| SqlError::new(SqlState::InvalidParameterValue, message);
    let known = OPTIONS[..kind.map_or(SHARED, |_| OPTIONS.len())].iter();
    let known = known.filter(|(_, _, kinds)| kind.is_none_or(|kind| kinds.contains(&kind)));
    let Some((_, takes, _)) = known.clone().find(|(known, ..)| *known == name) else {
        let (subject, names) = (kind.map_or("dashboard", WidgetKind::name), Vec::from_iter(known.map(|it| it.0)));
        return Err(invalid(format!("unrecognized option \"{name}\""))
            .hint(format!("The options of this {subject} are: {}.", names.join(", "))));
    };
    let value = match *takes {
        Takes::Text | Takes::Column | Takes::Columns => Ok(written.to_owned()),
        Takes::Flag => text::parse(written, &SqlType::Bool, &Env::default())
            .map(|flag| (flag == Datum::Bool(true)).to_string())
            .map_err(|_| "true or false".to_owned()),
        Takes::Real => (written.parse::<f64>().ok().filter(|number| number.is_finite()))
            .map(|number| number.to_string())
            .ok_or_else(|| "a number".to_owned()),
        Takes::Integer(least, most) => (written.parse::<u32>().ok().filter(|number| (least..=most).contains(number)))
            .map(|number| number.to_string())
            .ok_or_else(|| format!("a whole number from {least} to {most}")),
    };
    let wrong =
        |expected| invalid(format!("invalid value for option \"{name}\"")).hint(format!("It takes {expected}."));
    match options.insert(name.to_owned(), value.map_err(wrong)?) {
        Some(_) => Err(syntax_error(format!("option \"{name}\" specified more than once"))),
        None => Ok(()),
    }
}

/// Each option that is set, with what it takes and its value.
pub fn listed(options: &Options) -> impl Iterator<Item = (&'static str, Takes, &str)> {
    OPTIONS.iter().filter_map(|(name, takes, _)| Some((*name, *takes, options.get(*name)?.as_str())))
}

/// Each option that names a column, with that name. A column's own name may hold a comma.
pub(super) fn named_columns(
    widget: &Widget,
    is_column: impl Fn(&str) -> bool,
) -> impl Iterator<Item = (&'static str, &str)> {
    listed(&widget.options).flat_map(move |(option, takes, value)| match takes {
        Takes::Columns if !is_column(value) => value.split(',').map(|name| (option, name.trim())).collect(),
        Takes::Column | Takes::Columns => vec![(option, value)],
        _ => Vec::new(),
    })
}
