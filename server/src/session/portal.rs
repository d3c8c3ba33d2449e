//! Prepared statements, and portals: statements with their parameters, whose rows are taken in parts.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use millrace_planner::statement::SessionStatement;
use millrace_planner::{Origin, Parameter, Parsed};
use millrace_scalar::{Column, SqlError, SqlResult, SqlState, SqlType};

use super::{PlanCache, Rows, Session, show};
use crate::copy::ValueFormat;

pub(crate) struct Prepared {
    /// `None` is the empty statement.
    pub parsed: Option<Parsed>,
    pub parameters: Vec<SqlType>,
    /// The parameters' types as the client named them, or else as they were inferred.
    pub parameter_oids: Vec<u32>,
    columns: Option<Rc<[Column]>>,
    pub origins: Vec<Origin>,
    pub(super) plan: PlanCache,
}

impl Prepared {
    pub fn session_statement(&self) -> Option<&SessionStatement> {
        self.parsed.as_ref()?.session_statement()
    }

    /// The client decodes rows by the description that it was given, so that must still hold.
    pub fn check_result(&self, rows: &Rows) -> SqlResult<()> {
        let oid = |column: &Column| column.ty.oid();
        match &self.columns {
            Some(columns) if !columns.iter().map(oid).eq(rows.columns.iter().map(oid)) => {
                Err(SqlError::unsupported("cached plan must not change result type"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Progress {
    Bound(Rc<Prepared>, Rc<[Parameter]>),
    Rows(Rc<RefCell<Rows>>),
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    Transaction,
    /// `WITH HOLD`, in the transaction that declared it.
    HeldOnCommit,
    Session,
}

pub(crate) struct Portal {
    pub progress: RefCell<Progress>,
    /// None for all text, one for all columns, or one for each.
    formats: Vec<ValueFormat>,
    lifetime: Cell<Lifetime>,
}

impl Portal {
    pub fn bound(statement: Rc<Prepared>, parameters: Vec<Parameter>, formats: Vec<ValueFormat>) -> Self {
        let progress = RefCell::new(Progress::Bound(statement, parameters.into()));
        Self { progress, formats, lifetime: Cell::new(Lifetime::Transaction) }
    }

    pub(super) fn cursor(rows: Rows, lifetime: Lifetime) -> Self {
        let progress = RefCell::new(Progress::Rows(Rc::new(RefCell::new(rows))));
        Self { progress, formats: Vec::new(), lifetime: Cell::new(lifetime) }
    }

    pub fn origins(&self) -> Vec<Origin> {
        if let Progress::Bound(statement, _) = &*self.progress.borrow() {
            statement.origins.clone()
        } else {
            Vec::new()
        }
    }

    pub(super) fn is_holdable(&self) -> bool {
        self.lifetime.get() != Lifetime::Transaction
    }

    pub fn formats(&self) -> &[ValueFormat] {
        &self.formats
    }
}

impl Session {
    /// `declared` has `Unknown` for each type that is to be inferred.
    pub fn prepare(&mut self, parsed: Option<Parsed>, declared: &[SqlType]) -> SqlResult<Prepared> {
        let (mut parameters, mut columns, mut origins) = (declared.to_vec(), None, Vec::new());
        if let Some(parsed) = &parsed {
            self.check_not_failed(parsed.session_statement())?;
            let (snapshot, env) = (self.database.snapshot(), self.env());
            let description =
                self.with_planner(&snapshot, &env, |planner| millrace_planner::describe(parsed, planner, declared))?;
            (parameters, columns) = (description.parameters, description.columns.map(Rc::from));
            origins = description.origins;
        }
        let parameter_oids = parameters.iter().map(SqlType::oid).collect();
        Ok(Prepared { parsed, parameter_oids, parameters, columns, origins, plan: PlanCache::default() })
    }

    /// The unnamed statement may be replaced.
    pub fn add_statement(&mut self, name: &str, statement: Prepared) -> SqlResult<()> {
        if !name.is_empty() && self.statements.contains_key(name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(SqlError::new(SqlState::DuplicatePreparedStatement, message));
        }
        self.statements.insert(name.to_owned(), Rc::new(statement));
        Ok(())
    }

    pub fn statement(&self, name: &str) -> SqlResult<Rc<Prepared>> {
        let missing = || format!("prepared statement \"{name}\" does not exist");
        self.statements.get(name).cloned().ok_or_else(|| SqlError::new(SqlState::InvalidSqlStatementName, missing()))
    }

    pub fn close_statement(&mut self, name: &str) {
        self.statements.remove(name);
    }

    /// The unnamed portal may be replaced.
    pub fn add_portal(&mut self, name: &str, portal: Portal) -> SqlResult<()> {
        if !name.is_empty() && self.portals.contains_key(name) {
            return Err(SqlError::new(SqlState::DuplicateCursor, format!("cursor \"{name}\" already exists")));
        }
        self.portals.insert(name.to_owned(), Rc::new(portal));
        Ok(())
    }

    pub fn portal(&self, name: &str) -> SqlResult<Rc<Portal>> {
        if let Some(portal) = self.portals.get(name) {
            return Ok(portal.clone());
        }
        self.check_not_failed(None)?;
        Err(SqlError::new(SqlState::InvalidCursorName, format!("cursor \"{name}\" does not exist")))
    }

    pub fn close_portal(&mut self, name: &str) {
        self.portals.remove(name);
    }

    /// The rows that `FETCH` reads.
    pub(super) fn cursor(&self, name: &str) -> SqlResult<Rc<RefCell<Rows>>> {
        match &*self.portal(name)?.progress.borrow() {
            Progress::Rows(rows) if !rows.borrow().is_fetch() => Ok(rows.clone()),
            _ => Err(SqlError::new(SqlState::ObjectNotInPrerequisiteState, format!("portal \"{name}\" cannot be run"))),
        }
    }

    /// The columns of the rows that a statement would give now.
    pub fn describe_statement(&self, statement: &Prepared) -> SqlResult<Option<Rc<[Column]>>> {
        Ok(match statement.session_statement() {
            Some(SessionStatement::Show(name)) => Some(show::setting_columns(self.settings(), name.as_deref())?.into()),
            Some(SessionStatement::Execute { name, .. }) => self.statement(name)?.columns.clone(),
            Some(SessionStatement::Fetch { name, skip: false, .. }) => {
                self.cursor(name).ok().map(|rows| rows.borrow().columns.clone())
            }
            _ => statement.columns.clone(),
        })
    }

    pub fn describe_portal(&self, portal: &Portal) -> SqlResult<Option<Rc<[Column]>>> {
        match &*portal.progress.borrow() {
            Progress::Bound(statement, _) => self.describe_statement(statement),
            Progress::Rows(rows) => Ok(Some(rows.borrow().columns.clone())),
            Progress::Done => Ok(None),
        }
    }

    pub(super) fn close_portals_on_commit(&mut self) {
        self.portals.retain(|_, portal| portal.lifetime.replace(Lifetime::Session) != Lifetime::Transaction);
    }

    pub(super) fn close_portals_on_rollback(&mut self) {
        self.portals.retain(|_, portal| portal.lifetime.get() == Lifetime::Session);
    }
}
