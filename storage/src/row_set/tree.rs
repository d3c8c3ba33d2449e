//! An immutable B+ tree of byte strings with weights.
//!
//! Algebra: `apply` adds weights; an entry whose weight reaches zero leaves.
//! State:   leaves of a few kilobytes, each packed into one buffer, shared between versions.
//! Cost:    a sorted batch copies each leaf that it touches once, and the branches above them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use millrace_incremental::Weight;
use millrace_incremental::spill::{Entry, compare};

const LEAF_BYTES: usize = 4096;
const BRANCH_CHILDREN: usize = 32;
/// Up to this many, searching a leaf for each change is faster than merging.
const FEW_CHANGES: usize = 16;

#[derive(Clone, Default)]
pub struct Tree(Option<Arc<Node>>);

/// Never empty. All leaves are at one depth.
enum Node {
    Leaf(Leaf),
    Branch { first: Arc<Node>, children: Vec<Arc<Node>> },
}

struct Leaf {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
}

struct Slot {
    start: u32,
    key_len: u32,
    weight: Weight,
}

impl Leaf {
    fn with_room(bytes: usize, entries: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), slots: Vec::with_capacity(entries) }
    }

    fn push(&mut self, entry: Entry) {
        self.slots.push(Slot { start: self.bytes.len() as u32, key_len: entry.key_len, weight: entry.weight });
        self.bytes.extend_from_slice(entry.bytes);
    }

    fn push_range(&mut self, from: &Self, range: Range<usize>) {
        let (start, end) = (from.start(range.start), from.start(range.end));
        let shift = (self.bytes.len() as u32).wrapping_sub(start as u32);
        self.slots.extend(from.slots[range].iter().map(|slot| Slot { start: slot.start.wrapping_add(shift), ..*slot }));
        self.bytes.extend_from_slice(&from.bytes[start..end]);
    }

    /// Applies a few changes, and copies what lies between them whole.
    fn patched(&self, changes: &[Entry]) -> Self {
        let mut patched = Self::with_room(self.bytes.len() + total_bytes(changes), self.slots.len() + changes.len());
        let mut copied = 0;
        for &(mut change) in changes {
            let position = self.seek(change.bytes);
            patched.push_range(self, copied..position);
            copied = position;
            if position < self.slots.len() && self.entry(position).bytes == change.bytes {
                change.weight += self.slots[position].weight;
                copied += 1;
            }
            if change.weight != 0 {
                patched.push(change);
            }
        }
        patched.push_range(self, copied..self.slots.len());
        patched
    }

    fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.slots[..])
    }

    fn start(&self, index: usize) -> usize {
        self.slots.get(index).map_or(self.bytes.len(), |slot| slot.start as usize)
    }

    #[inline]
    fn entry(&self, index: usize) -> Entry<'_> {
        let Slot { start, key_len, weight } = self.slots[index];
        Entry { bytes: &self.bytes[start as usize..self.start(index + 1)], key_len, weight }
    }

    fn all(&self) -> impl Iterator<Item = Entry<'_>> {
        (0..self.slots.len()).map(|index| self.entry(index))
    }

    /// The position of the first entry that is not below `bytes`.
    fn seek(&self, bytes: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.slots.len());
        while low < high {
            let middle = low.midpoint(high);
            if compare(self.entry(middle).bytes, bytes).is_lt() { low = middle + 1 } else { high = middle }
        }
        low
    }
}

impl Node {
    fn leaf(entries: &[Entry]) -> Arc<Self> {
        let mut leaf = Leaf::with_room(total_bytes(entries), entries.len());
        entries.iter().for_each(|&entry| leaf.push(entry));
        Arc::new(Self::Leaf(leaf))
    }

    fn branch(children: Vec<Arc<Self>>) -> Arc<Self> {
        let first = match &*children[0] {
            Self::Leaf(_) => children[0].clone(),
            Self::Branch { first, .. } => first.clone(),
        };
        Arc::new(Self::Branch { first, children })
    }

    fn children(&self) -> &[Arc<Self>] {
        if let Self::Branch { children, .. } = self { children } else { &[] }
    }

    fn as_leaf(&self) -> Option<&Leaf> {
        if let Self::Leaf(leaf) = self { Some(leaf) } else { None }
    }

    fn height(&self) -> usize {
        self.children().first().map_or(0, |child| child.height() + 1)
    }

    fn memory_bytes(&self) -> usize {
        let own = self.as_leaf().map_or(0, |leaf| leaf.bytes.capacity() + leaf.slots.capacity() * size_of::<Slot>());
        own + size_of::<Self>() + self.children().iter().map(|child| child.memory_bytes()).sum::<usize>()
    }

    fn least(&self) -> &[u8] {
        match self {
            Self::Leaf(leaf) => leaf.entry(0).bytes,
            Self::Branch { first, .. } => first.least(),
        }
    }

    fn greatest(&self) -> &[u8] {
        match self {
            Self::Leaf(leaf) => leaf.entry(leaf.slots.len() - 1).bytes,
            Self::Branch { children, .. } => children[children.len() - 1].greatest(),
        }
    }

    fn list_leaves(self: &Arc<Self>, out: &mut Vec<Arc<Self>>) {
        out.extend(self.as_leaf().map(|_| self.clone()));
        self.children().iter().for_each(|child| child.list_leaves(out));
    }

    /// The nodes that replace this one when some leaves follow it.
    fn followed_by(self: &Arc<Self>, leaves: Vec<Arc<Self>>) -> Vec<Arc<Self>> {
        let Some((last, rest)) = self.children().split_last() else { return [vec![self.clone()], leaves].concat() };
        let mut branches = Vec::new();
        pack_branches([rest.to_vec(), last.followed_by(leaves)].concat(), &mut branches);
        branches
    }

    /// Adds the nodes that replace this one to `out`.
    fn apply(&self, mut changes: &[Entry], out: &mut Vec<Arc<Self>>) {
        match self {
            Self::Leaf(leaf) if changes.len() <= FEW_CHANGES && total_bytes(changes) <= LEAF_BYTES => {
                let patched = leaf.patched(changes);
                if (1..=LEAF_BYTES).contains(&patched.size()) {
                    out.push(Arc::new(Self::Leaf(patched)));
                } else {
                    pack_leaves(&patched.all().collect::<Vec<_>>(), out);
                }
            }
            Self::Leaf(leaf) => {
                let mut merged = Vec::with_capacity(leaf.slots.len() + changes.len());
                merged.extend(merge(leaf.all(), changes.iter().copied()));
                pack_leaves(&merged, out);
            }
            Self::Branch { children, .. } => {
                let (mut rebuilt, mut rest) = (Vec::with_capacity(children.len() + 1), &children[..]);
                while let Some(next) = changes.first() {
                    let index = child_for(rest, next.bytes);
                    let limit = rest.get(index + 1).map(|sibling| sibling.least());
                    let count = limit.map_or(changes.len(), |limit| changes.partition_point(|it| it.bytes < limit));
                    rebuilt.extend_from_slice(&rest[..index]);
                    rest[index].apply(&changes[..count], &mut rebuilt);
                    join_last_two_if_small(&mut rebuilt);
                    (rest, changes) = (&rest[index + 1..], &changes[count..]);
                }
                rebuilt.extend_from_slice(rest);
                pack_branches(rebuilt, out);
            }
        }
    }
}

fn size_in_leaf(entry: &Entry) -> usize {
    entry.bytes.len() + size_of::<Slot>()
}

fn total_bytes(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| entry.bytes.len()).sum()
}

fn child_for(children: &[Arc<Node>], bytes: &[u8]) -> usize {
    children[1..].partition_point(|child| compare(child.least(), bytes).is_le())
}

/// Makes leaves of even size, so that a split leaves room on both sides.
fn pack_leaves(mut entries: &[Entry], out: &mut Vec<Arc<Node>>) {
    let total: usize = entries.iter().map(size_in_leaf).sum();
    let target = total.div_ceil(total.div_ceil(LEAF_BYTES).max(1));
    while !entries.is_empty() {
        let mut size = 0;
        let fills = |entry: &Entry| {
            size += size_in_leaf(entry);
            size >= target
        };
        let (leaf, rest) = entries.split_at(entries.iter().position(fills).map_or(entries.len(), |last| last + 1));
        out.push(Node::leaf(leaf));
        entries = rest;
    }
}

fn pack_branches(children: Vec<Arc<Node>>, out: &mut Vec<Arc<Node>>) {
    match children.len().div_ceil(BRANCH_CHILDREN) {
        0 => {}
        1 => out.push(Node::branch(children)),
        count => out.extend(children.chunks(children.len().div_ceil(count)).map(|part| Node::branch(part.to_vec()))),
    }
}

/// Keeps deletions from leaving a tree of nearly empty nodes.
fn join_last_two_if_small(nodes: &mut Vec<Arc<Node>>) {
    let [.., left, right] = &nodes[..] else { return };
    let joined = match (&**left, &**right) {
        (Node::Leaf(left), Node::Leaf(right)) if left.size() + right.size() < LEAF_BYTES / 2 => {
            Node::leaf(&left.all().chain(right.all()).collect::<Vec<_>>())
        }
        (Node::Branch { children: left, .. }, Node::Branch { children: right, .. })
            if left.len() + right.len() < BRANCH_CHILDREN / 2 =>
        {
            Node::branch([&left[..], right].concat())
        }
        _ => return,
    };
    nodes.truncate(nodes.len() - 2);
    nodes.push(joined);
}

/// The sum of two sorted sequences.
#[inline]
pub fn merge<'a>(
    left: impl Iterator<Item = Entry<'a>>,
    right: impl Iterator<Item = Entry<'a>>,
) -> impl Iterator<Item = Entry<'a>> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    let next = move || match (left.peek(), right.peek()) {
        (Some(first), Some(second)) => match compare(first.bytes, second.bytes) {
            std::cmp::Ordering::Less => left.next(),
            std::cmp::Ordering::Greater => right.next(),
            std::cmp::Ordering::Equal => Some(Entry { weight: first.weight + right.next()?.weight, ..left.next()? }),
        },
        (Some(_), None) => left.next(),
        (None, _) => right.next(),
    };
    std::iter::from_fn(next).filter(|entry| entry.weight != 0)
}

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |root| root.memory_bytes())
    }

    /// The entries are distinct, and have no weight of zero.
    pub fn from_sorted(entries: &[Entry]) -> Self {
        let mut tree = Self::default();
        tree.apply(entries);
        tree
    }

    fn apply(&mut self, changes: &[Entry]) {
        let mut level = Vec::new();
        match &self.0 {
            _ if changes.is_empty() => return,
            Some(root) => root.apply(changes, &mut level),
            None => pack_leaves(changes, &mut level),
        }
        self.set_root(level);
    }

    fn set_root(&mut self, mut level: Vec<Arc<Node>>) {
        while level.len() > 1 {
            pack_branches(std::mem::take(&mut level), &mut level);
        }
        self.0 = level.pop();
        while let Some(Node::Branch { children, .. }) = self.0.as_deref()
            && let [only] = &children[..]
        {
            self.0 = Some(only.clone());
        }
    }

    pub fn add(&mut self, other: &Self) {
        match (&self.0, &other.0) {
            (None, _) => self.clone_from(other),
            // Rows often come in the order of their keys, and then whole leaves can be shared.
            (Some(root), Some(later)) if later.height() > 0 && root.greatest() < later.least() => {
                let mut leaves = Vec::new();
                later.list_leaves(&mut leaves);
                self.set_root(root.followed_by(leaves));
            }
            _ => self.apply(&other.iter().collect::<Vec<_>>()),
        }
    }

    /// This tree less `earlier`. The nodes that they share are not visited.
    pub fn since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Entry<'a>> {
        let mut sides = [self, earlier].map(|tree| tree.0.as_deref().into_iter().collect::<Vec<_>>());
        let height = |nodes: &[&Node]| nodes.first().map(|node| node.height());
        loop {
            let addresses =
                sides.each_ref().map(|side| side.iter().map(|&node| &raw const *node).collect::<HashSet<_>>());
            for side in &mut sides {
                side.retain(|&node| !addresses.iter().all(|side| side.contains(&&raw const *node)));
            }
            let tallest = sides.iter().filter_map(|side| height(side)).max().filter(|&height| height > 0);
            if tallest.is_none() {
                let [new, old] = sides.map(|side| side.into_iter().filter_map(Node::as_leaf).flat_map(Leaf::all));
                return merge(new, old.map(Entry::negated));
            }
            for side in sides.iter_mut().filter(|side| height(side) == tallest) {
                *side = side.iter().flat_map(|node| node.children()).map(Arc::as_ref).collect();
            }
        }
    }

    pub fn weight(&self, bytes: &[u8]) -> Weight {
        self.seek(bytes).next().filter(|entry| entry.bytes == bytes).map_or(0, |entry| entry.weight)
    }

    pub fn iter(&self) -> Cursor<'_> {
        self.seek(&[])
    }

    /// The entries from the first that is not below `bytes`.
    pub fn seek(&self, bytes: &[u8]) -> Cursor<'_> {
        let mut cursor = Cursor { ahead: Vec::new(), leaf: None, position: 0 };
        if let Some(root) = &self.0 {
            cursor.descend(root, bytes);
        }
        cursor
    }
}

#[derive(Clone)]
pub struct Cursor<'a> {
    /// For each level, the siblings still to visit.
    ahead: Vec<std::slice::Iter<'a, Arc<Node>>>,
    leaf: Option<&'a Leaf>,
    position: usize,
}

impl<'a> Cursor<'a> {
    fn descend(&mut self, node: &'a Node, bytes: &[u8]) {
        match node {
            Node::Leaf(leaf) => (self.leaf, self.position) = (Some(leaf), leaf.seek(bytes)),
            Node::Branch { children, .. } => {
                let index = child_for(children, bytes);
                self.ahead.push(children[index + 1..].iter());
                self.descend(&children[index], bytes);
            }
        }
    }
}

impl<'a> Iterator for Cursor<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        while self.position == self.leaf?.slots.len() {
            match self.ahead.last_mut()?.next() {
                Some(sibling) => self.descend(sibling, &[]),
                None => drop(self.ahead.pop()),
            }
        }
        self.position += 1;
        Some(self.leaf?.entry(self.position - 1))
    }
}
