//! Deliveries from outside. Any host answers one, so its commit is fenced by the grants and needs no lease.

use std::sync::Arc;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use hmac::{Hmac, Mac as _};
use sha2::Sha256;
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Encoding, Handler, HandlerKind, Signature};
use vivarium_sandbox::{ErrorKind, Failure, HttpRequest, HttpResponse, Pace, exports};

use super::Duty;
use crate::{
    Deployment,
    dispatch::{CallError, Order},
};

/// One of a plugin's webhooks, whether or not anybody wants it now.
pub struct Webhook {
    deployment: Arc<Deployment>,
    handler: Handler,
    signature: Option<Signature>,
}

/// Why a delivery committed nothing. Each message is fit for its sender.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    /// The plugin says that the delivery is malformed.
    #[error("{0}")]
    Invalid(String),
    /// The same delivery may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("The plugin failed; the host's log says why")]
    Failed,
}

/// Follows a body, to tell whether it has the signature that its sender claims.
pub struct Verifier {
    mac: Hmac<Sha256>,
    claimed: Vec<u8>,
}

impl Verifier {
    pub fn update(&mut self, bytes: &[u8]) {
        self.mac.update(bytes);
    }

    /// Compares in constant time.
    pub fn matches(self) -> bool {
        self.mac.verify_slice(&self.claimed).is_ok()
    }
}

impl Deployment {
    pub fn webhook(self: &Arc<Self>, name: &str) -> Option<Webhook> {
        let release = self.release();
        let handler = release.surface.handler(HandlerKind::Webhook, name)?.clone();
        Some(Webhook {
            deployment: self.clone(),
            handler,
            signature: release.offer.manifest().signature(name).cloned(),
        })
    }
}

impl Webhook {
    /// What every delivery must carry. Without one, the transport must authenticate the sender itself.
    pub fn signature(&self) -> Option<&Signature> {
        self.signature.as_ref()
    }

    /// None if no body can match this value of the signature's header, or the host was not given the secret.
    pub fn verifier(&self, header: &[u8]) -> Option<Verifier> {
        let Signature { secret, prefix, encoding, .. } = self.signature.as_ref()?;
        let secrets = self.deployment.enclosure.secrets();
        let key = secrets.expose(secret).filter(|key| !key.is_empty())?;
        let encoded = header.strip_prefix(prefix.as_bytes())?;
        let claimed = match encoding {
            Encoding::Hex => hex::decode(encoded).ok()?,
            Encoding::Base64 => BASE64_STANDARD.decode(encoded).ok()?,
        };
        Some(Verifier { mac: Hmac::new_from_slice(key.as_bytes()).ok()?, claimed })
    }

    /// Runs the handler for an authenticated delivery. Nothing commits unless `check` accepts the response.
    /// The call runs to its end even if the sender leaves.
    pub async fn deliver(
        self,
        request: HttpRequest,
        check: fn(&HttpResponse) -> Result<(), String>,
    ) -> Result<HttpResponse, WebhookError> {
        let delivering = async move { self.call(request, check).await.map_err(|error| self.explain(error)) };
        tokio::spawn(delivering).await.unwrap_or(Err(WebhookError::Failed))
    }

    async fn call(
        &self,
        request: HttpRequest,
        check: fn(&HttpResponse) -> Result<(), String>,
    ) -> Result<HttpResponse, CallError> {
        let Self { deployment, handler, .. } = self;
        deployment.catch_up().await.map_err(CallError::Failed)?;
        let (background, never) = (&deployment.background, CancellationToken::new());
        let mut order = Order::new(&background.authority, handler.feature_set.as_ref(), &never);
        order.duty =
            Some(Duty { background, lease: None, job: None, webhook: Some(&handler.name), pace: Pace::default() });
        let entry = exports::Webhook { name: handler.name.clone(), request };
        let check = |response: &_| check(response).map_err(|cause| Failure::new(ErrorKind::Other, cause));
        deployment.call_checked(&order, &Arc::new(entry), check).await
    }

    fn explain(&self, error: CallError) -> WebhookError {
        let name = &self.handler.name;
        if let CallError::Denied(_) = error {
            self.deployment.warn(format_args!("Refused a delivery to the webhook `{name}`: {error}"));
            return WebhookError::Unavailable("No agent wants this webhook now".into());
        }
        self.deployment.warn(format_args!("The webhook `{name}` failed: {error}"));
        let text = self.deployment.enclosure.secrets().redact(&error.to_string()).into_owned();
        match error {
            CallError::Failed(Failure { kind: ErrorKind::Invalid, .. }) => WebhookError::Invalid(text),
            CallError::Overloaded(_)
            | CallError::Stopped(_)
            | CallError::Fenced
            | CallError::Failed(Failure {
                kind: ErrorKind::Limit | ErrorKind::Conflict | ErrorKind::Unavailable,
                ..
            }) => WebhookError::Unavailable(text),
            _ => WebhookError::Failed,
        }
    }
}
