//! Each function takes any bytes, and panics only on a fault of Millrace. None runs a statement or opens a socket.

mod files;
mod scalars;
mod sql;
mod storage;

pub use files::{json, records};
pub use millrace::fuzzing::decode_message as messages;
use millrace_scalar::{SqlResult, SqlState};
pub use scalars::values;
pub use sql::{copy, statements};
pub use storage::stored;

/// Bad input may be refused in any way but as an internal error.
#[track_caller]
fn accepted<T>(outcome: SqlResult<T>) -> Option<T> {
    if let Err(error) = &outcome {
        assert_ne!(error.state, SqlState::InternalError, "{error:?}");
    }
    outcome.ok()
}

fn first_line_and_rest(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}
