//! What a partial match remembers of its rows, and how a row changes that.

use std::borrow::Cow;

use millrace_scalar::{Datum, SqlError, SqlState, SqlType};

use super::arithmetic::{self, compare};
use super::values::{Cell, Values};
use crate::plan::{Pattern, Skip, Update};

pub(super) struct Registers {
    updates: Vec<Update>,
    value_types: Vec<SqlType>,
    names: Vec<String>,
    /// For each variable, whether its rows change each register.
    changes: Vec<Vec<bool>>,
    /// For each variable, the registers that it changes and that are read later, in descending order.
    stores: Vec<Vec<usize>>,
    /// Those on which a partial match's future depends.
    decisive: Vec<usize>,
    initial: Vec<Cell>,
}

/// A row, as it would be taken for a variable.
#[derive(Clone, Copy)]
pub(super) struct Taken<'a> {
    pub values: &'a Values,
    pub row: usize,
    /// Counts the rows of its key.
    pub position: u64,
    pub variable: usize,
}

impl Registers {
    pub fn new(pattern: &Pattern) -> Self {
        let updates: Vec<Update> = pattern.registers.iter().map(|register| register.update).collect();
        let changes_by = |variable| pattern.registers.iter().map(|it| it.variables.contains(&variable)).collect();
        let changes: Vec<Vec<bool>> = (0..pattern.variables.len()).map(changes_by).collect();
        let with_sources = |mut marked: Vec<bool>| {
            for register in (0..updates.len()).rev() {
                if let Update::Previous(source) | Update::First { counter: source, .. } = updates[register] {
                    marked[source] |= marked[register];
                }
            }
            marked
        };
        let mut decisive = vec![false; updates.len()];
        for (variable, changes) in pattern.variables.iter().zip(&changes) {
            for register in variable.condition.columns() {
                // A condition reads its own row from the batch.
                decisive[register] |= !(changes[register] && matches!(updates[register], Update::Last(_)));
            }
        }
        let decisive = with_sources(decisive);
        let mut kept = decisive.clone();
        pattern.outputs.iter().for_each(|&register| kept[register] = true);
        if let Skip::To(register) = pattern.skip {
            kept[register] = true;
        }
        let kept = with_sources(kept);
        let stores = |changes: &Vec<bool>| (0..updates.len()).rev().filter(|&it| changes[it] && kept[it]).collect();
        let initial = |update: &Update| Ok(if let Update::Count { .. } = update { Datum::Int(0) } else { Datum::Null });
        Self {
            value_types: pattern.values.iter().map(|value| value.ty.clone()).collect(),
            names: pattern.variables.iter().map(|variable| variable.name.clone()).collect(),
            stores: changes.iter().map(stores).collect(),
            decisive: (0..updates.len()).filter(|&register| decisive[register]).collect(),
            initial: updates.iter().map(initial).collect(),
            changes,
            updates,
        }
    }

    pub fn initial(&self) -> &[Cell] {
        &self.initial
    }

    /// The value that a register is, for the condition of `variable`, if it depends on the row alone.
    pub fn as_value(&self, register: usize, variable: usize) -> Option<usize> {
        match self.updates[register] {
            Update::Last(value) if self.changes[variable][register] => Some(value),
            _ => None,
        }
    }

    /// Whether two partial matches in one state will take the same rows.
    pub fn have_same_future(&self, left: &[Cell], right: &[Cell]) -> bool {
        self.decisive.iter().all(|&register| left[register] == right[register])
    }

    /// A register as it would be after the row.
    #[inline]
    pub fn peek<'a>(&self, cells: &'a [Cell], register: usize, taken: Taken) -> Cow<'a, Cell> {
        if !self.changes[taken.variable][register] {
            return Cow::Borrowed(&cells[register]);
        }
        let mut cell = cells[register].clone();
        self.update(&mut cell, register, cells, taken);
        Cow::Owned(cell)
    }

    pub fn take(&self, cells: &mut [Cell], taken: Taken) {
        for &register in &self.stores[taken.variable] {
            let (earlier, rest) = cells.split_at_mut(register);
            self.update(&mut rest[0], register, earlier, taken);
        }
    }

    fn update(&self, cell: &mut Cell, register: usize, earlier: &[Cell], taken: Taken) {
        let read = |value: usize| taken.values.get(value, taken.row);
        match self.updates[register] {
            Update::Last(value) => *cell = read(value),
            Update::Previous(source) => cell.clone_from(&earlier[source]),
            Update::First { value, counter, offset } if earlier[counter] == Ok(Datum::Int(offset)) => {
                *cell = read(value);
            }
            Update::Position { first } if !first || *cell == Ok(Datum::Null) => {
                *cell = Ok(Datum::Int(taken.position.cast_signed()));
            }
            Update::First { .. } | Update::Position { .. } => {}
            Update::Classifier => *cell = Ok(Datum::text(&self.names[taken.variable])),
            aggregate => {
                let Ok(total) = cell else { return };
                let value = aggregate.value().map_or(Ok(Datum::Bool(true)), read);
                if let Err(error) = value.and_then(|value| self.accumulate(aggregate, total, value)) {
                    *cell = Err(error);
                }
            }
        }
    }

    fn accumulate(&self, aggregate: Update, total: &mut Datum, value: Datum) -> Result<(), SqlError> {
        match (aggregate, &mut *total) {
            (Update::Collect { distinct: false, .. }, Datum::Array(values)) => values.push(value),
            (Update::Collect { distinct: false, .. }, _) => *total = Datum::Array(vec![value]),
            _ if value.is_null() => {}
            (Update::Collect { .. }, Datum::Array(values)) => {
                if let Err(index) = values.binary_search_by(|known| compare(known, &value)) {
                    values.insert(index, value);
                }
            }
            (Update::Collect { .. }, _) => *total = Datum::Array(vec![value]),
            (Update::Count { cap, .. }, Datum::Int(count)) => *count += i64::from(*count < cap),
            (_, Datum::Null) => *total = value,
            (Update::Sum(index), _) => {
                let ty = &self.value_types[index];
                let overflow = || SqlError::new(SqlState::NumericValueOutOfRange, format!("a sum overflows type {ty}"));
                *total = arithmetic::sum(total, &value, ty).ok_or_else(overflow)?;
            }
            (Update::Min(_), least) if compare(&value, least).is_lt() => *least = value,
            (Update::Max(_), greatest) if compare(&value, greatest).is_gt() => *greatest = value,
            _ => {}
        }
        Ok(())
    }
}
