//! Plain clients that get events: through `read_events`, or through Claude Code's channel.

use serde_json::{Value, json};

use super::{
    Agent, Finished, LATEST_HANDSHAKE, Reply, Run, StdioHost, checkout, command, frames, program,
};

pub const CHANNEL: &str = "notifications/claude/channel";

impl Reply {
    /// The JSON that is a tool's text.
    #[track_caller]
    pub fn json(&self) -> Value {
        frames::parse(&self.text())
    }
}

impl Agent {
    pub async fn read_events(&mut self, arguments: Value) -> Value {
        self.call("read_events", arguments).await.json()
    }

    /// The `content` and the `meta` of the next notification on Claude Code's channel.
    pub async fn next_on_channel(&mut self) -> Value {
        let params = self.next(CHANNEL).await["params"].take();
        for (key, value) in params["meta"].as_object().unwrap() {
            let is_identifier = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            assert!(is_identifier && value.is_string(), "{params}");
        }
        params
    }
}

impl Run {
    /// Starts a host on stdio, and opens a session as Claude Code does.
    pub async fn claude_code(&self) -> StdioHost {
        let mut host = self.spawn_stdio();
        let mut hello = frames::initialize_params(LATEST_HANDSHAKE, json!({}));
        hello["clientInfo"]["name"] = "claude-code".into();
        host.server = host.request("initialize", hello).await.result().clone();
        host.notify("notifications/initialized", Value::Null).await;
        host.tool_names().await;
        host
    }
}

/// The text of each event in an answer of `read_events`.
#[track_caller]
pub fn event_texts(answer: &Value) -> Vec<&str> {
    let events = answer["events"].as_array().unwrap();
    events
        .iter()
        .map(|it| it["text"].as_str().unwrap())
        .collect()
}

/// Has the official TypeScript SDK read and acknowledge at least `count` events at an HTTP address,
/// and gives their texts. It needs Node.
pub async fn read_events_with_sdk(url: &str, token: &str, count: usize) -> Vec<String> {
    let mut client = command(program("node"));
    client.arg(checkout().join("tests/clients/read-events.js"));
    client.args([url, token, &count.to_string()]);
    let read = Finished::of(&mut client).await.json();
    event_texts(&read).into_iter().map(String::from).collect()
}
