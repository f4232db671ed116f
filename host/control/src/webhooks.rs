//! Tokens that open one unsigned webhook and nothing else. The store holds only their hashes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_protocol::Digest;
use vivarium_runtime::{Deployment, WebhookTokens};
use vivarium_store::Millis;

use crate::{
    Control, Error, Isolate, Principal, Result, Right, change::Change, registry::Kind, views::time,
};

const MAX_CALLER_BYTES: usize = 300;

/// Its record's name is `DEPLOYMENT/WEBHOOK/CALLER`, with no caller for the deployment's own.
#[derive(Serialize, Deserialize)]
struct WebhookToken {
    hash: Digest,
    created: Millis,
}

impl Kind for WebhookToken {
    const KIND: &str = "webhook-token";
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookView {
    pub name: String,
    /// Its address on the host's origin, without a token.
    pub path: String,
    /// Its deliveries need a signature, and so it takes no token.
    pub signed: bool,
    /// When its token was made. None if it has no token.
    pub token_created: Option<String>,
    /// Shown once, when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl WebhookView {
    /// Where its sender delivers, with its token if that has just been made.
    pub fn path_with_token(&self) -> String {
        let Some(token) = &self.token else {
            return self.path.clone();
        };
        let separator = if self.path.contains('?') { '&' } else { '?' };
        format!("{}{separator}token={token}", self.path)
    }
}

/// A deployment's webhooks, or under `isolate = "caller"` those of one caller.
#[derive(Clone, Copy)]
pub struct WebhookOwner<'a> {
    pub tenant: &'a str,
    pub deployment: &'a str,
    pub caller: Option<&'a str>,
}

impl WebhookOwner<'_> {
    /// A caller looks after its own webhooks, and `otherwise` is the right that anyone else needs.
    fn require(&self, who: &Principal, otherwise: Right) -> Result<()> {
        let right = if self.caller == Some(who.identity.as_str()) {
            Right::Call
        } else {
            otherwise
        };
        who.require(right, Some(self.tenant), Some(self.deployment))?;
        let is_name = |caller: &str| {
            (1..=MAX_CALLER_BYTES).contains(&caller.len()) && !caller.contains(char::is_control)
        };
        if !self.caller.is_none_or(is_name) {
            return Err(Error::Invalid(format!(
                "a caller's name has 1 to {MAX_CALLER_BYTES} bytes of printable text"
            )));
        }
        Ok(())
    }

    fn record(&self, webhook: &str) -> String {
        format!(
            "{}/{webhook}/{}",
            self.deployment,
            self.caller.unwrap_or_default()
        )
    }

    fn view(&self, name: &str, signed: bool, token: Option<WebhookToken>) -> WebhookView {
        let mut path = format!("/t/{}/{}/hook/{name}", self.tenant, self.deployment);
        if let Some(caller) = self.caller {
            path += "?caller=";
            path.extend(url::form_urlencoded::byte_serialize(caller.as_bytes()));
        }
        let token_created = token.map(|token| time(token.created));
        WebhookView {
            name: name.into(),
            path,
            signed,
            token_created,
            token: None,
        }
    }
}

impl Control {
    /// The webhooks of the plugin that runs. There are none while the deployment is stopped.
    pub fn webhooks(&self, who: &Principal, owner: WebhookOwner<'_>) -> Result<Vec<WebhookView>> {
        owner.require(who, Right::View)?;
        let Some(running) = self.require_site(owner.tenant, owner.deployment)?.running() else {
            return Ok(Vec::new());
        };
        let (offer, registry) = (running.offer(), self.registry.read());
        let manifest = offer.declared();
        let mut views = Vec::new();
        for name in manifest.webhook_names() {
            let token = registry.get(owner.tenant, &owner.record(name))?;
            views.push(owner.view(name, manifest.signature(name).is_some(), token));
        }
        Ok(views)
    }

    /// Gives an unsigned webhook a new token, in place of any that it had.
    pub async fn rotate_webhook_token(
        self: &Arc<Self>,
        who: &Principal,
        owner: WebhookOwner<'_>,
        name: &str,
    ) -> Result<WebhookView> {
        owner.require(who, Right::Manage)?;
        let webhook = self
            .webhooks(who, owner)?
            .into_iter()
            .find(|webhook| webhook.name == name);
        if webhook
            .ok_or_else(|| Error::NotFound(format!("webhook `{name:.64}`")))?
            .signed
        {
            return Err(Error::Invalid(format!(
                "the webhook `{name}` takes a signature, and no token"
            )));
        }
        let is_isolated =
            self.require_site(owner.tenant, owner.deployment)?.isolate() == Isolate::Caller;
        if is_isolated != owner.caller.is_some() {
            return Err(Error::invalid(
                "name a caller for a webhook's token under isolate = \"caller\", and only there",
            ));
        }
        self.change(who, |change| {
            change.require_deployment(owner.tenant, owner.deployment)?;
            let text = WebhookTokens::fresh();
            let token = WebhookToken {
                hash: Digest::of(text.as_bytes()),
                created: change.now,
            };
            change.set(owner.tenant, &owner.record(name), &token)?;
            change.audit(
                owner.tenant,
                owner.deployment,
                "webhook.rotate",
                name,
                owner.caller.unwrap_or_default(),
            );
            Ok(WebhookView {
                token: Some(text),
                ..owner.view(name, false, Some(token))
            })
        })
        .await
    }

    pub async fn revoke_webhook_token(
        self: &Arc<Self>,
        who: &Principal,
        owner: WebhookOwner<'_>,
        name: &str,
    ) -> Result<()> {
        owner.require(who, Right::Manage)?;
        self.change(who, |change| {
            let (record, missing) = (owner.record(name), || {
                Error::NotFound(format!("token for `{name:.64}`"))
            });
            // A slash in the name would reach the record of a caller whose own name has one.
            change
                .get::<WebhookToken>(owner.tenant, &record)?
                .filter(|_| !name.contains('/'))
                .ok_or_else(missing)?;
            change.delete(WebhookToken::key(owner.tenant, &record));
            change.audit(
                owner.tenant,
                owner.deployment,
                "webhook.revoke",
                name,
                owner.caller.unwrap_or_default(),
            );
            Ok(())
        })
        .await
    }

    /// Whether this is the token of that webhook.
    pub async fn opens_webhook(
        &self,
        deployment: &Deployment,
        name: &str,
        token: &str,
    ) -> Result<bool> {
        if !token.starts_with(WebhookTokens::PREFIX) {
            return Ok(false);
        }
        if !self.is_managed() {
            return Ok(WebhookTokens::of(deployment).accepts(name, token).await?);
        }
        let owner = WebhookOwner {
            tenant: &deployment.tenant,
            deployment: &deployment.name,
            caller: Some(&*deployment.caller),
        };
        let is_known = || -> Result<bool> {
            let stored = self
                .registry
                .read()
                .get::<WebhookToken>(owner.tenant, &owner.record(name))?;
            Ok(stored.is_some_and(|stored| stored.hash == Digest::of(token.as_bytes())))
        };
        if is_known()? {
            return Ok(true);
        }
        // Another host may have made it a moment ago.
        self.hear_latest().await;
        is_known()
    }
}

impl Change<'_> {
    /// Deletes the tokens of one deployment or of all, and of one caller or of all.
    pub(crate) fn delete_webhook_tokens(
        &mut self,
        tenant: &str,
        deployment: Option<&str>,
        caller: Option<&str>,
    ) {
        let prefix = deployment
            .map(|name| format!("{name}/"))
            .unwrap_or_default();
        for record in self.names::<WebhookToken>(tenant, &prefix) {
            if caller.is_none() || record.splitn(3, '/').nth(2) == caller {
                self.delete(WebhookToken::key(tenant, &record));
            }
        }
    }
}
