//! Asking the provider what an opaque token stands for (RFC 7662).

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::{sync::Semaphore, time::timeout};
use vivarium_protocol::{Digest, Printable};

use super::{Rejected, provider::answer};

/// An answer stands for this long, which is how late the host hears that a token was revoked.
const FRESH: Duration = Duration::from_secs(30);
/// A token that was active this lately does not wait behind those of strangers.
const REMEMBERED: Duration = Duration::from_secs(3600);
const MAX_ANSWERS: usize = 10_000;
/// Anyone can send a token, so only this many questions of each kind are open at once.
const MAX_OPEN: usize = 8;
const PATIENCE: Duration = Duration::from_secs(5);

/// The claims of an active token, or none for any other.
type Answer = Option<Arc<Value>>;

pub(super) struct Introspection {
    answers: Mutex<HashMap<Digest, (Instant, Answer)>>,
    open_for_users: Semaphore,
    open_for_strangers: Semaphore,
}

impl Introspection {
    pub fn new() -> Self {
        Self {
            answers: Mutex::default(),
            open_for_users: Semaphore::new(MAX_OPEN),
            open_for_strangers: Semaphore::new(MAX_OPEN),
        }
    }

    /// The claims of an active access token. `request` goes to the provider's endpoint, and has the
    /// host's credentials.
    pub async fn claims(
        &self,
        token: &str,
        request: RequestBuilder,
    ) -> Result<Arc<Value>, Rejected> {
        let key = Digest::of(token.as_bytes());
        let known = self.answers.lock().get(&key).cloned();
        let answer = match known {
            Some((at, answer)) if at.elapsed() < FRESH => answer,
            _ => {
                let open = match known {
                    Some((_, Some(_))) => &self.open_for_users,
                    _ => &self.open_for_strangers,
                };
                let turn = timeout(PATIENCE, open.acquire()).await;
                let _turn = turn.map_err(|_| Rejected::Unreachable)?;
                let answer = ask(token, request).await?;
                self.keep(key, answer.clone());
                answer
            }
        };
        answer.ok_or(Rejected::Invalid("the provider says that it is not active"))
    }

    /// Strangers' tokens make way first, so that they cannot push out those of users.
    fn keep(&self, key: Digest, answer: Answer) {
        let mut answers = self.answers.lock();
        if answers.len() >= MAX_ANSWERS {
            answers.retain(|_, (at, answer)| answer.is_some() && at.elapsed() < REMEMBERED);
        }
        if answers.len() < MAX_ANSWERS || answers.contains_key(&key) {
            answers.insert(key, (Instant::now(), answer));
        }
    }
}

async fn ask(token: &str, request: RequestBuilder) -> Result<Answer, Rejected> {
    let form = [("token", token), ("token_type_hint", "access_token")];
    let cause = match answer(request.form(&form)).await {
        Ok((StatusCode::OK, claims)) if claims["active"].is_boolean() => {
            let kind = claims["token_type"].as_str();
            let is_bearer = kind.is_none_or(|kind| {
                kind.eq_ignore_ascii_case("bearer") || kind.eq_ignore_ascii_case("access_token")
            });
            return Ok((claims["active"] == true && is_bearer).then(|| claims.into()));
        }
        Ok((status, _)) => format!("it answered {status}"),
        Err(cause) => cause,
    };
    let cause = Printable::line(&cause);
    tracing::warn!("Cannot ask the OAuth provider about a token: {cause}");
    Err(Rejected::Unreachable)
}
