//! One deployment's address on this host, and keeping what runs there in line with its plan.

mod callers;
mod retries;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, watch};
use vivarium_policy::Name;
use vivarium_runtime::{DeployError, Deployment, Journal, Level};

use self::{callers::Callers, retries::Retries};
use crate::{Control, Error, Isolate, Principal, Result, plan::Plan};

pub struct Site {
    pub tenant: Name,
    pub name: Name,
    pub journal: Arc<Journal>,
    state: RwLock<State>,
    pub(crate) callers: Arc<Callers>,
    retries: parking_lot::Mutex<Retries>,
    /// What is running. Held while that changes.
    plan: Mutex<Option<Plan>>,
    /// Counts the reasons to look at the plan again, and those that have been dealt with.
    asked: AtomicU64,
    asked_again: Notify,
    done: watch::Sender<u64>,
    /// Those whose losses are in force. What they add may still be compiling.
    narrowed: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    main: Option<Arc<Deployment>>,
    isolate: Isolate,
    machine: Option<Name>,
    /// Why it does not run, or not as planned.
    trouble: Option<String>,
}

impl From<DeployError> for Error {
    fn from(error: DeployError) -> Self {
        match error {
            DeployError::Store(error) => Self::Store(error),
            DeployError::Overlap { .. } => Self::Host(error.to_string()),
            DeployError::Sandbox(cause) if cause.is_transient() => {
                Self::Unavailable(cause.to_string())
            }
            _ => Self::invalid(error),
        }
    }
}

impl Site {
    fn new(
        tenant: Name,
        name: Name,
        journal: Arc<Journal>,
        main: Option<Arc<Deployment>>,
    ) -> Arc<Self> {
        let state = State {
            main,
            ..State::default()
        }
        .into();
        Arc::new(Self {
            callers: Callers::new(tenant.clone(), name.clone(), journal.clone()),
            retries: Default::default(),
            tenant,
            name,
            journal,
            state,
            plan: Mutex::default(),
            asked: 0.into(),
            asked_again: Notify::new(),
            done: watch::Sender::new(0),
            narrowed: watch::Sender::new(0),
        })
    }

    pub(crate) fn of(deployment: Arc<Deployment>) -> Arc<Self> {
        Self::new(
            deployment.tenant.clone(),
            deployment.name.clone(),
            deployment.journal().clone(),
            Some(deployment),
        )
    }

    /// Under `isolate = "caller"` no agent uses this one, but it shows what they are offered.
    pub fn running(&self) -> Option<Arc<Deployment>> {
        self.state.read().main.clone()
    }

    /// The one that runs for a caller just now, under `isolate = "caller"`.
    pub fn of_caller(&self, identity: &str) -> Option<Arc<Deployment>> {
        self.callers.running(identity)
    }

    /// The one of the caller that a webhook delivery names, which is started if it has stopped. The
    /// sender is not known yet, so it learns of no failure, and only a caller with a subscriber to
    /// serve can take another's place.
    pub async fn for_delivery(&self, control: &Control, identity: &str) -> Option<Arc<Deployment>> {
        if let Some(deployment) = self.callers.take_up(identity) {
            return Some(deployment);
        }
        let main = self.running()?;
        let starting = async {
            if main.has_subscribed_caller(identity).await? {
                self.callers.start(control, identity).await
            } else if main.has_caller(identity).await? {
                self.callers.start_if_room(control, identity).await
            } else {
                Ok(None)
            }
        };
        starting
            .await
            .inspect_err(|error| tracing::warn!("A caller cannot start for a webhook: {error}"))
            .ok()?
    }

    /// The deployment whose outbox has a caller's events, or with no caller the deployment's own.
    pub(crate) async fn holding_events_of(
        &self,
        control: &Control,
        caller: Option<&str>,
    ) -> Result<Option<Arc<Deployment>>> {
        match (self.running(), caller) {
            (Some(main), Some(caller)) if main.has_caller(caller).await? => {
                self.callers.start(control, caller).await
            }
            (main, None) => Ok(main),
            _ => Ok(None),
        }
    }

    /// The deployment, and those of its callers that are running.
    pub fn all(&self) -> Vec<Arc<Deployment>> {
        self.running()
            .into_iter()
            .chain(self.callers.all())
            .collect()
    }

    fn log(&self, level: Level, text: impl ToString) {
        self.journal.log(
            level,
            "",
            vivarium_protocol::Printable::line(&text.to_string()).to_string(),
        );
    }

    pub fn isolate(&self) -> Isolate {
        self.state.read().isolate
    }

    /// The only one that runs its calls.
    pub fn machine(&self) -> Option<Name> {
        self.state.read().machine.clone()
    }

    /// Why it does not run, or not as planned.
    pub fn trouble(&self) -> Option<String> {
        let planning = self.state.read().trouble.clone();
        let loading = || Some(self.running()?.load_failure()?.to_string());
        planning.or_else(loading).or_else(|| self.callers.trouble())
    }

    /// Resolves once every change so far has been applied, or has failed.
    pub async fn settled(&self) {
        let asked = self.asked.load(SeqCst);
        self.done
            .subscribe()
            .wait_for(|done| *done >= asked)
            .await
            .ok();
    }

    fn ready_for(&self, identity: &str) -> Option<Arc<Deployment>> {
        let state = self.state.read();
        if state.isolate == Isolate::Caller {
            self.callers.take_up(identity)
        } else {
            state.main.clone()
        }
    }

    /// The deployment that this caller's sessions open on. It checks no rights.
    pub async fn enter(&self, control: &Control, who: &Principal) -> Result<Arc<Deployment>> {
        // However slow this host is to apply a change that it has heard of, no request gets ahead
        // of it.
        let asked = self.asked.load(SeqCst);
        if *self.narrowed.borrow() < asked {
            Box::pin(async {
                self.narrowed
                    .subscribe()
                    .wait_for(|narrowed| *narrowed >= asked)
                    .await
                    .is_ok()
            })
            .await;
        }
        let deployment = match self.ready_for(&who.identity) {
            Some(deployment) => deployment,
            None => Box::pin(self.enter_first(control, &who.identity)).await?,
        };
        control.require_here(self).map(|()| deployment)
    }

    async fn enter_first(&self, control: &Control, identity: &str) -> Result<Arc<Deployment>> {
        // While an upgrade compiles, a caller starts on the old plugin.
        if let Some(deployment) = self.callers.start(control, identity).await? {
            return Ok(deployment);
        }
        self.settled().await;
        let _steady = self.plan.lock().await;
        if let Some(deployment) = self.ready_for(identity) {
            return Ok(deployment);
        }
        let stopped = || {
            Error::Unavailable(format!(
                "The deployment is stopped: {}",
                self.trouble().unwrap_or_default()
            ))
        };
        self.callers
            .start(control, identity)
            .await?
            .ok_or_else(stopped)
    }

    /// Lets the subscribers of a revoked identity lapse. A caller that has none soon stops, and its
    /// state stays.
    pub(crate) async fn dismiss(&self, identity: &str) -> Result<()> {
        match self.running() {
            Some(main) => Ok(main.dismiss(identity).await?),
            None => Ok(()),
        }
    }

    /// Returns whether the deployment exists.
    async fn converge(&self, control: &Arc<Control>, running: &mut Option<Plan>) -> Result<bool> {
        loop {
            let (is_stale, asked) = (self.asked_again.notified(), self.asked.load(SeqCst));
            let plan = match control.plan(&self.tenant, &self.name) {
                Ok(Some(plan)) => plan,
                none => {
                    self.stop(control, running).await;
                    return none.map(|_| false);
                }
            };
            match control.claim(self, &plan).await {
                Ok(false) => {}
                Ok(true) => continue,
                Err(error) => {
                    self.stop(control, running).await;
                    return Err(error);
                }
            }
            if running
                .as_ref()
                .is_some_and(|old| old.plugin != plan.plugin)
            {
                self.hold_back(control, running, &plan).await;
            }
            if running
                .as_ref()
                .is_some_and(|old| old.plugin != plan.plugin)
            {
                self.note_narrowed(asked);
                // The old plugin goes on if this fails, and whatever is taken back meanwhile does
                // not wait for it.
                tokio::select! {
                    compiled = self.compile(control, &plan) => compiled?,
                    () = is_stale => continue,
                }
            }
            self.follow(control, running, plan).await?;
            return Ok(true);
        }
    }

    fn note_narrowed(&self, asked: u64) {
        self.narrowed
            .send_modify(|narrowed| *narrowed = asked.max(*narrowed));
    }

    /// Leaves the old plugin nothing that `next` or a block has taken away.
    async fn hold_back(&self, control: &Arc<Control>, running: &mut Option<Plan>, next: &Plan) {
        let may_go_on = |old: &&Plan| {
            let unblocked =
                |rules: crate::Rules| rules.require_unblocked(&old.plugin, old.artifact.as_deref());
            next.continues(old) && control.rules_in_force().and_then(unblocked).is_ok()
        };
        match running
            .as_ref()
            .filter(may_go_on)
            .map(|old| old.until(next))
        {
            // A failure stops it, and then the new plugin starts afresh.
            Some(meanwhile) => drop(self.follow(control, running, meanwhile).await),
            None => self.stop(control, running).await,
        }
    }

    /// The compiler goes on if the wait is given up.
    async fn compile(&self, control: &Control, plan: &Plan) -> Result<()> {
        self.retries.lock().require_hope_for(&plan.plugin)?;
        let (plugin, _) = control.planned_plugin(&self.tenant, plan).await?;
        let (runtime, limits) = (control.runtime.clone(), plan.policy.limits.clone());
        let (journal, began) = (self.journal.clone(), Instant::now());
        let compiled =
            tokio::spawn(async move { runtime.try_out(&journal, &plugin, &limits).await }).await;
        let Err(failure) = compiled.map_err(|cause| Error::Host(cause.to_string()))? else {
            return Ok(());
        };
        let mut retries = self.retries.lock();
        let pause = failure.pause(retries.failures(), began.elapsed());
        retries.note_failed_compile(plan.plugin, failure.to_string(), pause);
        Err(DeployError::Sandbox(failure).into())
    }

    /// Afterwards it runs as the plan says, or not at all.
    async fn follow(
        &self,
        control: &Arc<Control>,
        running: &mut Option<Plan>,
        plan: Plan,
    ) -> Result<()> {
        if running.as_ref() == Some(&plan) {
            return Ok(());
        }
        let applied = self.apply(control, running, &plan).await;
        match applied {
            Ok(()) => *running = Some(plan),
            Err(_) => self.stop(control, running).await,
        }
        applied
    }

    async fn apply(
        &self,
        control: &Arc<Control>,
        running: &mut Option<Plan>,
        plan: &Plan,
    ) -> Result<()> {
        let place = (&self.tenant, &self.name);
        if running
            .as_ref()
            .is_some_and(|earlier| !plan.differs_for_all(earlier))
        {
            self.callers.follow(control, plan).await;
            return Ok(());
        }
        let plugin = control.planned_plugin(&self.tenant, plan).await?;
        let spec = plan.spec(place, &plugin, "")?;
        let goes_on = running
            .as_ref()
            .is_some_and(|earlier| plan.continues(earlier));
        if let Some(main) = self.running().filter(|_| goes_on) {
            let (revised, ()) = tokio::join!(
                control.runtime.revise(&main, spec),
                self.callers.follow(control, plan)
            );
            self.callers.watch().await;
            return Ok(revised?);
        }
        self.stop(control, running).await;
        if plan.is_declared() {
            spec.offer
                .shortfalls()
                .iter()
                .for_each(|shortfall| self.log(Level::Warning, shortfall));
        }
        let main = control
            .runtime
            .deploy_with(self.journal.clone(), spec)
            .await?;
        if plan.isolate == Isolate::Caller {
            self.callers.open(control, main.clone(), plan).await;
        }
        *self.state.write() = State {
            main: Some(main),
            isolate: plan.isolate,
            machine: plan.machine.clone(),
            trouble: None,
        };
        Ok(())
    }

    /// Its trouble stays until it runs again, so that none goes unreported between two attempts.
    async fn stop(&self, control: &Control, running: &mut Option<Plan>) {
        *running = None;
        self.retries.lock().forget_compiles();
        let main = {
            let mut state = self.state.write();
            let trouble = state.trouble.take();
            std::mem::replace(
                &mut *state,
                State {
                    trouble,
                    ..State::default()
                },
            )
            .main
        };
        let own = async {
            if let Some(main) = &main {
                control.runtime.retire(main).await;
            }
        };
        tokio::join!(own, self.callers.close(control));
    }
}

impl Control {
    /// Has a site look at its plan again, in the background.
    pub(crate) fn revisit(self: &Arc<Self>, tenant: Name, name: Name) -> Arc<Site> {
        let mut sites = self.sites.write();
        let named = sites.entry(tenant.to_string()).or_default();
        let site = named
            .entry(name.to_string())
            .or_insert_with(|| {
                let journal = self.runtime.new_journal(&tenant, &name);
                Site::new(tenant, name, journal, None)
            })
            .clone();
        site.asked.fetch_add(1, SeqCst);
        site.asked_again.notify_waiters();
        tokio::spawn(self.clone().tend(site.clone()));
        site
    }

    async fn tend(self: Arc<Self>, site: Arc<Site>) {
        let mut running = site.plan.lock().await;
        let asked = site.asked.load(SeqCst);
        if *site.done.borrow() == asked {
            return;
        }
        let outcome = site.converge(&self, &mut running).await;
        let trouble = outcome.as_ref().err().map(Error::public);
        let pause = site.retries.lock().pause_after(outcome.as_ref().err());
        let is_news = site.state.read().trouble != trouble;
        if let Some(trouble) = trouble.as_ref().filter(|_| is_news) {
            site.log(Level::Error, trouble);
        }
        site.state.write().trouble = trouble;
        if matches!(outcome, Ok(false)) {
            self.deleted.note(&site.tenant);
            let mut sites = self.sites.write();
            if let Some(named) = sites
                .get_mut(&*site.tenant)
                .filter(|_| site.asked.load(SeqCst) == asked)
            {
                named.remove(&*site.name);
                named.is_empty().then(|| sites.remove(&*site.tenant));
            }
        }
        site.note_narrowed(asked);
        site.done.send_replace(asked);
        self.sites_changed.send_replace(());
        drop(running);
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
            // Otherwise a later attempt has been made, and the next is for that one to plan.
            if site.asked.load(SeqCst) == asked {
                self.revisit(site.tenant.clone(), site.name.clone());
            }
        }
    }
}
