//! Streamable HTTP, and plain requests such as those for references.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{DEADLINE, Referee, Reply, frames};

/// A client that uses no proxy and, like the real agent, follows no redirect.
pub fn http_client() -> Client {
    // Fails only if another test got there first.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let builder = Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    builder
        .tls_certs_only([])
        .timeout(DEADLINE)
        .build()
        .unwrap()
}

pub async fn get(url: &str, token: Option<&str>) -> Response {
    let mut request = http_client().get(url);
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    request.send().await.unwrap()
}

/// A hash as a reference states it (MCPL §19.3).
pub fn digest_of(hash: Sha256) -> String {
    format!("sha256:{}", URL_SAFE_NO_PAD.encode(hash.finalize()))
}

/// A plain MCP client.
pub struct Http {
    /// Sent with every request. `initialize` adds the session and the revision.
    pub headers: HeaderMap,
    client: Client,
    url: String,
    next_id: u64,
}

impl Http {
    pub fn new(url: &str, token: &str) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(
            ACCEPT,
            "application/json, text/event-stream".parse().unwrap(),
        );
        headers.insert(CONTENT_TYPE, "application/json".parse().unwrap());
        if !token.is_empty() {
            headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        Self {
            headers,
            client: http_client(),
            url: url.to_owned(),
            next_id: 0,
        }
    }

    pub async fn initialize(&mut self, revision: &str) -> Reply {
        let (request, response) = self
            .start("initialize", frames::initialize_params(revision, json!({})))
            .await;
        if let Some(session) = response.headers().get("mcp-session-id") {
            self.headers.insert("mcp-session-id", session.clone());
        }
        let reply = Self::reply(response, Some(&request)).await;
        self.headers.insert(
            "mcp-protocol-version",
            reply.result()["protocolVersion"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap(),
        );
        let initialized = frames::message(None, "notifications/initialized", Value::Null);
        assert_eq!(
            self.post(initialized.to_string())
                .send()
                .await
                .unwrap()
                .status(),
            202
        );
        reply
    }

    pub fn post(&self, body: impl Into<String>) -> RequestBuilder {
        self.client
            .post(&self.url)
            .headers(self.headers.clone())
            .body(body.into())
    }

    /// Sends a request, and gives it back with the unread response.
    pub async fn start(&mut self, method: &str, params: Value) -> (Value, Response) {
        let request = frames::message(Some(self.next_id), method, params);
        self.next_id += 1;
        let mut response = self.post(request.to_string()).send().await.unwrap();
        response
            .extensions_mut()
            .insert(Referee::of_exchange(&self.headers));
        (request, response)
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Reply {
        let (request, response) = self.start(method, params).await;
        Self::reply(response, Some(&request)).await
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
            .await
    }

    /// The last message of a body, which is JSON or an event stream.
    pub async fn reply(response: Response, request: Option<&Value>) -> Reply {
        let is_stream = response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let mut referee = response
            .extensions()
            .get::<Referee>()
            .cloned()
            .unwrap_or_default();
        request.inspect(|request| referee.sent(&request.to_string()));
        let body = response.text().await.unwrap();
        let mut messages: Vec<_> = if is_stream {
            let data = body.lines().filter_map(|line| line.strip_prefix("data:"));
            data.filter(|text| !text.trim().is_empty())
                .map(frames::parse)
                .collect()
        } else {
            vec![frames::parse(&body)]
        };
        messages
            .iter()
            .for_each(|message| referee.received(message));
        let reply = messages.pop().expect("the stream ended without a reply");
        messages
            .iter()
            .for_each(|message| frames::check(message, None));
        frames::check(&reply, request);
        Reply(reply)
    }
}
