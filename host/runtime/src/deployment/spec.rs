//! What to deploy, and why that can fail.

use std::{path::PathBuf, sync::Arc};

use vivarium_egress::Secrets;
use vivarium_package::Plugin;
use vivarium_policy::{Invocation, Limit, Name, Offer};
use vivarium_sandbox::CompileError;
use vivarium_store::{Millis, Quotas};

use super::StoredFile;
use crate::CallbackSpec;

/// A plugin to install.
pub struct Spec {
    pub tenant: Name,
    pub name: Name,
    /// The name of the deployment's state within the tenant.
    pub state_key: String,
    /// The caller whose state the deployment keeps apart, or empty for the deployment's own state.
    pub caller: String,
    /// The path from which the plugin was read.
    pub source: PathBuf,
    pub plugin: Arc<Plugin>,
    /// The plugin's file in the store. With one, its program may be unloaded while it is idle.
    pub file: Option<StoredFile>,
    /// Whether someone has approved this very file, so that nothing in it is withheld.
    pub is_vouched: bool,
    /// Whether the deployment is pinned to another machine, which does its background work.
    pub is_elsewhere: bool,
    /// Whether background work runs here before any subscriber has come, with the policy standing
    /// in for a grant. A host that exists for one command or one client does only what that grants.
    pub works_unattended: bool,
    /// When an admin put this plugin and policy in place, if a record says.
    pub deployed_at: Option<Millis>,
    pub offer: Offer,
    /// How the operator gave the policy, for the commands that denials suggest.
    pub invocation: Option<Invocation>,
    pub secrets: Secrets,
    pub callbacks: CallbackSpec,
}

impl Spec {
    pub(crate) fn quotas(&self) -> Quotas {
        let limits = self.offer.limits();
        Quotas {
            store_bytes: limits.get(Limit::StoreBytes),
            outbox_events: limits.get(Limit::OutboxEvents),
            outbox_bytes: limits.get(Limit::OutboxBytes),
            blob_bytes: limits.get(Limit::BlobBytes),
            jobs: limits.get(Limit::Timers),
        }
    }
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
