//! The sender that the harness plays. It posts to a private port, so that a delivery meets all that
//! a real one would.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context as _, Result, bail};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use reqwest::{
    Client, Method, Response,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;
use serde_json::{Value, json};
use vivarium_protocol::Digest;
use vivarium_runtime::{Webhook, random_id};
use vivarium_server::{Address, standalone::SingleHost};

/// The members of the request `webhook`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    name: String,
    method: Option<String>,
    query: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<String>,
    body_base64: Option<String>,
    /// Whether the harness adds the signature or the token, as it does by default.
    sign: Option<bool>,
    /// The time to sign, in seconds since 1970.
    timestamp: Option<u32>,
    id: Option<String>,
}

pub struct Sender<'a> {
    host: &'a SingleHost,
    /// The host listens only once a test has sent a delivery.
    link: Option<(Address, Client)>,
    /// The second at which each body was last signed.
    signed: HashMap<Digest, i64>,
}

impl<'a> Sender<'a> {
    pub fn new(host: &'a SingleHost) -> Self {
        Self {
            host,
            link: None,
            signed: HashMap::new(),
        }
    }

    pub async fn send(&mut self, delivery: Delivery) -> Result<Value> {
        let webhook = self.find(&delivery.name)?;
        let body = match (&delivery.body, &delivery.body_base64) {
            (Some(_), Some(_)) => bail!("give `body` or `body_base64`, not both"),
            (None, Some(encoded)) => BASE64_STANDARD
                .decode(encoded)
                .context("`body_base64` is not base64")?,
            (text, None) => text.clone().unwrap_or_default().into_bytes(),
        };
        let (address, client) = self.link().await?;
        let mut url = format!("{}/hook/{}", address.http, delivery.name);
        if let Some(query) = &delivery.query {
            url = format!("{url}?{}", query.trim_start_matches('?'));
        }
        let bearer = format!("Bearer {}", address.token.as_deref().unwrap_or_default());
        let client = client.clone();

        let mut pairs = Vec::from_iter(delivery.headers.clone().unwrap_or_default());
        if delivery.sign.unwrap_or(true) {
            let at = self.signing_time(&delivery, &body);
            let id = delivery.id.unwrap_or_else(random_id);
            match webhook.sign(at, &id, &body) {
                Some(signed) => pairs.extend(signed?),
                None => pairs.push((AUTHORIZATION.to_string(), bearer)),
            }
        }
        let mut headers = HeaderMap::new();
        for (name, value) in pairs {
            let malformed = || format!("the header `{name}` is malformed");
            headers.insert(
                HeaderName::try_from(&name).with_context(malformed)?,
                HeaderValue::try_from(value).with_context(malformed)?,
            );
        }
        let method = delivery.method.as_deref().unwrap_or("POST").to_uppercase();
        let method = Method::from_bytes(method.as_bytes()).context("`method` is malformed")?;
        let request = client.request(method, url).headers(headers).body(body);
        describe(request.send().await?).await
    }

    fn find(&self, name: &str) -> Result<Webhook> {
        let deployment = &self.host.deployment;
        deployment.webhook(name).with_context(|| {
            let offer = deployment.offer();
            let names = offer.declared().webhook_names();
            let names: Vec<_> = names.iter().map(ToString::to_string).collect();
            if names.is_empty() {
                return "the plugin has no webhooks".into();
            }
            let names = names.join(", ");
            format!("no webhook is named `{name}`; the plugin has: {names}")
        })
    }

    async fn link(&mut self) -> Result<&(Address, Client)> {
        let link = match self.link.take() {
            Some(link) => link,
            None => {
                let address = self.host.listen_privately().await?;
                let client = vivarium_package::client_for(&address.http.parse()?)?;
                (address, client.build()?)
            }
        };
        Ok(self.link.insert(link))
    }

    /// In milliseconds. A body that comes again is signed for a later second, or the speed of a test
    /// would decide whether it is a replay.
    fn signing_time(&mut self, delivery: &Delivery, body: &[u8]) -> i64 {
        if let Some(seconds) = delivery.timestamp {
            return i64::from(seconds) * 1000;
        }
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let last = self.signed.entry(Digest::of(body)).or_default();
        *last = (*last + 1).max(now.as_secs().cast_signed());
        *last * 1000
    }
}

async fn describe(response: Response) -> Result<Value> {
    let status = response.status().as_u16();
    let mut headers = BTreeMap::<String, String>::new();
    for (name, value) in response.headers() {
        let value = String::from_utf8_lossy(value.as_bytes());
        headers
            .entry(name.to_string())
            .and_modify(|earlier| *earlier += &format!(", {value}"))
            .or_insert_with(|| value.to_string());
    }
    let body = response.bytes().await?;
    Ok(json!({
        "status": status,
        "headers": headers,
        "text": String::from_utf8_lossy(&body),
        "body_base64": BASE64_STANDARD.encode(&body),
    }))
}
