//! Events for those who do not speak MCPL: `read_events`, the tools for channels, Claude Code's
//! channel, and `watch --exec`.

mod channels;
mod exec;
mod reading;
mod tenant;
mod windows;

use serde_json::{Value, json};

use crate::harness::{Agent, Reply};

const NONE: [&str; 0] = [];

/// Has the `counter` guest push an event to everyone.
async fn announce(agent: &mut Agent, text: &str) {
    agent.call("announce", json!({"text": text})).await.text();
}

/// Has the `parrot` guest push an event.
async fn squawk(agent: &mut Agent, text: &str) -> Reply {
    let payload = json!({"content": [{"type": "text", "text": text}]});
    let params = json!({"featureSet": "parrot.news", "payload": payload});
    let request = json!({"method": "push/event", "params": params});
    agent.call("ask", request).await
}

/// The arguments that acknowledge an answer.
fn after(answer: &Value) -> Value {
    json!({"cursor": answer["cursor"]})
}

/// Starts a call that waits for what follows an answer, and returns once the host has it.
async fn start_waiting(agent: &mut Agent, answer: &Value) -> u64 {
    let arguments = json!({"cursor": answer["cursor"], "wait_seconds": 3600});
    let id = agent.start_call("read_events", arguments).await;
    agent.barrier().await;
    id
}
