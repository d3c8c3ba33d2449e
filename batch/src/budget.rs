//! The memory that one-off queries share. Past it a sort goes to disk, and any other operator fails.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_execution::runtime_env::RuntimeEnvBuilder;
use millrace_incremental::{BATCH_ROWS, Changes};
use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};

use crate::datafusion::sql_error;
use crate::{Batches, stream};

/// A sort keeps this part of the budget back, to merge its runs with.
const MERGE_SHARE: usize = 8;
const MAX_MERGE_BYTES: usize = 10 << 20;
/// Rows that are held whole are also copied into one batch, and given keys.
const WORKING_COPIES: usize = 3;

/// Clones share it. The default has no limit.
#[derive(Clone)]
pub struct Budget {
    pub(crate) task: Arc<TaskContext>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { task: Arc::new(TaskContext::default().with_session_config(config())) }
    }
}

fn config() -> SessionConfig {
    SessionConfig::new().with_batch_size(BATCH_ROWS)
}

impl Budget {
    /// `folder` is for the runs of sorts alone.
    pub fn limited(bytes: usize, folder: &Path) -> SqlResult<Self> {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0).with_temp_file_path(folder);
        let runtime = runtime.with_max_temp_directory_size(u64::MAX).build_arc().map_err(sql_error)?;
        let config = config().with_sort_spill_reservation_bytes(MAX_MERGE_BYTES.min(bytes / MERGE_SHARE));
        Ok(Self { task: Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime)) })
    }

    /// `purpose` completes "too little for".
    pub(crate) fn claim(&self, purpose: &'static str) -> Claim {
        Claim(MemoryConsumer::new(purpose).register(self.task.memory_pool()))
    }
}

/// A part of the budget, which is given back when this is dropped.
pub(crate) struct Claim(MemoryReservation);

impl Claim {
    pub fn set(&self, bytes: usize) -> SqlResult<()> {
        self.0.try_resize(bytes).map_err(|_| out_of_memory(self.0.consumer().name()))
    }

    pub fn add(&self, bytes: usize) -> SqlResult<()> {
        self.set(self.0.size() + bytes)
    }

    pub fn release(&self, bytes: usize) {
        self.0.shrink(bytes);
    }

    /// Reads all of `input` into one batch.
    pub fn gather(&self, input: Batches, types: &[SqlType]) -> SqlResult<Changes> {
        let held = input.map(|batch| batch.and_then(|batch| self.add(working_bytes(&batch)).map(|()| batch)));
        Ok(stream::concat(&held.collect::<SqlResult<Vec<_>>>()?, types))
    }

    /// Keeps the claim for as long as `rows` may be read.
    pub fn lasting(self, rows: Batches) -> Batches {
        Box::new(rows.inspect(move |_| _ = &self))
    }
}

/// What the rows take, without the rest of any buffers that they are a slice of.
pub(crate) fn bytes_of(batch: &Changes) -> usize {
    let column_bytes = |column: &ArrayRef| match (column.as_string_view_opt(), column.as_binary_view_opt()) {
        (Some(texts), _) => size_of_val(&texts.views()[..]) + texts.total_buffer_bytes_used(),
        (_, Some(values)) => size_of_val(&values.views()[..]) + values.total_buffer_bytes_used(),
        _ => column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()),
    };
    size_of_val(batch.weights()) + batch.columns().iter().map(column_bytes).sum::<usize>()
}

pub(crate) fn working_bytes(batch: &Changes) -> usize {
    WORKING_COPIES * bytes_of(batch)
}

pub(crate) fn out_of_memory(purpose: &str) -> SqlError {
    SqlError::new(SqlState::OutOfMemory, "out of memory")
        .detail(format!("The memory that one-off queries share is too little for {purpose}."))
        .hint("Compute it in a materialized view, whose state goes to disk, or raise --memory-limit.")
}
