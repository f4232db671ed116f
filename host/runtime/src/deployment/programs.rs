//! Loading each plugin once, however many deployments run it, and unloading those that have gone
//! unused longest.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::ready,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use vivarium_package::{Plugin, RemoteAddress, attachment_of, code_of};
use vivarium_policy::{Approved, Limits, Manifest, Offering, Surface};
use vivarium_protocol::Digest;
use vivarium_quota::Account;
use vivarium_sandbox::{Code, CompileError, Journal, Program, Sandbox};

use super::{
    catalog::Catalog,
    loader::{Loader, LoaderKey},
};
use crate::sharing::{Copies, WeakMap};

pub(crate) struct Programs {
    pub sandbox: Sandbox,
    plugins: WeakMap<Digest, SharedPlugin>,
    /// The plugins whose programs are loaded, each of which holds a descriptor and several
    /// mappings. The next candidate for unloading comes first.
    loaded: Mutex<VecDeque<Weak<SharedPlugin>>>,
    most_loaded: usize,
}

/// What all the deployments of one plugin share.
pub(crate) struct SharedPlugin {
    pub digest: Digest,
    pub code_digest: Digest,
    pub surface: Arc<Surface>,
    pub has_offering: bool,
    /// The address of a remote server, which has no program.
    pub remote: Option<RemoteAddress>,
    pub manifests: Copies<Manifest>,
    pub descriptions: Copies<Value>,
    pub approvals: Copies<Approved>,
    pub(super) loaders: WeakMap<LoaderKey, Loader>,
    whole_catalog: OnceLock<Arc<Catalog>>,
    program: RwLock<Option<Arc<Program>>>,
    /// Whether the program has been used since it was last a candidate for unloading.
    was_used: AtomicBool,
    /// Each tenant has its own lock on loading, since one may wait long for its turn to compile
    /// while another has the code on disk.
    loading: WeakMap<String, tokio::sync::Mutex<()>>,
}

impl SharedPlugin {
    pub fn catalog(&self, offering: &Offering) -> Arc<Catalog> {
        let make = || Arc::new(Catalog::new(offering));
        if *offering == self.surface.offering {
            self.whole_catalog.get_or_init(make).clone()
        } else {
            make()
        }
    }

    /// Gives None unless the program is loaded.
    pub fn program(&self) -> Option<Arc<Program>> {
        self.was_used.store(true, Relaxed);
        self.program.read().clone()
    }

    /// Gives false if the program has been used lately, or an instance or a release holds it.
    fn unload(&self) -> bool {
        !self.was_used.swap(false, Relaxed)
            && self
                .program
                .write()
                .take_if(|it| Arc::strong_count(it) == 1)
                .is_some()
    }
}

impl Programs {
    pub fn new(sandbox: Sandbox, most_loaded: usize) -> Arc<Self> {
        Arc::new(Self {
            sandbox,
            plugins: WeakMap::default(),
            loaded: Mutex::default(),
            most_loaded,
        })
    }

    pub async fn shared(&self, plugin: &Plugin) -> Arc<SharedPlugin> {
        let fresh = async {
            Ok(Arc::new(SharedPlugin {
                digest: plugin.digest,
                code_digest: plugin.code_digest,
                surface: Arc::new(plugin.surface.clone()),
                has_offering: plugin.has_offering,
                remote: plugin.remote.clone(),
                manifests: Copies::default(),
                descriptions: Copies::default(),
                approvals: Copies::default(),
                loaders: WeakMap::default(),
                whole_catalog: OnceLock::new(),
                program: RwLock::default(),
                was_used: AtomicBool::new(false),
                loading: WeakMap::default(),
            }))
        };
        let Ok(shared) = self
            .plugins
            .get_or_make::<Infallible>(plugin.digest, fresh)
            .await;
        shared
    }

    /// Leaves an unread file unread, if the cache has all that is made from it.
    pub async fn load_plugin(
        &self,
        shared: &Arc<SharedPlugin>,
        plugin: &Plugin,
        journal: &Journal,
        limits: &Limits,
    ) -> Result<Arc<Program>, Arc<CompileError>> {
        if let Some(size) = plugin.unread_attachment_size()
            && shared.program().is_none()
        {
            let (account, surface) = (self.account(&journal.tenant), shared.surface.clone());
            let digests = (shared.code_digest, shared.digest);
            if let Some(program) = self
                .sandbox
                .load_cached(journal, digests, size, surface, &account)
            {
                return Ok(self.share(shared, program?));
            }
        }
        let file = async {
            plugin.bytes().map_err(|cause| {
                // Agents see the error, so only the host's log has a cause that names a path.
                tracing::error!("Cannot read a plugin's file: {cause}");
                CompileError::File("its file has changed or cannot be read")
            })
        };
        self.load(shared, file, journal, limits).await
    }

    /// Waits for the plugin's file only if it needs it. A failure is not shared, since it may come
    /// from one deployment's limits.
    pub async fn load(
        &self,
        shared: &Arc<SharedPlugin>,
        file: impl Future<Output = Result<impl AsRef<[u8]>, CompileError>>,
        journal: &Journal,
        limits: &Limits,
    ) -> Result<Arc<Program>, Arc<CompileError>> {
        let Ok(turn) = shared
            .loading
            .get_or_make::<Infallible>(journal.tenant.clone(), ready(Ok(Arc::default())))
            .await;
        let _alone = turn.lock().await;
        if let Some(program) = shared.program() {
            return Ok(program);
        }
        let file = file.await?;
        let account = self.account(&journal.tenant);
        let surface = shared.surface.clone();
        let code = Code {
            wasm: code_of(file.as_ref()),
            digest: shared.code_digest,
            attachment: attachment_of(file.as_ref()),
        };
        let program = self
            .sandbox
            .load(journal, code, shared.digest, surface, (limits, &account))
            .await?;
        Ok(self.share(shared, program))
    }

    /// Returns the program that all deployments of the plugin use, which is the first to be loaded.
    fn share(&self, shared: &Arc<SharedPlugin>, program: Program) -> Arc<Program> {
        let program = Arc::new(program);
        let first = shared
            .program
            .write()
            .get_or_insert_with(|| program.clone())
            .clone();
        if Arc::ptr_eq(&first, &program) {
            self.make_room_for(shared);
        }
        first
    }

    /// Each loaded program gets a second chance, so two rounds find every one that can go.
    fn make_room_for(&self, new: &Arc<SharedPlugin>) {
        let mut loaded = self.loaded.lock();
        if loaded.len() >= self.most_loaded {
            loaded.retain(|shared| shared.strong_count() > 0);
        }
        for _ in 0..2 * loaded.len() {
            if loaded.len() < self.most_loaded {
                break;
            }
            let kept = loaded
                .pop_front()
                .filter(|shared| shared.upgrade().is_some_and(|shared| !shared.unload()));
            loaded.extend(kept);
        }
        loaded.push_back(Arc::downgrade(new));
    }

    pub fn account(&self, tenant: &str) -> Arc<Account> {
        self.sandbox
            .capacity
            .account(tenant)
            .unwrap_or_else(Account::alone)
    }
}
