//! The engines in which calls run.
//!
//! An engine's step counter and heap depend on the calls that it has run, so it cannot say exactly where
//! a limit falls. A call therefore runs first in its thread's engine, far within the limits. If it needs
//! more, it runs again in a new engine, whose verdict depends on nothing but the call.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rquickjs::context::EvalOptions;
use rquickjs::function::Args;
use rquickjs::{Coerced, Context, Ctx, Function, Object, Persistent, Runtime, Value, qjs};

use super::meter::{Limits, Meter, MeteredAllocator, Resource};
use super::values::{Fault, Reader, to_js, wire_name};
use super::{Callable, Script, Shape};
use crate::{Column, Datum, SqlError, SqlResult, SqlState};

const LIMITS: Limits = Limits { steps: 20_000_000, bytes: 64 << 20 };
const SHARED_LIMITS: Limits = Limits { steps: 1_000_000, bytes: 16 << 20 };
const SCRIPT_STACK_BYTES: usize = 1 << 20;
/// Leaves room for the frames between two of the engine's checks.
const NEEDED_STACK_BYTES: usize = SCRIPT_STACK_BYTES + (256 << 10);
const KEPT_SCRIPTS: usize = 64;
const MAX_MESSAGE_BYTES: usize = 1000;
/// The file name that a body has in a stack trace.
const BODY: &str = "body";

/// A script, its arguments and its error.
type FailedCall = (Arc<Script>, Vec<Datum>, SqlError);

thread_local! {
    static SHARED: RefCell<Option<Sandbox>> = const { RefCell::new(None) };
    /// The last call that failed in a new engine. The search for a batch's failing row repeats it.
    static LAST_FAILURE: RefCell<Option<FailedCall>> = const { RefCell::new(None) };
}

/// Values are declared before their engine, and so are dropped before it.
struct Sandbox {
    /// The most recently used first.
    compiled: Vec<(Arc<Script>, Persistent<Function<'static>>)>,
    /// Makes a body into a function of the values that [`to_js`] gives.
    adapt: Persistent<Function<'static>>,
    context: Context,
    meter: Rc<Meter>,
}

enum Failure {
    Error(SqlError),
    Exhausted(Resource),
    /// It left work in the engine's queue.
    Deferred,
}

/// Calls a script, and has `read` convert its result.
pub(super) fn call<T>(
    callable: &Callable,
    arguments: &[Datum],
    read: impl for<'js> Fn(Value<'js>, &mut Reader) -> Result<T, Fault>,
) -> SqlResult<T> {
    run(callable, arguments, |ctx, function| {
        let mut args = Args::new(ctx.clone(), arguments.len());
        for (argument, ty) in arguments.iter().zip(&callable.inputs) {
            args.push_arg(to_js(ctx, argument, ty)?)?;
        }
        read(function.call_arg(args)?, &mut Reader::new(LIMITS.bytes))
    })
}

pub(super) fn check(callable: &Callable) -> SqlResult<()> {
    run(callable, &[], |_, _| Ok(()))
}

fn run<T>(
    callable: &Callable,
    arguments: &[Datum],
    work: impl for<'js> Fn(&Ctx<'js>, Function<'js>) -> Result<T, Fault>,
) -> SqlResult<T> {
    let script = &callable.script;
    let deferred = || script.failure("it waits for a promise, and nothing runs after a call returns");
    stacker::maybe_grow(NEEDED_STACK_BYTES, 2 * NEEDED_STACK_BYTES, || {
        let tried = SHARED.with_borrow_mut(|shared| {
            let sandbox = match shared {
                Some(sandbox) => sandbox,
                None => shared.insert(Sandbox::new(SHARED_LIMITS)?),
            };
            match sandbox.attempt(callable, &work) {
                Ok(value) => Ok(Some(value)),
                Err(Failure::Error(error)) => Err(error),
                Err(Failure::Exhausted(Resource::Steps)) if !sandbox.has_jobs() => Ok(None),
                Err(failure) => {
                    *shared = None;
                    if matches!(failure, Failure::Deferred) { Err(deferred()) } else { Ok(None) }
                }
            }
        });
        if let Some(value) = tried? {
            return Ok(value);
        }
        let is_repeated = |(known, with, _): &FailedCall| known == script && with == arguments;
        let error = match LAST_FAILURE.take().filter(is_repeated) {
            Some((.., error)) => error,
            None => match Sandbox::new(LIMITS)?.attempt(callable, &work) {
                Ok(value) => return Ok(value),
                Err(Failure::Error(error)) => error,
                Err(Failure::Deferred) => deferred(),
                Err(Failure::Exhausted(Resource::Steps)) => {
                    script.failure(&format!("it took more than {} million steps", LIMITS.steps / 1_000_000))
                }
                Err(Failure::Exhausted(Resource::Bytes)) => {
                    script.failure(&format!("it took more than {} MB of memory", LIMITS.bytes >> 20))
                }
            },
        };
        LAST_FAILURE.set(Some((script.clone(), arguments.to_vec(), error.clone())));
        Err(error)
    })
}

impl Sandbox {
    fn new(limits: Limits) -> SqlResult<Self> {
        let start = || {
            let meter = Meter::new(limits);
            let runtime = Runtime::new_with_alloc(MeteredAllocator(meter.clone()))?;
            let polled = meter.clone();
            runtime.set_interrupt_handler(Some(Box::new(move || polled.poll())));
            runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
            let context = Context::full(&runtime)?;
            let adapt = context.with(|ctx| {
                let harden: Function = ctx.eval(include_str!("harden.js"))?;
                let adapt: Function = ctx.eval::<Function, _>(include_str!("adapt.js"))?.call((harden,))?;
                rquickjs::Result::Ok(Persistent::save(&ctx, adapt))
            })?;
            rquickjs::Result::Ok(Self { compiled: Vec::new(), adapt, context, meter })
        };
        start().map_err(|error| SqlError::internal(format!("could not start JavaScript: {error}")))
    }

    fn has_jobs(&self) -> bool {
        self.context.runtime().is_job_pending()
    }

    fn attempt<T>(
        &mut self,
        callable: &Callable,
        work: &impl for<'js> Fn(&Ctx<'js>, Function<'js>) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        let (script, Self { compiled, adapt, context, meter }) = (&callable.script, &mut *self);
        meter.start_call();
        let outcome = context.with(|ctx| {
            // SAFETY: the context is live, and this thread holds its runtime.
            unsafe { qjs::JS_UpdateStackTop(qjs::JS_GetRuntime(ctx.as_raw().as_ptr())) };
            match compiled.iter().position(|(known, _)| known == script) {
                Some(0) => {}
                Some(index) => compiled[..=index].rotate_right(1),
                None => {
                    let function = compile(&ctx, callable, adapt).map_err(|fault| syntax_error(&ctx, script, fault))?;
                    compiled.truncate(KEPT_SCRIPTS - 1);
                    compiled.insert(0, (script.clone(), Persistent::save(&ctx, function)));
                }
            }
            let function = compiled[0].1.clone().restore(&ctx).map_err(Fault::from);
            function.and_then(|function| work(&ctx, function)).map_err(|fault| {
                let (reason, line) = describe(&ctx, fault);
                let error = script.failure(&reason);
                match line {
                    Some(line) => error.context(format!("line {line} of function {}", script.name)),
                    None => error,
                }
            })
        });
        match self.meter.exhausted() {
            Some(resource) => Err(Failure::Exhausted(resource)),
            None if self.has_jobs() => Err(Failure::Deferred),
            None => outcome.map_err(Failure::Error),
        }
    }
}

fn compile<'js>(
    ctx: &Ctx<'js>,
    Callable { script, inputs }: &Callable,
    adapt: &Persistent<Function<'static>>,
) -> Result<Function<'js>, Fault> {
    let (shape, star, ending, row, key) = match &script.shape {
        Shape::Value => ("value", "", "", &[][..], &[][..]),
        Shape::Set => ("set", "*", "", &[][..], &[][..]),
        Shape::Table => ("table", "*", "", &[][..], &[][..]),
        Shape::Process { row, key } => ("process", "", super::process::ENDING, &row[..], &key[..]),
    };
    fn names(columns: &[Column]) -> Vec<&str> {
        columns.iter().map(|column| column.name.as_str()).collect()
    }
    // The body starts on the first line, so that the engine's line numbers are its own.
    let source = format!("function{star} ({}) {{ {}\n{ending}}}", names(&script.parameters).join(", "), script.body);
    let mut options = EvalOptions::default();
    options.filename = Some(BODY.to_owned());
    let body: Value = ctx.eval_with_options(format!("({source})"), options)?;
    let signature = Object::new(ctx.clone())?;
    signature.set("shape", shape)?;
    signature.set("source", source)?;
    signature.set("inputs", inputs.iter().map(wire_name).collect::<Vec<_>>())?;
    signature.set("outputs", script.results.iter().map(|column| wire_name(&column.ty)).collect::<Vec<_>>())?;
    signature.set("columns", names(&script.results))?;
    signature.set("row", names(row))?;
    signature.set("key", names(key))?;
    Ok(adapt.clone().restore(ctx)?.call((body, signature))?)
}

fn syntax_error(ctx: &Ctx, script: &Script, fault: Fault) -> SqlError {
    let (reason, line) = describe(ctx, fault);
    let lines: Vec<&str> = script.body.trim_end().lines().collect();
    // What is left open is noticed only in the text that follows the body.
    let line = line.unwrap_or(lines.len()).min(lines.len()).max(1);
    let reason = reason.strip_prefix("SyntaxError: ").unwrap_or(&reason);
    let message = format!("syntax error in line {line} of function {}: {reason}", script.name);
    let text = lines.get(line - 1).map_or("", |text| text.trim());
    let text = &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)];
    SqlError::new(SqlState::SyntaxError, message).detail(format!("The line is: {text}"))
}

/// The reason, and the line of the body if it is known.
fn describe(ctx: &Ctx, fault: Fault) -> (String, Option<usize>) {
    let (mut reason, line) = match fault {
        Fault::Invalid(reason) => (reason, None),
        Fault::Thrown => {
            let thrown = ctx.catch();
            let stack = thrown.as_exception().and_then(|exception| exception.stack()).unwrap_or_default();
            let place = stack.split_once(&format!("{BODY}:")).map(|(_, place)| place);
            let line = place.and_then(|place| place.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
            let text = thrown.get::<Coerced<rquickjs::String>>().and_then(|text| text.0.to_string_lossy());
            // Converting it may have thrown in turn.
            ctx.catch();
            (text.unwrap_or_else(|_| "an exception".to_owned()), line)
        }
    };
    reason.truncate(reason.floor_char_boundary(MAX_MESSAGE_BYTES));
    (reason.replace('\0', "\\0"), line)
}
