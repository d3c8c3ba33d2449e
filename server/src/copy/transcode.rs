//! Text in another encoding, turned into UTF-8 as it arrives.

use encoding_rs::{Decoder, DecoderResult, Encoding};

pub(super) struct Transcoder(Decoder);

impl Transcoder {
    pub fn new(encoding: &'static Encoding) -> Self {
        Self(encoding.new_decoder())
    }

    /// Each invalid sequence becomes a NUL, which is then refused with the number of its line.
    pub fn push(&mut self, mut data: &[u8], is_last: bool, out: &mut Vec<u8>) {
        let mut block = [0; 4096];
        loop {
            let (result, read, written) = self.0.decode_to_utf8_without_replacement(data, &mut block, is_last);
            out.extend_from_slice(&block[..written]);
            data = &data[read..];
            match result {
                DecoderResult::InputEmpty => return,
                DecoderResult::Malformed(..) => out.push(0),
                DecoderResult::OutputFull => {}
            }
        }
    }
}
