//! Uses every MCPL feature and never looks at its grant, so whatever is refused or dropped is the host's doing.
//!
//! Only the notes are tools of a feature set. Each handler writes what it was given to the `journal`.

mod rooms;
mod turns;

use std::{io::Write as _, thread, time::Duration};

use vivarium_sdk::{
    Content, Disposition, Event, Json, Result, blobs, call, events,
    serde_json::{Value, json},
    store::{self, Bucket},
    tool,
    tools::Reply,
};

const NOTES: Bucket = Bucket::new("live.notes");

fn record(entry: Value) -> Result<()> {
    let mut journal: Vec<Value> = store::get("journal")?.unwrap_or_default();
    journal.push(entry);
    store::set("journal", &journal)
}

/// A reference to a blob that holds the text.
fn attachment(text: &str, disposition: Disposition) -> Result<Content> {
    let mut blob = blobs::create("attachment.txt", "text/plain")?;
    blob.write_all(text.as_bytes())?;
    Ok(Content::blob(blob.finish()?.id, disposition))
}

fn stall() -> ! {
    call::log(call::Level::Warning, "stalling");
    loop {
        thread::sleep(Duration::from_millis(5));
    }
}

/// What the handlers have been given, oldest first.
#[tool]
fn journal() -> Result<Json<Vec<Value>>> {
    Ok(Json(store::get("journal")?.unwrap_or_default()))
}

/// Add a line to the journal.
#[tool]
fn mark(text: String) -> Result<()> {
    record(json!({"mark": text}))
}

/// Keep the plugin's only instance busy until the host stops the call.
#[tool]
fn hold() {
    stall()
}

/// Push an event.
#[tool]
fn push(
    text: String,
    #[default(Vec::new())] tags: Vec<String>,
    feature: Option<String>,
    /// Further members of `push/event`.
    extra: Option<Value>,
    #[default(false)] everyone: bool,
    #[default(false)] attach: bool,
) -> Result<String> {
    let mut event = Event::text(&text).feature(feature.unwrap_or_else(|| "live.events".into()));
    event = tags
        .into_iter()
        .fold(event, Event::tag)
        .extra(&extra.unwrap_or_else(|| json!({})))?;
    if attach {
        event = event.content(attachment(&text, Disposition::Reference)?);
    }
    events::push_with_id(if everyone { event.to_everyone() } else { event })
}

/// Return the text by reference.
#[tool(class = "files")]
fn attach(text: String, #[default(false)] never: bool) -> Result<Content> {
    attachment(
        &text,
        if never {
            Disposition::Never
        } else {
            Disposition::Reference
        },
    )
}

/// Return a block, and further members of the result, exactly as given.
#[tool]
fn forge(block: Value, extra: Option<Value>) -> Result<Reply> {
    Reply::new([Content::other(&block)?]).extra(&extra.unwrap_or_else(|| json!({})))
}

/// Set a note, or without a text delete it.
#[tool(feature = "live.notes", class = "notes")]
fn note(key: String, text: Option<String>) -> Result<()> {
    text.map_or_else(|| NOTES.delete(&key), |text| NOTES.set(&key, &text))
}

/// The notes, as `key=text` with spaces between.
#[tool(feature = "live.notes", class = "notes")]
fn notes() -> Result<String> {
    let lines = NOTES.scan("").map(|entry| {
        entry.and_then(|entry| Ok(format!("{}={}", entry.key, entry.json::<String>()?)))
    });
    Ok(lines.collect::<Result<Vec<_>>>()?.join(" "))
}

/// Count up, in state that the agent keeps.
#[tool]
fn count() -> Result<Reply> {
    let count = call::state()
        .and_then(|state| state["count"].as_u64())
        .unwrap_or(0)
        + 1;
    let reply = Reply::new([count.to_string().into()]);
    reply.state(
        &format!("count-{count}"),
        call::checkpoint().as_deref(),
        &json!({"count": count}),
    )
}
