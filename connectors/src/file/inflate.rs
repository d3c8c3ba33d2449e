//! The contents of a gzip or zstd file, which can only be computed from its start.
//!
//! A window slides over them. Reading on costs only what is new; going back starts again.

use std::io::{self, BufRead, ErrorKind, Read};
use std::ops::Range;

use flate2::bufread::GzDecoder;
use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::contents::{FINGERPRINT_BYTES, Stored};
use super::unreadable;

const FEED_BYTES: u64 = 256 << 10;
const STEP_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// The compressed bytes at hand. When they run out a decoder stops, and can go on once there are more.
#[derive(Default)]
struct Feed(io::Cursor<Vec<u8>>);

impl BufRead for Feed {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf().and_then(|rest| if rest.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { Ok(rest) })
    }

    fn consume(&mut self, len: usize) {
        self.0.consume(len);
    }
}

impl Read for Feed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.0.read(buffer)
    }
}

/// A file is any number of members, each compressed by itself.
enum Member {
    Between(Feed),
    Gzip(Box<GzDecoder<Feed>>),
    Zstd(zstd::Decoder<'static, Feed>),
}

impl Member {
    fn feed(&mut self) -> &mut Feed {
        match self {
            Self::Between(feed) => feed,
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.get_mut(),
        }
    }

    /// Adds up to `len` bytes, which may be none, to the window.
    fn advance(&mut self, codec: Codec, len: u64, window: &mut Vec<u8>) -> io::Result<()> {
        let decoder: &mut dyn Read = match self {
            Self::Gzip(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
            Self::Between(feed) => {
                feed.fill_buf()?;
                let feed = std::mem::take(feed);
                *self = match codec {
                    Codec::Gzip => Self::Gzip(Box::new(GzDecoder::new(feed))),
                    Codec::Zstd => Self::Zstd(zstd::Decoder::with_buffer(feed)?.single_frame()),
                };
                return Ok(());
            }
        };
        if (decoder.take(len).read_to_end(window)? as u64) < len {
            *self = Self::Between(std::mem::take(self.feed()));
        }
        Ok(())
    }
}

pub(super) struct Inflater {
    codec: Codec,
    member: Member,
    /// The compressed bytes so far.
    fed: u64,
    /// The first bytes, which every fingerprint needs.
    head: Vec<u8>,
    window_start: u64,
    window: Vec<u8>,
}

impl Inflater {
    pub fn new(codec: Codec) -> Self {
        let member = Member::Between(Feed::default());
        Self { codec, member, fed: 0, head: Vec::new(), window_start: 0, window: Vec::new() }
    }

    /// Also frees its memory.
    pub fn restart(&mut self) {
        *self = Self::new(self.codec);
    }

    /// After a read that came short, whether the file ends as a finished one does.
    pub fn is_complete(&self) -> bool {
        matches!(self.member, Member::Between(_))
    }

    /// Gives less than the range at the end of the file.
    pub fn read(&mut self, stored: &Stored, range: Range<u64>) -> SqlResult<Vec<u8>> {
        if let Some(bytes) = self.head.get(range.start as usize..range.end as usize) {
            return Ok(bytes.to_vec());
        } else if range.start < self.window_start {
            self.restart();
        }
        loop {
            self.slide(range.start.saturating_sub(FINGERPRINT_BYTES));
            let missing = range.end.saturating_sub(self.window_start + self.window.len() as u64);
            if missing == 0 || !self.advance(stored, missing.min(STEP_BYTES))? {
                break;
            }
        }
        let at = |place: u64| self.window.len().min((place - self.window_start) as usize);
        Ok(self.window[at(range.start)..at(range.end)].to_vec())
    }

    /// False if the file has no more.
    fn advance(&mut self, stored: &Stored, len: u64) -> SqlResult<bool> {
        let outcome = self.member.advance(self.codec, len, &mut self.window);
        if self.window_start == 0 && self.head.len() < FINGERPRINT_BYTES as usize {
            self.head = self.window[..self.window.len().min(FINGERPRINT_BYTES as usize)].to_vec();
        }
        match outcome {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let bytes = stored.read_up_to(self.fed..self.fed + FEED_BYTES)?;
                self.fed += bytes.len() as u64;
                *self.member.feed() = Feed(io::Cursor::new(bytes));
                Ok(self.member.feed().fill_buf().is_ok())
            }
            Err(error) => {
                self.restart();
                let message = format!("its compressed data is damaged: {error}");
                Err(unreadable(&stored.name, SqlError::new(SqlState::BadCopyFileFormat, message)))
            }
        }
    }

    fn slide(&mut self, start: u64) {
        let passed = self.window.len().min(start.saturating_sub(self.window_start) as usize);
        if passed > 0 && self.head.len() == FINGERPRINT_BYTES as usize {
            self.window = self.window.split_off(passed);
            self.window_start += passed as u64;
        }
    }
}
