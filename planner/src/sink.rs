//! Chooses the records that a sink writes.

use millrace_incremental::plan::{Envelope, Plan};
use millrace_scalar::{Column, SqlError, SqlResult, SqlState, SqlType};

use crate::catalog::{Catalog, Framing, Options, Sink};
use crate::changelog::{Request, Subject};

impl Sink {
    /// Takes the options `envelope` and `key`, and leaves the rest to the connector.
    pub(crate) fn new(plan: Plan, columns: &[Column], mut options: Options, catalog: &dyn Catalog) -> SqlResult<Self> {
        let append_only = plan.result().facts.append_only;
        let name = options.remove("envelope").map(|name| name.to_lowercase());
        // A Kafka record has a key in any envelope, though only in these does it stand for a row.
        let is_topic = options.get("connector").is_some_and(|connector| connector.eq_ignore_ascii_case("kafka"));
        let names_rows = !is_topic || matches!(name.as_deref(), Some("upsert" | "debezium"));
        let key = names_rows.then(|| options.remove("key")).flatten();
        let subject = Subject::query(&plan, columns);
        let changelog = |envelope| {
            subject.changelog(Request { envelope: Some(envelope), key: key.as_deref(), panes: false }, catalog)
        };
        let is_table = options.get("connector").is_some_and(|connector| connector.eq_ignore_ascii_case("postgres"));
        let default = match append_only {
            _ if is_table && (key.is_some() || !append_only && changelog("upsert").is_ok()) => "upsert",
            true => "append",
            false => "retract",
        };
        let (framing, changelog) = match name.as_deref().unwrap_or(default) {
            "append" if !append_only => {
                return Err(SqlError::unsupported("the append envelope needs an input that never retracts")
                    .detail("This one can update or delete rows that were written already.")
                    .hint("Use the retract, upsert or debezium envelope."));
            }
            "append" => (Framing::Append, changelog("retract")?),
            "debezium" if key.is_some() => (Framing::Debezium, changelog("upsert")?),
            "debezium" => (Framing::Debezium, changelog("upsert").or_else(|_| changelog("retract"))?),
            name @ ("retract" | "upsert") => (Framing::Changelog, changelog(name)?),
            other => {
                return Err(SqlError::new(SqlState::InvalidParameterValue, format!("unknown envelope \"{other}\""))
                    .hint("A sink's envelopes are append, retract, upsert and debezium."));
            }
        };
        let sink = Self { plan, references: Vec::new(), options, framing, changelog };
        let fields = sink.fields(columns);
        let is_repeated = |column: &&Column| fields.iter().filter(|field| field.name == column.name).count() > 1;
        match fields.iter().take(2).find(is_repeated) {
            None => Ok(sink),
            Some(Column { name, .. }) => {
                let message = format!("column \"{name}\" has the name of a field of the envelope");
                Err(SqlError::new(SqlState::DuplicateColumn, message).hint("Give it another name with AS."))
            }
        }
    }

    /// The fields of each record, given the columns of the sink's input.
    pub fn fields(&self, columns: &[Column]) -> Vec<Column> {
        match self.framing {
            Framing::Append => columns.to_vec(),
            Framing::Changelog => self.changelog.columns(columns),
            Framing::Debezium => {
                let json = |name| Column::new(name, SqlType::Json);
                vec![json("before"), json("after"), Column::new("op", SqlType::Text), json("source")]
            }
        }
    }

    /// The columns by which an old row and a new one are known to be one update.
    pub fn key(&self) -> Option<&[usize]> {
        if let Envelope::Upsert { key } = &self.changelog.envelope { Some(key) } else { None }
    }
}
