//! What is kept of a line that is too long to hold, to tell which request it belongs to.

/// This leaves room for an id of the greatest length, and for a method.
const MAX_BYTES: usize = 4096;

/// A JSON object with everything inside its members' objects and arrays left out. It takes the text
/// in any pieces, since some servers write the id last.
#[derive(Default)]
pub(super) struct Outline {
    kept: Vec<u8>,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Outline {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match (self.is_in_string, byte) {
                _ if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.is_in_string = !self.is_in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if before.min(self.depth) <= 1 && self.kept.len() < MAX_BYTES {
                self.kept.push(byte);
            }
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_outer_members_stay_wherever_the_text_is_cut() {
        let text = br#"{"result":{"id":1,"text":"}\"]\\","list":[{}]},"jsonrpc":"2.0","id":7}"#;
        for cut in 0..text.len() {
            let mut outline = Outline::default();
            outline.feed(&text[..cut]);
            outline.feed(&text[cut..]);
            assert_eq!(
                outline.into_bytes(),
                br#"{"result":{},"jsonrpc":"2.0","id":7}"#
            );
        }
    }
}
