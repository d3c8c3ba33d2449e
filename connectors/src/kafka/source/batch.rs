//! A run of one partition's messages, copied out of the client.

use rdkafka::Message as _;
use rdkafka::message::BorrowedMessage;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::kafka::client::headers;

/// Of a key and a value together.
pub(super) const MAX_RECORD_BYTES: usize = 16 << 20;

/// What makes a task of a few milliseconds.
const FULL_BYTES: usize = 1 << 20;
const FULL_MESSAGES: usize = 8192;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// The key and then the value of each message.
    #[serde(with = "millrace_incremental::wire::whole")]
    bytes: Vec<u8>,
    pub(super) messages: Vec<Message>,
    /// An object for each message, if a column wants them.
    pub(super) headers: Vec<String>,
    header_bytes: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Message {
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// Such a message has neither key nor value here.
    pub is_oversized: bool,
    start: u32,
    key_len: Option<u32>,
    value_len: Option<u32>,
}

impl Batch {
    #[inline]
    pub(super) fn push(&mut self, message: &BorrowedMessage, with_headers: bool) {
        let is_oversized = message.key_len() + message.payload_len() > MAX_RECORD_BYTES;
        let start = self.bytes.len() as u32;
        let [key_len, value_len] = [message.key(), message.payload()].map(|part| {
            let part = part.filter(|_| !is_oversized)?;
            self.bytes.extend_from_slice(part);
            Some(part.len() as u32)
        });
        let (offset, timestamp) = (message.offset(), message.timestamp().to_millis());
        self.messages.push(Message { offset, timestamp, is_oversized, start, key_len, value_len });
        if with_headers {
            let object = header_object(message);
            self.header_bytes += object.len();
            self.headers.push(object);
        }
    }

    pub(super) fn len_bytes(&self) -> usize {
        self.bytes.len() + self.header_bytes
    }

    pub(super) fn is_full(&self) -> bool {
        self.len_bytes() >= FULL_BYTES || self.messages.len() >= FULL_MESSAGES
    }

    /// Stands for both the work and the memory that it takes.
    pub(super) fn cost(&self) -> usize {
        4096 + 2 * self.len_bytes() + 96 * self.messages.len()
    }

    pub(super) fn key(&self, message: &Message) -> Option<&[u8]> {
        Some(&self.bytes[message.start as usize..][..message.key_len? as usize])
    }

    pub(super) fn value(&self, message: &Message) -> Option<&[u8]> {
        let start = message.start + message.key_len.unwrap_or(0);
        Some(&self.bytes[start as usize..][..message.value_len? as usize])
    }

    /// A sum over the messages, so that it does not depend on where batches end, and ranges can be joined and split.
    pub(super) fn checksum(&self) -> u64 {
        let hash = |message: &Message| {
            let len = message.key_len.unwrap_or(0) + message.value_len.unwrap_or(0);
            let seed = (message.offset as u64).rotate_left(32) ^ message.timestamp.unwrap_or(0) as u64;
            xxh3_64_with_seed(&self.bytes[message.start as usize..][..len as usize], seed)
        };
        self.messages.iter().map(hash).fold(0, u64::wrapping_add)
    }

    /// The offset of a message, and what to show of it if it is rejected.
    pub fn quote(&self, index: usize) -> (u64, &[u8]) {
        let message = &self.messages[index];
        (message.offset as u64, self.value(message).or(self.key(message)).unwrap_or_default())
    }
}

fn header_object(message: &BorrowedMessage) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}");
    let members = headers(message).map(|header| (header.key.to_owned(), header.value.map(text).into()));
    serde_json::Value::Object(members.collect()).to_string()
}
