//! Integers, read eight digits at a time.

const ZEROS: u64 = 0x3030_3030_3030_3030;
const POWERS_OF_TEN: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// The integer at `start` and where its digits end, if it is an optional minus and 1 to 15 digits, and does not lie
/// in the last few bytes. Whatever this declines goes to the general parser.
#[inline(always)]
pub(super) fn short_integer(bytes: &[u8], start: usize) -> Option<(i64, usize)> {
    let window: &[u8; 17] = bytes.get(start..)?.first_chunk()?;
    if window[0] == b'-' {
        let (value, count) = digits(window.last_chunk()?)?;
        return Some((-value, start + 1 + count));
    }
    digits(window.first_chunk()?).map(|(value, count)| (value, start + count))
}

#[inline(always)]
fn digits(window: &[u8; 16]) -> Option<(i64, usize)> {
    let window = u128::from_le_bytes(*window);
    let (high, count) = leading_digits(window as u64);
    if count < 8 {
        return (count > 0).then_some((high as i64, count));
    }
    let (low, count) = leading_digits((window >> 64) as u64);
    (count < 8).then(|| ((high * POWERS_OF_TEN[count] + low) as i64, 8 + count))
}

/// The value and the count of the digits that a little-endian word starts with.
#[inline(always)]
fn leading_digits(word: u64) -> (u64, usize) {
    let values = word ^ ZEROS;
    // A carry spoils only bytes after one that is no digit.
    let others = (values.wrapping_add(0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080;
    let count = others.trailing_zeros() / 8;
    let aligned = values.unbounded_shl(64 - 8 * count);
    let pairs = (aligned.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (quads.wrapping_mul(10_000 << 32 | 1) >> 32, count as usize)
}
