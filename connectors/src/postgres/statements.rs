//! A sink's records as SQL. Every value is a quoted literal, which takes the type of the target's column.

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use millrace_incremental::Changes;
use millrace_scalar::{Column, Env, SqlError, SqlResult, SqlState, SqlType, text};

use super::table::{Table, same_columns};

/// `_epoch`, and `_op` or `_diff`.
const ENVELOPE_FIELDS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Each record is a row.
    Append,
    Upsert,
    /// An upsert is a delete and an insert, because the table's unique index has only a part of the key.
    Replace,
    /// A retraction deletes the row with its primary key.
    Retract,
}

pub(super) struct Statements {
    mode: Mode,
    table: String,
    /// The fields that are written, each with its type.
    fields: Vec<(usize, SqlType)>,
    insert: String,
    on_conflict: String,
    key: Vec<KeyColumn>,
    env: Env,
}

struct KeyColumn {
    field: usize,
    ty: SqlType,
    /// Quoted for SQL, like the name of its type there.
    name: String,
    type_name: String,
}

impl Statements {
    /// `key` counts the columns after the envelope's. A table with a column for `_op` or `_diff` wants the records
    /// themselves.
    pub fn new(table: &Table, fields: &[Column], key: Option<&[usize]>) -> SqlResult<Self> {
        let mode = match fields {
            [epoch, mark, _, ..] if epoch.name == "_epoch" && table.find(&mark.name).is_none() => {
                match (mark.name.as_str(), key) {
                    ("_op", Some(_)) => Mode::Upsert,
                    ("_diff", None) if mark.ty == SqlType::Int8 => Mode::Retract,
                    _ => Mode::Append,
                }
            }
            _ => Mode::Append,
        };
        let first = if mode == Mode::Append { 0 } else { ENVELOPE_FIELDS };
        let columns: Vec<usize> = fields[first..].iter().map(|it| table.require(&it.name)).collect::<Result<_, _>>()?;
        let key: Vec<usize> = match (mode, key) {
            (Mode::Append, _) => Vec::new(),
            (_, Some(key)) => indexed(table, key.iter().map(|&column| columns[column]).collect())?,
            (_, None) => written_primary_key(table, &columns)?,
        };
        let assign = |&column: &usize| format!("{0} = excluded.{0}", table.list([column]));
        let assignments: Vec<String> = columns.iter().filter(|column| !key.contains(column)).map(assign).collect();
        let is_exact = table.unique_keys.iter().any(|own| same_columns(own, &key));
        let mode = if mode == Mode::Upsert && !is_exact { Mode::Replace } else { mode };
        let on_conflict = match mode {
            Mode::Upsert if assignments.is_empty() => format!(" ON CONFLICT ({}) DO NOTHING", table.list(key.clone())),
            Mode::Upsert => {
                format!(" ON CONFLICT ({}) DO UPDATE SET {}", table.list(key.clone()), assignments.join(", "))
            }
            Mode::Append | Mode::Replace | Mode::Retract => String::new(),
        };
        let key_column = |(field, &column): (usize, &usize)| {
            let (name, type_name) = (table.list([column]), table.columns[column].type_name.clone());
            key.contains(&column).then(|| KeyColumn { field, ty: fields[field].ty.clone(), name, type_name })
        };
        Ok(Self {
            mode,
            table: table.name.clone(),
            fields: fields.iter().map(|field| field.ty.clone()).enumerate().skip(first).collect(),
            insert: format!("INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE", table.name, table.list(columns.clone())),
            on_conflict,
            key: (first..).zip(&columns).filter_map(key_column).collect(),
            env: Env::default(),
        })
    }

    /// Changes nothing, and fails if the real statements would lack a privilege or meet a generated column.
    pub fn trial(&self) -> String {
        let nulls = vec!["NULL"; self.fields.len()].join(", ");
        let insert = format!("EXPLAIN {} VALUES ({nulls}){}", self.insert, self.on_conflict);
        match self.key.first() {
            Some(key) => format!("{insert}; EXPLAIN DELETE FROM {} WHERE {} IS NULL", self.table, key.name),
            None => insert,
        }
    }

    /// The records are of one epoch, in which those that delete come first.
    pub fn write(&self, records: &Changes, sql: &mut Vec<u8>) -> SqlResult<()> {
        let (mut deleted, mut inserted) = (Vec::new(), Vec::new());
        for row in 0..records.len() {
            let is_delete = match self.mode {
                Mode::Append => false,
                Mode::Upsert | Mode::Replace => records.columns()[1].as_string_view().value(row) == "delete",
                Mode::Retract => match records.columns()[1].as_primitive::<Int64Type>().value(row) {
                    diff if diff > 1 => return Err(self.repeated_key()),
                    diff => diff < 0,
                },
            };
            // To `IN` and to `ON CONFLICT`, NULL equals nothing.
            if self.key.iter().any(|key| records.columns()[key.field].is_null(row)) {
                self.delete_one(records, row, sql);
            } else if is_delete || self.mode == Mode::Replace {
                deleted.push(row);
            }
            inserted.extend((!is_delete).then_some(row));
        }
        if !deleted.is_empty() {
            let names: Vec<&str> = self.key.iter().map(|key| key.name.as_str()).collect();
            sql.extend(format!("DELETE FROM {} WHERE ({}) IN (VALUES ", self.table, names.join(", ")).bytes());
            tuples(&deleted, &self.key, sql, |row, key, sql| self.key_value(records, row, key, sql));
            sql.extend(b");");
        }
        if !inserted.is_empty() {
            sql.extend(self.insert.bytes().chain(*b" VALUES "));
            tuples(&inserted, &self.fields, sql, |row, (field, ty), sql| {
                self.literal(&records.columns()[*field], row, ty, sql);
            });
            sql.extend(self.on_conflict.bytes().chain(*b";"));
        }
        Ok(())
    }

    fn delete_one(&self, records: &Changes, row: usize, sql: &mut Vec<u8>) {
        sql.extend(format!("DELETE FROM {} WHERE true", self.table).bytes());
        for key in &self.key {
            sql.extend(format!(" AND {} ", key.name).bytes());
            if records.columns()[key.field].is_null(row) {
                sql.extend(b"IS NULL");
            } else {
                sql.extend(b"= ");
                self.key_value(records, row, key, sql);
            }
        }
        sql.push(b';');
    }

    fn key_value(&self, records: &Changes, row: usize, key: &KeyColumn, sql: &mut Vec<u8>) {
        self.literal(&records.columns()[key.field], row, &key.ty, sql);
        sql.extend(b"::".iter().copied().chain(key.type_name.bytes()));
    }

    /// An escape string means the same whatever `standard_conforming_strings` is.
    fn literal(&self, column: &dyn Array, row: usize, ty: &SqlType, sql: &mut Vec<u8>) {
        if column.is_null(row) {
            return sql.extend(b"NULL");
        }
        sql.extend(b"E'");
        let start = sql.len();
        text::format(column, row, ty, &self.env, sql);
        if memchr::memchr2(b'\'', b'\\', &sql[start..]).is_some() {
            let copies = |byte| std::iter::repeat_n(byte, 1 + usize::from(matches!(byte, b'\'' | b'\\')));
            let value = sql.split_off(start);
            sql.extend(value.into_iter().flat_map(copies));
        }
        sql.push(b'\'');
    }

    fn repeated_key(&self) -> SqlError {
        SqlError::new(SqlState::UniqueViolation, format!("more than one row has the same key of table {}", self.table))
    }
}

fn tuples<T>(rows: &[usize], columns: &[T], sql: &mut Vec<u8>, value: impl Fn(usize, &T, &mut Vec<u8>)) {
    for &row in rows {
        for (index, column) in columns.iter().enumerate() {
            sql.push(if index == 0 { b'(' } else { b',' });
            value(row, column, sql);
        }
        sql.extend(b"),");
    }
    sql.pop();
}

fn indexed(table: &Table, key: Vec<usize>) -> SqlResult<Vec<usize>> {
    if table.unique_keys.iter().any(|own| own.iter().all(|column| key.contains(column))) {
        return Ok(key);
    }
    let message = format!("table {} has no unique index on the sink's key, ({})", table.name, table.list(key));
    Err(SqlError::new(SqlState::InvalidColumnReference, message)
        .hint("Give it that primary key, or name the key that it has, as in key = 'a, b'."))
}

fn written_primary_key(table: &Table, columns: &[usize]) -> SqlResult<Vec<usize>> {
    table.primary_key.clone().filter(|key| key.iter().all(|column| columns.contains(column))).ok_or_else(|| {
        let message = format!("table {} has no primary key among the sink's columns", table.name);
        SqlError::new(SqlState::InvalidColumnReference, message)
            .detail("The sink's input can update or delete rows that were written already.")
            .hint("Give it one or, to keep the changes themselves, the bigint columns _epoch and _diff.")
    })
}
