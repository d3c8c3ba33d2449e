//! The parts of a host name, by the Public Suffix List that is compiled in.

use arrow::array::ArrayRef;

use super::texts::build_texts;
use crate::SqlResult;
use crate::registry::Param::Text;
use crate::registry::{Args, Registry};

pub fn register(registry: &mut Registry) {
    registry.add("public_suffix", &[Text], Text, |args| part(args, psl::suffix_str)).infallible();
    registry.add("registrable_domain", &[Text], Text, |args| part(args, psl::domain_str)).infallible();
}

/// `find` is given names in lower case, without the root's dot.
fn part(args: &Args, find: impl Fn(&str) -> Option<&str>) -> SqlResult<ArrayRef> {
    build_texts(args, |text, row, out| {
        let name = text.strip_suffix('.').unwrap_or(text);
        if !is_host_name(name) {
            out.push(row, None)
        } else if name.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()) {
            out.push(row, find(&name.to_lowercase()))
        } else {
            out.push(row, find(name))
        }
    })
}

/// A last label of digits is that of an IPv4 address.
fn is_host_name(name: &str) -> bool {
    /// DNS allows 253 bytes, which stand for fewer characters than that.
    const MAX_BYTES: usize = 4 * 253;
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'*' | 0x80..);
    let mut labels = name.as_bytes().rsplit(|&byte| byte == b'.').peekable();
    name.len() <= MAX_BYTES
        && labels.peek().is_some_and(|last| !last.iter().all(u8::is_ascii_digit))
        && labels.all(|label| !label.is_empty() && label.iter().all(is_allowed))
}
