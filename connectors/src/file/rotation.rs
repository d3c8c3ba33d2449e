//! Which file now holds each partition, and which files are new.
//!
//! A partition is a run of bytes, not a name. When a log is rotated it is renamed, copied or compressed, and its
//! partition goes with it: it is known by its identity if that lasts, and otherwise by its fingerprint. Two files
//! that start with the same bytes can stand for each other, so any such pairing reads every record once.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use millrace_scalar::{SqlResult, SqlState};

use super::contents::{Contents, FINGERPRINT_BYTES, Likeness};
use super::listing::{Listed, Relevance, micros};
use super::names::{is_related, original};
use super::partition::Partition;
use super::{Location, changed, is_change};

pub(super) struct Placement {
    /// For each partition, its file.
    pub homes: Vec<Option<usize>>,
    /// The files to read from their start, a log's older generations first.
    pub newcomers: Vec<usize>,
    /// Whether some file waits for the one of which it is a copy to be truncated or removed.
    pub has_copies: bool,
    /// Whether a newcomer is a generation of a log, and so may hold what has been read ahead under another name.
    pub has_generations: bool,
}

pub(super) struct Matcher<'a> {
    location: &'a Location,
    partitions: &'a [Partition],
    files: &'a [Listed],
    by_name: HashMap<&'a str, usize>,
    /// The names that files have or were first read under.
    names: HashSet<&'a str>,
    homes: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'a> Matcher<'a> {
    pub fn new(location: &'a Location, partitions: &'a [Partition], files: &'a [Listed]) -> Self {
        let by_name: HashMap<_, _> = files.iter().map(|file| file.name.as_str()).zip(0..).collect();
        let names = by_name.keys().copied().chain(partitions.iter().map(Partition::first_name)).collect();
        let (homes, is_taken) = (vec![None; partitions.len()], vec![false; files.len()]);
        Self { location, partitions, files, by_name, names, homes, is_taken }
    }

    /// A log's generations from before `since` are not wanted unless the path matches them. `doubts` says that a
    /// file may have changed though its stamp has not.
    pub fn place(mut self, since: Option<i64>, doubts: bool) -> SqlResult<Placement> {
        self.place_by_identity(doubts)?;
        self.place_by_contents()?;
        self.refuse_losses()?;
        let (mut newcomers, mut has_copies) = (Vec::new(), false);
        for (index, file) in self.files.iter().enumerate().filter(|(index, _)| !self.is_taken[*index]) {
            let is_wanted = match file.relevance {
                Relevance::Matched => true,
                Relevance::Rotated => since.is_some_and(|since| micros(file.stamp.modified) >= since),
                Relevance::Related => false,
            };
            if is_wanted && self.is_copy(file)? {
                has_copies = true;
            } else if is_wanted {
                newcomers.push(index);
            }
        }
        newcomers.sort_by_cached_key(|&index| {
            let Listed { name, stamp, .. } = &self.files[index];
            self.log_of(name).map_or((name.clone(), true, None), |log| (log, false, Some(stamp.modified)))
        });
        let has_generations = newcomers.iter().any(|&index| self.log_of(&self.files[index].name).is_some());
        Ok(Placement { homes: self.homes, newcomers, has_copies, has_generations })
    }

    /// The log of which a name is a rotated generation. Objects are not rotated.
    fn log_of(&self, name: &str) -> Option<String> {
        original(name).filter(|log| !self.location.is_bucket() && self.names.contains(log.as_str()))
    }

    fn take(&mut self, partition: usize, file: usize) {
        (self.homes[partition], self.is_taken[file]) = (Some(file), true);
    }

    fn place_by_identity(&mut self, doubts: bool) -> SqlResult<()> {
        let by_identity: HashMap<_, _> = self.files.iter().map(|file| file.stamp.identity).zip(0..).collect();
        for (index, partition) in self.partitions.iter().enumerate() {
            if let Some(stamp) = partition.stamp
                && let Some(&file) = by_identity.get(&stamp.identity).filter(|&&file| !self.is_taken[file])
                && (stamp == self.files[file].stamp && !doubts || self.holds(file, partition)?)
            {
                self.take(index, file);
            }
        }
        Ok(())
    }

    /// Those that have been read further choose first, as they fit fewer files.
    fn place_by_contents(&mut self) -> SqlResult<()> {
        let mut homeless: Vec<usize> = (0..self.homes.len()).filter(|&index| self.homes[index].is_none()).collect();
        homeless.sort_by_key(|&index| Reverse(self.partitions[index].delivered.cursor.bytes));
        let mut free: Vec<usize> = (0..self.files.len()).filter(|&file| !self.is_taken[file]).collect();
        // While a file is being compressed, the plain one is whole.
        free.sort_by_key(|&file| self.files[file].name.len());
        let partition_names: HashSet<&str> = self.partitions.iter().map(|partition| &*partition.name).collect();
        let may_be_moved = |name: &str| !partition_names.contains(name) || self.log_of(name).is_some();
        free.retain(|&file| may_be_moved(&self.files[file].name));
        for index in homeless {
            let partition = &self.partitions[index];
            let can_move = partition.delivered.cursor.bytes > 0 && !partition.is_gone && !self.location.is_bucket();
            // After a restart its identity is unknown, so a file of any name could be it, unless that is too young.
            let is_candidate = |file: &usize| {
                let Listed { name, stamp, .. } = &self.files[*file];
                is_related(name, partition.first_name())
                    || partition.stamp.is_none() && stamp.may_predate(partition.last_read)
            };
            let others = free.iter().copied().take_while(|_| can_move).filter(is_candidate);
            let mut home = None;
            for file in self.by_name.get(&*partition.name).copied().into_iter().chain(others) {
                if !self.is_taken[file] && self.holds(file, partition)? {
                    home = Some(file);
                    break;
                }
            }
            home.into_iter().for_each(|file| self.take(index, file));
        }
        Ok(())
    }

    fn holds(&self, file: usize, partition: &Partition) -> SqlResult<bool> {
        let (Listed { name, stamp, .. }, cursor) = (&self.files[file], &partition.delivered.cursor);
        if cursor.bytes == 0 {
            return Ok(true);
        } else if self.location.is_bucket() {
            return Ok(stamp.identity.number == cursor.fingerprint);
        }
        unless_changed(Contents::open(self.location, name).and_then(|contents| {
            if contents.is_compressed() {
                return contents.starts_alike(cursor.bytes, cursor.fingerprint);
            }
            // What is written between a copy and the truncation may have been read, and is in neither file.
            let likeness = contents.compare(cursor.bytes, cursor.fingerprint)?;
            Ok(likeness == Likeness::Same || likeness == Likeness::Shorter && name != partition.first_name())
        }))
    }

    /// A file that has been overwritten, and not rotated, may have taken unread records with it.
    fn refuse_losses(&self) -> SqlResult<()> {
        for (partition, _) in self.partitions.iter().zip(&self.homes).filter(|(_, home)| home.is_none()) {
            let Partition { name, delivered, stamp, .. } = partition;
            let Some(&file) = self.by_name.get(&**name).filter(|&&file| !self.is_taken[file]) else { continue };
            let is_later =
                |other: &Partition| other.first_name() == &**name && other.generation() > partition.generation();
            let was_rotated = partition.first_name() != &**name
                || self.log_of(name).is_some()
                || self.partitions.iter().any(is_later);
            if delivered.cursor.bytes == 0 || was_rotated {
                continue;
            }
            let now = self.files[file].stamp;
            let what = match stamp {
                _ if self.location.is_bucket() => "was replaced",
                Some(before) if before.identity != now.identity => "was replaced",
                _ if now.len < delivered.cursor.stored => "was truncated",
                _ => "was rewritten",
            };
            return Err(changed(name, what));
        }
        Ok(())
    }

    /// Whether a file has a rotated name, and so far only repeats another generation of its log.
    fn is_copy(&self, file: &Listed) -> SqlResult<bool> {
        let uncompressed = [".gz", ".zst"].iter().find_map(|extension| file.name.strip_suffix(extension));
        let Some(log) = self.log_of(&file.name) else { return Ok(false) };
        for (index, other) in self.files.iter().enumerate() {
            let is_kin = other.name == log
                || uncompressed == Some(&other.name)
                || self.is_taken[index] && original(&other.name).as_ref() == Some(&log);
            if is_kin && unless_changed(self.repeats(&file.name, &other.name))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn repeats(&self, copy: &str, other: &str) -> SqlResult<bool> {
        let (copy, other) = (Contents::open(self.location, copy)?, Contents::open(self.location, other)?);
        if copy.is_compressed() || other.is_compressed() {
            let head = |contents: &Contents| contents.read_up_to(0..FINGERPRINT_BYTES);
            return Ok(head(&other)?.starts_with(&head(&copy)?));
        }
        let len = copy.stored.stamp.len;
        Ok(other.compare(len, copy.fingerprint(len)?)? == Likeness::Same)
    }
}

/// A file that has changed since it was listed, or is damaged, is not the one that is looked for.
fn unless_changed(answer: SqlResult<bool>) -> SqlResult<bool> {
    match answer {
        Err(error) if is_change(&error) || error.state == SqlState::BadCopyFileFormat => Ok(false),
        answer => answer,
    }
}
