//! The ways into a plugin that no agent waits for.

mod chat;
mod first_subscriber;
pub mod replays;
mod requests;
pub mod signatures;
mod sockets;
mod timers;
mod webhook_tokens;
mod webhooks;

use serde_json::{Value, json};

use crate::harness::{Agent, Host, Puppet, Run};

/// The relay's requests and socket, and the address that they need.
const ONLINE: &[&str] = &["relay.calls", "relay.net"];
const WITH_TOKEN: &[&str] = &["relay.calls", "relay.net", "relay.token"];
const TOKEN: &str = "s3cr3t-t0k3n";

/// A guest that may reach the server, and send it the secret `token`.
fn reaching(guest: &str, setting: &str, server: &Puppet) -> Run {
    Run::plugin(guest)
        .flags(&[
            "--set",
            &format!("{setting}={}", server.origin),
            "--net",
            &server.origin,
        ])
        .flags(&[
            "--secret",
            "token=env:TOKEN",
            "--allow",
            "plain-http-secrets",
        ])
        .env("TOKEN", TOKEN)
}

async fn relay(enabled: &[&str]) -> (Puppet, Host, Agent) {
    let server = Puppet::start().await;
    let host = reaching("relay", "server", &server).listen().await;
    let agent = host.agent(enabled).await;
    (server, host, agent)
}

/// What the relay says of its next background call.
async fn report(agent: &mut Agent) -> Value {
    serde_json::from_str(&agent.accept_push().await.text()).unwrap()
}

async fn set_failing(agent: &mut Agent, handler: &str, failing: bool) {
    agent
        .call(
            "set_failing",
            json!({"handler": handler, "failing": failing}),
        )
        .await
        .text();
}
