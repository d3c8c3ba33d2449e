//! Runs a DataFusion operator between our iterators, with our expressions and our errors.

use std::error::Error;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::io::ErrorKind;
use std::sync::{Arc, LazyLock};
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::DataFusionError;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use millrace_incremental::Changes;
use millrace_scalar::{Evaluator, Expr, SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::budget::out_of_memory;
use crate::{Batches, Budget, Context, Interrupt};

pub(crate) type Operator = Arc<dyn ExecutionPlan>;

/// Lends the threads on which a sort reads its runs back. Nothing else runs on it.
static FILE_READERS: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().expect("a runtime without drivers needs nothing"));

pub(crate) fn schema(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(index, ty)| Field::new(index.to_string(), ty, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn column(index: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(&index.to_string(), index))
}

/// `rows` as the input of an operator.
pub(crate) fn input(rows: Batches, types: impl IntoIterator<Item = DataType>) -> SqlResult<Operator> {
    let schema = schema(types);
    let partition = Arc::new(Input { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None).map_err(sql_error)?))
}

/// The given columns of the operator's output.
pub(crate) fn run(operator: Operator, columns: Vec<usize>, budget: &Budget) -> SqlResult<Batches> {
    let mut output = operator.execute(0, budget.task.clone()).map_err(sql_error)?;
    Ok(Box::new(std::iter::from_fn(move || {
        Some(wait_for_next(&mut output)?.map_err(sql_error).map(|batch| {
            Changes::inserts(columns.iter().map(|&index| batch.column(index).clone()).collect(), batch.num_rows())
        }))
    })))
}

/// Unlike an executor's `block_on`, this may be entered again by the stream that it polls.
fn wait_for_next(output: &mut SendableRecordBatchStream) -> Option<Result<RecordBatch, DataFusionError>> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let _entered = FILE_READERS.enter();
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match output.poll_next_unpin(&mut task::Context::from_waker(&waker)) {
            Poll::Ready(batch) => return batch,
            Poll::Pending => thread::park(),
        }
    }
}

/// Our own error if one is the cause, however DataFusion has wrapped it.
pub(crate) fn sql_error(error: DataFusionError) -> SqlError {
    let ours = std::iter::successors(Some(&error as &dyn Error), |&error| error.source())
        .find_map(|cause| cause.downcast_ref::<SqlError>());
    ours.cloned().unwrap_or_else(|| match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => out_of_memory("a join or a sort"),
        DataFusionError::IoError(cause) => {
            let state = if cause.kind() == ErrorKind::StorageFull { SqlState::DiskFull } else { SqlState::IoError };
            SqlError::new(state, format!("could not use a temporary file: {cause}"))
        }
        _ => SqlError::internal(error.to_string()),
    })
}

fn external(error: SqlError) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

struct Input {
    schema: SchemaRef,
    rows: Mutex<Option<Batches>>,
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Input").field(&self.schema).finish()
    }
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let read_twice = || Box::new(std::iter::once(Err(SqlError::internal("an operator read its input twice")))) as _;
        let schema = self.schema.clone();
        let batches = self.rows.lock().take().unwrap_or_else(read_twice).map(move |batch| {
            let batch = batch.map_err(external)?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}

/// A condition on all the columns of a batch. It notices an interrupt, because a join may test
/// pairs for a long time without reading or giving a row.
pub(crate) struct Predicate {
    expr: Expr,
    evaluator: Evaluator,
    interrupt: Interrupt,
}

impl Predicate {
    pub fn new(expr: Expr, context: &Context) -> SqlResult<Self> {
        Ok(Self { evaluator: Evaluator::new(&expr, &context.env)?, expr, interrupt: context.interrupt.clone() })
    }

    fn test(&self, batch: &RecordBatch) -> SqlResult<ArrayRef> {
        (self.interrupt)()?;
        self.evaluator.evaluate(batch.columns(), batch.num_rows())
    }
}

impl PhysicalExpr for Predicate {
    fn data_type(&self, _: &Schema) -> Result<DataType, DataFusionError> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool, DataFusionError> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue, DataFusionError> {
        self.test(batch).map(ColumnarValue::Array).map_err(external)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>, DataFusionError> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.expr, f)
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.expr, f)
    }
}

impl PartialEq for Predicate {
    fn eq(&self, other: &Self) -> bool {
        self.expr == other.expr
    }
}

impl Eq for Predicate {}

impl Hash for Predicate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expr.hash(state);
    }
}
