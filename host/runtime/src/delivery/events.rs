//! A deployment's events as a resource, for clients that do not speak MCPL. Reading settles
//! nothing.

use serde_json::{Value, json};
use vivarium_protocol::{
    Block, Edge, List, Revision, RpcError,
    json::{self, Object},
    object, timestamp,
};
use vivarium_quota::parsing_overhead;
use vivarium_store::{Event, Millis};

use super::push::adapt;
use crate::{
    deployment::Context,
    session::{
        QueuePosition,
        flow::overloaded,
        guard::{Guard, View},
        request::{Outcome, raw, store_failure},
    },
};

pub(crate) const URI: &str = "vivarium://events";
const PAGE: usize = 100;
/// Quoting can double a page of this size, and the TypeScript SDKs close a connection on stdio at a
/// line of 10 MiB.
const PAGE_BYTES: usize = 4 << 20;

/// The entry that the host adds to a list, if the session may read events.
pub(crate) fn listing(view: &View, list: List) -> Option<Object> {
    let (uri, name, description) = match list {
        _ if !view.shows_events() => return None,
        List::Tools | List::Prompts => return None,
        List::Resources => (
            URI.into(),
            "events",
            "The latest events, oldest first. Subscribe to hear of new ones",
        ),
        List::Templates => (
            format!("{URI}{{?after}}"),
            "events-after",
            "The events that follow the one whose `seq` is given",
        ),
    };
    Some(object! {
        list.identifier(): uri,
        "name": name,
        "description": description,
        "mimeType": "application/json",
    })
}

/// The number of the newest event that a session may read, if one of the latest few is.
pub(crate) async fn newest(
    context: &Context,
    guard: &Guard,
    known: Option<u64>,
) -> vivarium_store::Result<Option<u64>> {
    for count in [1, PAGE] {
        let events = context.scope.recent(count).await?;
        let counts = |event: &&Event| Some(event.seq) == known || guard.may_read(event);
        if let Some(event) = events.iter().rfind(counts) {
            return Ok(Some(event.seq));
        }
    }
    Ok(known)
}

/// Reads a page of events. The address is [`URI`], with or without `?after=` and a number.
pub(crate) async fn read(
    context: &Context,
    guard: &Guard,
    position: Option<QueuePosition<'_>>,
    edge: &Edge,
    uri: &str,
) -> Outcome {
    let _alone = match &position {
        Some(position) => Some(position.alone().await),
        None => None,
    };
    let after = parse_after(uri)?;
    let scope = &context.scope;
    let events = match after {
        Some(after) => {
            let mut events = scope
                .events_after(after, PAGE)
                .await
                .map_err(store_failure)?;
            events.truncate(how_many_fit(events.iter()));
            events
        }
        None => {
            let mut events = scope.recent(PAGE).await.map_err(store_failure)?;
            events.split_off(events.len() - how_many_fit(events.iter().rev()))
        }
    };
    let weight = |event: &Event| 2 * event.body.len() + parsing_overhead(&event.body);
    let held = context
        .account()
        .hold_message(events.iter().map(weight).sum());
    let _held = held.map_err(overloaded)?;

    let readable = events.iter().filter(|event| guard.may_read(event));
    let shown: Vec<_> = readable
        .map(|event| show(event, edge, scope.now()).unwrap_or_else(|| unreadable(event)))
        .collect();
    let last = events.last().map(|event| event.seq).or(after).unwrap_or(0);
    let mut page = object! { "events": shown, "next": format!("{URI}?after={last}") };
    // Events are numbered without gaps, so a gap counts those that are no longer kept.
    if let (Some(after), Some(first)) = (after, events.first())
        && first.seq - 1 > after
    {
        page.insert("missed".into(), (first.seq - 1 - after).into());
    }
    let text = json::to_string(&page);
    raw(json!({"contents": [{"uri": uri, "mimeType": "application/json", "text": text}]}))
}

fn parse_after(uri: &str) -> Result<Option<u64>, RpcError> {
    if uri == URI {
        return Ok(None);
    }
    let number = uri
        .strip_prefix(URI)
        .and_then(|it| it.strip_prefix("?after="));
    match number.map(str::parse) {
        Some(Ok(after)) => Ok(Some(after)),
        _ => Err(RpcError::invalid_params(format!(
            "Read {URI} or {URI}?after=NUMBER"
        ))),
    }
}

/// The first always fits, so that a reader gets past it.
fn how_many_fit<'a>(events: impl Iterator<Item = &'a Event>) -> usize {
    let mut bytes = 0;
    let fits = |(index, event): &(usize, &Event)| {
        bytes += event.body.len();
        *index == 0 || bytes <= PAGE_BYTES
    };
    events.enumerate().take_while(fits).count()
}

fn show(event: &Event, edge: &Edge, now: Millis) -> Option<Value> {
    let mut body: Object = json::read(&event.body).ok()?;
    let mut content = body.remove("payload")?.get_mut("content")?.take();
    // The page is text to the client, so it can hold links whatever the revision.
    let edge = Edge {
        revision: Revision::NEWEST,
        mcpl: false,
        ..edge.clone()
    };
    adapt(&mut content, &edge, event.blobs_last_until(now))?;
    let mut shown = object! {
        "seq": event.seq,
        "eventId": event.id,
        "timestamp": timestamp(event.at),
        "featureSet": event.feature_set,
        "content": content,
    };
    json::fill(&mut shown, body);
    Some(shown.into())
}

fn unreadable(event: &Event) -> Value {
    let content = [Block::text("[This event cannot be read]")];
    json!({"seq": event.seq, "eventId": event.id, "content": content})
}
