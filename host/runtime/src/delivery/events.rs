//! A deployment's events as a resource, for clients that do not speak MCPL. Reading settles
//! nothing.

use serde_json::{Value, json};
use vivarium_policy::Permit;
use vivarium_protocol::{Block, Edge, RpcError, json::Object, mcpl::Capability, object, timestamp};
use vivarium_sandbox::parsing_overhead;
use vivarium_store::{Event, EventKind};

use super::{
    Session,
    delivery::adapt,
    flow::overloaded,
    lists::List,
    request::{Outcome, Request, raw, store_failure},
};

pub(super) const URI: &str = "vivarium://events";
const PAGE: usize = 100;
/// Quoting can double this, and the TypeScript SDKs close a connection on stdio at a line of 10
/// MiB.
const PAGE_BYTES: usize = 4 << 20;

pub(super) fn are_readable(permit: &Permit) -> bool {
    permit.capabilities().has(Capability::PushEvents)
}

pub(super) fn listing(list: List) -> Option<Object> {
    let (key, uri, name, description) = match list {
        List::Resources => (
            "uri",
            URI.into(),
            "events",
            "The latest events, oldest first. Subscribe to hear of new ones",
        ),
        List::Templates => (
            "uriTemplate",
            format!("{URI}{{?after}}"),
            "events-after",
            "The events that follow the one whose `seq` is given",
        ),
        List::Tools | List::Prompts => return None,
    };
    Some(
        object! { key: uri, "name": name, "description": description, "mimeType": "application/json" },
    )
}

impl Session {
    fn may_read(&self, event: &Event, permit: &Permit) -> bool {
        event.kind == EventKind::Push
            && self.is_addressee(event)
            && permit
                .require(Capability::PushEvents, &event.feature_set)
                .is_ok()
    }

    /// The number of the newest event that this session may read, if one of the latest few is.
    pub(super) async fn newest_event(
        &self,
        known: Option<u64>,
    ) -> vivarium_store::Result<Option<u64>> {
        let (scope, permit) = (&self.deployment.scope, self.authority.permit());
        for count in [1, PAGE] {
            let events = scope.recent(count).await?;
            if let Some(event) = events
                .iter()
                .rfind(|event| Some(event.seq) == known || self.may_read(event, &permit))
            {
                return Ok(Some(event.seq));
            }
        }
        Ok(known)
    }
}

impl Request {
    /// `query` is empty, or `?after=` and a number.
    pub async fn read_events(&self, uri: &str, query: &str) -> Outcome {
        let (session, scope) = (&self.session, &self.session.deployment.scope);
        let turn = self.turn();
        let _alone = if let Some(turn) = &turn {
            Some(turn.alone().await)
        } else {
            None
        };
        let after = query
            .strip_prefix("?after=")
            .and_then(|after| after.parse().ok());
        let events = match after {
            None if query.is_empty() => scope.recent(PAGE).await,
            None => {
                return Err(RpcError::invalid_params(format!(
                    "Read {URI} or {URI}?after=NUMBER"
                )));
            }
            Some(after) => scope.events_after(after, PAGE).await,
        };
        let mut events = events.map_err(store_failure)?;
        match after {
            Some(_) => events.truncate(how_many_fit(events.iter())),
            None => events = events.split_off(events.len() - how_many_fit(events.iter().rev())),
        }
        let weight = events
            .iter()
            .map(|event| 2 * event.body.len() + parsing_overhead(&event.body))
            .sum();
        let _held = session
            .deployment
            .account()
            .hold_message(weight)
            .map_err(overloaded)?;
        let permit = session.authority.permit();
        let next = format!(
            "{URI}?after={}",
            events.last().map(|event| event.seq).or(after).unwrap_or(0)
        );
        let readable = events
            .iter()
            .filter(|event| session.may_read(event, &permit));
        let unreadable = |event: &Event| json!({"seq": event.seq, "eventId": event.id, "content": [Block::text("[This event cannot be read]")]});
        let shown: Vec<_> = readable
            .map(|event| show(event, &self.edge, scope.now()).unwrap_or_else(|| unreadable(event)))
            .collect();
        let mut page = object! { "events": shown, "next": next };
        // Events are numbered without gaps, so a gap counts those that are no longer kept.
        let missed = after
            .zip(events.first())
            .map(|(after, first)| first.seq - 1 - after);
        page.extend(
            missed
                .filter(|missed| *missed > 0)
                .map(|missed| ("missed".into(), missed.into())),
        );
        raw(
            json!({"contents": [{"uri": uri, "mimeType": "application/json", "text": Value::from(page).to_string()}]}),
        )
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

fn show(event: &Event, edge: &Edge, now: i64) -> Option<Value> {
    let mut body: Object = vivarium_protocol::json::read(&event.body).ok()?;
    let mut content = body.remove("payload")?.get_mut("content")?.take();
    // This is text to the client, so it can hold links whatever the revision.
    adapt(
        &mut content,
        &Edge {
            revision: vivarium_protocol::Revision::NEWEST,
            mcpl: false,
            ..edge.clone()
        },
        event.blobs_last_until(now),
    )?;
    let mut shown = object! { "seq": event.seq, "eventId": event.id, "timestamp": timestamp(event.at), "featureSet": event.feature_set, "content": content };
    vivarium_protocol::json::fill(&mut shown, body);
    Some(shown.into())
}
