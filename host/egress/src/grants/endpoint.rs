//! Asking a provider for an access token.

use std::{net::IpAddr, time::Duration};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt as _, Limited};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;
use url::{Position, form_urlencoded};
use vivarium_policy::{Denial, Destination, Permit};
use vivarium_protocol::{FROM_PLUGIN, Printable};
use vivarium_store::random_id;

use super::{
    AccessToken,
    document::{ClientAuth, GrantDocument, GrantKind},
    jwt::SigningKey,
};
use crate::{
    Dialer, Error,
    dial::{Reach, Traffic},
    full_body,
    http_connection::{Head, HttpConnection},
    outbound::USER_AGENT,
};

pub(super) const REQUEST_TIME: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 64 << 10;
const USUAL_LIFETIME: Duration = Duration::from_secs(3600);
const LONGEST_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// A token is replaced this long before it expires, or halfway through a short life.
const MARGIN: Duration = Duration::from_secs(60);
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// A provider's address that the policy allows. The plugin's manifest has no say, since the plugin
/// never reaches it.
pub(super) struct TokenEndpoint {
    destination: Destination,
    permit: Permit,
}

pub(super) struct Issued {
    pub access: AccessToken,
    pub refresh_token: Option<String>,
}

impl Reach for TokenEndpoint {
    /// The destination was checked as the endpoint was made.
    fn require_destination(&self, _: &Destination) -> Result<(), Denial> {
        Ok(())
    }

    fn require_address(&self, destination: &Destination, address: IpAddr) -> Result<(), Denial> {
        self.permit.require_address(destination, address)
    }
}

impl TokenEndpoint {
    pub fn of(document: &GrantDocument, secret: &str, permit: &Permit) -> Result<Self, Error> {
        let destination = Destination::of(&document.token_url).map_err(|cause| {
            Error::InvalidSecret(format!("The token_url of the secret {secret}: {cause}"))
        })?;
        permit.require_token_endpoint(secret, &destination)?;
        Ok(Self {
            destination,
            permit: permit.clone(),
        })
    }

    /// The error is fit for an agent to read.
    pub async fn ask(&self, document: &GrantDocument) -> Result<Issued, String> {
        let (authorization, form) = request_for(document)?;
        let posted = timeout(REQUEST_TIME, self.post(document, authorization, form)).await;
        let (status, answer) =
            posted.map_err(|_| format!("{} did not answer", self.destination))??;
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty());
        let token = text("access_token").or(text("token"));
        let Some(token) = token.filter(|_| status.is_success()) else {
            let words = ["error", "error_description", "message"].map(text);
            let mut words = Vec::from_iter(words.into_iter().flatten()).join(": ");
            for part in document.private_parts() {
                words = words.replace(part, "…");
            }
            let words = format!("{words:.300}");
            let (destination, words) = (&self.destination, Printable::line(&words));
            return Err(format!("{destination} answered {status}. {words}"));
        };
        let lifetime = lifetime_in(&answer).unwrap_or(USUAL_LIFETIME);
        let lifetime = lifetime.min(LONGEST_LIFETIME);
        Ok(Issued {
            access: AccessToken {
                text: token.into(),
                good_for: lifetime - MARGIN.min(lifetime / 2),
            },
            refresh_token: text("refresh_token").map(Into::into),
        })
    }

    async fn post(
        &self,
        document: &GrantDocument,
        authorization: Option<String>,
        form: String,
    ) -> Result<(StatusCode, Value), String> {
        let url = &document.token_url;
        let mut headers = HeaderMap::new();
        let length = form.len().to_string();
        for (name, value) in [
            (
                header::HOST,
                Some(&url[Position::BeforeHost..Position::AfterPort]),
            ),
            (header::USER_AGENT, Some(USER_AGENT)),
            (header::ACCEPT, Some("application/json")),
            (
                header::CONTENT_TYPE,
                Some("application/x-www-form-urlencoded"),
            ),
            (header::CONTENT_LENGTH, Some(&*length)),
            (header::AUTHORIZATION, authorization.as_deref()),
        ] {
            if let Some(value) = value {
                headers.insert(name, value.try_into().map_err(said)?);
            }
        }
        headers.insert(FROM_PLUGIN, HeaderValue::from_static("1"));
        let head = Head {
            destination: self.destination.clone(),
            method: Method::POST,
            target: url[Position::BeforePath..Position::AfterQuery]
                .try_into()
                .map_err(said)?,
            headers,
        };
        let dialer = Dialer::default();
        let dialling = dialer.connect(self, &self.destination, Traffic::Http1, None);
        let starting = HttpConnection::start(dialling.await.map_err(said)?);
        let mut connection = starting.await.map_err(said)?;
        let response = connection.send(&head, full_body(form.into())).await;
        let (answer, body) = response
            .map_err(|failure| said(failure.error))?
            .into_parts();
        let reading = Limited::new(body, MAX_ANSWER_BYTES).collect();
        let body = connection.alongside(reading, || true).await.map_err(said)?;
        connection.close();
        let body = serde_json::from_slice(&body.to_bytes());
        Ok((answer.status, body.unwrap_or_default()))
    }
}

fn said(cause: impl ToString) -> String {
    cause.to_string()
}

/// Some providers write `expires_in` as a string, and GitHub gives a time instead.
fn lifetime_in(answer: &Value) -> Option<Duration> {
    let seconds = match (&answer["expires_in"], answer["expires_at"].as_str()) {
        (Value::Number(seconds), _) => seconds.as_f64()?,
        (Value::String(seconds), _) => seconds.parse().ok()?,
        (_, time) => Timestamp::now()
            .duration_until(time?.parse().ok()?)
            .as_secs_f64(),
    };
    let lifetime = Duration::try_from_secs_f64(seconds).ok();
    lifetime.filter(|it| *it >= Duration::from_secs(1))
}

/// The header `Authorization` and the form of a request for a token.
fn request_for(document: &GrantDocument) -> Result<(Option<String>, String), &'static str> {
    let (issuer, client) = (document.issuer.as_deref(), document.client_id.as_deref());
    let (scope, url) = (document.scope.as_deref(), document.token_url.as_str());
    let audience = document.audience.as_deref();
    let sign = |mut claims: Value| {
        // The provider's clock may be behind, and GitHub allows ten minutes in all.
        let now = Timestamp::now().as_second();
        claims["iat"] = (now - 60).into();
        claims["exp"] = (now + 300).into();
        let key = SigningKey::from_pem(document.private_key.as_deref().unwrap_or_default())?;
        key.sign(document.key_id.as_deref(), claims)
    };
    let mut form = form_urlencoded::Serializer::new(String::new());
    let mut add = |name, value: Option<&str>| {
        form.extend_pairs(value.map(|value| (name, value)));
    };
    match document.grant {
        GrantKind::GithubApp => {
            let bearer = format!("Bearer {}", sign(json!({"iss": issuer}))?);
            return Ok((Some(bearer), String::new()));
        }
        GrantKind::JwtBearer => {
            let (subject, audience) = (&document.subject, audience.unwrap_or(url));
            let claims = json!({"iss": issuer, "sub": subject, "aud": audience, "scope": scope});
            add("grant_type", Some(JWT_BEARER));
            add("assertion", Some(&sign(claims)?));
        }
        GrantKind::ClientCredentials => {
            add("grant_type", Some("client_credentials"));
            add("scope", scope);
            add(
                "audience",
                audience.filter(|_| document.private_key.is_none()),
            );
        }
        GrantKind::RefreshToken => {
            add("grant_type", Some("refresh_token"));
            add("refresh_token", document.refresh_token.as_deref());
            add("scope", scope);
        }
    }
    add("resource", document.resource.as_deref());

    let mut authorization = None;
    match (client, document.client_secret.as_deref()) {
        (Some(id), Some(secret)) if document.client_auth == ClientAuth::Basic => {
            // Each is form-encoded before Basic encodes them (RFC 6749 §2.3.1).
            let pair = [id, secret]
                .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
            authorization = Some(format!("Basic {}", STANDARD.encode(pair.join(":"))));
        }
        (Some(id), None)
            if document.private_key.is_some() && document.grant != GrantKind::JwtBearer =>
        {
            let audience = audience.unwrap_or(url);
            let claims = json!({"iss": id, "sub": id, "aud": audience, "jti": random_id()});
            add("client_id", client);
            add("client_assertion_type", Some(JWT_ASSERTION));
            add("client_assertion", Some(&sign(claims)?));
        }
        (id, secret) => {
            add("client_id", id);
            add("client_secret", secret);
        }
    }
    Ok((authorization, form.finish()))
}
