//! Numbers in as few bytes as they need: seven bits to a byte, least first. Stored formats use them too.

use crate::Weight;

#[inline]
pub fn write_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn read_varint(bytes: &[u8], position: &mut usize) -> u64 {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = bytes[*position];
        *position += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value;
        }
        shift += 7;
    }
}

/// In zigzag form, so that a small retraction is short too.
#[inline]
pub fn write_weight(out: &mut Vec<u8>, weight: Weight) {
    write_varint(out, ((weight << 1) ^ (weight >> 63)) as u64);
}

#[inline]
pub fn read_weight(bytes: &[u8], position: &mut usize) -> Weight {
    let zigzag = read_varint(bytes, position);
    (zigzag >> 1) as Weight ^ -((zigzag & 1) as Weight)
}
