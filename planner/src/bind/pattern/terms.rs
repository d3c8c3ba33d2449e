//! What `DEFINE` and `MEASURES` can read of a match, and the registers that hold it.
//!
//! While an expression is bound, each of its columns stands for a [`Term`].

use std::collections::HashMap;

use millrace_incremental::plan::{Register, Update};
use millrace_scalar::{Expr, SqlResult, SqlState, SqlType};

use crate::bind::error;
use crate::logical::ColumnId;

#[derive(Clone)]
pub(super) enum Term {
    /// The value reads the input's columns, numbered as in a plan.
    Row(Pick, Expr),
    Register(usize),
}

/// One of the rows that were taken for some variables.
#[derive(Clone, PartialEq)]
pub(super) struct Pick {
    pub variables: Vec<usize>,
    /// Whether it is counted from the first row, and by how many. `None` is the last, where none was asked for.
    pub place: Option<(bool, usize)>,
}

#[derive(Default)]
pub(super) struct Terms {
    pub meanings: HashMap<ColumnId, Term>,
    pub values: Vec<Expr>,
    pub registers: Vec<Register>,
}

fn intern<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|known| *known == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

/// Whether it is NULL if its columns are.
pub(super) fn passes_null(expr: &Expr) -> bool {
    expr.as_column().is_some() || (expr.is_strict() && expr.children().into_iter().any(passes_null))
}

impl Pick {
    fn place(&self) -> (bool, usize) {
        self.place.unwrap_or_default()
    }
}

impl Terms {
    pub fn value(&mut self, value: Expr) -> usize {
        intern(&mut self.values, value)
    }

    pub fn register(&mut self, variables: &[usize], update: Update) -> usize {
        intern(&mut self.registers, Register { variables: variables.to_vec(), update })
    }

    /// The register that holds a value of one row.
    pub fn picked(&mut self, pick: &Pick, value: Expr) -> usize {
        let (value, variables) = (self.value(value), &pick.variables);
        match pick.place() {
            (true, offset) => {
                let counter = self.register(variables, Update::Count { value: None, cap: offset as i64 + 1 });
                self.register(variables, Update::First { value, counter, offset: offset as i64 })
            }
            (false, offset) => {
                let last = self.register(variables, Update::Last(value));
                (0..offset).fold(last, |later, _| self.register(variables, Update::Previous(later)))
            }
        }
    }

    /// The rows that an expression reads, unless it also reads something else.
    fn picks(&self, expr: &Expr) -> Option<Vec<&Pick>> {
        let pick = |column| if let Some(Term::Row(pick, _)) = self.meanings.get(&column) { Some(pick) } else { None };
        expr.columns().into_iter().map(pick).collect()
    }

    /// An expression of rows, as one of their columns.
    fn over_input(&self, mut expr: Expr) -> Expr {
        expr.rewrite(&mut |node| {
            if let Some(Term::Row(_, value)) = node.as_column().and_then(|column| self.meanings.get(&column)) {
                *node = value.clone();
            }
        });
        expr
    }

    /// The argument of `function`, which must read one row, if any.
    pub fn of_one_row(&self, argument: Expr, function: &str) -> SqlResult<(Option<Pick>, Expr)> {
        let picks = self.picks(&argument).ok_or_else(|| nested(function))?;
        if picks.iter().any(|pick| *pick != picks[0]) {
            let message = format!("the argument of {function}() must read one pattern variable");
            return Err(error(SqlState::GroupingError, message));
        }
        Ok((picks.first().copied().cloned(), self.over_input(argument)))
    }

    /// Makes an expression's columns registers. In the condition of a variable, each part that reads a single
    /// row becomes one register, so that it is computed a batch at a time.
    pub fn resolve(&mut self, expr: &mut Expr, defined: Option<usize>) -> SqlResult<()> {
        let is_current =
            |pick: &&Pick| defined.is_some_and(|it| pick.place() == (false, 0) && pick.variables.contains(&it));
        let whole = self.picks(expr).and_then(|picks| match picks[..] {
            [_, ..] if picks.iter().all(is_current) => Some(Pick { variables: Vec::from_iter(defined), place: None }),
            [only] if expr.as_column().is_some() => Some(only.clone()),
            [first, ..] if defined.is_some() && passes_null(expr) => {
                let is_same = |pick: &&Pick| pick.variables == first.variables && pick.place() == first.place();
                picks.iter().all(is_same).then(|| first.clone())
            }
            _ => None,
        });
        let register = match (whole, expr.as_column().map(|column| self.meanings.get(&column))) {
            (Some(pick), _) => self.picked(&pick, self.over_input(expr.clone())),
            (None, Some(Some(Term::Register(register)))) => *register,
            (None, Some(_)) => return Err(crate::bind::unsupported("a column of an outer query in MATCH_RECOGNIZE")),
            (None, None) => return expr.children_mut().into_iter().try_for_each(|child| self.resolve(child, defined)),
        };
        *expr = Expr::column(register, expr.ty.clone());
        Ok(())
    }

    /// The type of each register, as far as an output can have it.
    pub fn type_of(&self, register: usize) -> SqlType {
        match self.registers[register].update {
            Update::Previous(source) => self.type_of(source),
            Update::Count { .. } | Update::Position { .. } => SqlType::Int8,
            Update::Classifier => SqlType::Text,
            Update::Collect { value, .. } => self.values[value].ty.clone().array_of(),
            Update::Last(value) | Update::First { value, .. } => self.values[value].ty.clone(),
            Update::Sum(value) | Update::Min(value) | Update::Max(value) => self.values[value].ty.clone(),
        }
    }
}

pub(super) fn nested(function: &str) -> millrace_scalar::SqlError {
    let message = format!("the argument of {function}() can read only the columns of a pattern variable");
    error(SqlState::GroupingError, message)
}
