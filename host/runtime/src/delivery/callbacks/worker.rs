//! The task that delivers one callback's events, whenever this host has its lease.

use std::{future::pending, sync::Arc};

use futures_util::{FutureExt as _, future::BoxFuture};
use tokio::{sync::oneshot, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use vivarium_egress::Poster;
use vivarium_policy::CallbackNet;
use vivarium_store::{Error, Result, SubscriberId, Take};

use super::{
    CallbackContext, Credential, DeliveryTarget, format::Format, signature::SignedPoster,
    sink::CallbackSink, subscription::Subscription,
};
use crate::{
    backoff::LEASE_POLL,
    delivery::{
        lease::{DeliveryLease, LeaseGuard},
        outbox::{self, Sink as _},
    },
};

/// About what a worker takes with its settings, without a connection or any event.
const WEIGHT: usize = 24 << 10;

/// All that a worker goes by. When that changes, another takes its place.
#[derive(Clone, PartialEq)]
pub(super) enum Assignment {
    Delivery(DeliveryTarget),
    /// A subscription as the store has it, and the rules that its URL is under.
    Subscription(String, CallbackNet),
}

pub(super) struct Worker {
    assignment: Assignment,
    stop: oneshot::Sender<()>,
    task: AbortOnDropHandle<()>,
}

impl Worker {
    pub fn start(shared: &Arc<CallbackContext>, id: SubscriberId, assignment: Assignment) -> Self {
        let draining = shared.context.shutdown.draining.clone();
        let work = Box::pin(run(shared.clone(), id, assignment.clone()));
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                () = draining.cancelled() => {}
                // The work has a last turn, to see a revoked token that has caused its removal.
                () = work => {}
                _ = stopped => {}
            }
        });
        Self {
            assignment,
            stop,
            task: AbortOnDropHandle::new(task),
        }
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    /// Returns once it sends nothing more. A POST that was under way will be sent again.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

async fn run(shared: Arc<CallbackContext>, id: SubscriberId, assignment: Assignment) {
    let context = &shared.context;
    let _held = context.account().owe(WEIGHT);
    let name = id.name.clone();
    let Some((sink, credential)) = sink_for(&shared, id, assignment).await else {
        return context.warn(format_args!(
            "The secret of {name} cannot be opened, so it gets no events until it is renewed"
        ));
    };
    let mut leases = DeliveryLease::new(context, sink.subscriber());
    loop {
        let lease = leases.acquire(Take::IfFree).await;
        let Some(revoked) = watch(&shared, &sink, credential).await else {
            break;
        };
        let delivered = tokio::select! {
            biased;
            () = revoked => break,
            delivered = deliver(&shared, &sink, lease) => delivered,
        };
        match delivered {
            // The subscriber has been removed, and the supervisor is about to act on that.
            Ok(()) | Err(Error::Fenced) => {}
            Err(error) => leases.report(&error),
        }
        sleep(LEASE_POLL).await;
    }
    // The removal stops this worker, so the last POST has a task of its own.
    context.shutdown.spawn_until_draining(sink.terminate());
}

async fn deliver(shared: &CallbackContext, sink: &CallbackSink, lease: LeaseGuard) -> Result<()> {
    let stored = shared.context.scope.callback(sink.subscriber()).await?;
    sink.take_over(&stored.ok_or(Error::Fenced)?).await;
    outbox::deliver(&shared.context, sink, lease).await
}

/// Gives None if a subscription's credential has ended, and otherwise the wait for that.
async fn watch(
    shared: &CallbackContext,
    sink: &CallbackSink,
    credential: Option<Credential>,
) -> Option<BoxFuture<'static, ()>> {
    let Some(credential) = credential else {
        return Some(pending().boxed());
    };
    let caller = shared.caller(&sink.subscriber().identity);
    let custodian = &shared.host.wait().await.custodian;
    custodian.watch(&caller, credential).await
}

/// The sink, and the credential that it lasts no longer than. Gives None if a subscription's secret
/// cannot be read.
async fn sink_for(
    shared: &Arc<CallbackContext>,
    id: SubscriberId,
    assignment: Assignment,
) -> Option<(CallbackSink, Option<Credential>)> {
    let context = &shared.context;
    match assignment {
        Assignment::Delivery(target) => {
            // It has a dialer of its own, so that no client's slow names hold up its lookups.
            let (reach, account) = (shared.reach(&target.net), context.account().clone());
            let poster = Poster::new(target.url.clone(), reach, Arc::default(), account);
            let poster = SignedPoster::new(poster, target.key.clone(), None);
            let format = Format::delivery(shared, target);
            Some((CallbackSink::new(context, id, format, poster), None))
        }
        Assignment::Subscription(settings, net) => {
            let subscription: Subscription = serde_json::from_str(&settings).ok()?;
            let poster = SignedPoster::new(
                shared.client_poster(&subscription.key.url, &net),
                subscription.signing_key(shared).await?,
                subscription.earlier_key(shared).await,
            );
            let credential = Some(subscription.credential);
            let format = Format::subscription(shared, subscription);
            Some((CallbackSink::new(context, id, format, poster), credential))
        }
    }
}
