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
use vivarium_policy::{Limit, Name};
use vivarium_runtime::{Deployment, Held, Journal, Level, Spec};

use crate::{Control, Error, Result, plan::Plan, plugins::Found};

/// A request that has just been given a deployment has yet to show in it, so that keeps its place
/// for this long.
const GRACE: Duration = Duration::from_secs(1);
/// How long a request waits for a place.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time between searches for a caller to stop, after one that found none.
const SEARCH_GAP: Duration = Duration::from_millis(200);

pub(crate) struct Callers {
    tenant: Name,
    name: Name,
    journal: Arc<Journal>,
    /// By identity.
    running: RwLock<HashMap<String, Caller>>,
    /// None unless the site runs and isolates its callers. Held while any of them starts, changes
    /// or stops.
    isolation: tokio::sync::Mutex<Option<Isolation>>,
    /// Why callers that should be running are not.
    trouble: Mutex<Option<String>>,
}

struct Caller {
    deployment: Arc<Deployment>,
    /// When it was last asked for.
    used: Mutex<Instant>,
    /// Its part of the tenant's `memory`.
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
    news: Arc<Notify>,
}

/// Why a caller is to start, which decides who gives way to it.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// A request waits for it. Any caller that is not busy gives way.
    Request,
    /// Its background work is due. Those with due work of their own do not give way.
    Work,
    /// It can do without, so nobody gives way.
    FreePlace,
}

enum Started {
    Running(Arc<Deployment>),
    NoPlace(vivarium_policy::LimitReached),
    NotIsolated,
}

impl Callers {
    pub fn new(tenant: Name, name: Name, journal: Arc<Journal>) -> Arc<Self> {
        let (running, isolation, trouble) = Default::default();
        Arc::new(Self {
            tenant,
            name,
            journal,
            running,
            isolation,
            trouble,
        })
    }

    pub fn running(&self, identity: &str) -> Option<Arc<Deployment>> {
        self.running
            .read()
            .get(identity)
            .map(|caller| caller.deployment.clone())
    }

    /// The same, for a request that is about to use it.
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
    pub async fn open(
        self: &Arc<Self>,
        control: &Arc<Control>,
        main: Arc<Deployment>,
        plan: &Plan,
    ) {
        let news = Arc::new(Notify::new());
        *self.isolation.lock().await = Some(Isolation {
            main: main.clone(),
            plan: Arc::new(plan.clone()),
            subscribed: HashSet::new(),
            found_full: None,
            news: news.clone(),
        });
        self.watch().await;
        tokio::spawn(self.clone().keep_up(Arc::downgrade(control), main, news));
    }

    /// Hears from now on of callers whose background work begins on any host, if the plugin has
    /// such work.
    pub async fn watch(&self) {
        if let Some(Isolation { main, news, .. }) = &*self.isolation.lock().await {
            let heard = news.clone();
            main.watch_callers(move || heard.notify_one());
            news.notify_one();
        }
    }

    /// Stops them all. Their state stays.
    pub async fn close(&self, control: &Control) {
        let mut isolation = self.isolation.lock().await;
        *isolation = None;
        *self.trouble.lock() = None;
        let running = std::mem::take(&mut *self.running.write());
        join_all(
            running
                .values()
                .map(|caller| control.runtime.retire(&caller.deployment)),
        )
        .await;
    }

    /// Revises those that the plan changes. One that cannot follow stops, and the others go on.
    pub async fn follow(&self, control: &Control, plan: &Plan) {
        let mut isolation = self.isolation.lock().await;
        let Some(isolation) = isolation.as_mut() else {
            return;
        };
        let earlier = std::mem::replace(&mut isolation.plan, Arc::new(plan.clone()));
        let mut changed = self.all();
        if !plan.differs_for_all(&earlier) {
            changed.retain(|deployment| plan.differs_in_secrets_of(&earlier, &deployment.caller));
        }
        if changed.is_empty() {
            return;
        }
        let plugin = control
            .planned_plugin(&self.tenant, plan)
            .await
            .map_err(|error| error.public());
        let news = &isolation.news;
        let revise = async |deployment: Arc<Deployment>| {
            let failure = match &plugin {
                Ok(plugin) => self
                    .revise(control, plan, plugin, &deployment)
                    .await
                    .err()
                    .map(|error| error.public()),
                Err(failure) => Some(failure.clone()),
            };
            if let Some(failure) = failure {
                self.log_error(&deployment.caller, &failure);
                self.running.write().remove(&deployment.caller);
                control.runtime.retire(&deployment).await;
                news.notify_one();
            }
        };
        join_all(changed.into_iter().map(revise)).await;
    }

    async fn revise(
        &self,
        control: &Control,
        plan: &Plan,
        plugin: &Found,
        deployment: &Arc<Deployment>,
    ) -> Result<()> {
        let spec = plan.caller_spec(
            control,
            (&self.tenant, &self.name),
            plugin,
            &deployment.caller,
        )?;
        if let Some(caller) = self.running.read().get(&deployment.caller) {
            caller
                .held
                .lock()
                .cover(weight_of(&spec))
                .map_err(Error::Quota)?;
        }
        Ok(control.runtime.revise(deployment, spec).await?)
    }

    /// A caller's deployment, for a request. None if the site is stopped, or does not isolate its
    /// callers.
    pub async fn start(
        &self,
        control: &Control,
        identity: &str,
    ) -> Result<Option<Arc<Deployment>>> {
        let (began, mut plugin) = (Instant::now(), None);
        loop {
            match self
                .try_start(control, identity, Need::Request, &mut plugin)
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

    /// The same, but None if another caller would have to give way.
    pub async fn start_if_room(
        &self,
        control: &Control,
        identity: &str,
    ) -> Result<Option<Arc<Deployment>>> {
        match self
            .try_start(control, identity, Need::FreePlace, &mut None)
            .await?
        {
            Started::Running(deployment) => Ok(Some(deployment)),
            Started::NoPlace(_) | Started::NotIsolated => Ok(None),
        }
    }

    /// `plugin` keeps the plugin's file for the next start.
    async fn try_start(
        &self,
        control: &Control,
        identity: &str,
        need: Need,
        plugin: &mut Option<Found>,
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
            if !self.make_room(control, isolation, need).await? {
                return Ok(Started::NoPlace(plan.policy.limits.reached(Limit::Callers)));
            }
            let Some(found) = plugin
                .as_ref()
                .filter(|(plugin, _)| plugin.digest == plan.plugin)
            else {
                // A blob store may be slow, and a narrower plan must not wait for it.
                drop(guard);
                *plugin = Some(control.planned_plugin(&self.tenant, &plan).await?);
                continue;
            };
            let spec = plan.caller_spec(control, (&self.tenant, &self.name), found, identity)?;
            let held = match isolation.main.account().reserve(weight_of(&spec)) {
                Ok(held) => held,
                Err(reached) => return Ok(Started::NoPlace(reached)),
            };
            let deployment = control
                .runtime
                .deploy_with(self.journal.clone(), spec)
                .await?;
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
    async fn make_room(
        &self,
        control: &Control,
        isolation: &mut Isolation,
        need: Need,
    ) -> Result<bool> {
        if self.running.read().len() < isolation.plan.policy.limits.size(Limit::Callers) {
            return Ok(true);
        }
        if need == Need::FreePlace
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
        // Those that have least to lose come first, and among them the one that has been idle
        // longest.
        let mut candidates = self.idle_for(GRACE);
        candidates
            .retain(|(deployment, _)| need == Need::Request || !due.contains(&deployment.caller));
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
        isolation.news.notify_one();
        Ok(self.stop_unless_used(control, &deployment, used).await)
    }

    /// Those that are not busy and have not been asked for in this time, each with when it last
    /// was.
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
    async fn stop_unless_used(
        &self,
        control: &Control,
        deployment: &Arc<Deployment>,
        used: Instant,
    ) -> bool {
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
        // In a task, since the request that needs the place may be dropped halfway.
        let (runtime, deployment) = (control.runtime.clone(), deployment.clone());
        let _ = tokio::spawn(async move { runtime.retire(&deployment).await }).await;
        true
    }

    fn log_error(&self, caller: &str, text: &str) {
        self.journal.log(
            Level::Error,
            caller,
            vivarium_protocol::Printable::line(text).to_string(),
        );
    }
}
