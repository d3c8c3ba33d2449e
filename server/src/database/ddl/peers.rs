//! What `CREATE` learns from the peer of a source or a sink, and what `DROP` removes there.

use millrace_connectors::{Completion, Sink};
use millrace_planner::catalog::{Definition, Key, Kind};
use millrace_scalar::{SqlError, SqlResult};

use crate::database::sinks::layout;
use crate::database::source::connect;
use crate::database::{Context, Database, Notice, Snapshot};

impl Database {
    /// Checks that the peer, if there is one, is ready, and adds to the definition what only it could tell.
    pub(super) fn prepare_peer(&self, definition: &mut Definition, context: &Context) -> SqlResult<()> {
        let name = &definition.name.name;
        let Completion { key, options } = match &definition.kind {
            Kind::Source(_) => {
                let source = connect(definition, &self.files)?;
                let completion = source.prepare(name)?;
                source.warnings()?.into_iter().for_each(|warning| context.notify(Notice::warning(warning)));
                completion
            }
            Kind::Sink(sink) => {
                Sink::new(&sink.options)?.prepare(name, &layout(sink, &definition.columns), &self.files)?
            }
            _ => return Ok(()),
        };
        match &mut definition.kind {
            Kind::Sink(sink) => sink.options.extend(options),
            Kind::Source(source) => {
                source.options.extend(options);
                if source.primary_key.is_none() && !key.is_empty() {
                    source.not_null.extend(&key);
                    source.not_null.sort_unstable();
                    source.not_null.dedup();
                    source.primary_key = Some(Key { name: format!("{name}_pkey"), columns: key });
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Cleans up after the sources and sinks that have been dropped since `earlier`. Gives what it could not do.
    pub(super) fn release_dropped(&self, earlier: &Snapshot) -> SqlResult<Vec<SqlError>> {
        // An epoch lies between any two requests of one thread, and closes the readers of dropped sources.
        self.ask(|_| Ok(()))?;
        let now = self.snapshot();
        let dropped = earlier.catalog.relations().filter(|relation| now.catalog.get(relation.id).is_none());
        Ok(dropped.filter_map(|relation| self.release(relation).err()).collect())
    }

    /// For a database that has shut down and will never start again. Gives what it could not do.
    pub fn release_peers(&self) -> Vec<SqlError> {
        self.snapshot().catalog.relations().filter_map(|relation| self.release(relation).err()).collect()
    }

    fn release(&self, definition: &Definition) -> SqlResult<()> {
        match &definition.kind {
            Kind::Source(_) => connect(definition, &self.files)?.release(),
            Kind::Sink(sink) => Sink::new(&sink.options)?.release(&self.files),
            _ => Ok(()),
        }
    }
}
