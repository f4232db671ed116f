//! The provider's metadata and keys, and checking a token against them.

use std::{
    error::Error as _,
    sync::Arc,
    time::{Duration, Instant},
};

use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation, errors::ErrorKind, jwk::Jwk};
use parking_lot::RwLock;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use url::{Url, form_urlencoded};
use vivarium_protocol::Printable;

use super::{Bearer, OAuth, introspection::Introspection, settings::secure_url};
use crate::{Error, Result, identity::tokens};

/// Keys this old are fetched again in the background, so that one which the provider has withdrawn
/// stops working.
const FRESH: Duration = Duration::from_secs(300);
/// Keys this old are not used, even if the provider cannot be reached.
const STALE: Duration = Duration::from_secs(3600);
/// The least time between two fetches, since anyone can send a token that names an unknown key.
const PAUSE: Duration = Duration::from_secs(5);
const REQUEST_TIME: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_TOKEN_BYTES: usize = 16 << 10;

pub struct Provider {
    pub settings: OAuth,
    pub(super) withdrawn: CancellationToken,
    client: Client,
    introspection: Introspection,
    published: RwLock<Option<Arc<Published>>>,
    /// When the last fetch ended. The lock is held during a fetch.
    fetched: Arc<Mutex<Option<Instant>>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Rejected {
    /// The token is unsound, for a reason that fits in a quoted header value.
    Invalid(&'static str),
    /// There are no keys to check it with.
    Unreachable,
}

pub(super) struct Published {
    pub metadata: Metadata,
    keys: Vec<(Option<String>, DecodingKey)>,
    at: Instant,
}

/// What a provider says of itself (RFC 8414 §2).
#[derive(Deserialize)]
pub(super) struct Metadata {
    issuer: String,
    /// A provider that issues only opaque tokens may have no keys.
    jwks_uri: Option<String>,
    #[serde(default)]
    introspection_endpoint: String,
    #[serde(default)]
    pub authorization_endpoint: String,
    #[serde(default)]
    pub token_endpoint: String,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
}

impl Published {
    fn keys_for(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        let named = self
            .keys
            .iter()
            .filter(|(id, _)| header.kid.is_none() || *id == header.kid);
        named
            .map(|(_, key)| key)
            .filter(|key| key.family() == header.alg.family())
    }
}

impl Provider {
    /// Asks the provider nothing yet, so that the host starts without it.
    pub(crate) fn new(settings: OAuth) -> Result<Arc<Self>> {
        let issuer = secure_url(&settings.issuer).map_err(Error::Invalid)?;
        let client = vivarium_package::client_for(&issuer).map_err(Error::invalid)?;
        let client = client
            .timeout(REQUEST_TIME)
            .build()
            .map_err(Error::invalid)?;

        Ok(Arc::new(Self {
            settings,
            withdrawn: CancellationToken::new(),
            client,
            introspection: Introspection::new(),
            published: RwLock::default(),
            fetched: Arc::default(),
        }))
    }

    /// Ends the sessions of everyone whom this provider has vouched for.
    pub(crate) fn withdraw(&self) {
        self.withdrawn.cancel();
    }

    /// Resolves once the provider has been withdrawn.
    pub(crate) fn ended(&self) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(self.withdrawn.clone().cancelled_owned())
    }

    /// Checks an access token. `origin` is the host's own, and must not come from the request.
    pub async fn verify(self: &Arc<Self>, token: &str, origin: &str) -> Result<Bearer, Rejected> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Rejected::Invalid("it is too long"));
        }
        let header = jsonwebtoken::decode_header(token).ok();
        // One of the host's own tokens is never shown to the provider.
        if header.is_none() && self.settings.introspect && !token.starts_with(tokens::PREFIX) {
            return self.verify_opaque(token, origin).await;
        }
        let header = header
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac && header.crit.is_none());
        let header = header.ok_or(Rejected::Invalid(
            "it is unknown, or no JWT with a public-key signature",
        ))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_required_spec_claims(&["iss"]);
        // `Bearer` checks the audience, and the expiry with no leeway.
        validation.validate_aud = false;
        validation.validate_exp = false;
        validation.validate_nbf = true;

        let published = self
            .published(|published| published.keys_for(&header).next().is_some())
            .await;
        for key in published.ok_or(Rejected::Unreachable)?.keys_for(&header) {
            match jsonwebtoken::decode(token, key, &validation).map_err(|error| error.into_kind()) {
                Ok(decoded) => return Bearer::new(self, &decoded.claims, origin),
                Err(ErrorKind::InvalidIssuer | ErrorKind::MissingRequiredClaim(_)) => {
                    return Err(Rejected::Invalid("it has another issuer"));
                }
                Err(ErrorKind::ImmatureSignature) => {
                    return Err(Rejected::Invalid("it is not valid yet"));
                }
                Err(_) => {}
            }
        }
        Err(Rejected::Invalid("no key of the provider has signed it"))
    }

    async fn verify_opaque(
        self: &Arc<Self>,
        token: &str,
        origin: &str,
    ) -> Result<Bearer, Rejected> {
        let published = self.published(|_| true).await;
        let published = published.ok_or(Rejected::Unreachable)?;
        let endpoint = secure_url(&published.metadata.introspection_endpoint).map_err(|_| {
            Rejected::Invalid("it is no JWT, and the provider has no introspection")
        })?;
        let claims = self
            .introspection
            .claims(token, self.post(endpoint))
            .await?;
        if claims
            .get("iss")
            .is_some_and(|it| *it != *self.settings.issuer)
        {
            return Err(Rejected::Invalid("it has another issuer"));
        }
        Bearer::new(self, &claims, origin)
    }

    /// A POST that has the host's id and secret, if it has a secret.
    pub(super) fn post(&self, endpoint: Url) -> RequestBuilder {
        let request = self.client.post(endpoint);
        let (Some(id), Some(secret)) = (&self.settings.client_id, &self.settings.client_secret)
        else {
            return request;
        };
        // The id and the secret are form-encoded before Basic encodes them (RFC 6749 §2.3.1).
        let encoded =
            |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        request.basic_auth(encoded(id), Some(encoded(secret)))
    }

    /// The provider's metadata and keys. This waits for a fetch only if what is cached does not
    /// serve.
    pub(super) async fn published(
        self: &Arc<Self>,
        serves: impl Fn(&Published) -> bool,
    ) -> Option<Arc<Published>> {
        let cached = || {
            self.published
                .read()
                .clone()
                .filter(|published| published.at.elapsed() < STALE)
        };
        let usable = cached().filter(|published| serves(published));
        let fetched = match &usable {
            Some(published) if published.at.elapsed() < FRESH => None,
            Some(_) => self.fetched.clone().try_lock_owned().ok(),
            None => Some(self.fetched.clone().lock_owned().await),
        };
        if let Some(mut fetched) =
            fetched.filter(|fetched| fetched.is_none_or(|at| at.elapsed() >= PAUSE))
        {
            let provider = self.clone();
            // The fetch has a task of its own, so that a client which hangs up cannot cancel it.
            let fetching = tokio::spawn(async move {
                match provider.fetch().await {
                    Ok(published) => *provider.published.write() = Some(published.into()),
                    Err(cause) => tracing::warn!(
                        "Cannot get the OAuth provider's keys: {}",
                        Printable::line(&cause)
                    ),
                }
                *fetched = Some(Instant::now());
            });
            if usable.is_none() {
                let _ = fetching.await;
            }
        }
        cached()
    }

    async fn fetch(&self) -> Result<Published, String> {
        let metadata = self.discover().await?;
        let set = match &metadata.jwks_uri {
            Some(uri) => self.get(secure_url(uri)?.as_str()).await?,
            None if self.settings.introspect => Value::Null,
            None => return Err("its metadata has no jwks_uri".into()),
        };
        // A set may hold keys of kinds that we do not know, and keys for encryption.
        let signing = set["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|key| key["use"] != "enc");
        let keys = signing.filter_map(|key| Jwk::deserialize(key).ok());
        let keys = keys
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)));
        Ok(Published {
            keys: keys.collect(),
            metadata,
            at: Instant::now(),
        })
    }

    /// Fetches the metadata from either of its addresses: OpenID Connect appends to the issuer's
    /// path, and RFC 8414 §3.1 inserts before it.
    async fn discover(&self) -> Result<Metadata, String> {
        let issuer = secure_url(&self.settings.issuer)?;
        let origin = issuer.origin().ascii_serialization();
        let path = issuer.path().trim_end_matches('/');
        let document = match self
            .get(&format!("{origin}{path}/.well-known/openid-configuration"))
            .await
        {
            Ok(document) => document,
            Err(first) => (self
                .get(&format!(
                    "{origin}/.well-known/oauth-authorization-server{path}"
                ))
                .await)
                .map_err(|second| format!("{first}; {second}"))?,
        };
        let metadata = Metadata::deserialize(document)
            .map_err(|cause| format!("its metadata is wrong: {cause}"))?;
        if metadata.issuer != self.settings.issuer {
            return Err(format!(
                "it calls itself {:?}; set `issuer` in [oauth] to exactly that",
                metadata.issuer
            ));
        }
        Ok(metadata)
    }

    async fn get(&self, url: &str) -> Result<Value, String> {
        match answer(self.client.get(url)).await {
            Ok((StatusCode::OK, document)) => Ok(document),
            Ok((status, _)) => Err(format!("{url} answered {status}")),
            Err(cause) => Err(format!("{url}: {cause}")),
        }
    }
}

/// Sends a request, and reads its answer. A body that is not JSON is read as null.
pub(super) async fn answer(request: RequestBuilder) -> Result<(StatusCode, Value), String> {
    let cause = |error: reqwest::Error| {
        let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        innermost.map_or(error.to_string(), ToString::to_string)
    };
    let mut response = request.send().await.map_err(cause)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cause)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err("the answer is over 1 MiB".into());
        }
    }
    Ok((
        response.status(),
        serde_json::from_slice(&body).unwrap_or_default(),
    ))
}
