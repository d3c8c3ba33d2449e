//! The constraints that look at one row: `NOT NULL` and `CHECK`.

use arrow::array::{Array, AsArray};
use millrace_incremental::Changes;
use millrace_planner::catalog::{Relation, Table};
use millrace_scalar::{Datum, Env, Evaluator, SqlError, SqlResult, SqlState, Zone, text};

use super::table_of;

/// How many characters of each value an error shows.
const SHOWN_CHARACTERS: usize = 64;

pub(super) struct Constraints<'a> {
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
        let relation = &self.relation.name.name;
        let mut violations = Vec::new();
        for ((column, rules), array) in self.relation.columns.iter().zip(&self.table.rules).zip(rows.columns()) {
            let nulls = array.nulls().filter(|nulls| rules.not_null && nulls.null_count() > 0);
            if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|valid| !valid)) {
                let place = format!("column \"{}\" of relation \"{relation}\"", column.name);
                let message = format!("null value in {place} violates not-null constraint");
                violations.push((row, SqlError::new(SqlState::NotNullViolation, message)));
            }
        }
        for (name, condition) in &self.checks {
            let holds = condition.evaluate(rows.columns(), rows.len())?;
            if let Some(row) = holds.as_boolean().iter().position(|holds| holds == Some(false)) {
                let message = format!("new row for relation \"{relation}\" violates check constraint \"{name}\"");
                violations.push((row, SqlError::new(SqlState::CheckViolation, message)));
            }
        }
        match violations.into_iter().min_by_key(|(row, _)| *row) {
            Some((row, error)) => Err(error.detail(format!("Failing row contains ({}).", self.show(rows, row)))),
            None => Ok(()),
        }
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
