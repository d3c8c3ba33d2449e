//! How two nodes prove to each other that they share a secret and a version.
//!
//! The messages are JSON, so that any two versions can at least tell each other apart.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use millrace_incremental::plan::Plan;
use ring::{hmac, pbkdf2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Counts the changes to what nodes say to each other.
const PROTOCOL: u32 = 1;
const MAX_MESSAGE_BYTES: u32 = 1 << 18;
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// The secret may be a password, which whoever sees a handshake could try to guess.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not zero");

type Nonce = [u8; 16];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Purpose {
    /// To node 0: the caller offers its workers.
    Join {
        node: usize,
        address: String,
    },
    /// The caller only wants to know that it gets through.
    Probe,
    Mesh {
        generation: u64,
        place: usize,
    },
}

#[derive(Debug)]
pub(super) enum Failure {
    /// Trying again will not help.
    Refused(String),
    Broken(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Refused(reason) => formatter.write_str(reason),
            Self::Broken(error) => error.fmt(formatter),
        }
    }
}

/// The caller proves itself first, so that a stranger who calls learns nothing to guess the secret by.
#[derive(Serialize, Deserialize)]
struct Introduction {
    /// A [`Claim`], as it was signed.
    claim: String,
    proof: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Claim {
    version: String,
    nonce: Nonce,
    /// It is read only if the versions agree.
    purpose: String,
}

#[derive(Clone)]
pub struct Credentials {
    key: hmac::Key,
    version: String,
}

impl Credentials {
    pub fn new(secret: &str) -> Self {
        let mut key = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, b"millrace cluster", secret.as_bytes(), &mut key);
        let version = format!("{} (protocol {PROTOCOL}, plans {})", env!("CARGO_PKG_VERSION"), Plan::VERSION);
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &key), version }
    }

    /// The host is looked up each time, since a node may come back at another address.
    pub(super) fn dial(&self, address: &str, purpose: &Purpose) -> Result<TcpStream, Failure> {
        let mut outcome = Err(io::Error::other("the host has no address"));
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_PATIENCE));
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        let challenge: Nonce = receive(&stream, PATIENCE)?;
        let claim = to_json(&Claim { version: self.version.clone(), nonce: rand::random(), purpose: to_json(purpose) });
        let proof = hmac::sign(&self.key, &transcript("caller", &challenge, &claim)).as_ref().to_vec();
        send(&stream, &Introduction { claim: claim.clone(), proof })?;
        let proof = receive::<Result<Vec<u8>, String>>(&stream, PATIENCE)?.map_err(Failure::Refused)?;
        let verified = hmac::verify(&self.key, &transcript("called", &challenge, &claim), &proof);
        verified.map(|()| stream).map_err(|_| Failure::Refused("it does not know the secret".to_owned()))
    }

    pub(super) fn admit(&self, stream: &TcpStream) -> Result<Purpose, Failure> {
        let challenge: Nonce = rand::random();
        stream.set_nodelay(true)?;
        send(stream, &challenge)?;
        let Introduction { claim, proof } = receive(stream, PATIENCE)?;
        let verdict = hmac::verify(&self.key, &transcript("caller", &challenge, &claim), &proof)
            .map_err(|_| "the two nodes have different secrets".to_owned())
            .and_then(|()| self.read_claim(&claim));
        let proof = hmac::sign(&self.key, &transcript("called", &challenge, &claim));
        send(stream, &verdict.as_ref().map(|_| proof.as_ref()))?;
        verdict.map_err(Failure::Refused)
    }

    fn read_claim(&self, claim: &str) -> Result<Purpose, String> {
        let Claim { version, purpose, .. } = serde_json::from_str(claim).map_err(|error| error.to_string())?;
        if version != self.version {
            return Err(format!("a node of version {version} cannot join one of version {}", self.version));
        }
        serde_json::from_str(&purpose).map_err(|error| error.to_string())
    }
}

fn transcript(side: &str, challenge: &Nonce, claim: &str) -> Vec<u8> {
    [side.as_bytes(), challenge, claim.as_bytes()].concat()
}

fn to_json(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("a message is plain data")
}

pub(super) fn send(mut stream: &TcpStream, message: &impl Serialize) -> io::Result<()> {
    let json = to_json(message);
    stream.write_all(&[&(json.len() as u32).to_le_bytes(), json.as_bytes()].concat())
}

pub(super) fn receive<T: DeserializeOwned>(stream: &TcpStream, patience: Duration) -> io::Result<T> {
    let (mut reader, mut len) = (Until(stream, Instant::now() + patience), [0; 4]);
    reader.read_exact(&mut len)?;
    let stranger = || io::Error::other("it does not speak as a node of a cluster does");
    let len = Some(u32::from_le_bytes(len)).filter(|&len| len <= MAX_MESSAGE_BYTES).ok_or_else(stranger)?;
    let mut json = vec![0; len as usize];
    reader.read_exact(&mut json)?;
    serde_json::from_slice(&json).map_err(|_| stranger())
}

/// A caller that sends a byte now and then gains no time by it.
struct Until<'a>(&'a TcpStream, Instant);

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.saturating_duration_since(Instant::now());
        let read = if left.is_zero() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) };
        match read.and_then(|()| self.0.set_read_timeout(Some(left))).and_then(|()| self.0.read(buffer)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(io::Error::other("it does not answer")),
            read => read,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// What the caller and the one that is called make of each other.
    fn meet(caller: &Credentials, called: &Credentials) -> (Result<(), String>, Result<Purpose, String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::scope(|scope| {
            let admitted = scope.spawn(|| called.admit(&listener.accept().unwrap().0).map_err(|it| it.to_string()));
            (caller.dial(&address, &Purpose::Probe).map(drop).map_err(|it| it.to_string()), admitted.join().unwrap())
        })
    }

    #[test]
    fn nodes_must_share_the_secret_and_the_version() {
        let ours = Credentials::new("ours");
        assert_eq!(meet(&ours, &ours), (Ok(()), Ok(Purpose::Probe)));
        let refusal = "the two nodes have different secrets".to_owned();
        assert_eq!(meet(&Credentials::new("theirs"), &ours), (Err(refusal.clone()), Err(refusal)));
        let refusal = format!("a node of version 0.0.1 cannot join one of version {}", ours.version);
        let older = Credentials { version: "0.0.1".to_owned(), ..ours.clone() };
        assert_eq!(meet(&older, &ours), (Err(refusal.clone()), Err(refusal)));
    }

    #[test]
    fn a_node_does_not_follow_one_that_only_pretends_to_know_the_secret() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let pretender = std::thread::spawn(move || {
            let stream = listener.accept().unwrap().0;
            send(&stream, &Nonce::default()).unwrap();
            let Introduction { proof, .. } = receive(&stream, PATIENCE).unwrap();
            send(&stream, &Ok::<_, String>(proof)).unwrap();
        });
        let failure = Credentials::new("ours").dial(&address, &Purpose::Probe).unwrap_err();
        assert_eq!(failure.to_string(), "it does not know the secret");
        pretender.join().unwrap();
    }
}
