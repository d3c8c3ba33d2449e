//! The signals that stop the program.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The main thread only waits, for signals and for connections.
pub(super) fn runtime() -> Result<Runtime, String> {
    Builder::new_current_thread().enable_all().build().map_err(|error| format!("error: cannot start: {error}"))
}

static HAS_COME: AtomicBool = AtomicBool::new(false);

extern "C" fn note_signal(_: libc::c_int) {
    HAS_COME.store(true, Ordering::Relaxed);
}

pub(super) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// From here on, SIGTERM and Ctrl-C no longer kill the process.
    pub fn listen() -> io::Result<Self> {
        for number in [libc::SIGTERM, libc::SIGINT] {
            // SAFETY: the handler only sets a flag. The runtime's own, which comes next, goes on calling it.
            unsafe { libc::signal(number, note_signal as extern "C" fn(libc::c_int) as libc::sighandler_t) };
        }
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Also knows of a signal that came when nobody was waiting any more.
    pub fn has_come() -> bool {
        HAS_COME.load(Ordering::Relaxed)
    }

    pub async fn received(mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
