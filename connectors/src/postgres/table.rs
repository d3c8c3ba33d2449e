//! What PostgreSQL's catalog says of a table.

use millrace_scalar::{Decimal, SqlError, SqlResult, SqlState, SqlType};
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::connection::{Connection, unexpected};
use super::wire::TypeId;
use crate::options::{Options, invalid_value};

/// The option `table`. A part without quotes means its lower case or, if there is no such table, itself.
#[derive(Clone, Debug)]
pub(super) struct TableName {
    written: String,
    /// Both are quoted for SQL.
    folded: String,
    exact: String,
}

impl TableName {
    pub fn new(options: Options) -> SqlResult<Self> {
        let written = options.require("table", "public.orders")?;
        let (mut parts, mut is_quoted) = (vec![(String::new(), String::new())], false);
        let mut letters = written.chars().peekable();
        while let Some(letter) = letters.next() {
            if letter == '"' && !(is_quoted && letters.next_if_eq(&'"').is_some()) {
                is_quoted = !is_quoted;
            } else if letter == '.' && !is_quoted {
                parts.push(Default::default());
            } else if let Some((folded, exact)) = parts.last_mut() {
                folded.push(if is_quoted { letter } else { letter.to_ascii_lowercase() });
                exact.push(letter);
            }
        }
        if is_quoted || parts.len() > 2 || parts.iter().any(|part| part.0.is_empty()) {
            return Err(invalid_value("table", written).hint("It takes a table's name, with or without its schema."));
        }
        let (folded, exact): (Vec<_>, Vec<_>) =
            parts.iter().map(|(folded, exact)| (escape_identifier(folded), escape_identifier(exact))).unzip();
        Ok(Self { written: written.to_owned(), folded: folded.join("."), exact: exact.join(".") })
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.written)
    }
}

pub(super) struct Table {
    pub oid: u32,
    /// With its schema, and quoted for SQL.
    pub name: String,
    pub schema: String,
    pub is_partitioned: bool,
    pub is_logged: bool,
    pub columns: Vec<TableColumn>,
    /// Each unique index on plain columns that is checked at once, as positions in `columns`.
    pub unique_keys: Vec<Vec<usize>>,
    pub primary_key: Option<Vec<usize>>,
    pub identity: Identity,
}

pub(super) struct TableColumn {
    pub name: String,
    /// A column that is dropped and added again gets another.
    pub number: u64,
    pub ty: TypeId,
    /// As SQL spells it.
    pub type_name: String,
    /// The type that holds its values here.
    pub own_type: SqlType,
    pub is_generated: bool,
    /// Whether a long value is stored apart, and so left out of an update that does not change it.
    pub is_toastable: bool,
}

/// What replication tells of the row that an update or a delete replaces.
#[derive(PartialEq, Eq)]
pub(super) enum Identity {
    Nothing,
    Key(Vec<usize>),
    Full,
}

impl Table {
    pub async fn describe(connection: &mut Connection, name: &TableName) -> SqlResult<Self> {
        let (folded, exact) = (escape_literal(&name.folded), escape_literal(&name.exact));
        let sql = format!(
            "SELECT c.oid, quote_ident(n.nspname), quote_ident(c.relname), c.relkind, c.relpersistence,
                    CASE WHEN NOT EXISTS (SELECT FROM pg_partition_tree(c.oid) t JOIN pg_class p ON p.oid = t.relid
                                          WHERE p.relreplident <> c.relreplident) THEN c.relreplident END
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.oid = coalesce(to_regclass({folded}), to_regclass({exact}))"
        );
        let Some([oid, schema, table, kind, persistence, identity]) = connection.row(&sql).await? else {
            return Err(SqlError::new(SqlState::UndefinedTable, format!("PostgreSQL has no table \"{name}\"")));
        };
        if !matches!(kind.as_str(), "r" | "p") {
            return Err(SqlError::new(SqlState::WrongObjectType, format!("\"{name}\" is not a table in PostgreSQL")));
        }
        let oid: u32 = number(&oid)?;
        let columns = columns(connection, oid).await?;
        let sql = format!(
            "SELECT indkey, indnkeyatts, indisprimary, indisreplident FROM pg_index
             WHERE indrelid = {oid} AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL"
        );
        let (mut unique_keys, mut primary_key, mut chosen) = (Vec::new(), None, None);
        for [listed, count, is_primary, is_chosen] in connection.rows(&sql).await? {
            let key = listed
                .split(' ')
                .take(number(&count)?)
                .map(|it| columns.iter().position(|column| it.parse() == Ok(column.number)));
            let Some(key) = key.collect::<Option<Vec<_>>>() else { continue };
            primary_key = primary_key.or((is_primary == "t").then(|| key.clone()));
            chosen = chosen.or((is_chosen == "t").then(|| key.clone()));
            unique_keys.push(key);
        }
        let identity = match identity.as_str() {
            "f" => Identity::Full,
            "d" => primary_key.clone().map_or(Identity::Nothing, Identity::Key),
            "i" => chosen.map_or(Identity::Nothing, Identity::Key),
            _ => Identity::Nothing,
        };
        let (name, is_partitioned, is_logged) = (format!("{schema}.{table}"), kind == "p", persistence == "p");
        Ok(Self { oid, name, schema, is_partitioned, is_logged, columns, unique_keys, primary_key, identity })
    }

    /// The column with exactly this name or, failing that, with this name in another case.
    pub fn find(&self, name: &str) -> Option<usize> {
        let names = || self.columns.iter().map(|column| &column.name);
        names()
            .position(|own| own == name)
            .or_else(|| names().position(|own| own.to_lowercase() == name.to_lowercase()))
    }

    pub fn require(&self, name: &str) -> SqlResult<usize> {
        self.find(name).ok_or_else(|| {
            SqlError::new(SqlState::UndefinedColumn, format!("table {} has no column \"{name}\"", self.name))
                .detail(format!("Its columns are {}.", self.list(0..self.columns.len())))
        })
    }

    /// The columns' names, quoted for SQL.
    pub fn list(&self, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|column| escape_identifier(&self.columns[column].name)).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn same_columns(left: &[usize], right: &[usize]) -> bool {
    left.len() == right.len() && left.iter().all(|column| right.contains(column))
}

async fn columns(connection: &mut Connection, table: u32) -> SqlResult<Vec<TableColumn>> {
    let sql = format!(
        "SELECT a.attnum, a.attname, a.atttypid, a.atttypmod, format_type(a.atttypid, a.atttypmod),
                coalesce(nullif(t.typbasetype, 0), t.oid), greatest(a.atttypmod, t.typtypmod), a.attgenerated, a.attstorage
         FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
         WHERE a.attrelid = {table} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
    );
    let column = |[position, name, oid, modifier, type_name, base, base_modifier, generated, storage]: [String; 9]| {
        Ok(TableColumn {
            name,
            number: number(&position)?,
            ty: TypeId { oid: number(&oid)?, modifier: number(&modifier)? },
            type_name,
            own_type: own_type(TypeId { oid: number(&base)?, modifier: number(&base_modifier)? }),
            is_generated: !generated.is_empty(),
            is_toastable: matches!(storage.as_str(), "x" | "e"),
        })
    };
    connection.rows(&sql).await?.into_iter().map(column).collect()
}

/// A type that Millrace lacks is text. So that its limit can be raised upstream, a `varchar` has none.
pub(super) fn own_type(ty: TypeId) -> SqlType {
    // A numeric's modifier is its precision and its scale, 16 bits each, plus 4.
    let limits = u32::try_from(ty.modifier.saturating_sub(4)).ok().and_then(|packed| {
        let (precision, scale) = (u8::try_from(packed >> 16).ok()?, u8::try_from(packed & 0xffff).ok()?);
        (scale <= precision && precision <= Decimal::MAX_PRECISION).then_some(Decimal { precision, scale })
    });
    match SqlType::from_oid(ty.oid) {
        Some(SqlType::Numeric(_)) => SqlType::Numeric(limits),
        Some(SqlType::System(_)) | None => SqlType::Text,
        Some(other) => other,
    }
}

fn number<T: std::str::FromStr>(text: &str) -> SqlResult<T> {
    text.parse().map_err(|_| unexpected("a number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_always_quoted() {
        let parse = |name: &str| TableName::new(Options(&[("table".to_owned(), name.to_owned())].into()));
        let name = parse(r#"Shop."a.""B"; DROP"#).unwrap();
        assert_eq!((&*name.folded, &*name.exact), (r#""shop"."a.""B; drop""#, r#""Shop"."a.""B; DROP""#));
        assert!(["", "a.", "a.b.c", "\"a"].iter().all(|name| parse(name).is_err()));
    }
}
