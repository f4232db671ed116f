//! One plugin under one policy: everything that is derived from the two.

use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::{Value, json};
use vivarium_package::{Plugin, RemoteAddress};
use vivarium_policy::{
    ApprovalFilter, Approved, Grant, Offer, Offering, Permit, Risk, Surface, Term,
};
use vivarium_protocol::{Digest, mcpl::Capability};
use vivarium_sandbox::{CompileError, Journal, Program};

use super::{Programs, StoredFile, catalog::Catalog, loader::Loader};
use crate::backend::Profile;

pub(crate) struct Release {
    pub digest: Digest,
    pub profile: Profile,
    pub offer: Arc<Offer>,
    pub surface: Arc<Surface>,
    /// MCP's `Implementation`, which names the plugin to an agent.
    pub server_info: Arc<Value>,
    /// The MCPL manifest.
    pub advertisement: Arc<Value>,
    /// The permit of every plain MCP session.
    pub plain: Arc<Permit>,
    /// The permit of a session that has no grant.
    pub nothing: Arc<Permit>,
    /// The edition of the stored offering from which a dynamic plugin's catalog was made.
    pub(super) offering_edition: tokio::sync::Mutex<Option<Vec<u8>>>,
    catalog: RwLock<Arc<Catalog>>,
    loader: Arc<Loader>,
}

impl Release {
    /// Begins to load a plugin. The release lists nothing, since nothing of it has been checked
    /// against what is approved.
    pub async fn start(
        programs: &Arc<Programs>,
        journal: &Arc<Journal>,
        plugin: Arc<Plugin>,
        file: Option<StoredFile>,
        offer: Offer,
    ) -> Arc<Self> {
        let profile = Profile::of(&plugin);
        let loader = Loader::start(programs, journal, plugin, file, offer.limits()).await;
        let offer = offer.with_shared_manifest(|manifest| loader.shared.manifests.share(manifest));
        Self::new(profile, loader, offer.into(), &Offering::default())
    }

    /// The same plugin and program, with another offer and catalog.
    pub fn under(&self, offer: Arc<Offer>, offering: &Offering) -> Arc<Self> {
        Self::new(self.profile, self.loader.clone(), offer, offering)
    }

    /// The same plugin with only what is approved, and the terms that this leaves out.
    pub fn within(&self, approved: &Approved) -> (Arc<Self>, Vec<Term>) {
        let mut filter = ApprovalFilter::new(approved, self.offer.policy());
        let offer = self.offer.filtered(&mut filter);
        let release = self.under(offer, &filter.offering(&self.surface.offering));
        (release, filter.withheld)
    }

    fn new(
        profile: Profile,
        loader: Arc<Loader>,
        offer: Arc<Offer>,
        offering: &Offering,
    ) -> Arc<Self> {
        let (shared, manifest) = (&loader.shared, offer.declared());
        let server_info = json!({"name": manifest.name, "version": manifest.version});
        Arc::new(Self {
            digest: shared.digest,
            profile,
            surface: shared.surface.clone(),
            server_info: shared.descriptions.share(server_info),
            advertisement: shared.descriptions.share(offer.advertisement()),
            plain: Arc::new(Permit::new(&offer, &Grant::Plain)),
            nothing: Arc::new(Permit::new(&offer, &Grant::NOTHING)),
            offering_edition: Default::default(),
            catalog: shared.catalog(offering).into(),
            offer,
            loader,
        })
    }

    /// See [`Plugin::has_offering`].
    pub fn file_has_offering(&self) -> bool {
        self.loader.shared.has_offering
    }

    pub fn remote(&self) -> Option<&RemoteAddress> {
        self.loader.shared.remote.as_ref()
    }

    /// Whether the operator lets the plugin change what it offers without approval.
    pub fn may_change(&self) -> bool {
        self.offer.policy().risks.contains(&Risk::Changes)
    }

    /// Gives a copy that the other deployments of the plugin can share.
    pub fn share_approved(&self, approved: Approved) -> Arc<Approved> {
        self.loader.shared.approvals.share(approved)
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    pub(super) fn set_catalog(&self, offering: &Offering) {
        let catalog = self.loader.shared.catalog(offering);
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
        let has = |capability| self.offer.capabilities().has(capability);
        has(Capability::PushEvents)
            || has(Capability::ChannelsRegister)
            || !self.surface.handlers.is_empty()
    }
}
