//! Decoding on another node of a cluster. The rows stay there; what comes back is only enough to judge them.

use std::collections::HashMap;
use std::sync::Arc;

use millrace_incremental::wire::{self, Blob};
use millrace_incremental::{Changes, ErrandRunner};
use millrace_scalar::{Env, SqlResult, Zone};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::bucket::Bucket;
use crate::chunk::{Chunk, Outline, contain_panic};
use crate::file::Lines;
use crate::kafka::{Batch, KafkaSource};
use crate::schema::Schema;
use crate::{FileAccess, SourceDefinition};

/// Less input than this is decoded sooner than it is sent.
pub(crate) const LEAST_BYTES: usize = 64 << 10;
/// Nobody says when a source is dropped, so a node forgets all that it has compiled once there are this many.
const MAX_COMPILED: usize = 1024;

/// All that another node has to know of a source to decode its records, which does not include its credentials.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Recipe(Arc<Blob>);

impl Recipe {
    pub fn new(definition: &SourceDefinition, env: &Env) -> Self {
        let mut definition = definition.clone();
        let is_private = |name: &str| {
            name.starts_with("properties.") || name.starts_with("schema_registry") || Bucket::OPTIONS.contains(&name)
        };
        definition.options.retain(|name, _| !is_private(name));
        Self(Arc::new(Blob(wire::to_bytes(&(definition, env.zone)))))
    }

    pub fn request(&self, built: &Arc<[bool]>, input: Input) -> Vec<u8> {
        wire::to_bytes(&Request { recipe: self.clone(), built: built.clone(), input })
    }

    fn parts(&self) -> SqlResult<(SourceDefinition, Schema)> {
        let (definition, zone): (SourceDefinition, Zone) = wire::from_bytes(&self.0.0);
        Schema::new(&definition, &Env::new(zone, 0)).map(|schema| (definition, schema))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Input {
    Lines(Lines),
    Messages { partition: usize, batch: Arc<Batch> },
}

#[derive(Serialize, Deserialize)]
struct Request {
    recipe: Recipe,
    built: Arc<[bool]>,
    input: Input,
}

/// What a node has made of each recipe.
struct Compiled<T>(Mutex<HashMap<Vec<u8>, Arc<T>>>);

impl<T> Compiled<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, recipe: &Recipe, build: impl FnOnce(SourceDefinition, Schema) -> SqlResult<T>) -> SqlResult<Arc<T>> {
        let mut all = self.0.lock();
        if let Some(found) = all.get(&recipe.0.0) {
            return Ok(found.clone());
        } else if all.len() >= MAX_COMPILED {
            all.clear();
        }
        let built = Arc::new(recipe.parts().and_then(|(definition, schema)| build(definition, schema))?);
        all.insert(recipe.0.0.clone(), built.clone());
        Ok(built)
    }
}

/// Answers with a `SqlResult<Outline>`. After an error, the node that asked decodes the records itself.
pub fn errand_runner(files: FileAccess) -> ErrandRunner {
    let (schemas, topics) = (Compiled::new(), Compiled::new());
    let decode = move |Request { recipe, built, input }| -> SqlResult<Chunk> {
        match input {
            Input::Lines(lines) => lines.decode(&*schemas.get(&recipe, |_, schema| Ok(schema))?, &built, &files),
            Input::Messages { partition, batch } => {
                let source = topics.get(&recipe, |definition, schema| KafkaSource::new(&definition, schema, &files))?;
                source.decode_batch(partition, &batch, &built)
            }
        }
    };
    Arc::new(move |request| match contain_panic(|| decode(wire::from_bytes(request))).map(Chunk::outline) {
        Ok((outline, rows)) => (wire::to_bytes(&SqlResult::Ok(outline)), rows),
        Err(error) => (wire::to_bytes(&SqlResult::<Outline>::Err(error)), Changes::default()),
    })
}
