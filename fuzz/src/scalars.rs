//! The text and binary input of every type.

use millrace_scalar::system::SystemType;
use millrace_scalar::{Datum, Env, SqlType, binary, text};

use super::accepted;

/// Reads each line as each type. What is accepted must come back the same from both of its written forms.
pub fn values(input: &[u8]) {
    let env = &Env::default();
    // The names of a `regclass` and its like need a catalog.
    let is_plain = |ty: &&SqlType| {
        !ty.is_composite()
            && !matches!(ty, SqlType::Unknown | SqlType::Array(_) | SqlType::System(SystemType::Alias(_)))
    };
    let types = SqlType::all().filter(is_plain);
    for ty in types.flat_map(|ty| [ty.clone(), ty.clone().array_of()]) {
        for line in input.split(|&byte| byte == b'\n') {
            let from_text = text::from_utf8(line).ok().and_then(|line| accepted(text::parse(line, &ty, env)));
            for value in from_text.into_iter().chain(accepted(binary::parse(line, &ty, env))) {
                let mut bytes = check_round_trips(&value, &ty, env);
                // Few lines are binary values by chance, but a damaged one is close.
                if let Some((at, damage)) = input.len().checked_rem(bytes.len()).zip(input.get(input.len() / 2)) {
                    bytes[at] ^= damage.rotate_left(input.len() as u32);
                    accepted(binary::parse(&bytes, &ty, env)).map(|value| check_round_trips(&value, &ty, env));
                }
            }
        }
    }
}

/// Gives the binary form.
fn check_round_trips(value: &Datum, ty: &SqlType, env: &Env) -> Vec<u8> {
    let shown = |value: Datum| text::format_datum(&value, ty, env).expect("it is not NULL");
    let (written, mut bytes) = (shown(value.clone()), Vec::new());
    binary::format(&Datum::to_array([value], ty), 0, ty, env, &mut bytes);
    assert_eq!(text::parse(&written, ty, env).map(shown).as_ref(), Ok(&written), "{ty} as text");
    assert_eq!(binary::parse(&bytes, ty, env).map(shown).as_ref(), Ok(&written), "{ty} in binary");
    bytes
}
