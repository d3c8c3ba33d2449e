//! What one window has shown, and what it still has to.

use crate::Weight;
use crate::state::{Bag, Bytes, Image, Part, Size, Value, pack, unpack};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pane {
    Early,
    OnTime,
    Late,
}

impl Pane {
    const ALL: [Self; 3] = [Self::Early, Self::OnTime, Self::Late];

    pub fn name(self) -> &'static str {
        match self {
            Self::Early => "early",
            Self::OnTime => "on_time",
            Self::Late => "late",
        }
    }
}

/// A row, its pane and a weight.
pub(super) type Labelled = (Bytes, Pane, Weight);

#[derive(Default)]
pub(super) struct Window {
    /// The least start and the greatest end of its rows. For windows that do not merge, both are the
    /// value of the gate's column.
    pub start: i64,
    pub end: i64,
    /// Changes not yet reported.
    pending: Bag,
    /// The rows shown under each pane. Where there is only one pane, they need not be remembered.
    shown: [Bag; 3],
    /// The clock reading at which the pending changes are due.
    pub timer: Option<i64>,
    /// Whether it will have an on-time pane.
    pub is_open: bool,
    /// The end for which it has timers to close and to expire.
    pub watched_end: Option<i64>,
}

impl Window {
    pub fn spanning(start: i64, end: i64) -> Self {
        Self { start, end, ..Self::default() }
    }

    pub fn add(&mut self, row: &[u8], weight: Weight) {
        self.pending.add(&Bytes::new(row), weight);
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.shown.iter().all(Bag::is_empty)
    }

    pub fn merge(&mut self, other: Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.timer = self.timer.into_iter().chain(other.timer).min();
        self.is_open |= other.is_open;
        let bags = [&mut self.pending].into_iter().chain(&mut self.shown);
        for (own, other) in bags.zip([&other.pending].into_iter().chain(&other.shown)) {
            other.for_each_entry(|entry| _ = own.add(&entry.bytes, entry.weight));
        }
    }

    /// Reports the pending changes of a window whose panes are all early.
    pub fn flush(&mut self, out: &mut Vec<Labelled>) {
        self.timer = None;
        std::mem::take(&mut self.pending)
            .for_each_entry(|entry| out.push((entry.bytes.clone(), Pane::Early, entry.weight)));
    }

    /// Reports the pending changes. The on-time pane has every row, changed or not.
    pub fn fire(&mut self, pane: Pane, out: &mut Vec<Labelled>) {
        self.timer = None;
        if pane == Pane::OnTime {
            self.is_open = false;
            for earlier in [Pane::Early, Pane::Late] {
                std::mem::take(&mut self.shown[earlier as usize]).for_each_entry(|entry| {
                    out.push((entry.bytes.clone(), earlier, -entry.weight));
                    self.pending.add(&entry.bytes, entry.weight);
                });
            }
        }
        self.retract(out);
        std::mem::take(&mut self.pending).for_each_entry(|entry| {
            self.shown[pane as usize].add(&entry.bytes, entry.weight);
            out.push((entry.bytes.clone(), pane, entry.weight));
        });
    }

    /// Reports only the pending retractions, each under the pane that showed its row.
    pub fn retract(&mut self, out: &mut Vec<Labelled>) {
        if self.shown.iter().all(Bag::is_empty) {
            return;
        }
        self.pending.clone().for_each_entry(|entry| {
            let mut owed = -entry.weight;
            for pane in Pane::ALL.into_iter().rev() {
                let copies = self.shown[pane as usize].range_of(&entry.bytes);
                let taken = owed.min(copies.end - copies.start);
                if taken > 0 {
                    owed -= taken;
                    self.shown[pane as usize].add(&entry.bytes, -taken);
                    self.pending.add(&entry.bytes, taken);
                    out.push((entry.bytes.clone(), pane, -taken));
                }
            }
        });
    }

    pub fn size(&self) -> Size {
        self.pending.size() + self.shown.iter().map(Bag::size).sum() + Size { rows: 0, bytes: size_of::<Self>() }
    }
}

/// The pending changes, and the rows of each pane.
const BAGS: usize = 1 + Pane::ALL.len();

impl Value for Vec<Window> {
    type Summary = ();

    fn save(&self, image: &mut Image) {
        for window in self {
            pack(&(window.start, window.end, window.timer, window.is_open), &mut image.head);
            image.bags.extend([&window.pending].into_iter().chain(&window.shown).cloned());
        }
    }

    fn load(&mut self, part: Part<'_>) {
        fn nth(windows: &mut Vec<Window>, index: usize) -> &mut Window {
            windows.resize_with(windows.len().max(index + 1), Window::default);
            &mut windows[index]
        }
        match part {
            Part::Head(mut head) => {
                let mut index = 0;
                while !head.is_empty() {
                    let window = nth(self, index);
                    (window.start, window.end, window.timer, window.is_open) = unpack(&mut head);
                    index += 1;
                }
            }
            Part::Entry { bag, bytes, weight } => {
                let window = nth(self, bag / BAGS);
                (bag % BAGS)
                    .checked_sub(1)
                    .map_or(&mut window.pending, |pane| &mut window.shown[pane])
                    .add(&bytes, weight);
            }
        }
    }
}
