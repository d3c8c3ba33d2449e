//! Whether an upstream table fits a source, at `CREATE` and ever after.

use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};

use super::source::PostgresSource;
use super::table::{Identity, Table, own_type, same_columns};
use super::wire::{Attribute, TypeId};

/// The upstream table as it was when its rows were copied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Shape {
    /// Tells the table apart from any other, on any server.
    pub fingerprint: u64,
    /// For each of the source's fields, unless it has been added since.
    pub columns: Vec<Option<KnownColumn>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KnownColumn {
    pub number: u64,
    pub ty: TypeId,
}

impl PostgresSource {
    /// The table's column for each field.
    pub(super) fn upstream_columns(&self, table: &Table) -> SqlResult<Vec<usize>> {
        let columns: Vec<usize> =
            self.schema.fields().map(|(_, it)| table.require(&it.name)).collect::<Result<_, _>>()?;
        match columns.iter().map(|&column| &table.columns[column]).find(|column| column.is_generated) {
            None => Ok(columns),
            Some(column) => {
                let message = format!("column \"{}\" of {} is generated, and not replicated", column.name, table.name);
                Err(SqlError::unsupported(message).hint("Leave it out, or compute it in a view."))
            }
        }
    }

    /// The fields by which the table's changes find their rows: none if they find them by all.
    pub(super) fn key_for(&self, table: &Table, columns: &[usize]) -> SqlResult<Vec<usize>> {
        let unfit = |message: String| SqlError::new(SqlState::ObjectNotInPrerequisiteState, message);
        let make_full = format!("ALTER TABLE {} REPLICA IDENTITY FULL", table.name);
        let as_fields = |key: &Vec<usize>| -> Option<Vec<usize>> {
            key.iter().map(|column| columns.iter().position(|own| own == column)).collect()
        };
        let is_declared = |key: &Vec<usize>| as_fields(key).is_some_and(|key| same_columns(&key, &self.key));
        let key = match &table.identity {
            _ if self.is_append_only => return Ok(Vec::new()),
            Identity::Nothing => {
                return Err(unfit(format!("table {} has no replica identity", table.name))
                    .detail("PostgreSQL could not say which row an update or a delete changes.")
                    .hint(format!("Give it a primary key, run {make_full}, or use envelope = 'append'.")));
            }
            Identity::Full if self.key.is_empty() => table.primary_key.as_ref().and_then(as_fields).unwrap_or_default(),
            Identity::Full if table.unique_keys.iter().any(is_declared) => self.key.clone(),
            Identity::Full => {
                return Err(unfit(format!("table {} has no unique index on the source's key", table.name)));
            }
            Identity::Key(key) if is_declared(key) => self.key.clone(),
            Identity::Key(key) => as_fields(key).filter(|_| self.key.is_empty()).ok_or_else(|| {
                unfit(format!(
                    "the source needs the key of table {}, which is ({})",
                    table.name,
                    table.list(key.clone())
                ))
                .hint(format!("List those columns and no other PRIMARY KEY, or run {make_full}."))
            })?,
        };
        let mut inputs = self.generator_inputs.iter().map(|&field| &table.columns[columns[field]]);
        match inputs.find(|column| column.is_toastable && table.identity != Identity::Full) {
            None => Ok(key),
            Some(column) => Err(unfit(format!("a generated column cannot read \"{}\"", column.name))
                .detail("PostgreSQL does not send a long value that an update leaves as it was.")
                .hint(format!("Compute it in a view, or run {make_full}."))),
        }
    }

    /// Checks that the table can still be followed, and gives its column for each field.
    pub(super) fn verify(&self, table: &Table, shape: &Shape) -> SqlResult<Vec<usize>> {
        let columns = self.upstream_columns(table).map_err(|error| self.changed(&error.message))?;
        let key = self.key_for(table, &columns).map_err(|error| self.changed(&error.message))?;
        if key != self.key && table.identity != Identity::Full {
            return Err(self.changed("its replica identity is no longer full"));
        }
        let mut known = columns.iter().map(|&column| &table.columns[column]).zip(&shape.columns);
        if let Some((column, _)) = known.find(|(now, before)| before.is_some_and(|it| it.number != now.number)) {
            return Err(self.changed(&format!("column \"{}\" has been replaced", column.name)));
        }
        self.verify_types(columns.iter().map(|&column| table.columns[column].ty), shape).map(|()| columns)
    }

    /// Where each field is in the tuples that have these attributes. `names` are those of the fields' columns.
    pub(super) fn locate(&self, attributes: &[Attribute], names: &[String], shape: &Shape) -> SqlResult<Vec<usize>> {
        let find = |name: &String| {
            let position = attributes.iter().position(|attribute| attribute.name == *name);
            position.ok_or_else(|| self.changed(&format!("it has no column \"{name}\"")))
        };
        let positions = names.iter().map(find).collect::<SqlResult<Vec<_>>>()?;
        self.verify_types(positions.iter().map(|&position| attributes[position].ty), shape)?;
        let identity: Vec<usize> = (0..attributes.len()).filter(|&position| attributes[position].identifies).collect();
        let key: Vec<usize> = self.key.iter().map(|&field| positions[field]).collect();
        let is_keyed = !key.is_empty() && same_columns(&identity, &key);
        if self.is_append_only || is_keyed || identity.len() == attributes.len() {
            Ok(positions)
        } else {
            Err(self.changed("it has another key or replica identity"))
        }
    }

    /// A change of type may rewrite every row, and replication would say nothing of that.
    fn verify_types(&self, types: impl Iterator<Item = TypeId>, shape: &Shape) -> SqlResult<()> {
        for ((now, before), (_, column)) in types.zip(&shape.columns).zip(self.schema.fields()) {
            if before.is_some_and(|before| !keeps_values(before.ty, now, &column.ty)) {
                return Err(self.changed(&format!("column \"{}\" has another type", column.name)));
            }
        }
        Ok(())
    }

    pub(super) fn changed(&self, cause: &str) -> SqlError {
        cannot_follow(format!("incompatible schema change in upstream table \"{}\": {cause}", self.table))
    }
}

fn keeps_values(before: TypeId, now: TypeId, declared: &SqlType) -> bool {
    let is_string = |ty: TypeId| [SqlType::Text.oid(), SqlType::Varchar(None).oid()].contains(&ty.oid);
    let is_integer = |ty: TypeId| matches!(own_type(ty), SqlType::Int2 | SqlType::Int4 | SqlType::Int8);
    before == now
        || is_string(before) && is_string(now)
        || is_integer(before) && is_integer(now) && own_type(now) == *declared
}

/// A fault that no second try would get past.
pub(super) fn cannot_follow(message: String) -> SqlError {
    SqlError::new(SqlState::ObjectNotInPrerequisiteState, message)
        .hint("Drop the source and create it again, which copies the table afresh.")
}
