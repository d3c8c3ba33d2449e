//! `SAVEPOINT`, `RELEASE` and `ROLLBACK TO`.

use std::rc::{Rc, Weak};

use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::settings::SavedSettings;
use super::transaction::{outside_block, warn_that_ddl_stays};
use super::{Block, Outcome, Portal, Session};
use crate::database::{Context, SavedWrites};

/// All of it is shared with the transaction until that changes it, so a savepoint costs little.
pub(super) struct Savepoint {
    name: String,
    writes: SavedWrites,
    settings: SavedSettings,
    /// Those opened later close at a rollback to here.
    portals: Vec<Weak<Portal>>,
    ddl_count: usize,
}

impl Session {
    pub(super) fn set_savepoint(&mut self, name: &str) -> SqlResult<Outcome> {
        self.require_block("SAVEPOINT")?;
        let savepoint = Savepoint {
            name: name.to_owned(),
            writes: self.open_transaction().save_writes(),
            settings: self.settings.save(),
            portals: self.portals.values().map(Rc::downgrade).collect(),
            ddl_count: self.transaction.ddl_count,
        };
        self.transaction.savepoints.push(savepoint);
        Outcome::done("SAVEPOINT")
    }

    pub(super) fn release_savepoint(&mut self, name: &str) -> SqlResult<Outcome> {
        let position = self.find_savepoint("RELEASE SAVEPOINT", name)?;
        self.transaction.savepoints.truncate(position);
        Outcome::done("RELEASE")
    }

    /// The savepoint itself stays, and a failed transaction goes on from it.
    pub(super) fn rollback_to_savepoint(&mut self, name: &str, context: &Context) -> SqlResult<Outcome> {
        let position = self.find_savepoint("ROLLBACK TO SAVEPOINT", name)?;
        let state = &mut self.transaction;
        state.savepoints.truncate(position + 1);
        let savepoint = &mut state.savepoints[position];
        state.open.as_mut().expect("a savepoint keeps its transaction open").restore_writes(&savepoint.writes);
        self.settings.restore(&savepoint.settings);
        self.portals.retain(|_, portal| savepoint.portals.iter().any(|older| older.as_ptr() == Rc::as_ptr(portal)));
        if std::mem::replace(&mut savepoint.ddl_count, state.ddl_count) < state.ddl_count {
            warn_that_ddl_stays(context);
        }
        state.block = Block::Explicit;
        Outcome::done("ROLLBACK")
    }

    /// The newest of that name.
    fn find_savepoint(&self, command: &str, name: &str) -> SqlResult<usize> {
        self.require_block(command)?;
        self.transaction.savepoints.iter().rposition(|savepoint| savepoint.name == name).ok_or_else(|| {
            SqlError::new(SqlState::InvalidSavepointSpecification, format!("savepoint \"{name}\" does not exist"))
        })
    }

    fn require_block(&self, command: &str) -> SqlResult<()> {
        if self.block() == Block::Implicit { Err(outside_block(command)) } else { Ok(()) }
    }
}
