//! The session's share of `ALTER` and `CREATE INDEX`: asking connectors, and rebuilding stored rows.

use std::sync::Arc;

use millrace_connectors::{Sink, check_alterable};
use millrace_planner::catalog::{Definition, Index, Kind, Relation};
use millrace_planner::statement::{Alteration, Aspect};
use millrace_scalar::SqlResult;

use super::catalog::column_types;
use super::rebuild::Rebuild;
use super::sinks::layout;
use super::source::connect;
use super::{Context, Database};

impl Database {
    pub(super) fn alter(&self, change: Alteration, context: &Context) -> SqlResult<()> {
        match change {
            Alteration::Comment { subject, text } => self.ask_durably(move |it| it.comment(subject, text)),
            Alteration::RenameSchema { old, new } => self.ask_durably(move |it| it.rename_schema(old, new)),
            Alteration::Relation { old, new, aspect } => match aspect {
                Aspect::Names => self.ask_durably(move |coordinator| coordinator.rename(&old, *new)),
                Aspect::Columns => self.add_columns(old, *new, context),
                Aspect::Options => self.set_options(old, *new),
            },
        }
    }

    pub(super) fn create_index(&self, definition: Definition, index: &Index, context: &Context) -> SqlResult<()> {
        let snapshot = self.snapshot();
        let on = snapshot.catalog.require(index.on)?;
        let shape = snapshot.empty_rows_with(on, column_types(on), Some(index));
        let rebuild = Rebuild::new(on.clone(), &definition, shape, &context.env);
        drop(snapshot);
        let rebuilt = self.rebuild(rebuild, context)?;
        self.ask_durably(move |coordinator| coordinator.create_index(definition, rebuilt))
    }

    fn add_columns(&self, old: Arc<Relation>, new: Definition, context: &Context) -> SqlResult<()> {
        if new.columns.len() == old.columns.len() {
            return Ok(());
        } else if let Kind::Source(_) = new.kind {
            connect(&new, &self.files)?.check_input()?;
        }
        let snapshot = self.snapshot();
        let shape =
            snapshot.rows.contains_key(&old.id).then(|| snapshot.empty_rows_with(&old, column_types(&new), None));
        drop(snapshot);
        let rebuild = shape.map(|shape| Rebuild::new(old.clone(), &new, shape, &context.env));
        let rebuilt = rebuild.map(|rebuild| self.rebuild(rebuild, context)).transpose()?;
        self.ask_durably(move |coordinator| coordinator.add_columns(&old, new, rebuilt))
    }

    fn set_options(&self, old: Arc<Relation>, new: Definition) -> SqlResult<()> {
        let mut refusal = None;
        match (&old.kind, &new.kind) {
            (Kind::Source(before), Kind::Source(after)) => {
                let source = connect(&new, &self.files)?;
                refusal = check_alterable("source", &before.options, &after.options).err();
                // The others have settled with their peer where they start.
                let is_local =
                    ["file", "generator"].iter().any(|it| after.options["connector"].eq_ignore_ascii_case(it));
                refusal.take_if(|_| !is_local).map_or(Ok(()), Err)?;
                source.check_input()?;
            }
            (Kind::Sink(before), Kind::Sink(after)) => {
                let sink = Sink::new(&after.options)?;
                check_alterable("sink", &before.options, &after.options)?;
                sink.check_peer(&layout(after, &new.columns), &self.files)?;
            }
            _ => unreachable!("only a source or a sink has such options"),
        }
        self.ask_durably(move |coordinator| coordinator.set_options(&old, new, refusal))
    }
}
