//! How the log file is laid out: a preamble, then frames.

/// Names the format and, in its last four bytes, the version.
pub const PREAMBLE: [u8; 16] = *b"millrace log\x01\0\0\0";
pub const MAGIC_BYTES: usize = 12;

/// What comes before each record.
#[derive(Clone, Copy)]
pub struct Header {
    pub record_bytes: u64,
    /// How much of the file was known to be durable when this frame was written.
    pub durable: u64,
    pub record_checksum: u32,
}

impl Header {
    pub const BYTES: usize = 24;
    const FIELD_BYTES: usize = 20;

    pub fn encode(self, offset: u64) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.record_bytes.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.durable.to_le_bytes());
        bytes[16..20].copy_from_slice(&self.record_checksum.to_le_bytes());
        let checksum = Self::checksum(&bytes, offset);
        bytes[Self::FIELD_BYTES..].copy_from_slice(&checksum);
        bytes
    }

    /// `None` unless these bytes were written as a header at this offset.
    pub fn decode(bytes: &[u8], offset: u64) -> Option<Self> {
        let header = Self {
            record_bytes: u64::from_le_bytes(*bytes.first_chunk()?),
            durable: u64::from_le_bytes(*bytes.get(8..)?.first_chunk()?),
            record_checksum: u32::from_le_bytes(*bytes.get(16..)?.first_chunk()?),
        };
        let plausible = (PREAMBLE.len() as u64..=offset).contains(&header.durable);
        (plausible && *bytes.get(Self::FIELD_BYTES..Self::BYTES)? == Self::checksum(bytes, offset)).then_some(header)
    }

    /// Covers the offset, so that a copy of a frame inside a record does not pass for a frame.
    fn checksum(bytes: &[u8], offset: u64) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&offset.to_le_bytes());
        hasher.update(&bytes[..Self::FIELD_BYTES]);
        hasher.finalize().to_le_bytes()
    }
}
