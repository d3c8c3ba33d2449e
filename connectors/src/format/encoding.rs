//! Character encodings.

use std::borrow::Cow;

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use millrace_scalar::SqlResult;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::options::invalid_value;

/// Takes the web's names, and PostgreSQL's such as `WIN1252`.
pub fn by_name(name: &str) -> SqlResult<&'static Encoding> {
    let label = name.to_ascii_lowercase().replace("win1", "windows-1").replace("utf16", "utf-16");
    Encoding::for_label(label.as_bytes())
        .or_else(|| Encoding::for_label(label.replace('_', "-").as_bytes()))
        .filter(|&encoding| encoding.is_ascii_compatible() || encoding == UTF_16LE || encoding == UTF_16BE)
        .ok_or_else(|| invalid_value("encoding", name).hint("Examples are utf-8, utf-16, latin1 and windows-1251."))
}

/// By a byte-order mark, or by the zeros in two Latin characters.
pub fn utf16_encoding(head: &[u8]) -> Option<&'static Encoding> {
    match head {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => Some(UTF_16BE),
        _ => None,
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Charset {
    #[serde(serialize_with = "write_name", deserialize_with = "read_name")]
    encoding: &'static Encoding,
    /// The length of the byte-order mark.
    pub mark_len: usize,
    /// Whether a line that is not UTF-8 is Windows-1252, as spreadsheets write it.
    may_be_legacy: bool,
}

fn write_name<S: Serializer>(encoding: &&'static Encoding, serializer: S) -> Result<S::Ok, S::Error> {
    encoding.name().serialize(serializer)
}

fn read_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Encoding, D::Error> {
    by_name(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Charset {
    pub fn detect(head: &[u8], declared: Option<&'static Encoding>, allow_legacy: bool) -> Self {
        let unmarked = declared.or_else(|| utf16_encoding(head));
        match Encoding::for_bom(head).or(unmarked.map(|encoding| (encoding, 0))) {
            Some((encoding, mark_len)) => Self { encoding, mark_len, may_be_legacy: false },
            None => Self { encoding: UTF_8, mark_len: 0, may_be_legacy: allow_legacy },
        }
    }

    pub fn is_utf8(self) -> bool {
        self.encoding == UTF_8
    }

    pub fn unit_len(self) -> usize {
        if self.encoding.is_ascii_compatible() { 1 } else { 2 }
    }

    /// One byte for each code unit, with ASCII unchanged: enough to find quotes and the ends of lines.
    pub fn units(self, bytes: &[u8]) -> Cow<'_, [u8]> {
        if self.unit_len() == 1 {
            return Cow::Borrowed(bytes);
        }
        let low = usize::from(self.encoding == UTF_16BE);
        bytes.chunks_exact(2).map(|unit| if unit[1 - low] == 0 { unit[low] } else { 0xff }).collect()
    }

    /// Each invalid sequence becomes a NUL, which no format accepts, so only its own record is lost.
    pub fn transcode(self, bytes: &[u8], terminator: u8) -> String {
        let mut text = String::with_capacity(bytes.len());
        if !self.may_be_legacy {
            append(self.encoding, bytes, &mut text);
            return text;
        }
        for line in bytes.split_inclusive(|&byte| byte == terminator) {
            // A line with some multi-byte UTF-8 in it is damaged, not in another encoding.
            let is_legacy = line.utf8_chunks().all(|chunk| chunk.valid().is_ascii());
            append(if is_legacy { WINDOWS_1252 } else { UTF_8 }, line, &mut text);
        }
        text
    }
}

fn append(encoding: &'static Encoding, mut bytes: &[u8], text: &mut String) {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut block = [0; 1024];
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut block, true);
        text.push_str(&String::from_utf8_lossy(&block[..written]));
        bytes = &bytes[read..];
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::Malformed(..) => text.push('\0'),
            DecoderResult::OutputFull => {}
        }
    }
}
