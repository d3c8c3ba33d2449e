//! Functions and operators over `inet` and `cidr`.

use arrow::array::ArrayRef;

use super::invalid_parameter;
use crate::inet::{self, Inet};
use crate::registry::Param::{self, Bool, Cidr, Int4, Int8, Text};
use crate::registry::{Args, Output, Registry};
use crate::{SqlError, SqlResult, SqlState, SqlType};

const INET: Param = Param::Inet;

pub fn register(registry: &mut Registry) {
    let mut test = |name, kernel| {
        registry.add(name, &[INET, INET], Bool, kernel).infallible();
    };
    test(">>=", |args| map2(args, contains));
    test("<<=", |args| map2(args, |inner, outer| contains(outer, inner)));
    test(">>", |args| map2(args, |outer, inner| outer.mask_length < inner.mask_length && contains(outer, inner)));
    test("<<", |args| map2(args, |inner, outer| outer.mask_length < inner.mask_length && contains(outer, inner)));
    test("&&", |args| map2(args, |left, right| contains(left, right) || contains(right, left)));
    test("inet_same_family", |args| map2(args, |left, right| left.width == right.width));

    let mut unary = |name, result, kernel| {
        registry.add(name, &[INET], result, kernel).infallible();
    };
    unary("host", Text, |args| map1(args, |inet| inet.host()));
    unary("family", Int4, |args| map1(args, |inet| i32::from(inet.family())));
    unary("masklen", Int4, |args| map1(args, |inet| i32::from(inet.mask_length)));
    unary("network", Cidr, |args| map1(args, |inet| inet.network().to_bytes()));
    unary("broadcast", INET, |args| {
        map1(args, |inet| Inet { address: inet.address | inet.host_bits(), ..inet }.to_bytes())
    });
    unary("netmask", INET, |args| map1(args, |inet| single_host(inet, all_bits(inet) ^ inet.host_bits())));
    unary("hostmask", INET, |args| map1(args, |inet| single_host(inet, inet.host_bits())));
    unary("~", INET, |args| map1(args, |inet| Inet { address: inet.address ^ all_bits(inet), ..inet }.to_bytes()));
    unary("abbrev", Text, |args| {
        args.map1(|bytes| {
            let mut text = Vec::new();
            inet::format(bytes, &SqlType::Inet, &mut text);
            text.into_iter().map(char::from).collect::<String>()
        })
    });
    registry.add("abbrev", &[Cidr], Text, |args| map1(args, abbreviate)).infallible();

    registry.add("set_masklen", &[INET, Int4], INET, |args| {
        args.map2(|bytes, length| remask(bytes, length).map(Inet::to_bytes))
    });
    registry.add("set_masklen", &[Cidr, Int4], Cidr, |args| {
        args.map2(|bytes, length| remask(bytes, length).map(|inet| inet.network().to_bytes()))
    });
    registry.add("inet_merge", &[INET, INET], Cidr, |args| map2(args, merge));
    registry.add("&", &[INET, INET], INET, |args| {
        map2(args, |left, right| combine(left, right, left.address & right.address))
    });
    registry.add("|", &[INET, INET], INET, |args| {
        map2(args, |left, right| combine(left, right, left.address | right.address))
    });
    registry.add("+", &[INET, Int8], INET, |args| args.map2(|bytes, count: i64| advance(bytes, count.into())));
    registry.add("+", &[Int8, INET], INET, |args| args.map2(|count: i64, bytes| advance(bytes, count.into())));
    registry.add("-", &[INET, Int8], INET, |args| args.map2(|bytes, count: i64| advance(bytes, -i128::from(count))));
    registry.add("-", &[INET, INET], Int8, |args| map2(args, distance));
}

fn map1<R: Output>(args: &Args, body: impl Fn(Inet) -> R) -> SqlResult<ArrayRef> {
    args.map1(|bytes| body(Inet::decode(bytes)))
}

fn map2<R: Output>(args: &Args, body: impl Fn(Inet, Inet) -> R) -> SqlResult<ArrayRef> {
    args.map2(|left, right| body(Inet::decode(left), Inet::decode(right)))
}

fn contains(outer: Inet, inner: Inet) -> bool {
    outer.width == inner.width
        && outer.mask_length <= inner.mask_length
        && (outer.address ^ inner.address) & !outer.host_bits() == 0
}

fn all_bits(inet: Inet) -> u128 {
    Inet { mask_length: 0, ..inet }.host_bits()
}

fn single_host(family: Inet, address: u128) -> Vec<u8> {
    Inet { address, width: family.width, mask_length: family.width }.to_bytes()
}

/// An IPv4 network without the octets that its mask leaves out.
fn abbreviate(network: Inet) -> String {
    let address = network.host();
    let octets: Vec<&str> = address.split('.').take(usize::from(network.mask_length.div_ceil(8).max(1))).collect();
    format!("{}/{}", if network.width == 32 { octets.join(".") } else { address.clone() }, network.mask_length)
}

/// A length of -1 stands for the longest.
fn remask(bytes: &[u8], length: i32) -> SqlResult<Inet> {
    let inet = Inet::decode(bytes);
    match u8::try_from(length) {
        Ok(mask_length) if mask_length <= inet.width => Ok(Inet { mask_length, ..inet }),
        _ if length == -1 => Ok(Inet { mask_length: inet.width, ..inet }),
        _ => Err(invalid_parameter(format!("invalid mask length: {length}"))),
    }
}

fn require_one_family(left: Inet, right: Inet) -> SqlResult<()> {
    if left.width == right.width {
        Ok(())
    } else {
        Err(invalid_parameter("cannot combine addresses of different families"))
    }
}

fn merge(left: Inet, right: Inet) -> SqlResult<Vec<u8>> {
    require_one_family(left, right)?;
    let common = (left.address ^ right.address).leading_zeros() as u8 - (128 - left.width);
    Ok(Inet { mask_length: common.min(left.mask_length).min(right.mask_length), ..left }.network().to_bytes())
}

fn combine(left: Inet, right: Inet, address: u128) -> SqlResult<Vec<u8>> {
    require_one_family(left, right)?;
    Ok(Inet { address, width: left.width, mask_length: left.mask_length.max(right.mask_length) }.to_bytes())
}

fn out_of_range() -> SqlError {
    SqlError::new(SqlState::NumericValueOutOfRange, "result is out of range")
}

fn advance(bytes: &[u8], count: i128) -> SqlResult<Vec<u8>> {
    let inet = Inet::decode(bytes);
    let address = inet.address.checked_add_signed(count).filter(|address| *address <= all_bits(inet));
    Ok(Inet { address: address.ok_or_else(out_of_range)?, ..inet }.to_bytes())
}

fn distance(left: Inet, right: Inet) -> SqlResult<i64> {
    require_one_family(left, right)?;
    left.address
        .checked_signed_diff(right.address)
        .and_then(|distance| distance.try_into().ok())
        .ok_or_else(out_of_range)
}
