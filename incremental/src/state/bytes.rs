//! Encoded keys and rows at rest.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::spill::compare;

pub(crate) type Bytes = Compact<22>;
/// Has room for three 64-bit columns, such as an id and a window.
pub(crate) type Key = Compact<30>;

/// Immutable bytes that are cheap to clone, and take no allocation when short.
#[derive(Clone, Debug)]
pub(crate) enum Compact<const INLINE: usize> {
    Inline(u8, [u8; INLINE]),
    Shared(Rc<[u8]>),
}

impl<const INLINE: usize> Compact<INLINE> {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE {
            return Self::Shared(bytes.into());
        }
        let mut inline = [0; INLINE];
        inline[..bytes.len()].copy_from_slice(bytes);
        Self::Inline(bytes.len() as u8, inline)
    }

    /// Compares short keys by their two ends, which saves a call.
    #[inline]
    pub fn is(&self, other: &[u8]) -> bool {
        #[inline]
        fn ends<const N: usize>(bytes: &[u8]) -> Option<[&[u8; N]; 2]> {
            Some([bytes.first_chunk()?, bytes.last_chunk()?])
        }
        let own = &**self;
        own.len() == other.len()
            && match own.len() {
                4..8 => ends::<4>(own) == ends(other),
                8..16 => ends::<8>(own) == ends(other),
                16..=32 => ends::<16>(own) == ends(other),
                _ => own == other,
            }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Inline(..) => 0,
            Self::Shared(bytes) => bytes.len() + 2 * size_of::<usize>(),
        }
    }
}

impl<const INLINE: usize> Default for Compact<INLINE> {
    fn default() -> Self {
        Self::Inline(0, [0; INLINE])
    }
}

impl<const INLINE: usize> Deref for Compact<INLINE> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..*len as usize],
            Self::Shared(bytes) => bytes,
        }
    }
}

impl<const INLINE: usize> PartialEq for Compact<INLINE> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<const INLINE: usize> Eq for Compact<INLINE> {}

impl<const INLINE: usize> PartialOrd for Compact<INLINE> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<const INLINE: usize> Ord for Compact<INLINE> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare(self, other)
    }
}

impl<const INLINE: usize> Hash for Compact<INLINE> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl<const INLINE: usize> Serialize for Compact<INLINE> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de, const INLINE: usize> Deserialize<'de> for Compact<INLINE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::new)
    }
}
