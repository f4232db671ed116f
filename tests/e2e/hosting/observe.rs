//! The audit log, deployments' logs and denials, metrics, traces and health.

mod activity;
mod audit;
mod telemetry;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Serve, Served, eventually};

const POLYGLOT: &str = "acme/polyglot";
const EVENTS: &str = "polyglot.events";

/// A host with the tenant `acme` and its `POLYGLOT`, and the token of a caller called `ann`.
/// The plugin's `start` handler has run, so that no test's first agent races it.
async fn acme(serve: Serve, policy: Value) -> (Served, String) {
    let served = serve.start().await;
    served.tenant("acme", json!({"net": ["*"]})).await;
    served.deploy(POLYGLOT, "polyglot-rust", policy).await;
    eventually("the start handler", async || {
        let page = served.get("tenants/acme/audit?actor=host").await;
        rows(&page["entries"], &["action", "detail"]) == ["call.start ok"]
    })
    .await;
    let ann = served.token("acme", json!({"name": "ann"})).await;
    (served, ann)
}

/// What a token is told of a path in the API.
async fn read(served: &Served, token: &str, path: &str) -> (u16, Value) {
    served.ask(token, Method::GET, path, Value::Null).await
}

async fn identity(served: &Served, token: &str) -> String {
    read(served, token, "me").await.1["identity"]
        .as_str()
        .unwrap()
        .into()
}

/// Some members of each object in a list, with spaces between.
fn rows(list: &Value, members: &[&str]) -> Vec<String> {
    let show = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    };
    let row = |object: &Value| {
        members
            .iter()
            .map(|member| show(&object[member]))
            .collect::<Vec<_>>()
            .join(" ")
    };
    list.as_array()
        .unwrap_or_else(|| panic!("not a list: {list}"))
        .iter()
        .map(row)
        .collect()
}
