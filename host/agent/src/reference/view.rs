//! What a model may see (MCPL §19.5). No address ever appears here, whatever the disposition.

use std::borrow::Cow;

use vivarium_protocol::Printable;

use super::Testimony;

/// How much of a server's string a stub shows before [`TRUNCATION_MARK`].
pub const MAX_LABEL_CHARS: usize = 120;
pub const TRUNCATION_MARK: char = '…';
/// No stub is longer than this.
pub const MAX_STUB_CHARS: usize = 512;
/// No wake text or tool history is longer than this.
pub const MAX_TEXT_CHARS: usize = 100_000;

/// Where content came from.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Tool(&'a str),
    /// A push event of this feature set.
    Event(&'a str),
    Channel(&'a str),
    /// An injection in this namespace.
    Injection(&'a str),
    /// An inference request of this feature set.
    Prompt(&'a str),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// Media that came in the message, as base64.
    Inline {
        mime_type: String,
        data: String,
    },
    /// Stands for the reference with this id.
    Stub {
        id: String,
        text: String,
    },
    /// Stands for an invalid block, so that it differs from nothing having been sent.
    Withheld(&'static str),
}

impl Piece {
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Stub { text, .. } => text.into(),
            Self::Inline { mime_type, data } => format!(
                "[{mime_type}, {} bytes inline]",
                data.trim_end_matches('=').len() * 3 / 4
            )
            .into(),
            Self::Withheld(why) => format!("[a block was withheld: {why}]").into(),
        }
    }
}

impl View {
    /// A heading, then a line or more for each piece, within [`MAX_TEXT_CHARS`].
    pub fn text(&self, heading: &str) -> String {
        let pieces: Vec<Cow<str>> = self.pieces.iter().map(Piece::text).collect();
        let lines = pieces
            .iter()
            .flat_map(|piece| std::iter::once('\n').chain(piece.chars()));
        cut(heading.chars().chain(lines), MAX_TEXT_CHARS - 1)
    }
}

pub(super) fn stub(id: &str, testimony: &Testimony, source: Source<'_>) -> String {
    let name = testimony
        .name
        .as_deref()
        .map(|name| format!(" \"{}\"", label(name)))
        .unwrap_or_default();
    let mime_type = testimony
        .mime_type
        .as_deref()
        .map_or("no type".into(), label);
    let size = testimony
        .size_bytes
        .map_or("no size".into(), |size| format!("{size} bytes"));
    let source = match source {
        Source::Tool(name) => format!("the tool {}", label(name)),
        Source::Event(set) => format!("an event of {}", label(set)),
        Source::Channel(id) => format!("a message in {}", label(id)),
        Source::Injection(namespace) => format!("an injection of {}", label(namespace)),
        Source::Prompt(set) => format!("a prompt of {}", label(set)),
    };
    format!("[{id}{name} (claimed: {mime_type}, {size}) from {source}]")
}

/// A server's string, short, on one line, and without control or direction characters.
pub(crate) fn label(text: &str) -> String {
    cut(
        text.chars()
            .filter(|c| !Printable::is_unsafe(*c) && !matches!(c, '\u{2028}' | '\u{2029}')),
        MAX_LABEL_CHARS,
    )
}

fn cut(mut chars: impl Iterator<Item = char>, limit: usize) -> String {
    let mut text: String = chars.by_ref().take(limit).collect();
    text.extend(chars.next().map(|_| TRUNCATION_MARK));
    text
}
