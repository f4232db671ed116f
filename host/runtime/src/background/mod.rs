//! Work that no agent is waiting for.
//!
//! It runs under the union of the subscribers' permits, on the one host that holds the lease. Each
//! enabled feature set that has handlers gets a [`Shift`], which ends when the set or the lease
//! does.

mod clearance;
mod handover;
mod requests;
mod shift;
mod sockets;
mod timers;
mod webhooks;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use clearance::Clearance;
pub(crate) use shift::Duty;
use shift::Shift;
use tokio::sync::{Mutex, Notify, watch};
use vivarium_policy::{Grant, HandlerKind, Name, Permit};
use vivarium_sandbox::{ErrorKind, Failure};
use vivarium_store::{Lease, Take};
pub use webhooks::{Delivered, Delivery, Verifier, Webhook, WebhookError, WebhookTokens};

use crate::{Deployment, authority::Authority, release::Release};

const LEASE: &str = "background";
/// How soon a lease is asked for again, or the store after it has failed.
pub(crate) const LEASE_POLL: Duration = Duration::from_millis(500);
/// For a wait that is rare or short, and that may have begun with a failed read.
pub(crate) const SLOW_POLL: Duration = Duration::from_secs(30);
/// The deadline of a wait that every idle deployment may be in. The store's changes end it, whoever
/// made them.
pub(crate) const IDLE_POLL: Duration = Duration::from_secs(24 * 3600);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Background {
    pub authority: Authority,
    /// The version of the subscribers' grants from which the authority was derived.
    version: watch::Sender<u64>,
    /// Tells the supervisor of a change that it may not have heard of.
    stale: Notify,
    is_supervised: std::sync::OnceLock<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The feature sets that have work and that some subscriber wants.
    wanted: BTreeSet<Option<Name>>,
    lease: Option<Lease>,
    is_handed_over: bool,
    shifts: HashMap<Option<Name>, Arc<Shift>>,
}

impl Background {
    pub fn new(release: &Release) -> Self {
        let authority = Authority::new(release.nothing.clone());
        Self {
            authority,
            version: watch::Sender::new(0),
            stale: Notify::new(),
            is_supervised: Default::default(),
            state: Mutex::default(),
        }
    }

    pub fn version(&self) -> u64 {
        *self.version.borrow()
    }

    /// Resolves when every running shift has had its first go at its `start` handlers.
    pub async fn started(&self) {
        let shifts: Vec<_> = self.state.lock().await.shifts.values().cloned().collect();
        for shift in shifts {
            shift.started.cancelled().await;
        }
    }
}

impl Deployment {
    pub(crate) fn supervise(self: &Arc<Self>) {
        if self.release().surface.handlers.is_empty()
            || self.background.is_supervised.set(()).is_err()
        {
            return;
        }
        let deployment = self.clone();
        tokio::spawn(async move {
            let mut changes = deployment.scope.changes();
            loop {
                let refreshed =
                    Box::pin(deployment.refresh_background())
                        .await
                        .inspect_err(|error| {
                            deployment.warn(format_args!(
                                "Background work is waiting for the store: {error}"
                            ));
                        });
                let wait = if refreshed.is_ok() {
                    IDLE_POLL
                } else {
                    LEASE_POLL
                };
                tokio::select! {
                    () = deployment.draining.cancelled() => return,
                    _ = changes.changed() => {}
                    () = deployment.background.stale.notified() => {}
                    () = tokio::time::sleep(wait) => {}
                }
            }
        });
    }

    /// Ends every shift and starts them afresh, so that a new plugin's `start` handlers run.
    pub(crate) async fn restart_background(self: &Arc<Self>) {
        self.background.state.lock().await.end_shifts(|_| false);
        if let Err(error) = self.refresh_background().await {
            self.warn(format_args!(
                "Background work is waiting for the store: {error}"
            ));
            self.background.stale.notify_one();
        }
        self.supervise();
    }

    /// For a deployment that is draining: hands the work to whoever comes next.
    pub(crate) async fn end_background(&self) {
        let mut state = self.background.state.lock().await;
        state.end_shifts(|_| false);
        state
            .lease
            .take()
            .inspect(|lease| self.scope.release(lease));
    }

    /// Resolves once the background authority reflects the grants that are stored now. Hold no
    /// ticket meanwhile.
    pub(crate) async fn catch_up(&self) -> Result<(), Failure> {
        let stored = self.scope.subscribers().await?.version;
        if self.background.version() >= stored {
            return Ok(());
        }
        self.background.stale.notify_one();
        let mut version = self.background.version.subscribe();
        let waiting = self
            .draining
            .run_until_cancelled(version.wait_for(|version| *version >= stored));
        match tokio::time::timeout(CATCH_UP_PATIENCE, waiting).await {
            Ok(Some(_)) => Ok(()),
            _ => Err(Failure::new(
                ErrorKind::Unavailable,
                "The host is stopping, or has yet to apply the latest grants",
            )),
        }
    }

    /// Brings background work in line with the stored grants. When it returns, whatever lost a
    /// permission has stopped.
    pub(crate) async fn refresh_background(self: &Arc<Self>) -> vivarium_store::Result<()> {
        let mut state = self.background.state.lock().await;
        let subscribers = self.scope.subscribers().await?;
        let grants: Vec<Grant> = subscribers
            .list
            .iter()
            .filter_map(|subscriber| serde_json::from_str(&subscriber.grant).ok())
            .collect();
        let release = self.release();
        let permit = Permit::union(&release.offer, &grants).map(Arc::new);

        let handlers = release
            .surface
            .handlers
            .iter()
            .filter(|handler| Shift::runs(handler.kind));
        let is_wanted = |set: &Option<Name>| {
            permit
                .as_ref()
                .is_some_and(|permit| permit.enables(set.as_deref()))
        };
        state.wanted = handlers
            .map(|handler| handler.feature_set.clone())
            .filter(is_wanted)
            .collect();
        // A plain client enables sets whose capabilities it cannot grant. When those come, `start`
        // runs again.
        let gained = permit
            .as_ref()
            .map(|permit| permit.capabilities())
            .unwrap_or_default()
            - self.background.authority.permit().capabilities();
        let features = &release.offer.manifest().features;
        let has_gained = |name: &Name| {
            features
                .get(name)
                .is_some_and(|feature| !(feature.uses & gained).is_empty())
        };
        state.end_shifts(|set| is_wanted(set) && !set.as_ref().is_some_and(has_gained));
        let stopping = self
            .background
            .authority
            .replace(permit.clone().unwrap_or_else(|| release.nothing.clone()));
        self.background.version.send_replace(subscribers.version);
        if stopping.await {
            self.pool.clear();
        }
        self.staff(&mut state).await
    }

    /// Holds the lease for as long as there is work, and runs a shift for each feature set under
    /// it.
    async fn staff(self: &Arc<Self>, state: &mut State) -> vivarium_store::Result<()> {
        if let Some(lease) = &state.lease
            && (state.wanted.is_empty() || !self.scope.holds(lease).await?)
        {
            self.scope.release(lease);
            state.lease = None;
            state.end_shifts(|_| false);
        }
        if state.wanted.is_empty()
            || state.is_handed_over
            || self.is_elsewhere
            || self.draining.is_cancelled()
        {
            return Ok(());
        }
        if state.lease.is_none() {
            state.lease = self.scope.acquire(LEASE, Take::IfFree).await?;
            if state.lease.is_some() && !self.caller.is_empty() {
                self.announce_caller().await?;
            }
        }
        let Some(lease) = &state.lease else {
            return Ok(());
        };
        state.shifts.retain(|_, shift| !shift.ended.is_cancelled());
        for feature_set in &state.wanted {
            if !state.shifts.contains_key(feature_set) {
                let shift = Shift::start(self.clone(), feature_set.clone(), lease.clone()).await?;
                state.shifts.insert(feature_set.clone(), shift);
            }
        }
        Ok(())
    }
}

impl State {
    fn end_shifts(&mut self, is_kept: impl Fn(&Option<Name>) -> bool) {
        self.shifts
            .extract_if(|feature_set, _| !is_kept(feature_set))
            .for_each(|(_, shift)| shift.ended.cancel());
    }
}

impl Shift {
    /// The kinds of handler that need the lease. Any host answers a webhook.
    fn runs(kind: HandlerKind) -> bool {
        matches!(
            kind,
            HandlerKind::Start | HandlerKind::Timer | HandlerKind::Response | HandlerKind::Socket
        )
    }
}
