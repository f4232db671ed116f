//! Bringing what runs at a site in line with its plan.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use vivarium_runtime::{DeployError, Level};

use super::{
    callers::Callers, launcher::Launcher, retries::Retries, revisits::Revisits, status::Status,
};
use crate::{Error, Isolate, Result, reconcile::plan::Plan, records::machines::Placement};

pub(crate) struct Runner {
    launcher: Arc<Launcher>,
    status: Arc<Status>,
    callers: Arc<Callers>,
    revisits: Arc<Revisits>,
    /// The plan that is running, or None while the site is stopped.
    running: Option<Plan>,
    retries: Retries,
}

pub(crate) enum Converged {
    Running,
    Deleted,
    /// Nothing has been done, since the deployment must first be pinned to a machine.
    NeedsMachine(Box<Plan>),
}

impl Runner {
    pub(super) fn new(
        launcher: Arc<Launcher>,
        status: &Arc<Status>,
        callers: &Arc<Callers>,
        revisits: &Arc<Revisits>,
    ) -> Self {
        Self {
            launcher,
            status: status.clone(),
            callers: callers.clone(),
            revisits: revisits.clone(),
            running: None,
            retries: Retries::default(),
        }
    }

    /// Works out the site's plan, and then revises, restarts or stops what runs.
    pub async fn converge(&mut self) -> Result<Converged> {
        let revisits = self.revisits.clone();
        loop {
            let plan_is_stale = revisits.next_request();
            let request = revisits.latest();
            let plan = match self.launcher.plan() {
                Ok(Some(plan)) => plan,
                Ok(None) => {
                    self.stop().await;
                    return Ok(Converged::Deleted);
                }
                Err(error) => {
                    self.stop().await;
                    return Err(error);
                }
            };
            if plan.placement == Placement::Unpinned {
                return Ok(Converged::NeedsMachine(plan.into()));
            }
            if self.runs_another_plugin_than(&plan) {
                self.narrow_for(&plan).await;
            }
            // Narrowing may have stopped the old plugin, and then the new one simply starts.
            if self.runs_another_plugin_than(&plan) {
                revisits.note_narrowed(request);
                // The old plugin goes on if this fails, and whatever is taken back meanwhile does
                // not wait for it.
                tokio::select! {
                    compiled = self.compile(&plan) => compiled?,
                    () = plan_is_stale => continue,
                }
            }
            self.follow(plan).await?;
            return Ok(Converged::Running);
        }
    }

    /// Reports how an attempt to converge ended. Returns the pause before the next one, if another
    /// could help.
    pub fn note_attempt(&mut self, failure: Option<&Error>) -> Option<Duration> {
        let trouble = failure.map(Error::public);
        if let Some(text) = &trouble
            && self.status.trouble() != trouble
        {
            self.launcher.log(Level::Error, "", text);
        }
        self.status.set_trouble(trouble);
        self.retries.pause_after(failure)
    }

    pub async fn stop(&mut self) {
        self.running = None;
        self.retries.forget_compiles();
        let main = self.status.set_stopped();
        let stopping_main = async {
            if let Some(main) = &main {
                self.launcher.retire(main).await;
            }
        };
        tokio::join!(stopping_main, self.callers.close());
    }

    fn runs_another_plugin_than(&self, plan: &Plan) -> bool {
        self.running
            .as_ref()
            .is_some_and(|running| running.plugin != plan.plugin)
    }

    /// Leaves the old plugin nothing that `next` or a block has taken away.
    async fn narrow_for(&mut self, next: &Plan) {
        match &self.running {
            Some(old) if next.continues(old) && self.launcher.is_unblocked(old) => {
                let meanwhile = old.until(next);
                // A failure stops the old plugin, and then the new one starts afresh.
                let _ = self.follow(meanwhile).await;
            }
            _ => self.stop().await,
        }
    }

    /// Compiles a plan's plugin, in a task that goes on if the wait is given up.
    async fn compile(&mut self, plan: &Plan) -> Result<()> {
        self.retries.require_compilable(&plan.plugin)?;
        let plugin = self.launcher.plugin(plan).await?.plugin;
        let launcher = self.launcher.clone();
        let limits = plan.policy.limits.clone();
        let began = Instant::now();
        let compiling = tokio::spawn(async move {
            launcher
                .runtime()
                .try_out(&launcher.journal, &plugin, &limits)
                .await
        });
        let Err(failure) = compiling
            .await
            .map_err(|cause| Error::Host(cause.to_string()))?
        else {
            return Ok(());
        };
        let pause = failure.pause(self.retries.failures(), began.elapsed());
        self.retries
            .note_failed_compile(plan.plugin, failure.to_string(), pause);
        Err(DeployError::Sandbox(failure).into())
    }

    /// Afterwards the site runs as the plan says, or not at all.
    async fn follow(&mut self, plan: Plan) -> Result<()> {
        if self.running.as_ref() == Some(&plan) {
            return Ok(());
        }
        let applied = self.apply(&plan).await;
        match applied {
            Ok(()) => self.running = Some(plan),
            Err(_) => self.stop().await,
        }
        applied
    }

    async fn apply(&mut self, plan: &Plan) -> Result<()> {
        if let Some(earlier) = &self.running
            && !plan.differs_for_all(earlier)
        {
            self.callers.follow(plan).await;
            return Ok(());
        }
        let plugin = self.launcher.plugin(plan).await?;
        let spec = self.launcher.spec(plan, &plugin, "")?;
        if let Some(earlier) = &self.running
            && plan.continues(earlier)
            && let Some(main) = self.status.main()
        {
            let (revised, ()) =
                tokio::join!(self.launcher.revise(&main, spec), self.callers.follow(plan));
            self.callers.watch().await;
            return revised;
        }

        self.stop().await;
        if plan.is_declared() {
            for shortfall in spec.offer.shortfalls() {
                self.launcher
                    .log(Level::Warning, "", &shortfall.to_string());
            }
        }
        let main = self.launcher.deploy(spec).await?;
        if plan.isolate == Isolate::Caller {
            self.callers.open(main.clone(), plan).await;
        }
        self.status.set_running(main, plan);
        Ok(())
    }
}
