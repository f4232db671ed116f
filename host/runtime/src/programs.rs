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
use vivarium_package::{Plugin, attachment_of, code_of};
use vivarium_policy::{Approved, Limits, Manifest, Offering, Surface};
use vivarium_protocol::Digest;
use vivarium_quota::Account;
use vivarium_sandbox::{Code, CompileError, Journal, Program, Sandbox};

use crate::{
    catalog::Catalog,
    loader::{Loader, LoaderKey},
    sharing::{Copies, WeakMap},
};

pub(crate) struct Programs {
    pub sandbox: Sandbox,
    stock: WeakMap<Digest, Stock>,
    /// Each loaded program holds a descriptor and several mappings. The next to be looked at comes
    /// first.
    loaded: Mutex<VecDeque<Weak<Stock>>>,
    most_loaded: usize,
}

/// What all the deployments of one plugin share.
#[derive(Default)]
pub(crate) struct Stock {
    pub surface: Arc<Surface>,
    pub manifests: Copies<Manifest>,
    pub descriptions: Copies<Value>,
    pub approvals: Copies<Approved>,
    pub loaders: WeakMap<LoaderKey, Loader>,
    whole_catalog: OnceLock<Arc<Catalog>>,
    program: RwLock<Option<Arc<Program>>>,
    /// Since it was last looked at for unloading.
    was_used: AtomicBool,
    /// By tenant, since one may wait long for its turn to compile while another has the code on
    /// disk.
    loading: WeakMap<String, tokio::sync::Mutex<()>>,
}

impl Stock {
    pub fn catalog(&self, offering: &Offering) -> Arc<Catalog> {
        let make = || Arc::new(Catalog::new(offering));
        if *offering == self.surface.offering {
            self.whole_catalog.get_or_init(make).clone()
        } else {
            make()
        }
    }

    /// None unless it is loaded.
    pub fn program(&self) -> Option<Arc<Program>> {
        self.was_used.store(true, Relaxed);
        self.program.read().clone()
    }

    /// False if it has been used lately, or an instance or a release holds it.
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
            stock: WeakMap::default(),
            loaded: Mutex::default(),
            most_loaded,
        })
    }

    pub async fn stock(&self, plugin: &Plugin) -> Arc<Stock> {
        let fresh = async {
            Ok(Arc::new(Stock {
                surface: Arc::new(plugin.surface.clone()),
                ..Stock::default()
            }))
        };
        let Ok(stock) = self
            .stock
            .get_or_make::<Infallible>(plugin.digest, fresh)
            .await;
        stock
    }

    /// Waits for the plugin's file only if it needs it. A failure is not shared, since it may come
    /// from one deployment's limits.
    pub async fn load(
        &self,
        (stock, digest, code_digest): (&Arc<Stock>, Digest, Digest),
        file: impl Future<Output = Result<impl AsRef<[u8]>, CompileError>>,
        journal: &Journal,
        limits: &Limits,
    ) -> Result<Arc<Program>, Arc<CompileError>> {
        let Ok(turn) = stock
            .loading
            .get_or_make::<Infallible>(journal.tenant.clone(), ready(Ok(Arc::default())))
            .await;
        let _alone = turn.lock().await;
        if let Some(program) = stock.program() {
            return Ok(program);
        }
        let (file, account, surface) = (
            file.await?,
            self.account(&journal.tenant),
            stock.surface.clone(),
        );
        let code = Code {
            wasm: code_of(file.as_ref()),
            digest: code_digest,
        };
        let program = self
            .sandbox
            .load(journal, code, digest, surface, (limits, &account))
            .await?;
        let program = Arc::new(program.with_attachment(attachment_of(file.as_ref())));
        let first = stock
            .program
            .write()
            .get_or_insert_with(|| program.clone())
            .clone();
        if Arc::ptr_eq(&first, &program) {
            self.make_room_for(stock);
        }
        Ok(first)
    }

    /// Each gets a second chance, so twice round finds every one that can go.
    fn make_room_for(&self, new: &Arc<Stock>) {
        let mut loaded = self.loaded.lock();
        if loaded.len() >= self.most_loaded {
            loaded.retain(|stock| stock.strong_count() > 0);
        }
        for _ in 0..2 * loaded.len() {
            if loaded.len() < self.most_loaded {
                break;
            }
            let kept = loaded
                .pop_front()
                .filter(|stock| stock.upgrade().is_some_and(|stock| !stock.unload()));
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
