//! Splits input into lines. A bad line is an item and not an error, since an error would end the
//! stream.

use std::io;

use bytes::{Buf as _, BytesMut};
use tokio_util::codec::Decoder;
use vivarium_policy::{Limit, LimitReached, Limits};
use vivarium_protocol::{RpcError, code, text};

use crate::duplex::Frame;

/// Unlike Tokio's `LinesCodec`, this goes on after a line that is too long or is not text.
pub(crate) struct Lines {
    most: usize,
    too_long: LimitReached,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    /// The rest of a line that has been refused is still to come.
    is_skipping: bool,
}

impl Lines {
    pub fn new(limits: &Limits) -> Self {
        Self {
            most: limits.size(Limit::MessageSize),
            too_long: limits.reached(Limit::MessageSize),
            searched: 0,
            is_skipping: false,
        }
    }

    /// Returns `None` for a blank line.
    fn frame(&self, line: &[u8]) -> Option<Frame<String>> {
        if line.len() > self.most {
            return Some(Err(RpcError::invalid_request(self.too_long)));
        }
        match text::decode(line) {
            Ok(text) if text.trim().is_empty() => None,
            Ok(text) => Some(Ok(text.trim().into())),
            Err(error) => Some(Err(RpcError::new(code::PARSE_ERROR, error))),
        }
    }
}

impl Decoder for Lines {
    type Item = Frame<String>;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        loop {
            let end =
                memchr::memchr(b'\n', &buffer[self.searched..]).map(|found| self.searched + found);
            if end.is_none() && buffer.len() <= self.most {
                self.searched = buffer.len();
                return Ok(None);
            }
            let line = &buffer[..end.unwrap_or(buffer.len())];
            let frame = if self.is_skipping {
                None
            } else {
                self.frame(line)
            };
            buffer.advance(end.map_or(line.len(), |end| end + 1));
            self.searched = 0;
            self.is_skipping = end.is_none();
            if frame.is_some() {
                return Ok(frame);
            }
        }
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        if buffer.last().is_some_and(|last| *last != b'\n') {
            buffer.extend_from_slice(b"\n");
        }
        self.decode(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_input_is_cut() {
        let input =
            b"\xef\xbb\xbfone\r\n\n12345678\n123456789\na line that is far too long\n\xff\nlast";
        for size in 1..=input.len() {
            let (mut lines, mut buffer) = (
                Lines {
                    most: 8,
                    ..Lines::new(&Limits::default())
                },
                BytesMut::new(),
            );
            let mut frames = Vec::new();
            for chunk in input.chunks(size) {
                buffer.extend_from_slice(chunk);
                frames.extend(std::iter::from_fn(|| lines.decode(&mut buffer).unwrap()));
                assert!(buffer.len() <= 8);
            }
            frames.extend(std::iter::from_fn(|| {
                lines.decode_eof(&mut buffer).unwrap()
            }));
            let frames: Vec<_> = frames
                .iter()
                .map(|frame| frame.as_deref().map_err(|error| error.code))
                .collect();
            let (too_long, not_text) = (Err(code::INVALID_REQUEST), Err(code::PARSE_ERROR));
            assert_eq!(
                frames,
                [
                    Ok("one"),
                    Ok("12345678"),
                    too_long,
                    too_long,
                    not_text,
                    Ok("last")
                ],
                "{size}"
            );
        }
    }
}
