//! What is kept for a key, and how it is saved.

use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::{Array, SmallVec};

use super::{Bag, Image, Part, pack, unpack};

pub(crate) trait Value: Default {
    /// That of its bags.
    type Summary;

    /// Appends itself to the head and the bags.
    fn save(&self, image: &mut Image<Self::Summary>);
    fn load(&mut self, part: Part<'_>);
}

impl<const N: usize> Value for [Bag; N]
where
    Self: Default,
{
    type Summary = ();

    fn save(&self, image: &mut Image) {
        image.bags.extend_from_slice(self);
    }

    fn load(&mut self, part: Part<'_>) {
        if let Part::Entry { bag, bytes, weight } = part {
            self[bag].add(&bytes, weight);
        }
    }
}

/// A value that is small, and saved whole.
pub(crate) trait Plain: Default + Serialize + DeserializeOwned {}

impl Plain for () {}

impl<V: Plain> Value for V {
    type Summary = ();

    fn save(&self, image: &mut Image) {
        pack(self, &mut image.head);
    }

    fn load(&mut self, part: Part<'_>) {
        if let Part::Head(mut head) = part {
            *self = unpack(&mut head);
        }
    }
}

impl<A: Array<Item: Serialize + DeserializeOwned>> Value for SmallVec<A> {
    type Summary = ();

    fn save(&self, image: &mut Image) {
        pack(&&self[..], &mut image.head);
    }

    fn load(&mut self, part: Part<'_>) {
        if let Part::Head(mut head) = part {
            *self = unpack::<Vec<A::Item>>(&mut head).into();
        }
    }
}
