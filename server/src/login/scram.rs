//! The server's side of SCRAM-SHA-256 (RFC 5802 and RFC 7677), with verifiers in PostgreSQL's format.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use millrace_scalar::{SqlError, SqlResult, SqlState};
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

pub const MECHANISM: &str = "SCRAM-SHA-256";
/// Also proves that both ends see the same TLS certificate.
pub const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
/// A client may supply a verifier, and checking a password on HTTP costs the server its iterations.
const MAX_ITERATIONS: u32 = 1_000_000;
const SALT_BYTES: usize = 16;

type Key = [u8; 32];

/// Checks a password, but cannot stand in for it.
#[derive(Clone)]
pub struct Verifier {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    stored_key: Key,
    server_key: Key,
}

impl Verifier {
    pub fn new(password: &str) -> Self {
        Self::derive(password, rand::random::<[u8; SALT_BYTES]>().into(), ITERATIONS)
    }

    /// Looks like any other, and the same seed gives the same salt.
    pub(super) fn unmatchable(seed: &[u8]) -> Self {
        let salt = seed[..SALT_BYTES].to_vec();
        Self { iterations: ITERATIONS, salt, stored_key: rand::random(), server_key: rand::random() }
    }

    fn derive(password: &str, salt: Vec<u8>, iterations: NonZeroU32) -> Self {
        // As in PostgreSQL, a password that cannot be normalised, or of which that leaves nothing, is taken as it is.
        let password =
            stringprep::saslprep(password).ok().filter(|it| !it.is_empty()).unwrap_or(Cow::Borrowed(password));
        let mut salted = Key::default();
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, password.as_bytes(), &mut salted);
        let (stored_key, server_key) = (hash(&sign(&salted, "Client Key")), sign(&salted, "Server Key"));
        Self { iterations, salt, stored_key, server_key }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (parameters, keys) = text.strip_prefix(MECHANISM)?.strip_prefix('$')?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) = (parameters.split_once(':')?, keys.split_once(':')?);
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: BASE64.decode(salt).ok()?,
            stored_key: decode_key(stored_key)?,
            server_key: decode_key(server_key)?,
        })
    }

    /// Of what stands after `PASSWORD`: a password, or a verifier that the client has made of it.
    pub fn from_sql(written: &str) -> SqlResult<Self> {
        let digits = written.strip_prefix("md5").unwrap_or_default();
        if digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(SqlError::unsupported("MD5 password hashes are not supported")
                .hint("Give the password itself, or a SCRAM-SHA-256 verifier."));
        }
        match Self::parse(written) {
            Some(verifier) if verifier.iterations.get() > MAX_ITERATIONS => {
                let message = format!("a verifier may have at most {MAX_ITERATIONS} iterations");
                Err(SqlError::new(SqlState::ProgramLimitExceeded, message))
            }
            // As in PostgreSQL, an empty password is none, also when psql's `\password` has made a verifier of it.
            Some(verifier) if verifier.matches("") => Ok(Self::unmatchable(&rand::random::<[u8; SALT_BYTES]>())),
            verifier => Ok(verifier.unwrap_or_else(|| Self::new(written))),
        }
    }

    pub(super) fn matches(&self, password: &str) -> bool {
        Self::derive(password, self.salt.clone(), self.iterations).stored_key.ct_eq(&self.stored_key).into()
    }

    /// Stands for this verifier together with a password, to whoever knows the secret.
    pub(super) fn fingerprint(&self, password: &str, secret: &hmac::Key) -> Vec<u8> {
        hmac::sign(secret, &[&self.stored_key, password.as_bytes()].concat()).as_ref().to_vec()
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, stored, server] = [&self.salt[..], &self.stored_key, &self.server_key].map(|it| BASE64.encode(it));
        write!(f, "{MECHANISM}${}:{salt}${stored}:{server}", self.iterations)
    }
}

/// A login between the client's two messages.
pub struct Exchange {
    verifier: Verifier,
    /// What the client's last message must have before its proof.
    expected: String,
    client_first: String,
    pub challenge: String,
}

impl Exchange {
    /// `binding` is the hash of the certificate, if the client was offered [`BOUND_MECHANISM`].
    pub fn start(verifier: Verifier, mechanism: &str, message: &str, binding: Option<&[u8]>) -> SqlResult<Self> {
        let (flag, client_first) = message.split_once(",,").ok_or_else(malformed)?;
        let bound = match (mechanism, flag, binding) {
            (BOUND_MECHANISM, "p=tls-server-end-point", Some(binding)) => binding,
            (MECHANISM, "n", _) | (MECHANISM, "y", None) => &[],
            (MECHANISM, "y", Some(_)) => {
                let message = "SCRAM channel binding negotiation error";
                return Err(SqlError::new(SqlState::InvalidAuthorizationSpecification, message)
                    .detail("The client did not see the server's offer of channel binding."));
            }
            _ => return Err(malformed()),
        };
        // The name here is ignored in favour of the one in the start-up message.
        let mut attributes = client_first.split(',');
        let client_nonce = attributes.next().filter(|name| name.starts_with("n=")).and(attributes.next());
        let client_nonce = client_nonce.and_then(|nonce| nonce.strip_prefix("r=")).ok_or_else(malformed)?;
        let nonce = format!("r={client_nonce}{}", BASE64.encode(rand::random::<[u8; 18]>()));
        Ok(Self {
            expected: format!("c={},{nonce}", BASE64.encode([flag.as_bytes(), b",,", bound].concat())),
            client_first: client_first.to_owned(),
            challenge: format!("{nonce},s={},i={}", BASE64.encode(&verifier.salt), verifier.iterations),
            verifier,
        })
    }

    /// Gives the server's own proof, or `None` if the password is wrong.
    pub fn finish(self, message: &str) -> SqlResult<Option<String>> {
        let (signed, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let proof = decode_key(proof).ok_or_else(malformed)?;
        if !signed.strip_prefix(&self.expected).is_some_and(|rest| rest.is_empty() || rest.starts_with(',')) {
            let message = "SCRAM channel binding or nonce does not match";
            return Err(SqlError::new(SqlState::InvalidAuthorizationSpecification, message));
        }
        let transcript = format!("{},{},{signed}", self.client_first, self.challenge);
        let signature = sign(&self.verifier.stored_key, &transcript);
        let client_key: Key = std::array::from_fn(|index| proof[index] ^ signature[index]);
        let is_right: bool = hash(&client_key).ct_eq(&self.verifier.stored_key).into();
        Ok(is_right.then(|| format!("v={}", BASE64.encode(sign(&self.verifier.server_key, &transcript)))))
    }
}

fn sign(key: &Key, text: &str) -> Key {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
    tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

fn hash(key: &Key) -> Key {
    digest::digest(&digest::SHA256, key).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

fn decode_key(text: &str) -> Option<Key> {
    BASE64.decode(text).ok()?.try_into().ok()
}

pub fn malformed() -> SqlError {
    SqlError::new(SqlState::ProtocolViolation, "malformed SCRAM message")
}
