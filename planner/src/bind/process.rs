//! Calls of process functions, and what `MATCH_RECOGNIZE` shares with them: an input by key, in order of time.

use std::sync::Arc;

use millrace_incremental::plan::{Program, Sequence, SortKey};
use millrace_scalar::row::Order;
use millrace_scalar::script::Shape;
use millrace_scalar::{CastContext, Column, Datum, SqlError, SqlResult, SqlState, SqlType, Volatility};
use sqlparser::ast::{self, Ident};

use super::call::{Call, plain_arguments};
use super::create_function::script;
use super::from::Input;
use super::naming::{start, unparenthesized};
use super::query::sort_key;
use super::routine::routine_of;
use super::scope::{Clause, Item, unqualified_columns};
use super::types::check_comparable;
use super::{Binder, Located, error, unsupported};
use crate::catalog::Relation;
use crate::logical::{ColumnId, Rel};
use crate::routine::{Code, Function};
use crate::syntax::respell::{PARTITION_BY, is_marker};
use crate::syntax::sequences::{CLAUSES, MATCH_RECOGNIZE, ORDER_BY, TABLE_ARGUMENT};
use crate::syntax::{position, syntax_error};

/// The arguments that [`crate::syntax::sequences`] makes of a relation and its clauses.
pub(super) struct Clauses<'e> {
    relation: &'e ast::Expr,
    clauses: Vec<(&'e Ident, Vec<&'e ast::Expr>)>,
}

/// A relation with its `PARTITION BY` and `ORDER BY`, which are positions in `columns`.
pub(super) struct Ordered {
    pub rel: Rel,
    pub columns: Vec<(String, ColumnId)>,
    pub partition: Vec<usize>,
    pub time: usize,
    pub ties: Vec<SortKey>,
}

pub(super) fn is_word(written: &ast::Expr, word: &str) -> bool {
    matches!(written, ast::Expr::Identifier(name) if is_marker(name, word))
}

pub(super) fn misused(name: &str) -> SqlError {
    error(SqlState::WrongObjectType, format!("{name} is a process function, which takes a table"))
        .hint(format!("Write FROM {name}(TABLE relation PARTITION BY key ORDER BY time, …)."))
}

impl<'e> Clauses<'e> {
    pub fn new(args: &[&'e ast::Expr]) -> SqlResult<Self> {
        let (relation, rest) = args.split_first().ok_or_else(|| syntax_error("TABLE needs a relation"))?;
        let mut clauses: Vec<(_, Vec<_>)> = Vec::new();
        for &arg in rest {
            match (arg, clauses.last_mut()) {
                (ast::Expr::Identifier(name), _) if CLAUSES.iter().any(|clause| is_marker(name, clause)) => {
                    clauses.push((name, Vec::new()));
                }
                (_, Some((_, parts))) => parts.push(arg),
                (_, None) => return Err(syntax_error("PARTITION BY or ORDER BY is missing")).located(|| start(arg)),
            }
        }
        Ok(Self { relation, clauses })
    }

    /// The clause's position and its parts.
    pub fn get(&self, clause: &str) -> Option<(usize, &[&'e ast::Expr])> {
        let (name, parts) = self.clauses.iter().find(|(name, _)| name.value == clause)?;
        Some((position(name), parts))
    }

    /// Its parts, with those in parentheses taken one by one.
    fn keys(&self, clause: &str) -> Vec<&'e ast::Expr> {
        let flatten = |&part: &&'e ast::Expr| match part {
            ast::Expr::Tuple(keys) => keys.iter().collect(),
            key => vec![key],
        };
        self.get(clause).map_or_else(Vec::new, |(_, parts)| parts.iter().flat_map(flatten).collect())
    }
}

impl Binder<'_> {
    /// `None` unless the call is `MATCH_RECOGNIZE` or has a table argument.
    pub(super) fn sequence_input(&mut self, call: &Call, overloads: &[Arc<Relation>]) -> SqlResult<Option<Input>> {
        if matches!(&call.path[..], [name] if is_marker(name, MATCH_RECOGNIZE)) {
            return self.match_recognize(&Clauses::new(&call.args)?).map(Some);
        }
        let Some(ast::Expr::Function(first)) = call.args.first() else { return Ok(None) };
        let Some(table) = plain_arguments(first, TABLE_ARGUMENT) else { return Ok(None) };
        let overloads: Vec<_> = overloads.iter().filter(|it| routine_of(it).takes_table()).cloned().collect();
        if overloads.is_empty() {
            return Err(error(SqlState::UndefinedFunction, format!("process function {} does not exist", call.name)));
        }
        let input = self.ordered_input(&Clauses::new(&table)?, "a process function")?;
        let rest = Call { args: call.args[1..].to_vec(), named: call.named.clone(), ..Call::default() };
        let clause = Clause::Row("the arguments of a process function");
        let arguments = self.in_level(Vec::new(), clause, |this| this.routine_arguments(&rest))?;
        let (relation, values) = self.resolve_routine(&call.path, &overloads, arguments)?;
        let routine = routine_of(&relation);
        let Some(Function { code: Code::JavaScript(body), .. }) = routine.function() else {
            unreachable!("a process function is in JavaScript");
        };
        let mut arguments = Vec::new();
        for (value, parameter) in values.into_iter().zip(&routine.parameters) {
            let value = self.cast(value, &parameter.ty, CastContext::Implicit)?;
            let varies = || unsupported("an argument of a process function that is not constant");
            if self.maintained_for.is_some() && value.volatility() != Volatility::Immutable {
                return Err(varies());
            }
            arguments.push(self.constant(&value, Datum::Null)?.ok_or_else(varies)?);
        }

        let typed = |(name, column): &(String, ColumnId)| Column::new(name, self.builder.type_of(*column).clone());
        let row: Vec<Column> = input.columns.iter().map(typed).collect();
        let key: Vec<Column> = input.partition.iter().map(|&column| row[column].clone()).collect();
        let outputs: Vec<Column> = key.iter().chain(&relation.columns).cloned().collect();
        let mut script = script(&relation.name.to_string(), routine, &relation.columns, body);
        script.shape = Shape::Process { row, key };
        let columns: Vec<_> = outputs.iter().map(|column| self.builder.new_column(column.ty.clone())).collect();
        let reads = input.columns.iter().map(|(_, column)| *column).collect();
        let rel = input.sequenced(reads, Program::Process { script: Arc::new(script), arguments }, columns.clone());
        let columns = outputs.into_iter().map(|column| column.name).zip(columns).collect();
        let item = Item { name: Some(relation.name.name.clone()), columns, ..Item::default() };
        Ok(Some(Input { rel, items: vec![item], order: Vec::new() }))
    }

    pub(super) fn ordered_input(&mut self, clauses: &Clauses, what: &str) -> SqlResult<Ordered> {
        let Input { rel, items, .. } = match clauses.relation {
            ast::Expr::Identifier(name) => self.named_input(std::slice::from_ref(name), None)?,
            ast::Expr::CompoundIdentifier(path) => self.named_input(path, None)?,
            ast::Expr::Subquery(query) => {
                let (bound, _) = self.with_scope(Vec::new(), |this| this.query(query))?;
                self.derived_input(bound, None)?
            }
            other => return Err(syntax_error("TABLE takes a relation's name or a subquery")).located(|| start(other)),
        };
        if !rel.outer_columns().is_empty() || rel.reads_outer_working_table() {
            return Err(SqlError::unsupported(format!("the input of {what} cannot refer to an outer query")));
        }
        let columns: Vec<_> = unqualified_columns(&items).cloned().collect();
        let (partition, order) = self.in_level(items, Clause::Row("PARTITION BY or ORDER BY"), |this| {
            let mut column = |written: &ast::Expr| {
                let value = this.expr(written)?;
                check_comparable(&value.ty, "ordering").located(|| start(written))?;
                let found = columns.iter().position(|(_, column)| value.as_column() == Some(*column));
                let computed =
                    || unsupported(&format!("an expression as a key of {what}")).hint("Compute it in a subquery.");
                found.ok_or_else(computed).located(|| start(written))
            };
            let partition = clauses.keys(PARTITION_BY).into_iter().map(&mut column).collect::<SqlResult<Vec<_>>>()?;
            let mut order: Vec<SortKey> = Vec::new();
            for written in clauses.keys(ORDER_BY).into_iter().map(unparenthesized) {
                match order.last_mut() {
                    Some(_) if is_word(written, "asc") => {}
                    Some(key) if is_word(written, "desc") => key.order = Order { descending: true, nulls_first: true },
                    Some(key) if is_word(written, "nulls first") => key.order.nulls_first = true,
                    Some(key) if is_word(written, "nulls last") => key.order.nulls_first = false,
                    _ => order.push(sort_key(column(written)?, Order::default())),
                }
            }
            Ok((partition, order))
        })?;
        let is_time = |key: &SortKey| {
            let ty = self.builder.type_of(columns[key.column].1);
            !key.order.descending && matches!(ty, SqlType::Timestamp(_) | SqlType::TimestampTz(_))
        };
        let Some(time) = order.first().filter(|key| is_time(key)).map(|key| key.column) else {
            return Err(SqlError::unsupported(format!("{what} needs ORDER BY a timestamp, ascending"))
                .hint("Order by the column that has the watermark, or by one declared AS proctime()."))
            .located(|| clauses.get(ORDER_BY).map_or(0, |(position, _)| position));
        };
        Ok(Ordered { rel, columns, partition, time, ties: order[1..].to_vec() })
    }
}

impl Ordered {
    /// `reads` are the columns that the program sees, which include those of the keys.
    pub fn sequenced(self, reads: Vec<ColumnId>, program: Program, columns: Vec<ColumnId>) -> Rel {
        let place =
            |column: usize| reads.iter().position(|&read| read == self.columns[column].1).expect("keys are read");
        let sequence = Sequence {
            partition: self.partition.iter().copied().map(place).collect(),
            time: place(self.time),
            ties: self.ties.iter().map(|key| sort_key(place(key.column), key.order)).collect(),
            program,
        };
        Rel::Sequence { input: Box::new(self.rel), reads, sequence: Arc::new(sequence), columns }
    }
}
