//! The cells of `approx_count_distinct` over input that never retracts, where none needs a count of its values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int32Type;
use millrace_scalar::SqlError;
use millrace_scalar::aggregate::Cells;

use super::accumulator::{Accumulator, Update};
use crate::state::{Image, Size, Slot, pack, unpack};

pub(super) struct Sketch {
    arg: usize,
    groups: Vec<Cells>,
    heap_bytes: usize,
}

impl Sketch {
    pub fn new(arg: usize) -> Self {
        Self { arg, groups: Vec::new(), heap_bytes: 0 }
    }

    #[inline]
    fn change(&mut self, slot: usize, change: impl FnOnce(&mut Cells)) {
        let cells = &mut self.groups[slot];
        self.heap_bytes -= cells.heap_bytes();
        change(cells);
        self.heap_bytes += cells.heap_bytes();
    }
}

impl Accumulator for Sketch {
    fn grow(&mut self, slots: usize) {
        self.groups.resize_with(slots, Cells::default);
    }

    fn update(&mut self, update: Update<'_>) {
        let values = update.columns[self.arg].as_primitive::<Int32Type>().values();
        update.for_each_present(self.arg, |row, slot, _| self.change(slot, |cells| cells.insert(values[row])));
    }

    fn evaluate(&self, slots: &[Slot], _: &mut [Option<SqlError>]) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(slots.iter().map(|&slot| self.groups[slot as usize].count())))
    }

    fn clear(&mut self, slot: Slot) {
        self.change(slot as usize, |cells| *cells = Cells::default());
    }

    fn save(&self, slot: Slot, image: &mut Image) {
        pack(&self.groups[slot as usize], &mut image.head);
    }

    fn load(&mut self, slot: Slot, head: &mut &[u8]) {
        self.change(slot as usize, |cells| *cells = unpack(head));
    }

    fn size(&self) -> Size {
        Size::of_vec(&self.groups) + Size { rows: 0, bytes: self.heap_bytes }
    }

    fn handles_distinct(&self) -> bool {
        true
    }
}
