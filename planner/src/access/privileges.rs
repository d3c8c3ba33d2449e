//! Sets of privileges.

use std::ops::BitOr;

use serde::{Deserialize, Serialize};

/// Each bit's name, and its letter in PostgreSQL's `aclitem`.
const BITS: [(&str, char); 11] = [
    ("INSERT", 'a'),
    ("SELECT", 'r'),
    ("UPDATE", 'w'),
    ("DELETE", 'd'),
    ("TRUNCATE", 'D'),
    ("REFERENCES", 'x'),
    ("TRIGGER", 't'),
    ("USAGE", 'U'),
    ("CREATE", 'C'),
    ("TEMPORARY", 'T'),
    ("CONNECT", 'c'),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

impl Privileges {
    pub const INSERT: Self = Self(1);
    pub const SELECT: Self = Self(1 << 1);
    pub const UPDATE: Self = Self(1 << 2);
    pub const DELETE: Self = Self(1 << 3);
    pub const TRUNCATE: Self = Self(1 << 4);
    pub const TRIGGER: Self = Self(1 << 6);
    pub const USAGE: Self = Self(1 << 7);
    pub const CREATE: Self = Self(1 << 8);
    pub const CONNECT: Self = Self(1 << 10);

    pub const ALL_ON_RELATION: Self = Self(0b111_1111);
    pub const ALL_ON_SCHEMA: Self = Self(0b11 << 7);
    pub const ALL_ON_DATABASE: Self = Self(0b111 << 8);

    /// In any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case("temp") { "temporary" } else { name };
        BITS.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)).map(|bit| Self(1 << bit))
    }

    /// In upper case.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.bits().map(|(name, _)| name)
    }

    pub fn letters(self) -> String {
        self.bits().map(|(_, letter)| letter).collect()
    }

    fn bits(self) -> impl Iterator<Item = (&'static str, char)> {
        (0..BITS.len()).filter(move |bit| self.0 & (1 << bit) != 0).map(|bit| BITS[bit])
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, other: Self) -> bool {
        other.without(self).is_empty()
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Privileges {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Self> for Privileges {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::default(), BitOr::bitor)
    }
}
