//! A session's settings. Like PostgreSQL's, a change is undone when its transaction rolls back.

mod definitions;
mod listing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_planner::access::Role;
use millrace_scalar::{SqlError, SqlResult, SqlState, Zone};

use crate::database::{Isolation, Severity};
use definitions::{DEFINITIONS, REPORTED, find, parse_duration, parse_names};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Session,
    /// Until the transaction ends.
    Local,
}

/// Every setting's text, and the parsed form of those that each statement needs.
#[derive(Clone, Default)]
pub(crate) struct Values {
    text: BTreeMap<String, String>,
    pub zone: Zone,
    pub role: Option<String>,
    pub search_path: Vec<String>,
    pub statement_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub read_only: bool,
    pub isolation: Isolation,
}

impl Values {
    /// `value` has been accepted.
    fn store(&mut self, name: &str, value: String) {
        let timeout = || parse_duration(&value).filter(|duration| !duration.is_zero());
        match name {
            "TimeZone" => self.zone = Zone::parse(&value).unwrap_or_default(),
            "role" => self.role = Some(value.clone()).filter(|name| name != "none"),
            "search_path" => self.search_path = parse_names(&value).unwrap_or_default(),
            "statement_timeout" => self.statement_timeout = timeout(),
            "idle_in_transaction_session_timeout" => self.idle_in_transaction_timeout = timeout(),
            "transaction_read_only" => self.read_only = value == "on",
            "transaction_isolation" if value.starts_with("read ") => self.isolation = Isolation::ReadCommitted,
            "transaction_isolation" => self.isolation = Isolation::Serializable,
            _ => {}
        }
        self.text.insert(name.to_owned(), value);
    }

    /// The setting's own spelling of its name, and its value.
    pub fn get(&self, name: &str) -> SqlResult<(&str, &str)> {
        let (name, value) = self.text.get_key_value(&canonical_name(name)?).ok_or_else(|| unrecognized(name))?;
        Ok((name, value))
    }

    pub fn shows(&self, severity: Severity) -> bool {
        match self.text["client_min_messages"].as_str() {
            "error" => false,
            "warning" => severity == Severity::Warning,
            _ => true,
        }
    }

    /// Name, value and description.
    pub fn all(&self) -> impl Iterator<Item = [&str; 3]> {
        DEFINITIONS.iter().map(|setting| [setting.name, &self.text[setting.name], setting.description])
    }

    /// The settings that the protocol announces.
    pub fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        REPORTED.into_iter().map(|name| (name, self.text[name].as_str()))
    }
}

pub(crate) struct Settings {
    /// What `RESET` goes back to.
    initial: Arc<Values>,
    /// What a rollback leaves.
    committed: Arc<Values>,
    /// What a commit leaves.
    pending: Arc<Values>,
    current: Arc<Values>,
}

/// The settings as they were at a savepoint.
pub(super) struct SavedSettings {
    pending: Arc<Values>,
    current: Arc<Values>,
}

impl Settings {
    /// The defaults, overridden by those of the role, and then by what the client asked for when it connected.
    pub fn new(user: &str, role: Option<&Role>, requested: &[(String, String)]) -> SqlResult<Self> {
        let mut values = Values::default();
        for definition in DEFINITIONS {
            values.store(definition.name, definition.default.to_owned());
        }
        values.store("session_authorization", user.to_owned());
        values.store("is_superuser", on_or_off(role.is_none_or(|role| role.superuser)));
        let of_role = role.iter().flat_map(|role| &role.settings);
        for (name, value) in of_role.chain(requested.iter().map(|(name, value)| (name, value))) {
            let name = canonical_name(name)?;
            let value = accept(&name, value)?;
            if let Some(name) = name.strip_prefix("default_") {
                values.store(name, value.clone());
            }
            values.store(&name, value);
        }
        let values = Arc::new(values);
        Ok(Self { initial: values.clone(), committed: values.clone(), pending: values.clone(), current: values })
    }

    pub fn current(&self) -> &Arc<Values> {
        &self.current
    }

    /// With no value, goes back to the one that the session started with.
    pub fn set(&mut self, name: &str, value: Option<&str>, scope: Scope) -> SqlResult<()> {
        let name = canonical_name(name)?;
        let initial = || self.initial.text.get(&name).map_or("", String::as_str);
        let value = accept(&name, value.unwrap_or_else(initial))?;
        if scope == Scope::Session && !name.starts_with("transaction_") {
            let pending = Arc::make_mut(&mut self.pending);
            if let Some(name) = name.strip_prefix("default_") {
                pending.store(name, value.clone());
            }
            pending.store(&name, value.clone());
        }
        Arc::make_mut(&mut self.current).store(&name, value);
        Ok(())
    }

    pub(super) fn initial_role(&self) -> &str {
        &self.initial.text["role"]
    }

    pub(super) fn set_role(&mut self, name: String, is_superuser: bool, scope: Scope) {
        for values in [&mut self.current].into_iter().chain((scope == Scope::Session).then_some(&mut self.pending)) {
            let values = Arc::make_mut(values);
            values.store("role", name.clone());
            values.store("is_superuser", on_or_off(is_superuser));
        }
    }

    /// Leaves the role, and the mode of the transaction in progress, as they are.
    pub fn reset_all(&mut self) {
        let keeping = |from: &Values, names: &[&str]| {
            let mut values = Values::clone(&self.initial);
            names.iter().for_each(|&name| values.store(name, from.text[name].clone()));
            Arc::new(values)
        };
        let current =
            keeping(&self.current, &["role", "is_superuser", "transaction_isolation", "transaction_read_only"]);
        (self.current, self.pending) = (current, keeping(&self.pending, &["role", "is_superuser"]));
    }

    pub(super) fn save(&self) -> SavedSettings {
        SavedSettings { pending: self.pending.clone(), current: self.current.clone() }
    }

    pub(super) fn restore(&mut self, saved: &SavedSettings) {
        (self.pending, self.current) = (saved.pending.clone(), saved.current.clone());
    }

    pub fn commit(&mut self) {
        self.committed = self.pending.clone();
        self.current = self.pending.clone();
    }

    pub fn rollback(&mut self) {
        self.pending = self.committed.clone();
        self.current = self.committed.clone();
    }
}

fn on_or_off(value: bool) -> String {
    if value { "on" } else { "off" }.to_owned()
}

/// The name and value that `ALTER ROLE … SET` stores.
pub(super) fn accept_for_role(name: &str, value: Option<&str>) -> SqlResult<(String, Option<String>)> {
    let name = canonical_name(name)?;
    if name == "role" || name.starts_with("transaction_") {
        return Err(SqlError::unsupported(format!("parameter \"{name}\" cannot be set for a role")));
    }
    value.map(|value| accept(&name, value)).transpose().map(|value| (name, value))
}

/// A name with a dot is the application's own, and holds any text.
fn canonical_name(name: &str) -> SqlResult<String> {
    match find(name) {
        Some(definition) => Ok(definition.name.to_owned()),
        None if name.contains('.') && !name.starts_with("default_") => Ok(name.to_lowercase()),
        None => Err(unrecognized(name)),
    }
}

fn accept(name: &str, value: &str) -> SqlResult<String> {
    find(name).map_or_else(|| Ok(value.to_owned()), |definition| definition.accept(value))
}

fn unrecognized(name: &str) -> SqlError {
    SqlError::new(SqlState::UndefinedObject, format!("unrecognized configuration parameter \"{name}\""))
        .hint("SHOW ALL lists the settings.")
}
