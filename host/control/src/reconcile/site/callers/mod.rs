//! The deployments that a site runs for its callers under `isolate = "caller"`.
//!
//! A caller's state is in the store for good, and its deployment runs only while that is of use.
//! One with a subscriber runs on every host, so that any can take over its background work. Any
//! other stops when it has been idle for a while. At the limit `callers`, one that is not busy
//! gives its place to one that is needed.

mod upkeep;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use vivarium_policy::Limit;
use vivarium_quota::Held;
use vivarium_runtime::{Deployment, Level, Spec};

use super::launcher::Launcher;
use crate::{Error, Result, reconcile::plan::Plan, records::plugins::files::LoadedPlugin};

/// A request that has just been given a deployment has yet to show in it, so that keeps its place
/// for this long.
const GRACE: Duration = Duration::from_secs(1);
/// How long a request waits for a place.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time between searches for a caller to stop, after one that found none.
const SEARCH_GAP: Duration = Duration::from_millis(200);

pub(super) struct Callers {
    launcher: Arc<Launcher>,
    /// The callers that are running, by identity.
    running: RwLock<HashMap<String, Caller>>,
    /// This is None unless the site runs and isolates its callers. The lock is held while any of
    /// them starts, changes or stops.
    isolation: tokio::sync::Mutex<Option<Isolation>>,
    /// Why callers that should be running are not.
    trouble: Mutex<Option<String>>,
}

struct Caller {
    deployment: Arc<Deployment>,
    /// When a request last asked for this caller.
    used: Mutex<Instant>,
    /// The caller's part of the tenant's `memory`.
    held: Mutex<Held>,
}

/// About what a caller's deployment takes. Its offer and its two standing permits each copy the
/// policy.
fn weight_of(spec: &Spec) -> usize {
    const FIXED: usize = 20 << 10;
    FIXED + 3 * spec.offer.policy().weight() + spec.secrets.weight()
}

struct Isolation {
    /// The site's own deployment, which no agent uses.
    main: Arc<Deployment>,
    plan: Arc<Plan>,
    /// The callers that had a subscriber when the store was last asked.
    subscribed: HashSet<String>,
    /// When a search last found no caller that could stop.
    found_full: Option<Instant>,
    /// Tells the upkeep that a caller with a subscriber may not be running.
    wake_upkeep: Arc<Notify>,
}

/// Why a caller is to start, which decides who gives way to it.
#[derive(Clone, Copy, PartialEq)]
enum Priority {
    /// A request waits for the caller. Any caller that is not busy gives way.
    Request,
    /// The caller's background work is due. Those with due work of their own do not give way.
    Work,
    /// The caller can do without, so nobody gives way.
    FreePlace,
}

enum Started {
    Running(Arc<Deployment>),
    NoPlace(vivarium_policy::LimitReached),
    NotIsolated,
}

impl Callers {
    pub fn new(launcher: &Arc<Launcher>) -> Arc<Self> {
        Arc::new(Self {
            launcher: launcher.clone(),
            running: RwLock::default(),
            isolation: tokio::sync::Mutex::default(),
            trouble: Mutex::default(),
        })
    }

    pub fn running(&self, identity: &str) -> Option<Arc<Deployment>> {
        self.running
            .read()
            .get(identity)
            .map(|caller| caller.deployment.clone())
    }

    /// A running caller's deployment, marked as used by a request.
    pub fn take_up(&self, identity: &str) -> Option<Arc<Deployment>> {
        let running = self.running.read();
        let caller = running.get(identity)?;
        *caller.used.lock() = Instant::now();
        Some(caller.deployment.clone())
    }

    pub fn all(&self) -> Vec<Arc<Deployment>> {
        self.running
            .read()
            .values()
            .map(|caller| caller.deployment.clone())
            .collect()
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    /// Lets callers start under a plan, until [`Self::close`].
    pub async fn open(self: &Arc<Self>, main: Arc<Deployment>, plan: &Plan) {
        let wake_upkeep = Arc::new(Notify::new());
        *self.isolation.lock().await = Some(Isolation {
            main: main.clone(),
            plan: Arc::new(plan.clone()),
            subscribed: HashSet::new(),
            found_full: None,
            wake_upkeep: wake_upkeep.clone(),
        });
        self.watch().await;
        tokio::spawn(self.clone().keep_up(main, wake_upkeep));
    }

    /// Hears from now on of callers whose background work begins on any host, if the plugin has
    /// such work.
    pub async fn watch(&self) {
        if let Some(Isolation {
            main, wake_upkeep, ..
        }) = &*self.isolation.lock().await
        {
            let heard = wake_upkeep.clone();
            main.watch_callers(move || heard.notify_one());
            wake_upkeep.notify_one();
        }
    }

    /// Stops every caller. Their state stays.
    pub async fn close(&self) {
        let mut isolation = self.isolation.lock().await;
        *isolation = None;
        *self.trouble.lock() = None;
        let running = std::mem::take(&mut *self.running.write());
        join_all(
            running
                .values()
                .map(|caller| self.launcher.retire(&caller.deployment)),
        )
        .await;
    }

    /// Revises the callers that the plan changes. One that cannot follow stops, and the others go
    /// on.
    pub async fn follow(&self, plan: &Plan) {
        let mut isolation = self.isolation.lock().await;
        let Some(isolation) = isolation.as_mut() else {
            return;
        };
        let earlier = std::mem::replace(&mut isolation.plan, Arc::new(plan.clone()));
        let mut changed = self.all();
        if !plan.differs_for_all(&earlier) {
            changed.retain(|deployment| {
                plan.secrets_of(&deployment.caller) != earlier.secrets_of(&deployment.caller)
            });
        }
        if changed.is_empty() {
            return;
        }
        let plugin = self
            .launcher
            .plugin(plan)
            .await
            .map_err(|error| error.public());
        let wake_upkeep = &isolation.wake_upkeep;
        let revise = async |deployment: Arc<Deployment>| {
            let failure = match &plugin {
                Ok(plugin) => self
                    .revise(plan, plugin, &deployment)
                    .await
                    .err()
                    .map(|error| error.public()),
                Err(failure) => Some(failure.clone()),
            };
            if let Some(failure) = failure {
                self.launcher
                    .log(Level::Error, &deployment.caller, &failure);
                self.running.write().remove(&deployment.caller);
                self.launcher.retire(&deployment).await;
                wake_upkeep.notify_one();
            }
        };
        join_all(changed.into_iter().map(revise)).await;
    }

    async fn revise(
        &self,
        plan: &Plan,
        plugin: &LoadedPlugin,
        deployment: &Arc<Deployment>,
    ) -> Result<()> {
        let spec = self.launcher.spec(plan, plugin, &deployment.caller)?;
        if let Some(caller) = self.running.read().get(&deployment.caller) {
            caller
                .held
                .lock()
                .cover(weight_of(&spec))
                .map_err(Error::Quota)?;
        }
        self.launcher.revise(deployment, spec).await
    }

    /// Starts a caller's deployment for a request. Returns None if the site is stopped, or does not
    /// isolate its callers.
    pub async fn start(&self, identity: &str) -> Result<Option<Arc<Deployment>>> {
        let began = Instant::now();
        let mut plugin = None;
        loop {
            match self
                .try_start(identity, Priority::Request, &mut plugin)
                .await?
            {
                Started::Running(deployment) => return Ok(Some(deployment)),
                Started::NotIsolated => return Ok(None),
                Started::NoPlace(limit) if began.elapsed() > PATIENCE => {
                    return Err(Error::Quota(limit));
                }
                Started::NoPlace(_) => tokio::time::sleep(SEARCH_GAP).await,
            }
        }
    }

    /// Starts a caller's deployment, unless another caller would have to give way.
    pub async fn start_if_room(&self, identity: &str) -> Result<Option<Arc<Deployment>>> {
        match self
            .try_start(identity, Priority::FreePlace, &mut None)
            .await?
        {
            Started::Running(deployment) => Ok(Some(deployment)),
            Started::NoPlace(_) | Started::NotIsolated => Ok(None),
        }
    }

    /// Makes one attempt to start a caller. `plugin` keeps the plugin's file for the next start.
    async fn try_start(
        &self,
        identity: &str,
        priority: Priority,
        plugin: &mut Option<LoadedPlugin>,
    ) -> Result<Started> {
        loop {
            let mut guard = self.isolation.lock().await;
            let Some(isolation) = guard
                .as_mut()
                .filter(|isolation| !isolation.main.is_stopping())
            else {
                return Ok(Started::NotIsolated);
            };
            if let Some(deployment) = self.take_up(identity) {
                return Ok(Started::Running(deployment));
            }
            let plan = isolation.plan.clone();
            if !self.make_room(isolation, priority).await? {
                return Ok(Started::NoPlace(plan.policy.limits.reached(Limit::Callers)));
            }
            let Some(found) = plugin
                .as_ref()
                .filter(|loaded| loaded.plugin.digest == plan.plugin)
            else {
                // A blob store may be slow, and a narrower plan must not wait for it.
                drop(guard);
                *plugin = Some(self.launcher.plugin(&plan).await?);
                continue;
            };
            let spec = self.launcher.spec(&plan, found, identity)?;
            let held = match isolation.main.account().reserve(weight_of(&spec)) {
                Ok(held) => held,
                Err(reached) => return Ok(Started::NoPlace(reached)),
            };
            let deployment = self.launcher.deploy(spec).await?;
            let caller = Caller {
                deployment: deployment.clone(),
                used: Instant::now().into(),
                held: held.into(),
            };
            self.running.write().insert(identity.into(), caller);
            return Ok(Started::Running(deployment));
        }
    }

    /// Whether one more caller can start, if need be because another has been stopped for it.
    async fn make_room(&self, isolation: &mut Isolation, priority: Priority) -> Result<bool> {
        if self.running.read().len() < isolation.plan.policy.limits.size(Limit::Callers) {
            return Ok(true);
        }
        if priority == Priority::FreePlace
            || isolation
                .found_full
                .is_some_and(|at| at.elapsed() < SEARCH_GAP)
        {
            return Ok(false);
        }
        let mut due = HashSet::new();
        if isolation.main.has_background_work() {
            due.extend(isolation.main.due_callers().await?);
        }
        // The callers that have least to lose come first, and among them the one that has been idle
        // longest.
        let mut candidates = self.idle_for(GRACE);
        candidates.retain(|(deployment, _)| {
            priority == Priority::Request || !due.contains(&deployment.caller)
        });
        let first = candidates.into_iter().min_by_key(|(deployment, used)| {
            let caller = &deployment.caller;
            (
                due.contains(caller),
                deployment.session_count() > 0,
                isolation.subscribed.contains(caller),
                *used,
            )
        });
        let Some((deployment, used)) = first else {
            isolation.found_full = Some(Instant::now());
            return Ok(false);
        };
        isolation.wake_upkeep.notify_one();
        Ok(self.stop_unless_used(&deployment, used).await)
    }

    /// The callers that are not busy and have not been asked for in this time, each with when it
    /// last was.
    fn idle_for(&self, time: Duration) -> Vec<(Arc<Deployment>, Instant)> {
        let mut idle: Vec<_> = self
            .running
            .read()
            .values()
            .map(|caller| (caller.deployment.clone(), *caller.used.lock()))
            .collect();
        idle.retain(|(deployment, used)| used.elapsed() >= time && !deployment.is_busy());
        idle
    }

    /// Stops a caller, unless it has been asked for since `used`. Returns whether it did.
    async fn stop_unless_used(&self, deployment: &Arc<Deployment>, used: Instant) -> bool {
        {
            let mut running = self.running.write();
            if running
                .get(&deployment.caller)
                .is_none_or(|caller| *caller.used.lock() != used)
            {
                return false;
            }
            running.remove(&deployment.caller);
        }
        self.launcher.retire(deployment).await;
        true
    }
}
