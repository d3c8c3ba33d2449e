//! A sorted multiset of encoded rows that can be read by position.
//!
//! It is a B+ tree whose branches count the weight below them. Nodes are copied on write, so a clone
//! costs nothing and lets an operator compare an epoch's end with its start. A node can also cache a
//! summary `S` of its entries, which makes an aggregate over any range of positions logarithmic.
//!
//! Weights may be negative while an epoch is open. Positions mean something only when none is.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use super::{Bytes, Size};
use crate::Weight;

const FAN_OUT: usize = if cfg!(test) { 4 } else { 32 };

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub bytes: Bytes,
    pub weight: Weight,
}

pub(crate) struct Bag<S = ()> {
    root: Option<Rc<Node<S>>>,
    total: Weight,
}

/// In a branch, each entry stands for one child: its least bytes and its total weight.
struct Node<S> {
    entries: Vec<Entry>,
    children: Vec<Rc<Node<S>>>,
    summary: OnceCell<S>,
}

/// Reads a range of a bag, a few entries and whole nodes at a time.
pub(crate) trait Summariser {
    type Summary;

    fn summarise(&self, entries: &[Entry]) -> Self::Summary;
    fn merge(&self, into: &mut Self::Summary, later: &Self::Summary);
}

impl<S> Default for Bag<S> {
    fn default() -> Self {
        Self { root: None, total: 0 }
    }
}

impl<S> Clone for Bag<S> {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), total: self.total }
    }
}

impl<S> Bag<S> {
    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub fn total(&self) -> Weight {
        self.total
    }

    /// Adds to the weight of `bytes`, and returns the weight that they had.
    pub fn add(&mut self, bytes: &Bytes, weight: Weight) -> Weight {
        self.total += weight;
        let root = self.root.get_or_insert_with(|| Node::new(Vec::with_capacity(1), Vec::new()));
        let before = Rc::make_mut(root).add(bytes, weight);
        if root.entries.len() > FAN_OUT {
            let upper = Rc::make_mut(root).split();
            *root = Node::new(vec![root.as_entry(), upper.as_entry()], vec![root.clone(), upper]);
        } else if root.entries.is_empty() {
            self.root = None;
        } else if let [only] = &root.children[..] {
            *root = only.clone();
        }
        before
    }

    /// The weight of the leading entries for which `is_before` holds.
    pub fn position(&self, is_before: impl Fn(&[u8]) -> bool) -> Weight {
        let (mut position, mut next) = (0, self.root.as_deref());
        while let Some(node) = next {
            let before = node.entries.partition_point(|entry| is_before(&entry.bytes));
            let whole = if node.is_leaf() { before } else { before.saturating_sub(1) };
            position += total_weight(&node.entries[..whole]);
            next = node.children.get(whole).filter(|_| before > 0).map(Rc::as_ref);
        }
        position
    }

    /// The positions that the copies of `bytes` take, or an empty range where they would go.
    pub fn range_of(&self, bytes: &[u8]) -> Range<Weight> {
        self.position(|other| other < bytes)..self.position(|other| other <= bytes)
    }

    /// The bytes at a position, counting every copy.
    pub fn at(&self, position: Weight) -> Option<&Bytes> {
        let (mut node, mut position) = (self.root.as_deref().filter(|_| position >= 0)?, position);
        loop {
            let (index, start) = node.locate(position)?;
            match node.children.get(index) {
                Some(child) => (node, position) = (child, position - start),
                None => return Some(&node.entries[index].bytes),
            }
        }
    }

    /// Visits the entries in a range of positions, each with the part of the range that it takes.
    pub fn for_each<'a>(&'a self, range: Range<Weight>, mut visit: impl FnMut(&'a Bytes, Range<Weight>)) {
        if let Some(root) = self.root.as_ref().filter(|_| !range.is_empty()) {
            root.for_each(0, &range, &mut visit);
        }
    }

    /// Visits every entry, whatever the sign of its weight.
    pub fn for_each_entry<'a>(&'a self, mut visit: impl FnMut(&'a Entry)) {
        let mut unvisited = Vec::from_iter(self.root.as_deref());
        while let Some(node) = unvisited.pop() {
            if node.is_leaf() {
                node.entries.iter().for_each(&mut visit);
            }
            unvisited.extend(node.children.iter().rev().map(Rc::as_ref));
        }
    }

    /// Visits the entries whose weights differ from those in `old`, skipping the nodes that they share.
    pub fn for_each_change_since(&self, old: &Self, mut visit: impl FnMut(&Bytes, Weight)) {
        let [mut olds, mut news] = [old, self].map(|bag| Vec::from_iter(bag.root.as_deref().map(Unvisited::Node)));
        loop {
            let order = match (olds.last(), news.last()) {
                (None, None) => return,
                (Some(Unvisited::Node(old)), Some(Unvisited::Node(new))) if std::ptr::eq(*old, *new) => {
                    olds.pop();
                    news.pop();
                    continue;
                }
                (Some(old), Some(new)) => old.rank().cmp(&new.rank()),
                (old, new) => new.is_some().cmp(&old.is_some()),
            };
            let old = order.is_le().then(|| Unvisited::step(&mut olds)).flatten();
            let new = order.is_ge().then(|| Unvisited::step(&mut news)).flatten();
            let weight = new.map_or(0, |new| new.weight) - old.map_or(0, |old| old.weight);
            if let Some(entry) = old.or(new).filter(|_| weight != 0) {
                visit(&entry.bytes, weight);
            }
        }
    }

    /// The least entry, whatever the sign of its weight.
    pub fn first(&self) -> Option<&Entry> {
        std::iter::successors(self.root.as_ref(), |node| node.children.first()).last()?.entries.first()
    }

    /// Removes the leading entries for which `is_before` holds.
    pub fn take_leading(&mut self, is_before: impl Fn(&[u8]) -> bool) -> Vec<Entry> {
        let mut taken = Vec::new();
        while let Some(entry) = self.first().filter(|entry| is_before(&entry.bytes)).cloned() {
            self.add(&entry.bytes, -entry.weight);
            taken.push(entry);
        }
        taken
    }

    /// The summary of a range of positions. One bag must always be read by the same summariser.
    pub fn summary(&self, range: Range<Weight>, summariser: &impl Summariser<Summary = S>) -> S {
        let mut summary = summariser.summarise(&[]);
        if let Some(root) = self.root.as_ref().filter(|_| !range.is_empty()) {
            root.summarise_into(0, &range, summariser, &mut summary);
        }
        summary
    }

    /// Visits the leading entries for which `is_before` holds, but for the nodes whose summary is not `wanted`.
    pub fn search(
        &self,
        is_before: impl Fn(&[u8]) -> bool,
        summariser: &impl Summariser<Summary = S>,
        wanted: impl Fn(&S) -> bool,
        mut visit: impl FnMut(&[u8]),
    ) {
        let mut unvisited = Vec::from_iter(self.root.as_deref());
        while let Some(node) = unvisited.pop() {
            let before = node.entries.partition_point(|entry| is_before(&entry.bytes));
            if node.is_leaf() {
                node.entries[..before].iter().for_each(|entry| visit(&entry.bytes));
            }
            unvisited.extend(
                node.children.iter().take(before).map(Rc::as_ref).filter(|child| wanted(child.whole(summariser))),
            );
        }
    }

    pub fn size(&self) -> Size {
        self.root.as_ref().map_or_else(Size::default, |root| root.size())
    }
}

/// The rest of a bag is a stack of these, with the least on top.
enum Unvisited<'a, S> {
    Node(&'a Node<S>),
    Entry(&'a Entry),
}

impl<'a, S> Unvisited<'a, S> {
    /// Of two that start alike, the taller comes first, since it may hold the other.
    fn rank(&self) -> (&Bytes, Reverse<usize>) {
        match *self {
            Self::Entry(entry) => (&entry.bytes, Reverse(0)),
            Self::Node(node) => {
                let height = std::iter::successors(Some(node), |node| node.children.first().map(Rc::as_ref)).count();
                (&node.entries[0].bytes, Reverse(height))
            }
        }
    }

    /// Takes the entry on top, or opens the node there.
    fn step(stack: &mut Vec<Self>) -> Option<&'a Entry> {
        match stack.pop()? {
            Self::Entry(entry) => return Some(entry),
            Self::Node(node) if node.is_leaf() => stack.extend(node.entries.iter().rev().map(Self::Entry)),
            Self::Node(node) => stack.extend(node.children.iter().rev().map(|child| Self::Node(child))),
        }
        None
    }
}

fn total_weight(entries: &[Entry]) -> Weight {
    entries.iter().map(|entry| entry.weight).sum()
}

/// A copy is about to change, so it starts without a summary.
impl<S> Clone for Node<S> {
    fn clone(&self) -> Self {
        Self { entries: self.entries.clone(), children: self.children.clone(), summary: OnceCell::new() }
    }
}

impl<S> Node<S> {
    fn new(entries: Vec<Entry>, children: Vec<Rc<Self>>) -> Rc<Self> {
        Rc::new(Self { entries, children, summary: OnceCell::new() })
    }

    fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    fn as_entry(&self) -> Entry {
        Entry { bytes: self.entries[0].bytes.clone(), weight: total_weight(&self.entries) }
    }

    /// May leave this node empty or one entry too large, for its parent to mend.
    fn add(&mut self, bytes: &Bytes, weight: Weight) -> Weight {
        self.summary.take();
        let found = self.entries.binary_search_by(|entry| entry.bytes.cmp(bytes));
        if !self.is_leaf() {
            let index = found.unwrap_or_else(|after| after.saturating_sub(1));
            let before = Rc::make_mut(&mut self.children[index]).add(bytes, weight);
            self.entries[index].weight += weight;
            self.mend(index);
            return before;
        }
        let index = found.unwrap_or_else(|index| {
            self.entries.insert(index, Entry { bytes: bytes.clone(), weight: 0 });
            index
        });
        let before = self.entries[index].weight;
        self.entries[index].weight += weight;
        if before + weight == 0 {
            self.entries.remove(index);
        }
        before
    }

    /// Drops a child that is empty, splits one that is too large, and joins a small one to its neighbour.
    fn mend(&mut self, index: usize) {
        let len_of = |index: usize| self.children.get(index).map_or(FAN_OUT, |child| child.entries.len());
        let len = len_of(index);
        if len == 0 {
            self.entries.remove(index);
            self.children.remove(index);
        } else if len > FAN_OUT {
            let upper = Rc::make_mut(&mut self.children[index]).split();
            self.entries[index] = self.children[index].as_entry();
            self.entries.insert(index + 1, upper.as_entry());
            self.children.insert(index + 1, upper);
        } else if len + len_of(index + 1) <= FAN_OUT / 2 {
            self.entries.remove(index + 1);
            let upper = Rc::unwrap_or_clone(self.children.remove(index + 1));
            let lower = Rc::make_mut(&mut self.children[index]);
            lower.entries.extend(upper.entries);
            lower.children.extend(upper.children);
            self.entries[index] = lower.as_entry();
        } else {
            self.entries[index].bytes = self.children[index].entries[0].bytes.clone();
        }
    }

    fn split(&mut self) -> Rc<Self> {
        let half = self.entries.len() / 2;
        let upper = Self::new(self.entries.split_off(half), self.children.split_off(half.min(self.children.len())));
        self.entries.shrink_to_fit();
        upper
    }

    /// The entry that holds a position, and where it starts.
    fn locate(&self, position: Weight) -> Option<(usize, Weight)> {
        self.spans(0).find(|(_, span)| position < span.end).map(|(index, span)| (index, span.start))
    }

    fn spans(&self, start: Weight) -> impl Iterator<Item = (usize, Range<Weight>)> {
        self.entries.iter().enumerate().scan(start, |next, (index, entry)| {
            *next += entry.weight;
            Some((index, *next - entry.weight..*next))
        })
    }

    /// The entries that reach into `range`, with their whole spans.
    fn overlapping(&self, start: Weight, range: &Range<Weight>) -> impl Iterator<Item = (usize, Range<Weight>)> {
        self.spans(start).skip_while(|(_, span)| span.end <= range.start).take_while(|(_, span)| span.start < range.end)
    }

    fn for_each<'a>(&'a self, start: Weight, range: &Range<Weight>, visit: &mut impl FnMut(&'a Bytes, Range<Weight>)) {
        for (index, span) in self.overlapping(start, range) {
            match self.children.get(index) {
                Some(child) => child.for_each(span.start, range, visit),
                None => visit(&self.entries[index].bytes, span.start.max(range.start)..span.end.min(range.end)),
            }
        }
    }

    fn whole(&self, by: &impl Summariser<Summary = S>) -> &S {
        self.summary.get_or_init(|| {
            let mut summary = by.summarise(if self.is_leaf() { &self.entries } else { &[] });
            self.children.iter().for_each(|child| by.merge(&mut summary, child.whole(by)));
            summary
        })
    }

    fn summarise_into(&self, start: Weight, range: &Range<Weight>, by: &impl Summariser<Summary = S>, into: &mut S) {
        if self.is_leaf() {
            let mut entries = Vec::new();
            self.for_each(start, range, &mut |bytes, span| {
                entries.push(Entry { bytes: bytes.clone(), weight: span.end - span.start });
            });
            return by.merge(into, &by.summarise(&entries));
        }
        for (index, span) in self.overlapping(start, range) {
            let child = &self.children[index];
            if range.start <= span.start && span.end <= range.end {
                by.merge(into, child.whole(by));
            } else {
                child.summarise_into(span.start, range, by, into);
            }
        }
    }

    fn size(&self) -> Size {
        let own =
            Size::of_vec(&self.entries) + Size::of_vec(&self.children) + Size { rows: 0, bytes: size_of::<Self>() };
        let row = |entry: &Entry| Size { rows: 1, bytes: entry.bytes.heap_bytes() };
        if self.is_leaf() {
            own + self.entries.iter().map(row).sum()
        } else {
            own + self.children.iter().map(|child| child.size()).sum()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    struct Concatenate;

    impl Summariser for Concatenate {
        type Summary = Vec<u8>;

        fn summarise(&self, entries: &[Entry]) -> Vec<u8> {
            entries.iter().flat_map(|entry| entry.bytes.repeat(entry.weight as usize)).collect()
        }

        fn merge(&self, into: &mut Vec<u8>, later: &Vec<u8>) {
            into.extend(later);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(32))]
        #[test]
        fn a_bag_and_its_clones_read_like_sorted_lists(steps in prop::collection::vec((0..60u8, 0..5u8), 0..300)) {
            let (mut bag, mut list) = (Bag::default(), Vec::new());
            for (value, action) in steps {
                let (old_bag, old_list) = (bag.clone(), list.clone());
                let copies = list.iter().filter(|&&other| other == value).count() as Weight;
                let weight = if action < 2 { 1 } else { -copies };
                prop_assert_eq!(bag.add(&Bytes::new(&[value]), weight), copies);
                if action < 2 { list.push(value) } else { list.retain(|&other| other != value) }
                list.sort_unstable();

                let (start, end) = (list.partition_point(|&other| other < value), list.len());
                prop_assert_eq!(bag.range_of(&[value]), start as Weight..start as Weight + copies + weight);
                prop_assert_eq!(bag.at(start as Weight).map(|bytes| bytes[0]), list.get(start).copied());
                prop_assert_eq!(bag.summary(start as Weight / 2..end as Weight, &Concatenate), &list[start / 2..]);
                let mut changes = Vec::new();
                bag.for_each_change_since(&old_bag, |bytes, weight| changes.push((bytes[0], weight)));
                prop_assert_eq!(changes, Vec::from_iter((weight != 0).then_some((value, weight))));
                prop_assert_eq!(old_bag.summary(0..old_bag.total(), &Concatenate), old_list);
            }
        }
    }
}
