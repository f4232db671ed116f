//! One plugin under one policy: everything that is derived from the two.

use std::sync::Arc;

use serde_json::Value;
use vivarium_package::Plugin;
use vivarium_policy::{Grant, Offer, Offering, Permit, Surface};
use vivarium_protocol::mcpl::Capability;
use vivarium_sandbox::{CompileError, Program};

use crate::{
    StoredFile,
    catalog::Catalog,
    loader::Loader,
    programs::{Programs, Stock},
};

pub(crate) struct Release {
    pub digest: vivarium_protocol::Digest,
    pub kind: vivarium_package::Kind,
    pub offer: Arc<Offer>,
    pub surface: Arc<Surface>,
    catalog: parking_lot::RwLock<Arc<Catalog>>,
    /// Of the stored offering that a dynamic plugin's catalog was made from.
    pub offering_edition: tokio::sync::Mutex<Option<Vec<u8>>>,
    /// MCP's `Implementation`.
    pub server_info: Arc<Value>,
    /// The MCPL manifest.
    pub advertisement: Arc<Value>,
    /// What every plain MCP session holds.
    pub plain: Arc<Permit>,
    pub nothing: Arc<Permit>,
    loader: Arc<Loader>,
}

impl Release {
    pub async fn start(
        programs: &Arc<Programs>,
        journal: &Arc<crate::Journal>,
        (plugin, file): (Arc<Plugin>, Option<StoredFile>),
        offer: Offer,
    ) -> Arc<Self> {
        let Plugin { digest, kind, .. } = *plugin;
        let loader = Loader::start(programs, journal, (plugin, file), offer.limits()).await;
        let offer = offer.with_shared_manifest(|manifest| loader.stock.manifests.share(manifest));
        // Nothing is listed before it has been checked against the pins.
        Self::new((digest, kind), loader, offer.into(), &Offering::default())
    }

    /// The same plugin and program, with another offer and catalog.
    pub fn under(&self, offer: Arc<Offer>, offering: &Offering) -> Arc<Self> {
        Self::new(
            (self.digest, self.kind),
            self.loader.clone(),
            offer,
            offering,
        )
    }

    fn new(
        (digest, kind): (vivarium_protocol::Digest, vivarium_package::Kind),
        loader: Arc<Loader>,
        offer: Arc<Offer>,
        offering: &Offering,
    ) -> Arc<Self> {
        let (stock, manifest) = (&loader.stock, offer.declared());
        Arc::new(Self {
            digest,
            kind,
            catalog: stock.catalog(offering).into(),
            offering_edition: Default::default(),
            server_info: stock
                .descriptions
                .share(serde_json::json!({"name": manifest.name, "version": manifest.version})),
            surface: stock.surface.clone(),
            advertisement: stock.descriptions.share(offer.advertisement()),
            plain: Arc::new(Permit::new(&offer, &Grant::Plain)),
            nothing: Arc::new(Permit::new(&offer, &Grant::NOTHING)),
            offer,
            loader,
        })
    }

    pub fn stock(&self) -> &Stock {
        &self.loader.stock
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub fn set_catalog(&self, offering: &Offering) {
        let catalog = self.stock().catalog(offering);
        *self.catalog.write() = catalog;
    }

    /// Resolves once the plugin is compiled, or the latest attempt has failed.
    pub async fn loaded(&self) -> Result<(), Arc<CompileError>> {
        self.loader.loaded().await
    }

    pub fn load_failure(&self) -> Option<Arc<CompileError>> {
        self.loader.failure()
    }

    pub async fn unloadable(&self) -> Arc<CompileError> {
        self.loader.lasting_failure().await
    }

    pub async fn program(&self) -> Result<Arc<Program>, Arc<CompileError>> {
        self.loader.program().await
    }

    /// Whether subscribers matter to it: it has events for them, or work that runs on their behalf.
    pub fn is_live(&self) -> bool {
        self.offer.capabilities().has(Capability::PushEvents) || !self.surface.handlers.is_empty()
    }
}
