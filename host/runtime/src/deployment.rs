use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::{Mutex, RwLock};

use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vivarium_policy::{Approved, Limit, Limits, Name, Offer};
use vivarium_sandbox::{CompileError, DeploymentContext, Level};
use vivarium_store::{BlobReader, Scope};

use crate::{Session, approval::Approval, background::Background, pool::Pool, release::Release};

/// A plugin installed for a tenant under a name, with its policy and its state.
pub struct Deployment {
    pub tenant: Name,
    pub name: Name,
    /// Whose state it keeps apart, or empty for the deployment's own.
    pub caller: String,
    pub source: PathBuf,
    pub(crate) scope: Scope,
    /// Where approvals are kept, which all callers share.
    pub(crate) pins: Scope,
    pub(crate) enclosure: Arc<DeploymentContext>,
    pub(crate) approval: Approval,
    pub(crate) pool: Pool,
    pub(crate) background: Background,
    /// Held by a call that is running again after a conflict, so that rivals take turns.
    pub(crate) contended: tokio::sync::Mutex<()>,
    pub(crate) habits: crate::turns::Habits,
    /// It is pinned to another machine, so here it takes no background work.
    pub(crate) is_elsewhere: bool,
    /// The open ones, by address.
    pub(crate) sessions: Mutex<HashMap<usize, Weak<Session>>>,
    /// Closed ones whose work may still be running, such as a task.
    pub(crate) lingering: Mutex<Vec<Weak<Session>>>,
    /// Bounds the calls that are or may become tasks, since one that waits for answers is in no
    /// queue.
    pub(crate) task_places: Arc<tokio::sync::Semaphore>,
    /// The instances that are left for plugins which are servers.
    pub(crate) server_places: Arc<tokio::sync::Semaphore>,
    /// What an agent last said of its model, for calls that belong to no session.
    pub(crate) model: Mutex<Option<Arc<vivarium_protocol::json::Object>>>,
    pub(crate) switching: tokio::sync::Mutex<()>,
    /// Counts the calls; closed once the host is draining.
    pub(crate) calls: TaskTracker,
    pub(crate) draining: CancellationToken,
    pub(crate) halted: CancellationToken,
    pub(crate) rehearsal: std::sync::OnceLock<crate::rehearsal::Rehearsal>,
    watches_callers: std::sync::OnceLock<()>,
    limits: Limits,
    release: RwLock<Arc<Release>>,
}

/// The members of a [`Deployment`] that say which one it is.
pub(crate) struct Seat {
    pub tenant: Name,
    pub name: Name,
    pub caller: String,
    pub source: PathBuf,
    pub scope: Scope,
    pub pins: Scope,
    pub is_elsewhere: bool,
}

impl Deployment {
    pub(crate) fn start(
        Seat {
            tenant,
            name,
            caller,
            source,
            scope,
            pins,
            is_elsewhere,
        }: Seat,
        enclosure: Arc<DeploymentContext>,
        release: &Release,
        approved: Arc<Approved>,
    ) -> Arc<Self> {
        let (release, withheld) = release.within(&approved);
        let limits = release.offer.limits().clone();
        let deployment = Arc::new_cyclic(|deployment| Self {
            approval: Approval::new(deployment, approved),
            tenant,
            name,
            caller,
            source,
            scope,
            pins,
            enclosure,
            pool: Pool::new(release.offer.manifest().concurrency.get().into(), &limits),
            background: Background::new(&release),
            contended: tokio::sync::Mutex::default(),
            habits: Default::default(),
            is_elsewhere,
            sessions: Mutex::default(),
            lingering: Mutex::default(),
            task_places: tokio::sync::Semaphore::new(
                limits.size(Limit::QueuedCalls) + limits.size(Limit::Instances),
            )
            .into(),
            server_places: tokio::sync::Semaphore::new(limits.size(Limit::Instances)).into(),
            model: Mutex::default(),
            switching: tokio::sync::Mutex::default(),
            calls: TaskTracker::new(),
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            rehearsal: Default::default(),
            watches_callers: Default::default(),
            limits,
            release: RwLock::new(release),
        });
        deployment.withhold(&withheld);
        deployment.supervise();
        deployment.follow_offering();
        deployment
    }

    pub(crate) fn release(&self) -> Arc<Release> {
        self.release.read().clone()
    }

    pub(crate) fn set_release(&self, release: Arc<Release>) {
        *self.release.write() = release;
    }

    pub fn journal(&self) -> &Arc<crate::Journal> {
        self.enclosure.journal()
    }

    pub fn offer(&self) -> Arc<Offer> {
        self.release().offer.clone()
    }

    pub fn mirrored_arguments(&self, tool: &str) -> Vec<vivarium_protocol::Mirrored> {
        self.release()
            .catalog()
            .tools
            .get(tool)
            .map(|tool| tool.detail.mirrored.clone())
            .unwrap_or_default()
    }

    /// Its tenant's.
    pub fn account(&self) -> &Arc<vivarium_quota::Account> {
        &self.enclosure.account
    }

    /// Names its state in the store, which a deployment of the same name, or another caller, does
    /// not share.
    pub fn state_id(&self) -> i64 {
        self.scope.id()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Resolves once the plugin is compiled, or the latest attempt has failed.
    pub async fn loaded(&self) -> Result<(), Arc<CompileError>> {
        self.release().loaded().await
    }

    /// Why the latest attempt to load the plugin failed, if it did.
    pub fn load_failure(&self) -> Option<Arc<CompileError>> {
        self.release().load_failure()
    }

    /// Resolves if the plugin fails to load for a reason that will not pass by itself.
    pub async fn unloadable(&self) -> Arc<CompileError> {
        self.release().unloadable().await
    }

    /// The token that was made when this deployment first ran.
    pub async fn kept_token(&self) -> vivarium_store::Result<String> {
        let kept = self
            .scope
            .keep("token", vivarium_store::random_id().as_bytes())
            .await?;
        Ok(String::from_utf8_lossy(&kept).into_owned())
    }

    /// Tells every host that a caller has background work, which one of them may have to take over.
    pub async fn announce_caller(&self) -> vivarium_store::Result<()> {
        self.pins.announce().await
    }

    /// Calls `follow` whenever that may have happened, until it stops. Only handlers run without
    /// their caller.
    pub fn watch_callers(&self, follow: impl Fn() + Send + 'static) {
        let (mut changes, draining) = (self.pins.changes(), self.draining.clone());
        if !self.release().surface.handlers.is_empty() && self.watches_callers.set(()).is_ok() {
            tokio::spawn(draining.run_until_cancelled_owned(async move {
                while changes.changed().await.is_ok() {
                    follow();
                }
            }));
        }
    }

    pub async fn blob(&self, id: &str) -> vivarium_store::Result<Option<BlobReader>> {
        self.scope.blob(id).await
    }

    /// Lets a transport slow its agent down instead of having calls refused, while the queue is
    /// moving.
    pub async fn room(&self) {
        if self.pool.is_full() {
            self.loaded().await.ok();
            self.pool.room().await;
        }
    }

    pub(crate) fn warn(&self, text: impl std::fmt::Display) {
        self.enclosure.log(Level::Warning, &text.to_string());
    }

    pub(crate) async fn drain(&self, patience: Duration) {
        self.calls.close();
        self.draining.cancel();
        tokio::time::timeout(patience, self.calls.wait()).await.ok();
        self.halted.cancel();
        tokio::time::timeout(patience, self.calls.wait()).await.ok();
    }
}
