//! The two kinds of connection between nodes, and how each notices that the other end has gone.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use millrace_connectors::machine_clock;
use millrace_incremental::{Link, Pipe};
use socket2::{SockRef, TcpKeepalive};

use super::spawn;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A node that is silent for this long counts as lost.
pub(super) const SILENCE: Duration = Duration::from_secs(4);

/// Told why, perhaps more than once.
pub(super) type OnBreak = Arc<dyn Fn(&str) + Send + Sync>;

/// With one other node, over all connections.
#[derive(Default)]
pub(super) struct Traffic {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    /// By the machine's clock.
    pub last_heard: AtomicI64,
}

struct Counted {
    stream: TcpStream,
    traffic: Arc<Traffic>,
}

impl Read for &Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (&self.stream).read(buffer)?;
        if len == 0 {
            return Err(io::Error::other("it has closed the connection"));
        }
        self.traffic.received.fetch_add(len as u64, Ordering::Relaxed);
        self.traffic.last_heard.store(machine_clock(), Ordering::Relaxed);
        Ok(len)
    }
}

impl Write for &Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.stream).write(bytes).inspect(|&len| _ = self.traffic.sent.fetch_add(len as u64, Ordering::Relaxed))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Between node 0 and another. Each message follows its length, and an empty one is a heartbeat.
pub(super) fn link(stream: TcpStream, traffic: Arc<Traffic>, on_break: OnBreak) -> io::Result<Link> {
    stream.set_read_timeout(Some(SILENCE))?;
    let ((outbox, outgoing), (incoming, inbox)) = (unbounded(), unbounded());
    let connection = Arc::new(Counted { stream, traffic });
    let writing = connection.clone();
    spawn("link-writer", move || {
        // The reader then fails too, and says so.
        let _ = write_messages(&writing, &outgoing);
        let _ = writing.stream.shutdown(Shutdown::Both);
    })?;
    spawn("link-reader", move || {
        let Err(error) = read_messages(&connection, &incoming);
        match error.kind() {
            io::ErrorKind::WouldBlock => on_break(&format!("it has been silent for {} s", SILENCE.as_secs())),
            _ => on_break(&error.to_string()),
        }
        let _ = connection.stream.shutdown(Shutdown::Both);
    })?;
    Ok(Link { outbox, inbox })
}

fn write_messages(connection: &Counted, outgoing: &Receiver<Vec<u8>>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(64 << 10, connection);
    loop {
        let message = match outgoing.recv_timeout(HEARTBEAT) {
            Ok(message) => message,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        writer.write_all(&(message.len() as u64).to_le_bytes())?;
        writer.write_all(&message)?;
        if outgoing.is_empty() {
            writer.flush()?;
        }
    }
}

fn read_messages(connection: &Counted, incoming: &Sender<Vec<u8>>) -> io::Result<std::convert::Infallible> {
    let mut reader = BufReader::with_capacity(64 << 10, connection);
    loop {
        let mut len = [0; 8];
        reader.read_exact(&mut len)?;
        let mut message = vec![0; u64::from_le_bytes(len) as usize];
        reader.read_exact(&mut message)?;
        if !message.is_empty() {
            incoming.send(message).map_err(|_| io::Error::other("this node has stopped listening"))?;
        }
    }
}

struct Socket(Counted, OnBreak);

/// Between the workers of any two nodes. Timely has no heartbeat, so the kernel's probes stand in. They are slower than
/// a link's, which can tell which of the two is gone.
pub(super) fn pipe(stream: TcpStream, traffic: Arc<Traffic>, on_break: OnBreak) -> io::Result<Arc<dyn Pipe>> {
    stream.set_read_timeout(None)?;
    let probes = TcpKeepalive::new().with_time(2 * HEARTBEAT).with_interval(HEARTBEAT).with_retries(4);
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE + 2 * HEARTBEAT))?;
    Ok(Arc::new(Socket(Counted { stream, traffic }, on_break)))
}

impl Socket {
    fn insist(&self, mut attempt: impl FnMut(&Counted) -> io::Result<usize>) -> usize {
        let error = loop {
            match attempt(&self.0) {
                Ok(len) => return len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => break error,
            }
        };
        self.1(&error.to_string());
        loop {
            std::thread::park();
        }
    }
}

impl Pipe for Socket {
    fn read(&self, buffer: &mut [u8]) -> usize {
        self.insist(|mut connection| connection.read(buffer))
    }

    fn write(&self, bytes: &[u8]) -> usize {
        self.insist(|mut connection| connection.write(bytes))
    }
}
