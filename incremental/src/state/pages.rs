//! Byte strings packed into pages, so that each costs no allocation and no more than its length.
//!
//! Where no string is ever removed, a page that nothing reads any longer moves to a scratch file. It comes back whole
//! and for good when it is next read, so each page is written at most once and fetched at most once.

use std::cell::{Cell, OnceCell};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Size;
use crate::spill::{Scratch, ScratchFile, lost};

const PAGE_BYTES: usize = if cfg!(test) { 64 } else { 32 << 10 };
/// A longer string has a page to itself.
const LONGEST_PACKED: usize = if cfg!(test) { 24 } else { PAGE_BYTES / 8 };
/// A full page is young until this many bytes have followed it, and then on trial for as many.
const GENERATION_BYTES: usize = if cfg!(test) { 30 } else { 8 << 20 };

/// Where a string is. The default is the empty string.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    page: u32,
    start: u16,
    /// Or [`Self::WHOLE_PAGE`].
    len: u16,
}

impl Place {
    const WHOLE_PAGE: u16 = u16::MAX;

    #[inline]
    fn within(self, page: &[u8]) -> &[u8] {
        if self.len == Self::WHOLE_PAGE { page } else { &page[self.start.into()..][..self.len.into()] }
    }
}

#[derive(Default)]
struct Page {
    /// Unset while it is only on disk.
    bytes: OnceCell<Vec<u8>>,
    len: usize,
    /// The length of the strings that have not been removed.
    live: usize,
    was_read: Cell<bool>,
    /// Its offset in the file, and its checksum.
    stored: (u64, u32),
}

#[derive(Default)]
pub(crate) struct Pages {
    pages: Vec<Page>,
    unused: Vec<u32>,
    /// The page that short strings are appended to.
    open: Option<u32>,
    /// The sums over all pages.
    len: usize,
    live: usize,
    cellar: Option<Cellar>,
}

/// Takes the pages that are not read while they are on trial.
struct Cellar {
    scratch: Arc<dyn Scratch>,
    file: Option<Box<dyn ScratchFile>>,
    young: Generation,
    on_trial: Generation,
    written: u64,
    fetched: Cell<u64>,
    has_failed: bool,
}

/// Pages with their lengths, oldest first.
#[derive(Default)]
struct Generation {
    pages: VecDeque<(u32, usize)>,
    bytes: usize,
}

/// The last page that [`Pages::peek`] took from disk.
#[derive(Default)]
pub(crate) struct Peeked(Option<(u32, Vec<u8>)>);

impl Generation {
    fn push(&mut self, page: (u32, usize)) {
        self.bytes += page.1;
        self.pages.push_back(page);
    }

    fn pop_excess(&mut self) -> Option<(u32, usize)> {
        self.pages.pop_front_if(|_| self.bytes > GENERATION_BYTES).inspect(|(_, len)| self.bytes -= len)
    }
}

impl Cellar {
    /// Where most pages come back, as under random probes, writing more of them would be in vain.
    fn is_of_use(&self) -> bool {
        !self.has_failed && 2 * self.fetched.get() <= self.written
    }

    fn write(&mut self, page: &mut Page) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.scratch.create()?),
        };
        let bytes = page.bytes.get().expect("a page is written once");
        file.append(bytes)?;
        page.stored = (self.written, xxh3_64(bytes) as u32);
        self.written += page.len as u64;
        page.bytes.take();
        Ok(())
    }

    fn read(&self, page: &Page) -> Vec<u8> {
        let (file, mut bytes) = (self.file.as_ref().expect("the page was written"), vec![0; page.len]);
        file.read_at(&mut bytes, page.stored.0).unwrap_or_else(|error| lost(&error.to_string()));
        if xxh3_64(&bytes) as u32 != page.stored.1 {
            lost("its checksum is wrong");
        }
        bytes
    }
}

impl Pages {
    /// From now on no string may be removed.
    pub fn use_scratch(&mut self, scratch: &Arc<dyn Scratch>) {
        let (file, young, on_trial, written, fetched, has_failed) = Default::default();
        self.cellar.get_or_insert(Cellar {
            scratch: scratch.clone(),
            file,
            young,
            on_trial,
            written,
            fetched,
            has_failed,
        });
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8]) -> Place {
        if bytes.is_empty() {
            return Place::default();
        }
        if bytes.len() > LONGEST_PACKED {
            let page = self.new_page(bytes.len());
            self.append(page, bytes);
            self.close(page);
            return Place { page, start: 0, len: Place::WHOLE_PAGE };
        }
        let has_room = |&open: &u32| self.pages[open as usize].len + bytes.len() <= PAGE_BYTES;
        let page = self.open.filter(has_room).unwrap_or_else(|| self.turn_page());
        Place { page, start: self.append(page, bytes) as u16, len: bytes.len() as u16 }
    }

    #[inline]
    pub fn get(&self, place: Place) -> &[u8] {
        if place.len == 0 {
            return &[];
        }
        let page = &self.pages[place.page as usize];
        page.was_read.set(true);
        place.within(page.bytes.get_or_init(|| {
            self.cellar().fetched.update(|bytes| bytes + page.len as u64);
            self.cellar().read(page)
        }))
    }

    /// Reads a string without keeping its page in memory.
    pub fn peek<'a>(&'a self, place: Place, Peeked(peeked): &'a mut Peeked) -> &'a [u8] {
        if place.len == 0 {
            return &[];
        }
        let page = &self.pages[place.page as usize];
        peeked.take_if(|(other, _)| *other != place.page && page.bytes.get().is_none());
        place.within(match page.bytes.get() {
            Some(bytes) => bytes,
            None => &peeked.get_or_insert_with(|| (place.page, self.cellar().read(page))).1,
        })
    }

    #[inline]
    pub fn remove(&mut self, place: Place) {
        if place.len != 0 {
            let page = &mut self.pages[place.page as usize];
            let len = if place.len == Place::WHOLE_PAGE { page.len } else { place.len.into() };
            page.live -= len;
            self.live -= len;
            if page.live == 0 && self.open != Some(place.page) {
                self.release(place.page);
            }
        }
    }

    /// Whether enough has been removed to pay for calling [`Self::repack`] on so many places.
    pub fn is_wasteful(&self, places: usize) -> bool {
        self.len - self.live > self.live.max(places * size_of::<Place>()) + 2 * PAGE_BYTES
    }

    /// Moves a string out of a sparse page, which goes with the last of them.
    pub fn repack(&mut self, place: &mut Place, buffer: &mut Vec<u8>) {
        let is_sparse = |page: &Page| 4 * page.live < 3 * page.len;
        if place.len != 0 && self.open != Some(place.page) && is_sparse(&self.pages[place.page as usize]) {
            self.get(*place).clone_into(buffer);
            self.remove(*place);
            *place = self.add(buffer);
        }
    }

    /// What is in memory.
    pub fn size(&self) -> Size {
        let bytes = self.pages.iter().filter_map(|page| page.bytes.get());
        bytes.map(Size::of_vec).sum::<Size>() + Size::of_vec(&self.pages)
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.cellar.as_ref().map_or(0, |cellar| cellar.written - cellar.fetched.get())
    }

    fn cellar(&self) -> &Cellar {
        self.cellar.as_ref().expect("a page has left memory")
    }

    /// Returns where the string starts.
    #[inline]
    fn append(&mut self, page: u32, bytes: &[u8]) -> usize {
        let page = &mut self.pages[page as usize];
        page.bytes.get_mut().expect("only a full page leaves memory").extend_from_slice(bytes);
        for total in [&mut page.len, &mut page.live, &mut self.len, &mut self.live] {
            *total += bytes.len();
        }
        page.len - bytes.len()
    }

    /// The first page grows as it is filled, so that little state takes little memory.
    #[cold]
    fn turn_page(&mut self) -> u32 {
        let full = self.open.take().inspect(|&full| self.close(full));
        let page = self.new_page(if full.is_some() { PAGE_BYTES } else { 0 });
        *self.open.insert(page)
    }

    fn new_page(&mut self, capacity: usize) -> u32 {
        let page = self.unused.pop().unwrap_or_else(|| {
            self.pages.push(Page::default());
            u32::try_from(self.pages.len() - 1).expect("there are no more pages than strings")
        });
        self.pages[page as usize].bytes = Vec::with_capacity(capacity).into();
        page
    }

    fn release(&mut self, page: u32) {
        self.len -= std::mem::take(&mut self.pages[page as usize]).len;
        self.unused.push(page);
    }

    /// Nothing more is appended to the page.
    fn close(&mut self, page: u32) {
        let Page { len, live, .. } = self.pages[page as usize];
        if live == 0 {
            return self.release(page);
        }
        let Some(cellar) = &mut self.cellar else { return };
        cellar.young.push((page, len));
        while let Some((page, len)) = cellar.young.pop_excess() {
            self.pages[page as usize].was_read.set(false);
            cellar.on_trial.push((page, len));
        }
        while let Some((page, _)) = cellar.on_trial.pop_excess() {
            let page = &mut self.pages[page as usize];
            if !page.was_read.get()
                && cellar.is_of_use()
                && let Err(error) = cellar.write(page)
            {
                tracing::warn!(%error, "could not write a scratch file; a join's rows stay in memory");
                cellar.has_failed = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spill::InMemory;

    /// Empty, packed and with a page to itself.
    fn string(number: usize) -> Vec<u8> {
        vec![number as u8; number % 30]
    }

    fn filled(scratch: Option<Arc<dyn Scratch>>) -> (Pages, Vec<Place>) {
        let mut pages = Pages::default();
        scratch.iter().for_each(|scratch| pages.use_scratch(scratch));
        let places = (0..300).map(|number| pages.add(&string(number))).collect();
        (pages, places)
    }

    #[test]
    fn unread_pages_leave_memory_and_only_a_read_brings_them_back() {
        let (pages, places) = filled(Some(Arc::new(InMemory)));
        let (spilled, peeked) = (pages.spilled_bytes(), &mut Peeked::default());
        assert!(spilled as usize >= pages.len - 2 * (GENERATION_BYTES + PAGE_BYTES));
        (0..300).for_each(|number| assert_eq!(pages.peek(places[number], peeked), string(number)));
        assert_eq!(pages.spilled_bytes(), spilled);
        (0..300).for_each(|number| assert_eq!(pages.get(places[number]), string(number)));
        assert_eq!(pages.spilled_bytes(), 0);
    }

    #[test]
    fn pages_that_the_disk_refuses_stay_in_memory() {
        struct Full;
        impl Scratch for Full {
            fn create(&self) -> io::Result<Box<dyn ScratchFile>> {
                Err(io::ErrorKind::StorageFull.into())
            }
        }
        let (pages, places) = filled(Some(Arc::new(Full)));
        assert_eq!(pages.spilled_bytes(), 0);
        (0..300).for_each(|number| assert_eq!(pages.get(places[number]), string(number)));
    }

    #[test]
    fn repacking_frees_what_was_removed() {
        let (mut pages, mut places) = filled(None);
        (0..300).filter(|number| number % 7 != 0).for_each(|number| pages.remove(std::mem::take(&mut places[number])));
        assert!(pages.is_wasteful(0));
        places.iter_mut().for_each(|place| pages.repack(place, &mut Vec::new()));
        assert!(3 * pages.len <= 4 * pages.live + 3 * PAGE_BYTES);
        (0..300).step_by(7).for_each(|number| assert_eq!(pages.get(places[number]), string(number)));
    }
}
