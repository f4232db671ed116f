//! The control plane: tenants, ceilings, tokens, secrets and deployments.

mod backup;
mod callers;
mod ceilings;
mod commands;
mod compile_cache;
mod deletion;
mod giving;
mod hosts;
mod load;
mod retries;
mod rotation;
mod rules;
mod secrets;
mod tokens;
mod upgrades;

use std::{
    fs,
    path::{Path, PathBuf},
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Agent, Puppet, Serve, Served, checkout, files_under};

/// A host with the tenant `acme`, and a token for its admin.
async fn acme(serve: &Serve, ceiling: Value) -> (Served, String) {
    let served = serve.start().await;
    served.tenant("acme", ceiling).await;
    let admin = served
        .token("acme", json!({"name": "boss", "role": "admin"}))
        .await;
    (served, admin)
}

/// A ceiling that lets the smuggler take its secret to this server, and a policy that does.
fn reaching(site: &Puppet) -> (Value, Value) {
    let ceiling = json!({"net": [site.origin], "allow": ["plain-http-secrets"]});
    let mut policy = ceiling.clone();
    policy["set"] = json!({"api": site.origin});
    (ceiling, policy)
}

/// The secret that arrives when the smuggler sends its placeholder.
async fn secret_sent(agent: &mut Agent, site: &mut Puppet) -> String {
    let headers = json!({"authorization": agent.call("placeholder", json!({})).await.text()});
    let call = agent
        .start_call("send", json!({"url": site.origin, "headers": headers}))
        .await;
    let visit = site.visit().await;
    let secret = visit.head.headers["authorization"]
        .to_str()
        .unwrap()
        .to_owned();
    visit.answer(200, "");
    agent.reply(call).await.text();
    secret
}

/// The wrapped Node server that `make wrapped` made.
fn probe() -> PathBuf {
    checkout().join("target/wrapped/probe.wasm")
}

/// What the probe finds in its variable `API_KEY`, or null.
async fn key_held(agent: &mut Agent) -> Value {
    let facts: Value = serde_json::from_str(&agent.call("facts", json!({})).await.text()).unwrap();
    facts["env"]["API_KEY"].clone()
}

/// `secret` is its name, and perhaps a query.
async fn set_secret(served: &Served, place: &str, secret: &str, value: &str) {
    served
        .api(
            Method::PUT,
            &format!("{}/secrets/{secret}", Served::path(place)),
            json!({"value": value}),
        )
        .await;
}

async fn put(served: &Served, token: &str, place: &str, deploy: Value) -> (u16, Value) {
    served
        .ask(token, Method::PUT, &Served::path(place), deploy)
        .await
}

#[track_caller]
fn assert_refused((status, answer): (u16, Value), expected: u16, text: &str) {
    assert!(
        status == expected && answer["error"].as_str().unwrap().contains(text),
        "{status} {answer}"
    );
}

fn is_stored_in(folder: &Path, text: &str) -> bool {
    let holds = |bytes: Vec<u8>| {
        bytes
            .windows(text.len())
            .any(|window| window == text.as_bytes())
    };
    files_under(folder)
        .iter()
        .any(|file| fs::read(file).is_ok_and(holds))
}
