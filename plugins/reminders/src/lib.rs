//! Reminds the agent later. Each reminder is a timer, and an entry in the store so that it can be listed.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use vivarium_sdk::{
    Context as _, Event, Json, Result, events, on_timer,
    schemars::JsonSchema,
    serde_json::json,
    store::{self, Bucket},
    timers::{self, Timer},
    tool,
};

const PENDING: Bucket = Bucket::new("pending");
const LAST_ID: &str = "last-id";
const PAGE: usize = 100;

#[derive(Serialize, Deserialize)]
struct Reminder {
    id: u64,
    text: String,
    due: SystemTime,
}

/// Names both the entry and the timer. Padded, so that keys sort as ids do.
fn key(id: u64) -> String {
    format!("{id:020}")
}

/// Set a reminder. Its text comes back as an event when it is due, or on reconnecting if you are away then.
#[tool(
    feature = "reminders",
    class = "notes",
    destructive = false,
    open_world = false
)]
fn remind(
    /// What to be reminded of.
    #[schemars(length(min = 1, max = 10_000))]
    text: String,
    /// How long to wait, in seconds.
    #[schemars(range(max = 3_000_000_000u32))]
    after_seconds: u32,
) -> Result<String> {
    let id = store::get::<u64>(LAST_ID)?.unwrap_or(0) + 1;
    store::set(LAST_ID, &id)?;
    let delay = Duration::from_secs(after_seconds.into());
    PENDING.set(
        &key(id),
        &Reminder {
            id,
            text,
            due: SystemTime::now() + delay,
        },
    )?;
    Timer::after(delay).name(key(id)).set(&id)?;
    Ok(format!("Will remind in {after_seconds} s (reminder {id})"))
}

#[on_timer(feature = "reminders")]
fn due(id: u64) -> Result<()> {
    // Gone if it was cancelled as it fired.
    let Some(reminder) = PENDING.get::<Reminder>(&key(id))? else {
        return Ok(());
    };
    PENDING.delete(&key(id))?;
    events::push(
        Event::text(reminder.text)
            .tag("reminders:due")
            .origin(&json!({ "reminder": id }))?,
    )
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Listing {
    reminders: Vec<Listed>,
    /// Whether there are more. To see them, pass the last id as `after_id`.
    more: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(crate = "vivarium_sdk::schemars")]
struct Listed {
    id: u64,
    text: String,
    due_in_seconds: u64,
}

/// List the reminders that have not fired, in the order that they were set, 100 at a time.
#[tool(feature = "reminders", class = "notes", read_only, open_world = false)]
fn list_reminders(
    /// List only those with a higher id.
    #[default(0)]
    after_id: u64,
) -> Result<Json<Listing>> {
    let now = SystemTime::now();
    let mut reminders = Vec::new();
    for entry in PENDING.scan("").after(key(after_id)).take(PAGE + 1) {
        let Reminder { id, text, due } = entry?.json()?;
        let due_in_seconds = due
            .duration_since(now)
            .unwrap_or_default()
            .as_secs_f64()
            .ceil() as u64;
        reminders.push(Listed {
            id,
            text,
            due_in_seconds,
        });
    }
    let more = reminders.len() > PAGE;
    reminders.truncate(PAGE);
    Ok(Json(Listing { reminders, more }))
}

/// Cancel a reminder that has not fired.
#[tool(
    feature = "reminders",
    class = "notes",
    destructive,
    open_world = false
)]
fn cancel_reminder(
    /// From `remind` or `list_reminders`.
    id: u64,
) -> Result<String> {
    let reminder: Reminder = PENDING.get(&key(id))?.context(format_args!(
        "there is no reminder {id}; it may have fired. `list_reminders` shows those that wait"
    ))?;
    PENDING.delete(&key(id))?;
    timers::cancel(&key(id))?;
    Ok(format!("Cancelled reminder {id}: {}", reminder.text))
}
