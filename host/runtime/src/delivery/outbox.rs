//! The outbox on the wire: in order, at least once, and only what the session's own grant allows.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use vivarium_protocol::{
    Block, Edge, RpcError,
    json::{self, Object},
    mcpl::Capability,
    object, timestamp,
};
use vivarium_store::{Event, EventKind, Millis, Outcome, Take};

use super::{Session, floor::Floor, lease::Held};
use crate::{
    background::{IDLE_POLL, LEASE_POLL},
    backoff::backoff,
};

const FIRST_WINDOW: usize = 16;
const MAX_WINDOW: usize = 64;
const SILENCE: Duration = Duration::from_secs(30);
/// The gap between events that waited for the agent to connect, after the first window of them.
const CATCH_UP_GAP: Duration = Duration::from_millis(10);
const PRESENCE: Duration = Duration::from_secs(3600);
/// How long events stay in the store when the tenant has no memory to read them into.
const NO_ROOM_PAUSE: Duration = Duration::from_secs(1);

impl Session {
    /// A transient subscriber looks on at everything of its identity.
    pub(super) fn is_addressee(&self, event: &Event) -> bool {
        let own = &*self.subscriber;
        event
            .to
            .as_ref()
            .is_none_or(|to| to == own || self.is_transient() && to.identity == own.identity)
    }

    /// A subscriber's newest session takes delivery over; the others wait for it to end.
    pub(super) async fn deliver(self: &Arc<Self>) {
        let name = format!(
            "deliver/{}/{}",
            self.subscriber.identity, self.subscriber.name
        );
        let (mut take, mut changes) = (Take::Over, self.deployment.scope.changes());
        loop {
            let delivered = match Held::acquire(&self.deployment, name.clone(), take).await {
                Ok(Some(lease)) => {
                    // Other hosts remove a silent host's transient subscribers along with its
                    // leases.
                    if take == Take::IfFree && self.is_transient() {
                        Box::pin(self.store_grant_over(None)).await.ok();
                    }
                    take = Take::IfFree;
                    Courier::new(self, lease).run().await
                }
                Ok(None) => {
                    tokio::time::timeout(IDLE_POLL, changes.changed())
                        .await
                        .ok();
                    Ok(())
                }
                Err(error) => Err(error),
            };
            if let Err(error) = delivered
                && !self.closed.is_cancelled()
            {
                self.deployment
                    .warn(format_args!("Events are waiting for the store: {error}"));
            }
            sleep(LEASE_POLL).await;
        }
    }
}

/// Delivers for as long as it holds the subscriber's lease.
struct Courier<'a> {
    session: &'a Arc<Session>,
    lease: Held,
    began: Millis,
    /// Events that have been read from the store, up to `read`, and not yet sent.
    queue: VecDeque<Event>,
    read: u64,
    caught_up: usize,
    /// Counts the events that it has read and that are not settled.
    memory: vivarium_sandbox::Held,
    flight: Arc<Flight>,
}

/// What the read loop tells the courier.
struct Flight {
    state: Mutex<FlightState>,
    changed: Notify,
}

#[derive(Default)]
struct FlightState {
    window: usize,
    /// Sent and unanswered, with the time at which silence counts as a failure.
    sent: BTreeMap<u64, Instant>,
    /// The events to send again, once nothing else is in flight.
    failed: BTreeSet<u64>,
    failures: u32,
}

impl FlightState {
    fn is_open(&self) -> bool {
        self.failed.is_empty() && self.sent.len() < self.window
    }
}

impl<'a> Courier<'a> {
    fn new(session: &'a Arc<Session>, lease: Held) -> Self {
        let state = Mutex::new(FlightState {
            window: FIRST_WINDOW,
            ..FlightState::default()
        });
        let flight = Arc::new(Flight {
            state,
            changed: Notify::new(),
        });
        Self {
            session,
            lease,
            began: session.deployment.scope.now(),
            queue: VecDeque::new(),
            read: 0,
            caught_up: 0,
            memory: session.deployment.account().hold(),
            flight,
        }
    }

    async fn run(mut self) -> vivarium_store::Result<()> {
        let (scope, subscriber) = (&self.session.deployment.scope, &self.session.subscriber);
        let mut changes = scope.changes();
        let (mut unsettled, mut seen, mut may_have_more) = (BTreeMap::new(), Instant::now(), true);
        let mut page_size = MAX_WINDOW;
        loop {
            if changes.has_changed().unwrap_or(false) {
                changes.mark_unchanged();
                may_have_more = true;
                if !scope.holds(&self.lease).await? {
                    return Ok(());
                }
            }
            let (is_open, retry, deadline) = self.flight.review(&mut unsettled);
            self.memory
                .shrink_to(weight(unsettled.values().chain(&self.queue)));
            if let Some(pause) = retry {
                sleep(pause).await;
                self.requeue(&mut unsettled);
                continue;
            }
            if is_open && self.queue.is_empty() && may_have_more {
                let page = scope.pending(subscriber, self.read, page_size).await?;
                if !self
                    .memory
                    .try_cover(weight(unsettled.values().chain(&page)))
                    && !page.is_empty()
                {
                    drop(page);
                    if std::mem::replace(&mut page_size, 1) == 1 {
                        tokio::time::timeout(NO_ROOM_PAUSE, self.flight.changed.notified())
                            .await
                            .ok();
                    }
                    continue;
                }
                self.read = page.last().map_or(self.read, |event| event.seq);
                (may_have_more, self.queue) = (Event::may_follow(&page, page_size), page.into());
                page_size = MAX_WINDOW.min(2 * page_size);
            }
            if is_open && !self.queue.is_empty() {
                while let Some(event) = self.queue.pop_front() {
                    // Boxed, so that an idle session does not hold the room for it.
                    if Box::pin(self.send(&event)).await {
                        unsettled.insert(event.seq, event);
                    }
                    tokio::task::coop::consume_budget().await;
                    if changes.has_changed().unwrap_or(false) || !self.flight.state.lock().is_open()
                    {
                        break;
                    }
                }
                continue;
            }
            tokio::select! {
                () = self.flight.changed.notified() => {}
                _ = changes.changed() => changes.mark_changed(),
                () = sleep_until(deadline.unwrap_or(seen + PRESENCE)) => {}
            }
            if seen.elapsed() >= PRESENCE {
                seen = Instant::now();
                scope.seen(subscriber);
            }
        }
    }

    /// Puts the events that failed, and have had no late answer, back at the front.
    fn requeue(&mut self, unsettled: &mut BTreeMap<u64, Event>) {
        let failed = std::mem::take(&mut self.flight.state.lock().failed);
        failed
            .iter()
            .rev()
            .filter_map(|seq| unsettled.remove(seq))
            .for_each(|event| self.queue.push_front(event));
    }

    /// Returns false if the event was settled without being sent.
    async fn send(&mut self, event: &Event) -> bool {
        let session = self.session;
        let (scope, subscriber) = (&session.deployment.scope, &session.subscriber);
        if !session.is_addressee(event) {
            scope.settle(subscriber, event.seq, Outcome::NotAddressed);
            return false;
        }
        if event.at < self.began {
            self.caught_up += 1;
            if self.caught_up > MAX_WINDOW {
                sleep(CATCH_UP_GAP).await;
            }
        }
        let Some(Parcel {
            floor,
            method,
            params,
        }) = self.pack(event).await
        else {
            let (feature_set, name) = (&event.feature_set, &subscriber.name);
            session.deployment.warn(format_args!(
                "Skipped an event of {feature_set} for {name}, whose grant denies it"
            ));
            scope.settle(subscriber, event.seq, Outcome::Skipped);
            return false;
        };
        self.flight.depart(event.seq);
        let (flight, subscriber, seq) = (self.flight.clone(), subscriber.clone(), event.seq);
        let deployment = session.deployment.clone();
        session
            .peer
            .request(floor.room, method, params, move |answer| {
                let outcome = settlement(answer);
                if outcome == Some(Outcome::Skipped) {
                    deployment.warn(format_args!(
                        "Skipped an event for {}, which refused it",
                        subscriber.name
                    ));
                }
                outcome
                    .into_iter()
                    .for_each(|outcome| deployment.scope.settle(&subscriber, seq, outcome));
                flight.land(seq, outcome.is_some());
            });
        true
    }

    /// The request that carries an event (MCPL §9.2, §14.3). None if this session may not have it.
    async fn pack(&self, event: &Event) -> Option<Parcel> {
        let session = self.session;
        let edge = &session.handshake.get()?.edge;
        let parse = || {
            let report = |cause: &serde_json::Error| {
                session.deployment.warn(format_args!(
                    "The event {} cannot be read: {cause}",
                    event.id
                ));
            };
            json::read::<Object>(&event.body).inspect_err(report).ok()
        };
        let until = event.blobs_last_until(session.deployment.scope.now());
        match event.kind {
            EventKind::Push => {
                let floor = session.floor().await;
                floor
                    .ticket
                    .term
                    .permit
                    .require(Capability::PushEvents, &event.feature_set)
                    .ok()?;
                let body = if edge.takes_unchanged(&event.body) {
                    Cow::from(&event.body)
                } else {
                    let mut body = parse()?;
                    adapt(body.get_mut("payload")?.get_mut("content")?, edge, until)?;
                    json::to_string(&body).into()
                };
                // A stored body has a payload, and none of these members.
                let (members, at) = (body.strip_prefix('{')?, timestamp(event.at));
                let (feature_set, id) = (
                    json::to_string(&event.feature_set),
                    json::to_string(&event.id),
                );
                let params = format!(
                    r#"{{"featureSet":{feature_set},"eventId":{id},"timestamp":"{at}",{members}"#
                );
                Some(Parcel {
                    floor,
                    method: "push/event",
                    params: RawValue::from_string(params).ok()?,
                })
            }
            EventKind::ChannelMessage => {
                let mut body = parse()?;
                session
                    .is_registered(body.get("channelId")?.as_str()?)
                    .await
                    .then_some(())?;
                let floor = session.floor().await;
                let (permit, feature_set) = (
                    &floor.ticket.term.permit,
                    Some(&*event.feature_set).filter(|name| !name.is_empty()),
                );
                (permit.enables(feature_set)
                    && [Capability::ChannelsRegister, Capability::ChannelsIncoming]
                        .into_iter()
                        .all(|needed| permit.capabilities().has(needed)))
                .then_some(())?;
                adapt(body.get_mut("content")?, edge, until)?;
                Some(Parcel {
                    floor,
                    method: "channels/incoming",
                    params: to_raw_value(&object! { "messages": [body] }).ok()?,
                })
            }
        }
    }
}

/// Each event is held as it was stored, and again as the message that carries it.
fn weight<'a>(events: impl Iterator<Item = &'a Event>) -> usize {
    events.map(|event| 2 * event.body.len()).sum()
}

struct Parcel {
    floor: Floor,
    method: &'static str,
    params: Box<RawValue>,
}

impl Drop for Courier<'_> {
    fn drop(&mut self) {
        self.session.deployment.scope.seen(&self.session.subscriber);
    }
}

impl Flight {
    fn depart(&self, seq: u64) {
        let mut state = self.state.lock();
        let deadline = Instant::now() + SILENCE;
        state.sent.insert(seq, deadline);
    }

    fn land(&self, seq: u64, is_settled: bool) {
        let mut state = self.state.lock();
        let was_in_flight = state.sent.remove(&seq).is_some();
        if is_settled {
            state.failed.remove(&seq);
            (state.window, state.failures) = (MAX_WINDOW.min(state.window + 1), 0);
        } else if was_in_flight {
            state.failed.insert(seq);
        }
        self.changed.notify_one();
    }

    /// Whether another event may be sent, how long to pause before a retry, and when to look again.
    fn review(
        &self,
        unsettled: &mut BTreeMap<u64, Event>,
    ) -> (bool, Option<Duration>, Option<Instant>) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        state.failed.extend(
            state
                .sent
                .extract_if(.., |_, deadline| *deadline <= now)
                .map(|(seq, _)| seq),
        );
        unsettled.retain(|seq, _| state.sent.contains_key(seq) || state.failed.contains(seq));
        let retry = (!state.failed.is_empty() && state.sent.is_empty()).then(|| {
            (state.window, state.failures) = (1, state.failures + 1);
            backoff(state.failures - 1).min(SILENCE)
        });
        (state.is_open(), retry, state.sent.values().min().copied())
    }
}

/// How an answer settles its event. None means that the agent is busy and it must be sent again.
fn settlement(answer: Result<&RawValue, RpcError>) -> Option<Outcome> {
    /// Only these members are read, so that no other can hide a refusal.
    #[derive(serde::Deserialize)]
    struct Verdict {
        accepted: Option<bool>,
        results: Option<Vec<Verdict>>,
    }
    let result = match answer {
        Ok(result) if !result.get().contains("false") => return Some(Outcome::Delivered),
        Ok(result) => serde_json::from_str::<Verdict>(result.get()),
        Err(error) => return (!error.is_transient()).then_some(Outcome::Skipped),
    };
    let is_accepted = result.is_ok_and(|result| {
        let verdict = result.results.iter().flatten().next().unwrap_or(&result);
        verdict.accepted != Some(false)
    });
    Some(if is_accepted {
        Outcome::Delivered
    } else {
        Outcome::Skipped
    })
}

/// Fits stored content to a session. Its blobs are sure to last until the given time.
pub(super) fn adapt(content: &mut Value, edge: &Edge, until: Option<Millis>) -> Option<()> {
    for content in content.as_array_mut()? {
        let mut block = Block::Other(std::mem::take(content.as_object_mut()?));
        // Agents refuse a reference that has expired, as one may have while its event waited.
        until.into_iter().for_each(|until| block.outlast(until));
        edge.adapt(&mut block);
        *content = Value::Object(block.into_object());
    }
    Some(())
}
