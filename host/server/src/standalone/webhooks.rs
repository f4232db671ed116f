//! The addresses and tokens of a standalone plugin's webhooks.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use vivarium_policy::Name;
use vivarium_runtime::{Deployment, WebhookTokens};

use crate::Address;

#[derive(serde::Serialize)]
pub struct WebhookUrl {
    pub url: String,
    /// A webhook has no token if it takes a signature, or if the host asks for no token.
    pub token: Option<String>,
}

/// Gives these webhooks new tokens. Call it before the host listens, so that an old token opens
/// nothing more.
pub async fn rotate_webhook_tokens(deployment: &Deployment, names: &[Name]) -> Result<()> {
    let offer = deployment.offer();
    let manifest = offer.declared();
    for name in names {
        ensure!(
            manifest.webhook_names().contains(name) && manifest.signature(name).is_none(),
            "--rotate-webhook {name}: the plugin has no unsigned webhook of that name"
        );
        WebhookTokens::of(deployment).rotate(name).await?;
    }
    Ok(())
}

/// The address of each webhook, by its name. It makes the tokens that are missing.
pub async fn webhook_urls(
    deployment: &Deployment,
    address: &Address,
) -> Result<BTreeMap<Name, WebhookUrl>> {
    let offer = deployment.offer();
    let tokens = WebhookTokens::of(deployment);
    let mut urls = BTreeMap::new();
    for name in offer.declared().webhook_names() {
        let mut token = None;
        if address.token.is_some() && offer.declared().signature(name).is_none() {
            token = Some(
                tokens
                    .get(name)
                    .await
                    .context("cannot keep a webhook's token")?,
            );
        }
        let url = format!("{}/hook/{name}", address.http);
        urls.insert(name.clone(), WebhookUrl { url, token });
    }
    Ok(urls)
}
