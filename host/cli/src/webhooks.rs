//! The addresses of a plugin's webhooks, as `run` and `dev` print them.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use vivarium_policy::Name;
use vivarium_runtime::{Deployment, WebhookTokens};

use crate::host::Address;

#[derive(clap::Args)]
pub struct WebhookFlags {
    /// Give an unsigned webhook a new token. The old one stops working, on every host that shares
    /// the data
    #[arg(long, value_name = "NAME", conflicts_with_all = ["stdio", "no_auth"])]
    rotate_webhook: Vec<Name>,
}

/// By name.
#[derive(serde::Serialize)]
pub struct Webhooks(BTreeMap<Name, Webhook>);

#[derive(serde::Serialize)]
struct Webhook {
    url: String,
    /// None for one that takes a signature, and on a host that asks for no token.
    token: Option<String>,
}

impl WebhookFlags {
    /// Call it before the host listens, so that an old token opens nothing more.
    pub async fn rotate(&self, deployment: &Deployment) -> Result<()> {
        let offer = deployment.offer();
        let manifest = offer.declared();
        for name in &self.rotate_webhook {
            ensure!(
                manifest.webhook_names().contains(name) && manifest.signature(name).is_none(),
                "--rotate-webhook {name}: the plugin has no unsigned webhook of that name"
            );
            WebhookTokens::of(deployment).rotate(name).await?;
        }
        Ok(())
    }
}

impl Webhooks {
    /// Makes the tokens that are missing.
    pub async fn of(deployment: &Deployment, address: &Address) -> Result<Self> {
        let (offer, tokens, mut webhooks) = (
            deployment.offer(),
            WebhookTokens::of(deployment),
            BTreeMap::new(),
        );
        for name in offer.declared().webhook_names() {
            let mut webhook = Webhook {
                url: format!("{}/hook/{name}", address.http),
                token: None,
            };
            if address.token.is_some() && offer.declared().signature(name).is_none() {
                webhook.token = Some(
                    tokens
                        .get(name)
                        .await
                        .context("cannot keep a webhook's token")?,
                );
            }
            webhooks.insert(name.clone(), webhook);
        }
        Ok(Self(webhooks))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A line for each, to follow the banner's addresses.
    pub fn lines(&self) -> String {
        let line = |Webhook { url, token }: &Webhook| match token {
            Some(token) => format!("  Webhook    {url}?token={token}\n"),
            None => format!("  Webhook    {url}\n"),
        };
        self.0.values().map(line).collect()
    }
}
