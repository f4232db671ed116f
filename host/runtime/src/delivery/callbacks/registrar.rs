//! Making, renewing and ending the webhook subscriptions of a deployment's clients.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use vivarium_policy::{CallbackNet, Denial, Grant, Limit, LimitReached};
use vivarium_protocol::{Digest, json, object};
use vivarium_quota::RateLimit;
use vivarium_store::{Millis, NewCallback, Resume, Resumed, random_id};

use super::{
    CallbackContext, Credential, SigningKey,
    format::control,
    signature::SignedPoster,
    status::{CallbackFailure, CallbackStatus, Category},
    subscription::{Subscription, SubscriptionKey},
};

const HOUR: Duration = Duration::from_secs(3600);
const DEFAULT_LIFETIME: Duration = HOUR.saturating_mul(24);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);
/// This is less than the time after which the store lets a subscriber lapse.
const LONGEST_LIFETIME: Duration = HOUR.saturating_mul(7 * 24);
/// An OAuth user whom the provider has locked out gets events for no longer than this.
const LONGEST_FOR_PROVIDER: Duration = HOUR;
/// How long a secret that has been replaced goes on signing beside the new one.
const ROTATION_GRACE: Millis = 5 * 60 * 1000;

/// A request to subscribe, or to renew.
pub(crate) struct Application {
    pub key: SubscriptionKey,
    pub secret: String,
    pub signing_key: SigningKey,
    /// The lifetime that the client suggests, if it does.
    pub lifetime: Option<Duration>,
    pub start: Resume,
    pub blob_base: String,
    pub is_prefixed: bool,
}

pub(crate) struct Subscribed {
    pub id: String,
    pub expires: Millis,
    pub place: Resumed,
    /// How its deliveries have gone, if it existed already.
    pub status: Option<CallbackStatus>,
}

pub(crate) enum SubscribeError {
    /// The host does not know who the client is.
    Anonymous,
    Denied(Denial),
    /// The receiver did not confirm that it wants the events.
    Unverified(Category),
    TooFast(LimitReached),
    /// The host's key is missing or does not fit.
    Unsealed,
    Store(vivarium_store::Error),
}

impl From<vivarium_store::Error> for SubscribeError {
    fn from(error: vivarium_store::Error) -> Self {
        Self::Store(error)
    }
}

pub(super) struct Registrar {
    shared: Arc<CallbackContext>,
    /// Bounds the challenges, which go to addresses that have yet to agree to them.
    challenges: RateLimit,
}

impl Registrar {
    pub fn new(shared: &Arc<CallbackContext>) -> Self {
        Self {
            shared: shared.clone(),
            challenges: RateLimit::per_minute(&shared.context.limits, Limit::OutboundRate),
        }
    }

    pub async fn subscribe(
        &self,
        net: &CallbackNet,
        asked: Application,
    ) -> Result<Subscribed, SubscribeError> {
        let (shared, key) = (&self.shared, &asked.key);
        let scope = &shared.context.scope;
        let credential = shared.credential(&key.identity);
        let (Some(credential), Some(host)) = (credential, shared.host.get()) else {
            return Err(SubscribeError::Anonymous);
        };
        let checked = shared.reach(net).check(key.url.destination());
        checked.map_err(SubscribeError::Denied)?;

        let id = key.id(&shared.tenant, &shared.name);
        let subscriber = Subscription::subscriber(&key.identity, &id);
        let stored = scope.callbacks().await?;
        let same_receiver =
            |other: Subscription| other.key.identity == key.identity && other.key.url == key.url;
        if !stored
            .iter()
            .filter_map(Subscription::of)
            .any(same_receiver)
        {
            self.verify(net, &id, &asked).await?;
        }

        let now = scope.now();
        let stored = stored.into_iter().find(|it| it.id == subscriber);
        let earlier = stored.as_ref().and_then(Subscription::of);
        let created = earlier.as_ref().map_or(now, |earlier| earlier.created);
        let (sealed_secret, earlier_secret) = match earlier {
            // The stored text stays as it is, so that a renewal disturbs no delivery.
            Some(it) if it.signing_key(shared).await.as_ref() == Some(&asked.signing_key) => {
                (it.sealed_secret, it.earlier_secret)
            }
            earlier => {
                let caller = shared.caller(&key.identity);
                let sealed = host.custodian.seal(&caller, &id, &asked.secret).await;
                let replaced = earlier.map(|it| (it.sealed_secret, now + ROTATION_GRACE));
                (sealed.ok_or(SubscribeError::Unsealed)?, replaced)
            }
        };
        let expires = now + lifetime(asked.lifetime, credential);
        let subscription = Subscription {
            id,
            key: asked.key,
            created,
            credential,
            sealed_secret,
            earlier_secret,
            blob_base: asked.blob_base,
            is_prefixed: asked.is_prefixed,
        };
        let callback = NewCallback {
            id: subscriber,
            grant: json::to_string(&Grant::Plain),
            settings: json::to_string(&subscription),
            expires: Some(expires),
            start: Some(asked.start),
        };
        let (place, is_new) = scope.put_callback(callback).await?;
        let mut subscribed = Subscribed {
            id: subscription.id,
            expires,
            place,
            status: None,
        };
        if is_new {
            self.audit("events.subscribe", &subscription.key);
        } else if let Some(stored) = stored {
            let status = CallbackStatus::of(&stored);
            subscribed.place.has_gap = stored.expired > status.told_expired;
            subscribed.status = Some(status);
        }
        Ok(subscribed)
    }

    /// Gives false if there was no such subscription.
    pub async fn unsubscribe(&self, key: &SubscriptionKey) -> Result<bool, SubscribeError> {
        let (shared, scope) = (&self.shared, &self.shared.context.scope);
        if shared.credential(&key.identity).is_none() {
            return Err(SubscribeError::Anonymous);
        }
        let id = key.id(&shared.tenant, &shared.name);
        let subscriber = Subscription::subscriber(&key.identity, &id);
        if scope.callback(&subscriber).await?.is_none() {
            return Ok(false);
        }
        scope.remove_callback(&subscriber).await?;
        self.audit("events.unsubscribe", key);
        Ok(true)
    }

    /// Has the receiver repeat a challenge, which shows that it expects the events.
    async fn verify(
        &self,
        net: &CallbackNet,
        id: &str,
        asked: &Application,
    ) -> Result<(), SubscribeError> {
        #[derive(Deserialize)]
        struct Echo {
            challenge: String,
        }
        self.challenges.charge().map_err(SubscribeError::TooFast)?;
        let (context, url) = (&self.shared.context, &asked.key.url);
        let poster = self.shared.client_poster(url, net);
        let mut poster = SignedPoster::new(poster, asked.signing_key.clone(), None);
        let challenge = random_id();
        let post = control(id, "verification", object! { "challenge": challenge });
        let answer = match poster.post(post, context.scope.now()).await {
            Ok(answer) => answer,
            Err(error) => {
                let CallbackFailure { category, message } = CallbackFailure::of_error(&error);
                context.warn(format_args!("A client cannot subscribe: {message}"));
                return Err(SubscribeError::Unverified(category));
            }
        };
        // Comparing digests takes a time that says nothing of the challenge.
        let is_echo =
            |echo: Echo| Digest::of(echo.challenge.as_bytes()) == Digest::of(challenge.as_bytes());
        if answer.status.is_success() && serde_json::from_slice(&answer.body).is_ok_and(is_echo) {
            return Ok(());
        }
        context.warn(format_args!(
            "A client cannot subscribe: {} answered {} without repeating the challenge",
            url.destination(),
            answer.status.as_u16()
        ));
        Err(SubscribeError::Unverified(Category::ChallengeFailed))
    }

    fn audit(&self, action: &str, key: &SubscriptionKey) {
        let journal = self.shared.context.sandbox.journal();
        let destination = key.url.destination().to_string();
        journal.audit(&key.identity, action, &key.kind, &destination, None);
    }
}

fn lifetime(asked: Option<Duration>, credential: Credential) -> Millis {
    let longest = match credential {
        Credential::Provider => LONGEST_FOR_PROVIDER,
        Credential::Token(_) | Credential::Process => LONGEST_LIFETIME,
    };
    let asked = asked.unwrap_or(DEFAULT_LIFETIME);
    asked.clamp(SHORTEST_LIFETIME, longest).as_millis() as Millis
}
