//! The `text` format: each line is the value of the one column.

use super::fields::Records;

pub(super) fn decode(records: &mut Records) {
    let bytes = records.input.text().as_bytes();
    let mut start = 0;
    while start < bytes.len() {
        let end = records.line_end(start);
        let value = start..end - usize::from(bytes[start..end].ends_with(b"\r"));
        let outcome = records.require_valid_text(start..end).and_then(|()| records.fields[0].push_slice(value));
        match outcome {
            Ok(()) => records.accept(start..end),
            Err(fault) => records.reject(start..end, fault),
        }
        start = end + 1;
    }
}
