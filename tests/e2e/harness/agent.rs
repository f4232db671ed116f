//! A JSON-RPC peer on a WebSocket or on stdio. What is particular to MCPL is in `mcpl.rs`.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::process::{ChildStdin, ChildStdout};

use super::wire::Wire;
use super::{Referee, Reply, frames, in_time};

/// The newest MCP revision that opens with `initialize`.
pub const LATEST_HANDSHAKE: &str = "2025-11-25";

/// It reads only as far as the frame that a test waits for, and keeps the ones before it in its
/// inbox. So the host's requests are held until the test answers them, and the inbox shows what
/// came before a reply.
pub struct Agent {
    /// The result of `initialize`.
    pub server: Value,
    wire: Wire,
    next_id: u64,
    unanswered: HashMap<u64, Value>,
    inbox: Vec<Value>,
    referee: Referee,
}

impl Agent {
    /// The error is the status of a refused upgrade.
    pub async fn dial(url: &str, headers: &[(&str, &str)]) -> Result<Self, u16> {
        in_time("the upgrade", Wire::dial(url, headers))
            .await
            .map(Self::new)
    }

    pub fn on_pipes(stdin: ChildStdin, stdout: ChildStdout) -> Self {
        Self::new(Wire::pipes(stdin, stdout))
    }

    fn new(wire: Wire) -> Self {
        Self {
            server: Value::Null,
            wire,
            next_id: 0,
            unanswered: HashMap::new(),
            inbox: Vec::new(),
            referee: Referee::default(),
        }
    }

    /// Opens a plain MCP session.
    pub async fn initialize(&mut self, revision: &str) {
        self.initialize_with(revision, json!({})).await;
    }

    pub async fn initialize_with(&mut self, revision: &str, capabilities: Value) {
        let reply = self
            .request(
                "initialize",
                frames::initialize_params(revision, capabilities),
            )
            .await;
        self.server = reply.result().clone();
        self.notify("notifications/initialized", Value::Null).await;
    }

    pub async fn send_text(&mut self, text: &str) {
        self.referee.sent(text);
        in_time("the host to read", self.wire.send(text)).await;
    }

    pub async fn notify(&mut self, method: &str, params: Value) {
        self.send_text(&frames::message(None, method, params).to_string())
            .await;
    }

    /// Sends a request, and gives the id to pass to [`Self::reply`].
    pub async fn start(&mut self, method: &str, params: Value) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        let request = frames::message(Some(id), method, params);
        self.send_text(&request.to_string()).await;
        self.unanswered.insert(id, request);
        id
    }

    pub async fn start_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.start("tools/call", json!({"name": tool, "arguments": arguments}))
            .await
    }

    pub async fn reply(&mut self, id: u64) -> Reply {
        let what = format!("the reply to request {id}");
        Reply(
            self.take(&what, |frame| {
                frame.get("method").is_none() && frame["id"] == id
            })
            .await,
        )
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Reply {
        let id = self.start(method, params).await;
        self.reply(id).await
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.start_call(tool, arguments).await;
        self.reply(id).await
    }

    pub async fn tool_names(&mut self) -> Vec<String> {
        self.request("tools/list", json!({})).await.tool_names()
    }

    /// A round trip: after it the host has read all that we sent, and the inbox has all that it had
    /// sent.
    pub async fn barrier(&mut self) {
        self.request("ping", Value::Null).await.result();
    }

    /// Answers a request of the host's.
    pub async fn answer(&mut self, id: &Value, result: Value) {
        self.send_text(&json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string())
            .await;
    }

    pub async fn refuse(&mut self, id: &Value, code: i64) {
        let error = json!({"code": code, "message": "refused by the test"});
        self.send_text(&json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string())
            .await;
    }

    /// Frames that have been read and not taken.
    pub fn inbox(&self) -> &[Value] {
        &self.inbox
    }

    /// The host's next request or notification with this method.
    pub async fn next(&mut self, method: &str) -> Value {
        self.take(method, |frame| frame["method"] == method).await
    }

    /// Takes the earliest frame that is wanted. Safe to cancel.
    pub async fn take(&mut self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.inbox.iter().position(&wanted) {
            return self.inbox.remove(index);
        }
        in_time(what, async {
            loop {
                match self.receive().await {
                    Some(frame) if wanted(&frame) => return frame,
                    Some(frame) => self.inbox.push(frame),
                    None => panic!(
                        "the connection closed before {what}; the inbox has {:?}",
                        self.inbox
                    ),
                }
            }
        })
        .await
    }

    /// Closes our half and reads to the end. Gives the frames that nobody has taken.
    pub async fn close(mut self) -> Vec<Value> {
        in_time("the host to close the connection", async {
            self.wire.close().await;
            while let Some(frame) = self.receive().await {
                self.inbox.push(frame);
            }
        })
        .await;
        self.inbox
    }

    /// Reads until the host ends the connection.
    pub async fn wait_for_close(mut self) {
        in_time("the host to close the connection", async {
            while self.receive().await.is_some() {}
        })
        .await;
    }

    async fn receive(&mut self) -> Option<Value> {
        let frame = frames::parse(&self.wire.receive().await?);
        let answered = frame["id"]
            .as_u64()
            .filter(|_| frame.get("method").is_none());
        frames::check(
            &frame,
            answered.and_then(|id| self.unanswered.remove(&id)).as_ref(),
        );
        self.referee.received(&frame);
        Some(frame)
    }
}
