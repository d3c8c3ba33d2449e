//! What has changed in keyed state since it was last saved.
//!
//! A key's state is saved as a small head and the entries of its bags, each a record, so a change to a
//! large bag writes only that change. Keys that come and go between two saves cost nothing.

use hashbrown::HashMap;

use super::records::{pack, pack_bytes, unpack};
use super::{Bag, Bytes, Extent, Key, KeyHash, Slot, Writer};
use crate::Weight;

/// One key's state at some moment. Taking one is cheap, since bags share their nodes.
pub(crate) struct Image<S = ()> {
    pub head: Vec<u8>,
    pub bags: Vec<Bag<S>>,
}

impl<S> Default for Image<S> {
    fn default() -> Self {
        Self { head: Vec::new(), bags: Vec::new() }
    }
}

/// One record of an [`Image`]. They are loaded in any order.
pub(crate) enum Part<'a> {
    Head(&'a [u8]),
    Entry { bag: usize, bytes: Bytes, weight: Weight },
}

impl<'a> Part<'a> {
    /// Also gives the key.
    pub fn parse(mut record: &'a [u8], weight: Weight) -> (&'a [u8], Self) {
        let (key, bag): (&[u8], Option<usize>) = unpack(&mut record);
        (key, bag.map_or(Self::Head(record), |bag| Self::Entry { bag, bytes: Bytes::new(record), weight }))
    }
}

pub(crate) struct Ledger<S = ()> {
    /// The slots that are as they were last saved. None beyond the end is.
    saved: Vec<bool>,
    /// How the others were last saved, if they were.
    before: HashMap<Slot, (Key, Image<S>)>,
}

impl<S> Default for Ledger<S> {
    fn default() -> Self {
        Self { saved: Vec::new(), before: HashMap::new() }
    }
}

impl<S> Ledger<S> {
    /// Call it before a slot changes or is freed. `current` fills an empty image, and gives the key.
    #[inline]
    pub fn will_change(&mut self, slot: Slot, current: impl FnOnce(&mut Image<S>) -> Key) {
        if self.saved.get(slot as usize) == Some(&true) {
            self.keep(slot, current);
        }
    }

    #[inline(never)]
    fn keep(&mut self, slot: Slot, current: impl FnOnce(&mut Image<S>) -> Key) {
        let mut image = Image::default();
        self.saved[slot as usize] = false;
        self.before.insert(slot, (current(&mut image), image));
    }

    /// `keys` has the slots in use, and `draw` fills an empty image of one. `hash_of` gives the hash under which a
    /// key's records are filed.
    pub fn save<'a>(
        &mut self,
        keys: impl Iterator<Item = (Slot, &'a [u8])>,
        draw: impl Fn(Slot, &mut Image<S>),
        hash_of: impl Fn(&[u8]) -> KeyHash,
        out: &mut Writer<'_>,
    ) {
        let (nothing, mut new, mut label) = (Image::default(), Image::default(), Vec::new());
        let is_writing = out.is_writing();
        if out.extent == Extent::Whole {
            self.saved.clear();
        }
        let mut write = |key: &[u8], old: &Image<S>, new: &Image<S>| {
            write_difference(key, hash_of(key), [old, new], &mut label, out)
        };
        for (slot, key) in keys {
            if self.saved.len() <= slot as usize {
                self.saved.resize(slot as usize + 1, false);
            }
            if !std::mem::replace(&mut self.saved[slot as usize], true) && is_writing {
                let is_same_key = self.before.get(&slot).is_some_and(|(old_key, _)| **old_key == *key);
                let old = is_same_key.then(|| self.before.remove(&slot)).flatten();
                draw(slot, &mut new);
                write(key, old.as_ref().map_or(&nothing, |(_, old)| old), &new);
                new.head.clear();
                new.bags.clear();
            }
        }
        std::mem::take(&mut self.before).into_values().for_each(|(key, old)| write(&key, &old, &nothing));
    }
}

fn write_difference<S>(
    key: &[u8],
    hash: KeyHash,
    [old, new]: [&Image<S>; 2],
    label: &mut Vec<u8>,
    out: &mut Writer<'_>,
) {
    let mut put = |bag: Option<usize>, bytes: &[u8], weight| {
        label.clear();
        pack_bytes(key, label);
        pack(&bag, label);
        out.put(hash, &[label, bytes], weight);
    };
    if old.head != new.head {
        let heads = [(&old.head, -1), (&new.head, 1)].into_iter().filter(|(head, _)| !head.is_empty());
        heads.for_each(|(head, weight)| put(None, head, weight));
    }
    let empty = Bag::default();
    for index in 0..old.bags.len().max(new.bags.len()) {
        let [old, new] = [old, new].map(|image| image.bags.get(index).unwrap_or(&empty));
        new.for_each_change_since(old, |entry, weight| put(Some(index), entry, weight));
    }
}
