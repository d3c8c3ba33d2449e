//! Starting the program afresh in the same process, as a node does when the cluster changes. Its ports stay open, so
//! a client that calls meanwhile waits.

use std::collections::BTreeMap;
use std::env;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde::{Deserialize, Serialize};
use socket2::SockRef;

use super::signals::StopSignals;
use crate::cluster::Recollection;

const VARIABLE: &str = "MILLRACE_HANDOVER";

/// What each start leaves to the next.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Handover {
    /// The process that wrote it. To any other, such as a child, the descriptors mean nothing.
    process: u32,
    /// By their flags.
    descriptors: BTreeMap<String, RawFd>,
    pub nodes: Option<Recollection>,
    /// Whether `--restore` has done its work.
    pub has_restored: bool,
    #[serde(skip)]
    listeners: BTreeMap<String, TcpListener>,
}

impl Handover {
    /// Call it once.
    pub fn receive() -> Self {
        let handover = env::var(VARIABLE).ok().and_then(|json| serde_json::from_str::<Self>(&json).ok());
        let mut handover = handover.filter(|handover| handover.process == std::process::id()).unwrap_or_default();
        // SAFETY: the last start of this process left them open for this one, and nothing else here knows of them.
        let adopt = |(flag, descriptor)| (flag, unsafe { TcpListener::from_raw_fd(descriptor) });
        handover.listeners = std::mem::take(&mut handover.descriptors).into_iter().map(adopt).collect();
        handover.listeners.values().for_each(|listener| _ = SockRef::from(listener).set_cloexec(true));
        handover
    }

    pub fn has_port(&self, flag: &str) -> bool {
        self.listeners.contains_key(flag)
    }

    /// The port that the flag had before, or else a new one at the address.
    pub fn listen(&mut self, flag: &str, address: &str) -> Result<TcpListener, String> {
        let listener = self.listeners.remove(flag).map_or_else(|| TcpListener::bind(address), Ok);
        let (kept, listener) =
            listener.and_then(|listener| Ok((listener.try_clone()?, listener))).map_err(|error| {
                format!("error: cannot listen on {address}: {error}\nhint: Choose an address with {flag}.")
            })?;
        self.listeners.insert(flag.to_owned(), kept);
        Ok(listener)
    }

    /// Returns only if that fails, or if the program has been told to stop meanwhile.
    pub fn restart(mut self) -> Result<(), String> {
        if StopSignals::has_come() {
            return Ok(());
        }
        self.process = std::process::id();
        for (flag, listener) in &self.listeners {
            if SockRef::from(listener).set_cloexec(false).is_ok() {
                self.descriptors.insert(flag.clone(), listener.as_raw_fd());
            }
        }
        // Once an upgrade has replaced the file, only this name leads to the version that is running.
        let program = env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into());
        let (mut arguments, json) = (env::args_os(), serde_json::to_string(&self).expect("it is plain data"));
        let name = arguments.next().unwrap_or_default();
        let error = Command::new(program).arg0(name).args(arguments).env(VARIABLE, json).exec();
        Err(format!("error: cannot restart: {error}"))
    }
}
