//! Wrapped Python servers. Most tests send statements to `tests/wrapped/python-probe`.

mod command;
mod databases;
mod native;
mod runtime;
mod tcp;
mod time;
mod web;

use serde_json::{Value, json};

use super::made;
use crate::harness::{Agent, Reply, Run};

fn probe() -> Run {
    Run::file(made("python-probe.wasm"))
}

/// Has the probe begin to run statements on its event loop.
async fn begin(agent: &mut Agent, code: &str) -> u64 {
    agent.start_call("run", json!({"code": code})).await
}

/// What the statements left in `out`.
#[track_caller]
fn out(reply: &Reply) -> Value {
    serde_json::from_str(&reply.text()).unwrap()
}

async fn run(agent: &mut Agent, code: &str) -> Value {
    out(&agent.call("run", json!({"code": code})).await)
}

async fn failure(agent: &mut Agent, code: &str) -> String {
    agent.call("run", json!({"code": code})).await.tool_error()
}
