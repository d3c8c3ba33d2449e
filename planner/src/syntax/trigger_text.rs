//! The parts of a `CREATE TRIGGER`, and the statement that would make the trigger today.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use super::spelling::{Spelling, quote_name, quote_path, splice};
use crate::catalog::{Catalog, Definition};
use crate::procedure::Trigger;

pub struct TriggerText {
    spelling: Spelling,
    relation: Range<usize>,
    /// With its parentheses; empty if there is none.
    condition: Range<usize>,
    procedure: Range<usize>,
}

impl TriggerText {
    /// `sql` has made a trigger.
    pub fn of(sql: &str) -> Self {
        let spelling = Spelling::of(sql);
        let on = (1..spelling.len()).find(|&at| (spelling.word(at - 1), spelling.word(at)) == ("insert", "on"));
        let relation = spelling.path(on.expect("a trigger is on a relation") + 1);
        let after_row = relation.end + if spelling.word(relation.end + 1) == "each" { 3 } else { 2 };
        let condition = spelling.parenthesized(after_row + usize::from(spelling.word(after_row) == "when"));
        let procedure = spelling.path(condition.end + if spelling.word(condition.end) == "call" { 1 } else { 2 });
        Self { spelling, relation, condition, procedure }
    }

    pub fn condition(&self) -> Option<&str> {
        (!self.condition.is_empty()).then(|| self.spelling.text(self.condition.clone()))
    }

    pub fn call(&self) -> &str {
        self.spelling.text(self.condition.end..self.spelling.len())
    }
}

/// Names the relation, its columns and the procedure as they are now.
pub(super) fn current(definition: &Definition, trigger: &Trigger, catalog: &dyn Catalog) -> String {
    let TriggerText { spelling, relation, procedure, .. } = TriggerText::of(&definition.sql);
    let (Some(on), Some(called)) = (catalog.get(trigger.on), catalog.get(trigger.procedure)) else {
        return definition.sql.clone();
    };
    let renamed = |at: usize| {
        let is_field = spelling.name(at - 2) == "new" && spelling.token(at - 1) == &Token::Period;
        let column = definition.columns.iter().position(|column| is_field && column.name == spelling.name(at))?;
        let now = &on.columns.get(column)?.name;
        (now != spelling.name(at)).then(|| (spelling.bytes(at..at + 1), quote_name(now)))
    };
    let mut edits: Vec<_> =
        (relation.end..procedure.start).chain(procedure.end..spelling.len()).filter_map(renamed).collect();
    edits.push((spelling.bytes(relation), quote_path(&on.name)));
    edits.push((spelling.bytes(procedure), quote_path(&called.name)));
    edits.sort_by_key(|(bytes, _)| bytes.start);
    splice(&definition.sql, edits)
}
