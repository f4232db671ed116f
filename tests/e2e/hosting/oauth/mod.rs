//! The host as a resource server for the real `oidc-provider`.

mod flows;
mod providers;
mod tokens;

use std::time::{SystemTime, UNIX_EPOCH};

use reqwest::Response;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::{
    Http, LATEST_HANDSHAKE, Process, Serve, Served, checkout, command, http_client, in_time,
    program,
};

const COUNTER: &str = "acme/counter";
const RULES: &str = r#"
[[oauth.rule]]
when = { "/realm/groups" = "platform" }
operator = true
role = "admin"

[[oauth.rule]]
tenant-claim = "org"
role-claim = "roles"
"#;

fn node(script: &str) -> Command {
    let mut node = command(program("node"));
    node.arg(checkout().join("tests/clients").join(script));
    node
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

fn challenge(response: &Response) -> &str {
    response
        .headers()
        .get("www-authenticate")
        .map_or("", |value| value.to_str().unwrap())
}

/// A provider, and a host that trusts it and has [`COUNTER`].
struct Stage {
    issuer: String,
    provider: Process,
    host: Served,
}

impl Stage {
    /// `more` goes into the `[oauth]` table.
    async fn new(more: &str) -> Self {
        let mut provider = Process::spawn(&mut node("provider.js"));
        let issuer = in_time(
            "the provider",
            BufReader::new(provider.take_stdout()).lines().next_line(),
        )
        .await;
        let issuer = issuer.unwrap().expect("the provider did not start");
        let serve = Serve::fresh()
            .env("CLIENT_SECRET", "a secret: 100%+")
            .env("VIEWER", "a-viewers-own");
        let host = serve
            .config(&format!("[oauth]\nissuer = '{issuer}'\n{more}\n{RULES}"))
            .start()
            .await;
        host.tenant("acme", json!({})).await;
        host.deploy(COUNTER, "counter", json!({})).await;
        Self {
            issuer,
            provider,
            host,
        }
    }

    async fn control(&self, name: &str, body: Value) -> Value {
        let response = http_client()
            .post(format!("{}/test/{name}", self.issuer))
            .json(&body)
            .send()
            .await;
        response.unwrap().json().await.unwrap()
    }

    /// Those of a caller of `acme`, for the whole host, with these changes. Null takes a claim out.
    fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({
            "iss": self.issuer, "sub": "ada", "aud": self.host.url, "exp": now() + 600,
            "scope": "vivarium:call", "org": "acme", "roles": ["caller"],
        });
        let members = claims.as_object_mut().unwrap();
        members.extend(changes.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        claims
    }

    async fn sign(&self, order: Value) -> String {
        self.control("sign", order).await.as_str().unwrap().into()
    }

    async fn token(&self, changes: Value) -> String {
        self.sign(json!({"claims": self.claims(changes)})).await
    }

    /// The answer to an `initialize`.
    async fn knock(&self, place: &str, token: &str) -> Response {
        let client = json!({"name": "tests", "version": "0"});
        let params =
            json!({"protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": client});
        Http::new(&self.host.http(place), token)
            .start("initialize", params)
            .await
            .1
    }
}
