//! Tokens that open one unsigned webhook and nothing else. The store holds only their hashes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_protocol::Digest;
use vivarium_runtime::{Deployment, WebhookTokens};
use vivarium_store::Millis;

use super::principal::check_caller_name;
use crate::{
    Error, Isolate, Principal, Result, Right, Sites,
    format::show_time,
    records::{Change, RecordKind, Records, Writer},
};

/// A token's record, whose name is `DEPLOYMENT/WEBHOOK/CALLER`. The deployment's own has no caller.
#[derive(Serialize, Deserialize)]
struct WebhookToken {
    hash: Digest,
    created: Millis,
}

impl RecordKind for WebhookToken {
    const KIND: &str = "webhook-token";
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookView {
    pub name: String,
    /// The webhook's address on the host's origin, without a token.
    pub path: String,
    /// Whether its deliveries need a signature, so that it takes no token.
    pub signed: bool,
    /// When the webhook's token was made, if it has one.
    pub token_created: Option<String>,
    /// The token's text, which is shown only when it is made.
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
        if let Some(caller) = self.caller {
            check_caller_name(caller)?;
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
        let token_created = token.map(|token| show_time(token.created));
        WebhookView {
            name: name.into(),
            path,
            signed,
            token_created,
            token: None,
        }
    }
}

pub struct Webhooks {
    records: Arc<Records>,
    writer: Arc<Writer>,
    sites: Arc<Sites>,
}

impl Webhooks {
    pub(crate) fn new(records: &Arc<Records>, writer: &Arc<Writer>, sites: &Arc<Sites>) -> Self {
        Self {
            records: records.clone(),
            writer: writer.clone(),
            sites: sites.clone(),
        }
    }

    /// The webhooks of the plugin that runs. There are none while the deployment is stopped.
    pub fn list(&self, who: &Principal, owner: WebhookOwner<'_>) -> Result<Vec<WebhookView>> {
        owner.require(who, Right::View)?;
        let site = self.sites.require(owner.tenant, owner.deployment)?;
        let Some(running) = site.running() else {
            return Ok(Vec::new());
        };
        let offer = running.offer();
        let manifest = offer.declared();
        let records = self.records.read();
        let mut views = Vec::new();
        for name in manifest.webhook_names() {
            let token = records.get(owner.tenant, &owner.record(name))?;
            views.push(owner.view(name, manifest.signature(name).is_some(), token));
        }
        Ok(views)
    }

    /// Gives an unsigned webhook a new token, in place of any that it had.
    pub async fn rotate_token(
        &self,
        who: &Principal,
        owner: WebhookOwner<'_>,
        name: &str,
    ) -> Result<WebhookView> {
        owner.require(who, Right::Manage)?;
        let WebhookOwner {
            tenant,
            deployment,
            caller,
        } = owner;
        let webhook = self
            .list(who, owner)?
            .into_iter()
            .find(|webhook| webhook.name == name);
        let webhook = webhook.ok_or_else(|| Error::NotFound(format!("webhook `{name:.64}`")))?;
        if webhook.signed {
            return Err(Error::Invalid(format!(
                "the webhook `{name}` takes a signature, and no token"
            )));
        }
        let is_isolated = self.sites.require(tenant, deployment)?.isolate() == Isolate::Caller;
        if is_isolated != caller.is_some() {
            return Err(Error::invalid(
                "name a caller for a webhook's token under isolate = \"caller\", and only there",
            ));
        }
        let rotating = self.writer.change(who, |change| {
            change.require_deployment(tenant, deployment)?;
            let text = WebhookTokens::fresh();
            let token = WebhookToken {
                hash: Digest::of(text.as_bytes()),
                created: change.now,
            };
            change.set(tenant, &owner.record(name), &token)?;
            change.audit(
                tenant,
                deployment,
                "webhook.rotate",
                name,
                caller.unwrap_or_default(),
            );
            Ok(WebhookView {
                token: Some(text),
                ..owner.view(name, false, Some(token))
            })
        });
        rotating.await
    }

    pub async fn revoke_token(
        &self,
        who: &Principal,
        owner: WebhookOwner<'_>,
        name: &str,
    ) -> Result<()> {
        owner.require(who, Right::Manage)?;
        let WebhookOwner {
            tenant,
            deployment,
            caller,
        } = owner;
        let record = owner.record(name);
        let revoking = self.writer.change(who, |change| {
            // A slash in the name would reach the record of a caller whose own name has one.
            if name.contains('/') || change.get::<WebhookToken>(tenant, &record)?.is_none() {
                return Err(Error::NotFound(format!("token for `{name:.64}`")));
            }
            change.delete(WebhookToken::key(tenant, &record));
            change.audit(
                tenant,
                deployment,
                "webhook.revoke",
                name,
                caller.unwrap_or_default(),
            );
            Ok(())
        });
        revoking.await
    }

    /// Whether this is the token of that webhook.
    pub async fn accepts(&self, deployment: &Deployment, name: &str, token: &str) -> Result<bool> {
        if !token.starts_with(WebhookTokens::PREFIX) {
            return Ok(false);
        }
        if !self.records.is_managed() {
            return Ok(WebhookTokens::of(deployment).accepts(name, token).await?);
        }
        let owner = WebhookOwner {
            tenant: &deployment.tenant,
            deployment: &deployment.name,
            caller: Some(&*deployment.caller),
        };
        if self.is_stored(owner, name, token)? {
            return Ok(true);
        }
        // Another host may have made the token a moment ago.
        self.records.wait_for_latest().await;
        self.is_stored(owner, name, token)
    }

    fn is_stored(&self, owner: WebhookOwner<'_>, name: &str, token: &str) -> Result<bool> {
        let stored = self
            .records
            .read()
            .get::<WebhookToken>(owner.tenant, &owner.record(name))?;
        Ok(stored.is_some_and(|stored| stored.hash == Digest::of(token.as_bytes())))
    }
}

/// Deletes the webhook tokens of one deployment or of all, and of one caller or of all.
pub(crate) fn delete_all(
    change: &mut Change,
    tenant: &str,
    deployment: Option<&str>,
    caller: Option<&str>,
) {
    let prefix = deployment
        .map(|name| format!("{name}/"))
        .unwrap_or_default();
    for record in change.names::<WebhookToken>(tenant, &prefix) {
        if caller.is_none() || record.splitn(3, '/').nth(2) == caller {
            change.delete(WebhookToken::key(tenant, &record));
        }
    }
}
