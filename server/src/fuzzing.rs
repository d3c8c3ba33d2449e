//! The decoders of what a client sends, for the targets in `fuzz/`.

use std::sync::LazyLock;

use millrace_incremental::Changes;
use millrace_planner::statement::CopyOptions;
use millrace_scalar::{Column, Datum, Env, SqlResult};

use crate::login::scram::{BOUND_MECHANISM, Exchange, MECHANISM, Verifier};
use crate::{copy, protocol};

/// The input is a message's type and body. The body of a password message is the client's two steps, a line each.
pub fn decode_message(input: &[u8]) {
    static VERIFIER: LazyLock<Verifier> = LazyLock::new(|| Verifier::new("password"));
    let Some((&kind, body)) = input.split_first() else { return };
    if kind != b'p' {
        protocol::decode([&[kind], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()[..].into()).ok();
    } else if let Some((first, last)) = str::from_utf8(body).ok().and_then(|steps| steps.split_once('\n')) {
        for (mechanism, binding) in [(MECHANISM, None), (BOUND_MECHANISM, Some(&b"hash"[..]))] {
            let proof = Exchange::start(VERIFIER.clone(), mechanism, first, binding).and_then(|it| it.finish(last));
            assert!(!matches!(proof, Ok(Some(_))), "a login without the password");
        }
    }
}

pub fn decode_copy<'a>(
    columns: Vec<Column>,
    options: &CopyOptions,
    mut pieces: impl Iterator<Item = &'a [u8]>,
) -> SqlResult<Vec<Vec<Datum>>> {
    let env = Env::default();
    let mut decoder = copy::Decoder::new("t", columns, options, &env)?;
    pieces.try_for_each(|piece| decoder.push(piece))?;
    decoder.finish()?;
    Ok(decoder.take_batches().iter().flat_map(Changes::to_rows).map(|(row, _)| row).collect())
}
