//! Top-N under any ranking, over input that may retract.
//!
//! Algebra: the output is a range of positions in each sorted partition; Δ is new range − old range.
//! State:   every row, since any may move up. Over append-only input, only those up to the limit.
//! Cost:    logarithmic for each changed row and each that crosses an end of the range. With a rank
//!          column, a change inside the range also walks the range from there on.

use std::ops::Range;

use hashbrown::HashMap;

use crate::operators::sorted::{Ranked, Sorter, peers, sort_key};
use crate::operators::{Operator, Output};
use crate::plan::{Ranking, TopN};
use crate::state::{Bag, Bytes, Keyed, Size, Slot, Timetable, Writer};
use crate::time::Threshold;
use crate::{Changes, Times, Weight};

pub(super) struct RetractingTopN {
    top_n: TopN,
    sorter: Sorter,
    append_only: bool,
    partitions: Keyed<[Bag; 1]>,
    pending: Vec<(Slot, Bytes, Weight)>,
    /// The best sort key that each partition has been given in this epoch.
    leaders: HashMap<Slot, Bytes>,
}

/// A partition, and the positions of it that the output has.
struct Top {
    rows: Bag,
    shown: Range<Weight>,
}

impl Top {
    fn new(rows: Bag, top_n: &TopN) -> Self {
        let clamp = |count: u64| count.min(rows.total() as u64) as Weight;
        let peers_end = |position| rows.at(position).map_or(rows.total(), |entry| peers(&rows, sort_key(entry)).end);
        let start = clamp(top_n.offset);
        let end = match top_n.limit.map(|limit| clamp(limit.saturating_add(top_n.offset))) {
            None => rows.total(),
            Some(_) if top_n.limit == Some(0) => start,
            Some(rank) => match top_n.ranking {
                Ranking::RowNumber => rank,
                Ranking::Rank => peers_end(rank - 1),
                Ranking::DenseRank => (0..rank).fold(0, |end, _| peers_end(end)),
            },
        };
        Self { rows, shown: start..end.max(start) }
    }

    fn copies_shown(&self, entry: &[u8]) -> Weight {
        let copies = self.rows.range_of(entry);
        (copies.end.min(self.shown.end) - copies.start.max(self.shown.start)).max(0)
    }

    /// Visits the shown rows from `first` on, with their ranks and weights.
    fn for_each_ranked(&self, first: &[u8], ranking: Ranking, mut visit: impl FnMut(&Bytes, i64, Weight)) {
        let first_peer = peers(&self.rows, sort_key(first)).start;
        if first_peer >= self.shown.end {
            return;
        }
        let from = if ranking == Ranking::DenseRank { 0 } else { first_peer };
        let (mut rank, mut previous_key) = (0, None);
        self.rows.for_each(from..self.shown.end, |entry, copies| {
            if previous_key.replace(sort_key(entry)) != Some(sort_key(entry)) {
                rank = if ranking == Ranking::DenseRank { rank + 1 } else { copies.start + 1 };
            }
            let copies = copies.start.max(self.shown.start).max(first_peer)..copies.end;
            match ranking {
                _ if copies.is_empty() => {}
                Ranking::RowNumber => copies.for_each(|position| visit(entry, position + 1, 1)),
                _ => visit(entry, rank, copies.end - copies.start),
            }
        });
    }
}

impl RetractingTopN {
    pub fn new(top_n: &TopN, sorter: Sorter, append_only: bool, expiry: Option<Threshold>) -> Self {
        let (pending, leaders) = Default::default();
        Self { top_n: top_n.clone(), sorter, append_only, partitions: Keyed::expiring(expiry), pending, leaders }
    }

    /// Drops the rows that an earlier one of this epoch beats, before they are encoded whole.
    fn contenders(&mut self, slots: &[Slot], changes: &Changes) -> (Vec<Slot>, Changes) {
        let keys = self.sorter.sort_keys(changes.columns(), changes.len());
        let leads = |&row: &u32| {
            let key = keys.row(row as usize);
            let leader = self.leaders.entry(slots[row as usize]).or_insert_with(|| Bytes::new(key));
            if key < &**leader {
                *leader = Bytes::new(key);
            }
            key == &**leader
        };
        let rows: Vec<u32> =
            (0..changes.len() as u32).filter(|&row| changes.weights()[row as usize] > 0).filter(leads).collect();
        (rows.iter().map(|&row| slots[row as usize]).collect(), changes.take(rows))
    }
}

/// A row's share of the output changes only if the row did, or if an end of the range moved past it.
fn unranked_difference<'a>(old: &'a Top, new: &'a Top, mut candidates: Vec<&'a Bytes>, out: &mut Vec<Ranked>) {
    for (old_end, new_end) in [(old.shown.start, new.shown.start), (old.shown.end, new.shown.end)] {
        let was = old.rows.at(old_end).map_or(new.rows.total()..new.rows.total(), |entry| new.rows.range_of(entry));
        new.rows.for_each(was.start.min(new_end)..was.end.max(new_end + 1), |entry, _| candidates.push(entry));
    }
    candidates.sort();
    candidates.dedup();
    for entry in candidates {
        let weight = new.copies_shown(entry) - old.copies_shown(entry);
        if weight != 0 {
            out.push(Ranked { entry: entry.clone(), rank: 0, weight });
        }
    }
}

fn ranked_difference(old: &Top, new: &Top, first_changed: &[u8], ranking: Ranking, out: &mut Vec<Ranked>) {
    let start = out.len();
    let mut places = HashMap::new();
    for (top, sign) in [(old, -1), (new, 1)] {
        top.for_each_ranked(first_changed, ranking, |entry, rank, weight| {
            let place = *places.entry((entry.clone(), rank)).or_insert_with(|| {
                out.push(Ranked { entry: entry.clone(), rank, weight: 0 });
                out.len() - 1
            });
            out[place].weight += sign * weight;
        });
    }
    out.extract_if(start.., |row| row.weight == 0).for_each(drop);
}

impl Operator for RetractingTopN {
    fn push(&mut self, _: usize, changes: Changes, _: &mut dyn Output) {
        let slots = self.partitions.intern_rows(&self.top_n.partition, changes.columns(), changes.len());
        let only_first = self.append_only && self.top_n.offset == 0 && self.top_n.limit == Some(1);
        let (slots, changes) = if only_first { self.contenders(&slots, &changes) } else { (slots, changes) };
        let rows = slots.into_iter().zip(self.sorter.entries(&changes)).zip(changes.weights());
        self.pending.extend(rows.map(|((slot, entry), &weight)| (slot, entry, weight)));
    }

    fn close(&mut self, output: &mut dyn Output) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable();
        self.leaders = HashMap::new();
        let mut changed = Vec::new();
        for changes in pending.chunk_by(|a, b| a.0 == b.0) {
            let (slot, first, _) = &changes[0];
            let [rows] = &mut self.partitions[*slot];
            let old = Top::new(rows.clone(), &self.top_n);
            changes.iter().for_each(|(_, entry, weight)| _ = rows.add(entry, *weight));
            let new = Top::new(rows.clone(), &self.top_n);
            if self.top_n.with_rank {
                ranked_difference(&old, &new, first, self.top_n.ranking, &mut changed);
            } else {
                unranked_difference(&old, &new, changes.iter().map(|change| &change.1).collect(), &mut changed);
            }
            if self.append_only {
                let beyond = new.shown.end..new.rows.total();
                new.rows.for_each(beyond, |entry, copies| _ = rows.add(entry, copies.start - copies.end));
            }
            if rows.is_empty() {
                self.partitions.remove(*slot);
            }
        }
        self.sorter.emit(&changed, self.top_n.with_rank, output);
    }

    fn advance(&mut self, times: &Times, _: &mut dyn Output) -> Option<i64> {
        self.partitions.expire(times)
    }

    fn emits_on_close(&self) -> bool {
        true
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        self.partitions.save(out);
    }

    fn load(&mut self, record: &[u8], weight: Weight) {
        self.partitions.load(record, weight);
    }

    fn can_spill(&self) -> bool {
        true
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        self.partitions.list_timers(out);
    }

    fn state_size(&self) -> Size {
        self.partitions.size(|[rows]| rows.size())
    }
}
