//! A grant as the value of a secret: a JSON object with the member `grant`, or one of Google's
//! files of credentials.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;
use vivarium_protocol::Digest;

use super::jwt::SigningKey;

const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const GITHUB_API: &str = "https://api.github.com";
/// Every grant has one of these texts.
const MARKS: [&str; 4] = [
    r#""token_url""#,
    r#""github_app""#,
    r#""service_account""#,
    r#""authorized_user""#,
];

/// Why a grant cannot be used. It quotes no value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("its grant is invalid: {0}")]
pub struct InvalidGrant(String);

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum GrantKind {
    ClientCredentials,
    RefreshToken,
    JwtBearer,
    GithubApp,
}

/// How a client with a secret shows it (RFC 6749 §2.3.1).
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ClientAuth {
    #[default]
    Basic,
    Post,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantDocument {
    pub(super) grant: GrantKind,
    pub(super) token_url: Url,
    pub(super) client_id: Option<String>,
    pub(super) client_secret: Option<String>,
    #[serde(default)]
    pub(super) client_auth: ClientAuth,
    pub(super) refresh_token: Option<String>,
    pub(super) private_key: Option<String>,
    pub(super) key_id: Option<String>,
    pub(super) issuer: Option<String>,
    pub(super) subject: Option<String>,
    pub(super) audience: Option<String>,
    pub(super) scope: Option<String>,
    pub(super) resource: Option<String>,
}

impl GrantDocument {
    /// Gives None for a value that is an ordinary secret.
    pub fn parse(value: &str) -> Option<Result<Self, InvalidGrant>> {
        let mut given = match serde_json::from_str(value) {
            Ok(Value::Object(given)) => given,
            // A grant with a slip in its JSON must not be sent as if it were a token.
            Err(cause) if MARKS.iter().any(|mark| value.contains(mark)) => {
                return Some(Err(InvalidGrant(format!("it is not JSON: {cause}"))));
            }
            _ => return None,
        };
        let text = |name: &str| given.get(name).and_then(Value::as_str);
        let document = match (text("grant"), text("type")) {
            (Some("github_app"), _) => of_github_app(&mut given),
            (Some("client_credentials" | "refresh_token" | "jwt_bearer"), _) => Ok(given.into()),
            // A misspelt grant must not be sent as if it were a token.
            (Some(_), _) if given.contains_key("token_url") => Ok(given.into()),
            (_, Some("service_account")) if given.contains_key("private_key") => Ok(json!({
                "grant": "jwt_bearer",
                "token_url": text("token_uri").unwrap_or(GOOGLE_TOKEN_URL),
                "issuer": text("client_email"),
                "subject": text("subject"),
                "scope": text("scope").unwrap_or(GOOGLE_SCOPE),
                "private_key": text("private_key"),
                "key_id": text("private_key_id"),
            })),
            (_, Some("authorized_user")) => Ok(json!({
                "grant": "refresh_token",
                "token_url": text("token_uri").unwrap_or(GOOGLE_TOKEN_URL),
                "client_id": text("client_id"),
                "client_secret": text("client_secret"),
                "client_auth": "post",
                "refresh_token": text("refresh_token"),
            })),
            _ => return None,
        };
        Some(document.and_then(Self::checked).map_err(InvalidGrant))
    }

    fn checked(document: Value) -> Result<Self, String> {
        // serde would quote a value of the wrong type.
        let mut members = document.as_object().into_iter().flatten();
        if let Some((name, _)) = members.find(|(_, it)| !it.is_string() && !it.is_null()) {
            return Err(format!("`{name:.64}` must be a string"));
        }
        if let Some(url) = document["token_url"].as_str() {
            Url::parse(url).map_err(|cause| format!("`token_url` is no URL: {cause}"))?;
        }
        let document = Self::deserialize(document).map_err(|cause| cause.to_string())?;
        let needed: &[_] = match document.grant {
            GrantKind::ClientCredentials if document.private_key.is_some() => {
                &[("client_id", &document.client_id)]
            }
            GrantKind::ClientCredentials => &[
                ("client_id", &document.client_id),
                ("client_secret", &document.client_secret),
            ],
            GrantKind::RefreshToken => &[("refresh_token", &document.refresh_token)],
            GrantKind::JwtBearer | GrantKind::GithubApp => &[
                ("issuer", &document.issuer),
                ("private_key", &document.private_key),
            ],
        };
        if let Some((name, _)) = needed.iter().find(|(_, member)| member.is_none()) {
            return Err(format!("`{name}` is missing"));
        }
        if document.grant != GrantKind::RefreshToken && document.refresh_token.is_some() {
            return Err("only the grant `refresh_token` has a `refresh_token`".into());
        }
        if let Some(pem) = &document.private_key {
            SigningKey::from_pem(pem)?;
        }
        Ok(document)
    }

    /// A key counts line by line, as it may be written with other line ends.
    pub(super) fn private_parts(&self) -> impl Iterator<Item = &str> {
        let key = self.private_key.iter().flat_map(|pem| pem.lines());
        let key = key.filter(|line| line.len() >= 32 && !line.starts_with('-'));
        let others = [&self.client_secret, &self.refresh_token];
        key.chain(others.into_iter().flatten().map(String::as_str))
    }

    /// Names the chain of refresh tokens that begins with this one, for a purpose. It shows nothing
    /// of the token, and needs all of it.
    pub(super) fn derive(&self, purpose: &str) -> Digest {
        let parts = json!([purpose, self.token_url, self.client_id, self.refresh_token]);
        Digest::of(parts.to_string().as_bytes())
    }
}

/// GitHub shows both ids as numbers.
fn of_github_app(given: &mut Map<String, Value>) -> Result<Value, String> {
    let mut id = |name: &str| match given.remove(name) {
        Some(Value::Number(number)) => Ok(number.to_string()),
        Some(Value::String(text))
            if text.chars().all(|c| c.is_ascii_alphanumeric() || c == '.') =>
        {
            Ok(text)
        }
        _ => Err(format!("`{name}` is missing, or is no id")),
    };
    let (app, installation) = (id("app_id")?, id("installation_id")?);
    let api = given.remove("api_url");
    let api = api.as_ref().and_then(Value::as_str).unwrap_or(GITHUB_API);
    let api = api.trim_end_matches('/');
    let url = format!("{api}/app/installations/{installation}/access_tokens");
    given.extend([
        ("issuer".into(), app.into()),
        ("token_url".into(), url.into()),
    ]);
    Ok(std::mem::take(given).into())
}
