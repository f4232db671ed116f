//! The long poll. Each answer's cursor is committed with its events, delivered or in the backlog, and the next poll
//! waits until the backlog is empty.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vivarium_sdk::{
    Error, ErrorKind, Result,
    call::{self, Level},
    http::Request,
    on_response, on_start, on_timer,
    requests::{Answer, Outgoing},
    store,
    timers::{self, Timer},
};

use crate::{
    api,
    backlog::{self, Progress, Task},
    event::{self, Event, Raw},
    room::{self, Room},
    users,
};

/// The name of the one request, or the one timer, that keeps the loop going.
const LOOP: &str = "sync";
const USER: &str = "user";
const CURSOR: &str = "cursor";
/// Events of one room in one answer. Any before them are back-filled.
const TIMELINE: usize = 20;
const LONG_POLL: Duration = Duration::from_secs(30);
/// Beyond the poll. A large account's first sync is slow.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Serialize, Deserialize)]
enum Asked {
    User,
    Sync,
}

#[derive(Deserialize)]
struct Batch {
    next_batch: String,
    #[serde(default)]
    rooms: Rooms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rooms {
    join: BTreeMap<String, Update>,
    leave: BTreeMap<String, Update>,
    invite: BTreeMap<String, Update>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Update {
    summary: Value,
    state: Events,
    invite_state: Events,
    timeline: Events,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Events {
    events: Vec<Raw>,
    limited: bool,
    prev_batch: Option<String>,
}

impl Events {
    fn parsed(&self) -> impl Iterator<Item = Event> {
        self.events.iter().filter_map(|raw| Event::parse(raw))
    }
}

/// The account's own user id, once the homeserver has told it.
pub fn own_user() -> Result<Option<String>> {
    store::get(USER)
}

#[on_start(feature = "matrix.rooms")]
fn start() -> Result<()> {
    timers::cancel(LOOP)?;
    ask(api::request("GET", &["account", "whoami"])?, &Asked::User)
}

fn ask(request: Request, asked: &Asked) -> Result<()> {
    Outgoing::new(request)
        .name(LOOP)
        .timeout(LONG_POLL + PATIENCE)
        .send(asked)
        .map(drop)
}

fn poll(wait: Duration, timeline: usize) -> Result<()> {
    let (cursor, nothing) = (store::get::<String>(CURSOR)?, json!({"not_types": ["*"]}));
    let room = json!({
        "state": {"types": event::KINDS, "lazy_load_members": true},
        "timeline": {"types": event::KINDS, "limit": if cursor.is_some() { timeline } else { 1 }},
        "ephemeral": nothing,
        "account_data": nothing,
    });
    let filter = json!({"room": room, "presence": nothing, "account_data": nothing});
    let mut request = api::request("GET", &["sync"])?.with_query("filter", filter);
    if let Some(cursor) = cursor {
        request = request
            .with_query("since", cursor)
            .with_query("timeout", wait.as_millis());
    }
    ask(request, &Asked::Sync)
}

#[on_response(feature = "matrix.rooms")]
fn answered(answer: Answer, asked: Asked) -> Result<()> {
    match (answer.response.and_then(api::check), asked) {
        (Ok(response), Asked::User) => sign_in(&response.json()?)?,
        (Ok(response), Asked::Sync) => take_in(response.json()?)?,
        // The host paces a request that follows a failure.
        (Err(error), asked) => {
            call::log(
                Level::Warning,
                format!("Cannot follow the account, and will try again: {error}"),
            );
            return match asked {
                Asked::User => start(),
                Asked::Sync => poll(
                    LONG_POLL,
                    if error.kind() == ErrorKind::Limit {
                        1
                    } else {
                        TIMELINE
                    },
                ),
            };
        }
    }
    advance(0)
}

/// Works on the backlog, and then polls or comes back to it. `stalls` counts the tries in a row that got nowhere.
#[on_timer(feature = "matrix.rooms")]
fn advance(stalls: u32) -> Result<()> {
    if store::get::<String>(CURSOR)?.is_none() {
        return poll(LONG_POLL, TIMELINE);
    }
    let has_channels = room::declare_all()?;
    let is_heard = has_channels
        && call::feature_sets()
            .iter()
            .any(|name| name == "matrix.listen");
    let (pause, stalls) = match backlog::work(is_heard, stalls)? {
        Progress::Done => return poll(LONG_POLL, TIMELINE),
        Progress::More => (Duration::ZERO, 0),
        Progress::Stalled(stalls) => (Duration::from_millis(250 << stalls.min(7)), stalls),
    };
    Timer::after(pause).name(LOOP).set(&stalls).map(drop)
}

/// What was kept for one account means nothing to another.
fn sign_in(whoami: &Value) -> Result<()> {
    let user = whoami["user_id"]
        .as_str()
        .ok_or_else(|| Error::other("the homeserver did not say whose token it is"))?;
    if own_user()?.as_deref() != Some(user) {
        store::scan("").try_for_each(|entry| store::delete(&entry?.key))?;
        store::set(USER, user)?;
    }
    Ok(())
}

fn take_in(batch: Batch) -> Result<()> {
    let (me, since) = (
        own_user()?.unwrap_or_default(),
        store::get::<String>(CURSOR)?,
    );
    let Rooms {
        join,
        leave,
        invite,
    } = batch.rooms;
    let mut tasks = Vec::new();
    for (id, update) in leave {
        if let Some(room) = Room::load(&id)? {
            tasks.extend(follow(room, update, &me, since.as_deref())?);
            tasks.push(Task::Drop { room: id });
        }
    }
    for (id, update) in join {
        let room = Room::load(&id)?.unwrap_or_else(|| Room::new(&id));
        tasks.extend(follow(room, update, &me, since.as_deref())?);
    }
    for (room, update) in invite {
        let is_invitation =
            |event: &Event| event.kind == "m.room.member" && event.state_key.as_ref() == Some(&me);
        let inviter = update
            .invite_state
            .parsed()
            .filter(is_invitation)
            .last()
            .unwrap_or_default()
            .sender;
        if users::is_listed("invitations", &inviter) {
            tasks.push(Task::Join { room });
        } else {
            let advice = "To accept such invitations: --set invitations=USER";
            call::log(
                Level::Info,
                format!("Left an invitation to {room:?} from {inviter:?} unanswered. {advice}"),
            );
        }
    }
    backlog::fill(tasks)?;
    store::set(CURSOR, &batch.next_batch)
}

/// Updates the room, and gives what is new in it. History from before the first sync or the join is not new.
fn follow(mut room: Room, update: Update, me: &str, since: Option<&str>) -> Result<Vec<Task>> {
    let Update {
        summary,
        state,
        mut timeline,
        ..
    } = update;
    state
        .parsed()
        .chain(timeline.parsed())
        .try_for_each(|event| room.apply(&event))?;
    room.joined = summary["m.joined_member_count"]
        .as_u64()
        .unwrap_or(room.joined);
    room.invited = summary["m.invited_member_count"]
        .as_u64()
        .unwrap_or(room.invited);
    if let Some(heroes) = summary["m.heroes"].as_array() {
        room.heroes = heroes.iter().map(|hero| event::text(hero).into()).collect();
    }
    room.save()?;

    let Some(since) = since else {
        return Ok(Vec::new());
    };
    let is_own_join =
        |event: Event| matches!(event.membership_change(), Some((user, _, "join")) if user == me);
    let mut tasks = Vec::new();
    match timeline
        .events
        .iter()
        .rposition(|raw| Event::parse(raw).is_some_and(is_own_join))
    {
        Some(join) => drop(timeline.events.drain(..=join)),
        None => {
            tasks.extend(
                timeline
                    .prev_batch
                    .filter(|_| timeline.limited)
                    .map(|to| Task::Gap {
                        room: room.id.clone(),
                        from: since.into(),
                        to,
                    }),
            )
        }
    }
    tasks.extend(timeline.events.into_iter().map(|event| Task::Deliver {
        room: room.id.clone(),
        event,
    }));
    Ok(tasks)
}
