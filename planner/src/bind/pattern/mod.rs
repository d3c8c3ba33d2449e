//! `MATCH_RECOGNIZE`.

mod navigation;
mod regular;
mod terms;

use millrace_incremental::plan::{Pattern, Program, Skip, Update, Variable};
use millrace_scalar::{Datum, Expr, SqlResult, SqlState, SqlType};
use sqlparser::ast::{self, BinaryOperator, Ident};

use self::navigation::Match;
use self::terms::{Pick, Term, Terms};
use super::from::Input;
use super::naming::{start, unparenthesized};
use super::process::{Clauses, Ordered, is_word};
use super::scope::{Clause, Item};
use super::{Binder, Located, error};
use crate::logical::{ColumnId, ColumnSet};
use crate::syntax::sequences::{DEFINE, MEASURES, PATTERN, SKIP, SUBSET, WITHIN};
use crate::syntax::{position, syntax_error};

/// The two sides of each `… AS …` in a clause.
fn pairs<'e>(clauses: &Clauses<'e>, clause: &str) -> SqlResult<Vec<[&'e ast::Expr; 2]>> {
    let pair = |parts: &[&'e ast::Expr]| match *parts {
        [left, word, right] if is_word(word, "as") => Ok([left, right]),
        _ => Err(syntax_error(format!("each entry of {} needs one AS", clause.to_uppercase())))
            .located(|| start(parts[0])),
    };
    clauses.get(clause).map_or(Ok(Vec::new()), |(_, parts)| parts.chunks(3).map(pair).collect())
}

fn name_in(written: &ast::Expr) -> SqlResult<&Ident> {
    match unparenthesized(written) {
        ast::Expr::Identifier(name) => Ok(name),
        other => Err(syntax_error("a name is needed here")).located(|| start(other)),
    }
}

impl Match {
    fn new(input: &Ordered, time: SqlType, variables: &[String], clauses: &Clauses) -> SqlResult<Self> {
        let mut state = Self {
            terms: Terms::default(),
            names: variables.iter().cloned().zip((0..).map(|variable| vec![variable])).collect(),
            all: (0..variables.len()).collect(),
            time: Expr::column(input.time, time),
            width: input.columns.len(),
        };
        for &subset in clauses.get(SUBSET).map_or(&[][..], |(_, parts)| parts) {
            let ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = subset else {
                return Err(syntax_error("SUBSET takes name = (variable, …)")).located(|| start(subset));
            };
            let members =
                if let ast::Expr::Tuple(members) = &**right { &members[..] } else { std::slice::from_ref(&**right) };
            let members = members.iter().map(|member| state.named(member).map(<[_]>::to_vec));
            let (members, name) = (members.collect::<SqlResult<Vec<_>>>()?.concat(), name_in(left)?);
            if state.variables(&name.value).is_ok() {
                return Err(defined_twice(name));
            }
            state.names.push((name.value.clone(), members));
        }
        Ok(state)
    }

    fn named(&self, written: &ast::Expr) -> SqlResult<&[usize]> {
        self.variables(&name_in(written)?.value).located(|| start(written))
    }

    /// Without the clause it is `TO NEXT ROW`, as in Flink.
    fn skip(&mut self, clauses: &Clauses) -> SqlResult<Skip> {
        let Some((at, parts)) = clauses.get(SKIP) else { return Ok(Skip::ToNextRow) };
        match *parts {
            [form] if is_word(form, "past last row") => Ok(Skip::PastLastRow),
            [form] if is_word(form, "to next row") => Ok(Skip::ToNextRow),
            [form, name] if ["to first", "to last", "to"].iter().any(|words| is_word(form, words)) => {
                let variables = self.named(name)?.to_vec();
                Ok(Skip::To(self.terms.register(&variables, Update::Position { first: is_word(form, "to first") })))
            }
            _ => Err(syntax_error("AFTER MATCH SKIP takes PAST LAST ROW, TO NEXT ROW, TO FIRST or TO LAST").at(at)),
        }
    }
}

fn defined_twice(name: &Ident) -> millrace_scalar::SqlError {
    error(SqlState::DuplicateObject, format!("pattern variable \"{}\" is defined twice", name.value)).at(position(name))
}

impl Binder<'_> {
    pub(super) fn match_recognize(&mut self, clauses: &Clauses) -> SqlResult<Input> {
        let input = self.ordered_input(clauses, "MATCH_RECOGNIZE")?;
        let (at, written) = clauses.get(PATTERN).ok_or_else(|| syntax_error("MATCH_RECOGNIZE needs a PATTERN"))?;
        let (expression, names) = regular::read(written).located(|| at)?;
        let time = self.builder.type_of(input.columns[input.time].1).clone();
        let mut state = Match::new(&input, time, &names, clauses)?;
        let (skip, within) = (state.skip(clauses)?, self.within(clauses)?);
        let scope = self.match_scope(&input, &mut state);
        let (variables, measures) = self.in_level(scope, Clause::Row("MATCH_RECOGNIZE"), |this| {
            Ok((this.definitions(clauses, names, &mut state)?, this.measures(clauses, &input, &mut state)?))
        })?;
        let Match { terms, width, .. } = state;
        self.check_immutable(terms.values.iter().chain(variables.iter().map(|variable| &variable.condition)))?;

        // The operator gives the registers that the measures read, and the measures are computed from those.
        let (names, mut measures): (Vec<_>, Vec<_>) = measures.into_iter().unzip();
        let outputs = Vec::from_iter(measures.iter().flat_map(Expr::columns).collect::<ColumnSet>());
        let columns: Vec<ColumnId> = outputs.iter().map(|&it| self.builder.new_column(terms.type_of(it))).collect();
        let column_of = |register| columns[outputs.partition_point(|&other| other < register)];
        measures.iter_mut().for_each(|measure| measure.renumber_columns(&column_of));

        let Terms { mut values, registers, .. } = terms;
        let keys = input.partition.iter().copied().chain([input.time]).chain(input.ties.iter().map(|key| key.column));
        let read: ColumnSet = values.iter().flat_map(Expr::columns).map(|column| column % width).chain(keys).collect();
        let narrowed = |column: usize| column / width * read.len() + read.range(..column % width).count();
        values.iter_mut().for_each(|value| value.renumber_columns(&narrowed));
        let reads = read.iter().map(|&column| input.columns[column].1).collect();

        let pattern = Pattern { expression, variables, values, registers, outputs, skip, within };
        let query = self.builder.select(input.sequenced(reads, Program::Pattern(pattern), columns), measures);
        let bound = self.bound(query, names);
        self.derived_input(bound, None)
    }

    fn within(&mut self, clauses: &Clauses) -> SqlResult<Option<i64>> {
        let Some((at, parts)) = clauses.get(WITHIN) else { return Ok(None) };
        let invalid = || {
            error(
                SqlState::InvalidParameterValue,
                "WITHIN takes a constant interval above zero, without months or years",
            )
            .at(at)
        };
        let [written] = parts else { return Err(invalid()) };
        let length = self
            .in_level(Vec::new(), Clause::Row("WITHIN"), |this| this.expr_of(written, &SqlType::Interval, "WITHIN"))?;
        match self.constant(&length, Datum::Null)? {
            Some(Datum::Interval(length)) if length.months == 0 && length.span() > 0 => {
                i64::try_from(length.span()).map(Some).map_err(|_| invalid())
            }
            _ if self.describing() => Ok(None),
            _ => Err(invalid()),
        }
    }

    /// An item for each variable, and one for the columns that name none.
    fn match_scope(&mut self, input: &Ordered, state: &mut Match) -> Vec<Item> {
        let named = state.names.iter().map(|(name, variables)| (Some(name.clone()), variables));
        let item = |(name, variables): (Option<String>, &Vec<usize>)| {
            let column = |(index, (name, column)): (usize, &(String, ColumnId))| {
                let ty = self.builder.type_of(*column).clone();
                let column = self.builder.new_column(ty.clone());
                let pick = Pick { variables: variables.clone(), place: None };
                state.terms.meanings.insert(column, Term::Row(pick, Expr::column(index, ty)));
                (name.clone(), column)
            };
            let columns = input.columns.iter().enumerate().map(column).collect();
            Item { qualified_only: name.is_some(), name, columns, ..Item::default() }
        };
        named.chain([(None, &state.all)]).map(item).collect()
    }

    /// A variable that is not defined takes any row.
    fn definitions(&mut self, clauses: &Clauses, names: Vec<String>, state: &mut Match) -> SqlResult<Vec<Variable>> {
        let mut conditions = vec![None; names.len()];
        for [name, written] in pairs(clauses, DEFINE)? {
            let (defined, name) = (state.named(name)?[0], name_in(name)?);
            if conditions[defined].is_some() || names[defined] != name.value {
                return Err(defined_twice(name));
            }
            let condition = self.match_expr(written, state)?;
            let mut condition = self.coerce(condition, &SqlType::Bool, "DEFINE").located(|| start(written))?;
            state.terms.resolve(&mut condition, Some(defined)).located(|| start(written))?;
            conditions[defined] = Some(condition);
        }
        let conditions = conditions.into_iter().map(|condition| condition.unwrap_or_else(|| Expr::bool(true)));
        Ok(names.into_iter().zip(conditions).map(|(name, condition)| Variable { name, condition }).collect())
    }

    /// The partition's columns and then the measures, over registers.
    fn measures(&mut self, clauses: &Clauses, input: &Ordered, state: &mut Match) -> SqlResult<Vec<(String, Expr)>> {
        let mut measures = Vec::new();
        for &key in &input.partition {
            let (name, column) = &input.columns[key];
            let (ty, first) =
                (self.builder.type_of(*column), Pick { variables: state.all.clone(), place: Some((true, 0)) });
            let register = state.terms.picked(&first, Expr::column(key, ty.clone()));
            measures.push((name.clone(), Expr::column(register, ty.clone())));
        }
        for [written, name] in pairs(clauses, MEASURES)? {
            let mut value = self.match_expr(written, state).and_then(|value| self.typed(value))?;
            state.terms.resolve(&mut value, None).located(|| start(written))?;
            measures.push((name_in(name)?.value.clone(), value));
        }
        Ok(measures)
    }
}
