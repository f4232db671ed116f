//! What the host keeps for a wrapped server, and when it starts one. The server is
//! `tests/wrapped/lodger`.

mod database;
mod folders;
mod home;
#[cfg(target_os = "linux")]
mod outline;
mod stored;

use reqwest::Method;
use serde_json::{Value, json};

use super::made;
use crate::harness::{Agent, Reply, Run, Served};

fn lodger() -> Run {
    Run::file(made("lodger.wasm"))
}

async fn deploy(host: &Served, place: &str, policy: Value) {
    let (tenant, _) = place.split_once('/').unwrap();
    let digest = host.upload(tenant, &made("lodger.wasm")).await;
    let body = json!({"plugin": digest, "policy": policy});
    host.api(Method::PUT, &Served::path(place), body).await;
}

async fn ask(agent: &mut Agent, tool: &str, arguments: Value) -> Value {
    serde_json::from_str(&agent.call(tool, arguments).await.text()).unwrap()
}

/// Has the server call a function of Node's `fs`.
async fn try_fs(agent: &mut Agent, call: &str, args: &[&str]) -> Reply {
    agent.call("fs", json!({"call": call, "args": args})).await
}

async fn fs(agent: &mut Agent, call: &str, args: &[&str]) -> Value {
    serde_json::from_str(&try_fs(agent, call, args).await.text()).unwrap()
}
