//! The sink that carries events to a URL: one POST at a time, which an answer of 2xx settles.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;
use vivarium_egress::PostAnswer;
use vivarium_sandbox::Level;
use vivarium_store::{Callback, Event, EventKind, Outcome, SubscriberId};

use super::{
    format::Format,
    signature::{Post, SignedPoster},
    status::{CallbackFailure, CallbackStatus},
};
use crate::{
    backoff::{backoff, jitter},
    delivery::outbox::{Settlement, Sink},
    deployment::Context,
    session::guard::allows_event,
};

/// The most of a `Retry-After` that is honoured.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How long a receiver that has answered 410 is left alone.
const GONE_PAUSE: Duration = Duration::from_secs(24 * 3600);
const GONE: u16 = 410;
const TOO_LARGE: u16 = 413;

pub(super) struct CallbackSink {
    context: Arc<Context>,
    subscriber: Arc<SubscriberId>,
    format: Format,
    sender: Mutex<Sender>,
}

struct Sender {
    poster: SignedPoster,
    status: CallbackStatus,
    /// The number of the last event that was delivered under this lease.
    delivered: Option<u64>,
}

/// A POST that has not been accepted.
struct Refusal {
    failure: CallbackFailure,
    answer: Option<PostAnswer>,
}

impl Refusal {
    fn has_status(&self, status: u16) -> bool {
        self.answer.as_ref().is_some_and(|it| it.status == status)
    }
}

impl CallbackSink {
    pub fn new(
        context: &Arc<Context>,
        subscriber: SubscriberId,
        format: Format,
        poster: SignedPoster,
    ) -> Self {
        Self {
            context: context.clone(),
            subscriber: Arc::new(subscriber),
            format,
            sender: Mutex::new(Sender {
                poster,
                status: CallbackStatus::default(),
                delivered: None,
            }),
        }
    }

    /// Goes on from what the last holder of the lease wrote down.
    pub async fn take_over(&self, stored: &Callback) {
        let mut sender = self.sender.lock().await;
        sender.status = CallbackStatus::of(stored);
        sender.delivered = None;
        let (name, destination) = (&self.subscriber.name, sender.poster.destination());
        let text = format_args!("Delivering the events of {name} to {destination}");
        self.context.log(Level::Info, text);
    }

    /// Removes a subscription whose credential has ended, and tells its receiver if that can be done
    /// at the first attempt.
    pub async fn terminate(self) {
        let scope = &self.context.scope;
        scope.unsubscribe(&self.subscriber);
        if let Some(post) = self.format.terminated() {
            let _ = self
                .sender
                .into_inner()
                .poster
                .post(post, scope.now())
                .await;
        }
    }

    async fn post(&self, sender: &mut Sender, post: Post) -> Result<(), Refusal> {
        match sender.poster.post(post, self.context.scope.now()).await {
            Ok(answer) if answer.status.is_success() => Ok(()),
            Ok(answer) => Err(Refusal {
                failure: CallbackFailure::of_answer(&answer),
                answer: Some(answer),
            }),
            Err(error) => Err(Refusal {
                failure: CallbackFailure::of_error(&error),
                answer: None,
            }),
        }
    }

    /// Tells a subscription's receiver if events have expired before this one.
    async fn tell_of_gap(&self, sender: &mut Sender, seq: u64) -> Result<(), Refusal> {
        if sender.delivered == Some(seq - 1) {
            return Ok(());
        }
        let Some(gap) = self.format.gap(seq - 1) else {
            return Ok(());
        };
        if let Some(stored) = self.stored().await
            && stored.expired > sender.status.told_expired
        {
            self.post(sender, gap).await?;
            sender.status.told_expired = stored.expired;
            self.write_status(sender);
        }
        Ok(())
    }

    fn is_allowed(&self, event: &Event) -> bool {
        allows_event(&self.context.release().plain, event)
    }

    async fn stored(&self) -> Option<Callback> {
        self.context.scope.callback(&self.subscriber).await.ok()?
    }

    fn write_status(&self, sender: &Sender) {
        let scope = &self.context.scope;
        scope.note_callback_status(&self.subscriber, sender.status.text());
    }

    fn note_success(&self, sender: &mut Sender, seq: u64) {
        sender.delivered = Some(seq);
        if sender.status.failing_since.is_some() {
            let destination = sender.poster.destination();
            let text = format_args!("Delivering to {destination} works again");
            self.context.log(Level::Info, text);
        }
        if sender.status.note_success(self.context.scope.now()) {
            self.write_status(sender);
        }
    }

    async fn retry(&self, sender: &mut Sender, refusal: Refusal, settlement: Settlement) {
        let is_gone = refusal.has_status(GONE);
        let asked = refusal.answer.and_then(|answer| answer.retry_after);
        let waiting = self.stored().await.map_or(0, |stored| stored.waiting);
        self.context.warn(format_args!(
            "Cannot deliver to {}, with a backlog of {waiting}: {}",
            sender.poster.destination(),
            refusal.failure.message
        ));
        let now = self.context.scope.now();
        sender.status.failing_since.get_or_insert(now);
        sender.status.last_error = Some((now, refusal.failure));
        self.write_status(sender);
        if !is_gone {
            return settlement.retry(asked.unwrap_or_default().min(LONGEST_RETRY_AFTER));
        }
        // A client can subscribe again by itself, while an operator would lose the backlog.
        if self.format.is_subscription() {
            self.context.scope.unsubscribe(&self.subscriber);
        }
        settlement.retry(GONE_PAUSE);
    }
}

impl Sink for CallbackSink {
    type Cleared = (u64, Post);

    const CATCH_UP_GAP: Option<Duration> = None;

    fn pause(earlier_failures: u32) -> Duration {
        let pause = backoff(earlier_failures);
        pause + jitter(pause / 8)
    }

    fn subscriber(&self) -> &Arc<SubscriberId> {
        &self.subscriber
    }

    fn wants(&self, event: &Event) -> bool {
        // A policy that keeps channels from plain clients has not denied this subscriber anything.
        (event.kind == EventKind::Push || self.is_allowed(event)) && self.format.wants(event)
    }

    async fn clear(&self, event: &Event) -> Option<Self::Cleared> {
        self.context.scope.freshness().regained().await;
        self.is_allowed(event)
            .then(|| (event.seq, self.format.event(event)))
    }

    async fn send(&self, (seq, post): Self::Cleared, settlement: Settlement) {
        let sender = &mut *self.sender.lock().await;
        if let Err(refusal) = self.tell_of_gap(sender, seq).await {
            return self.retry(sender, refusal, settlement).await;
        }
        match self.post(sender, post).await {
            Ok(()) => {
                self.note_success(sender, seq);
                settlement.settle(Outcome::Delivered);
            }
            Err(refusal) if refusal.has_status(TOO_LARGE) => {
                sender.status.last_error = Some((self.context.scope.now(), refusal.failure));
                self.write_status(sender);
                settlement.settle(Outcome::Skipped);
            }
            Err(refusal) => self.retry(sender, refusal, settlement).await,
        }
    }
}
