//! Turns echoes of secrets back into placeholders.

use std::{borrow::Cow, cmp::Reverse, sync::Arc};

use aho_corasick::AhoCorasick;
use base64::{Engine as _, engine::general_purpose::STANDARD_NO_PAD};
use percent_encoding::utf8_percent_encode;

use super::swap::ESCAPED_IN_URLS;

/// Finds every secret of a deployment, in each form that the host may have sent it.
pub(crate) struct Redactor {
    forms: AhoCorasick,
    /// The placeholder that stands for each form, in the same order.
    placeholders: Vec<String>,
    spans_lines: bool,
}

fn forms(value: &str) -> Vec<String> {
    // Servers trim header values.
    let mut forms = vec![
        value.into(),
        value.trim().into(),
        utf8_percent_encode(value, ESCAPED_IN_URLS).to_string(),
    ];
    forms.push(url::form_urlencoded::byte_serialize(value.as_bytes()).collect());
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    forms.extend([json.into(), json.replace('/', "\\/")]);
    // In Basic credentials, the form is every character that holds a bit of the user name, or of a
    // password at any offset.
    forms.push(STANDARD_NO_PAD.encode(format!("{value}:"))[..(value.len() * 8).div_ceil(6)].into());
    forms.extend(
        (1..=3).map(|lead| STANDARD_NO_PAD.encode(":".repeat(lead) + value)[lead * 8 / 6..].into()),
    );
    // A value may name its scheme, as `Bearer KEY` does, and a server echoes only the key.
    if let Some((scheme, key)) = value.split_once(' ')
        && !key.contains(char::is_whitespace)
        && (key.len() >= 16
            || ["basic", "bearer", "token"].contains(&&*scheme.to_ascii_lowercase()))
    {
        forms.push(key.into());
    }
    forms.retain(|form| !form.is_empty());
    forms.sort();
    forms.dedup();
    forms
}

impl Redactor {
    /// Takes values with their placeholders. Returns `None` if there is nothing to find.
    pub fn new<'a>(secrets: impl Iterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let (forms, placeholders): (Vec<_>, Vec<_>) = secrets
            .filter(|(value, _)| !value.is_empty())
            .flat_map(|(value, placeholder)| {
                forms(value)
                    .into_iter()
                    .map(move |form| (form, placeholder.to_owned()))
            })
            .unzip();
        (!forms.is_empty()).then(|| Self {
            spans_lines: forms.iter().any(|form| form.contains('\n')),
            forms: AhoCorasick::new(forms)
                .expect("secrets are far smaller than the automaton's limit"),
            placeholders,
        })
    }

    pub fn redact<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.forms.is_match(bytes) {
            self.copy(bytes, 0, bytes.len()).0.into()
        } else {
            bytes.into()
        }
    }

    /// Copies `bytes[start..end]`, replacing the echoes that begin before `end`. Also returns how
    /// far they reach.
    fn copy(&self, bytes: &[u8], start: usize, end: usize) -> (Vec<u8>, usize) {
        // Overlaps count, or one match could break up the next and let the rest of it through.
        let mut echoes: Vec<_> = self
            .forms
            .find_overlapping_iter(bytes)
            .filter(|echo| echo.start() < end)
            .collect();
        echoes.sort_by_key(|echo| (echo.start(), Reverse(echo.end())));
        let (mut clean, mut done) = (Vec::with_capacity(end), start);
        for echo in echoes {
            if echo.end() > done {
                clean.extend_from_slice(&bytes[done..echo.start().max(done)]);
                clean.extend_from_slice(self.placeholders[echo.pattern().as_usize()].as_bytes());
                done = echo.end();
            }
        }
        clean.extend_from_slice(&bytes[done.min(end)..end]);
        (clean, done.max(end))
    }
}

/// Redacts a body that arrives in pieces.
pub(crate) struct StreamRedactor {
    redactor: Arc<Redactor>,
    held: Vec<u8>,
    /// How much of `held` a placeholder has already stood for.
    replaced: usize,
}

impl StreamRedactor {
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Self {
            redactor,
            held: Vec::new(),
            replaced: 0,
        }
    }

    /// Returns what is safe to pass on. It holds back the end of the last line whatever that says:
    /// holding back only what looks like the start of a secret would let a guest guess it byte by
    /// byte.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(piece);
        let tail = self
            .held
            .len()
            .saturating_sub(self.redactor.forms.max_pattern_len() - 1);
        let line_end = self.held[tail..]
            .iter()
            .rposition(|byte| *byte == b'\n' && !self.redactor.spans_lines);
        self.release(tail + line_end.map_or(0, |at| at + 1))
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    fn release(&mut self, count: usize) -> Vec<u8> {
        let (clean, reached) = self.redactor.copy(&self.held, self.replaced, count);
        self.held.drain(..count);
        self.replaced = reached - count;
        clean
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn redactor(values: &[&str]) -> Arc<Redactor> {
        Arc::new(Redactor::new(values.iter().map(|value| (*value, "#"))).unwrap())
    }

    #[test]
    fn a_body_is_redacted_alike_however_it_is_cut() {
        let redactor = redactor(&["k3y/\"one\"", "line\nbreak", "abcabc"]);
        let body = b"k3y/\"one\" k3y%2F%22one%22\nk3y/\\\"one\\\" line\nbreak abcabcabc k3y/\"on";
        for size in 1..=body.len() {
            let mut stream = StreamRedactor::new(redactor.clone());
            let mut clean: Vec<_> = body
                .chunks(size)
                .flat_map(|piece| stream.push(piece))
                .collect();
            clean.extend(stream.finish());
            assert_eq!(
                String::from_utf8(clean).unwrap(),
                "# #\n# # ## k3y/\"on",
                "pieces of {size}"
            );
        }
    }

    #[test]
    fn what_is_held_back_does_not_depend_on_a_guess_and_whole_lines_pass_at_once() {
        let passed =
            |piece: &str| StreamRedactor::new(redactor(&["sesame-0123"])).push(piece.as_bytes());
        let padding = ".".repeat(40);
        assert_eq!(
            passed(&format!("{padding}ses")),
            passed(&format!("{padding}xyz"))
        );
        assert_eq!(passed("data: 1\n\nda"), b"data: 1\n\n");
    }

    #[test]
    fn redacted_basic_credentials_hold_no_bit_of_the_secret() {
        for length in 9..12 {
            for (before, after) in [
                ("u:", ""),
                ("us:", ""),
                ("use:", ""),
                (":", ""),
                ("", ":"),
                ("", ":x"),
            ] {
                let [one, other] = ["0", "O"].map(|letter| {
                    let value = letter.repeat(length);
                    let sent = STANDARD.encode(format!("{before}{value}{after}"));
                    redactor(&[&value]).redact(sent.as_bytes()).into_owned()
                });
                assert_eq!(one, other, "{before}…{after}");
            }
        }
    }
}
