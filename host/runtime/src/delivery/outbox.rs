//! Reading the outbox for one subscriber: in order, at least once, and only what its grant allows.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until, timeout};
use vivarium_quota::Held;
use vivarium_store::{ChangeTopic, Event, Millis, Outcome, Result, SubscriberId};

use super::{
    lease::LeaseGuard,
    window::{MAX_WIDTH, Retry, Window},
};
use crate::deployment::Context;

/// How often a subscriber is noted as still there.
const PRESENCE: Duration = Duration::from_secs(3600);
/// How long events stay in the store when the tenant has no memory to read them into.
const NO_ROOM_PAUSE: Duration = Duration::from_secs(1);

/// Carries events to one subscriber, and reads its acknowledgements.
pub(super) trait Sink: Sync {
    /// An event that is ready to leave.
    type Cleared: Send;

    /// The gap between events that waited for the subscriber, after the first window of them.
    const CATCH_UP_GAP: Option<Duration>;

    /// The pause after a failure that followed so many others.
    fn pause(earlier_failures: u32) -> Duration;

    fn subscriber(&self) -> &Arc<SubscriberId>;

    /// Whether the event is meant for this subscriber. One that is not is passed over uncounted.
    fn wants(&self, event: &Event) -> bool;

    /// Waits until an event may leave. Gives None if the grant of that moment denies it.
    fn clear(&self, event: &Event) -> impl Future<Output = Option<Self::Cleared>> + Send;

    /// Sends an event. The next follows once this returns, so a sink that waits here for the answer
    /// has one event in flight, and one that does not has a window of them.
    fn send(&self, event: Self::Cleared, settlement: Settlement)
    -> impl Future<Output = ()> + Send;
}

/// Takes the subscriber's answer to one event.
pub(super) struct Settlement {
    context: Arc<Context>,
    subscriber: Arc<SubscriberId>,
    window: Arc<Window>,
    seq: u64,
}

impl Settlement {
    pub fn settle(self, outcome: Outcome) {
        if outcome == Outcome::Skipped {
            let name = &self.subscriber.name;
            self.context.warn(format_args!(
                "Skipped an event for {name}, which refused it"
            ));
        }
        let scope = &self.context.scope;
        scope.settle(&self.subscriber, self.seq, outcome);
        self.window.settled(self.seq);
    }

    /// Has the event sent again after the sink's pause, or after `least` if that is longer.
    pub fn retry(self, least: Duration) {
        self.window.failed(self.seq, least);
    }
}

/// Delivers a subscriber's events, and returns once somebody else has taken the lease.
pub(super) async fn deliver(
    context: &Arc<Context>,
    sink: &impl Sink,
    lease: LeaseGuard,
) -> Result<()> {
    Cursor::new(context, sink, lease).run().await
}

/// Moves through the outbox for as long as it holds the subscriber's lease.
struct Cursor<'a, S: Sink> {
    context: &'a Arc<Context>,
    sink: &'a S,
    lease: LeaseGuard,
    began: Millis,
    /// The events that have been read from the store, up to `read`, and not yet sent.
    queue: VecDeque<Event>,
    read: u64,
    page_size: usize,
    may_have_more: bool,
    /// The weight of each event that has been sent and not settled.
    unsettled: BTreeMap<u64, usize>,
    /// The number of events so far that were older than the lease.
    caught_up: usize,
    /// Counts `queue` and `unsettled` towards the tenant's `memory`.
    memory: Held,
    window: Arc<Window>,
}

impl<'a, S: Sink> Cursor<'a, S> {
    fn new(context: &'a Arc<Context>, sink: &'a S, lease: LeaseGuard) -> Self {
        Self {
            context,
            sink,
            lease,
            began: context.scope.now(),
            queue: VecDeque::new(),
            read: 0,
            page_size: MAX_WIDTH,
            may_have_more: true,
            unsettled: BTreeMap::new(),
            caught_up: 0,
            memory: context.account().hold(),
            window: Arc::new(Window::new()),
        }
    }

    async fn run(mut self) -> Result<()> {
        let scope = &self.context.scope;
        let topics = [
            ChangeTopic::Events,
            ChangeTopic::Grants,
            ChangeTopic::Leases,
        ];
        let mut changes = scope.changes(&topics);
        let mut seen = Instant::now();
        loop {
            if seen.elapsed() >= PRESENCE {
                seen = Instant::now();
                scope.seen(self.sink.subscriber());
            }
            if changes.has_changed().unwrap_or(false) {
                changes.mark_unchanged();
                self.may_have_more = true;
                if !scope.holds(&self.lease).await? {
                    return Ok(());
                }
            }
            let review = self.window.review(&mut self.unsettled);
            self.memory.shrink_to(self.weight_with(&self.queue));
            if let Some(retry) = review.retry {
                self.back_off(retry).await;
                continue;
            }
            if review.is_open
                && self.queue.is_empty()
                && self.may_have_more
                && !self.read_page().await?
            {
                continue;
            }
            if review.is_open && !self.queue.is_empty() {
                while let Some(event) = self.queue.pop_front() {
                    // The future is boxed, so that an idle session does not hold the memory for it.
                    Box::pin(self.send(event)).await;
                    tokio::task::coop::consume_budget().await;
                    if changes.has_changed().unwrap_or(false) || !self.window.is_open() {
                        break;
                    }
                }
                continue;
            }
            tokio::select! {
                () = self.window.changed() => {}
                _ = changes.changed() => changes.mark_changed(),
                () = sleep_until(review.deadline.unwrap_or(seen + PRESENCE)) => {}
            }
        }
    }

    /// Fills the queue. Gives false if the tenant had no memory for the page, and the next is then
    /// smaller.
    async fn read_page(&mut self) -> Result<bool> {
        let (scope, subscriber) = (&self.context.scope, self.sink.subscriber());
        let page = scope.pending(subscriber, self.read, self.page_size).await?;
        let needed = self.weight_with(&page);
        if !self.memory.try_cover(needed) && !page.is_empty() {
            drop(page);
            if std::mem::replace(&mut self.page_size, 1) == 1 {
                let _ = timeout(NO_ROOM_PAUSE, self.window.changed()).await;
            }
            return Ok(false);
        }
        self.read = page.last().map_or(self.read, |event| event.seq);
        self.may_have_more = Event::may_follow(&page, self.page_size);
        self.queue = page.into();
        self.page_size = MAX_WIDTH.min(2 * self.page_size);
        Ok(true)
    }

    /// Waits out a failure, and then goes on from the first event that is unsettled. The events are
    /// read again, so that they take no memory meanwhile, and one that expires holds up no other.
    async fn back_off(&mut self, retry: Retry) {
        self.read = retry.first - 1;
        self.may_have_more = true;
        self.queue = VecDeque::new();
        self.unsettled.clear();
        self.memory.shrink_to(0);
        sleep(S::pause(retry.earlier_failures).max(retry.least)).await;
        self.window.forget_failed();
    }

    /// Hands an event to the sink, or settles it if it is not for this subscriber.
    async fn send(&mut self, event: Event) {
        let (context, sink) = (self.context, self.sink);
        let (subscriber, seq) = (sink.subscriber(), event.seq);
        context.catch_up_with(std::slice::from_ref(&event)).await;
        if !sink.wants(&event) {
            return context.scope.settle(subscriber, seq, Outcome::NotAddressed);
        }
        if let Some(gap) = S::CATCH_UP_GAP
            && event.at < self.began
        {
            self.caught_up += 1;
            if self.caught_up > MAX_WIDTH {
                sleep(gap).await;
            }
        }
        let Some(cleared) = sink.clear(&event).await else {
            let (feature_set, name) = (&event.feature_set, &subscriber.name);
            context.warn(format_args!(
                "Skipped an event of {feature_set} for {name}, whose grant denies it"
            ));
            return context.scope.settle(subscriber, seq, Outcome::Skipped);
        };

        self.window.sent(seq);
        self.unsettled.insert(seq, weight(&event));
        drop(event);
        let settlement = Settlement {
            context: context.clone(),
            subscriber: subscriber.clone(),
            window: self.window.clone(),
            seq,
        };
        sink.send(cleared, settlement).await;
    }

    /// The memory that the events in flight take, together with these.
    fn weight_with<'e>(&self, events: impl IntoIterator<Item = &'e Event>) -> usize {
        let in_flight = self.unsettled.values().copied();
        in_flight.chain(events.into_iter().map(weight)).sum()
    }
}

impl<S: Sink> Drop for Cursor<'_, S> {
    fn drop(&mut self) {
        self.context.scope.seen(self.sink.subscriber());
    }
}

/// Each event is held as it was stored, and again as the message that carries it.
fn weight(event: &Event) -> usize {
    2 * event.body.len()
}
