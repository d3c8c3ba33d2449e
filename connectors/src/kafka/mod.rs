//! The `kafka` connector, in and out.

mod binary;
mod client;
mod infer;
mod sink;
mod source;

pub(crate) use self::infer::infer_columns;
pub use self::sink::KafkaSink;
pub use self::source::join_offsets;
pub(crate) use self::source::{Batch, KafkaReader, KafkaSource, Replay};
use millrace_scalar::SqlResult;

use crate::options::{Options, invalid_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Json,
    Csv,
    Text,
    Avro,
    Protobuf,
}

impl Format {
    fn new(options: Options) -> SqlResult<Self> {
        let name = options.require("format", "json")?;
        Ok(match name.to_ascii_lowercase().as_str() {
            "json" => Self::Json,
            "csv" => Self::Csv,
            "text" => Self::Text,
            "avro" => Self::Avro,
            "protobuf" => Self::Protobuf,
            _ => {
                return Err(
                    invalid_value("format", name).hint("Kafka's formats are json, csv, text, avro and protobuf.")
                );
            }
        })
    }

    /// The format of keys. Without the option it is Avro for Avro, and otherwise JSON.
    fn of_keys(self, options: Options) -> SqlResult<Self> {
        let Some(name) = options.get("key_format") else {
            return Ok(if self == Self::Avro { Self::Avro } else { Self::Json });
        };
        match name.to_ascii_lowercase().as_str() {
            "json" => Ok(Self::Json),
            "text" => Ok(Self::Text),
            "avro" if self == Self::Avro => Ok(Self::Avro),
            _ => Err(invalid_value("key_format", name).hint("It takes json, text or, in the avro format, avro.")),
        }
    }

    /// Refuses the options that are neither among `own` nor common to both directions.
    fn allow_only(self, options: Options, own: &[&str]) -> SqlResult<()> {
        const COMMON: [&str; 6] = ["connector", "brokers", "topic", "format", "key_format", "properties.*"];
        let of_format: &[&str] = match self {
            Self::Json | Self::Text => &[],
            Self::Csv => &["delimiter", "null"],
            Self::Avro => &binary::REGISTRY_OPTIONS,
            Self::Protobuf => &[&binary::REGISTRY_OPTIONS[..], &["schema", "message"]].concat(),
        };
        let mut named = options.0.clone();
        named.retain(|name, _| !name.starts_with(client::PROPERTY_PREFIX) && !name.starts_with('_'));
        Options(&named).allow_only(&[&COMMON, own, of_format].concat())
    }
}
