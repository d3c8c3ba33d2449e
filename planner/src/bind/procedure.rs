//! `CREATE PROCEDURE`, `CALL` and triggers.

use std::sync::Arc;

use millrace_incremental::plan::RelationId;
use millrace_scalar::{Datum, Expr, SqlResult, SqlState};
use sqlparser::ast::{self, Ident};

use super::call::Call;
use super::function::BODY;
use super::naming::parts;
use super::routine::routine_of;
use super::scope::{Clause, Item, dotted};
use super::table::STORED_EXPRESSION;
use super::{Binder, Located, Parameters, error};
use crate::catalog::{Definition, Kind, Name, ObjectType, Relation, View};
use crate::procedure::{Procedure, Statements, Trigger};
use crate::routine::{Body, Routine, RoutineParameter};
use crate::statement::{Create, Insert, Modify, Statement};
use crate::syntax::ast::{Ast, Input};
use crate::syntax::procedure::{CreateProcedure, CreateTrigger, ProcedureAst};
use crate::syntax::{Parsed, position};

pub(super) fn target_of(statement: &Parsed) -> Option<&[Ident]> {
    match statement.ast() {
        Ast::Insert(insert) => Some(&insert.target.table),
        Ast::Modify(modify) => Some(&modify.target.table),
        _ => None,
    }
}

impl Binder<'_> {
    pub(super) fn procedure_statement(&mut self, ast: &ProcedureAst, sql: &str) -> SqlResult<Statement> {
        match ast {
            ProcedureAst::Create(create) => self.create_procedure(create, sql),
            ProcedureAst::Call(call) => self.call_statement(call),
            ProcedureAst::CreateTrigger(create) => {
                // A definition outlives the values of any parameters.
                let parameters = std::mem::replace(&mut self.parameters, Parameters::Values(&[]));
                let created = self.create_trigger(create, sql);
                self.parameters = parameters;
                created
            }
            ProcedureAst::DropTrigger { name, on, if_exists } => self.drop_trigger(name, on.as_deref(), *if_exists),
        }
    }

    fn create_procedure(&mut self, create: &CreateProcedure, sql: &str) -> SqlResult<Statement> {
        let name = self.new_name(&create.name).located(|| position(&create.name[0]))?;
        let parameters = self.routine_parameters(&create.parameters)?;
        let (mut reads, mut writes) = (Vec::new(), Vec::<RelationId>::new());
        for statement in &create.statements {
            let types = parameters.iter().map(|parameter| parameter.ty.clone()).collect();
            let mut binder = Binder::new(self.context, statement.operators(), Parameters::Types(types));
            let bound = binder.with_parameters(&name.name, &parameters, statement);
            bound.map_err(|mut error| {
                error.position = create.quoted_at.or(error.position);
                error
            })?;
            reads.extend(binder.dependencies());
            if let Some(target) = target_of(statement) {
                writes.push(binder.referenced_relation(target)?.0.id);
            }
            self.references.extend(binder.references);
        }
        let query = create.statements.iter().map(Parsed::text).collect::<Vec<_>>().join(";\n");
        let body = View { query, references: self.references.clone(), time_zone: self.env.zone.to_string() };
        let routine = Routine { parameters, body: Body::Procedure(Procedure { body, reads, writes }) };
        let created = self.create_routine(name, routine, Vec::new(), create.or_replace, sql);
        // It takes no privilege to name a relation here. Each call needs its own.
        self.references.clear();
        created
    }

    /// Binds a statement in which the parameters' names stand for the binder's own parameters.
    fn with_parameters(
        &mut self,
        name: &str,
        parameters: &[RoutineParameter],
        parsed: &Parsed,
    ) -> SqlResult<Statement> {
        let values = (1..=parameters.len()).map(|number| self.parameter(&format!("${number}")));
        let values = values.collect::<SqlResult<Vec<_>>>()?;
        let (scope, columns) = self.parameter_scope(name, parameters, values.iter().map(|value| value.ty.clone()));
        self.arguments = columns.into_iter().zip(values).collect();
        self.in_level(scope, BODY, |this| this.statement(parsed.ast(), parsed.text()))
    }

    /// Binds one of a procedure's statements, with the names that it was created with.
    pub fn body_statement(&mut self, procedure: &Arc<Relation>, parsed: &Parsed) -> SqlResult<Statement> {
        let context = self.context;
        let reads = procedure.procedure().map_or(&[][..], |procedure| &procedure.reads);
        context.access.require_reads(context.role, reads, context.catalog)?;
        self.view = Some(procedure.clone());
        let bound = self.with_parameters(&procedure.name.name, &routine_of(procedure).parameters, parsed);
        let mut statement = bound.map_err(|mut error| {
            // It would point into the body's text, not the statement's.
            error.position = None;
            error.context(format!("procedure {}", procedure.name))
        })?;
        if let Statement::Insert(Insert { table, .. })
        | Statement::Update(Modify { table, .. })
        | Statement::Delete(Modify { table, .. }) = &mut statement
        {
            *table = context.catalog.get(table.id).unwrap_or_else(|| table.clone());
        }
        Ok(statement)
    }

    /// In a procedure's body or a form, the table that it writes to, under the names that it had. Later columns have none.
    pub(super) fn stored_target(&self, path: &[Ident]) -> Option<Arc<Relation>> {
        let references = &self.view.as_ref()?.stored_query()?.references;
        let reference = references.iter().find(|known| known.written.iter().eq(path.iter().map(|part| &part.value)))?;
        let mut table = Relation::clone(&*self.context.catalog.get(reference.relation)?);
        table.definition.name = reference.name.clone();
        for (index, column) in table.definition.columns.iter_mut().enumerate() {
            column.name = reference.columns.get(index).cloned().unwrap_or_default();
        }
        Some(Arc::new(table))
    }

    /// The procedure, and a value for each of its parameters.
    fn procedure_call(&mut self, written: &ast::Function) -> SqlResult<(Arc<Relation>, Vec<Expr>)> {
        let (path, call) = (parts(&written.name)?, Call::new(written)?);
        let (overloads, arguments) = (self.overloads(&path)?, self.routine_arguments(&call)?);
        let resolved = self.resolve_routine(&path, &overloads, arguments).map_err(|mut error| {
            if matches!(error.state, SqlState::UndefinedFunction | SqlState::AmbiguousFunction) {
                error.message = error.message.replacen("function", "procedure", 1);
                error.hint = error.hint.take().map(|hint| hint.replace("function", "procedure"));
            }
            error
        });
        let (routine, values) = resolved.located(|| call.position)?;
        if routine.procedure().is_none() {
            let message = format!("{}({}) is not a procedure", routine.name, routine_of(&routine).signature());
            return Err(error(SqlState::WrongObjectType, message)
                .hint("To call a function, use SELECT.")
                .at(call.position));
        }
        Ok((routine, values))
    }

    fn call_statement(&mut self, call: &ast::Function) -> SqlResult<Statement> {
        let (procedure, values) = self.in_level(Vec::new(), Clause::Row("CALL"), |this| this.procedure_call(call))?;
        if self.describing() {
            return Ok(Statement::Call(Vec::new()));
        }
        let arguments =
            values.into_iter().map(|value| Ok((self.constant(&value, Datum::Null)?.unwrap_or(Datum::Null), value.ty)));
        let arguments = arguments.collect::<SqlResult<Vec<_>>>()?;
        Statements::of(&procedure)?.plan_all(self.context, &arguments).map(Statement::Call)
    }

    fn create_trigger(&mut self, create: &CreateTrigger, sql: &str) -> SqlResult<Statement> {
        let on = self.relation(&create.on)?;
        let name = Name::new(&on.name.schema, &create.name.value);
        if let Some(existing) = self.context.catalog.find(&name) {
            let message = format!("{} \"{}\" already exists", existing.kind.object_type(), name.name);
            return Err(error(SqlState::DuplicateObject, message).at(position(&create.name)));
        }
        let (columns, plan) = self.maintained(&Input::Relation(create.on.clone()), "trigger")?;
        self.maintained_for = None;
        if !plan.result().facts.append_only {
            let message = format!("{} \"{}\" is not append-only", on.kind.object_type(), on.name);
            return Err(error(SqlState::WrongObjectType, message)
                .detail("A call cannot be taken back when its row changes or leaves.")
                .hint("Use a table WITH (append_only = true), a source, or a view that EXPLAIN shows as append-only.")
                .at(position(&create.on[0])));
        }
        let ids = self.row_columns(&columns);
        let named = columns.iter().map(|column| column.name.clone()).zip(ids.iter().copied()).collect();
        let new = Item { name: Some("new".to_owned()), columns: named, qualified_only: true, ..Item::default() };
        let (mut condition, (procedure, mut arguments)) = self.in_level(vec![new], STORED_EXPRESSION, |this| {
            let condition = create.condition.as_ref().map(|condition| this.condition(condition, "WHEN")).transpose()?;
            Ok((condition, this.procedure_call(&create.call)?))
        })?;
        condition.iter_mut().chain(&mut arguments).for_each(|expr| expr.renumber_columns(&|column| column - ids[0]));
        let follows_log = matches!(on.kind, Kind::Table(_) | Kind::Source(_));
        let kind =
            Kind::Trigger(Trigger { on: on.id, plan, follows_log, condition, procedure: procedure.id, arguments });
        let (dependencies, creator) = (self.dependencies(), self.context.role);
        let definition = Definition { name, columns, kind, dependencies, sql: sql.to_owned(), creator };
        Ok(Statement::Create(Create { definition, replaces: None, allows_loss: false, rows: None }))
    }

    fn drop_trigger(&self, name: &[Ident], on: Option<&[Ident]>, if_exists: bool) -> SqlResult<Statement> {
        let (found, place) = match on {
            None => (self.find_relation(name)?, String::new()),
            Some(path) => {
                let on = if if_exists { self.find_relation(path)? } else { Some(self.relation(path)?) };
                let found = on.and_then(|on| {
                    let found = self.context.catalog.find(&Name::new(&on.name.schema, dotted(name)));
                    found.filter(|found| found.trigger().is_some_and(|trigger| trigger.on == on.id))
                });
                (found, format!(" for relation \"{}\"", dotted(path)))
            }
        };
        let missing = format!("trigger \"{}\"{place} does not exist", dotted(name));
        let (relations, notices) = match found.filter(|found| found.trigger().is_some()) {
            Some(trigger) => (vec![trigger.id], Vec::new()),
            None if if_exists => (Vec::new(), vec![format!("{missing}, skipping")]),
            None => return Err(error(SqlState::UndefinedObject, missing).at(position(&name[0]))),
        };
        Ok(Statement::Drop { object_type: ObjectType::Trigger, relations, cascade: false, notices })
    }
}
