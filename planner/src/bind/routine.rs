//! What functions and procedures share: parameters, overloads, and `CREATE`, `DROP` and `SHOW CREATE`.

use std::sync::Arc;

use millrace_scalar::{CastContext, Column, Datum, Expr, SqlError, SqlResult, SqlState, SqlType, resolve};
use sqlparser::ast::Ident;

use super::call::{Call, undefined_function};
use super::naming::start;
use super::scope::dotted;
use super::table::STORED_EXPRESSION;
use super::types::resolve_type;
use super::{Binder, Located, error};
use crate::catalog::{Definition, Kind, Name, ObjectType, Reference, Relation};
use crate::routine::{Routine, RoutineParameter, signature};
use crate::statement::{Create, Query, Statement};
use crate::syntax::position;
use crate::syntax::routine::{Parameter, RoutineAst, RoutineName};

const MAX_PARAMETERS: usize = 100;

/// A call's arguments: the positional ones, and then those with names.
pub(super) struct Arguments {
    pub values: Vec<Expr>,
    pub names: Vec<String>,
}

pub(super) fn invalid_definition(message: impl Into<String>) -> SqlError {
    error(SqlState::InvalidFunctionDefinition, message)
}

pub(super) fn routine_of(relation: &Relation) -> &Routine {
    relation.routine().expect("the catalog lists only routines as overloads")
}

/// How a [`Reference`] holds a routine's name, apart from those of relations.
fn written_name(path: &[Ident]) -> Vec<String> {
    path.iter().map(|part| part.value.clone()).chain(["()".to_owned()]).collect()
}

impl Arguments {
    /// The parameter that takes each argument, if the routine can be called with them.
    fn places(&self, routine: &Routine) -> Option<Vec<usize>> {
        let parameters = &routine.parameters;
        let named = self.names.iter().map(|name| parameters.iter().position(|parameter| parameter.name == *name));
        let places = (0..self.values.len() - self.names.len()).map(Some).chain(named).collect::<Option<Vec<_>>>()?;
        let converts = |(value, &place): (&Expr, &usize)| {
            parameters.get(place).is_some_and(|parameter| {
                value.ty == SqlType::Unknown || resolve::can_cast(&value.ty, &parameter.ty, CastContext::Implicit)
            })
        };
        let is_filled = |(index, parameter): (usize, &RoutineParameter)| {
            let count = places.iter().filter(|&&place| place == index).count();
            count == 1 || (count == 0 && parameter.default.is_some())
        };
        (self.values.iter().zip(&places).all(converts) && parameters.iter().enumerate().all(is_filled))
            .then_some(places)
    }

    /// PostgreSQL's order of preference: exact types, then preferred ones, then text for quoted literals.
    fn fit(&self, routine: &Routine, places: &[usize]) -> [usize; 4] {
        use SqlType::{Bool, Float8, Inet, Interval, Text, TimestampTz, Unknown, Varchar};
        let pairs = self.values.iter().zip(places).map(|(value, &place)| (&value.ty, &routine.parameters[place].ty));
        let count =
            |test: &dyn Fn(&SqlType, &SqlType) -> bool| pairs.clone().filter(|(from, to)| test(from, to)).count();
        let is_preferred = |ty: &SqlType| matches!(ty, Bool | Float8 | Text | TimestampTz(_) | Interval | Inet);
        [
            count(&|from, to| from.same_kind(to)),
            count(&|from, to| *from != Unknown && !from.same_kind(to) && is_preferred(to)),
            count(&|from, to| *from == Unknown && matches!(to, Text | Varchar(_))),
            count(&|from, to| *from == Unknown && is_preferred(to)),
        ]
    }
}

impl Binder<'_> {
    pub(super) fn routine_statement(&mut self, ast: &RoutineAst, sql: &str) -> SqlResult<Statement> {
        match ast {
            RoutineAst::CreateFunction(function) => self.create_function(function, sql),
            &RoutineAst::Drop { object_type, ref routines, if_exists, cascade } => {
                let (mut relations, mut notices) = (Vec::new(), Vec::new());
                for name in routines {
                    match self.named_routine(object_type, name) {
                        Ok(routine) if relations.contains(&routine.id) => {}
                        Ok(routine) => relations.push(routine.id),
                        Err(missing) if if_exists && missing.state == SqlState::UndefinedFunction => {
                            notices.push(format!("{missing}, skipping"));
                        }
                        Err(error) => return Err(error),
                    }
                }
                Ok(Statement::Drop { object_type, relations, cascade, notices })
            }
            RoutineAst::ShowCreate(object_type, name) => {
                let routine = self.named_routine(*object_type, name)?;
                let row = vec![Datum::text(routine.name.to_string()), Datum::text(&routine.sql)];
                let columns = ["name", "create_sql"].map(|name| Column::new(name, SqlType::Text)).to_vec();
                let plan = self.constant_plan(vec![SqlType::Text; 2], vec![row]);
                Ok(Statement::Query(Query { plan, order: Vec::new(), columns, as_of: None, dependencies: Vec::new() }))
            }
        }
    }

    pub(super) fn named_routine(&self, wanted: ObjectType, name: &RoutineName) -> SqlResult<Arc<Relation>> {
        let (mut found, mut shown) = (self.overloads(&name.path)?, dotted(&name.path));
        if let Some(parameters) = &name.parameters {
            let types = parameters.values.iter().map(|parameter| Ok(resolve_type(&parameter.ty)?.unconstrained()));
            let written = signature(parameters.table.is_some(), types.collect::<SqlResult<Vec<_>>>()?.iter());
            found.retain(|routine| routine_of(routine).signature() == written);
            shown = format!("{shown}({written})");
        }
        let problem = match &found[..] {
            [only] if only.kind.object_type() == wanted => return Ok(only.clone()),
            [_] => error(SqlState::WrongObjectType, format!("{shown} is not a {wanted}")),
            [] => error(SqlState::UndefinedFunction, format!("{wanted} {shown} does not exist")),
            _ => error(SqlState::AmbiguousFunction, format!("{wanted} name \"{shown}\" is not unique"))
                .hint(format!("Specify the argument list to select the {wanted} unambiguously.")),
        };
        Err(problem.at(position(&name.path[0])))
    }

    pub(super) fn routine_parameters(&mut self, written: &[Parameter]) -> SqlResult<Vec<RoutineParameter>> {
        if written.len() > MAX_PARAMETERS {
            let message = format!("a routine cannot have more than {MAX_PARAMETERS} parameters");
            return Err(error(SqlState::ProgramLimitExceeded, message));
        }
        let mut parameters: Vec<RoutineParameter> = Vec::new();
        for Parameter { name, ty, default } in written {
            if let Some(name) = name.as_ref().filter(|name| parameters.iter().any(|it| it.name == name.value)) {
                let message = format!("parameter name \"{}\" used more than once", name.value);
                return Err(invalid_definition(message).at(position(name)));
            } else if default.is_none() && parameters.iter().any(|parameter| parameter.default.is_some()) {
                return Err(invalid_definition(
                    "input parameters after one with a default value must also have defaults",
                ));
            }
            let ty = resolve_type(ty)?.unconstrained();
            let default = default.as_ref().map(|default| {
                let value = self.in_level(Vec::new(), STORED_EXPRESSION, |this| this.expr_of(default, &ty, "DEFAULT"));
                value.located(|| start(default))
            });
            let name = name.as_ref().map(|name| name.value.clone()).unwrap_or_default();
            parameters.push(RoutineParameter { name, default: default.transpose()?, ty });
        }
        Ok(parameters)
    }

    /// The routine depends on all that has been named so far. `columns` are those of a function's result.
    pub(super) fn create_routine(
        &self,
        name: Name,
        routine: Routine,
        columns: Vec<Column>,
        or_replace: bool,
        sql: &str,
    ) -> SqlResult<Statement> {
        let overloads = self.context.catalog.routines(&name);
        let existing = overloads.iter().find(|other| routine_of(other).signature() == routine.signature());
        if let Some(existing) = existing {
            let (old, kind) = (routine_of(existing), existing.kind.object_type());
            let returns = |routine: &Routine| routine.function().map(|it| std::mem::discriminant(&it.returns));
            let mut pairs = old.parameters.iter().zip(&routine.parameters);
            let change = if !or_replace {
                let message = format!("{kind} \"{}\" already exists with same argument types", name.name);
                return Err(error(SqlState::DuplicateFunction, message));
            } else if kind != routine.object_type() {
                return Err(error(SqlState::WrongObjectType, "cannot change routine kind"));
            } else if existing.columns != columns || returns(old) != returns(&routine) {
                Some("change return type of")
            } else if pairs.clone().any(|(old, new)| !old.name.is_empty() && old.name != new.name) {
                Some("rename a parameter of")
            } else {
                pairs.any(|(old, new)| old.default.is_some() && new.default.is_none()).then_some("remove defaults from")
            };
            if let Some(change) = change {
                let statement = format!("DROP {kind}").to_uppercase();
                return Err(invalid_definition(format!("cannot {change} existing {kind}"))
                    .hint(format!("Use {statement} {name}({}) first.", old.signature())));
            }
        }
        let (kind, dependencies) = (Kind::Routine(routine), self.dependencies());
        let definition =
            Definition { name, columns, kind, dependencies, sql: sql.to_owned(), creator: self.context.role };
        Ok(Statement::Create(Create {
            definition,
            replaces: existing.map(|routine| routine.id),
            allows_loss: false,
            rows: None,
        }))
    }

    /// The routines that a name can mean. One earlier on the search path hides another of its signature.
    pub(super) fn overloads(&self, path: &[Ident]) -> SqlResult<Vec<Arc<Relation>>> {
        let catalog = self.context.catalog;
        if path.is_empty() {
            return Ok(Vec::new());
        } else if let Some(stored) = self.view.as_ref().and_then(|expanded| expanded.stored_query()) {
            let written = written_name(path);
            let references = stored.references.iter().filter(|reference| reference.written == written);
            return Ok(references
                .filter_map(|it| catalog.get(it.relation))
                .filter(|it| it.routine().is_some())
                .collect());
        }
        let (schema, name) = self.split_path(path)?;
        let mut found: Vec<Arc<Relation>> = Vec::new();
        for schema in schema.into_iter().chain(self.search_path().filter(|_| schema.is_none()).map(|it| -> &str { it }))
        {
            for routine in catalog.routines(&Name::new(schema, name)) {
                if found.iter().all(|other| routine_of(other).signature() != routine_of(&routine).signature()) {
                    found.push(routine);
                }
            }
        }
        Ok(found)
    }

    pub(super) fn routine_arguments(&mut self, call: &Call) -> SqlResult<Arguments> {
        call.check_plain()?;
        let values = self.exprs(call.positional().into_iter().chain(call.named.iter().map(|(_, value)| *value)))?;
        Ok(Arguments { values, names: call.named.iter().map(|(name, _)| name.value.clone()).collect() })
    }

    /// Picks one of `overloads`, notes the dependency, and gives a value for each of its parameters.
    ///
    /// A `numeric` keeps the scale that it has.
    pub(super) fn resolve_routine(
        &mut self,
        path: &[Ident],
        overloads: &[Arc<Relation>],
        arguments: Arguments,
    ) -> SqlResult<(Arc<Relation>, Vec<Expr>)> {
        let rate = |relation: &Arc<Relation>| {
            let places = arguments.places(routine_of(relation))?;
            Some((arguments.fit(routine_of(relation), &places), relation.clone(), places))
        };
        let mut candidates: Vec<_> = overloads.iter().filter_map(rate).collect();
        candidates.sort_by_key(|(fit, ..)| *fit);
        let (fit, relation, places) =
            candidates.pop().ok_or_else(|| undefined_function(&dotted(path), &arguments.values))?;
        if candidates.last().is_some_and(|(next, ..)| *next == fit) {
            let types = signature(false, arguments.values.iter().map(|value| &value.ty));
            return Err(error(
                SqlState::AmbiguousFunction,
                format!("function {}({types}) is not unique", dotted(path)),
            )
            .hint("Could not choose a best candidate function. You might need to add explicit type casts."));
        }
        let parameters = &routine_of(&relation).parameters;
        let mut values: Vec<_> = parameters.iter().map(|parameter| parameter.default.clone()).collect();
        for (value, place) in arguments.values.into_iter().zip(places) {
            values[place] = Some(self.cast(value, &parameters[place].ty, CastContext::Explicit)?);
        }
        let (written, name) = (written_name(path), relation.name.clone());
        let reference = Reference { written, relation: relation.id, name, columns: Vec::new(), places: Vec::new() };
        if self.view.is_none() && !self.references.contains(&reference) {
            self.references.push(reference);
        }
        Ok((relation, values.into_iter().flatten().collect()))
    }
}
