//! Deliveries from outside. Any host answers one, so its commit is fenced by the grants and needs
//! no lease.

mod body_id;
mod refusals;
mod signing;
mod tokens;

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
};

use sha2::{Digest as _, Sha256};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Handler, HandlerKind, Preamble, Signature};
use vivarium_protocol::Digest;
use vivarium_sandbox::{ErrorKind, Failure, HttpRequest, HttpResponse, exports};
use vivarium_store::Millis;

pub(super) use self::refusals::RefusalLog;
pub use self::{refusals::Unverified, signing::Verifier, tokens::WebhookTokens};
use super::{CombinedGrants, CommitTerms};
use crate::{
    WeakMap,
    deployment::{
        Context,
        calls::{CallError, Dispatcher},
    },
};

/// A lock for each delivery that is running here, by its scope and its digest. Its replays wait for
/// it, and so run nothing. Between hosts, the commit decides.
static RUNNING: LazyLock<WeakMap<(i64, Digest), Mutex<()>>> = LazyLock::new(WeakMap::default);

/// One of a plugin's webhooks, whether or not anybody wants it now.
pub struct Webhook {
    context: Arc<Context>,
    dispatcher: Arc<Dispatcher>,
    grants: Arc<CombinedGrants>,
    refusals: Arc<RefusalLog>,
    handler: Handler,
    signature: Option<Signature>,
    has_unique_bodies: bool,
}

/// An authenticated delivery that has yet to run.
pub struct Delivery {
    webhook: Webhook,
    entry: Arc<exports::Webhook>,
    /// The answer that it got before, if it is a replay.
    earlier: Option<HttpResponse>,
    _turn: Option<OwnedMutexGuard<()>>,
}

/// What a delivery's sender is told.
pub struct Delivered {
    pub response: HttpResponse,
    /// Whether the delivery had committed before, so that this is its earlier answer.
    pub is_replay: bool,
}

/// Why a delivery committed nothing. Each message is fit for its sender.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    /// The plugin says that the delivery is malformed, or its signed time is too far off.
    #[error("{0}")]
    Invalid(String),
    /// The same delivery may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("The plugin failed; the host's log says why")]
    Failed,
}

impl Webhook {
    pub(super) fn find(
        context: &Arc<Context>,
        dispatcher: &Arc<Dispatcher>,
        grants: &Arc<CombinedGrants>,
        refusals: &Arc<RefusalLog>,
        name: &str,
    ) -> Option<Self> {
        let release = context.release();
        let handler = release.surface.handler(HandlerKind::Webhook, name)?.clone();
        let declared = release.offer.manifest().webhooks.get(name);
        let declared = declared.cloned().unwrap_or_default();
        Some(Self {
            context: context.clone(),
            dispatcher: dispatcher.clone(),
            grants: grants.clone(),
            refusals: refusals.clone(),
            handler,
            signature: declared.signature,
            has_unique_bodies: declared.unique_bodies,
        })
    }

    /// Begins to check a delivery with these headers. Gives an error if no body can match them, and
    /// None if the webhook has no signature, so that the transport must authenticate the sender.
    pub fn verifier<'h>(
        &self,
        header: impl Fn(&str) -> Option<&'h str>,
    ) -> Option<Result<Verifier, Unverified>> {
        let secrets = self.context.sandbox.secrets();
        Some(Verifier::new(self.signature.as_ref()?, &secrets, header))
    }

    /// The headers with which the true sender would deliver this body, for a plugin's tests. Gives
    /// None if the webhook has no signature.
    pub fn sign(
        &self,
        at: Millis,
        id: &str,
        body: &[u8],
    ) -> Option<Result<Vec<(String, String)>, Unverified>> {
        let secrets = self.context.sandbox.secrets();
        Some(signing::sign(
            self.signature.as_ref()?,
            &secrets,
            at,
            id,
            body,
        ))
    }

    /// Tells the log why a delivery was not let in.
    pub fn log_refusal(&self, why: &Unverified) {
        self.refusals
            .log(&self.context, Some(&self.handler.name), why);
    }

    /// Takes an authenticated request, with what its signature covers, and finds out whether it is
    /// a replay. That takes no instance and no place in the queue.
    pub async fn receive(
        self,
        request: HttpRequest,
        preamble: Preamble,
    ) -> Result<Delivery, WebhookError> {
        let digest = self.digest(&preamble, &request.body);
        let entry = exports::Webhook::new(self.handler.name.clone(), request);
        let Some(digest) = digest else {
            return Ok(Delivery {
                webhook: self,
                entry: entry.into(),
                earlier: None,
                _turn: None,
            });
        };
        let entry = Arc::new(entry.once(digest, preamble.time.map(|time| *time.window().end())));
        let (mut earlier, mut turn) = (self.earlier_answer(&entry).await?, None);
        if earlier.is_none() {
            let making = async { Ok::<_, Infallible>(Arc::default()) };
            let Ok(lock) = RUNNING
                .get_or_make((self.context.scope.id(), digest), making)
                .await;
            turn = Some(lock.lock_owned().await);
            earlier = self.earlier_answer(&entry).await?;
        }
        // The time is checked after the search, so that a receipt which had expired cannot have
        // been missed for a time that has not.
        let now = self.context.scope.now();
        if earlier.is_none()
            && let Some(time) = preamble.time
            && !time.window().contains(&now)
        {
            let why = Unverified::clock(time, now);
            self.log_refusal(&why);
            return Err(WebhookError::Invalid(format!(
                "The delivery is refused, since {why}"
            )));
        }
        Ok(Delivery {
            webhook: self,
            entry,
            earlier,
            _turn: turn,
        })
    }

    /// What a delivery shares with its replays, made only of what is signed. Gives None if it may
    /// rightly come twice.
    fn digest(&self, preamble: &Preamble, body: &[u8]) -> Option<Digest> {
        let hash = Sha256::new().chain_update(self.handler.name.as_bytes());
        let in_body = || body_id::find(body, self.signature.as_ref()?.form.id_member()?);
        let hash = if let Some(id) = preamble.id.as_deref().or_else(in_body) {
            hash.chain_update("\0id\0").chain_update(id)
        } else if self.has_unique_bodies {
            hash.chain_update("\0body\0").chain_update(body)
        } else if preamble.time.is_some() {
            hash.chain_update("\0signed\0")
                .chain_update(&preamble.bytes)
                .chain_update(body)
        } else {
            return None;
        };
        Some(Digest::from(<[u8; 32]>::from(hash.finalize())))
    }

    async fn earlier_answer(
        &self,
        entry: &exports::Webhook,
    ) -> Result<Option<HttpResponse>, WebhookError> {
        entry
            .earlier_answer(&self.context.scope)
            .await
            .map_err(|failure| self.explain(CallError::Failed(failure)))
    }

    async fn call(
        &self,
        entry: &Arc<exports::Webhook>,
        check: fn(&HttpResponse) -> Result<(), String>,
    ) -> Result<Option<HttpResponse>, CallError> {
        self.grants.catch_up().await.map_err(CallError::Failed)?;
        let commit = CommitTerms {
            webhook: Some(&self.handler.name),
            ..CommitTerms::default()
        };
        let (feature_set, never) = (self.handler.feature_set.as_ref(), CancellationToken::new());
        let options = self.grants.call_options(feature_set, &never, commit);
        let check = |response: &Option<HttpResponse>| {
            response
                .as_ref()
                .map_or(Ok(()), check)
                .map_err(|cause| Failure::new(ErrorKind::Other, cause))
        };
        self.dispatcher.call_checked(&options, entry, check).await
    }

    fn explain(&self, error: CallError) -> WebhookError {
        let name = &self.handler.name;
        if let CallError::Denied(_) = error {
            self.context.warn(format_args!(
                "Refused a delivery to the webhook `{name}`: {error}"
            ));
            return WebhookError::Unavailable("No agent wants this webhook now".into());
        }
        self.context
            .warn(format_args!("The webhook `{name}` failed: {error}"));
        let text = self
            .context
            .sandbox
            .secrets()
            .redact(&error.to_string())
            .into_owned();
        match error {
            CallError::Failed(Failure {
                kind: ErrorKind::Invalid,
                ..
            }) => WebhookError::Invalid(text),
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

impl Delivery {
    /// Whether it has committed before, and so will not run.
    pub fn is_replay(&self) -> bool {
        self.earlier.is_some()
    }

    /// Runs the handler, unless it is a replay. Nothing commits unless `check` accepts the
    /// response. The call runs to its end even if the sender leaves.
    pub async fn answer(
        mut self,
        check: fn(&HttpResponse) -> Result<(), String>,
    ) -> Result<Delivered, WebhookError> {
        if let Some(response) = self.earlier.take() {
            return Ok(Delivered {
                response,
                is_replay: true,
            });
        }
        tokio::spawn(self.run(check))
            .await
            .unwrap_or(Err(WebhookError::Failed))
    }

    async fn run(
        self,
        check: fn(&HttpResponse) -> Result<(), String>,
    ) -> Result<Delivered, WebhookError> {
        let error = match self.webhook.call(&self.entry, check).await {
            Ok(Some(response)) => {
                return Ok(Delivered {
                    response,
                    is_replay: false,
                });
            }
            Ok(None) => CallError::Failed(vivarium_store::Error::Conflict.into()),
            Err(error) => error,
        };
        // Another host may have committed it meanwhile.
        match self.entry.earlier_answer(&self.webhook.context.scope).await {
            Ok(Some(response)) => Ok(Delivered {
                response,
                is_replay: true,
            }),
            _ => Err(self.webhook.explain(error)),
        }
    }
}
