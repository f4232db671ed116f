//! What one sync left to do, in order. A task leaves the store in the commit that does it, so neither a restart nor
//! a full outbox loses or repeats a message.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use vivarium_sdk::{
    ErrorKind, Result,
    call::{self, Level},
    store,
};

use crate::{
    api,
    event::{self, Event, Page, Raw},
    incoming,
    room::{self, Room},
};

const PREFIX: &str = "backlog/";
const PAGE: usize = 50;
/// After this the call commits, and lets the agent's own calls in.
const TURN: Duration = Duration::from_millis(500);
/// How often an attachment, a related event or a join is tried before going on without it.
const TRIES: u32 = 5;

#[derive(Serialize, Deserialize)]
pub enum Task {
    Deliver {
        room: String,
        event: Raw,
    },
    /// The events between two tokens, which a limited timeline left out.
    Gap {
        room: String,
        from: String,
        to: String,
    },
    Join {
        room: String,
    },
    /// The account is no longer in the room.
    Drop {
        room: String,
    },
}

pub enum Progress {
    Done,
    More,
    /// How many times in a row the first task has had to wait.
    Stalled(u32),
}

/// The backlog must be empty.
pub fn fill(tasks: Vec<Task>) -> Result<()> {
    tasks
        .iter()
        .enumerate()
        .try_for_each(|(index, task)| store::set(&format!("{PREFIX}{index:08}~"), task))
}

/// Unless `is_heard`, messages are passed over.
pub fn work(is_heard: bool, mut stalls: u32) -> Result<Progress> {
    let started = Instant::now();
    for entry in store::scan(PREFIX) {
        let entry = entry?;
        if started.elapsed() > TURN {
            return Ok(Progress::More);
        }
        let (task, is_last_try) = (entry.json()?, stalls + 1 >= TRIES);
        let outcome = match &task {
            Task::Deliver { room, event } if is_heard => deliver(room, event, is_last_try),
            Task::Gap { room, from, to } if is_heard => match back_fill(&entry.key, room, from, to)
            {
                Ok(()) => return Ok(Progress::More),
                failure => failure,
            },
            Task::Deliver { .. } | Task::Gap { .. } => Ok(()),
            Task::Join { room } => api::write("POST", &["join", room], &json!({})).map(drop),
            Task::Drop { room } => Room::remove(room)
                .and_then(|()| room::declare_all())
                .map(drop),
        };
        match outcome {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Conflict => return Err(error),
            Err(error)
                if api::may_pass(&error) && !(is_last_try && matches!(task, Task::Join { .. })) =>
            {
                call::log(Level::Info, format!("Messages are waiting: {error}"));
                return Ok(Progress::Stalled(stalls.saturating_add(1)));
            }
            Err(error) => call::log(Level::Warning, format!("Gave up {}: {error}", task.name())),
        }
        store::delete(&entry.key)?;
        stalls = 0;
    }
    Ok(Progress::Done)
}

impl Task {
    fn name(&self) -> String {
        match self {
            Self::Deliver { room, .. } => format!("a message in {room:?}"),
            Self::Gap { room, .. } => format!("reading missed messages in {room:?}"),
            Self::Join { room } => format!("joining {room:?}"),
            Self::Drop { room } => format!("dropping {room:?}"),
        }
    }
}

fn deliver(room: &str, event: &Raw, is_last_try: bool) -> Result<()> {
    let Some(room) = Room::load(room)? else {
        return Ok(());
    };
    incoming::deliver(room, &serde_json::from_str(event.get())?, is_last_try)
}

/// Puts one page of a gap ahead of what is left of it: digits sort before the `~` that ends the gap's key.
fn back_fill(key: &str, id: &str, from: &str, to: &str) -> Result<()> {
    let Some(mut room) = Room::load(id)? else {
        return store::delete(key);
    };
    let request = api::request("GET", &["rooms", id, "messages"])?
        .with_query("dir", "f")
        .with_query("from", from)
        .with_query("to", to)
        .with_query("limit", PAGE)
        .with_query(
            "filter",
            json!({"types": event::KINDS, "lazy_load_members": true}),
        );
    let page: Page = api::send(request)?;
    for member in page.state.iter().filter_map(|raw| Event::parse(raw)) {
        // A name from the sync is newer.
        if room
            .display_name(member.state_key.as_deref().unwrap_or_default())?
            .is_none()
        {
            room.apply(&member)?;
        }
    }
    for (index, event) in page.chunk.into_iter().enumerate() {
        store::set(
            &format!("{}{index:08}", key.trim_end_matches('~')),
            &Task::Deliver {
                room: id.into(),
                event,
            },
        )?;
    }
    match page.end.filter(|end| end != from && end != to) {
        Some(from) => store::set(
            key,
            &Task::Gap {
                room: id.into(),
                from,
                to: to.into(),
            },
        ),
        None => store::delete(key),
    }
}
