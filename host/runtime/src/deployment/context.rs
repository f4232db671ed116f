//! The handles that every part of a deployment works with.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};
use vivarium_policy::Limits;
use vivarium_quota::Account;
use vivarium_sandbox::{DeploymentContext, Level};
use vivarium_store::{Event, Millis, Scope};

use super::Release;
use crate::stop_signal::StopSignal;

/// How long after an event this host may still be taking up the release that pushed it elsewhere.
const RELEASE_LAG: Millis = 60_000;

/// One deployment's state in the store, its log and limits, and the release that it runs.
pub(crate) struct Context {
    pub scope: Scope,
    /// What the sandbox keeps for the deployment: its log, its secrets and its rates.
    pub sandbox: Arc<DeploymentContext>,
    pub shutdown: Shutdown,
    /// The limits of the first release, which later ones do not change.
    pub limits: Arc<Limits>,
    release: RwLock<Arc<Release>>,
    /// Since when the release and its sessions' permits have been as they are.
    switched: watch::Sender<Millis>,
}

impl Context {
    pub fn new(scope: Scope, sandbox: Arc<DeploymentContext>, release: Arc<Release>) -> Arc<Self> {
        Arc::new(Self {
            switched: watch::Sender::new(scope.now()),
            scope,
            sandbox,
            shutdown: Shutdown::default(),
            limits: Arc::new(release.offer.limits().clone()),
            release: RwLock::new(release),
        })
    }

    pub fn release(&self) -> Arc<Release> {
        self.release.read().clone()
    }

    pub(super) fn set_release(&self, release: Arc<Release>) {
        *self.release.write() = release;
    }

    /// Call it once the sessions have followed [`Self::set_release`].
    pub(super) fn note_switched(&self) {
        self.switched.send_replace(self.scope.now());
    }

    /// Waits for the next release, if one of these events is of a feature set that this host does
    /// not know yet. Another host may be ahead in an upgrade or an approval, and a reader that went
    /// by the old release would pass that event over for good.
    pub async fn catch_up_with(&self, events: &[Event]) {
        let mut switched = self.switched.subscribe();
        let release = self.release();
        let features = &release.offer.manifest().features;
        let is_unknown = |event: &&Event| {
            !event.feature_set.is_empty() && !features.contains_key(&*event.feature_set)
        };
        let Some(event) = events.iter().rfind(is_unknown) else {
            return;
        };
        let left = (event.at + RELEASE_LAG - self.scope.now()).min(RELEASE_LAG);
        if left <= 0 || *switched.borrow() >= event.at {
            return;
        }
        drop(release);
        let text = format!(
            "Events wait until this host has the feature set {}",
            event.feature_set
        );
        self.log(Level::Info, text);
        let patience = Duration::from_millis(left.unsigned_abs());
        // The future is boxed, so that no reader holds the memory for so rare a wait.
        let _ = Box::pin(tokio::time::timeout(patience, switched.changed())).await;
    }

    /// The account of the tenant that owns the deployment.
    pub fn account(&self) -> &Arc<Account> {
        &self.sandbox.account
    }

    pub fn log(&self, level: Level, text: impl std::fmt::Display) {
        self.sandbox.log(level, &text.to_string());
    }

    pub fn warn(&self, text: impl std::fmt::Display) {
        self.log(Level::Warning, text);
    }
}

/// The two stages in which a deployment stops, and the work that it waits for meanwhile.
#[derive(Default)]
pub(crate) struct Shutdown {
    /// Once this is cancelled, no new work begins.
    pub draining: CancellationToken,
    halted: StopSignal,
    calls: TaskTracker,
    /// Guests that go on running between requests. They do not make a deployment busy.
    residents: TaskTracker,
}

impl Shutdown {
    /// Has a shutdown wait until the result is dropped.
    pub fn count_call(&self) -> TaskTrackerToken {
        self.calls.token()
    }

    pub fn spawn_resident(&self, guest: impl Future<Output = ()> + Send + 'static) {
        self.residents.spawn(guest);
    }

    /// Runs work that is dropped when the deployment begins to drain.
    pub fn spawn_until_draining(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.draining.clone().run_until_cancelled_owned(work));
    }

    /// Once this is cancelled, running work is stopped.
    pub fn halted(&self) -> &CancellationToken {
        self.halted.token()
    }

    pub fn is_halted(&self) -> bool {
        self.halted.is_raised()
    }

    pub fn refuses_calls(&self) -> bool {
        self.calls.is_closed()
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Lets running work finish, and stops whatever takes longer than `patience`.
    pub async fn drain(&self, patience: Duration) {
        self.begin();
        self.wait(patience).await;
        self.halt();
        self.wait(patience).await;
    }

    /// Tells all work to stop now.
    pub fn halt(&self) {
        self.begin();
        self.halted.raise();
    }

    pub async fn wait(&self, patience: Duration) {
        let ended = async { tokio::join!(self.calls.wait(), self.residents.wait()) };
        let _ = tokio::time::timeout(patience, ended).await;
    }

    fn begin(&self) {
        self.calls.close();
        self.residents.close();
        self.draining.cancel();
    }
}
