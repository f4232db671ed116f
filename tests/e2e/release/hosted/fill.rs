//! Has a host store one of everything.

use std::fs;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Map, Value, json};

use super::{DIARY, Release, SETS, SHOP_KEY, SIGNING_KEY, configured};
use crate::harness::{Puppet, Serve, Served};

const CONFIG: &str = r#"[tenants.acme]
net = ["http://shop.invalid"]
allow = ["plain-http-secrets"]
limit.memory = "512MiB"

[tenants.acme.tokens.clerk]
value = "env:CLERK_TOKEN"
deployment = "declared"

[tenants.acme.deployments.declared]
plugin = "heirloom.wasm"
set.motto = "By the book"
"#;

/// The answers that a later host must still give.
const VIEWS: &[&str] = &[
    "rules",
    "tokens",
    "tenants",
    "tenants/acme/tokens",
    "tenants/acme/deployments",
    "tenants/acme/deployments/diary/secrets",
    "tenants/acme/deployments/diary/events?after=0",
    "tenants/acme/deployments/diary/sessions",
    "tenants/acme/deployments/private/secrets",
    "tenants/globex/deployments",
    "audit?since=2200-01-01T00:00:00Z",
    "usage?since=2200-01-01T00:00:00Z&until=2200-01-02T00:00:00Z",
];
/// Members whose wording or value may differ from one start to the next.
const UNPROMISED: [&str; 3] = ["shortfalls", "health", "diff"];

async fn deploy(host: &Served, release: &Release, place: &str, file: &str, mut body: Value) {
    body["plugin"] = host
        .upload(place.split('/').next().unwrap(), &release.join(file))
        .await
        .into();
    host.api(Method::PUT, &Served::path(place), body).await;
}

async fn set_secret(host: &Served, place: &str, name: &str, value: &str) {
    host.api(
        Method::PUT,
        &format!("{}/secrets/{name}", Served::path(place)),
        json!({"value": value}),
    )
    .await;
}

/// Deploys the diary over an earlier plugin, and leaves its timers waiting. Gives its agent's
/// token.
pub async fn begin(release: &Release, serve: Serve) -> (Serve, String) {
    fs::write(release.join("vivarium.toml"), CONFIG).unwrap();
    let host = configured(release, serve).start().await;
    let policy = json!({
        "set": {"motto": "Waste nothing"},
        "env": {"REGION": "north"},
        "net": ["http://shop.invalid"],
        "allow": ["plain-http-secrets"],
        "limit": {"memory": "300MiB"},
    });
    deploy(&host, release, DIARY, "sums.wasm", json!({})).await;
    deploy(
        &host,
        release,
        DIARY,
        "heirloom.wasm",
        json!({"policy": policy, "approve": true}),
    )
    .await;
    set_secret(&host, DIARY, "key", SHOP_KEY).await;
    set_secret(&host, DIARY, "signing", SIGNING_KEY).await;
    let token = host
        .token(
            "acme",
            json!({"name": "laptop", "expires": "2300-01-01T00:00:00Z"}),
        )
        .await;
    let mut agent = host.agent(DIARY, &token, &["heirloom.alarms"]).await;
    agent.call("wind", json!({})).await.text();
    agent.enable(SETS).await;
    drop(agent);
    (host.stop(Signal::TERM).await, token)
}

/// Gives the facts.
pub async fn fill(release: &Release, serve: &Serve, token: &str) -> Value {
    let mut proxy = Puppet::start().await;
    let host = serve.clone().env("HTTP_PROXY", &proxy.origin).start().await;
    let mut agent = host.agent(DIARY, token, SETS).await;
    agent
        .call("announce", json!({"text": "delivered"}))
        .await
        .text();
    agent.accept_push().await;
    agent
        .call("put", json!({"key": "näme", "value": "Ada ✒"}))
        .await
        .text();
    let mut checkpoints = Vec::new();
    for (key, text) in [("a", Some("1")), ("b", Some("2")), ("a", None)] {
        checkpoints.push(
            agent
                .call("note", json!({"key": key, "text": text}))
                .await
                .result()["state"]
                .clone(),
        );
    }
    let event = agent
        .call("announce", json!({"text": "undelivered"}))
        .await
        .text();
    agent
        .call("say", json!({"text": "Dinner is served"}))
        .await
        .text();
    agent
        .call("consult", json!({"question": "Why?"}))
        .await
        .text();
    agent.call("order", json!({"item": "tea"})).await.text();
    let _unanswered = proxy.visit().await;
    agent.call("retire", json!({})).await.text();
    agent.close().await;

    let mut tokens = others(&host, release).await;
    (tokens["laptop"], tokens["admin"]) = (token.into(), host.admin_token.clone().into());
    // Stopping writes the audit log and the usage.
    let host = host.stop(Signal::TERM).await.start().await;
    let mut views = Map::new();
    for path in VIEWS {
        views.insert(path.to_string(), promised(host.get(path).await));
    }
    host.stop(Signal::TERM).await;
    json!({"tokens": tokens, "checkpoints": checkpoints, "event": event, "views": views})
}

/// Callers with state of their own, a declared deployment, and a tenant whose upgrade waits. Gives
/// their tokens.
async fn others(host: &Served, release: &Release) -> Value {
    let policy =
        json!({"isolate": "caller", "set": {"motto": "Each alone"}, "tool": ["get", "put"]});
    deploy(
        host,
        release,
        "acme/private",
        "heirloom.wasm",
        json!({"policy": policy}),
    )
    .await;
    set_secret(host, "acme/private", "key?caller=ada", "Ada's own key").await;
    let ada = host
        .token("acme", json!({"name": "ada", "deployment": "private"}))
        .await;
    for (place, token) in [
        ("acme/private", &*ada),
        ("acme/declared", "the-clerk's-token"),
    ] {
        host.client(place, token)
            .await
            .call("put", json!({"key": "place", "value": place}))
            .await
            .text();
    }

    host.tenant(
        "globex",
        json!({"net": ["*.example.com"], "quota": {"deployments": "5"}}),
    )
    .await;
    deploy(host, release, "globex/sums", "sums.wasm", json!({})).await;
    let policy = json!({"set": {"motto": "Not yet"}});
    deploy(
        host,
        release,
        "globex/sums",
        "heirloom.wasm",
        json!({"policy": policy}),
    )
    .await;
    let revoked = host.token("globex", json!({"name": "former"})).await;
    host.api(Method::DELETE, "tenants/globex/tokens/former", Value::Null)
        .await;
    host.api(
        Method::POST,
        "tokens",
        json!({"name": "monitor", "role": "viewer"}),
    )
    .await;
    host.api(
        Method::PUT,
        "rules",
        json!({"blocked": [format!("sha256:{}", "0".repeat(64))]}),
    )
    .await;
    host.api(Method::POST, "key/rotate", Value::Null).await;
    json!({"ada": ada, "globex": host.token("globex", json!({"name": "boss", "role": "admin"})).await, "revoked": revoked})
}

fn promised(view: Value) -> Value {
    match view {
        Value::Array(items) => items.into_iter().map(promised).collect(),
        Value::Object(members) => {
            let kept = members
                .into_iter()
                .filter(|(name, _)| !UNPROMISED.contains(&&**name));
            kept.map(|(name, member)| (name, promised(member)))
                .collect()
        }
        other => other,
    }
}
