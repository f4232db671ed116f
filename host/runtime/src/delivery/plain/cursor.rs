//! The places in outboxes that a client hands back to `read_events`.

use std::{collections::BTreeMap, fmt};

use vivarium_protocol::Digest;
use vivarium_store::Scope;

/// The text of a cursor that has passed nothing.
const START: &str = "0";

/// Stands for one outbox. A deployment that is deleted and made again, or restored from a backup,
/// uses its numbers anew, and an old cursor must not acknowledge those.
pub(super) fn outbox_tag(scope: &Scope) -> String {
    let outbox = format!("{}.{}", scope.id(), scope.era());
    format!("{:.8}", Digest::of(outbox.as_bytes()).to_hex())
}

/// The last event that a client has had from each of some outboxes, by their tags.
#[derive(Default)]
pub(super) struct Cursor(pub BTreeMap<String, u64>);

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        if text == START {
            return Some(Self::default());
        }
        let places = text.split(',').map(parse_place);
        places.collect::<Option<_>>().map(Self)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str(START);
        }
        let places = self.0.iter().map(|(tag, seq)| format!("{tag}-{seq}"));
        f.write_str(&places.collect::<Vec<_>>().join(","))
    }
}

/// A place within the text of one event.
pub(super) struct Rest {
    pub tag: String,
    pub seq: u64,
    pub offset: usize,
}

impl Rest {
    pub fn parse(text: &str) -> Option<Self> {
        let (place, offset) = text.split_once('+')?;
        let ((tag, seq), offset) = (parse_place(place)?, offset.parse().ok()?);
        Some(Self { tag, seq, offset })
    }
}

impl fmt::Display for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}+{}", self.tag, self.seq, self.offset)
    }
}

fn parse_place(text: &str) -> Option<(String, u64)> {
    let (tag, seq) = text.split_once('-')?;
    let is_tag = tag.len() == 8 && tag.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_tag.then_some((tag.into(), seq.parse().ok()?))
}
