//! What `EXPLAIN` says of process functions and patterns.

use millrace_incremental::plan::{Pattern, Program, Regular, Sequence, Skip, Update};
use millrace_scalar::Expr;

use super::list;
use super::operators::{by, duration, order_by};

/// The operator's line, and the names of its columns. `names` are those of its input.
pub(super) fn describe(sequence: &Sequence, names: &[String]) -> (String, Vec<String>) {
    let time = millrace_incremental::plan::SortKey { column: sequence.time, order: Default::default() };
    let order = order_by(&[&[time], &sequence.ties[..]].concat(), names);
    let keys = format!("{}{order}", by(&sequence.partition, names));
    match &sequence.program {
        Program::Process { script, arguments } => {
            let arguments = arguments.iter().zip(&script.parameters);
            let arguments =
                arguments.map(|(value, parameter)| Expr::literal(value.clone(), parameter.ty.clone()).to_string());
            let results = script.results.iter().map(|column| column.name.clone());
            let columns = sequence.partition.iter().map(|&key| names[key].clone()).chain(results).collect();
            (format!("Process {}({}){keys}", script.name, arguments.collect::<Vec<_>>().join(", ")), columns)
        }
        Program::Pattern(pattern) => {
            let within = pattern.within.map(|within| format!(" within {}", duration(within))).unwrap_or_default();
            let skip = match pattern.skip {
                Skip::PastLastRow => "past the last row".to_owned(),
                Skip::ToNextRow => "to the next row".to_owned(),
                Skip::To(register) => format!("to {}", register_name(pattern, register, names)),
            };
            let text = format!("Match ({}){within}{keys}, skipping {skip}", regular(&pattern.expression, pattern));
            (text, pattern.outputs.iter().map(|&register| register_name(pattern, register, names)).collect())
        }
    }
}

pub(super) fn kept(sequence: &Sequence, names: &[String]) -> String {
    let state = match &sequence.program {
        Program::Process { .. } => "the function's state and timers, until it clears them,",
        Program::Pattern(pattern) => match (pattern.within, pattern.reads_before_match(names.len())) {
            (Some(_), false) => "partial matches until WITHIN ends them",
            (Some(_), true) => "partial matches until WITHIN ends them, and always the last rows,",
            (None, false) => "partial matches, however old,",
            (None, true) => "partial matches, however old, and the last rows",
        },
    };
    match &sequence.partition[..] {
        [] => format!("the rows that wait, and {}", state.trim_end_matches(',')),
        keys => format!("the rows that wait, and {state} per {}", list(keys, names)),
    }
}

fn regular(expression: &Regular, pattern: &Pattern) -> String {
    let part = |part: &Regular| match (expression, part) {
        (_, Regular::Variable(_)) | (Regular::Choice(_), _) | (Regular::Sequence(_), Regular::Repeat { .. }) => {
            regular(part, pattern)
        }
        _ => format!("({})", regular(part, pattern)),
    };
    match expression {
        Regular::Variable(variable) => pattern.variables[*variable].name.clone(),
        Regular::Sequence(parts) => parts.iter().map(part).collect::<Vec<_>>().join(" "),
        Regular::Choice(parts) => parts.iter().map(part).collect::<Vec<_>>().join(" | "),
        Regular::Repeat { body, min, max, greedy } => {
            let quantifier = match (min, max) {
                (0, None) => "*".to_owned(),
                (1, None) => "+".to_owned(),
                (0, Some(1)) => "?".to_owned(),
                (_, None) => format!("{{{min},}}"),
                (_, Some(max)) if max == min => format!("{{{min}}}"),
                (_, Some(max)) => format!("{{{min},{max}}}"),
            };
            format!("{}{quantifier}{}", part(body), if *greedy { "" } else { "?" })
        }
    }
}

fn register_name(pattern: &Pattern, register: usize, names: &[String]) -> String {
    let (mut register, mut back) = (&pattern.registers[register], 0);
    while let Update::Previous(later) = register.update {
        (register, back) = (&pattern.registers[later], back + 1);
    }
    let variables: Vec<&str> = register.variables.iter().map(|&it| pattern.variables[it].name.as_str()).collect();
    let is_all = variables.len() == pattern.variables.len();
    let prefix = if is_all { String::new() } else { format!("{}.", variables.join("|")) };
    let column = |read: usize| match read / names.len() {
        0 => format!("{prefix}{}", names[read]),
        back => format!("prev({prefix}{}, {back})", names[read % names.len()]),
    };
    let value = register.update.value().map(|value| &pattern.values[value]).filter(|it| **it != Expr::bool(true));
    let value = value.map_or_else(|| format!("{prefix}*"), |value| value.display_with(&column));
    let (function, offset) = match register.update {
        Update::Last(_) | Update::Previous(_) => ("last", back),
        Update::First { offset, .. } => ("first", offset),
        Update::Count { .. } => ("count", 0),
        Update::Sum(_) => ("sum", 0),
        Update::Min(_) => ("min", 0),
        Update::Max(_) => ("max", 0),
        Update::Collect { .. } => ("array_agg", 0),
        Update::Classifier => return "classifier()".to_owned(),
        Update::Position { first } => {
            return format!("the {} {}", if first { "first" } else { "last" }, variables.join("|"));
        }
    };
    if offset == 0 { format!("{function}({value})") } else { format!("{function}({value}, {offset})") }
}
