//! Reading the outbox for one subscriber: in order, at least once, and only what the session's own
//! grant allows.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until, timeout};
use vivarium_quota::Held;
use vivarium_store::{ChangeTopic, Event, Millis, Outcome, Result, Take};

use super::{
    lease::LeaseGuard,
    push::PushSink,
    window::{MAX_WIDTH, Window},
};
use crate::{
    backoff::{IDLE_POLL, LEASE_POLL},
    deployment::Context,
    session::{Agent, enrollment::Enrollment, guard::Guard},
};

/// The gap between events that waited for the agent to connect, after the first window of them.
const CATCH_UP_GAP: Duration = Duration::from_millis(10);
/// How often a subscriber is noted as still there.
const PRESENCE: Duration = Duration::from_secs(3600);
/// How long events stay in the store when the tenant has no memory to read them into.
const NO_ROOM_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Outbox {
    context: Arc<Context>,
    agent: Arc<Agent>,
    guard: Arc<Guard>,
    enrollment: Arc<Enrollment>,
    sink: PushSink,
}

impl Outbox {
    pub fn new(
        context: &Arc<Context>,
        agent: &Arc<Agent>,
        guard: &Arc<Guard>,
        enrollment: &Arc<Enrollment>,
        sink: PushSink,
    ) -> Self {
        Self {
            context: context.clone(),
            agent: agent.clone(),
            guard: guard.clone(),
            enrollment: enrollment.clone(),
            sink,
        }
    }

    /// A subscriber's newest session takes delivery over, and the others wait for it to end.
    pub async fn deliver(&self) {
        let (scope, subscriber) = (&self.context.scope, self.guard.subscriber());
        let name = format!("deliver/{}/{}", subscriber.identity, subscriber.name);
        let mut changes = scope.changes(&[ChangeTopic::Leases]);
        let mut take = Take::Over;
        loop {
            let delivered = match LeaseGuard::acquire(scope, &name, take).await {
                Ok(Some(lease)) => {
                    // Other hosts remove a silent host's transient subscribers along with its
                    // leases.
                    if take == Take::IfFree && self.guard.is_transient() {
                        let _ = Box::pin(self.enrollment.store_unless_replaced(None)).await;
                    }
                    take = Take::IfFree;
                    Cursor::new(self, lease).run().await
                }
                Ok(None) => {
                    let _ = timeout(IDLE_POLL, changes.changed()).await;
                    Ok(())
                }
                Err(error) => Err(error),
            };
            if let Err(error) = delivered
                && !self.agent.closed.is_cancelled()
            {
                self.context
                    .warn(format_args!("Events are waiting for the store: {error}"));
            }
            sleep(LEASE_POLL).await;
        }
    }
}

/// Moves through the outbox for as long as it holds the subscriber's lease.
struct Cursor<'a> {
    outbox: &'a Outbox,
    lease: LeaseGuard,
    began: Millis,
    /// The events that have been read from the store, up to `read`, and not yet sent.
    queue: VecDeque<Event>,
    read: u64,
    page_size: usize,
    may_have_more: bool,
    /// The events that have been sent, and may have to be sent again.
    unsettled: BTreeMap<u64, Event>,
    /// The number of events so far that were older than the lease.
    caught_up: usize,
    /// Counts `queue` and `unsettled` towards the tenant's `memory`.
    memory: Held,
    window: Arc<Window>,
}

impl<'a> Cursor<'a> {
    fn new(outbox: &'a Outbox, lease: LeaseGuard) -> Self {
        Self {
            outbox,
            lease,
            began: outbox.context.scope.now(),
            queue: VecDeque::new(),
            read: 0,
            page_size: MAX_WIDTH,
            may_have_more: true,
            unsettled: BTreeMap::new(),
            caught_up: 0,
            memory: outbox.context.account().hold(),
            window: Arc::new(Window::new()),
        }
    }

    /// Returns once another session has taken the lease.
    async fn run(mut self) -> Result<()> {
        let scope = &self.outbox.context.scope;
        let topics = [
            ChangeTopic::Events,
            ChangeTopic::Grants,
            ChangeTopic::Leases,
        ];
        let mut changes = scope.changes(&topics);
        let mut seen = Instant::now();
        loop {
            if changes.has_changed().unwrap_or(false) {
                changes.mark_unchanged();
                self.may_have_more = true;
                if !scope.holds(&self.lease).await? {
                    return Ok(());
                }
            }
            let review = self.window.review(&mut self.unsettled);
            self.memory
                .shrink_to(weight(self.unsettled.values().chain(&self.queue)));
            if let Some(pause) = review.retry {
                sleep(pause).await;
                self.requeue();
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
            if seen.elapsed() >= PRESENCE {
                seen = Instant::now();
                scope.seen(self.outbox.guard.subscriber());
            }
        }
    }

    /// Fills the queue. Gives false if the tenant had no memory for the page, and the next is then
    /// smaller.
    async fn read_page(&mut self) -> Result<bool> {
        let Outbox { context, guard, .. } = self.outbox;
        let reading = context
            .scope
            .pending(guard.subscriber(), self.read, self.page_size);
        let page = reading.await?;
        let needed = weight(self.unsettled.values().chain(&page));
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

    /// Puts the events that failed back at the front of the queue.
    fn requeue(&mut self) {
        for seq in self.window.take_failed().iter().rev() {
            if let Some(event) = self.unsettled.remove(seq) {
                self.queue.push_front(event);
            }
        }
    }

    /// Hands an event to the sink, or settles it if it is not for this session.
    async fn send(&mut self, event: Event) {
        let Outbox {
            context,
            guard,
            sink,
            ..
        } = self.outbox;
        let (subscriber, seq) = (guard.subscriber(), event.seq);
        if !guard.is_addressee(&event) {
            return context.scope.settle(subscriber, seq, Outcome::NotAddressed);
        }
        if event.at < self.began {
            self.caught_up += 1;
            if self.caught_up > MAX_WIDTH {
                sleep(CATCH_UP_GAP).await;
            }
        }
        let cleared = async {
            let message = sink.prepare(&event).await?;
            Some((message, guard.clear_event(&event).await?))
        };
        let Some((message, slot)) = cleared.await else {
            let (feature_set, name) = (&event.feature_set, &subscriber.name);
            context.warn(format_args!(
                "Skipped an event of {feature_set} for {name}, whose grant denies it"
            ));
            return context.scope.settle(subscriber, seq, Outcome::Skipped);
        };

        self.window.sent(seq);
        let (window, context, subscriber) =
            (self.window.clone(), context.clone(), subscriber.clone());
        message.send(slot, move |outcome| {
            if outcome == Some(Outcome::Skipped) {
                let name = &subscriber.name;
                context.warn(format_args!(
                    "Skipped an event for {name}, which refused it"
                ));
            }
            if let Some(outcome) = outcome {
                context.scope.settle(&subscriber, seq, outcome);
            }
            window.answered(seq, outcome.is_some());
        });
        self.unsettled.insert(seq, event);
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        let Outbox { context, guard, .. } = self.outbox;
        context.scope.seen(guard.subscriber());
    }
}

/// Each event is held as it was stored, and again as the message that carries it.
fn weight<'a>(events: impl Iterator<Item = &'a Event>) -> usize {
    events.map(|event| 2 * event.body.len()).sum()
}
