//! One deployment's address on this host, and keeping what runs there in line with its plan.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, watch};
use vivarium_policy::Name;
use vivarium_runtime::{DeployError, Deployment, Journal, Level};

use crate::{Control, Error, Isolate, Principal, Result, plan::Plan, plugins::Found};

/// Each has an outbox, meters and instances of its own.
const MAX_CALLERS: usize = 10_000;
/// After the store has failed.
const RETRY: Duration = Duration::from_secs(1);

pub struct Site {
    pub tenant: Name,
    pub name: Name,
    pub journal: Arc<Journal>,
    state: RwLock<State>,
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
    callers: HashMap<String, Arc<Deployment>>,
    /// Why it does not run, or not as planned.
    trouble: Option<String>,
}

impl From<DeployError> for Error {
    fn from(error: DeployError) -> Self {
        match error {
            DeployError::Store(error) => Self::Store(error),
            DeployError::Overlap { .. } => Self::Host(error.to_string()),
            _ => Self::invalid(error),
        }
    }
}

impl Site {
    fn new(tenant: Name, name: Name, journal: Arc<Journal>, main: Option<Arc<Deployment>>) -> Arc<Self> {
        let state = State { main, ..State::default() }.into();
        Arc::new(Self {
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
        Self::new(deployment.tenant.clone(), deployment.name.clone(), deployment.journal().clone(), Some(deployment))
    }

    /// Under `isolate = "caller"` no agent uses this one, but it shows what they are offered.
    pub fn running(&self) -> Option<Arc<Deployment>> {
        self.state.read().main.clone()
    }

    /// The one that a caller already has under `isolate = "caller"`.
    pub fn of_caller(&self, identity: &str) -> Option<Arc<Deployment>> {
        self.state.read().callers.get(identity).cloned()
    }

    /// The deployment and those of its callers.
    pub fn all(&self) -> Vec<Arc<Deployment>> {
        let state = self.state.read();
        state.main.iter().chain(state.callers.values()).cloned().collect()
    }

    fn log(&self, level: Level, text: impl ToString) {
        self.journal.log(level, "", vivarium_protocol::Printable::line(&text.to_string()).to_string());
    }

    pub fn isolate(&self) -> Isolate {
        self.state.read().isolate
    }

    /// The only one that runs its calls.
    pub fn machine(&self) -> Option<Name> {
        self.state.read().machine.clone()
    }

    pub fn trouble(&self) -> Option<String> {
        self.state.read().trouble.clone()
    }

    /// Resolves once every change so far has been applied, or has failed.
    pub async fn settled(&self) {
        let asked = self.asked.load(SeqCst);
        self.done.subscribe().wait_for(|done| *done >= asked).await.ok();
    }

    fn ready_for(&self, identity: &str) -> Option<Arc<Deployment>> {
        let state = self.state.read();
        if state.isolate == Isolate::Caller { state.callers.get(identity).cloned() } else { state.main.clone() }
    }

    /// The deployment that this caller's sessions open on. It checks no rights.
    pub async fn enter(&self, control: &Control, who: &Principal) -> Result<Arc<Deployment>> {
        // However slow this host is to apply a change that it has heard of, no request gets ahead of it.
        let asked = self.asked.load(SeqCst);
        if *self.narrowed.borrow() < asked {
            Box::pin(async { self.narrowed.subscribe().wait_for(|narrowed| *narrowed >= asked).await.is_ok() }).await;
        }
        let deployment = match self.ready_for(&who.identity) {
            Some(deployment) => deployment,
            None => Box::pin(self.enter_first(control, &who.identity)).await?,
        };
        control.require_here(self).map(|()| deployment)
    }

    async fn enter_first(&self, control: &Control, identity: &str) -> Result<Arc<Deployment>> {
        self.settled().await;
        let plan = self.plan.lock().await;
        if let Some(deployment) = self.ready_for(identity) {
            return Ok(deployment);
        }
        let stopped =
            || Error::Unavailable(format!("The deployment is stopped: {}", self.trouble().unwrap_or_default()));
        let plan = plan.as_ref().ok_or_else(stopped)?;
        if self.state.read().callers.len() >= MAX_CALLERS {
            return Err(Error::Refused(format!("a deployment keeps at most {MAX_CALLERS} callers apart")));
        }
        let deployment = self.start_caller(control, plan, &control.planned_plugin(self, plan).await?, identity).await?;
        if let Err(error) = deployment.announce_caller().await {
            self.state.write().callers.remove(identity);
            control.runtime.retire(&deployment).await;
            return Err(error.into());
        }
        Ok(deployment)
    }

    async fn start_caller(
        &self,
        control: &Control,
        plan: &Plan,
        plugin: &Found,
        caller: &str,
    ) -> Result<Arc<Deployment>> {
        let deployment = control
            .runtime
            .deploy_with(self.journal.clone(), plan.spec((&self.tenant, &self.name), plugin, caller)?)
            .await?;
        self.state.write().callers.insert(caller.into(), deployment.clone());
        Ok(deployment)
    }

    /// Lets the subscribers of a revoked identity lapse.
    pub(crate) async fn dismiss(&self, identity: &str) -> Result<()> {
        match self.ready_for(identity) {
            Some(deployment) => Ok(deployment.dismiss(identity).await?),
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
            if running.as_ref().is_some_and(|old| old.plugin != plan.plugin) {
                self.hold_back(control, running, &plan).await;
            }
            if running.as_ref().is_some_and(|old| old.plugin != plan.plugin) {
                self.note_narrowed(asked);
                // The old plugin goes on if this fails, and whatever is taken back meanwhile does not wait for it.
                tokio::select! {
                    compiled = self.compile(control, &plan) => compiled?,
                    () = is_stale => continue,
                }
            }
            self.follow(control, running, plan.clone()).await?;
            self.note_narrowed(asked);
            return self.start_callers(control, &plan).await.map(|()| true);
        }
    }

    fn note_narrowed(&self, asked: u64) {
        self.narrowed.send_modify(|narrowed| *narrowed = asked.max(*narrowed));
    }

    /// Their timers must fire, and their webhooks be answered, though they have yet to come to this host.
    async fn start_callers(&self, control: &Arc<Control>, plan: &Plan) -> Result<()> {
        let Some(main) = self.running().filter(|_| plan.isolate == Isolate::Caller) else { return Ok(()) };
        let (weak, tenant, name) = (Arc::downgrade(control), self.tenant.clone(), self.name.clone());
        main.watch_callers(move || drop(weak.upgrade().map(|control| control.revisit(tenant.clone(), name.clone()))));
        let mut missing = control.store().callers(&self.tenant, &plan.state).await?;
        missing.retain(|caller| self.of_caller(caller).is_none());
        if !missing.is_empty() {
            let plugin = control.planned_plugin(self, plan).await?;
            for caller in missing {
                self.start_caller(control, plan, &plugin, &caller).await?;
            }
        }
        Ok(())
    }

    /// Leaves the old plugin nothing that `next` or a block has taken away.
    async fn hold_back(&self, control: &Control, running: &mut Option<Plan>, next: &Plan) {
        let may_go_on = |old: &&Plan| {
            let unblocked = |rules: crate::Rules| rules.require_unblocked(&old.plugin, old.artifact.as_deref());
            next.continues(old) && control.rules_in_force().and_then(unblocked).is_ok()
        };
        match running.as_ref().filter(may_go_on).map(|old| old.until(next)) {
            // A failure stops it, and then the new plugin starts afresh.
            Some(meanwhile) => drop(self.follow(control, running, meanwhile).await),
            None => self.stop(control, running).await,
        }
    }

    /// The compiler goes on if the wait is given up.
    async fn compile(&self, control: &Control, plan: &Plan) -> Result<()> {
        let (plugin, _) = control.planned_plugin(self, plan).await?;
        let (runtime, limits) = (control.runtime.clone(), plan.policy.limits.clone());
        let journal = self.journal.clone();
        let compiled = tokio::spawn(async move { runtime.try_out(&journal, &plugin, &limits).await }).await;
        compiled.map_err(|cause| Error::Host(cause.to_string()))?.map_err(Error::invalid)
    }

    /// Afterwards it runs as the plan says, or not at all.
    async fn follow(&self, control: &Control, running: &mut Option<Plan>, plan: Plan) -> Result<()> {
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

    async fn apply(&self, control: &Control, running: &mut Option<Plan>, plan: &Plan) -> Result<()> {
        let plugin = control.planned_plugin(self, plan).await?;
        if running.as_ref().is_some_and(|earlier| plan.continues(earlier)) {
            let all = self.all();
            let revise = async |deployment: Arc<Deployment>| -> Result<()> {
                Ok(control
                    .runtime
                    .revise(&deployment, plan.spec((&self.tenant, &self.name), &plugin, &deployment.caller)?)
                    .await?)
            };
            return join_all(all.into_iter().map(revise)).await.into_iter().collect();
        }
        self.stop(control, running).await;
        let spec = plan.spec((&self.tenant, &self.name), &plugin, "")?;
        if plan.is_declared {
            spec.offer.shortfalls().iter().for_each(|shortfall| self.log(Level::Warning, shortfall));
        }
        let main = Some(control.runtime.deploy_with(self.journal.clone(), spec).await?);
        *self.state.write() = State { main, isolate: plan.isolate, machine: plan.machine.clone(), ..State::default() };
        Ok(())
    }

    async fn stop(&self, control: &Control, running: &mut Option<Plan>) {
        let all = self.all();
        (*running, *self.state.write()) = (None, State::default());
        join_all(all.iter().map(|deployment| control.runtime.retire(deployment))).await;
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
        if let Some(trouble) = &trouble {
            site.log(Level::Error, trouble);
        }
        site.state.write().trouble = trouble;
        if matches!(outcome, Ok(false)) {
            self.deleted.note(&site.tenant);
            let mut sites = self.sites.write();
            if let Some(named) = sites.get_mut(&*site.tenant).filter(|_| site.asked.load(SeqCst) == asked) {
                named.remove(&*site.name);
                named.is_empty().then(|| sites.remove(&*site.tenant));
            }
        }
        site.note_narrowed(asked);
        site.done.send_replace(asked);
        self.sites_changed.send_replace(());
        drop(running);
        if matches!(&outcome, Err(Error::Store(error)) if !matches!(error, vivarium_store::Error::Closed)) {
            tokio::time::sleep(RETRY).await;
            self.revisit(site.tenant.clone(), site.name.clone());
        }
    }
}
