//! Distinct values that are never retracted, so that a bit for each call says all there is to know.
//!
//! Each group has a set of its own, which holds no copy of its key and expires as a whole.

use arrow::array::Array;
use hashbrown::DefaultHashBuilder;
use millrace_scalar::row::Rows;

use super::set::{Code, INLINE_BYTES, Marks, Set};
use super::{Grouped, Values};
use crate::state::{
    Deadlines, Extent, KeyHash, Keyed, Plain, Records, Size, Slot, Timetable, WARM_LOOKUPS, Writer, pack, pack_bytes,
    unpack, warm,
};
use crate::time::{Threshold, time_values};
use crate::{Times, Weight};

/// The number of sets that hold a long value.
type Holders = u32;

impl Plain for Holders {}

pub(super) struct FirstSeen {
    /// Not the aggregate's table: a value may be read back from disk without its group.
    groups: Keyed<()>,
    sets: Vec<(Set, Saved)>,
    expiry: Option<Deadlines>,
    /// For each slot of the aggregate, the slot in `groups`, once a row has shown it.
    known: Vec<Option<Slot>>,
    dictionary: Keyed<Holders>,
    hasher: DefaultHashBuilder,
    /// The retractions of the saved values that have expired.
    expired: Records,
}

/// How much of a set is as it was last saved.
#[derive(Clone, Copy, Default, PartialEq)]
enum Saved {
    #[default]
    Nothing,
    Part,
    All,
}

/// Writes one group's records: its key, its deadline, and then a value's marks and bytes.
struct GroupWriter<'a> {
    hash: KeyHash,
    label: Vec<u8>,
    dictionary: &'a Keyed<Holders>,
}

impl<'a> GroupWriter<'a> {
    fn new(key: &[u8], deadline: Option<i64>, dictionary: &'a Keyed<Holders>) -> Self {
        let mut label = Vec::with_capacity(key.len() + 16);
        pack_bytes(key, &mut label);
        pack(&deadline, &mut label);
        Self { hash: KeyHash::of(key), label, dictionary }
    }

    fn put(&self, code: &Code, marks: Marks, weight: Weight, out: &mut Writer<'_>) {
        if marks != 0 && out.is_writing() {
            let value = value_of(code, self.dictionary);
            out.put(self.hash.part(value), &[&self.label, &marks.to_le_bytes(), value], weight);
        }
    }
}

fn value_of<'a>(code: &'a Code, dictionary: &'a Keyed<Holders>) -> &'a [u8] {
    code.slot().map_or_else(|| code.bytes(), |slot| dictionary.key(slot))
}

impl FirstSeen {
    pub fn new(expiry: Option<Threshold>) -> Self {
        let (groups, sets, known, dictionary, hasher, expired) = Default::default();
        Self { groups, sets, expiry: expiry.map(Deadlines::new), known, dictionary, hasher, expired }
    }

    fn intern_group(&mut self, key: &[u8], deadline: Option<i64>) -> Slot {
        let group = self.groups.intern(key);
        self.sets.resize_with(self.groups.slot_bound(), Default::default);
        self.expiry.iter_mut().for_each(|expiry| expiry.extend_one(group, deadline));
        group
    }

    /// A group's time is a part of its key, so its first row gives the deadline.
    fn groups_of(&mut self, Grouped { columns, keys, slots }: Grouped<'_>) -> Vec<Slot> {
        let times = self.expiry.as_ref().map(|expiry| time_values(&columns[expiry.column()]));
        let bound = slots.iter().max().map_or(0, |&slot| slot as usize + 1);
        self.known.resize(self.known.len().max(bound), None);
        let group_of = |(row, &slot): (usize, &Slot)| {
            self.known[slot as usize].unwrap_or_else(|| {
                let deadline = times.as_ref().filter(|times| times.is_valid(row)).map(|times| times.value(row));
                let group = self.intern_group(keys.row(row), deadline);
                *self.known[slot as usize].insert(group)
            })
        };
        slots.iter().enumerate().map(group_of).collect()
    }

    /// A long value enters the dictionary only if it is marked, and so is about to enter a set.
    fn codes_of(&mut self, args: &Rows, marks: &[Marks]) -> Vec<Code> {
        let mut codes: Vec<Code> = args.iter().map(|value| Code::inline(value).unwrap_or_default()).collect();
        let is_long = |&row: &usize| args.row(row).len() > INLINE_BYTES && marks[row] != 0;
        let long: Vec<usize> = (0..args.len()).filter(is_long).collect();
        let slots = self.dictionary.intern_each(long.len(), |nth| args.row(long[nth]));
        long.into_iter().zip(slots).for_each(|(row, slot)| codes[row] = Code::long(slot));
        codes
    }

    /// Returns the marks that are new.
    #[inline]
    fn mark(&mut self, group: Slot, code: Code, hash: u32, marks: Marks) -> Marks {
        let (set, saved) = &mut self.sets[group as usize];
        let earlier = set.mark(code, hash, marks, &self.hasher);
        if *saved == Saved::All && marks & !earlier != 0 {
            *saved = Saved::Part;
        }
        if let Some(slot) = code.slot().filter(|_| earlier == 0) {
            self.dictionary[slot] += 1;
        }
        marks & !earlier
    }

    fn deadline(&self, group: Slot) -> Option<i64> {
        self.expiry.as_ref()?.get(group)
    }
}

impl Values for FirstSeen {
    fn keep_first_and_last(&mut self, rows: Grouped<'_>, args: &Rows, weights: &[&[Weight]]) -> Vec<Vec<Weight>> {
        let mut marks: Vec<Marks> = vec![0; args.len()];
        for (call, &weights) in weights.iter().enumerate() {
            marks.iter_mut().zip(weights).for_each(|(marks, &weight)| *marks |= Marks::from(weight != 0) << call);
        }
        let (groups, codes) = (self.groups_of(rows), self.codes_of(args, &marks));
        let hashes: Vec<u32> = codes.iter().map(|code| code.hash(&self.hasher)).collect();
        for start in (0..args.len()).step_by(WARM_LOOKUPS) {
            let portion = start..args.len().min(start + WARM_LOOKUPS);
            warm(portion.clone().map(|row| self.sets[groups[row] as usize].0.touch(hashes[row])));
            for row in portion {
                if marks[row] != 0 {
                    marks[row] = self.mark(groups[row], codes[row], hashes[row], marks[row]);
                }
            }
        }
        (0..weights.len()).map(|call| marks.iter().map(|marks| Weight::from(marks >> call & 1)).collect()).collect()
    }

    fn forget_slot(&mut self, slot: Slot) {
        self.known.get_mut(slot as usize).map(Option::take);
    }

    fn expire(&mut self, times: &Times) {
        let due = self.expiry.as_mut().map_or_else(Vec::new, |expiry| expiry.take_due(times));
        let mut long = Vec::new();
        for &group in &due {
            let (set, saved) = std::mem::take(&mut self.sets[group as usize]);
            if saved != Saved::Nothing {
                let writer = GroupWriter::new(self.groups.key(group), self.deadline(group), &self.dictionary);
                let out = &mut Writer::new(Some(&mut self.expired), Extent::Changes);
                set.iter().for_each(|member| writer.put(&member.code, member.saved, -1, out));
            }
            if self.dictionary.len() > 0 {
                long.extend(set.iter().filter_map(|member| member.code.slot()));
            }
            self.expiry.iter_mut().for_each(|expiry| expiry.cancel(group));
        }
        long.iter().for_each(|&slot| self.dictionary[slot] -= 1);
        self.dictionary.remove_if(long, |&holders| holders == 0);
        self.groups.remove_all(&due);
    }

    fn save(&mut self, out: &mut Writer<'_>) {
        out.put_all(&std::mem::take(&mut self.expired));
        let is_whole = out.extent == Extent::Whole;
        for group in self.groups.slots() {
            if std::mem::replace(&mut self.sets[group as usize].1, Saved::All) == Saved::All && !is_whole {
                continue;
            }
            let writer = GroupWriter::new(self.groups.key(group), self.deadline(group), &self.dictionary);
            for member in self.sets[group as usize].0.iter_mut() {
                let saved = if is_whole { 0 } else { member.saved };
                if saved != member.marks {
                    writer.put(&member.code, saved, -1, out);
                    writer.put(&member.code, member.marks, 1, out);
                    member.saved = member.marks;
                }
            }
        }
    }

    fn load(&mut self, mut record: &[u8], _: Weight) {
        let (key, deadline, marks): (&[u8], Option<i64>, [u8; size_of::<Marks>()]) = unpack(&mut record);
        let group = self.intern_group(key, deadline);
        let code = Code::inline(record).unwrap_or_else(|| Code::long(self.dictionary.intern(record)));
        self.mark(group, code, code.hash(&self.hasher), Marks::from_le_bytes(marks));
    }

    fn list_timers(&self, out: &mut Timetable<'_>) {
        let Some(expiry) = &self.expiry else { return };
        let timers = self.groups.slots().filter_map(|group| {
            let (deadline, hash) = (expiry.get(group)?, self.groups.key_hash(group));
            let members = self.sets[group as usize].0.iter();
            Some(members.map(move |member| (deadline, hash.part(value_of(&member.code, &self.dictionary)))))
        });
        out.add(expiry.threshold(), timers.flatten());
    }

    fn size(&self) -> Size {
        let sets = self.sets.iter().map(|(set, _)| Size { rows: set.len(), bytes: set.bytes() });
        let tables = self.groups.size(|_| Size::default()) + self.dictionary.size(|_| Size::default());
        let vectors = Size::of_vec(&self.sets) + Size::of_vec(&self.known);
        let expired = Size { rows: 0, bytes: self.expired.memory_bytes() };
        sets.chain(self.expiry.iter().map(Deadlines::size)).sum::<Size>() + tables + vectors + expired
    }
}
