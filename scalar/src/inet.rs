//! `inet` and `cidr`.
//!
//! A value's bytes are its family (4 or 6), network, mask length and address, which sort as PostgreSQL's values do.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::{SqlError, SqlResult, SqlState, SqlType};

/// The families of PostgreSQL's binary format.
const WIRE_V4: u8 = 2;
const WIRE_V6: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inet {
    pub address: u128,
    /// 32 or 128.
    pub width: u8,
    pub mask_length: u8,
}

impl Inet {
    fn from_octets(octets: &[u8], mask_length: u8) -> Self {
        let address = octets.iter().fold(0, |address, octet| address << 8 | u128::from(*octet));
        Self { address, width: octets.len() as u8 * 8, mask_length }
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let middle = bytes.len() / 2;
        Self::from_octets(&bytes[middle + 1..], bytes[middle])
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(usize::from(2 + self.width / 4));
        bytes.push(self.family());
        self.network().write_octets(&mut bytes);
        bytes.push(self.mask_length);
        self.write_octets(&mut bytes);
        bytes
    }

    fn write_octets(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.address.to_be_bytes()[usize::from(16 - self.width / 8)..]);
    }

    pub fn family(self) -> u8 {
        if self.width == 32 { 4 } else { 6 }
    }

    /// The bits of the address that the mask leaves to the host.
    pub fn host_bits(self) -> u128 {
        u128::MAX.checked_shr(u32::from(128 - self.width + self.mask_length)).unwrap_or(0)
    }

    pub fn network(self) -> Self {
        Self { address: self.address & !self.host_bits(), ..self }
    }

    /// The address without its mask.
    pub fn host(self) -> String {
        match (self.width, self.address) {
            (32, address) => Ipv4Addr::from_bits(address as u32).to_string(),
            (_, address @ 0x1_0000..=0xffff_ffff) => format!("::{}", Ipv4Addr::from_bits(address as u32)),
            (_, address) => Ipv6Addr::from_bits(address).to_string(),
        }
    }
}

pub fn parse(text: &str, ty: &SqlType) -> SqlResult<Vec<u8>> {
    let invalid = |message| SqlError::new(SqlState::InvalidTextRepresentation, message);
    let is_cidr = *ty == SqlType::Cidr;
    let inet = read(text, is_cidr).ok_or_else(|| invalid(format!("invalid input syntax for type {ty}: \"{text}\"")))?;
    if is_cidr && inet != inet.network() {
        return Err(invalid(format!("invalid cidr value: \"{text}\"")).detail("Value has bits set to right of mask."));
    }
    Ok(inet.to_bytes())
}

fn read(text: &str, is_cidr: bool) -> Option<Inet> {
    let number = |digits: &str| digits.parse::<u8>().ok().filter(|_| !digits.starts_with('+'));
    let (address, mask_length) = match text.split_once('/') {
        Some((address, length)) => (address, Some(number(length)?)),
        None => (text, None),
    };
    let inet = if address.contains(':') {
        Inet::from_octets(&address.parse::<Ipv6Addr>().ok()?.octets(), mask_length.unwrap_or(128))
    } else {
        let (mut octets, mut given) = ([0; 4], 0);
        for part in address.split('.') {
            *octets.get_mut(usize::from(given))? = number(part)?;
            given += 1;
        }
        let mask_length = match mask_length {
            Some(length) if is_cidr || length / 8 <= given => length,
            // A network without a mask has that of its class, widened to cover the octets given.
            None if is_cidr => match octets[0] {
                240.. => 32,
                224 if given == 1 => 4,
                192..224 => (given * 8).max(24),
                128..192 => (given * 8).max(16),
                _ => given * 8,
            },
            None if given == 4 => 32,
            _ => return None,
        };
        Inet::from_octets(&octets, mask_length)
    };
    (inet.mask_length <= inet.width).then_some(inet)
}

/// An `inet` that is a single host is written without its mask.
pub fn format(bytes: &[u8], ty: &SqlType, out: &mut Vec<u8>) {
    let inet = Inet::decode(bytes);
    if *ty == SqlType::Inet && inet.mask_length == inet.width {
        out.extend_from_slice(inet.host().as_bytes());
    } else {
        format_with_mask(bytes, out);
    }
}

/// The form that a cast to text gives.
pub fn format_with_mask(bytes: &[u8], out: &mut Vec<u8>) {
    let inet = Inet::decode(bytes);
    write!(out, "{}/{}", inet.host(), inet.mask_length).expect("a Vec takes any bytes");
}

pub fn to_cidr(bytes: &[u8]) -> Vec<u8> {
    Inet::decode(bytes).network().to_bytes()
}

pub fn to_wire(bytes: &[u8], ty: &SqlType, out: &mut Vec<u8>) {
    let inet = Inet::decode(bytes);
    let family = if inet.width == 32 { WIRE_V4 } else { WIRE_V6 };
    out.extend_from_slice(&[family, inet.mask_length, u8::from(*ty == SqlType::Cidr), inet.width / 8]);
    inet.write_octets(out);
}

pub fn from_wire(wire: &[u8], ty: &SqlType) -> SqlResult<Vec<u8>> {
    let inet = match wire {
        [WIRE_V4, length @ ..=32, _, 4, octets @ ..] if octets.len() == 4 => Some(Inet::from_octets(octets, *length)),
        [WIRE_V6, length @ ..=128, _, 16, octets @ ..] if octets.len() == 16 => {
            Some(Inet::from_octets(octets, *length))
        }
        _ => None,
    };
    inet.filter(|inet| *ty != SqlType::Cidr || *inet == inet.network())
        .map(Inet::to_bytes)
        .ok_or_else(|| SqlError::new(SqlState::InvalidBinaryRepresentation, format!("invalid external \"{ty}\" value")))
}
