//! The `FROM` clause: tables, subqueries, functions and joins.

use millrace_incremental::plan::{JoinKind, SortKey, TableCall};
use millrace_scalar::{Column, Datum, Expr, SqlError, SqlResult, SqlState, SqlType, resolve, table_function};
use sqlparser::ast::{self, BinaryOperator, Ident, JoinConstraint, JoinOperator, TableAlias, TableFactor};

use super::call::Call;
use super::cte::apply_alias;
use super::expr::{coalesce, operands};
use super::naming::{parts, start};
use super::query::{Bound, sort_key};
use super::relation::relation_item;
use super::scope::{Clause, Item, unqualified_columns};
use super::steps::{Step, apply};
use super::temporal_join::{misplaced_system_time, system_time};
use super::time_windows::is_time_window;
use super::{Binder, Located, error, int_literal, refuse, unsupported};
use crate::logical::{ColumnId, Dependence, Query, Rel};
use crate::syntax::respell::ROWS_FROM;
use crate::syntax::syntax_error;

/// Part of a `FROM` clause.
pub(super) struct Input {
    pub rel: Rel,
    pub items: Vec<Item>,
    pub order: Vec<SortKey>,
}

impl Binder<'_> {
    /// Joins `tables` to `first`, if that is given, and puts all of them in scope.
    pub(super) fn tables(&mut self, mut first: Option<Input>, tables: &[ast::TableWithJoins]) -> SqlResult<Rel> {
        for table in tables {
            first = Some(match first {
                None => self.joins(table)?,
                Some(left) => {
                    let (left, right) = self.beside(left, |this| this.joins(table))?;
                    self.join(JoinKind::Inner, left, right, &JoinConstraint::None).located(|| start(&table.relation))?
                }
            });
        }
        let Some(Input { rel, items, order }) = first else { return Ok(Rel::default()) };
        (self.level().scope, self.level().input_order) = (items, order);
        Ok(rel)
    }

    /// Binds what comes after `left`, where `LATERAL` can see `left`.
    fn beside(
        &mut self,
        mut left: Input,
        bind: impl FnOnce(&mut Self) -> SqlResult<Input>,
    ) -> SqlResult<(Input, Input)> {
        let earlier = self.level().scope.len();
        self.level().scope.append(&mut left.items);
        let right = bind(self)?;
        left.items = self.level().scope.split_off(earlier);
        Ok((left, right))
    }

    pub(super) fn with_scope<T>(
        &mut self,
        scope: Vec<Item>,
        bind: impl FnOnce(&mut Self) -> SqlResult<T>,
    ) -> SqlResult<(T, Vec<Item>)> {
        let outer = std::mem::replace(&mut self.level().scope, scope);
        let value = bind(self)?;
        Ok((value, std::mem::replace(&mut self.level().scope, outer)))
    }

    fn joins(&mut self, table: &ast::TableWithJoins) -> SqlResult<Input> {
        let mut result = self.factor(&table.relation)?;
        for join in &table.joins {
            let position = || start(&join.relation);
            let (kind, constraint) = match &join.join_operator {
                JoinOperator::Join(constraint)
                | JoinOperator::Inner(constraint)
                | JoinOperator::CrossJoin(constraint) => (JoinKind::Inner, constraint),
                JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (JoinKind::Left, constraint),
                JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => (JoinKind::Right, constraint),
                JoinOperator::FullOuter(constraint) => (JoinKind::Full, constraint),
                _ => return Err(unsupported("this kind of join")).located(position),
            };
            if matches!(constraint, JoinConstraint::None) != matches!(join.join_operator, JoinOperator::CrossJoin(_)) {
                return Err(syntax_error("every JOIN but CROSS JOIN needs ON, USING or NATURAL")).located(position);
            }
            if system_time(&join.relation).is_some() {
                result = self.temporal_join(kind, result, join, constraint).located(position)?;
                continue;
            }
            let (left, right) = self.beside(result, |this| this.factor(&join.relation))?;
            result = self.join(kind, left, right, constraint).located(position)?;
        }
        Ok(result)
    }

    fn factor(&mut self, factor: &TableFactor) -> SqlResult<Input> {
        let input = self.count_relation().and_then(|()| self.nested(|this| this.dispatch_factor(factor)));
        match factor {
            TableFactor::Table { sample: Some(sample), .. } | TableFactor::Derived { sample: Some(sample), .. } => {
                input.and_then(|input| self.sampled(input, sample))
            }
            _ => input,
        }
        .located(|| start(factor))
    }

    /// A row's hash picks it, so its retraction is picked too, and a view agrees with its query.
    fn sampled(&mut self, input: Input, sample: &ast::TableSampleKind) -> SqlResult<Input> {
        let (ast::TableSampleKind::BeforeTableAlias(sample) | ast::TableSampleKind::AfterTableAlias(sample)) = sample;
        let ast::TableSample {
            modifier: ast::TableSampleModifier::TableSample,
            name: Some(ast::TableSampleMethod::Bernoulli | ast::TableSampleMethod::System),
            quantity: Some(ast::TableSampleQuantity { parenthesized: true, value, unit: None }),
            seed,
            bucket: None,
            offset: None,
        } = &**sample
        else {
            return Err(syntax_error("invalid TABLESAMPLE clause").hint("Write TABLESAMPLE BERNOULLI (percent)."));
        };
        let percent = self.sample_argument(value)?;
        if !matches!(percent, Datum::Float(percent) if (0.0..=100.0).contains(&percent.get())) {
            return Err(error(SqlState::InvalidTablesampleArgument, "sample percentage must be between 0 and 100"));
        }
        let seed = seed.as_ref().map(|seed| self.sample_argument(&ast::Expr::Value(seed.value.clone()))).transpose()?;
        let columns = input.items.iter().flat_map(|item| &item.columns).map(|(_, column)| self.builder.read(*column));
        let hashed = [Expr::literal(seed.unwrap_or(Datum::float(0.0)), SqlType::Float8)].into_iter().chain(columns);
        let place = self.call("sample_percent", hashed.collect())?;
        let is_picked = self.operator("<", vec![place, Expr::literal(percent, SqlType::Float8)])?;
        Ok(Input { rel: input.rel.filter(is_picked), ..input })
    }

    fn sample_argument(&mut self, written: &ast::Expr) -> SqlResult<Datum> {
        let value = self.in_level(Vec::new(), Clause::Row("TABLESAMPLE"), |this| this.expr(written))?;
        let value = self.coerce(value, &SqlType::Float8, "TABLESAMPLE")?;
        self.constant(&value, Datum::float(0.0))?.ok_or_else(|| unsupported("a sample whose size is not constant"))
    }

    fn dispatch_factor(&mut self, factor: &TableFactor) -> SqlResult<Input> {
        match factor {
            TableFactor::Table { version: Some(_), .. } => Err(misplaced_system_time()),
            TableFactor::TableFunction { expr: ast::Expr::Function(function), alias } if function.over.is_none() => {
                self.function_input(&Call::new(function)?, false, alias.as_ref())
            }
            TableFactor::Table { with_hints, .. } if !with_hints.is_empty() => Err(unsupported("WITH after a table")),
            TableFactor::Table { name, alias, args: None, with_ordinality: false, .. } => {
                self.named_input(&parts(name)?, alias.as_ref())
            }
            TableFactor::Table {
                name,
                alias,
                args: Some(ast::TableFunctionArgs { args, .. }),
                with_ordinality,
                ..
            }
            | TableFactor::Function { name, args, with_ordinality, alias, .. } => {
                self.function_input(&Call::from_arguments(name, args)?, *with_ordinality, alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let bound = match lateral {
                    true => self.query(subquery)?,
                    false => self.with_scope(Vec::new(), |this| this.query(subquery))?.0,
                };
                self.derived_input(bound, None).and_then(|input| aliased(input, alias.as_ref()))
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                aliased(self.joins(table_with_joins)?, alias.as_ref())
            }
            _ => Err(unsupported("this kind of FROM item")),
        }
    }

    pub(super) fn named_input(&mut self, path: &[Ident], alias: Option<&TableAlias>) -> SqlResult<Input> {
        let (bound, relation) = self.read_named(path)?;
        let mut input = self.derived_input(bound, path.last())?;
        if let Some(relation) = relation {
            let columns: Vec<_> = input.items[0].columns.iter().map(|(_, column)| *column).collect();
            if self.describing() {
                self.origins.extend(columns.iter().enumerate().map(|(position, &id)| (id, (relation.id, position))));
            }
            // A view goes on using the names that the relation and its columns had when the view was created.
            let Item { name, columns: named, .. } = input.items.remove(0);
            let schema = path.iter().nth_back(1).map_or(&relation.name.schema, |schema| &schema.value).clone();
            input.items =
                vec![Item { name, schema: Some(schema), columns: named, ..relation_item(&relation, &columns) }];
        }
        aliased(input, alias)
    }

    pub(super) fn derived_input(&mut self, mut bound: Bound, name: Option<&Ident>) -> SqlResult<Input> {
        let (names, order) = (std::mem::take(&mut bound.names), std::mem::take(&mut bound.order));
        let Query { mut rel, mut columns } = self.finish(bound)?;
        // Grouping by one of two names for the same value must not group by the other.
        let mut seen = crate::logical::ColumnSet::new();
        for column in columns.iter_mut().filter(|column| !seen.insert(**column)) {
            let value = self.builder.read(*column);
            *column = self.builder.new_column(value.ty.clone());
            rel = rel.map(vec![(*column, value)]);
        }
        let item = Item {
            name: name.map(|name| name.value.clone()),
            columns: names.into_iter().zip(columns).collect(),
            ..Item::default()
        };
        Ok(Input { rel, items: vec![item], order })
    }

    fn function_input(&mut self, call: &Call, with_ordinality: bool, alias: Option<&TableAlias>) -> SqlResult<Input> {
        if let Some(input) = self.user_input(call, with_ordinality, alias)? {
            return Ok(input);
        } else if is_time_window(&call.name) {
            refuse(&[(with_ordinality, "WITH ORDINALITY after a window function")])?;
            return self.time_windows(call, alias);
        } else if call.name == "changes" {
            refuse(&[(with_ordinality, "changes() WITH ORDINALITY")])?;
            let changes = self.changes(call)?;
            return aliased(self.derived_input(changes, Some(&Ident::new(&call.name)))?, alias);
        }
        let listed = call.args.iter().filter(|_| call.name == ROWS_FROM).map(|arg| match arg {
            ast::Expr::Function(function) if function.over.is_none() => Call::new(function),
            _ => Err(syntax_error("ROWS FROM takes a list of function calls")),
        });
        let listed = listed.collect::<SqlResult<Vec<_>>>()?;
        let written: Vec<&Call> = if listed.is_empty() { vec![call] } else { listed.iter().collect() };
        let ((scalar, calls, mut named), steps) =
            self.in_clause(Clause::FromFunction, |this| match written.as_slice() {
                [call] if !this.is_built_in_set(&call.name) => {
                    let value = this.plain_call(call)?;
                    let column = Column::new(&call.name, value.ty.clone());
                    Ok((Some(value), Vec::new(), vec![column]))
                }
                _ => this.table_calls(&written).map(|(calls, columns)| (None, calls, columns)),
            })?;
        // A function of one column gives it the alias, unless the function names its result.
        if let ([column], Some(alias)) = (named.as_mut_slice(), alias)
            && column.name == written[0].name
        {
            column.name.clone_from(&alias.name.value);
        }
        let columns: Vec<_> = named.iter().map(|column| self.builder.new_column(column.ty.clone())).collect();
        let ordinal = self.builder.new_column(SqlType::Int8);
        let rel = apply(Rel::default(), steps);
        let rel = match scalar {
            Some(value) => rel.map(vec![(columns[0], value), (ordinal, int_literal(1, SqlType::Int8))]),
            None => rel.expand(calls, columns.clone(), Some(ordinal)),
        };
        let is_scalar = columns.len() == 1 && !with_ordinality;
        let mut item = Item { name: Some(written[0].name.clone()), is_scalar, ..Item::default() };
        item.columns.extend(named.into_iter().map(|column| column.name).zip(columns));
        item.columns.extend(with_ordinality.then(|| ("ordinality".to_owned(), ordinal)));
        self.incidental_order.extend((!with_ordinality).then_some(ordinal));
        let order = vec![sort_key(ordinal, Default::default())];
        aliased(Input { rel, items: vec![item], order }, alias)
    }

    fn table_calls(&mut self, written: &[&Call]) -> SqlResult<(Vec<TableCall>, Vec<Column>)> {
        let (mut calls, mut columns) = (Vec::new(), Vec::new());
        for call in written {
            refuse(&[(
                !table_function::exists(&call.name) && resolve::is_function(&call.name),
                "a scalar function in ROWS FROM",
            )])?;
            let args = self.arguments(call)?;
            let (table_call, named) = self.table_call(&call.name, args).located(|| call.position)?;
            calls.push(table_call);
            columns.extend(named);
        }
        Ok((calls, columns))
    }

    pub(super) fn join(
        &mut self,
        kind: JoinKind,
        mut left: Input,
        mut right: Input,
        constraint: &JoinConstraint,
    ) -> SqlResult<Input> {
        check_names(&left.items, &right.items)?;
        for (side, padded_by) in [(&mut left, JoinKind::Right), (&mut right, JoinKind::Left)] {
            if kind == padded_by || kind == JoinKind::Full {
                self.check_not_recursive(&side.rel, "an outer join")?;
                side.items.iter_mut().for_each(|item| item.optional = true);
            }
        }
        let conjuncts = match constraint {
            JoinConstraint::None => Vec::new(),
            JoinConstraint::On(on) => operands(on, &BinaryOperator::And),
            JoinConstraint::Using(names) => return self.join_using(kind, left, right, &using_names(names)?, None),
            JoinConstraint::UsingAlias(names, alias) => {
                return self.join_using(kind, left, right, &using_names(names)?, Some(alias));
            }
            JoinConstraint::Natural => {
                let names = unqualified_columns(&left.items).map(|(name, _)| name.clone());
                let shared: Vec<_> =
                    names.filter(|name| unqualified_columns(&right.items).any(|(other, _)| other == name)).collect();
                return self.join_using(kind, left, right, &shared, None);
            }
        };
        left.items.extend(right.items);
        let bind = |this: &mut Self| conjuncts.iter().map(|on| this.condition(on, "JOIN/ON")).collect::<SqlResult<_>>();
        let ((on, steps), items) =
            self.with_scope(left.items, |this| this.in_clause(Clause::Plain("JOIN conditions"), bind))?;
        Ok(Input { rel: join_rels(kind, left.rel, right.rel, on, steps)?, items, order: Vec::new() })
    }

    fn join_using(
        &mut self,
        kind: JoinKind,
        left: Input,
        right: Input,
        shared: &[String],
        alias: Option<&Ident>,
    ) -> SqlResult<Input> {
        let (mut on, mut values) = (Vec::new(), Vec::new());
        for name in shared {
            let columns = [using_column(&left.items, name, "left")?, using_column(&right.items, name, "right")?];
            let sides = columns.map(|column| self.builder.read(column)).to_vec();
            let (mut converted, _) = self.unify(sides.clone(), "JOIN/USING")?;
            on.push(self.operator("=", sides)?);
            values.push(match kind {
                JoinKind::Full => coalesce(converted),
                JoinKind::Right => converted.remove(1),
                JoinKind::Inner if converted[0].as_column().is_none() => converted.remove(1),
                _ => converted.remove(0),
            });
        }
        let mut rel = join_rels(kind, left.rel, right.rel, on, Vec::new())?;
        let merged: Vec<_> = shared.iter().cloned().zip(self.builder.compute_all(&mut rel, values)).collect();
        let mut items = left.items;
        items.extend(right.items);
        let others = unqualified_columns(&items).filter(|(name, _)| !shared.contains(name));
        let joined = Item { columns: merged.iter().chain(others).cloned().collect(), ..Item::default() };
        if let Some(alias) = alias {
            let item = Item { name: Some(alias.value.clone()), columns: merged, ..Item::default() };
            check_names(&items, std::slice::from_ref(&item))?;
            items.push(item);
        }
        items.retain(|item| item.name.is_some());
        items.iter_mut().for_each(|item| item.qualified_only = true);
        items.push(joined);
        Ok(Input { rel, items, order: Vec::new() })
    }
}

/// An alias hides all that is inside it.
pub(super) fn aliased(mut input: Input, alias: Option<&TableAlias>) -> SqlResult<Input> {
    let Some(alias) = alias else { return Ok(input) };
    let (mut names, columns): (Vec<_>, Vec<_>) = unqualified_columns(&input.items).cloned().unzip();
    apply_alias(&mut names, alias, "table")?;
    let inner = if input.items.len() == 1 { input.items.remove(0) } else { Item::default() };
    let columns = names.into_iter().zip(columns).collect();
    input.items =
        vec![Item { name: Some(alias.name.value.clone()), schema: None, hidden_name: inner.name, columns, ..inner }];
    Ok(input)
}

fn check_names(left: &[Item], right: &[Item]) -> SqlResult<()> {
    let clash =
        |a: &Item, b: &Item| a.name == b.name && (a.schema.is_none() || b.schema.is_none() || a.schema == b.schema);
    match right.iter().filter(|item| left.iter().any(|other| clash(item, other))).find_map(|item| item.name.as_ref()) {
        Some(name) => Err(error(SqlState::DuplicateAlias, format!("table name \"{name}\" specified more than once"))),
        None => Ok(()),
    }
}

fn using_names(written: &[ast::ObjectName]) -> SqlResult<Vec<String>> {
    let mut names = Vec::new();
    for name in written {
        let [Ident { value: name, .. }] = &parts(name)?[..] else {
            return Err(syntax_error("syntax error at or near \".\""));
        };
        if names.contains(name) {
            return Err(error(
                SqlState::DuplicateColumn,
                format!("column name \"{name}\" appears more than once in USING clause"),
            ));
        }
        names.push(name.clone());
    }
    Ok(names)
}

fn using_column(items: &[Item], name: &str, side: &str) -> SqlResult<ColumnId> {
    let mut matches = unqualified_columns(items).filter(|(candidate, _)| candidate == name);
    let (state, message) = match (matches.next(), matches.next()) {
        (Some((_, column)), None) => return Ok(*column),
        (None, _) => (SqlState::UndefinedColumn, format!("column \"{name}\" specified in USING clause does not exist")),
        _ => (SqlState::AmbiguousColumn, format!("common column name \"{name}\" appears more than once")),
    };
    Err(error(state, format!("{message} in {side} table")))
}

/// Joins on conditions that first need `steps`.
fn join_rels(kind: JoinKind, mut left: Rel, mut right: Rel, on: Vec<Expr>, steps: Vec<Step>) -> SqlResult<Rel> {
    let outer = right.outer_columns();
    let is_lateral = !outer.is_empty() && !outer.is_disjoint(&left.columns());
    if is_lateral && matches!(kind, JoinKind::Right | JoinKind::Full) {
        return Err(error(SqlState::InvalidColumnReference, "invalid reference to the left side of the join")
            .detail("Only an INNER or LEFT join can have a LATERAL reference."));
    }
    let lateral =
        |left: Rel, right, on| left.dependent(right, Dependence::Lateral { outer: kind != JoinKind::Inner, on }, None);
    let plain = |left: Rel, right, on| if is_lateral { lateral(left, right, on) } else { left.join(kind, right, on) };
    if steps.is_empty() {
        return Ok(plain(left, right, on));
    } else if kind == JoinKind::Inner {
        let outputs: Vec<_> = steps.iter().flat_map(Step::outputs).collect();
        let (late, early) = on.into_iter().partition(|on| on.columns().iter().any(|column| outputs.contains(column)));
        return Ok(apply(plain(left, right, early), steps).filter_all(late));
    }
    // A step that reads only one side of an outer join is done on that side.
    let mut on_both = Vec::new();
    for mut step in steps {
        if on_both.is_empty() && !step.reads_any(&right.columns()) {
            left = apply(left, vec![step]);
        } else if on_both.is_empty() && !step.reads_any(&left.columns()) {
            right = apply(right, vec![step]);
        } else {
            on_both.push(step);
        }
    }
    match kind {
        _ if on_both.is_empty() => Ok(plain(left, right, on)),
        JoinKind::Left => Ok(lateral(left, apply(right, on_both).filter_all(on), Vec::new())),
        JoinKind::Right => Ok(lateral(right, apply(left, on_both).filter_all(on), Vec::new())),
        _ => Err(SqlError::unsupported("a subquery in the condition of a FULL JOIN cannot read both sides")),
    }
}
