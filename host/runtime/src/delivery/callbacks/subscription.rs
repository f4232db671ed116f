//! A client's webhook subscription, as the store keeps it.

use serde::{Deserialize, Serialize};
use vivarium_policy::CallbackUrl;
use vivarium_protocol::{Digest, json};
use vivarium_store::{Callback, Event, Millis, SubscriberId};

use super::{CallbackContext, Credential, SigningKey};
use crate::{TagFilter, delivery::occurrence::kind_of};

/// All that tells one subscription from another.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SubscriptionKey {
    /// The identity of the client that subscribed.
    pub identity: String,
    /// The name of its subscriber, whose own events the subscription gets.
    pub subscriber: String,
    pub url: CallbackUrl,
    pub kind: String,
    pub tags: TagFilter,
}

impl SubscriptionKey {
    pub(super) fn wants(&self, event: &Event) -> bool {
        let is_own = |to: &SubscriberId| to.identity == self.identity && to.name == self.subscriber;
        kind_of(event) == self.kind
            && event.to.as_ref().is_none_or(is_own)
            && self.tags.passes(event)
    }

    /// The id by which a receiver finds the secret. It differs between deployments, since one
    /// receiver may serve several.
    pub(super) fn id(&self, tenant: &str, deployment: &str) -> String {
        let digest = Digest::of(json::to_string(&(tenant, deployment, self)).as_bytes());
        format!("sub_{:.32}", digest.to_hex())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Subscription {
    pub id: String,
    pub key: SubscriptionKey,
    /// Tells it from an earlier subscription of the same id, whose place in the outbox was another.
    pub created: Millis,
    pub credential: Credential,
    pub sealed_secret: String,
    /// The sealed secret that the last renewal replaced, and until when that signs too.
    pub earlier_secret: Option<(String, Millis)>,
    pub blob_base: String,
    /// Whether it was made at a tenant's endpoint, and so has that endpoint's names.
    pub is_prefixed: bool,
}

impl Subscription {
    /// Gives None for the operator's delivery.
    pub fn of(callback: &Callback) -> Option<Self> {
        serde_json::from_str(&callback.settings).ok()
    }

    /// Under its client's identity, a subscription goes when that identity is dismissed.
    pub fn subscriber(identity: &str, id: &str) -> SubscriberId {
        SubscriberId {
            identity: identity.into(),
            name: format!("webhook:{id}"),
        }
    }

    pub async fn signing_key(&self, shared: &CallbackContext) -> Option<SigningKey> {
        self.open(shared, &self.sealed_secret).await
    }

    pub async fn earlier_key(&self, shared: &CallbackContext) -> Option<(SigningKey, Millis)> {
        let (sealed, until) = self.earlier_secret.as_ref()?;
        Some((self.open(shared, sealed).await?, *until))
    }

    async fn open(&self, shared: &CallbackContext, sealed: &str) -> Option<SigningKey> {
        let (host, caller) = (shared.host.get()?, shared.caller(&self.key.identity));
        let secret = host.custodian.open(&caller, &self.id, sealed).await?;
        secret.parse().ok()
    }
}
