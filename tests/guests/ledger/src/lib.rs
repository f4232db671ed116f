//! Each entry is a count, a debit, a credit, an event and perhaps a blob and a timer. Half an entry shows in `audit`.

use std::{
    io::{Read as _, Write as _},
    time::{Duration, UNIX_EPOCH},
};

use vivarium_sdk::{
    Context as _, Event, Result, blobs, events,
    http::{Request, Response},
    on_timer, on_webhook,
    serde_json::{self, Value, json},
    store::{self, Bucket},
    timers::{self, Fired, Timer},
    tool,
};

const COUNT: &str = "count";
/// From an entry's number to its id.
const DEBITS: Bucket = Bucket::new("debits");
/// From an entry's id to its number, event and blob.
const CREDITS: Bucket = Bucket::new("credits");
const PADDING: Bucket = Bucket::new("padding");

fn filler(id: &str, length: usize) -> Vec<u8> {
    id.bytes().cycle().take(length).collect()
}

/// Make an entry and return its number.
#[tool(feature = "ledger")]
fn post(
    id: String,
    #[default(0)] padding: usize,
    #[default(0)] blob_bytes: usize,
    /// Sets a timer with the same name.
    echo_after_ms: Option<u64>,
) -> Result<String> {
    let number = store::get(COUNT)?.unwrap_or(0u64) + 1;
    store::set(COUNT, &number)?;
    DEBITS.set(&format!("{number:012}"), &id)?;
    let (mut event, mut blob) = (Event::text(format!("{number} {id}")).to_everyone(), None);
    if blob_bytes > 0 {
        let mut writer = blobs::create(&id, "text/plain")?;
        writer.write_all(&filler(&id, blob_bytes))?;
        let finished = writer.finish()?;
        blob = Some(finished.id.clone());
        event = event.content(finished);
    }
    let event = events::push_with_id(event)?;
    if let Some(delay) = echo_after_ms {
        Timer::after(Duration::from_millis(delay))
            .name(&id)
            .set(&())?;
    }
    if padding > 0 {
        PADDING.set_bytes(&id, &filler(&id, padding))?;
    }
    let echoes = echo_after_ms.is_some();
    CREDITS
        .set(&id, &json!({"number": number, "event": event, "blob": blob, "bytes": blob_bytes, "echoes": echoes}))?;
    Ok(number.to_string())
}

/// The body is the entry's id.
#[on_webhook(name = "post", feature = "ledger")]
fn posted(request: Request) -> Result<Response> {
    Ok(Response::new(200).with_body(post(request.text()?.into(), 0, 0, None)?))
}

/// The entry's id is `NAME@DUE`, which no other firing shares. The timer `beacon` shows in the log which host fires it.
#[on_timer(feature = "ledger")]
fn fired(_payload: (), timer: Fired) -> Result<()> {
    if timer.name == "beacon" {
        eprintln!("beacon");
    }
    post(
        format!(
            "{}@{}",
            timer.name,
            timer.due.duration_since(UNIX_EPOCH)?.as_millis()
        ),
        0,
        0,
        None,
    )
    .map(drop)
}

/// Set a timer that repeats, at an interval or else by a cron expression in UTC.
#[tool(feature = "ledger")]
fn repeat(name: String, every_ms: Option<u64>, cron: Option<String>) -> Result<String> {
    let timer = match every_ms {
        Some(interval) => Timer::every(Duration::from_millis(interval)),
        None => Timer::cron(&cron.context("give every_ms or cron")?, "UTC"),
    };
    timer.name(name).set(&())
}

/// Cancel a timer, and delete the padding and the blob of the entry of that name.
#[tool(feature = "ledger")]
fn release(name: String) -> Result<()> {
    timers::cancel(&name)?;
    PADDING.delete(&name)?;
    CREDITS.get::<Value>(&name)?.unwrap_or_default()["blob"]
        .as_str()
        .map_or(Ok(()), blobs::delete)
}

/// Say so in the log, then sleep.
#[tool]
fn nap(ms: u64) -> &'static str {
    eprintln!("napping for {ms} ms");
    std::thread::sleep(Duration::from_millis(ms));
    "awake"
}

/// Return the books, with whether each blob holds what was written.
#[tool(read_only)]
fn audit() -> Result<String> {
    let count = store::get(COUNT)?.unwrap_or(0u64);
    let debits = DEBITS
        .scan("")
        .map(|entry| entry?.json())
        .collect::<Result<Vec<String>>>()?;
    let mut credits = serde_json::Map::new();
    for entry in CREDITS.scan("") {
        let entry = entry?;
        let mut credit: Value = entry.json()?;
        if let Some(blob) = credit["blob"].as_str() {
            let (mut bytes, length) = (Vec::new(), credit["bytes"].as_u64().unwrap_or(0) as usize);
            let is_read =
                blobs::open(blob).is_ok_and(|mut reader| reader.read_to_end(&mut bytes).is_ok());
            credit["intact"] = (is_read && bytes == filler(&entry.key, length)).into();
        }
        credits.insert(entry.key, credit);
    }
    Ok(json!({"count": count, "debits": debits, "credits": credits}).to_string())
}
