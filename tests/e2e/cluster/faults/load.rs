//! Clients of the `ledger` guest that outlive any host, and remember all that they were told.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::{connect_async, tungstenite::Message};

use crate::harness::{LATEST_HANDSHAKE, LEDGER, Push, entry_of, http_client};

/// After this a client takes its host for frozen.
const PATIENCE: Duration = Duration::from_secs(3);
const PACE: Duration = Duration::from_millis(40);
const STATELESS: &str = "2026-07-28";

#[derive(Debug)]
pub enum Outcome {
    /// With the entry's number.
    Acknowledged(usize),
    /// A host said why it failed, so it must have left nothing.
    Refused(String),
    /// Only the books can say.
    Unknown,
}

#[derive(Default)]
pub struct Load {
    pub url: String,
    pub token: String,
    pub is_over: Cell<bool>,
    /// By the entry's id, which no other request has.
    pub outcomes: RefCell<BTreeMap<String, Outcome>>,
    /// The entry's id and the event's id, by the entry's number.
    pub events: RefCell<BTreeMap<usize, (String, String)>>,
}

impl Load {
    pub async fn call(&self, caller: usize) {
        let request = |id: &str, turn: usize| {
            let (blob_bytes, echo) = (
                if turn % 20 == 1 { 5000 } else { 0 },
                (turn % 4 == 1).then_some(turn * 7 % 500),
            );
            let params = json!({
                "name": "post",
                "arguments": {"id": id, "blob_bytes": blob_bytes, "echo_after_ms": echo},
                "_meta": {
                    "io.modelcontextprotocol/protocolVersion": STATELESS,
                    "io.modelcontextprotocol/clientCapabilities": {},
                },
            });
            let headers = [
                ("accept", "application/json, text/event-stream"),
                ("mcp-protocol-version", STATELESS),
                ("mcp-method", "tools/call"),
                ("mcp-name", "post"),
            ];
            let body =
                json!({"jsonrpc": "2.0", "id": turn, "method": "tools/call", "params": params});
            let request = http_client()
                .post(format!("{}?subscriber=~caller", self.url))
                .json(&body);
            headers.into_iter().fold(request, |request, (name, value)| {
                request.header(name, value)
            })
        };
        let number = |body: &str| {
            let message = body
                .lines()
                .rev()
                .find(|line| line.contains("jsonrpc"))?
                .trim_start_matches("data:");
            serde_json::from_str::<Value>(message).ok()?["result"]["content"][0]["text"]
                .as_str()?
                .parse()
                .ok()
        };
        self.keep_sending(&format!("call-{caller}"), request, number)
            .await;
    }

    pub async fn send_webhooks(&self, sender: usize) {
        let request = |id: &str, _| {
            http_client()
                .post(format!("{}/hook/post", self.url))
                .body(id.to_owned())
        };
        self.keep_sending(&format!("hook-{sender}"), request, |body| body.parse().ok())
            .await;
    }

    async fn keep_sending(
        &self,
        prefix: &str,
        request: impl Fn(&str, usize) -> RequestBuilder,
        number: impl Fn(&str) -> Option<usize>,
    ) {
        for turn in (0..).take_while(|_| !self.is_over.get()) {
            let id = format!("{prefix}-{turn}");
            let asking = async {
                let response = request(&id, turn)
                    .bearer_auth(&self.token)
                    .timeout(PATIENCE)
                    .send()
                    .await?;
                Ok::<_, reqwest::Error>((response.status().as_u16(), response.text().await?))
            };
            let outcome = match asking.await {
                Ok((200, body)) if let Some(number) = number(&body) => {
                    Outcome::Acknowledged(number)
                }
                Ok((_, body)) if body.contains("may or may not") => Outcome::Unknown,
                // The balancer's own pages are not JSON-RPC.
                Ok((_, body)) if body.contains("jsonrpc") => Outcome::Refused(body),
                _ => Outcome::Unknown,
            };
            self.outcomes.borrow_mut().insert(id, outcome);
            sleep(PACE).await;
        }
    }

    /// Dials again whenever the connection breaks or falls silent.
    pub async fn take_events(&self) {
        loop {
            self.take_events_once().await;
            sleep(PACE).await;
        }
    }

    /// A session may repeat events, but it leaves no gap and changes none.
    async fn take_events_once(&self) -> Option<()> {
        let url = format!(
            "{}?token={}",
            self.url.replacen("http", "ws", 1),
            self.token
        );
        let (mut socket, _) = timeout(PATIENCE, connect_async(url)).await.ok()?.ok()?;
        let capabilities =
            json!({"experimental": {"mcpl": {"version": "0.5", "pushEvents": true}}});
        let client = json!({"name": "vivarium-tests", "version": "1.0.0"});
        let params = json!({"protocolVersion": LATEST_HANDSHAKE, "capabilities": capabilities, "clientInfo": client});
        let mut outgoing = vec![json!({"id": "hello", "method": "initialize", "params": params})];
        loop {
            for mut message in outgoing.drain(..) {
                message["jsonrpc"] = "2.0".into();
                socket.send(Message::text(message.to_string())).await.ok()?;
            }
            let Message::Text(text) = timeout(PATIENCE, socket.next()).await.ok()??.ok()? else {
                continue;
            };
            let frame: Value = serde_json::from_str(&text).unwrap();
            if frame["id"] == "hello" {
                let grant =
                    json!({"effectiveCapabilities": ["pushEvents", "tools"], "enabled": LEDGER});
                outgoing.push(json!({"method": "notifications/initialized"}));
                outgoing
                    .push(json!({"id": "grant", "method": "featureSets/update", "params": grant}));
            } else if frame["method"] == "push/event" {
                let push = Push {
                    id: frame["id"].clone(),
                    params: frame["params"].clone(),
                };
                let ((number, id), mut events) = (entry_of(&push), self.events.borrow_mut());
                assert!(
                    number <= events.len() + 1,
                    "the event before {number} was lost"
                );
                let event = (id, push.event_id().to_owned());
                assert_eq!(*events.entry(number).or_insert(event.clone()), event);
                outgoing.push(json!({"id": push.id, "result": {"accepted": true}}));
            }
        }
    }
}
