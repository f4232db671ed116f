//! Subscribers that have no session, to which the host sends each event as a signed POST: the
//! operator's delivery (`--deliver`), and the webhook subscriptions of MCP Events.
//!
//! Each is a row in the store, and has a [`Worker`] on every host whose rules allow its URL. The
//! worker that holds the subscriber's lease reads the outbox into a [`sink`]. A callback loses its
//! oldest events rather than fill the outbox, so a dead receiver stops nobody else.

mod context;
mod format;
pub(crate) mod host;
mod registrar;
mod signature;
mod sink;
mod sources;
mod spec;
mod status;
mod subscription;
mod worker;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use vivarium_policy::{CallbackNet, CallbackUrl, Denial, Grant, Name};
use vivarium_protocol::{Digest, json};
use vivarium_sandbox::Level;
use vivarium_store::{Callback, ChangeTopic, HOST_ACTOR, NewCallback, Result, SubscriberId, Take};

use self::{
    context::CallbackContext,
    host::HostSlot,
    registrar::Registrar,
    subscription::Subscription,
    worker::{Assignment, Worker},
};
pub use self::{
    host::{CallbackHost, Caller, Credential, Custodian, StdioCustodian},
    signature::{InvalidSigningKey, SigningKey},
    spec::{CallbackSpec, DeliverySpec, DeliveryTarget},
    status::{CallbackFailure, CallbackStatus},
};
pub(crate) use self::{
    registrar::{Application, SubscribeError, Subscribed},
    subscription::SubscriptionKey,
};
use super::lease::DeliveryLease;
use crate::{
    backoff::{IDLE_POLL, LEASE_POLL, SLOW_POLL},
    deployment::Context,
};

/// Keeps one deployment's workers in line with its spec and with the store.
pub struct Callbacks {
    shared: Arc<CallbackContext>,
    registrar: Registrar,
    spec: Mutex<CallbackSpec>,
    /// The lock is held from reading the store until the workers are in line with it.
    workers: tokio::sync::Mutex<HashMap<SubscriberId, Worker>>,
    is_supervised: OnceLock<()>,
}

/// How the operator's delivery is doing.
#[derive(Default)]
pub struct DeliveryReport {
    pub waiting: u64,
    pub skipped: u64,
    pub expired: u64,
    pub status: CallbackStatus,
    /// Why nothing is sent, if the URL is not allowed.
    pub denial: Option<Denial>,
}

/// The subscriber of the operator's delivery. No token has its identity.
fn delivery_id() -> SubscriberId {
    SubscriberId {
        identity: HOST_ACTOR.into(),
        name: "deliver".into(),
    }
}

impl Callbacks {
    pub(crate) fn new(
        context: &Arc<Context>,
        tenant: &Name,
        name: &Name,
        host: &HostSlot,
    ) -> Arc<Self> {
        let shared = CallbackContext::new(context, tenant, name, host);
        Arc::new(Self {
            registrar: Registrar::new(&shared),
            shared,
            spec: Mutex::default(),
            workers: tokio::sync::Mutex::default(),
            is_supervised: OnceLock::new(),
        })
    }

    fn spec(&self) -> CallbackSpec {
        self.spec.lock().clone()
    }

    /// Puts a spec in force. On return this host sends nothing that it does not allow, and a new
    /// delivery misses no later event.
    pub async fn apply(self: &Arc<Self>, spec: CallbackSpec) {
        let earlier = std::mem::replace(&mut *self.spec.lock(), spec.clone());
        let is_concerned = self.shared.context.release().is_live()
            || earlier.delivery.target().is_some()
            || spec.delivery.target().is_some();
        if earlier != spec && is_concerned {
            let mut applied = self.refresh().await.map(drop);
            if spec.delivery == DeliverySpec::Nowhere && earlier.delivery != spec.delivery {
                applied = applied.and(self.remove_delivery().await);
            }
            if let Err(error) = applied {
                self.report_failure(&error);
            }
        }
        self.supervise();
    }

    /// Follows the store's callbacks from now on, if the deployment can have any.
    pub(crate) fn supervise(self: &Arc<Self>) {
        let context = &self.shared.context;
        let has_any = context.release().is_live() || self.spec.lock().delivery.target().is_some();
        if !has_any || self.is_supervised.set(()).is_err() {
            return;
        }
        let this = self.clone();
        context.shutdown.spawn_until_draining(async move {
            this.shared.host.wait().await;
            let mut changes = this.shared.context.scope.changes(&[ChangeTopic::Grants]);
            loop {
                // The future is boxed, so that an idle deployment does not hold the memory for it.
                let wait = Box::pin(this.refresh()).await.unwrap_or_else(|error| {
                    this.report_failure(&error);
                    match error {
                        vivarium_store::Error::Limit(_) => SLOW_POLL,
                        _ => LEASE_POLL,
                    }
                });
                let _ = tokio::time::timeout(wait, changes.changed()).await;
            }
        });
    }

    fn report_failure(&self, error: &vivarium_store::Error) {
        self.shared.context.warn(format_args!(
            "Sending events to URLs is waiting for the store: {error}"
        ));
    }

    /// Brings the workers in line, and gives the time until the next subscription expires.
    async fn refresh(&self) -> Result<Duration> {
        let mut workers = self.workers.lock().await;
        let (spec, scope) = (self.spec(), &self.shared.context.scope);
        // What the spec has taken away stops even if the store cannot be read.
        let is_stale = |assignment: &Assignment| match assignment {
            Assignment::Delivery(target) => spec.delivery.target() != Some(target),
            Assignment::Subscription(_, net) => *net != spec.client_net,
        };
        let stale = workers.extract_if(|_, worker| is_stale(worker.assignment()));
        stop(stale.collect()).await;

        let mut stored = scope.callbacks().await?;
        let now = scope.now();
        let count = stored.len();
        stored.retain(|callback| callback.expires.is_none_or(|expires| expires > now));
        let wanted = self.assignments(&spec, &stored);
        let unwanted = workers.extract_if(|id, it| wanted.get(id) != Some(it.assignment()));
        stop(unwanted.collect()).await;
        for (id, assignment) in wanted {
            let start = |id: &SubscriberId| Worker::start(&self.shared, id.clone(), assignment);
            workers.entry(id).or_insert_with_key(start);
        }

        if stored.len() < count {
            scope.remove_expired_callbacks().await?;
        }
        let id = delivery_id();
        if spec.delivery.target().is_some() && !stored.iter().any(|it| it.id == id) {
            let callback = NewCallback {
                id,
                grant: json::to_string(&Grant::Plain),
                settings: String::new(),
                expires: None,
                start: None,
            };
            scope.put_callback(callback).await?;
        }
        let next = stored.iter().filter_map(|callback| callback.expires).min();
        Ok(next.map_or(IDLE_POLL, |expires| {
            Duration::from_millis((expires - now).unsigned_abs())
        }))
    }

    /// What this host should be sending. A callback whose URL it may not reach keeps its backlog.
    fn assignments(
        &self,
        spec: &CallbackSpec,
        stored: &[Callback],
    ) -> HashMap<SubscriberId, Assignment> {
        let assignment = |callback: &Callback| {
            let host = self.shared.host.get()?;
            if callback.id == delivery_id() {
                let target = spec.delivery.target()?;
                self.check(&target.url, &target.net).ok()?;
                return Some(Assignment::Delivery(target.clone()));
            }
            let (subscription, net) = (Subscription::of(callback)?, &spec.client_net);
            if !host.custodian.can_watch(subscription.credential) {
                return None;
            }
            self.check(&subscription.key.url, net).ok()?;
            Some(Assignment::Subscription(
                callback.settings.clone(),
                net.clone(),
            ))
        };
        let assigned = |callback: &Callback| Some((callback.id.clone(), assignment(callback)?));
        stored.iter().filter_map(assigned).collect()
    }

    fn check(&self, url: &CallbackUrl, net: &CallbackNet) -> Result<(), Denial> {
        self.shared.reach(net).check(url.destination())
    }

    /// Removes the delivery's subscriber, unless another host is delivering. That one has either
    /// been told to, or will remove it in its turn.
    async fn remove_delivery(&self) -> Result<()> {
        let (context, id) = (&self.shared.context, delivery_id());
        let Some(stored) = context.scope.callback(&id).await? else {
            return Ok(());
        };
        let leases = DeliveryLease::new(context, &id);
        if let Some(_lease) = leases.try_acquire(Take::IfFree).await? {
            context.scope.remove_callback(&id).await?;
            let waiting = stored.waiting;
            let text = format_args!("Removed the delivery to a URL, with a backlog of {waiting}");
            context.log(Level::Info, text);
        }
        Ok(())
    }

    /// Why the operator's delivery sends nothing, if its URL is not allowed.
    pub fn denial(&self) -> Option<Denial> {
        let spec = self.spec.lock();
        let target = spec.delivery.target()?;
        self.check(&target.url, &target.net).err()
    }

    pub async fn report(&self) -> Result<DeliveryReport> {
        let mut report = DeliveryReport {
            denial: self.denial(),
            ..DeliveryReport::default()
        };
        if let Some(stored) = self.shared.context.scope.callback(&delivery_id()).await? {
            report.status = CallbackStatus::of(&stored);
            report.waiting = stored.waiting;
            report.skipped = stored.skipped;
            report.expired = stored.expired;
        }
        Ok(report)
    }

    /// Whether a token is the one with which the delivery's receiver fetches blobs. Digests are
    /// compared, so that the time taken says nothing of it.
    pub fn opens_blobs(&self, token: &str) -> bool {
        let own = self
            .spec
            .lock()
            .delivery
            .target()
            .map(|it| it.key.blob_token(&self.shared.tenant, &self.shared.name));
        own.is_some_and(|own| Digest::of(own.as_bytes()) == Digest::of(token.as_bytes()))
            && self.denial().is_none()
    }

    /// Whether a client may have webhook subscriptions.
    pub(crate) fn admits(&self, identity: &str) -> bool {
        self.shared.credential(identity).is_some()
    }

    pub(crate) async fn subscribe(&self, asked: Application) -> Result<Subscribed, SubscribeError> {
        let net = self.spec.lock().client_net.clone();
        self.registrar.subscribe(&net, asked).await
    }

    /// Gives false if there was no such subscription. On return this host sends it nothing more.
    pub(crate) async fn unsubscribe(&self, key: &SubscriptionKey) -> Result<bool, SubscribeError> {
        let existed = self.registrar.unsubscribe(key).await?;
        self.refresh().await?;
        Ok(existed)
    }
}

async fn stop(workers: Vec<(SubscriberId, Worker)>) {
    for (_, worker) in workers {
        worker.stop().await;
    }
}
