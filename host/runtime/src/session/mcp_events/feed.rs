//! Reading one kind of event from a client's cursor: once for `events/poll`, and as they come for
//! `events/stream`. The client keeps the cursor, so neither settles anything.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, timeout_at};
use vivarium_policy::Permit;
use vivarium_protocol::{Method, RpcError, envelope, json::Object, object};
use vivarium_quota::{Held, parsing_overhead};
use vivarium_store::{ChangeTopic, Event, Resume, Resumed};

use super::{kinds, params::forbidden};
use crate::{
    TagFilter,
    delivery::occurrence::{Occurrences, kind_of},
    session::{
        Binding,
        flow::overloaded,
        guard::allows_event,
        request::{Outcome, Request, raw, store_failure},
    },
};

/// How many events are read at once, and the most that one poll gives.
const PAGE: usize = 100;
/// The TypeScript SDKs close a connection on stdio at a line of 10 MiB.
const POLL_BYTES: usize = 4 << 20;
const NEXT_POLL_MS: u64 = 2000;
const HEARTBEAT: Duration = Duration::from_secs(20);
/// About what an open stream takes while it has no event.
const STREAM_WEIGHT: usize = 16 << 10;

/// The events that one request asks for.
pub(super) struct Feed {
    pub binding: Arc<Binding>,
    pub occurrences: Occurrences,
    pub kind: String,
    pub tags: TagFilter,
    pub start: Resume,
}

/// Events that follow a place, whoever they are for.
struct Page {
    events: Vec<Event>,
    /// Whether events between that place and these are no longer kept.
    has_gap: bool,
    _held: Option<Held>,
}

impl Feed {
    pub async fn poll(self, request: Request, most: Option<usize>) -> Outcome {
        let position = self.binding.queue_position(&request);
        let _alone = match &position {
            Some(position) => Some(position.alone().await),
            None => None,
        };
        let Resumed { mut after, has_gap } = self.resume().await?;
        let page = self.page(after).await?;
        let most = most.unwrap_or(PAGE).max(1);
        let (mut shown, mut bytes) = (Vec::new(), 0);
        let mut has_more = Event::may_follow(&page.events, PAGE);
        for event in &page.events {
            if self.selects(event) {
                bytes += event.body.len();
                // The first always fits, so that a client gets past it.
                if shown.len() == most || bytes > POLL_BYTES && !shown.is_empty() {
                    has_more = true;
                    break;
                }
                shown.push(self.occurrences.of(event));
            }
            after = event.seq;
        }
        raw(object! {
            "events": shown,
            "cursor": self.occurrences.cursor(after),
            "truncated": has_gap || page.has_gap,
            "hasMore": has_more,
            "nextPollMs": NEXT_POLL_MS,
        })
    }

    /// Answers once the stream has ended.
    pub async fn stream(self, request: Request) -> Outcome {
        let (agent, context) = (&self.binding.agent, self.binding.context());
        let _held = agent.account.reserve(STREAM_WEIGHT).map_err(overloaded)?;
        tokio::select! {
            streamed = self.send_as_they_come(&request) => streamed?,
            () = request.cancel.cancelled() => {}
            () = request.outlet.closed() => {}
            () = agent.input_ended.cancelled() => {}
            () = context.shutdown.draining.cancelled() => {}
        }
        raw(json!({"_meta": {}}))
    }

    async fn send_as_they_come(&self, request: &Request) -> Result<(), RpcError> {
        let (scope, guard) = (&self.binding.context().scope, &self.binding.guard);
        let (mut events, mut grants) = (scope.changes(&[ChangeTopic::Events]), guard.changes());
        let Resumed { mut after, has_gap } = self.resume().await?;
        let active = |after, has_gap: bool| {
            object! { "cursor": self.occurrences.cursor(after), "truncated": has_gap }
        };
        notify(request, Method::StreamActive, active(after, has_gap)).await;
        let mut heartbeat = Instant::now() + HEARTBEAT;
        loop {
            if let Err(denial) = self.require(&guard.permit()) {
                let params = object! { "error": denial };
                notify(request, Method::StreamTerminated, params).await;
                return Ok(());
            }
            let page = self.page(after).await?;
            if let Some(first) = page.events.first().filter(|_| page.has_gap) {
                notify(request, Method::StreamActive, active(first.seq - 1, true)).await;
            }
            for event in &page.events {
                self.send(request, event).await;
                after = event.seq;
            }
            let has_more = Event::may_follow(&page.events, PAGE);
            drop(page);
            if Instant::now() >= heartbeat {
                scope.freshness().regained().await;
                let params = object! { "cursor": self.occurrences.cursor(after) };
                notify(request, Method::StreamHeartbeat, params).await;
                heartbeat = Instant::now() + HEARTBEAT;
            }
            if has_more {
                tokio::task::coop::consume_budget().await;
                continue;
            }
            tokio::select! {
                _ = timeout_at(heartbeat, events.changed()) => {}
                _ = grants.changed() => {}
            }
        }
    }

    async fn send(&self, request: &Request, event: &Event) {
        if !self.selects(event) {
            return;
        }
        let Some(slot) = request.outlet.reserve().await else {
            return;
        };
        self.binding.context().scope.freshness().regained().await;
        // A receipt waits for the ticket, so nothing that its grant denies can follow it.
        let ticket = self.binding.guard.ticket();
        if allows_event(ticket.permit(), event) {
            let mut params = self.occurrences.of(event);
            params.insert("cursor".into(), self.occurrences.cursor(event.seq).into());
            slot.notify(Method::StreamEvent, of_stream(request, params));
        }
    }

    pub fn require(&self, permit: &Permit) -> Result<(), RpcError> {
        if kinds(permit).any(|(kind, _)| kind == self.kind) {
            return Ok(());
        }
        Err(forbidden(format_args!(
            "This session has not been granted the events {}",
            self.kind
        )))
    }

    fn selects(&self, event: &Event) -> bool {
        kind_of(event) == self.kind && self.binding.guard.may_take(event) && self.tags.passes(event)
    }

    async fn resume(&self) -> Result<Resumed, RpcError> {
        let scope = &self.binding.context().scope;
        scope.resume(self.start).await.map_err(store_failure)
    }

    async fn page(&self, after: u64) -> Result<Page, RpcError> {
        let context = self.binding.context();
        let events = context.scope.events_after(after, PAGE).await;
        let events = events.map_err(store_failure)?;
        let weight = |event: &Event| 2 * event.body.len() + parsing_overhead(&event.body);
        let held = context
            .account()
            .hold_message(events.iter().map(weight).sum());
        let held = held.map_err(overloaded)?;
        context.catch_up_with(&events).await;
        Ok(Page {
            has_gap: events.first().is_some_and(|first| first.seq - 1 > after),
            events,
            _held: held,
        })
    }
}

async fn notify(request: &Request, method: Method, params: Object) {
    if let Some(slot) = request.outlet.reserve().await {
        slot.notify(method, of_stream(request, params));
    }
}

/// Names the request that a notification belongs to.
fn of_stream(request: &Request, mut params: Object) -> Object {
    let meta = json!({envelope::SUBSCRIPTION_ID: request.id});
    params.insert("_meta".into(), meta);
    params
}
