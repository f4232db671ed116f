use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use tokio::sync::{Mutex, watch};
use vivarium_policy::Name;
use vivarium_runtime::{Deployment, Runtime};
use vivarium_store::{RecordKey, Store};

use crate::{
    Ceiling, Declared, Error, Keyring, OWNER, Principal, Result, Role, Rules, Site,
    credentials::Credentials,
    deployments::Installed,
    machines::Pin,
    plugins::Loaded,
    registry::{Kind as _, Registry},
    secrets::Sealed,
    tenants::Tenant,
    tokens::Token,
};

/// The deployments that start at once, each with its plugin's file in memory.
const STARTING: usize = 128;

/// One host's tenants, credentials and running deployments.
pub struct Control {
    pub(crate) runtime: Arc<Runtime>,
    pub replicas: Arc<vivarium_runtime::Replicas>,
    /// None where the host serves one deployment and keeps no records.
    keyring: Option<Keyring>,
    /// None unless other machines may share the records.
    pub(crate) machine: Option<Name>,
    pub(crate) registry: RwLock<Registry>,
    pub(crate) declared: RwLock<Arc<Declared>>,
    pub(crate) credentials: RwLock<Credentials>,
    pub(crate) provider: RwLock<Option<Arc<crate::oauth::Provider>>>,
    /// By tenant, then by name.
    pub(crate) sites: RwLock<BTreeMap<String, BTreeMap<String, Arc<Site>>>>,
    pub(crate) sites_changed: watch::Sender<()>,
    pub(crate) loaded: Loaded,
    pub(crate) books: crate::books::Books,
    pub(crate) changing: Mutex<()>,
    catching_up: Mutex<()>,
    pub(crate) deleted: Arc<crate::tidy::Deletions>,
}

impl Control {
    fn new(runtime: Arc<Runtime>, keyring: Option<Keyring>, machine: Option<Name>) -> Arc<Self> {
        Arc::new(Self {
            replicas: vivarium_runtime::Replicas::new(runtime.store().clone()),
            runtime,
            keyring,
            machine,
            registry: Default::default(),
            declared: Default::default(),
            credentials: Default::default(),
            provider: Default::default(),
            sites: Default::default(),
            sites_changed: watch::Sender::new(()),
            loaded: Loaded::default(),
            books: Default::default(),
            changing: Mutex::default(),
            catching_up: Mutex::default(),
            deleted: Arc::default(),
        })
    }

    /// Serves one deployment to the holder of `token`, or with none to anyone.
    pub fn single(
        runtime: Arc<Runtime>,
        deployment: Arc<Deployment>,
        token: Option<&str>,
    ) -> Arc<Self> {
        let control = Self::new(runtime, None, None);
        let (tenant, name) = (deployment.tenant.clone(), deployment.name.clone());
        let owner = Principal::new(
            OWNER,
            Some(tenant.clone()),
            Some(name.clone()),
            Role::Caller,
        );
        *control.credentials.write() = Credentials::only(token, owner);
        control
            .sites
            .write()
            .entry(tenant.to_string())
            .or_default()
            .insert(name.to_string(), Site::of(deployment));
        if control.store().is_shared() {
            control.start_following();
        }
        control
    }

    /// Starts everything that the store and the file call for, and follows the store from then on.
    pub async fn open(
        runtime: Arc<Runtime>,
        keyring: Keyring,
        declared: Declared,
        machine: Option<Name>,
    ) -> Result<Arc<Self>> {
        runtime.compile_apart();
        let control = Self::new(runtime, Some(keyring), machine);
        let records = control.store().records_since(0).await?;
        let keys: Vec<_> = records
            .into_iter()
            .flat_map(|record| control.registry.write().apply(record))
            .collect();
        control.store().keep_reserve().await?;
        control.unlock().await?;
        control.runtime.auditor().cover("", "").await;
        if let Err(error) = control.declare(declared).await {
            control.runtime.auditor().close().await;
            return Err(error);
        }
        let (mut deployments, others): (Vec<_>, Vec<_>) = keys
            .into_iter()
            .partition(|key| key.kind == Installed::KIND);
        control.follow(&others)?;
        deployments.sort();
        for keys in deployments.chunks(STARTING) {
            control.follow(keys)?;
            for site in control.sites_touched_by(keys) {
                site.settled().await;
            }
        }
        for site in control.sites(None) {
            site.settled().await;
        }
        let has_failed = control.tidy_all().await.is_err();
        tokio::spawn(crate::tidy::keep_tidy(
            Arc::downgrade(&control),
            control.deleted.clone(),
            has_failed,
        ));
        control.start_following();
        tokio::spawn(crate::books::keep(Arc::downgrade(&control)));
        Ok(control)
    }

    /// Whether it has tenants to manage, as opposed to one fixed deployment.
    pub fn is_managed(&self) -> bool {
        self.keyring.is_some()
    }

    pub fn store(&self) -> &Store {
        self.runtime.store()
    }

    pub(crate) fn keyring(&self) -> Result<&Keyring> {
        self.keyring.as_ref().ok_or(Error::Forbidden)
    }

    pub(crate) fn declared(&self) -> Arc<Declared> {
        self.declared.read().clone()
    }

    /// The ceiling of a tenant that exists.
    pub fn ceiling(&self, tenant: &str) -> Result<Ceiling> {
        crate::tenants::ceiling(&self.registry.read(), &self.declared(), tenant)
    }

    /// This checks nobody's right to it.
    pub fn site(&self, tenant: &str, name: &str) -> Option<Arc<Site>> {
        self.sites.read().get(tenant)?.get(name).cloned()
    }

    pub fn sites(&self, tenant: Option<&str>) -> Vec<Arc<Site>> {
        let sites = self.sites.read();
        match tenant {
            Some(tenant) => sites
                .get(tenant)
                .into_iter()
                .flat_map(BTreeMap::values)
                .cloned()
                .collect(),
            None => sites.values().flat_map(BTreeMap::values).cloned().collect(),
        }
    }

    /// Fires when any site has started, stopped or changed.
    pub fn site_changes(&self) -> watch::Receiver<()> {
        self.sites_changed.subscribe()
    }

    /// Reads what has changed in the store. Tokens follow at once, and deployments in the
    /// background.
    pub(crate) async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let _alone = self.catching_up.lock().await;
        let stamp = self.registry.read().stamp;
        let records = self.store().records_since(stamp).await?;
        if records.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = {
            let mut registry = self.registry.write();
            records
                .into_iter()
                .flat_map(|record| registry.apply(record))
                .collect()
        };
        self.follow(&keys)
    }

    fn follow(self: &Arc<Self>, keys: &[RecordKey]) -> Result<()> {
        for RecordKey { tenant, .. } in keys.iter().filter(|key| key.kind == Tenant::KIND) {
            self.follow_quotas(tenant);
            if self.ceiling(tenant).is_err() {
                self.deleted.note(tenant);
            }
        }
        for key in keys.iter().filter(|key| key.kind == Token::KIND) {
            self.follow_token(key);
        }
        for key in keys.iter().filter(|key| key.kind == Installed::KIND) {
            let parse = |name: &str| {
                name.parse::<Name>()
                    .map_err(|cause| Error::Host(cause.to_string()))
            };
            self.revisit(parse(&key.tenant)?, parse(&key.name)?);
        }
        for site in self.sites_touched_by(keys.iter().filter(|key| key.kind != Installed::KIND)) {
            self.revisit(site.tenant.clone(), site.name.clone());
        }
        Ok(())
    }

    pub(crate) fn sites_touched_by<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a RecordKey>,
    ) -> Vec<Arc<Site>> {
        let touched = |key: &RecordKey| match &*key.kind {
            Rules::KIND => self.sites(None),
            Tenant::KIND => self.sites(Some(&key.tenant)),
            Installed::KIND | Sealed::KIND | Pin::KIND => self
                .site(&key.tenant, key.name.split('/').next().unwrap_or_default())
                .into_iter()
                .collect(),
            _ => Vec::new(),
        };
        keys.into_iter().flat_map(touched).collect()
    }
}
