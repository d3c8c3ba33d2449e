//! From a batch of messages to rows. Avro, Protobuf and the keys of tombstones go by way of JSON, so that all formats
//! give their values to columns by the same rules.

use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use millrace_incremental::{Errand, Held, Pool};
use millrace_scalar::SqlResult;

use super::KafkaSource;
use super::batch::{Batch, MAX_RECORD_BYTES};
use super::metadata::Place;
use crate::chunk::{Chunk, contain_panic};
use crate::errand::{Input, LEAST_BYTES};
use crate::format::{Origin, Texts};
use crate::kafka::Format;
use crate::kafka::binary::{Decoder, Schemas, Target};

/// A batch with all that is needed to decode it without waiting.
#[derive(Clone)]
pub(super) struct Parcel {
    pub partition: usize,
    pub batch: Arc<Batch>,
    schemas: Arc<Schemas>,
}

/// A chunk and the checksum of its messages, once a worker has made them.
pub(super) type Pending = Receiver<SqlResult<(Chunk, u64)>>;

impl Parcel {
    /// The same bytes give other rows if the registry has gained or lost their schema, so that counts too.
    pub fn checksum(&self) -> u64 {
        let values = self.batch.messages.iter().filter_map(|message| self.batch.value(message));
        self.batch.checksum().wrapping_add(self.schemas.count_unknown(values))
    }
}

struct Decoding {
    source: Arc<KafkaSource>,
    pool: Pool,
    parcel: Parcel,
    built: Arc<[bool]>,
    deliver: Box<dyn FnOnce(SqlResult<Chunk>) + Send>,
}

impl Errand for Decoding {
    fn run(self: Box<Self>) {
        (self.deliver)(contain_panic(|| Ok(self.source.decode(&self.parcel, &self.built))));
    }

    fn describe(&self) -> Vec<u8> {
        let input = Input::Messages { partition: self.parcel.partition, batch: self.parcel.batch.clone() };
        self.source.schema.recipe.request(&self.built, input)
    }

    fn finish(self: Box<Self>, answer: &[u8], rows: Held) {
        let batch = self.parcel.batch.clone();
        match Chunk::of_answer(answer, rows, || Origin::Messages(batch)) {
            Ok(chunk) => (self.deliver)(Ok(chunk)),
            Err(_) => self.pool.clone().spawn(|| self.run()),
        }
    }
}

impl KafkaSource {
    /// May wait for the schema registry.
    pub(super) fn parcel(&self, partition: usize, batch: &Arc<Batch>) -> SqlResult<Parcel> {
        let schemas = match &self.binary {
            Some(decoder) => {
                let keys = batch.messages.iter().filter_map(|message| batch.key(message));
                let values = batch.messages.iter().filter_map(|message| batch.value(message));
                decoder.schemas(values.chain(keys.filter(|_| self.key_format == Format::Avro)))?
            }
            None => Schemas::default(),
        };
        Ok(Parcel { partition, batch: batch.clone(), schemas: Arc::new(schemas) })
    }

    pub(super) fn start_decoding(
        self: &Arc<Self>,
        parcel: &Parcel,
        built: &Arc<[bool]>,
        pool: &Pool,
        done: impl FnOnce() + Send + 'static,
    ) -> Pending {
        let (checked, (sender, pending)) = (parcel.clone(), bounded(1));
        let deliver = Box::new(move |chunk: SqlResult<Chunk>| {
            // The send fails only if nobody wants the rows any more.
            drop(sender.send(chunk.map(|chunk| (chunk, checked.checksum()))));
            done();
        });
        let (source, built) = (self.clone(), built.clone());
        let decoding = Box::new(Decoding { source, pool: pool.clone(), parcel: parcel.clone(), built, deliver });
        // Only this node knows the registry's schemas.
        if parcel.batch.len_bytes() < LEAST_BYTES || matches!(self.binary, Some(Decoder::Registered { .. })) {
            pool.spawn(|| decoding.run());
        } else {
            pool.share(decoding);
        }
        pending
    }

    /// For another node's errand.
    pub fn decode_batch(&self, partition: usize, batch: &Arc<Batch>, built: &[bool]) -> SqlResult<Chunk> {
        Ok(self.decode(&self.parcel(partition, batch)?, built))
    }

    fn decode(&self, Parcel { partition, batch, schemas }: &Parcel, built: &[bool]) -> Chunk {
        let rows = self.schema.of_rows();
        let target = Target::new(&self.schema);
        let (mut values, mut tombstones) =
            (Texts::with_capacity(batch.messages.len(), batch.len_bytes()), Texts::default());
        for (index, message) in (0..).zip(&batch.messages) {
            match (batch.value(message), &self.binary) {
                (Some(value), None) => values.push(index..index, value),
                (Some(value), Some(decoder)) => {
                    values.write(index..index, |out| decoder.write_json(value, schemas, &target, out));
                }
                (None, _) if message.is_oversized => {
                    values.reject(
                        index..index,
                        format!("the record is longer than the limit of {MAX_RECORD_BYTES} bytes"),
                    );
                }
                (None, _) if rows.deletes_by_key() => {
                    tombstones.write(index..index, |out| self.write_key_object(batch.key(message), schemas, out));
                }
                (None, _) => {}
            }
        }
        let mut opened = self.schema.open(values.decode(&self.syntax, &self.schema, built));
        if !tombstones.is_empty() {
            rows.add_deletions(&mut opened, tombstones);
        }
        let place = Place { topic: &self.topic.name, partition: *partition, batch };
        for &(position, metadata) in &self.metadata {
            let (column, key_text) = (&rows.columns[position], |key: &[u8]| self.key_text(key, schemas));
            opened.decoded.columns[position] =
                metadata.values(column, &place, &mut opened.decoded, &rows.env, key_text);
        }
        opened.decoded.origin = Origin::Messages(batch.clone());
        Chunk::of_rows(opened, rows)
    }

    /// A key in Avro gives its JSON, without the quotes of a string.
    fn key_text(&self, key: &[u8], schemas: &Schemas) -> Result<String, String> {
        let decoder = self.binary.as_ref().filter(|_| self.key_format == Format::Avro && key.first() == Some(&0));
        let Some(decoder) = decoder else {
            return millrace_scalar::text::from_utf8(key).map(str::to_owned).map_err(|error| error.message.clone());
        };
        let mut json = Vec::new();
        decoder.write_json(key, schemas, &Target::of_keys(&self.schema), &mut json)?;
        Ok(serde_json::from_slice(&json).unwrap_or_else(|_| String::from_utf8_lossy(&json).into_owned()))
    }

    /// A key is an object with the key's columns or, if there is one such column, its bare value.
    fn write_key_object(&self, key: Option<&[u8]>, schemas: &Schemas, out: &mut Vec<u8>) -> Result<(), String> {
        let rows = self.schema.of_rows();
        let key = self.key_text(key.ok_or("the tombstone has no key")?, schemas)?;
        let key_fields: Vec<_> = rows.fields().filter(|(position, _)| rows.key.contains(position)).collect();
        let is_text = self.key_format == Format::Text;
        let object = match key_fields.as_slice() {
            [] => "{}".to_owned(),
            _ if !is_text && key.trim_start().starts_with('{') => without_connect_schema(&key).to_owned(),
            [(_, column)] => {
                let unquoted = serde_json::from_str::<String>(&key).ok().filter(|_| !is_text);
                serde_json::json!({ &column.name: unquoted.unwrap_or(key) }).to_string()
            }
            _ => return Err("the key of the tombstone is not an object with the columns of the primary key".to_owned()),
        };
        out.extend_from_slice(object.as_bytes());
        Ok(())
    }
}

/// Kafka Connect puts a key in `payload`, beside its schema.
fn without_connect_schema(object: &str) -> &str {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wrapped<'a> {
        #[serde(rename = "schema")]
        _schema: serde::de::IgnoredAny,
        #[serde(borrow)]
        payload: &'a serde_json::value::RawValue,
    }
    serde_json::from_str::<Wrapped>(object).map_or(object, |wrapped| wrapped.payload.get())
}
