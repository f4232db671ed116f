//! One deployment's address on this host, and what runs there.

mod callers;
pub(super) mod launcher;
mod retries;
mod revisits;
pub(super) mod runner;
mod status;

use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard};
use vivarium_policy::Name;
use vivarium_runtime::{Deployment, Journal};

use self::{
    callers::Callers, launcher::Launcher, revisits::Revisits, runner::Runner, status::Status,
};
use crate::{Error, Isolate, Principal, Result, records::machines::Placement};

/// Hands requests the deployment that is theirs. It checks nobody's rights.
pub struct Site {
    pub tenant: Name,
    pub name: Name,
    pub journal: Arc<Journal>,
    status: Arc<Status>,
    callers: Arc<Callers>,
    revisits: Arc<Revisits>,
    /// The lock is held while what runs is changing.
    runner: Mutex<Runner>,
}

impl Site {
    pub(super) fn new(launcher: Arc<Launcher>, running: Option<Arc<Deployment>>) -> Arc<Self> {
        let status = Arc::new(Status::new(running));
        let callers = Callers::new(&launcher);
        let revisits = Arc::new(Revisits::default());
        Arc::new(Self {
            tenant: launcher.tenant.clone(),
            name: launcher.name.clone(),
            journal: launcher.journal.clone(),
            runner: Mutex::new(Runner::new(launcher, &status, &callers, &revisits)),
            status,
            callers,
            revisits,
        })
    }

    /// The site's own deployment. Under `isolate = "caller"` no agent uses it, but it shows what
    /// they are offered.
    pub fn running(&self) -> Option<Arc<Deployment>> {
        self.status.main()
    }

    /// The deployment that runs for a caller just now, under `isolate = "caller"`.
    pub fn of_caller(&self, identity: &str) -> Option<Arc<Deployment>> {
        self.callers.running(identity)
    }

    /// The site's own deployment, and those of its callers that are running.
    pub fn all(&self) -> Vec<Arc<Deployment>> {
        self.running()
            .into_iter()
            .chain(self.callers.all())
            .collect()
    }

    pub fn isolate(&self) -> Isolate {
        self.status.isolate()
    }

    /// The only machine that runs the site's calls, if it is pinned to one.
    pub fn machine(&self) -> Option<Name> {
        self.status.placement().machine().cloned()
    }

    /// Fails with [`Error::Elsewhere`] if another machine must serve the site.
    pub fn require_here(&self) -> Result<()> {
        match self.status.placement() {
            Placement::Elsewhere(machine) => Err(Error::Elsewhere {
                name: self.name.clone(),
                machine,
            }),
            _ => Ok(()),
        }
    }

    /// Why the site does not run, or not as planned.
    pub fn trouble(&self) -> Option<String> {
        let load_failure = || Some(self.running()?.load_failure()?.to_string());
        self.status
            .trouble()
            .or_else(load_failure)
            .or_else(|| self.callers.trouble())
    }

    /// Resolves once every change so far has been applied, or has failed.
    pub(crate) async fn settled(&self) {
        self.revisits.all_done().await;
    }

    /// The deployment that this caller's sessions open on.
    pub async fn enter(&self, who: &Principal) -> Result<Arc<Deployment>> {
        // However slow this host is to apply a change that it has heard of, no request gets ahead
        // of it.
        self.revisits.all_narrowed().await;
        let deployment = match self.ready_for(&who.identity) {
            Some(deployment) => deployment,
            None => self.start_for(&who.identity).await?,
        };
        self.require_here()?;
        Ok(deployment)
    }

    fn ready_for(&self, identity: &str) -> Option<Arc<Deployment>> {
        self.status
            .shared()
            .or_else(|| self.callers.take_up(identity))
    }

    async fn start_for(&self, identity: &str) -> Result<Arc<Deployment>> {
        // While an upgrade compiles, a caller starts on the old plugin.
        if let Some(deployment) = self.callers.start(identity).await? {
            return Ok(deployment);
        }
        self.settled().await;
        let _steady = self.runner().await;
        if let Some(deployment) = self.ready_for(identity) {
            return Ok(deployment);
        }
        self.callers.start(identity).await?.ok_or_else(|| {
            let trouble = self.trouble().unwrap_or_default();
            Error::Unavailable(format!("The deployment is stopped: {trouble}"))
        })
    }

    /// The deployment of the caller that a webhook delivery names, which is started if it has
    /// stopped. The sender is not known yet, so it learns of no failure.
    pub async fn for_delivery(&self, identity: &str) -> Option<Arc<Deployment>> {
        if let Some(deployment) = self.callers.take_up(identity) {
            return Some(deployment);
        }
        self.start_for_delivery(identity)
            .await
            .unwrap_or_else(|error| {
                tracing::warn!("A caller cannot start for a webhook: {error}");
                None
            })
    }

    /// Anyone can send a delivery, so only a caller with a subscriber to serve can take another's
    /// place.
    async fn start_for_delivery(&self, identity: &str) -> Result<Option<Arc<Deployment>>> {
        let Some(main) = self.running() else {
            return Ok(None);
        };
        if main.has_subscribed_caller(identity).await? {
            self.callers.start(identity).await
        } else if main.has_caller(identity).await? {
            self.callers.start_if_room(identity).await
        } else {
            Ok(None)
        }
    }

    /// The deployment whose outbox has a caller's events, or with no caller the site's own.
    pub(crate) async fn holding_events_of(
        &self,
        caller: Option<&str>,
    ) -> Result<Option<Arc<Deployment>>> {
        match (self.running(), caller) {
            (main, None) => Ok(main),
            (Some(main), Some(caller)) if main.has_caller(caller).await? => {
                self.callers.start(caller).await
            }
            _ => Ok(None),
        }
    }

    /// Starts the callers that have a subscriber, as far as there are free places.
    pub(crate) async fn start_subscribed_callers(&self) -> Result<()> {
        self.callers.start_subscribed().await?;
        Ok(())
    }

    /// Lets the subscribers of a revoked identity lapse. A caller that has none soon stops, and its
    /// state stays.
    pub(crate) async fn dismiss(&self, identity: &str) -> Result<()> {
        if let Some(main) = self.running() {
            main.dismiss(identity).await?;
        }
        Ok(())
    }

    pub(super) fn revisits(&self) -> &Revisits {
        &self.revisits
    }

    pub(super) async fn runner(&self) -> MutexGuard<'_, Runner> {
        self.runner.lock().await
    }
}
