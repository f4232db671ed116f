//! The console as the provider's client: the authorization code flow, with PKCE.
//!
//! The browser keeps what is pending, so a stranger's attempts cost no memory, and any host can
//! finish one.

use std::{collections::HashMap, sync::Arc};

use aws_lc_rs::{constant_time::verify_slices_are_equal, digest};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use url::form_urlencoded;
use vivarium_store::random_id;

use super::{
    Provider, Rejected, Scope,
    provider::{Published, answer},
    settings::secure_url,
};
use crate::{Error, Result, Right};

const CALLBACK: &str = "/console/oauth/callback";
/// Browsers drop a cookie of over 4096 bytes, its name included.
const MAX_COOKIE_BYTES: usize = 4000;

pub struct SignIn {
    /// Where to send the browser.
    pub url: String,
    /// What the browser must keep in a cookie: the state, a dot, and the code verifier.
    pub pending: String,
}

impl Provider {
    async fn as_client(self: &Arc<Self>) -> Result<(&str, Arc<Published>)> {
        let id = self
            .settings
            .client_id
            .as_deref()
            .ok_or_else(|| Error::NotFound("single sign-on".into()))?;
        Ok((
            id,
            self.published(|_| true)
                .await
                .ok_or(Rejected::Unreachable)?,
        ))
    }

    /// The parameter that names what a token is for (RFC 8707), unless the provider refuses it.
    fn resource<'a>(&'a self, origin: &'a str) -> Option<(&'static str, &'a str)> {
        let given = self.settings.parameters.get("resource");
        Some(("resource", given.map_or(origin, String::as_str))).filter(|(_, it)| !it.is_empty())
    }

    pub async fn begin_sign_in(self: &Arc<Self>, origin: &str) -> Result<SignIn> {
        let (id, published) = self.as_client().await?;
        let state = random_id();
        let verifier = random_id() + &random_id();
        let settings = &self.settings;
        let mut scopes = vec!["openid".to_owned()];
        if !settings.ignore_scopes {
            scopes.extend(Scope::ALL.map(|scope| settings.scope_name(scope)));
        }
        scopes.extend(settings.extra_scopes.iter().cloned());
        let mut url = endpoint(&published.metadata.authorization_endpoint)?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", id),
            ("redirect_uri", &format!("{origin}{CALLBACK}")),
            ("scope", &scopes.join(" ")),
            ("state", &state),
            (
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD
                    .encode(digest::digest(&digest::SHA256, verifier.as_bytes())),
            ),
            ("code_challenge_method", "S256"),
        ]);
        let others = settings
            .parameters
            .iter()
            .filter(|(name, _)| *name != "resource");
        url.query_pairs_mut()
            .extend_pairs(self.resource(origin))
            .extend_pairs(others);
        Ok(SignIn {
            url: url.into(),
            pending: format!("{state}.{verifier}"),
        })
    }

    /// From the query that the provider sent the browser back with, to an access token that opens
    /// the console.
    pub async fn finish_sign_in(
        self: &Arc<Self>,
        origin: &str,
        query: &str,
        pending: Option<&str>,
    ) -> Result<String> {
        let (id, published) = self.as_client().await?;
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let given = |name: &str| query.get(name).map_or("", |value| &**value);
        let is_ours = |state: &str| {
            verify_slices_are_equal(state.as_bytes(), given("state").as_bytes()).is_ok()
        };
        let pending = pending
            .and_then(|pending| pending.split_once('.'))
            .filter(|(state, _)| is_ours(state));
        let (_, verifier) = pending.ok_or_else(|| {
            Error::invalid("this sign-in was not begun in this browser, or took too long")
        })?;
        // The answer must name its issuer if the provider says that it does so (RFC 9207 §2.4).
        let names_itself = published
            .metadata
            .authorization_response_iss_parameter_supported;
        if (names_itself || query.contains_key("iss")) && given("iss") != self.settings.issuer {
            return Err(Error::invalid("the answer is from another provider"));
        }
        if query.contains_key("error") {
            return Err(refusal(given("error"), given("error_description")));
        }

        let callback = format!("{origin}{CALLBACK}");
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", given("code")),
            ("code_verifier", verifier),
            ("redirect_uri", &callback),
        ];
        form.extend(self.resource(origin));
        // A client names itself in one way only (RFC 6749 §2.3), and Okta insists on that.
        if self.settings.client_secret.is_none() {
            form.push(("client_id", id));
        }
        let request = self.post(endpoint(&published.metadata.token_endpoint)?);
        let request = request.form(&form);
        let (_, body) = answer(request)
            .await
            .map_err(|cause| Error::Host(format!("the OAuth provider: {cause}")))?;
        let member = |name: &str| body[name].as_str().unwrap_or_default();
        let token = body["access_token"]
            .as_str()
            .ok_or_else(|| refusal(member("error"), member("error_description")))?;
        if self
            .verify(token, origin)
            .await?
            .principal(Right::View, (None, None))
            .is_none()
        {
            return Err(Error::Refused(
                "your account has no role on this host; ask its operator for one".into(),
            ));
        }
        if token.len() > MAX_COOKIE_BYTES {
            return Err(Error::Refused(
                "the provider's token is too large for a cookie; give it fewer claims".into(),
            ));
        }
        Ok(token.into())
    }
}

fn endpoint(url: &str) -> Result<url::Url> {
    secure_url(url).map_err(|cause| {
        Error::Host(format!(
            "an endpoint of the OAuth provider is wrong: {cause}"
        ))
    })
}

fn refusal(code: &str, description: &str) -> Error {
    Error::Refused(
        format!("the provider refused the sign-in: {code:.60} {description:.300}")
            .trim_end()
            .into(),
    )
}

impl From<Rejected> for Error {
    fn from(rejected: Rejected) -> Self {
        match rejected {
            Rejected::Invalid(why) => Self::Refused(format!("the token is refused: {why}")),
            Rejected::Unreachable => {
                Self::Unavailable("the OAuth provider cannot be reached; try again".into())
            }
        }
    }
}
