//! One version of the catalog, arranged as PostgreSQL arranges its own, with an OID for everything.
//!
//! A relation's OID is its id. What has no id gets a hash of its name, so that no OID needs storing.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use hashbrown::{HashMap, HashSet};
use millrace_planner::access::{Object, RoleId};
use millrace_planner::catalog::{Key, Kind, Name, Relation};
use millrace_planner::procedure::Trigger;
use millrace_planner::written;
use millrace_scalar::system::quote_identifier;
use millrace_scalar::{Column, Expr, SqlError, SqlResult, SqlState};

use super::{CATALOG_SCHEMA, oids};
use crate::database::catalog::Catalog;
use crate::database::{Snapshot, system};

/// Hashed OIDs lie above every id, and fit a signed integer.
const FIRST_HASHED: u32 = 1 << 30;

pub struct Directory {
    pub snapshot: Arc<Snapshot>,
    pub schemas: Vec<Schema>,
    pub classes: Vec<Class>,
    pub constraints: Vec<Constraint>,
    /// Each after the OID of the relation that it is on, and in that order.
    triggers: Vec<(u32, Arc<Relation>)>,
    /// Where in its list the class or constraint with an OID is.
    positions: HashMap<u32, usize>,
    by_name: HashMap<Name, usize>,
}

pub struct Schema {
    pub oid: u32,
    pub name: String,
    pub owner: RoleId,
}

/// A row of `pg_class`.
pub struct Class {
    pub oid: u32,
    pub name: Name,
    pub schema: u32,
    pub owner: RoleId,
    /// For an index, the relation that it is on.
    pub relation: Arc<Relation>,
    pub index: Option<Index>,
    written: OnceLock<written::Expressions>,
}

pub struct Index {
    pub columns: Vec<usize>,
    pub is_unique: bool,
    pub is_primary: bool,
}

pub struct Constraint {
    pub oid: u32,
    pub name: String,
    /// The OID of its table.
    pub table: u32,
    pub columns: Vec<usize>,
    pub rule: Rule,
}

#[derive(Clone, Copy)]
pub enum Rule {
    /// With the OID of its index.
    PrimaryKey(u32),
    Unique(u32),
    /// With its position among the table's.
    Check(usize),
}

impl Rule {
    pub fn index(self) -> Option<u32> {
        if let Self::PrimaryKey(oid) | Self::Unique(oid) = self { Some(oid) } else { None }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::PrimaryKey(_) => "PRIMARY KEY",
            Self::Unique(_) => "UNIQUE",
            Self::Check(_) => "CHECK",
        }
    }
}

/// A column of a class, with its position from 0.
#[derive(Clone, Copy)]
pub struct Attribute<'a> {
    pub class: &'a Class,
    pub position: usize,
    pub column: &'a Column,
}

pub fn hashed_oid(identity: impl Hash) -> u32 {
    // Unlike the standard library's, this hash is the same in every build, and clients keep OIDs.
    let mut hasher = crc32fast::Hasher::new();
    identity.hash(&mut hasher);
    FIRST_HASHED | (hasher.finalize() % FIRST_HASHED)
}

/// The OIDs given out so far. Of two objects with one hash, the older keeps it.
#[derive(Default)]
struct Taken(HashSet<u32>);

impl Taken {
    fn oid(&mut self, identity: impl Hash) -> u32 {
        let mut candidates = (0_u32..).map(|attempt| hashed_oid((&identity, attempt)));
        candidates.find(|oid| self.0.insert(*oid)).expect("there are more OIDs than objects")
    }
}

impl Directory {
    pub fn new(snapshot: &Arc<Snapshot>) -> Self {
        let (catalog, mut taken) = (&snapshot.catalog, Taken::default());
        let schema = |name: &String| Schema {
            oid: match name.as_str() {
                CATALOG_SCHEMA => oids::CATALOG_SCHEMA,
                "public" => oids::PUBLIC_SCHEMA,
                _ => taken.oid(name),
            },
            name: name.clone(),
            owner: catalog.access.owner(&Object::Schema(name.clone())),
        };
        let schemas = catalog.schemas().map(schema).collect();
        let (classes, constraints, triggers, positions, by_name) = Default::default();
        let mut directory =
            Self { snapshot: snapshot.clone(), schemas, classes, constraints, triggers, positions, by_name };
        for relation in catalog.relations() {
            let oid = relation.id.0 as u32;
            match &relation.kind {
                Kind::Index(index) => {
                    let own = Index { columns: index.columns.clone(), is_unique: index.unique, is_primary: false };
                    let on = catalog.get(index.on).expect("an index is dropped with its relation");
                    directory.add_class(oid, relation.name.clone(), on, Some(own));
                }
                Kind::Table(_) | Kind::Source(_) | Kind::View(_) | Kind::MaterializedView(_) | Kind::System => {
                    directory.add_class(oid, relation.name.clone(), relation, None);
                    directory.add_constraints(relation, &mut taken);
                }
                Kind::Trigger(trigger) => directory.triggers.push((trigger.on.0 as u32, relation.clone())),
                _ => {}
            }
        }
        directory.triggers.sort_by_key(|&(on, _)| on);
        directory
    }

    fn add_class(&mut self, oid: u32, name: Name, relation: &Arc<Relation>, index: Option<Index>) {
        let schema = self.schema_oid(&name.schema);
        let owner = self.catalog().access.owner(&Object::Relation(relation.id));
        self.positions.insert(oid, self.classes.len());
        // The index of a key has no claim to its name.
        if oid < FIRST_HASHED || !self.by_name.contains_key(&name) {
            self.by_name.insert(name.clone(), self.classes.len());
        }
        let (relation, written) = (relation.clone(), OnceLock::new());
        self.classes.push(Class { oid, name, schema, owner, relation, index, written });
    }

    fn add_constraints(&mut self, relation: &Arc<Relation>, taken: &mut Taken) {
        let Kind::Table(table) = &relation.kind else { return };
        let mut found = Vec::new();
        let keys = table.primary_key.iter().map(|key| (key, true)).chain(table.unique.iter().map(|key| (key, false)));
        for (Key { name, columns }, is_primary) in keys {
            let oid = taken.oid((oids::PG_CLASS, relation.id, name));
            let index = Index { columns: columns.clone(), is_unique: true, is_primary };
            self.add_class(oid, Name::new(&relation.name.schema, name), relation, Some(index));
            found.push((name, columns.clone(), if is_primary { Rule::PrimaryKey(oid) } else { Rule::Unique(oid) }));
        }
        let checks = table.checks.iter().enumerate();
        found.extend(checks.map(|(position, check)| (&check.name, check.condition.columns(), Rule::Check(position))));
        for (name, columns, rule) in found {
            let oid = taken.oid((oids::PG_CONSTRAINT, relation.id, name));
            self.positions.insert(oid, self.constraints.len());
            self.constraints.push(Constraint { oid, name: name.clone(), table: relation.id.0 as u32, columns, rule });
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.snapshot.catalog
    }

    pub fn schema(&self, oid: u32) -> Option<&Schema> {
        self.schemas.iter().find(|schema| schema.oid == oid)
    }

    pub fn find_schema(&self, name: &str) -> Option<&Schema> {
        self.schemas.binary_search_by(|schema| schema.name.as_str().cmp(name)).ok().map(|found| &self.schemas[found])
    }

    pub fn schema_oid(&self, name: &str) -> u32 {
        self.find_schema(name).map_or(0, |schema| schema.oid)
    }

    pub fn class(&self, oid: u32) -> Option<&Class> {
        self.classes.get(*self.positions.get(&oid)?).filter(|class| class.oid == oid)
    }

    pub fn find_class(&self, schema: &str, name: &str) -> Option<&Class> {
        self.by_name.get(&Name::new(schema, name)).map(|&position| &self.classes[position])
    }

    pub fn classes_of(&self, kinds: &'static str) -> impl Iterator<Item = &Class> {
        self.classes.iter().filter(move |class| kinds.contains(class.kind()))
    }

    pub fn constraint(&self, oid: u32) -> Option<(&Constraint, &Class)> {
        let constraint = self.constraints.get(*self.positions.get(&oid)?).filter(|found| found.oid == oid)?;
        Some((constraint, self.class(constraint.table)?))
    }

    /// Each with its table.
    pub fn all_constraints(&self) -> impl Iterator<Item = (&Constraint, &Class)> {
        self.constraints.iter().filter_map(|constraint| Some((constraint, self.class(constraint.table)?)))
    }

    /// The query of a view, ending in a semicolon.
    pub fn view_definition(&self, class: &Class) -> Option<String> {
        class.index.is_none().then(|| class.relation.current_query(&*self.snapshot))?.map(|query| format!(" {query};"))
    }

    /// Each with the class that it is on.
    pub fn triggers(&self) -> impl Iterator<Item = (&Relation, &Trigger, &Class)> {
        self.triggers.iter().filter_map(|(on, relation)| Some((&**relation, relation.trigger()?, self.class(*on)?)))
    }

    pub fn has_triggers(&self, class: &Class) -> bool {
        self.triggers.binary_search_by_key(&class.oid, |&(on, _)| on).is_ok()
    }

    pub fn has_index(&self, class: &Class) -> bool {
        class.index.is_none() && !self.catalog().keys(&class.relation).is_empty()
    }
}

impl Class {
    /// Its `relkind`.
    pub fn kind(&self) -> char {
        match self.relation.kind {
            _ if self.index.is_some() => 'i',
            Kind::Source(_) => 'f',
            Kind::View(_) => 'v',
            Kind::MaterializedView(_) => 'm',
            Kind::System if self.oid >= oids::FIRST_VIEW || self.name.schema == system::SCHEMA => 'v',
            _ => 'r',
        }
    }

    pub fn is_system(&self) -> bool {
        self.relation.kind == Kind::System
    }

    pub fn is_writable(&self) -> bool {
        self.kind() == 'r' && !self.is_system()
    }

    /// What privileges on it are granted on.
    pub fn object(&self) -> Object {
        Object::Relation(self.relation.id)
    }

    pub fn attribute_named(&self, name: &str) -> SqlResult<Attribute<'_>> {
        self.attributes().find(|attribute| attribute.column.name == name).ok_or_else(|| {
            let message = format!("column \"{name}\" of relation \"{}\" does not exist", self.name.name);
            SqlError::new(SqlState::UndefinedColumn, message)
        })
    }

    pub fn relation_oid(&self) -> u32 {
        self.relation.id.0 as u32
    }

    pub fn attributes(&self) -> impl Iterator<Item = Attribute<'_>> {
        let count = self.index.as_ref().map_or(self.relation.columns.len(), |index| index.columns.len());
        (0..count).map(|position| {
            let column = self.index.as_ref().map_or(position, |index| index.columns[position]);
            Attribute { class: self, position, column: &self.relation.columns[column] }
        })
    }

    /// As in `a, "B"`.
    pub fn column_list(&self, columns: &[usize]) -> String {
        let names = columns.iter().map(|&column| quote_identifier(&self.relation.columns[column].name));
        names.collect::<Vec<_>>().join(", ")
    }

    /// The condition of a `CHECK`.
    pub fn condition(&self, rule: Rule) -> Option<String> {
        let (Rule::Check(position), Kind::Table(table)) = (rule, &self.relation.kind) else { return None };
        let written = Some(&self.written().checks).filter(|checks| checks.len() == table.checks.len());
        Some(written.map_or_else(|| self.show(&table.checks[position].condition), |checks| checks[position].clone()))
    }

    fn written(&self) -> &written::Expressions {
        self.written.get_or_init(|| written::expressions(&self.relation.sql))
    }

    fn show(&self, expr: &Expr) -> String {
        expr.display_with(&|column| self.column_list(&[column]))
    }
}

impl<'a> Attribute<'a> {
    pub fn number(self) -> usize {
        self.position + 1
    }

    /// What an index's columns are does not show in its own attributes.
    fn kind(self) -> Option<&'a Kind> {
        self.class.index.is_none().then_some(&self.class.relation.kind)
    }

    pub fn is_not_null(self) -> bool {
        match self.kind() {
            Some(Kind::Table(table)) => table.rules[self.position].not_null,
            Some(Kind::Source(source)) => source.not_null.contains(&self.position),
            _ => false,
        }
    }

    pub fn is_serial(self) -> bool {
        matches!(self.kind(), Some(Kind::Table(table)) if table.rules[self.position].serial)
    }

    pub fn is_generated(self) -> bool {
        match self.kind() {
            Some(Kind::Table(table)) => table.proctime == Some(self.position),
            _ => self.computed().is_some(),
        }
    }

    pub fn has_expression(self) -> bool {
        self.is_serial() || self.computed().is_some()
    }

    fn computed(self) -> Option<&'a Expr> {
        match self.kind()? {
            Kind::Table(table) => table.rules[self.position].default.as_ref(),
            Kind::Source(source) => source.generated.iter().find(|(at, _)| *at == self.position).map(|(_, expr)| expr),
            _ => None,
        }
    }

    /// What PostgreSQL would call the counter of a `serial`.
    pub fn sequence_name(self) -> String {
        format!("{}_{}_seq", self.class.name.name, self.column.name)
    }

    /// Its default, or what it is generated from. Tools know a `serial` by its call of `nextval`.
    pub fn expression(self) -> Option<String> {
        if self.is_serial() {
            let sequence = quote_identifier(&self.sequence_name());
            return Some(format!("nextval('{}'::regclass)", sequence.replace('\'', "''")));
        }
        let computed = self.computed()?;
        let written = self.class.written().columns.iter().find(|(name, _)| *name == self.column.name);
        Some(written.map_or_else(|| self.class.show(computed), |(_, text)| text.clone()))
    }
}
