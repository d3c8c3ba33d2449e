//! Avro and Protobuf, and the framing that names a schema in a registry: a zero byte, and then its id.

mod avro_read;
mod avro_write;
mod protobuf;
mod protobuf_read;
mod protobuf_write;
mod registry;

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use arrow::array::ArrayRef;
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use parking_lot::Mutex;
use prost_reflect::{FileDescriptor, MessageDescriptor};

use self::avro_read::AvroSchema;
use self::protobuf_write::Mapping;
pub(super) use self::registry::OPTIONS as REGISTRY_OPTIONS;
use self::registry::{Registered, Registry};
use super::Format;
use crate::options::{Options, invalid};
use crate::schema::Schema;

/// How deep a record may nest. A recursive schema sets no limit of its own.
const MAX_DEPTH: usize = 64;
/// Junk that looks framed must not grow the cache without limit.
const MAX_CACHED_SCHEMAS: usize = 4096;

enum Writer {
    Avro(AvroSchema),
    Protobuf(FileDescriptor),
    /// Why records with this id cannot be read.
    Unusable(String),
}

/// The schemas with which some records were written, by their ids.
#[derive(Default)]
pub(super) struct Schemas(HashMap<u32, Arc<Writer>>);

impl Schemas {
    pub fn count_unknown<'a>(&self, records: impl Iterator<Item = &'a [u8]>) -> u64 {
        let is_unusable = |writer: &Arc<Writer>| matches!(**writer, Writer::Unusable(_));
        if !self.0.values().any(is_unusable) {
            return 0;
        }
        records.filter_map(unframe).filter(|(id, _)| self.0.get(id).is_some_and(is_unusable)).count() as u64
    }
}

fn unframe(record: &[u8]) -> Option<(u32, &[u8])> {
    let (id, body) = record.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), body))
}

/// The columns that a record's fields go to.
pub(super) struct Target<'a> {
    rows: &'a Schema,
    /// How deep in a record its rows are.
    depth: usize,
    json_columns: Vec<&'a str>,
}

impl<'a> Target<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let rows = schema.of_rows();
        let is_json = |ty: &SqlType| matches!(ty, SqlType::Json | SqlType::Jsonb);
        let holds_json = |ty: &SqlType| is_json(ty) || matches!(ty, SqlType::Array(element) if is_json(element));
        let json_columns = rows.fields().filter(|(_, it)| holds_json(&it.ty)).map(|(_, it)| it.name.as_str()).collect();
        Self { rows, depth: usize::from(!std::ptr::eq(rows, schema)), json_columns }
    }

    /// For a key, whose fields are always at the top.
    pub fn of_keys(schema: &'a Schema) -> Self {
        Self::new(schema.of_rows())
    }

    /// Neither format has a type for JSON, so a string that holds JSON is taken as that by a JSON column.
    fn takes_json(&self, depth: usize, name: &str) -> bool {
        depth == self.depth && self.json_columns.iter().any(|column| column.eq_ignore_ascii_case(name))
    }

    /// A field that was renamed still goes to the column with its old name.
    fn name_among<'n>(&self, depth: usize, name: &'n str, aliases: &'n [String]) -> &'n str {
        let is_column = |name: &&str| self.rows.field_named(name).is_some();
        if aliases.is_empty() || depth != self.depth || is_column(&name) {
            return name;
        }
        aliases.iter().map(String::as_str).find(is_column).unwrap_or(name)
    }
}

/// Turns records into JSON.
pub(super) enum Decoder {
    Registered { registry: Box<Registry>, format: Format, cache: Mutex<Schemas> },
    Given(MessageDescriptor),
}

impl Decoder {
    /// `None` for a text format.
    pub fn new(format: Format, options: Options) -> SqlResult<Option<Self>> {
        if !matches!(format, Format::Avro | Format::Protobuf) {
            return Ok(None);
        }
        Ok(Some(match registry_for(format, options)? {
            Some(_) if options.get("schema").or(options.get("message")).is_some() => {
                return Err(invalid("a source with a schema_registry takes no \"schema\" or \"message\"")
                    .detail("Each record names its own."));
            }
            Some(registry) => Self::Registered { registry: Box::new(registry), format, cache: Mutex::default() },
            None => Self::Given(protobuf::message(options.require("schema", PROTO_EXAMPLE)?, options.get("message"))?),
        }))
    }

    pub fn check_registry(&self) -> SqlResult<()> {
        if let Self::Registered { registry, .. } = self { registry.check() } else { Ok(()) }
    }

    /// Asks the registry for those that it has not given before.
    pub fn schemas<'a>(&self, records: impl Iterator<Item = &'a [u8]>) -> SqlResult<Schemas> {
        let mut schemas = Schemas::default();
        let Self::Registered { registry, format, cache } = self else { return Ok(schemas) };
        let mut previous = None;
        for (id, _) in records.filter_map(unframe).filter(|(id, _)| previous.replace(*id) != Some(*id)) {
            let cached = cache.lock().0.get(&id).cloned();
            let writer = match cached {
                Some(writer) => writer,
                None => {
                    let writer = Arc::new(Writer::new(id, *format, registry.schema(id)?));
                    let cache = &mut cache.lock().0;
                    if cache.len() >= MAX_CACHED_SCHEMAS {
                        cache.clear();
                    }
                    cache.entry(id).or_insert(writer).clone()
                }
            };
            schemas.0.insert(id, writer);
        }
        Ok(schemas)
    }

    pub fn write_json(
        &self,
        record: &[u8],
        schemas: &Schemas,
        target: &Target,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        // A few bytes can stand for any number of nulls or defaults.
        let mut out = Json { limit: out.len() + (64 << 10) + 32 * record.len(), out };
        if let Self::Given(message) = self {
            return protobuf_read::write_json(message, record, target, &mut out);
        }
        let (id, body) = unframe(record).ok_or("the record does not start with a zero byte and a schema's id")?;
        match &*schemas.0[&id] {
            Writer::Avro(schema) => schema.write_json(body, target, &mut out),
            Writer::Protobuf(file) => {
                let (message, body) =
                    protobuf::indexed_message(file, body).ok_or("the record names no message of its schema")?;
                protobuf_read::write_json(&message, body, target, &mut out)
            }
            Writer::Unusable(reason) => Err(reason.clone()),
        }
    }
}

impl Writer {
    fn new(id: u32, format: Format, registered: Option<Registered>) -> Self {
        let Some(registered) = registered else { return Self::Unusable(format!("the registry has no schema {id}")) };
        let writer = match (format, registered.kind.as_str()) {
            (Format::Avro, "AVRO") => AvroSchema::new(&registered).map(Self::Avro),
            (Format::Protobuf, "PROTOBUF") => {
                protobuf::compile(&registered.text, registered.references).map(Self::Protobuf)
            }
            (_, kind) => Err(format!("its type is {kind}")),
        };
        writer.unwrap_or_else(|cause| Self::Unusable(format!("schema {id} cannot be used: {cause}")))
    }
}

const PROTO_EXAMPLE: &str = "syntax = \"proto3\"; message Event { int64 id = 1; }";

fn registry_for(format: Format, options: Options) -> SqlResult<Option<Registry>> {
    let is_wanted = format == Format::Avro || REGISTRY_OPTIONS.iter().any(|name| options.get(name).is_some());
    is_wanted.then(|| Registry::new(options)).transpose()
}

/// The JSON of one record.
struct Json<'a> {
    out: &'a mut Vec<u8>,
    limit: usize,
}

impl Json<'_> {
    fn check(&self, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("the record nests more than {MAX_DEPTH} levels deep"));
        }
        if self.out.len() > self.limit { Err("the record expands to too much".to_owned()) } else { Ok(()) }
    }

    fn raw(&mut self, text: impl std::fmt::Display) {
        write!(self.out, "{text}").expect("memory takes every write");
    }

    fn byte(&mut self, byte: u8) {
        self.out.push(byte);
    }

    /// Starts an element or a member.
    fn separate(&mut self) {
        if !matches!(self.out.last(), Some(b'[' | b'{')) {
            self.byte(b',');
        }
    }

    fn member(&mut self, name: &str) {
        self.separate();
        self.string(name, false);
        self.byte(b':');
    }

    fn string(&mut self, text: &str, may_be_json: bool) {
        if may_be_json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
            return self.out.extend_from_slice(text.as_bytes());
        }
        serde_json::to_writer(&mut *self.out, text).expect("memory takes every write");
    }

    fn float(&mut self, value: impl Into<f64> + std::fmt::Debug + Copy) {
        if value.into().is_finite() {
            self.raw(format_args!("{value:?}"))
        } else {
            self.raw(format_args!("\"{value:?}\""))
        }
    }

    /// As a `bytea` is written.
    fn bytes(&mut self, bytes: &[u8]) {
        self.raw("\"\\\\x");
        self.out.extend(
            bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[digit as usize]),
        );
        self.byte(b'"');
    }
}

/// A field of the records that a sink writes.
pub(super) struct Field {
    pub name: String,
    /// The field is NULL where this column is.
    pub column: usize,
    pub shape: Shape,
}

pub(super) enum Shape {
    Value(SqlType),
    /// Records with one name have the same fields.
    Record {
        name: &'static str,
        fields: Vec<Field>,
    },
}

/// Turns rows into records.
pub(super) struct Encoder {
    prefix: Vec<u8>,
    body: Body,
}

enum Body {
    Avro(Vec<Field>),
    Protobuf(Mapping),
}

impl Encoder {
    /// Registers the schema under `subject`, if there is a registry.
    pub fn new(format: Format, options: Options, subject: &str, name: &str, fields: Vec<Field>) -> SqlResult<Self> {
        let registry = registry_for(format, options)?;
        let mut prefix = Vec::new();
        let mut register = |kind, text: &str| {
            let id = registry.as_ref().map(|registry| registry.register(subject, kind, text)).transpose()?;
            prefix.extend(id.into_iter().flat_map(|id| [0].into_iter().chain(id.to_be_bytes())));
            SqlResult::Ok(())
        };
        if format == Format::Avro {
            register("AVRO", &avro_write::schema(name, &fields)?)?;
            return Ok(Self { prefix, body: Body::Avro(fields) });
        }
        let text = match options.get("schema") {
            None if registry.is_some() => protobuf_write::schema(name, &fields)?,
            _ => options.require("schema", PROTO_EXAMPLE)?.to_owned(),
        };
        let message = protobuf::message(&text, options.get("message"))?;
        let mapping = Mapping::new(&message, fields)?;
        register("PROTOBUF", &text)?;
        if registry.is_some() {
            protobuf::write_indexes(&message, &mut prefix);
        }
        Ok(Self { prefix, body: Body::Protobuf(mapping) })
    }

    pub fn write(&self, columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) -> SqlResult<()> {
        out.extend_from_slice(&self.prefix);
        match &self.body {
            Body::Avro(fields) => avro_write::write_record(fields, columns, row, out),
            Body::Protobuf(mapping) => mapping.write(columns, row, out)?,
        }
        Ok(())
    }
}

fn check_name(name: &str) -> SqlResult<&str> {
    let is_legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_legal && !name.starts_with(|first: char| first.is_ascii_digit()) {
        return Ok(name);
    }
    Err(SqlError::new(SqlState::InvalidName, format!("\"{name}\" cannot be the name of a field in this format"))
        .hint("Give the column a name of ASCII letters, digits and underscores with AS."))
}

/// Takes an integer in Avro's coding, which the registry's framing of Protobuf uses too.
fn read_long(bytes: &mut &[u8]) -> Option<i64> {
    let value = prost::encoding::decode_varint(bytes).ok()?;
    Some((value >> 1) as i64 ^ -((value & 1) as i64))
}

fn write_long(value: i64, out: &mut Vec<u8>) {
    prost::encoding::encode_varint(((value << 1) ^ (value >> 63)) as u64, out);
}
