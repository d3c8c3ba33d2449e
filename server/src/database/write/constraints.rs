//! The constraints that look at one row: `NOT NULL` and `CHECK`.

use arrow::array::{Array, AsArray};
use millrace_incremental::Changes;
use millrace_planner::catalog::{Relation, Table};
use millrace_scalar::{Datum, Env, Evaluator, SqlError, SqlResult, SqlState, Zone, text};

use super::table_of;

/// How many characters of each value an error shows.
const SHOWN_CHARACTERS: usize = 64;

/// With the name of the column or of the check.
enum Rule<'a> {
    NotNull(&'a str),
    Check(&'a str),
}

pub struct Constraints<'a> {
    relation: &'a Relation,
    table: &'a Table,
    /// In order of name, which is how PostgreSQL chooses the one to report.
    checks: Vec<(&'a str, Evaluator)>,
    env: &'a Env,
}

impl<'a> Constraints<'a> {
    pub fn new(relation: &'a Relation, env: &'a Env) -> SqlResult<Self> {
        let table = table_of(relation)?;
        let mut checks = Vec::new();
        for check in &table.checks {
            let table_env = Env::new(Zone::parse(&table.time_zone)?, env.now);
            checks.push((check.name.as_str(), Evaluator::new(&check.condition, &table_env)?));
        }
        checks.sort_by_key(|(name, _)| *name);
        Ok(Self { relation, table, checks, env })
    }

    /// Reports the first row that breaks a constraint.
    pub fn check(&self, rows: &Changes) -> SqlResult<()> {
        self.violations(rows)?.next().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Each row that breaks a constraint, in order, with the first that it breaks.
    pub fn violations(&self, rows: &Changes) -> SqlResult<impl Iterator<Item = (usize, SqlError)>> {
        let mut broken = Vec::new();
        for ((column, rules), array) in self.relation.columns.iter().zip(&self.table.rules).zip(rows.columns()) {
            if let Some(nulls) = array.nulls().filter(|nulls| rules.not_null && nulls.null_count() > 0) {
                broken.extend((!nulls.inner()).set_indices().map(|row| (row, Rule::NotNull(&column.name))));
            }
        }
        for (name, condition) in &self.checks {
            let holds = condition.evaluate(rows.columns(), rows.len())?;
            if holds.as_boolean().false_count() > 0 {
                let failing = holds.as_boolean().iter().enumerate().filter(|(_, holds)| *holds == Some(false));
                broken.extend(failing.map(|(row, _)| (row, Rule::Check(name))));
            }
        }
        broken.sort_by_key(|(row, _)| *row);
        broken.dedup_by_key(|(row, _)| *row);
        Ok(broken.into_iter().map(move |(row, rule)| {
            let relation = &self.relation.name.name;
            let (state, message) = match rule {
                Rule::NotNull(column) => (
                    SqlState::NotNullViolation,
                    format!(
                        "null value in column \"{column}\" of relation \"{relation}\" violates not-null constraint"
                    ),
                ),
                Rule::Check(name) => (
                    SqlState::CheckViolation,
                    format!("new row for relation \"{relation}\" violates check constraint \"{name}\""),
                ),
            };
            (row, SqlError::new(state, message).detail(format!("Failing row contains ({}).", self.show(rows, row))))
        }))
    }

    fn show(&self, rows: &Changes, row: usize) -> String {
        let values = self.relation.columns.iter().zip(rows.columns()).map(|(column, array)| {
            let value = text::format_datum(&Datum::from_array(array, row), &column.ty, self.env);
            let value = value.unwrap_or_else(|| "null".to_owned());
            match value.char_indices().nth(SHOWN_CHARACTERS) {
                Some((end, _)) => format!("{}...", &value[..end]),
                None => value,
            }
        });
        values.collect::<Vec<_>>().join(", ")
    }
}
