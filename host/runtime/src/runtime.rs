//! Starting, changing and stopping the deployments of one host.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use vivarium_audit::Auditor;
use vivarium_package::Plugin;
use vivarium_policy::{CallbackNet, CallbackUrl, Denial, Folder, Limits, Offer};
use vivarium_protocol::Printable;
use vivarium_sandbox::{
    CompileError, DeploymentContext, FolderOwners, Journal, Level, Sandbox, Traces,
};
use vivarium_store::{FolderOwner, Meter, Scope, Store};

use crate::{
    CallbackHost, DeployError, Deployment, Spec,
    backend::HostServers,
    delivery::callbacks::host::{self, HostSlot},
    deployment::{Programs, Release, approval},
    reserved_folders::ReservedFolders,
};

/// How long running calls get to finish when the host stops.
const DRAIN: Duration = Duration::from_secs(10);

/// One host's store, sandbox and deployments.
pub struct Runtime {
    store: Store,
    auditor: Auditor,
    programs: Arc<Programs>,
    folder_owners: FolderOwners,
    reserved: ReservedFolders,
    callback_host: HostSlot,
    servers: HostServers,
    /// The running deployments, by their address in memory.
    deployments: Mutex<HashMap<usize, Arc<Deployment>>>,
}

impl Runtime {
    /// Opens the store, and a sandbox with room for `slots` instances and for as many loaded
    /// plugins.
    pub async fn open<E: From<DeployError>>(
        store: impl Future<Output = Result<Store, E>>,
        data: &Path,
        cache: &Path,
        slots: u32,
        traces: Traces,
    ) -> Result<Self, E> {
        let (made, sandbox) = tokio::sync::oneshot::channel();
        let folder = cache.into();
        // The sandbox and the meta-schema take about as long as opening the store and deploying,
        // and a first call needs all four.
        std::thread::spawn(move || {
            if made.send(Sandbox::new(slots, folder, traces)).is_ok() {
                crate::schema::warm_up();
            }
        });
        let store = store.await?;
        let sandbox = sandbox.await.expect("making a sandbox does not panic");
        let sandbox = sandbox.map_err(|error| DeployError::from(Arc::new(error)))?;
        let reserved = ReservedFolders::new(data, cache);
        Ok(Self {
            auditor: Auditor::start(store.clone()),
            folder_owners: FolderOwners::new(store.clone()),
            store,
            programs: Programs::new(sandbox, slots as usize),
            servers: HostServers::new(reserved.data()),
            reserved,
            callback_host: HostSlot::default(),
            deployments: Mutex::default(),
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Keeps each tenant's compiled code in a folder of its own, and returns the folder that holds
    /// those.
    pub fn compile_apart(&self) -> PathBuf {
        let dir = self.reserved.data().join("compiled");
        self.programs.sandbox.compile_apart(dir.clone());
        dir
    }

    pub fn capacity(&self) -> &Arc<vivarium_quota::HostCapacity> {
        &self.programs.sandbox.capacity
    }

    /// Compiles a plugin, to learn whether it can run.
    pub async fn try_out(
        &self,
        journal: &Journal,
        plugin: &Plugin,
        limits: &Limits,
    ) -> Result<(), Arc<CompileError>> {
        if plugin.remote.is_some() {
            return Ok(());
        }
        let shared = self.programs.shared(plugin).await;
        self.programs
            .load_plugin(&shared, plugin, journal, limits)
            .await?;
        Ok(())
    }

    pub fn auditor(&self) -> &Auditor {
        &self.auditor
    }

    pub fn new_journal(&self, tenant: &str, name: &str) -> Arc<Journal> {
        Journal::new(tenant, name, self.auditor.trail.clone())
    }

    /// The name of the machine that first asked this about a deployment's state.
    pub async fn first_machine(&self, spec: &Spec, own: &str) -> Result<String, DeployError> {
        let scope = self.scope(spec, &spec.state_key).await?;
        let first = scope.keep("machine", own.as_bytes()).await?;
        Ok(String::from_utf8_lossy(&first).into_owned())
    }

    async fn scope(&self, spec: &Spec, key: &str) -> vivarium_store::Result<Scope> {
        self.store.scope(&spec.tenant, key, spec.quotas()).await
    }

    /// Has the pins under `key` take over those of other scopes, once each, less whatever any two
    /// disagree on.
    ///
    /// `own` are known to be this plugin's. `namesakes` may be, and count only while `key` has no
    /// pins.
    pub async fn inherit_pins(
        &self,
        spec: &Spec,
        key: &str,
        own: &[String],
        namesakes: &[String],
    ) -> vivarium_store::Result<()> {
        approval::inherit(&self.store, spec, key, own, namesakes).await
    }

    /// Starts a deployment whose approvals are under `pins_key`, where others of its tenant may
    /// keep theirs too.
    pub async fn deploy(&self, spec: Spec, pins_key: &str) -> Result<Arc<Deployment>, DeployError> {
        self.start(self.new_journal(&spec.tenant, &spec.name), spec, pins_key)
            .await
    }

    /// Starts a deployment whose approvals are with its state. Others may write to its journal too,
    /// or have before.
    pub async fn deploy_with(
        &self,
        journal: Arc<Journal>,
        spec: Spec,
    ) -> Result<Arc<Deployment>, DeployError> {
        let pins_key = spec.state_key.clone();
        self.start(journal, spec, &pins_key).await
    }

    async fn start(
        &self,
        journal: Arc<Journal>,
        mut spec: Spec,
        pins_key: &str,
    ) -> Result<Arc<Deployment>, DeployError> {
        self.check_folders(&spec.offer.policy().folders)?;
        let plugin = &spec.plugin;
        if !plugin.may_list_more() {
            spec.offer.check_tools(&plugin.surface.offering.tools)?;
        }
        report_left_out_exports(&journal, &spec);

        let pins = self.scope(&spec, pins_key).await?;
        let mut scope = if spec.caller.is_empty() && pins_key == spec.state_key {
            pins.clone()
        } else {
            self.store
                .caller_scope(&spec.tenant, &spec.state_key, &spec.caller, spec.quotas())
                .await?
        };
        let sandbox = self.sandbox_context(journal, &mut spec, &pins);
        if sandbox.account.is_shared() {
            scope = scope.metered(Meter {
                allowance: sandbox.account.storage.clone(),
                events: sandbox.counters.events.clone(),
            });
        }
        let deployment = Deployment::start(
            spec,
            &self.programs,
            &self.callback_host,
            &self.servers,
            sandbox,
            scope,
            pins,
        )
        .await?;
        self.deployments
            .lock()
            .insert(Arc::as_ptr(&deployment).addr(), deployment.clone());
        Ok(deployment)
    }

    /// Takes the secrets out of the spec. `shared` is the scope that all of the deployment's callers,
    /// and all set-ups of a standalone plugin, have in common.
    fn sandbox_context(
        &self,
        journal: Arc<Journal>,
        spec: &mut Spec,
        shared: &Scope,
    ) -> Arc<DeploymentContext> {
        let account = self.programs.account(&spec.tenant);
        // A tenant chooses its plugins and their names, so all of them count together.
        let writer = if account.is_shared() {
            String::new()
        } else {
            spec.plugin.manifest.name.to_string()
        };
        let owner = FolderOwner {
            tenant: spec.tenant.to_string(),
            plugin: writer,
        };
        let limits = spec.offer.limits().clone();
        let secrets = std::mem::take(&mut spec.secrets);
        let sandbox = DeploymentContext::new(journal, spec.caller.clone(), limits, secrets)
            .charged_to(account, &spec.name)
            .keeping_tokens_in(shared.clone())
            .started_by(spec.invocation.take())
            .writing_as(owner, &self.folder_owners);
        Arc::new(sandbox)
    }

    /// Changes the plugin, the policy or the secrets under live sessions. The limits stay as they
    /// were.
    pub async fn revise(
        &self,
        deployment: &Arc<Deployment>,
        spec: Spec,
    ) -> Result<(), DeployError> {
        self.check_folders(&spec.offer.policy().folders)?;
        deployment.callbacks.apply(spec.callbacks).await;
        deployment.residents.wake();
        let old = deployment.context.release();
        if old.digest == spec.plugin.digest && old.offer.policy() == spec.offer.policy() {
            deployment.replace_secrets(spec.secrets).await;
            deployment.background.note_deployed(spec.deployed_at).await;
            return Ok(());
        }
        let journal = deployment.journal();
        let release =
            Release::start(&self.programs, journal, spec.plugin, spec.file, spec.offer).await;
        // A narrower policy must not wait for the same plugin to load.
        if release.digest != old.digest {
            release.loaded().await?;
        }
        if spec.is_vouched {
            deployment.approval.vouch(&release).await?;
        }
        deployment.context.sandbox.set_secrets(spec.secrets);
        deployment.upgrade(&release).await?;
        deployment.background.note_deployed(spec.deployed_at).await;
        Ok(())
    }

    /// Stops a deployment's calls and closes its sessions. Its state stays.
    pub async fn retire(&self, deployment: &Arc<Deployment>) {
        deployment.retire().await;
        self.deployments
            .lock()
            .remove(&Arc::as_ptr(deployment).addr());
    }

    /// Swaps in another plugin under the same policy, once it has compiled. Gives false if it is
    /// the same one.
    pub async fn replace(
        &self,
        deployment: &Arc<Deployment>,
        plugin: Plugin,
    ) -> Result<bool, DeployError> {
        let old = deployment.context.release();
        if old.digest == plugin.digest {
            return Ok(false);
        }
        let offer = Offer::new(plugin.manifest.clone(), old.offer.policy().clone())?;
        for shortfall in offer.shortfalls() {
            deployment.context.warn(shortfall);
        }
        let journal = deployment.journal();
        let release = Release::start(&self.programs, journal, plugin.into(), None, offer).await;
        release.loaded().await?;
        deployment.upgrade(&release).await?;
        deployment.background.note_deployed(None).await;
        Ok(true)
    }

    /// Has every deployment send its events to URLs from now on. Only the first call counts.
    pub fn start_callbacks(&self, host: CallbackHost) {
        let _ = self.callback_host.set(host);
    }

    /// Checks a URL for events, as far as that can be done without a lookup.
    pub fn check_callback(&self, url: &CallbackUrl, net: &CallbackNet) -> Result<(), Denial> {
        host::reach(&self.callback_host, net).check(url.destination())
    }

    pub fn check_folders(&self, folders: &[Folder]) -> Result<(), DeployError> {
        for folder in folders {
            self.reserved.check(folder, self.store.blob_folder())?;
        }
        Ok(())
    }

    fn running(&self) -> Vec<Arc<Deployment>> {
        self.deployments.lock().values().cloned().collect()
    }

    /// Lets the hosts on other machines take the background work, without waiting for this one to
    /// stop.
    pub async fn hand_over(&self) {
        if self.store.is_shared() {
            let running = self.running();
            join_all(running.iter().map(|it| it.background.hand_over(DRAIN))).await;
        }
    }

    /// Refuses new calls, lets the running ones finish, and stops those that take too long.
    pub async fn drain(&self) {
        let running = self.running();
        join_all(running.iter().map(|it| it.context.shutdown.drain(DRAIN))).await;
    }

    /// Makes queued writes durable and hands background work to any other host. Call it last.
    pub async fn close(&self) {
        self.auditor.close().await;
        self.store.close().await;
    }
}

/// Tells the operator of a library's exports that could not become tools.
fn report_left_out_exports(journal: &Journal, spec: &Spec) {
    let [first, rest @ ..] = &*spec.plugin.surface.library.left_out else {
        return;
    };
    let more = if rest.is_empty() {
        ""
    } else {
        ". `vivarium inspect` lists the others"
    };
    let text = format!(
        "{:.200} is not a tool: {}{more}",
        first.export, first.reason
    );
    let line = Printable::line(&text).to_string();
    journal.log(Level::Info, &spec.caller, line);
}
