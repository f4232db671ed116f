use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use vivarium_audit::Auditor;
use vivarium_egress::Secrets;
use vivarium_package::Plugin;
use vivarium_policy::{Access, Folder, Limit, Limits, Name, Offer};
use vivarium_sandbox::{CompileError, DeploymentContext, FolderOwners, Journal, Sandbox, Traces};
use vivarium_store::{FolderOwner, Meter, Quotas, Store};

use crate::{
    Deployment, StoredFile, deployment::Seat, pins::Pins, programs::Programs, release::Release,
};

/// How long running calls get to finish when the host stops.
const DRAIN: Duration = Duration::from_secs(10);

/// One host's store, sandbox and deployments.
pub struct Runtime {
    store: Store,
    auditor: Auditor,
    programs: Arc<Programs>,
    folder_owners: FolderOwners,
    data: PathBuf,
    cache: PathBuf,
    /// By address.
    deployments: Mutex<HashMap<usize, Arc<Deployment>>>,
}

/// A plugin to install.
pub struct Spec {
    pub tenant: Name,
    pub name: Name,
    /// Names its state within the tenant.
    pub state_key: String,
    /// Whose state it keeps apart, or empty for the deployment's own.
    pub caller: String,
    /// Where the plugin was read from.
    pub source: PathBuf,
    pub plugin: Arc<Plugin>,
    /// With this, its program may be unloaded while it is idle.
    pub file: Option<StoredFile>,
    /// Someone has approved this very file, so nothing in it is withheld.
    pub is_vouched: bool,
    /// It is pinned to another machine.
    pub is_elsewhere: bool,
    pub offer: Offer,
    pub secrets: Secrets,
}

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error(transparent)]
    Store(#[from] vivarium_store::Error),
    #[error(transparent)]
    Sandbox(#[from] Arc<CompileError>),
    #[error(transparent)]
    Offer(#[from] vivarium_policy::OfferError),
    #[error(
        "the folder {} overlaps {}, which is {holds}\n  Give the plugin a narrower folder, or move that one with {how}.",
        .folder.display(), .ours.display()
    )]
    Overlap {
        folder: PathBuf,
        ours: PathBuf,
        holds: &'static str,
        how: &'static str,
    },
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
        // Opening the store and deploying take about as long as these two, and a first call needs
        // all four.
        std::thread::spawn(move || {
            if made.send(Sandbox::new(slots, folder, traces)).is_ok() {
                crate::schema::warm_up();
            }
        });
        let store = store.await?;
        let sandbox = sandbox.await.expect("making a sandbox does not panic");
        let programs = Programs::new(
            sandbox.map_err(|error| DeployError::from(Arc::new(error)))?,
            slots as usize,
        );
        Ok(Self {
            auditor: Auditor::start(store.clone()),
            folder_owners: FolderOwners::new(store.clone()),
            store,
            programs,
            data: resolve(data),
            cache: resolve(cache),
            deployments: Mutex::default(),
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Keeps each tenant's compiled code in a folder of its own, and returns the folder that holds
    /// those.
    pub fn compile_apart(&self) -> PathBuf {
        let dir = self.data.join("compiled");
        self.programs.sandbox.compile_apart(dir.clone());
        dir
    }

    pub fn commons(&self) -> &Arc<vivarium_quota::HostCapacity> {
        &self.programs.sandbox.capacity
    }

    /// Compiles a plugin, to learn whether it can run.
    pub async fn try_out(
        &self,
        journal: &Journal,
        plugin: &Plugin,
        limits: &Limits,
    ) -> Result<(), Arc<CompileError>> {
        let stock = self.programs.stock(plugin).await;
        self.programs
            .load(
                (&stock, plugin.digest, plugin.code_digest),
                async { Ok(&plugin.bytes) },
                journal,
                limits,
            )
            .await
            .map(drop)
    }

    pub fn auditor(&self) -> &Auditor {
        &self.auditor
    }

    pub fn new_journal(&self, tenant: &str, name: &str) -> Arc<Journal> {
        Journal::new(tenant, name, self.auditor.trail.clone())
    }

    /// The machine that first asked this of a deployment's state.
    pub async fn first_machine(&self, spec: &Spec, own: &str) -> Result<String, DeployError> {
        let scope = self
            .store
            .scope(&spec.tenant, &spec.state_key, quotas(spec.offer.limits()))
            .await?;
        Ok(String::from_utf8_lossy(&scope.keep("machine", own.as_bytes()).await?).into_owned())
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
        spec: Spec,
        pins_key: &str,
    ) -> Result<Arc<Deployment>, DeployError> {
        let Spec {
            tenant,
            name,
            state_key,
            caller,
            source,
            plugin,
            file,
            is_vouched,
            is_elsewhere,
            offer,
            secrets,
        } = spec;
        self.check_folders(&offer.policy().folders)?;
        if !plugin.kind.is_server() && !plugin.manifest.dynamic {
            offer.check_tools(&plugin.surface.offering.tools)?;
        }
        if let [first, rest @ ..] = &*plugin.surface.library.left_out {
            let more = if rest.is_empty() {
                ""
            } else {
                ". `vivarium inspect` lists the others"
            };
            let text = format!(
                "{:.200} is not a tool: {}{more}",
                first.export, first.reason
            );
            journal.log(
                crate::Level::Info,
                &caller,
                vivarium_protocol::Printable::line(&text).to_string(),
            );
        }
        let (limits, quotas) = (offer.limits(), quotas(offer.limits()));
        let pins = self.store.scope(&tenant, pins_key, quotas).await?;
        let scope = match &*caller {
            "" if pins_key == state_key => pins.clone(),
            caller => {
                self.store
                    .caller_scope(&tenant, &state_key, caller, quotas)
                    .await?
            }
        };
        let enclosure = DeploymentContext::new(journal, caller.clone(), limits.clone(), secrets);
        let account = self.programs.account(&tenant);
        // A tenant chooses its plugins and their names, so all of them count together.
        let writer = if account.is_shared() {
            String::new()
        } else {
            plugin.manifest.name.to_string()
        };
        let owner = FolderOwner {
            tenant: tenant.to_string(),
            plugin: writer,
        };
        let enclosure = Arc::new(
            enclosure
                .charged_to(account, &name)
                .writing_as(owner, &self.folder_owners),
        );
        let (allowance, events) = (
            enclosure.account.storage.clone(),
            enclosure.counters.events.clone(),
        );
        let scope = if enclosure.account.is_shared() {
            scope.metered(Meter { allowance, events })
        } else {
            scope
        };
        let release =
            Release::start(&self.programs, enclosure.journal(), (plugin, file), offer).await;
        if is_vouched {
            Pins::vouch(&pins, &release).await?;
        }
        let approved = release.approved_at_start(&pins, &scope).await?;
        let seat = Seat {
            tenant,
            name,
            caller,
            source,
            scope,
            pins,
            is_elsewhere,
        };
        let deployment = Deployment::start(seat, enclosure, &release, approved);
        self.deployments
            .lock()
            .insert(Arc::as_ptr(&deployment).addr(), deployment.clone());
        Ok(deployment)
    }

    /// Changes the plugin, the policy or the secrets under live sessions. The limits stay as they
    /// were.
    pub async fn revise(
        &self,
        deployment: &Arc<Deployment>,
        spec: Spec,
    ) -> Result<(), DeployError> {
        let (
            Spec {
                plugin,
                file,
                is_vouched,
                offer,
                secrets,
                ..
            },
            old,
        ) = (spec, deployment.release());
        self.check_folders(&offer.policy().folders)?;
        if old.digest == plugin.digest && old.offer.policy() == offer.policy() {
            deployment.replace_secrets(secrets).await;
            return Ok(());
        }
        let release =
            Release::start(&self.programs, deployment.journal(), (plugin, file), offer).await;
        // A narrower policy must not wait for the same plugin to load.
        if release.digest != old.digest {
            release.loaded().await?;
        }
        if is_vouched {
            Pins::vouch(&deployment.pins, &release).await?;
        }
        deployment.enclosure.set_secrets(secrets);
        Ok(deployment.upgrade(&release).await?)
    }

    /// Stops a deployment's calls and closes its sessions. Its state stays.
    pub async fn retire(&self, deployment: &Arc<Deployment>) {
        deployment.retire().await;
        self.deployments
            .lock()
            .remove(&Arc::as_ptr(deployment).addr());
    }

    /// Swaps in another plugin under the same policy, once it has compiled. False if it is the same
    /// one.
    pub async fn replace(
        &self,
        deployment: &Arc<Deployment>,
        plugin: Plugin,
    ) -> Result<bool, DeployError> {
        let old = deployment.release();
        if old.digest == plugin.digest {
            return Ok(false);
        }
        let offer = Offer::new(plugin.manifest.clone(), old.offer.policy().clone())?;
        offer
            .shortfalls()
            .iter()
            .for_each(|shortfall| deployment.warn(shortfall));
        let release = Release::start(
            &self.programs,
            deployment.journal(),
            (plugin.into(), None),
            offer,
        )
        .await;
        release.loaded().await?;
        deployment.upgrade(&release).await?;
        Ok(true)
    }

    pub fn check_folders(&self, folders: &[Folder]) -> Result<(), DeployError> {
        for folder in folders {
            let check = |ours: &Path, holds, how| match folder.path.starts_with(ours)
                || ours.starts_with(&folder.path)
            {
                true => Err(DeployError::Overlap {
                    folder: folder.path.clone(),
                    ours: ours.into(),
                    holds,
                    how,
                }),
                false => Ok(()),
            };
            check(
                &self.data,
                "the data folder, with every plugin's state and token",
                "--data",
            )?;
            if let Some(blobs) = self.store.blob_folder() {
                check(
                    &resolve(blobs),
                    "the folder of every plugin's blobs",
                    "--blobs",
                )?;
            }
            if folder.access == Access::Write {
                check(
                    &self.cache,
                    "the cache of compiled code, which the host trusts",
                    "VIVARIUM_CACHE",
                )?;
            }
        }
        Ok(())
    }

    /// Lets the hosts on other machines take the background work, without waiting for this one to
    /// stop.
    pub async fn hand_over(&self) {
        let deployments = if self.store.is_shared() {
            self.deployments.lock().clone()
        } else {
            return;
        };
        join_all(
            deployments
                .values()
                .map(|deployment| deployment.hand_over(DRAIN)),
        )
        .await;
    }

    /// Refuses new calls, lets the running ones finish, and stops those that take too long.
    pub async fn drain(&self) {
        let deployments = self.deployments.lock().clone();
        join_all(
            deployments
                .values()
                .map(|deployment| deployment.drain(DRAIN)),
        )
        .await;
    }

    /// Makes queued writes durable and hands background work to any other host. Call it last.
    pub async fn close(&self) {
        self.auditor.close().await;
        self.store.close().await;
    }
}

pub(crate) fn quotas(limits: &Limits) -> Quotas {
    Quotas {
        store_bytes: limits.get(Limit::StoreBytes),
        outbox_events: limits.get(Limit::OutboxEvents),
        outbox_bytes: limits.get(Limit::OutboxBytes),
        blob_bytes: limits.get(Limit::BlobBytes),
        jobs: limits.get(Limit::Timers),
    }
}

/// The real path of a folder that may not exist yet.
pub fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = path.ancestors().find_map(|base| {
        Some(
            base.canonicalize()
                .ok()?
                .join(path.strip_prefix(base).ok()?),
        )
    });
    real.unwrap_or(path).components().collect()
}
