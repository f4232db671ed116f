//! MCPL 0.5, through the `live` guest. `conformance/catalogue` ties these tests to the
//! specification.

mod channels;
mod containment;
mod grants;
mod hooks;
mod inference;
mod liveness;
mod manifest;
mod pressure;
mod registration;
mod state;
mod tags;
mod transports;
mod watching;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use vivarium_package::{Plugin, embed};

use crate::harness::{Agent, Host, Run, checkout, eventually, plugin};

const OBSERVE: &str = "contextHooks.beforeInference.observe";
const SYSTEM: &str = "contextHooks.beforeInference.inject.system";
const BEFORE_USER: &str = "contextHooks.beforeInference.inject.beforeUser";
const AFTER_USER: &str = "contextHooks.beforeInference.inject.afterUser";

async fn live() -> Host {
    Run::plugin("live").listen().await
}

/// A grant of `tools` and these capabilities, which selects every feature set.
fn policy(capabilities: &[&str]) -> Value {
    let paths = [&["tools"], capabilities].concat();
    json!({"effectiveCapabilities": paths})
}

async fn agent(host: &Host, capabilities: &[&str]) -> Agent {
    join(host.dial().await, capabilities).await
}

/// Returns once the plugin is compiled, so that no hook spends its deadline on that.
async fn join(mut agent: Agent, capabilities: &[&str]) -> Agent {
    agent.initialize_mcpl("0.5").await;
    agent
        .grant(json!({"effectiveCapabilities": ["tools"]}))
        .await;
    journal(&mut agent).await;
    assert_eq!(agent.grant(policy(capabilities)).await["accepted"], true);
    agent
}

async fn journal(agent: &mut Agent) -> Vec<Value> {
    let reply = agent.call("journal", json!({})).await;
    reply.result()["structuredContent"]["result"]
        .as_array()
        .unwrap_or_else(|| panic!("{reply:?}"))
        .clone()
}

/// The journal, once its last entry has this key.
async fn journal_until(agent: &mut Agent, key: &str) -> Vec<Value> {
    let what = format!("{key} in the journal");
    eventually(&what, async || {
        journal(agent)
            .await
            .last()
            .is_some_and(|entry| entry.get(key).is_some())
    })
    .await;
    journal(agent).await
}

/// One member of each item in a list.
fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array()
        .unwrap_or_else(|| panic!("not a list: {list}"))
        .iter()
        .map(|item| &item[key])
        .collect()
}

/// Takes the next `channels/register` or `channels/changed`, and accepts all but these channels.
async fn admit_channels(agent: &mut Agent, method: &str, refused: &[&str]) -> Value {
    let request = agent.next(method).await;
    let lists = ["channels", "added", "updated"]
        .into_iter()
        .filter_map(|key| request["params"][key].as_array());
    let verdict = |channel: &Value| json!({"id": channel["id"], "accepted": !refused.iter().any(|id| channel["id"] == *id)});
    let results: Vec<_> = lists.flatten().map(verdict).collect();
    assert!(
        request["id"].is_number(),
        "not the Request form (MCPL §14.5): {request}"
    );
    agent
        .answer(&request["id"], json!({"results": results}))
        .await;
    request["params"].clone()
}

/// Takes the next `channels/incoming`, accepts it, and gives its message.
async fn hear(agent: &mut Agent) -> Value {
    let request = agent.next("channels/incoming").await;
    let message = request["params"]["messages"][0].clone();
    agent
        .answer(
            &request["id"],
            json!({"results": [{"messageId": message["messageId"], "accepted": true}]}),
        )
        .await;
    message
}

/// Writes a test guest to `path` with an edited manifest.
pub fn write_variant(path: &Path, guest: &str, edit: impl FnOnce(String) -> String) {
    let built = Plugin::read(&plugin(guest)).unwrap();
    let manifest =
        fs::read_to_string(checkout().join(format!("tests/guests/{guest}/plugin.toml"))).unwrap();
    fs::write(
        path,
        embed(&built.bytes().unwrap(), &edit(manifest), &built.surface).unwrap(),
    )
    .unwrap();
}
