//! An index for a lookup of the networks that contain an address.
//!
//! A network is stored under its prefix, so an address costs one probe for each prefix length in use.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use millrace_scalar::inet::Inet;
use millrace_scalar::row::Rows;

use super::{LEFT, RIGHT};
use crate::state::Slot;
use crate::{Changes, Weight};

pub(super) struct Networks {
    /// The left input's address and the right input's network.
    columns: [usize; 2],
    /// The number of networks of each address width and prefix length.
    lengths: BTreeMap<(u8, u8), Weight>,
}

impl Networks {
    pub fn new(columns: [usize; 2]) -> Self {
        Self { columns, lengths: BTreeMap::new() }
    }

    /// The slots of right rows. One without a network goes under its plain key, where no probe looks.
    pub fn index(&mut self, changes: &Changes, keys: &Rows, mut intern: impl FnMut(&[u8]) -> Slot) -> Vec<Slot> {
        let mut key = Vec::new();
        let networks = changes.columns()[self.columns[RIGHT]].as_binary_view().iter();
        let slot = |((network, plain), &weight): ((Option<&[u8]>, &[u8]), &Weight)| {
            let Some(network) = network.map(Inet::decode) else { return intern(plain) };
            *self.lengths.entry((network.width, network.mask_length)).or_default() += weight;
            intern(with_prefix(plain, network, &mut key))
        };
        let slots = networks.zip(keys.iter()).zip(changes.weights()).map(slot).collect();
        self.lengths.retain(|_, networks| *networks != 0);
        slots
    }

    /// Visits each key under which a left row might find a network.
    pub fn for_each_candidate(&self, changes: &Changes, keys: &Rows, mut visit: impl FnMut(usize, &[u8])) {
        let mut key = Vec::new();
        for (row, address) in changes.columns()[self.columns[LEFT]].as_binary_view().iter().enumerate() {
            let Some(address) = address.map(Inet::decode) else { continue };
            for (&(_, mask_length), _) in self.lengths.range((address.width, 0)..=(address.width, address.mask_length))
            {
                visit(row, with_prefix(keys.row(row), Inet { mask_length, ..address }, &mut key));
            }
        }
    }
}

fn with_prefix<'a>(plain: &[u8], address: Inet, key: &'a mut Vec<u8>) -> &'a [u8] {
    key.clear();
    key.extend_from_slice(plain);
    key.extend_from_slice(&[address.width, address.mask_length]);
    key.extend_from_slice(&address.network().address.to_be_bytes());
    key
}
