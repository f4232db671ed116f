//! Work that no agent is waiting for.
//!
//! It runs under the union of the grants in force, on the one host that holds the lease. Each
//! enabled feature set that has handlers gets a [`Worker`], which ends when the set or the lease
//! does.

mod access;
mod grants;
mod requests;
mod sockets;
mod stand_in;
mod timers;
mod webhooks;
mod worker;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use tokio::sync::Mutex;
use vivarium_policy::{HandlerKind, Name};
use vivarium_store::{ChangeTopic, Job, Lease, Millis, Result, Scope, Take};

pub(crate) use self::grants::{BackgroundWork, CombinedGrants, CommitTerms};
pub(crate) use self::stand_in::GrantsInForce;
pub use self::webhooks::{
    Delivered, Delivery, Unverified, Verifier, Webhook, WebhookError, WebhookTokens,
};
use self::{stand_in::StandInGrant, webhooks::RefusalLog, worker::Worker};
use crate::{
    backoff::{IDLE_POLL, LEASE_POLL},
    deployment::{
        Context,
        calls::{CallError, Dispatcher},
    },
};

const LEASE: &str = "background";

/// Decides which of a deployment's workers run on this host.
pub(crate) struct Background {
    context: Arc<Context>,
    dispatcher: Arc<Dispatcher>,
    pub grants: Arc<CombinedGrants>,
    stand_in: StandInGrant,
    refusals: Arc<RefusalLog>,
    /// For one caller's deployment, the scope in which every host hears that it has work, which one
    /// of them may have to take over.
    announce_in: Option<Scope>,
    /// Whether the deployment is pinned to another machine, so that no work runs here.
    is_elsewhere: bool,
    holds_timers: AtomicBool,
    is_supervised: OnceLock<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The feature sets that have work and that some grant in force enables.
    wanted: BTreeSet<Option<Name>>,
    lease: Option<Lease>,
    is_handed_over: bool,
    workers: HashMap<Option<Name>, Arc<Worker>>,
}

impl State {
    fn end_workers(&mut self, should_end: impl Fn(&Option<Name>) -> bool) {
        for (_, worker) in self.workers.extract_if(|set, _| should_end(set)) {
            worker.end();
        }
    }
}

impl Background {
    pub fn new(
        context: &Arc<Context>,
        dispatcher: &Arc<Dispatcher>,
        announce_in: Option<Scope>,
        is_elsewhere: bool,
        works_unattended: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            dispatcher: dispatcher.clone(),
            grants: CombinedGrants::new(context),
            stand_in: StandInGrant::new(&context.scope, works_unattended),
            refusals: Arc::default(),
            announce_in,
            is_elsewhere,
            holds_timers: AtomicBool::new(false),
            is_supervised: OnceLock::new(),
            state: Mutex::default(),
        })
    }

    /// Every grant under which work may run for no session: each subscriber's latest, and a plain
    /// client's for as long as the policy stands in for one. The topic `Grants` tells of a change.
    pub async fn grants_in_force(&self) -> Result<GrantsInForce> {
        self.stand_in.grants_in_force().await
    }

    /// Notes the plugin and the policy that now run. A change of them starts the work that an
    /// earlier version of the host left waiting.
    pub async fn note_deployed(&self, deployed_at: Option<Millis>) {
        let release = self.context.release();
        if let Err(error) = self.stand_in.begin_if_changed(&release, deployed_at).await {
            self.context.warn(format_args!(
                "Cannot tell whether background work still waits for a change: {error}"
            ));
        }
    }

    pub fn webhook(&self, name: &str) -> Option<Webhook> {
        let (context, dispatcher) = (&self.context, &self.dispatcher);
        Webhook::find(context, dispatcher, &self.grants, &self.refusals, name)
    }

    pub fn log_unknown_webhook(&self) {
        self.refusals
            .log(&self.context, None, &Unverified::NoWebhook);
    }

    /// Has the workers that start from now on leave their timers to [`Self::fire_timer`].
    pub fn hold_timers(&self) {
        self.holds_timers.store(true, SeqCst);
    }

    /// Fires a timer, due or not. Gives None if its feature set has no worker here.
    pub async fn fire_timer(&self, job: Job) -> Option<Result<(), CallError>> {
        let workers = self.workers().await;
        let worker = workers.iter().find(|it| it.owns(&job))?;
        Some(timers::fire(worker, job).await)
    }

    /// Whether some grant in force enables a feature set that holds a socket.
    pub fn wants_sockets(&self) -> bool {
        let (release, permit) = (self.context.release(), self.grants.permit());
        let mut sockets = release.surface.handlers(HandlerKind::Socket);
        !permit.capabilities().is_empty()
            && sockets.any(|socket| permit.enables(socket.feature_set.as_deref()))
    }

    /// Resolves when every running worker has had its first go at its `start` handlers.
    pub async fn started(&self) {
        for worker in self.workers().await {
            worker.started().await;
        }
    }

    async fn workers(&self) -> Vec<Arc<Worker>> {
        self.state.lock().await.workers.values().cloned().collect()
    }

    /// Follows the grants and the lease from now on, if the plugin has handlers.
    pub fn supervise(self: &Arc<Self>) {
        if self.context.release().surface.handlers.is_empty() || self.is_supervised.set(()).is_err()
        {
            return;
        }
        let this = self.clone();
        tokio::spawn(async move {
            let topics = [ChangeTopic::Grants, ChangeTopic::Leases];
            let mut changes = this.context.scope.changes(&topics);
            loop {
                let is_refreshed = Box::pin(this.refresh_or_warn()).await;
                let wait = if is_refreshed { IDLE_POLL } else { LEASE_POLL };
                tokio::select! {
                    () = this.context.shutdown.draining.cancelled() => return,
                    _ = changes.changed() => {}
                    () = this.grants.doubted() => {}
                    () = tokio::time::sleep(wait) => {}
                }
            }
        });
    }

    /// Ends every worker and starts them afresh, so that a new plugin's `start` handlers run.
    pub async fn restart(self: &Arc<Self>) {
        self.state.lock().await.end_workers(|_| true);
        if !self.refresh_or_warn().await {
            self.grants.doubt();
        }
        self.supervise();
    }

    /// Ends the work of a deployment that is stopping, and frees the lease for whoever comes next.
    pub async fn end(&self) {
        let mut state = self.state.lock().await;
        state.end_workers(|_| true);
        if let Some(lease) = state.lease.take() {
            self.context.scope.release(&lease);
        }
    }

    /// Starts no more work, lets what is running commit, and frees the lease for another host.
    pub async fn hand_over(&self, patience: Duration) {
        self.state.lock().await.is_handed_over = true;
        let workers = self.workers().await;
        let leaving = join_all(workers.iter().map(|worker| worker.leave()));
        let _ = tokio::time::timeout(patience, leaving).await;
        self.end().await;
    }

    async fn refresh_or_warn(&self) -> bool {
        let refreshed = self.refresh().await;
        if let Err(error) = &refreshed {
            self.context.warn(format_args!(
                "Background work is waiting for the store: {error}"
            ));
        }
        refreshed.is_ok()
    }

    /// Brings the work in line with the stored grants. When this returns, whatever lost a
    /// permission has stopped.
    pub async fn refresh(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        let grants = self.grants_in_force().await?;
        let release = self.context.release();
        let union = grants.union(&release.offer).map(Arc::new);
        let is_wanted = |set: &Option<Name>| {
            let union = union.as_ref();
            union.is_some_and(|permit| permit.enables(set.as_deref()))
        };
        let handlers = release.surface.handlers.iter();
        state.wanted = handlers
            .filter(|handler| needs_lease(handler.kind))
            .map(|handler| handler.feature_set.clone())
            .filter(is_wanted)
            .collect();

        // A plain client enables sets whose capabilities it cannot grant. When those come, `start`
        // runs again.
        let permit = union.clone().unwrap_or_else(|| release.nothing.clone());
        let gained = permit.capabilities() - self.grants.permit().capabilities();
        let has_gained = |name: &Name| {
            let feature = release.offer.manifest().features.get(name);
            feature.is_some_and(|feature| !(feature.uses & gained).is_empty())
        };
        state.end_workers(|set| !is_wanted(set) || set.as_ref().is_some_and(has_gained));

        let revoked = self.grants.replace(permit, grants.version);
        if revoked.ended().await {
            self.dispatcher.pool.clear();
        }
        self.start_workers(&mut state).await
    }

    /// Holds the lease for as long as there is work, and runs a worker for each feature set under
    /// it.
    async fn start_workers(&self, state: &mut State) -> Result<()> {
        let scope = &self.context.scope;
        if let Some(lease) = &state.lease
            && (state.wanted.is_empty() || !scope.holds(lease).await?)
        {
            scope.release(lease);
            state.lease = None;
            state.end_workers(|_| true);
        }
        if state.wanted.is_empty()
            || state.is_handed_over
            || self.is_elsewhere
            || self.context.shutdown.draining.is_cancelled()
        {
            return Ok(());
        }
        if state.lease.is_none() {
            state.lease = scope.acquire(LEASE, Take::IfFree).await?;
            if let (Some(_), Some(shared)) = (&state.lease, &self.announce_in) {
                shared.announce(ChangeTopic::Callers).await?;
            }
        }
        let Some(lease) = &state.lease else {
            return Ok(());
        };
        state.workers.retain(|_, worker| !worker.has_ended());
        for set in &state.wanted {
            if !state.workers.contains_key(set) {
                let (context, dispatcher) = (&self.context, &self.dispatcher);
                let worker = Worker::new(context, dispatcher, &self.grants, set, lease).await?;
                sockets::discard_commands(&worker).await?;
                worker.start(!self.holds_timers.load(SeqCst));
                state.workers.insert(set.clone(), worker);
            }
        }
        Ok(())
    }
}

/// Whether only the holder of the lease runs this kind of handler. Any host answers a webhook.
fn needs_lease(kind: HandlerKind) -> bool {
    matches!(
        kind,
        HandlerKind::Start | HandlerKind::Timer | HandlerKind::Response | HandlerKind::Socket
    )
}

/// Whether this kind of handler runs with no agent waiting for it.
pub(crate) fn is_background(kind: HandlerKind) -> bool {
    needs_lease(kind) || kind == HandlerKind::Webhook
}
