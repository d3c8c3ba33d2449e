//! Tables, and the statements that change them.

use super::expression::Scope;
use super::types::Type;
use super::{Generator, Relation, Step, column_names, columns_of, list};

pub(super) struct Table {
    pub relation: Relation,
    /// Whether `c0`, which is always an integer, is the primary key.
    keyed: bool,
    append_only: bool,
}

impl Table {
    pub fn create(&self) -> Step {
        let columns = self.relation.types.iter().enumerate().map(|(column, ty)| {
            format!("c{column} {}{}", ty.name(), if column == 0 && self.keyed { " PRIMARY KEY" } else { "" })
        });
        Step::Table { name: self.relation.name.clone(), columns: list(columns), append_only: self.append_only }
    }
}

impl Generator<'_> {
    pub(super) fn table(&mut self, name: String) -> Table {
        let types = [vec![Type::Int], self.types(3)].concat();
        Table { relation: Relation { name, types, size: 1 }, keyed: self.chance(0.35), append_only: self.chance(0.2) }
    }

    pub(super) fn index(&mut self, relation: &Relation) -> Step {
        let columns = match self.chance(0.5) {
            true => column_names(2),
            false => format!("c{}", self.below(relation.types.len())),
        };
        Step::Statement(format!("CREATE INDEX ON {} ({columns})", relation.name))
    }

    pub(super) fn write(&mut self, tables: &[Table]) -> String {
        if self.chance(0.65) {
            return self.change(tables);
        }
        let changes: String = (0..4).map(|_| self.clause(0.7, |this| this.change(tables) + "; ")).collect();
        format!("BEGIN; {changes}{}", if self.chance(0.9) { "COMMIT" } else { "ROLLBACK" })
    }

    fn change(&mut self, tables: &[Table]) -> String {
        let table = &tables[self.below(tables.len())];
        let Relation { name, types, .. } = &table.relation;
        let columns = columns_of(name, types);
        let scope = Scope::of(&columns);
        let condition = match self.chance(0.5) {
            true => format!("c0 {} {}", self.pick(&["=", "=", ">", "<="]), self.below(4)),
            false => self.condition(scope),
        };
        match self.below(20) {
            _ if table.append_only => self.insert(table, 3),
            0..8 => self.insert(table, 3),
            8..14 => {
                let first = usize::from(table.keyed);
                let column = first + self.below(types.len() - first);
                let ty = types[column];
                let value = if self.chance(0.5) { self.literal(ty) } else { self.expression(ty, scope) };
                format!("UPDATE {name} SET c{column} = {value} WHERE {condition}")
            }
            _ if self.chance(0.92) => format!("DELETE FROM {name} WHERE {condition}"),
            _ => format!("{} {name}", self.pick(&["TRUNCATE", "DELETE FROM"])),
        }
    }

    pub(super) fn insert(&mut self, table: &Table, most: usize) -> String {
        let first_key = self.below(8);
        let mut rows = vec![self.row(table, first_key)];
        for index in 1..most {
            let duplicate = rows.last().filter(|_| !table.keyed).cloned();
            rows.extend(self.maybe(0.7, |this| {
                duplicate.filter(|_| this.chance(0.15)).unwrap_or_else(|| this.row(table, (first_key + index) % 8))
            }));
        }
        let conflict = match table.keyed {
            true if table.append_only || self.chance(0.4) => " ON CONFLICT DO NOTHING",
            true => " ON CONFLICT (c0) DO UPDATE SET c1 = excluded.c1",
            false => "",
        };
        format!("INSERT INTO {} VALUES {}{conflict}", table.relation.name, list(rows))
    }

    fn row(&mut self, table: &Table, key: usize) -> String {
        let mut values: Vec<String> = table.relation.types.iter().map(|&ty| self.literal(ty)).collect();
        if table.keyed {
            values[0] = key.to_string();
        }
        format!("({})", list(values))
    }
}
