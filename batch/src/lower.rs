//! From a plan's nodes to iterators.

use arrow::array::AsArray;
use millrace_incremental::Changes;
use millrace_incremental::plan::{Node, Op, Plan};
use millrace_scalar::{Datum, Evaluator, Expr, SqlError, SqlResult};

use crate::{Batches, Context, aggregate, expand, join, recursive, stream, time, top_n, window};

/// How many iterators may nest. A deeper input is computed at once, which bounds the stack.
const MAX_DEPTH: usize = 96;

/// `open_leaf` gives the rows of a scan or of a step's input.
pub(crate) fn lower(
    plan: &Plan,
    context: &Context,
    open_leaf: &dyn Fn(&Op) -> SqlResult<Batches>,
) -> SqlResult<Batches> {
    let readers = count_readers(plan);
    let mut outputs: Vec<Vec<Batches>> = Vec::with_capacity(plan.nodes.len());
    let mut depths: Vec<usize> = Vec::with_capacity(plan.nodes.len());
    for (node, &readers) in plan.nodes.iter().zip(&readers) {
        if readers == 0 {
            outputs.push(Vec::new());
            depths.push(0);
            continue;
        }
        let inputs = node.inputs.iter().map(|&input| outputs[input].pop().expect("a copy for each reader")).collect();
        let mut rows = stream::guarded(lower_node(plan, node, inputs, context, open_leaf)?, context);
        let mut depth = 1 + node.inputs.iter().map(|&input| depths[input]).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            (rows, depth) = (stream::buffered(rows, context), 0);
        }
        outputs.push(stream::share(rows, readers, context));
        depths.push(depth);
    }
    Ok(outputs.pop().and_then(|mut copies| copies.pop()).expect("the last node is the result"))
}

fn count_readers(plan: &Plan) -> Vec<usize> {
    let mut readers = vec![0; plan.nodes.len()];
    readers[plan.nodes.len() - 1] = 1;
    for (id, node) in plan.nodes.iter().enumerate().rev() {
        if readers[id] > 0 {
            node.inputs.iter().for_each(|&input| readers[input] += 1);
        }
    }
    readers
}

fn lower_node(
    plan: &Plan,
    node: &Node,
    mut inputs: Vec<Batches>,
    context: &Context,
    open_leaf: &dyn Fn(&Op) -> SqlResult<Batches>,
) -> SqlResult<Batches> {
    let input_types = |index: usize| plan.nodes[node.inputs[index]].types.as_slice();
    let mut next_input = || inputs.remove(0);
    match &node.op {
        Op::Scan(_) | Op::StepInput(_) => open_leaf(&node.op),
        Op::Values(rows) => {
            let column = |(index, ty)| Datum::to_array(rows.iter().map(|row| -> &Datum { &row[index] }), ty);
            Ok(stream::chunked(Changes::inserts(node.types.iter().enumerate().map(column).collect(), rows.len())))
        }
        Op::Project(exprs) => project(next_input(), exprs, context),
        Op::Filter(predicate) => filter(next_input(), predicate, context),
        Op::Expand { calls, ordinality } => expand::expand(next_input(), calls, *ordinality, context),
        Op::Repeat { count } => Ok(expand::copies_by_column(next_input(), *count)),
        Op::Union => Ok(Box::new(inputs.into_iter().flatten())),
        Op::Join(spec) => join::join([next_input(), next_input()], [input_types(0), input_types(1)], spec, context),
        Op::Aggregate(spec) => aggregate::aggregate(next_input(), input_types(0), spec, &node.types, context),
        Op::TopN(spec) => Ok(top_n::top_n(next_input(), input_types(0), spec, context)),
        Op::Window(spec) => Ok(window::window(next_input(), spec, &node.types, context)),
        Op::Sessions(spec) => time::sessions(next_input(), input_types(0), spec, &node.types, context),
        Op::Sequence(spec) => Ok(time::sequence(next_input(), input_types(0), spec, &node.types, context)),
        Op::AsOfJoin(spec) => Ok(time::as_of_join([next_input(), next_input()], input_types(1), spec, context)),
        Op::ClockFilter(_) | Op::Emit(_) => Err(SqlError::internal("a one-off query cannot wait for time")),
        Op::Recursive(spec) => recursive::recursive(inputs, spec, &node.types, context),
    }
}

fn project(input: Batches, exprs: &[Expr], context: &Context) -> SqlResult<Batches> {
    let evaluators = exprs.iter().map(|expr| Evaluator::new(expr, &context.env)).collect::<SqlResult<Vec<_>>>()?;
    Ok(stream::map(input, move |batch| {
        let columns = evaluators.iter().map(|evaluator| evaluator.evaluate(batch.columns(), batch.len()));
        Ok(batch.with_columns(columns.collect::<SqlResult<_>>()?))
    }))
}

fn filter(input: Batches, predicate: &Expr, context: &Context) -> SqlResult<Batches> {
    let predicate = Evaluator::new(predicate, &context.env)?;
    Ok(stream::map(
        input,
        move |batch| Ok(batch.filter(predicate.evaluate(batch.columns(), batch.len())?.as_boolean())),
    ))
}
