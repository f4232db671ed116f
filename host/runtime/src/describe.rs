//! Asking a freshly built component what it handles.

use std::{path::Path, sync::Arc};

use vivarium_egress::Secrets;
use vivarium_policy::{Grant, Manifest, Offer, OfferError, Permit, Policy, Surface};
use vivarium_protocol::Digest;
use vivarium_sandbox::{
    Call, CallId, CompileError, DeploymentContext, Fault, Instance, Sandbox, exports::Describe,
};
use vivarium_store::{Quotas, Store};

use crate::deployment::catalog::Catalog;

#[derive(Debug, thiserror::Error)]
pub enum DescribeError {
    #[error(transparent)]
    Store(#[from] vivarium_store::Error),
    #[error(transparent)]
    Offer(#[from] OfferError),
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error("the plugin could not describe itself: {0}")]
    Call(#[from] Fault),
    #[error("in the tool `{0}`, {1}")]
    Schema(String, String),
}

/// Runs `describe` with no permissions, using `scratch` for whatever that needs on disk.
pub async fn describe(
    component: &[u8],
    manifest: &Manifest,
    scratch: &Path,
    sandbox: &Sandbox,
) -> Result<Surface, DescribeError> {
    let bare = Manifest {
        settings: Default::default(),
        needs: Default::default(),
        features: Default::default(),
        ..manifest.clone()
    };
    let offer = Arc::new(Offer::new(bare, Policy::default())?);
    let permit = Arc::new(Permit::new(&offer, &Grant::NOTHING));
    let journal = crate::Journal::new("", &manifest.name, Arc::default());
    let wasm = vivarium_package::code_of(component);
    let (code_digest, digest) = Digest::of_start_and_whole(wasm, &component[wasm.len()..]);
    let program = sandbox
        .load(
            &journal,
            vivarium_sandbox::Code {
                attachment: vivarium_package::attachment_of(component),
                wasm,
                digest: code_digest,
            },
            digest,
            Arc::default(),
            (offer.limits(), &vivarium_quota::Account::alone()),
        )
        .await?;
    let sandbox = Arc::new(DeploymentContext::new(
        journal,
        String::new(),
        offer.limits().clone(),
        Secrets::default(),
    ));
    let instance =
        Instance::new(&Arc::new(program), &sandbox, permit.environment()).map_err(Fault::from)?;

    let store = Store::open(&scratch.join("data"))?;
    let nothing = Quotas {
        store_bytes: 0,
        outbox_events: 0,
        outbox_bytes: 0,
        blob_bytes: 0,
        jobs: 0,
    };
    let call = Call::new(
        CallId::fresh(),
        permit,
        &store.scope("build", &manifest.name, nothing).await?,
    );
    let described = instance
        .run(call, Arc::new(Describe), std::future::pending())
        .await
        .outcome;
    store.close().await;

    let surface = described?;
    for tool in Catalog::new(&surface.offering).tools.all() {
        for schema in [&tool.detail.input].into_iter().chain(&tool.detail.output) {
            schema
                .compile()
                .map_err(|error| DescribeError::Schema(tool.name.to_string(), error.to_string()))?;
        }
    }
    Ok(surface)
}
