//! What each operator does, in words, and what its columns are called.
//!
//! A plan holds no names. A computed column is called by its expression or, if that is long, `expr1`.

use std::collections::HashSet;
use std::ops::Bound;

use millrace_incremental::plan::{
    AggregateCall, Frame, FrameBound, FrameExclusion, IndexRead, Join, JoinKind, Node, Op, Plan, Ranking, RelationId,
    Scan, SortKey, TopN, WindowCall, WindowFunction,
};
use millrace_scalar::aggregate::{AggregateFunction, Spread};
use millrace_scalar::{Datum, Expr, ExprKind, Interval, SqlType};

use super::{RelationNames, list, rows};
use crate::optimize::is_sliding_window;

const MAX_NAME_LEN: usize = 40;

pub(super) struct Description {
    pub text: String,
    pub columns: Vec<String>,
}

pub(super) struct Describer<'a> {
    names: &'a dyn Fn(RelationId) -> RelationNames,
    /// Whether a column's name includes its relation's.
    qualifies: bool,
    long_names: usize,
}

impl<'a> Describer<'a> {
    pub fn new(plan: &Plan, names: &'a dyn Fn(RelationId) -> RelationNames) -> Self {
        let relations: HashSet<RelationId> = plan.scans().map(|scan| scan.relation).collect();
        Self { names, qualifies: relations.len() > 1, long_names: 0 }
    }

    /// A description for each node.
    pub fn describe(&mut self, plan: &Plan, step_inputs: &[Vec<String>]) -> Vec<Description> {
        let mut descriptions: Vec<Description> = Vec::new();
        for node in &plan.nodes {
            let inputs: Vec<&[String]> = node.inputs.iter().map(|&input| &*descriptions[input].columns).collect();
            let (text, columns) = self.node(node, &inputs, step_inputs);
            descriptions.push(Description { text, columns });
        }
        descriptions
    }

    fn node(&mut self, node: &Node, inputs: &[&[String]], step_inputs: &[Vec<String>]) -> (String, Vec<String>) {
        let names = inputs.first().copied().unwrap_or_default();
        match &node.op {
            Op::Scan(scan) => self.scan(scan),
            Op::Values(values) => {
                let columns = (1..=node.types.len()).map(|number| format!("column{number}"));
                (format!("Values: {}", rows(values.len() as u64)), columns.collect())
            }
            Op::Project(exprs) => {
                let describe = |expr: &Expr| match expr.as_column() {
                    Some(column) => (names[column].clone(), names[column].clone()),
                    None => self.computed(display(expr, names), needs_parentheses(expr)),
                };
                let (texts, columns): (Vec<_>, _) = exprs.iter().map(describe).unzip();
                (format!("Project {}", if texts.is_empty() { "no columns".into() } else { texts.join(", ") }), columns)
            }
            Op::Filter(predicate) => (format!("Filter {}", display(predicate, names)), names.to_vec()),
            Op::Expand { calls, ordinality } => {
                let arguments =
                    |args: &[Expr]| args.iter().map(|arg| display(arg, names)).collect::<Vec<_>>().join(", ");
                let texts: Vec<_> =
                    calls.iter().map(|call| format!("{}({})", call.name, arguments(&call.args))).collect();
                let added = node.types.len() - names.len() - usize::from(*ordinality);
                let name = |index: usize| match added == calls.len() {
                    true => calls[index].name.clone(),
                    false if is_sliding_window(calls) => ["window_start", "window_end"][index].into(),
                    false => format!("column{}", index + 1),
                };
                let added = (0..added).map(name).chain(ordinality.then(|| "ordinality".into()));
                (format!("Expand {}", texts.join(", ")), names.iter().cloned().chain(added).collect())
            }
            Op::Repeat { count } => (format!("Repeat {} times", names[*count]), names.to_vec()),
            Op::Union => ("Union all".into(), names.to_vec()),
            Op::Join(join) => join_text(join, names, inputs[1]),
            Op::Aggregate(aggregate) => {
                let keys = aggregate.keys.iter().map(|&key| names[key].clone()).collect();
                let verb = if aggregate.calls.is_empty() { "Distinct" } else { "Aggregate" };
                let calls = aggregate.calls.iter().map(|call| aggregate_call(call, names)).collect();
                self.with_calls(format!("{verb}{}", by(&aggregate.keys, names)), keys, calls)
            }
            Op::TopN(top) => {
                let rank = top.with_rank.then(|| ranking_name(top.ranking).into());
                (top_text(top, names), names.iter().cloned().chain(rank).collect())
            }
            Op::Window(window) => {
                let head = format!("Window{}{}", by(&window.partition, names), order_by(&window.order, names));
                let calls = window.calls.iter().map(|call| window_call(call, &window.order, names)).collect();
                self.with_calls(head, names.to_vec(), calls)
            }
            Op::Recursive(recursive) => {
                (if recursive.distinct { "Recursive union" } else { "Recursive union all" }.into(), names.to_vec())
            }
            Op::Sessions(sessions) => {
                let (gap, time) = (duration(sessions.gap), &names[sessions.time]);
                let head = format!("Sessions{} on {time} with gap {gap}", by(&sessions.partition, names));
                let partition = sessions.partition.iter().map(|&key| names[key].clone()).collect();
                let mut columns = if sessions.calls.is_some() { partition } else { names.to_vec() };
                columns.extend(["window_start".into(), "window_end".into()]);
                let calls = sessions.calls.iter().flatten().map(|call| aggregate_call(call, names)).collect();
                self.with_calls(head, columns, calls)
            }
            Op::Sequence(sequence) => super::sequence::describe(sequence, names),
            Op::AsOfJoin(as_of) => {
                let join = Join { kind: JoinKind::Left, keys: as_of.keys.clone(), residual: None, lookup: None };
                let (text, columns) = join_text(&join, names, inputs[1]);
                let [time, version] = [&columns[as_of.times[0]], &columns[names.len() + as_of.times[1]]];
                (format!("{text} with the latest {version} <= {time}"), columns)
            }
            Op::ClockFilter(filter) => {
                let from = filter.from.map(|from| format!(" from {}", names[from])).unwrap_or_default();
                let until = filter.until.map(|until| format!(" until {}", names[until])).unwrap_or_default();
                (format!("Show{from}{until}"), names.to_vec())
            }
            Op::Emit(emit) => {
                let delay = emit.delay.map(|delay| {
                    format!(" after {}{}", duration(delay.micros), if delay.aligned { " aligned" } else { "" })
                });
                (
                    format!("Emit{}{}", by(&emit.key, names), delay.unwrap_or_default()),
                    [names, &["pane".into()]].concat(),
                )
            }
            Op::StepInput(0) => ("Working table".into(), step_inputs[0].clone()),
            Op::StepInput(input) => (format!("Input {} of the recursion", input + 1), step_inputs[*input].clone()),
        }
    }

    /// How a computed column is listed, and what it is called from then on.
    fn computed(&mut self, text: String, parenthesize: bool) -> (String, String) {
        if text.len() <= MAX_NAME_LEN {
            return (text.clone(), if parenthesize { format!("({text})") } else { text });
        }
        self.long_names += 1;
        (format!("{text} AS expr{}", self.long_names), format!("expr{}", self.long_names))
    }

    fn with_calls(&mut self, head: String, columns: Vec<String>, calls: Vec<String>) -> (String, Vec<String>) {
        let (texts, added): (Vec<_>, Vec<_>) = calls.into_iter().map(|call| self.computed(call, false)).unzip();
        (if texts.is_empty() { head } else { format!("{head}: {}", texts.join(", ")) }, [columns, added].concat())
    }

    fn scan(&self, scan: &Scan) -> (String, Vec<String>) {
        let RelationNames { mut name, mut columns } = (self.names)(scan.relation);
        if let Some(read) = &scan.changes {
            let added = read.changelog.columns(&[]).into_iter().map(|column| column.name);
            (name, columns) = (format!("changes({name}, {})", read.after), added.chain(columns).collect());
        }
        let index = scan.index.as_ref().map(|index| index_text(index, &columns)).unwrap_or_default();
        let qualifier = if self.qualifies { format!("{name}.") } else { String::new() };
        let qualified = scan.columns.iter().map(|&column| format!("{qualifier}{}", columns[column])).collect();
        (format!("Scan {name} ({}){index}", list(&scan.columns, &columns)), qualified)
    }
}

fn display(expr: &Expr, names: &[String]) -> String {
    expr.display_with(&|column| names[column].clone())
}

pub(super) fn duration(micros: i64) -> String {
    Expr::literal(Datum::Interval(Interval { micros, ..Interval::default() }), SqlType::Interval).to_string()
}

fn needs_parentheses(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Call { name, .. } => !name.starts_with(char::is_alphabetic),
        ExprKind::Literal(_) | ExprKind::Cast { .. } | ExprKind::Case { .. } | ExprKind::Coalesce(_) => false,
        _ => true,
    }
}

fn index_text(index: &IndexRead, names: &[String]) -> String {
    let is_range = index.lower != Bound::Unbounded || index.upper != Bound::Unbounded;
    let (count, noun) = (index.equal.len(), if is_range { "range" } else { "lookup" });
    format!(" by index on ({}): {count} {noun}{}", list(&index.columns, names), if count == 1 { "" } else { "s" })
}

fn join_text(join: &Join, left: &[String], right: &[String]) -> (String, Vec<String>) {
    let mut names = left.to_vec();
    for name in right {
        let numbered = (2..).map(|number| format!("{name}#{number}"));
        names.extend(std::iter::once(name.clone()).chain(numbered).find(|name| !left.contains(name)));
    }
    let keys = join.keys.iter().map(|key| {
        let op = if key.nulls_match { "IS NOT DISTINCT FROM" } else { "=" };
        format!("{} {op} {}", names[key.left], names[left.len() + key.right])
    });
    let keys = keys.collect::<Vec<_>>().join(", ");
    let kind = if join.kind == JoinKind::Inner { "Join".into() } else { format!("{:?} join", join.kind) };
    let kind = if join.lookup.is_some() { format!("{kind} at arrival") } else { kind };
    let residual = join.residual.as_ref().map(|residual| format!(" where {}", display(residual, &names)));
    let text = format!("{kind}{}{keys}{}", if keys.is_empty() { "" } else { " on " }, residual.unwrap_or_default());
    if matches!(join.kind, JoinKind::Semi | JoinKind::Anti) {
        names.truncate(left.len());
    }
    (text, names)
}

fn top_text(top: &TopN, names: &[String]) -> String {
    let limit = top.limit.map_or("all".into(), |limit| limit.to_string());
    let offset = if top.offset > 0 { format!(" after {}", top.offset) } else { String::new() };
    let ranking = match (top.with_rank, top.ranking) {
        (true, ranking) => format!(": {}", ranking_name(ranking)),
        (false, Ranking::RowNumber) => String::new(),
        (false, Ranking::Rank) => " with ties".into(),
        (false, Ranking::DenseRank) => " in dense rank".into(),
    };
    format!("Top {limit}{offset}{}{}{ranking}", by(&top.partition, names), order_by(&top.order, names))
}

pub(super) fn by(keys: &[usize], names: &[String]) -> String {
    if keys.is_empty() { String::new() } else { format!(" by {}", list(keys, names)) }
}

pub(super) fn order_by(order: &[SortKey], names: &[String]) -> String {
    let key = |key: &SortKey| {
        let direction = match (key.order.descending, key.order.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        format!("{}{direction}", names[key.column])
    };
    let keys = order.iter().map(key).collect::<Vec<_>>().join(", ");
    if keys.is_empty() { keys } else { format!(" ORDER BY {keys}") }
}

fn ranking_name(ranking: Ranking) -> &'static str {
    match ranking {
        Ranking::RowNumber => "row_number()",
        Ranking::Rank => "rank()",
        Ranking::DenseRank => "dense_rank()",
    }
}

fn aggregate_call(call: &AggregateCall, names: &[String]) -> String {
    let distinct = if call.distinct { "DISTINCT " } else { "" };
    let arguments = format!("{distinct}{}{}", list(&call.args, names), order_by(&call.order, names));
    aggregate(&call.function, &arguments) + &filter(call.filter, names)
}

fn aggregate(function: &AggregateFunction, arguments: &str) -> String {
    let within = |descending| format!("WITHIN GROUP (ORDER BY {arguments}{})", if descending { " DESC" } else { "" });
    let name = match *function {
        AggregateFunction::Count if arguments.is_empty() => return "count(*)".into(),
        AggregateFunction::Count | AggregateFunction::CountCells => "count",
        AggregateFunction::Sum => "sum",
        AggregateFunction::Min => "min",
        AggregateFunction::Max => "max",
        AggregateFunction::Spread(Spread::VarPop) => "var_pop",
        AggregateFunction::Spread(Spread::VarSamp) => "var_samp",
        AggregateFunction::Spread(Spread::StddevPop) => "stddev_pop",
        AggregateFunction::Spread(Spread::StddevSamp) => "stddev_samp",
        AggregateFunction::StringAgg => "string_agg",
        AggregateFunction::ArrayAgg => "array_agg",
        AggregateFunction::JsonObjectAgg => "json_object_agg",
        AggregateFunction::PercentileCont { fraction, descending } => {
            return format!("percentile_cont({}) {}", fraction.get(), within(descending));
        }
        AggregateFunction::PercentileDisc { fraction, descending } => {
            return format!("percentile_disc({}) {}", fraction.get(), within(descending));
        }
        AggregateFunction::Mode { descending } => return format!("mode() {}", within(descending)),
    };
    format!("{name}({arguments})")
}

fn filter(column: Option<usize>, names: &[String]) -> String {
    column.map(|column| format!(" FILTER {}", names[column])).unwrap_or_default()
}

fn window_call(call: &WindowCall, order: &[SortKey], names: &[String]) -> String {
    let arguments = list(&call.args, names);
    let framed = match &call.function {
        WindowFunction::Rank(ranking) => return ranking_name(*ranking).into(),
        WindowFunction::PercentRank => return "percent_rank()".into(),
        WindowFunction::CumeDist => return "cume_dist()".into(),
        WindowFunction::Ntile(buckets) => return format!("ntile({buckets})"),
        WindowFunction::Shift(offset) => {
            let (name, value) = (if *offset < 0 { "lag" } else { "lead" }, &names[call.args[0]]);
            let default = call.args.get(1).map(|&default| format!(", {}", names[default])).unwrap_or_default();
            return format!("{name}({value}, {}{default})", offset.unsigned_abs());
        }
        WindowFunction::NthValue(1) => format!("first_value({arguments})"),
        WindowFunction::NthValue(position) => format!("nth_value({arguments}, {position})"),
        WindowFunction::LastValue => format!("last_value({arguments})"),
        WindowFunction::Aggregate(function) => aggregate(function, &arguments),
    };
    let sort_names: Vec<String> = order.iter().map(|key| names[key.column].clone()).collect();
    format!("{framed}{} {}", filter(call.filter, names), frame(&call.frame, &sort_names))
}

fn frame(frame: &Frame, sort_names: &[String]) -> String {
    let bound = |bound: &FrameBound, side: &str| match bound {
        FrameBound::Unbounded => format!("UNBOUNDED {side}"),
        FrameBound::Offset(0) => "CURRENT ROW".into(),
        FrameBound::Offset(offset @ ..0) => format!("{} PRECEDING", offset.unsigned_abs()),
        FrameBound::Offset(offset) => format!("{offset} FOLLOWING"),
        FrameBound::Value(value) => display(value, sort_names),
    };
    let exclusion = match frame.exclusion {
        FrameExclusion::NoOthers => "",
        FrameExclusion::CurrentRow => " EXCLUDE CURRENT ROW",
        FrameExclusion::Group => " EXCLUDE GROUP",
        FrameExclusion::Ties => " EXCLUDE TIES",
    };
    let unit = format!("{:?}", frame.unit).to_uppercase();
    format!("{unit} BETWEEN {} AND {}{exclusion}", bound(&frame.start, "PRECEDING"), bound(&frame.end, "FOLLOWING"))
}
