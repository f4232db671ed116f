//! A plugin that is installed for a tenant: its releases, what is approved of them, its loaded
//! program, and the calls into it.

pub(crate) mod approval;
pub(crate) mod calls;
pub(crate) mod catalog;
mod context;
mod lifecycle;
mod loader;
mod offering;
mod programs;
mod release;
mod reports;
mod sessions;
mod spec;
pub(crate) mod statement;
mod upgrade;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use tokio::sync::Semaphore;
use vivarium_policy::{Limit, LimitReached, Limits, Name, Offer, Pending};
use vivarium_protocol::Mirrored;
use vivarium_quota::Account;
use vivarium_sandbox::{CompileError, DeploymentContext, Journal};
use vivarium_store::{BlobReader, Job, Result, Scope};

use self::{
    approval::Approval, calls::Dispatcher, offering::OfferingUpdates, sessions::Sessions,
    statement::Statement,
};
pub(crate) use self::{context::Context, programs::Programs, release::Release};
pub use self::{
    loader::StoredFile,
    reports::{OpenSession, WorkStatus},
    spec::{DeployError, Spec},
};
use crate::{
    Callbacks, Session, SessionOptions, Webhook,
    backend::{HostServers, Residents, Servers},
    background::Background,
    delivery::callbacks::host::HostSlot,
};

/// A plugin installed for a tenant under a name, with its policy and its state.
pub struct Deployment {
    pub tenant: Name,
    pub name: Name,
    /// The caller whose state it keeps apart, or empty for the deployment's own state.
    pub caller: String,
    pub source: PathBuf,
    pub callbacks: Arc<Callbacks>,
    pub(crate) context: Arc<Context>,
    pub(crate) approval: Arc<Approval>,
    pub(crate) offering: Arc<OfferingUpdates>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) background: Arc<Background>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) servers: Servers,
    pub(crate) residents: Arc<Residents>,
    /// Bounds the calls that are or may become MCP tasks, since one that waits for answers is in no
    /// queue.
    pub(crate) task_slots: Arc<Semaphore>,
    /// The scope that all callers share, in which they announce their background work.
    shared_scope: Scope,
    watches_callers: OnceLock<()>,
    /// A lock that is held from reading the release until another has taken its place.
    upgrading: tokio::sync::Mutex<()>,
}

impl Deployment {
    /// Starts loading the plugin, and serves what is approved of it. Its state is in `scope`, and
    /// its approvals are in `pins`.
    pub(crate) async fn start(
        spec: Spec,
        programs: &Arc<Programs>,
        callback_host: &HostSlot,
        servers: &HostServers,
        sandbox: Arc<DeploymentContext>,
        scope: Scope,
        pins: Scope,
    ) -> Result<Arc<Self>> {
        let journal = sandbox.journal();
        let whole = Release::start(programs, journal, spec.plugin, spec.file, spec.offer).await;
        let approved = approval::at_start(&pins, &scope, &whole, spec.is_vouched).await?;
        let statement = Statement::read(&scope, &whole).await?;
        let whole = statement.applied_to(&whole).unwrap_or(whole);
        let (release, withheld) = whole.within(&approved);

        let context = Context::new(scope, sandbox, release);
        let is_caller = !spec.caller.is_empty();
        let dispatcher = Dispatcher::new(&context);
        let announce_in = is_caller.then(|| pins.clone());
        let background = Background::new(
            &context,
            &dispatcher,
            announce_in,
            spec.is_elsewhere,
            spec.works_unattended,
        );
        background.note_deployed(spec.deployed_at).await;
        let sessions = Arc::new(Sessions::default());
        let servers = servers.of_deployment(&spec.tenant, &context).await;
        let limits = &context.limits;
        let task_slots = limits.size(Limit::QueuedCalls) + limits.size(Limit::Instances);

        let deployment = Arc::new_cyclic(|deployment| {
            let approval = Approval::new(deployment, &context, pins.clone(), is_caller, approved);
            Self {
                callbacks: Callbacks::new(&context, &spec.tenant, &spec.name, callback_host),
                tenant: spec.tenant,
                name: spec.name,
                caller: spec.caller,
                source: spec.source,
                offering: OfferingUpdates::new(&context, &approval, &sessions),
                approval,
                dispatcher,
                background,
                sessions,
                servers,
                residents: Residents::new(
                    deployment,
                    &context,
                    is_caller.then(|| pins.clone()),
                    spec.is_elsewhere,
                ),
                task_slots: Arc::new(Semaphore::new(task_slots)),
                context: context.clone(),
                shared_scope: pins,
                watches_callers: OnceLock::new(),
                upgrading: tokio::sync::Mutex::default(),
            }
        });
        deployment.approval.withhold(&withheld);
        deployment.callbacks.apply(spec.callbacks).await;
        deployment.background.supervise();
        deployment.offering.follow();
        deployment.residents.note(&statement);
        deployment.residents.supervise();
        Ok(deployment)
    }

    pub fn open_session(
        self: &Arc<Self>,
        options: SessionOptions,
    ) -> Result<Arc<Session>, LimitReached> {
        let open = || Session::for_deployment(self, options);
        self.sessions.add(self.limits(), open)
    }

    pub fn webhook(&self, name: &str) -> Option<Webhook> {
        self.background.webhook(name)
    }

    /// Tells the log of a delivery for which [`Self::webhook`] found nothing.
    pub fn log_unknown_webhook(&self) {
        self.background.log_unknown_webhook();
    }

    pub fn journal(&self) -> &Arc<Journal> {
        self.context.sandbox.journal()
    }

    pub fn offer(&self) -> Arc<Offer> {
        self.context.release().offer.clone()
    }

    pub fn mirrored_arguments(&self, tool: &str) -> Vec<Mirrored> {
        let catalog = self.context.release().catalog();
        let tool = catalog.tools.get(tool);
        tool.map(|tool| tool.detail.mirrored.clone())
            .unwrap_or_default()
    }

    /// The account of the tenant that owns this deployment.
    pub fn account(&self) -> &Arc<Account> {
        self.context.account()
    }

    /// Names its state in the store, which a deployment of the same name, or another caller, does
    /// not share.
    pub fn state_id(&self) -> i64 {
        self.context.scope.id()
    }

    pub fn limits(&self) -> &Limits {
        &self.context.limits
    }

    /// Resolves once the plugin is compiled, or the latest attempt has failed.
    pub async fn loaded(&self) -> Result<(), Arc<CompileError>> {
        self.context.release().loaded().await
    }

    /// Says why the latest attempt to load the plugin failed, if it did.
    pub fn load_failure(&self) -> Option<Arc<CompileError>> {
        self.context.release().load_failure()
    }

    /// Resolves if the plugin fails to load for a reason that will not pass by itself.
    pub async fn unloadable(&self) -> Arc<CompileError> {
        self.context.release().unloadable().await
    }

    /// What is withheld until it is approved. Of a server's lists, that is what any host last saw.
    pub async fn pending(&self) -> Result<Pending> {
        self.approval.pending().await
    }

    /// Withholds even what a server says first, for a plugin that takes the place of another.
    pub async fn end_first_sight(&self) -> Result<()> {
        self.approval.end_first_sight().await
    }

    /// Withholds the feature sets that a server states first, for an operator who is there to ask.
    pub async fn end_first_sight_of_needs(&self) -> Result<()> {
        self.approval.end_first_sight_of_needs().await
    }

    /// The token that was made when this deployment first ran.
    pub async fn kept_token(&self) -> Result<String> {
        let fresh = vivarium_store::random_id();
        let kept = self.context.scope.keep("token", fresh.as_bytes()).await?;
        Ok(String::from_utf8_lossy(&kept).into_owned())
    }

    pub async fn blob(&self, id: &str) -> Result<Option<BlobReader>> {
        self.context.scope.blob(id).await
    }

    /// Gives every call from now on a fresh instance.
    pub fn keep_no_idle_instances(&self) {
        self.dispatcher.pool.keep_none();
    }

    /// Has every session start a relayed server, to hear what that says now.
    pub fn ask_servers_always(&self) {
        self.servers.ask_always();
    }

    /// Leaves timers to [`Self::fire_timer`] alone. Call it before the first session.
    pub fn hold_timers(&self) {
        self.background.hold_timers();
    }

    /// Runs a timer's handler now and commits it, or says why that failed. Gives None if the
    /// timer's feature set is not running on this host.
    pub async fn fire_timer(&self, timer: Job) -> Option<Result<(), String>> {
        let fired = self.background.fire_timer(timer).await?;
        Some(fired.map_err(|error| error.to_string()))
    }
}
