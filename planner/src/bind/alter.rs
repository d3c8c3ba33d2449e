//! `ALTER` of relations and schemas, and `COMMENT ON`. Each gives the definition as it is to be.

use std::sync::Arc;

use millrace_scalar::{Datum, SqlError, SqlResult, SqlState, Volatility, evaluate_constant};
use sqlparser::ast::Ident;

use super::clock::is_proctime;
use super::insert::column_position;
use super::relation::wrong_type;
use super::scope::dotted;
use super::settings::Settings;
use super::statement::check_type;
use super::table::{check_columns, declared_column};
use super::{Binder, Located, Parameters, error, unsupported};
use crate::catalog::{Definition, Kind, Name, ObjectType, Relation};
use crate::statement::{Alter, Alteration, Aspect, Commented, Statement};
use crate::syntax::alter::{self as syntax, Action, Addition, Subject};
use crate::syntax::{position, syntax_error};

/// Options that the planner has built into a definition, so that rows were accepted or written by them.
const PLANNED_OPTIONS: [&str; 8] =
    ["connector", "allowed_lateness", "max_lead", "on_late", "state_ttl", "envelope", "key", "store"];

impl Binder<'_> {
    pub(super) fn alter(&mut self, alter: &syntax::Alter) -> SqlResult<Statement> {
        let mut notices = Vec::new();
        let (tag, change) = match alter {
            syntax::Alter::Comment { subject, text } => {
                ("COMMENT".to_owned(), Alteration::Comment { subject: self.commented(subject)?, text: text.clone() })
            }
            syntax::Alter::RenameSchema { old, new } => {
                let change = Alteration::RenameSchema { old: self.schema(old)?, new: new.value.clone() };
                ("ALTER SCHEMA".to_owned(), change)
            }
            syntax::Alter::Relation { object_type, name, if_exists, action } => {
                if let Some(skipped) = self.skip_missing(*object_type, name, *if_exists)? {
                    return Ok(skipped);
                }
                let old = self.own_relation(*object_type, name)?;
                check_alterable(&old, *object_type, action).located(|| position(&name[0]))?;
                // A definition outlives the values of any parameters.
                self.parameters = Parameters::Values(&[]);
                let (new, aspect) = self.altered(&old, action, &mut notices)?;
                (
                    format!("ALTER {object_type}").to_uppercase(),
                    Alteration::Relation { old, new: Box::new(new), aspect },
                )
            }
        };
        Ok(Statement::Alter(Alter { tag, change, notices }))
    }

    /// What an `ALTER … IF EXISTS` comes to if the relation does not.
    pub(super) fn skip_missing(
        &self,
        kind: ObjectType,
        name: &[Ident],
        if_exists: bool,
    ) -> SqlResult<Option<Statement>> {
        let notice = Some(format!("relation \"{}\" does not exist, skipping", dotted(name)));
        let is_skipped = if_exists && self.find_object(kind, name)?.is_none();
        Ok(is_skipped.then(|| Statement::Done { tag: format!("ALTER {kind}").to_uppercase(), notice }))
    }

    fn own_relation(&self, object_type: ObjectType, path: &[Ident]) -> SqlResult<Arc<Relation>> {
        let relation = self.object(object_type, path)?;
        if relation.sql.is_empty() {
            let message = format!("permission denied: \"{}\" is a system catalog", relation.name.name);
            return Err(error(SqlState::InsufficientPrivilege, message));
        }
        Ok(relation)
    }

    pub(super) fn schema(&self, name: &Ident) -> SqlResult<String> {
        match self.context.catalog.has_schema(&name.value) {
            true => Ok(name.value.clone()),
            false => Err(error(SqlState::InvalidSchemaName, format!("schema \"{}\" does not exist", name.value))),
        }
    }

    fn commented(&self, subject: &Subject) -> SqlResult<Commented> {
        match subject {
            Subject::Schema(name) => self.schema(name).map(Commented::Schema),
            Subject::Relation(object_type, path) => {
                let relation = self.own_relation(*object_type, path)?;
                check_type(&relation, *object_type).map(|()| Commented::Relation(relation.id, None))
            }
            Subject::Routine(kind, name) => Ok(Commented::Relation(self.named_routine(*kind, name)?.id, None)),
            Subject::Column(path) => {
                let Some((column, path @ [_, ..])) = path.split_last() else {
                    return Err(syntax_error("column name must be qualified"));
                };
                let relation = self.own_relation(ObjectType::Table, path)?;
                let column = column_position(&relation.columns, column, &relation.name.name)?;
                Ok(Commented::Relation(relation.id, Some(column)))
            }
        }
    }

    fn altered(
        &mut self,
        old: &Relation,
        action: &Action,
        notices: &mut Vec<String>,
    ) -> SqlResult<(Definition, Aspect)> {
        let mut new = old.definition.clone();
        match action {
            Action::Rename(name) if name.value == old.name.name => {
                Err(error(SqlState::DuplicateTable, format!("relation \"{}\" already exists", name.value)))
            }
            Action::Rename(name) => Ok((old.renamed(Name::new(&old.name.schema, &name.value)), Aspect::Names)),
            Action::SetSchema(schema) => {
                let name = self.new_name(&[schema.clone(), Ident::new(&old.name.name)])?;
                Ok((old.renamed(name), Aspect::Names))
            }
            Action::RenameColumn { old: from, new: to } => {
                let column = column_position(&old.columns, from, &old.name.name)?;
                check_unused(old, to)?;
                if matches!(&old.kind, Kind::Source(source) if source.generated.iter().all(|it| it.0 != column)) {
                    return Err(unsupported("renaming a column that a source reads")
                        .detail("Fields are matched to columns by name.")
                        .hint("Give it another name in a view."));
                }
                new.rename_column(column, &to.value);
                Ok((new, Aspect::Names))
            }
            Action::AddColumns(additions) => {
                for addition in additions {
                    match check_unused(&new, &addition.column.name) {
                        Err(taken) if addition.if_not_exists => notices.push(format!("{taken}, skipping")),
                        unused => unused.and_then(|()| self.add_column(&mut new, addition))?,
                    }
                }
                Ok((new, Aspect::Columns))
            }
            Action::Set(written) => {
                let idle_timeout = Settings::new(written)?.duration("idle_timeout")?;
                for (name, value) in Settings::new(written)?.rest()? {
                    set_option(&mut new, &name, Some(value), idle_timeout)?;
                }
                Ok((new, Aspect::Options))
            }
            Action::Reset(names) => {
                names.iter().try_for_each(|name| set_option(&mut new, &name.value.to_lowercase(), None, None))?;
                Ok((new, Aspect::Options))
            }
        }
    }

    fn add_column(&mut self, definition: &mut Definition, addition: &Addition) -> SqlResult<()> {
        let (written, at) = (&addition.column, position(&addition.column.name));
        if let Some(constraint) = addition.constraints.first() {
            let hint = "Add the column alone. CREATE UNIQUE INDEX then adds a key.";
            return Err(unsupported("a key or a check on an added column").hint(hint).at(constraint.position));
        } else if written.metadata.is_some() {
            return Err(unsupported("adding a METADATA column").at(at));
        } else if written.generated.as_ref().is_some_and(is_proctime) {
            return Err(unsupported("adding a proctime() column")
                .detail("Earlier rows have no time of arrival.")
                .at(at));
        }
        let column = declared_column(written)?;
        let mut rules = self.column_rules(written, &column).located(|| at);
        definition.write_column(&addition.text);
        definition.columns.push(column);
        check_columns(&definition.columns)?;
        match &mut definition.kind {
            Kind::Table(table) => {
                if let Ok(rules) = &mut rules {
                    rules.fill = match &rules.default {
                        Some(default) if default.volatility() == Volatility::Volatile => None,
                        Some(default) => Some(evaluate_constant(default, &self.env)?),
                        None => Some(Datum::Null).filter(|_| !rules.serial),
                    };
                    rules.fill.take_if(|fill| rules.not_null && *fill == Datum::Null);
                }
                table.rules.push(rules?);
            }
            _ if written.generated.is_none() && rules == Ok(Default::default()) => {}
            _ => {
                return Err(unsupported("adding a column with a default, an expression or NOT NULL to a source")
                    .detail("The column is NULL in the records that were read before it.")
                    .at(at));
            }
        }
        definition.dependencies.extend(self.dependencies());
        Ok(())
    }
}

/// As in PostgreSQL, `ALTER TABLE` and `ALTER INDEX` rename any relation.
fn check_alterable(relation: &Relation, written: ObjectType, action: &Action) -> SqlResult<()> {
    match (action, &relation.kind, written) {
        (Action::SetSchema(_), Kind::Index(_) | Kind::Trigger(_), _) => {
            let kind = if matches!(relation.kind, Kind::Index(_)) { "index" } else { "trigger" };
            Err(error(SqlState::WrongObjectType, format!("cannot change schema of {kind} \"{}\"", relation.name.name))
                .hint("Change the schema of the table instead."))
        }
        (Action::RenameColumn { .. }, Kind::Index(_) | Kind::Sink(_) | Kind::Trigger(_) | Kind::Dashboard(_), _) => {
            Err(wrong_type(relation, "table, source, view or materialized view"))
        }
        (Action::Rename(_), _, ObjectType::Table | ObjectType::Index)
        | (Action::SetSchema(_) | Action::RenameColumn { .. }, _, ObjectType::Table)
        | (Action::AddColumns(_), Kind::Source(_), ObjectType::Table) => Ok(()),
        _ => check_type(relation, written),
    }
}

fn check_unused(definition: &Definition, name: &Ident) -> SqlResult<()> {
    if definition.columns.iter().all(|column| column.name != name.value) {
        return Ok(());
    }
    let message = format!("column \"{}\" of relation \"{}\" already exists", name.value, definition.name.name);
    Err(error(SqlState::DuplicateColumn, message))
}

fn set_option(
    definition: &mut Definition,
    name: &str,
    value: Option<String>,
    idle_timeout: Option<i64>,
) -> SqlResult<()> {
    let object_type = definition.kind.object_type();
    if PLANNED_OPTIONS.contains(&name) {
        return Err(SqlError::unsupported(format!("cannot change option \"{name}\" of a {object_type}"))
            .detail("What has been read or written so far follows it.")
            .hint(format!("Create another {object_type} with the new value.")));
    }
    definition.write_option(name, value.as_deref());
    let options = match &mut definition.kind {
        Kind::Source(source) if name == "idle_timeout" => {
            let missing = || error(SqlState::InvalidParameterValue, "option \"idle_timeout\" needs a WATERMARK clause");
            source.watermark.as_mut().ok_or_else(missing)?.idle_timeout = idle_timeout;
            return Ok(());
        }
        Kind::Source(source) => &mut source.options,
        Kind::Sink(sink) => &mut sink.options,
        _ => unreachable!("only a source or a sink has such options"),
    };
    match value {
        Some(value) => options.insert(name.to_owned(), value),
        None => options.remove(name),
    };
    Ok(())
}
