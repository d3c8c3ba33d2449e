//! Counts the steps and bytes that a call takes.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use rquickjs::allocator::{Allocator, RustAllocator};

/// The engine asks whether to stop once in this many loop turns and calls.
const STEPS_PER_POLL: u64 = 10_000;
/// Smaller blocks are the engine's own pools, which come and go with the state of its heap.
const LARGE_BLOCK: usize = 8192;
/// Making a large string or array takes time, and costs a step for this many bytes.
const BYTES_PER_STEP: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub steps: u64,
    /// For all that the engine holds at one time.
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Resource {
    Steps,
    Bytes,
}

pub(super) struct Meter {
    limits: Limits,
    steps: Cell<u64>,
    bytes: Cell<usize>,
    /// Stays set though the script catches the error, so that it cannot see where the limit is.
    exhausted: Cell<Option<Resource>>,
}

impl Meter {
    pub fn new(limits: Limits) -> Rc<Self> {
        Rc::new(Self { limits, steps: Cell::new(0), bytes: Cell::new(0), exhausted: Cell::new(None) })
    }

    pub fn start_call(&self) {
        self.steps.set(0);
        self.exhausted.set(None);
    }

    pub fn exhausted(&self) -> Option<Resource> {
        self.exhausted.get()
    }

    /// Whether the call must stop.
    pub fn poll(&self) -> bool {
        self.spend(STEPS_PER_POLL);
        self.exhausted().is_some()
    }

    fn spend(&self, steps: u64) {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() > self.limits.steps {
            self.exhaust(Resource::Steps);
        }
    }

    fn exhaust(&self, resource: Resource) {
        self.exhausted.set(self.exhausted().or(Some(resource)));
    }

    /// Small blocks get a reserve past the limit, since the engine needs some to unwind the call.
    fn admits(&self, growth: usize) -> bool {
        let (held, is_large) = (self.bytes.get().saturating_add(growth), growth >= LARGE_BLOCK);
        if held > self.limits.bytes {
            self.exhaust(Resource::Bytes);
        } else if is_large {
            self.spend((growth / BYTES_PER_STEP) as u64);
        }
        if is_large { self.exhausted().is_none() } else { held <= 2 * self.limits.bytes }
    }
}

pub(super) struct MeteredAllocator(pub Rc<Meter>);

impl MeteredAllocator {
    /// Counts a block that [`RustAllocator`] has just made in place of `old_size` bytes.
    fn counted(&self, block: *mut u8, old_size: usize) -> *mut u8 {
        if !block.is_null() {
            // SAFETY: the block is live, and is `RustAllocator`'s.
            self.0.bytes.set(self.0.bytes.get() - old_size + unsafe { RustAllocator::usable_size(block) });
        }
        block
    }
}

// SAFETY: every block is made, resized and freed by `RustAllocator`, and a refusal is a null pointer.
unsafe impl Allocator for MeteredAllocator {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        if self.0.admits(size) { self.counted(RustAllocator.alloc(size), 0) } else { ptr::null_mut() }
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        let is_admitted = self.0.admits(count.saturating_mul(size));
        if is_admitted { self.counted(RustAllocator.calloc(count, size), 0) } else { ptr::null_mut() }
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller passes a live block of this allocator.
        unsafe {
            self.0.bytes.set(self.0.bytes.get() - RustAllocator::usable_size(block));
            RustAllocator.dealloc(block);
        }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        if block.is_null() {
            return self.alloc(size);
        }
        // SAFETY: the caller passes a live block of this allocator.
        unsafe {
            let old_size = RustAllocator::usable_size(block);
            let is_admitted = size <= old_size || self.0.admits(size - old_size);
            if is_admitted { self.counted(RustAllocator.realloc(block, size), old_size) } else { ptr::null_mut() }
        }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller passes a live block of this allocator.
        unsafe { RustAllocator::usable_size(block) }
    }
}
