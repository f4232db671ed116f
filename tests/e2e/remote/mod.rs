//! A URL as a plugin. Every server is on loopback, and is the test's own.

mod commands;
mod credentials;
mod hosted;
mod hostile;
mod live;
mod mock;
mod sdks;
mod stateless;

use serde_json::json;

use crate::harness::{Agent, Reply};

async fn echo(agent: &mut Agent, text: &str) -> Reply {
    agent.call("echo", json!({"text": text})).await
}

/// The message of the error with which the host itself fails a call.
#[track_caller]
fn failure(reply: &Reply) -> &str {
    reply.error(-32603)["message"].as_str().unwrap()
}
