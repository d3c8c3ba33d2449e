//! Random tables, views and writes, whose answers SQL fixes exactly.
//!
//! Every limit and order-sensitive function has a total order, floats are multiples of a quarter so
//! that any sum of them is exact, and nothing divides by zero or overflows.
//!
//! A script is a tree of *parts*, each with its own stream of random numbers. Pruning a part gives
//! its simplest form and leaves the others as they were, which is how a failure is shrunk.

mod aggregate;
mod expression;
mod from;
mod query;
mod types;
mod window;
mod write;

use std::collections::HashSet;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use types::Type;

pub type PartId = u64;

const TABLES: usize = 3;
const VIEWS: usize = 6;
const WRITES: usize = 8;

pub struct Script {
    pub steps: Vec<Step>,
    /// Those that are not pruned: outermost first, and then last first.
    pub parts: Vec<PartId>,
}

pub enum Step {
    Table {
        name: String,
        columns: String,
        append_only: bool,
    },
    View(View),
    /// A write, a whole transaction, or an index.
    Statement(String),
}

pub struct View {
    pub name: String,
    pub columns: String,
    pub query: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Millrace,
    Postgres,
}

impl Step {
    pub fn sql(&self, dialect: Dialect) -> String {
        let ours = |words| if dialect == Dialect::Millrace { words } else { "" };
        match self {
            Self::Table { name, columns, append_only } => {
                let options = if *append_only { ours(" WITH (append_only = true)") } else { "" };
                format!("CREATE TABLE {name} ({columns}){options}")
            }
            Self::View(View { name, columns, query }) => {
                format!("CREATE {}VIEW {name} ({columns}) AS {query}", ours("MATERIALIZED "))
            }
            Self::Statement(sql) => sql.clone(),
        }
    }
}

pub fn script(seed: u64, pruned: &HashSet<PartId>) -> Script {
    let rng = SmallRng::seed_from_u64(seed);
    let mut generator =
        Generator { rng, pruned, parts: Vec::new(), nesting: 0, relations: Vec::new(), depth: 0, aliases: 0 };
    let steps = generator.steps();
    generator.parts.reverse();
    generator.parts.sort_by_key(|&(nesting, _)| nesting);
    Script { steps, parts: generator.parts.into_iter().map(|(_, id)| id).collect() }
}

/// A column, or any other expression that a query may use as one.
#[derive(Clone)]
struct Value {
    sql: String,
    ty: Type,
}

/// A table, view or CTE. Its columns are `c0`, `c1` and so on.
#[derive(Clone)]
struct Relation {
    name: String,
    types: Vec<Type>,
    /// How many tables may have been multiplied to make it.
    size: usize,
}

struct Generator<'a> {
    rng: SmallRng,
    pruned: &'a HashSet<PartId>,
    /// Each with how many parts it is inside.
    parts: Vec<(usize, PartId)>,
    nesting: usize,
    relations: Vec<Relation>,
    /// How many queries the current one is inside.
    depth: usize,
    aliases: usize,
}

impl Generator<'_> {
    fn steps(&mut self) -> Vec<Step> {
        let tables: Vec<write::Table> = (0..TABLES).map(|index| self.table(format!("t{index}"))).collect();
        let mut steps = Vec::new();
        for table in &tables {
            self.relations.push(table.relation.clone());
            steps.push(table.create());
            steps.extend(self.maybe(0.3, |this| this.index(&table.relation)));
        }
        let views_before_rows = self.below(VIEWS + 1);
        steps.extend((0..views_before_rows).filter_map(|index| self.view(index)));
        steps.extend(tables.iter().filter_map(|table| self.maybe(0.97, |this| Step::Statement(this.insert(table, 8)))));
        steps.extend((views_before_rows..VIEWS).filter_map(|index| self.view(index)));
        steps.extend((0..WRITES).filter_map(|_| self.maybe(1.0, |this| Step::Statement(this.write(&tables)))));
        steps
    }

    fn view(&mut self, index: usize) -> Option<Step> {
        let relation = Relation { name: format!("v{index}"), types: self.types(4), size: 1 + self.below(4) };
        let query = self.maybe(1.0, |this| this.query(&relation.types, &[], relation.size));
        let (name, columns) = (relation.name.clone(), column_names(relation.types.len()));
        self.relations.push(relation);
        Some(Step::View(View { name, columns, query: query? }))
    }

    /// `None` if the part is pruned.
    fn part<T>(&mut self, generate: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let id = self.rng.random();
        if self.pruned.contains(&id) {
            return None;
        }
        self.parts.push((self.nesting, id));
        Some(self.with_seed(id, generate))
    }

    fn part_or<T>(&mut self, generate: impl FnOnce(&mut Self) -> T, simplest: impl FnOnce(&mut Self) -> T) -> T {
        let seed = self.rng.random();
        self.part(generate).unwrap_or_else(|| self.with_seed(seed, simplest))
    }

    fn maybe<T>(&mut self, probability: f64, generate: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.chance(probability) { self.part(generate) } else { None }
    }

    /// A clause, or nothing.
    fn clause(&mut self, probability: f64, generate: impl FnOnce(&mut Self) -> String) -> String {
        self.maybe(probability, generate).unwrap_or_default()
    }

    fn with_seed<T>(&mut self, seed: u64, generate: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.rng, SmallRng::seed_from_u64(seed));
        self.nesting += 1;
        let result = generate(self);
        self.nesting -= 1;
        self.rng = outer;
        result
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    fn below(&mut self, bound: usize) -> usize {
        self.rng.random::<u32>() as usize % bound
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// From one to `most` different values.
    fn some_of(&mut self, values: &[Value], most: usize) -> Vec<Value> {
        let mut left = values.to_vec();
        (0..=self.below(most.min(values.len()))).map(|_| left.remove(self.below(left.len()))).collect()
    }

    fn alias(&mut self, prefix: char) -> String {
        self.aliases += 1;
        format!("{prefix}{}", self.aliases)
    }

    fn direction(&mut self) -> &'static str {
        self.pick(&["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"])
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn sql_list(values: &[Value]) -> String {
    list(values.iter().map(|value| &value.sql))
}

fn column_names(count: usize) -> String {
    list((0..count).map(|column| format!("c{column}")))
}

fn columns_of(alias: &str, types: &[Type]) -> Vec<Value> {
    types.iter().enumerate().map(|(column, &ty)| Value { sql: format!("{alias}.c{column}"), ty }).collect()
}
