//! The memories. One never changes its text, and no id is used twice.

use serde::{Deserialize, Serialize};
use vivarium_sdk::{Error, Result, schemars::JsonSchema, store};

use crate::{BUCKET, index, newest_first};

const LONGEST: usize = 2000;
const MOST_PINNED: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
pub struct Note {
    pub id: u64,
    pub text: String,
    /// The day on which it was remembered, in UTC.
    pub date: String,
    pub pinned: bool,
    /// The memories that consolidation merged into this one, word for word.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub originals: Vec<String>,
}

/// The text as it is kept, or why it cannot be.
pub fn check(text: &str) -> Result<&str> {
    match text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}') {
        "" => Err(Error::invalid(
            "there is nothing to remember: the text is blank",
        )),
        text if text.chars().nth(LONGEST).is_some() => Err(Error::invalid(format!(
            "a memory has at most {LONGEST} characters; split this into several"
        ))),
        text => Ok(text),
    }
}

pub fn add(text: &str, originals: Vec<String>) -> Result<Note> {
    // Outside the bucket that is rolled back, so that an old id never comes to mean another memory.
    let id = store::get::<u64>("last-id")?.unwrap_or(0) + 1;
    store::set("last-id", &id)?;
    let date = jiff::Timestamp::now().strftime("%F").to_string();
    let note = Note {
        id,
        text: text.into(),
        date,
        pinned: false,
        originals,
    };
    BUCKET.set(&key(id), &note)?;
    index::add(&note)?;
    Ok(note)
}

pub fn get(id: u64) -> Result<Option<Note>> {
    BUCKET.get(&key(id))
}

pub fn remove(note: &Note) -> Result<()> {
    BUCKET.delete(&key(note.id))?;
    if note.pinned {
        BUCKET.delete(&pin_key(note.id))?;
    }
    index::remove(note)
}

pub fn set_pinned(note: &mut Note, is_pinned: bool) -> Result<()> {
    if note.pinned == is_pinned {
        return Ok(());
    }
    if is_pinned && BUCKET.scan("pin/").count() >= MOST_PINNED {
        return Err(Error::invalid(format!(
            "at most {MOST_PINNED} memories can be pinned; unpin or forget one first"
        )));
    }
    note.pinned = is_pinned;
    if is_pinned {
        BUCKET.set(&pin_key(note.id), &note.id)?
    } else {
        BUCKET.delete(&pin_key(note.id))?
    }
    BUCKET.set(&key(note.id), note)
}

/// Newest first.
pub fn pinned() -> Result<Vec<Note>> {
    BUCKET
        .scan("pin/")
        .filter_map(|entry| entry.and_then(|entry| get(entry.json()?)).transpose())
        .collect()
}

/// Newest first, from the one before this id.
pub fn recent(before: Option<u64>) -> impl Iterator<Item = Result<Note>> {
    BUCKET
        .scan("note/")
        .after(key(before.unwrap_or(u64::MAX)))
        .map(|entry| entry?.json())
}

fn key(id: u64) -> String {
    format!("note/{}", newest_first(id))
}

fn pin_key(id: u64) -> String {
    format!("pin/{}", newest_first(id))
}
