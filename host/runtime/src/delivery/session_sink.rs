//! The outbox's way to an MCPL agent: under its session's grant, and while that holds the lease.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use vivarium_store::{Event, SubscriberId, Take};

use super::{
    lease::DeliveryLease,
    outbox::{self, Settlement, Sink},
    push::{Push, PushSink},
    window::SILENCE,
};
use crate::{
    backoff::{LEASE_POLL, backoff},
    deployment::Context,
    session::{
        Agent,
        enrollment::Enrollment,
        guard::{Guard, GuardedSlot},
    },
};

pub(super) struct SessionSink {
    context: Arc<Context>,
    agent: Arc<Agent>,
    guard: Arc<Guard>,
    enrollment: Arc<Enrollment>,
    sink: PushSink,
}

impl SessionSink {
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
        let mut leases = DeliveryLease::new(&self.context, self.guard.subscriber());
        let mut lease = leases.acquire(Take::Over).await;
        loop {
            if let Err(error) = outbox::deliver(&self.context, self, lease).await
                && !self.agent.closed.is_cancelled()
            {
                leases.report(&error);
            }
            sleep(LEASE_POLL).await;
            lease = leases.acquire(Take::IfFree).await;
            // Other hosts remove a silent host's transient subscribers along with its leases.
            if self.guard.is_transient() {
                let _ = Box::pin(self.enrollment.store_unless_replaced(None)).await;
            }
        }
    }
}

impl Sink for SessionSink {
    type Cleared = (Push, GuardedSlot);

    const CATCH_UP_GAP: Option<Duration> = Some(Duration::from_millis(10));

    fn pause(earlier_failures: u32) -> Duration {
        backoff(earlier_failures).min(SILENCE)
    }

    fn subscriber(&self) -> &Arc<SubscriberId> {
        self.guard.subscriber()
    }

    fn wants(&self, event: &Event) -> bool {
        self.guard.is_addressee(event)
    }

    async fn clear(&self, event: &Event) -> Option<Self::Cleared> {
        let message = self.sink.prepare(event).await?;
        Some((message, self.guard.clear_event(event).await?))
    }

    async fn send(&self, (message, slot): Self::Cleared, settlement: Settlement) {
        message.send(slot, move |outcome| match outcome {
            Some(outcome) => settlement.settle(outcome),
            None => settlement.retry(Duration::ZERO),
        });
    }
}
