//! The connections over which the workers of several processes exchange batches and progress.

use std::io;
use std::net::Shutdown;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::{AllocatorBuilder, Hooks};

/// A connection to another process. Timely would panic at an error, so one that breaks never returns.
pub trait Pipe: Send + Sync {
    fn read(&self, buffer: &mut [u8]) -> usize;
    fn write(&self, bytes: &[u8]) -> usize;
}

pub struct Mesh {
    /// One for each process, in an order that all agree on, with `None` for this one.
    pub pipes: Vec<Option<Arc<dyn Pipe>>>,
    /// In each process. Timely needs them to be equal.
    pub workers: usize,
    /// Closes when a node is lost. Whoever waits for the workers then unwinds with [`Abandoned`](super::Abandoned).
    pub lifeline: Receiver<()>,
}

impl Mesh {
    pub(super) fn allocators(self) -> Vec<AllocatorBuilder> {
        let (hooks, place) = (Hooks::default(), self.pipes.iter().position(Option::is_none));
        let local = ProcessBuilder::new_typed_vector(self.workers, hooks.refill.clone(), hooks.spill.clone());
        let streams = self.pipes.into_iter().map(|pipe| pipe.map(PipeStream)).collect();
        let place = place.expect("this process is in the mesh");
        let (builders, threads) = initialize_networking_from_sockets(local, streams, place, self.workers, hooks)
            .expect("the threads of the connections start");
        // They end with the process.
        std::mem::forget(threads);
        builders.into_iter().map(AllocatorBuilder::Tcp).collect()
    }
}

struct PipeStream(Arc<dyn Pipe>);

impl io::Read for PipeStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.read(buffer))
    }
}

impl io::Write for PipeStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for PipeStream {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.clone()))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
