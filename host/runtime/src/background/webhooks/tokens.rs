//! The tokens of unsigned webhooks, on a host that serves one deployment. Like the deployment's own
//! token, each is kept in the store, so that it can be printed at every start.

use vivarium_policy::Name;
use vivarium_protocol::Digest;
use vivarium_store::{Result, Scope, random_id};

use crate::Deployment;

/// One deployment's webhook tokens.
pub struct WebhookTokens {
    scope: Scope,
}

impl WebhookTokens {
    /// Starts the text of every webhook's token, on any kind of host.
    pub const PREFIX: &str = "viv_hook_";

    pub fn of(deployment: &Deployment) -> Self {
        Self {
            scope: deployment.context.scope.clone(),
        }
    }

    /// The text for a new token.
    pub fn fresh() -> String {
        format!("{}{}{}", Self::PREFIX, random_id(), random_id())
    }

    /// The webhook's token, which is made if it has none.
    pub async fn get(&self, webhook: &Name) -> Result<String> {
        let kept = self
            .scope
            .keep(&key(webhook), Self::fresh().as_bytes())
            .await?;
        Ok(String::from_utf8_lossy(&kept).into_owned())
    }

    /// Replaces the token, at once and for every host on the store.
    pub async fn rotate(&self, webhook: &Name) -> Result<()> {
        let old = self.scope.kept(&key(webhook)).await?;
        // If the swap is refused, another host has just replaced the old token.
        self.scope
            .swap_kept(&key(webhook), old, Self::fresh().into())
            .await?;
        Ok(())
    }

    /// Compares digests, so that the time taken says nothing of the token.
    pub async fn accepts(&self, webhook: &str, token: &str) -> Result<bool> {
        let kept = self.scope.kept(&key(webhook)).await?;
        Ok(kept.is_some_and(|kept| Digest::of(&kept) == Digest::of(token.as_bytes())))
    }
}

fn key(webhook: &str) -> String {
    format!("webhook-token/{webhook}")
}
