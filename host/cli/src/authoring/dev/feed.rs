//! What the plugin says unasked, for its author to see.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use vivarium_agent::{Agent, Options};
use vivarium_protocol::Printable;
use vivarium_runtime::Deployment;
use vivarium_server::Address;
use vivarium_store::EventKind;

const REDIAL: Duration = Duration::from_secs(5);

/// Logs every event and channel message that follows `seq`, whichever agent it is for.
pub async fn show_events(deployment: &Deployment, mut seq: u64) -> Result<()> {
    loop {
        for event in deployment.events_after(seq).await? {
            seq = event.seq;
            let body: Value = serde_json::from_str(&event.body)?;
            let (source, content) = match event.kind {
                EventKind::Push => (
                    format!("Event in {}", event.feature_set),
                    &body["payload"]["content"],
                ),
                EventKind::ChannelMessage => (
                    format!("Message in {}", word(&body["channelId"])),
                    &body["content"],
                ),
            };
            let tags: Vec<_> = items(&body["tags"]).map(word).collect();
            let block = |block: &Value| {
                block["text"]
                    .as_str()
                    .map_or(format!("[{}]", word(&block["type"])), Into::into)
            };
            let blocks: Vec<_> = items(content).map(block).collect();
            let line = format!("{source} [{}] {:.1000}", tags.join(" "), blocks.join(" "));
            tracing::info!("{}: {}", deployment.name, Printable::line(&line));
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Stays subscribed, so that background work has more than a plain client's grant, and goes on
/// whatever the author's agent grants.
pub async fn subscribe(address: &Address) -> Result<()> {
    let url = address
        .ws
        .parse::<vivarium_agent::Address>()?
        .or_subscriber("~dev");
    let options = Options {
        token: address.token.clone(),
        ..Options::default()
    };
    loop {
        // A plugin that refuses the session or ends it may be mended by the next save.
        match Agent::connect(&url, options.clone()).await {
            Ok(agent) => while agent.next().await.is_ok() {},
            Err(error) => tracing::warn!(
                "Cannot subscribe to the plugin: {}",
                Printable::line(&error.to_string())
            ),
        }
        tokio::time::sleep(REDIAL).await;
    }
}
