//! What the agent does with its memories.

use serde::Serialize;
use vivarium_sdk::{Context as _, Json, Result, schemars::JsonSchema, tool};

use crate::{
    consolidation, index,
    notes::{self, Note},
};

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Found {
    memories: Vec<Note>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Page {
    memories: Vec<Note>,
    /// How many there are in all.
    total: u64,
    /// Pass it as `before` to get the next page. Null on the last.
    next: Option<u64>,
}

/// Keep a fact for later conversations. Write it so that it makes sense alone.
#[tool(
    feature = "memory.notes",
    class = "memory",
    idempotent,
    destructive = false
)]
fn remember(
    /// At most 2,000 characters.
    text: String,
    /// Whether to bring it up on every turn. Remember the same text again to change this.
    pinned: Option<bool>,
) -> Result<Json<Note>> {
    let text = notes::check(&text)?;
    let mut note = match index::search(text, 8)?
        .into_iter()
        .find(|hit| hit.note.text == text)
    {
        Some(same) => same.note,
        None => notes::add(text, Vec::new())
            .and_then(|note| consolidation::count_new().map(|()| note))?,
    };
    if let Some(pinned) = pinned {
        notes::set_pinned(&mut note, pinned)?;
    }
    Ok(Json(note))
}

/// Search the memories by their words. The best match comes first.
#[tool(feature = "memory.notes", class = "memory", read_only)]
fn recall(
    /// Words that the memory would have.
    query: String,
    #[default(10usize)]
    #[schemars(range(min = 1, max = 50))]
    limit: usize,
) -> Result<Json<Found>> {
    Ok(Json(Found {
        memories: index::search(&query, limit)?
            .into_iter()
            .map(|hit| hit.note)
            .collect(),
    }))
}

/// List the memories, newest first.
#[tool(feature = "memory.notes", class = "memory", read_only)]
fn list(
    /// The `next` of the last page.
    before: Option<u64>,
    #[default(50usize)]
    #[schemars(range(min = 1, max = 200))]
    limit: usize,
) -> Result<Json<Page>> {
    let mut memories: Vec<_> = notes::recent(before)
        .take(limit + 1)
        .collect::<Result<_>>()?;
    let has_more = memories.len() > limit;
    memories.truncate(limit);
    let next = memories.last().map(|note| note.id).filter(|_| has_more);
    Ok(Json(Page {
        memories,
        total: index::count()?,
        next,
    }))
}

/// Delete a memory, along with any originals that were merged into it.
#[tool(feature = "memory.notes", class = "memory", destructive)]
fn forget(id: u64) -> Result<String> {
    notes::remove(&notes::get(id)?.context(format_args!(
        "there is no memory {id}; `recall` and `list` show the ids"
    ))?)?;
    Ok(format!("Forgot memory {id}"))
}
