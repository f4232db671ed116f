//! A client of MCP Events, on HTTP and MCP 2026-07-28. It has no session, so it outlasts its host.

use serde_json::{Value, json};

use super::{Http, Receiver, Reply};

const STATELESS: &str = "2026-07-28";

pub struct EventsClient(Http);

impl EventsClient {
    pub fn new(url: &str, token: &str) -> Self {
        let mut http = Http::new(url, token);
        let version = STATELESS.parse().unwrap();
        http.headers.insert("mcp-protocol-version", version);
        Self(http)
    }

    pub async fn request(&mut self, method: &str, mut params: Value) -> Reply {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": STATELESS,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let headers = &mut self.0.headers;
        headers.insert("mcp-method", method.parse().unwrap());
        match params["name"].as_str().filter(|_| method == "tools/call") {
            Some(tool) => headers.insert("mcp-name", tool.parse().unwrap()),
            None => headers.remove("mcp-name"),
        };
        self.0.request(method, params).await
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let params = json!({"name": tool, "arguments": arguments});
        self.request("tools/call", params).await
    }

    /// The result of `events/poll`. A null cursor starts from now.
    pub async fn poll(&mut self, name: &str, cursor: &Value) -> Value {
        let params = json!({"name": name, "cursor": cursor});
        self.request("events/poll", params).await.result().clone()
    }

    /// The parameters of `events/subscribe` and `events/unsubscribe`.
    pub fn subscription(name: &str, receiver: &Receiver) -> Value {
        let delivery = json!({"mode": "webhook", "url": receiver.url, "secret": receiver.secret()});
        json!({"name": name, "arguments": {}, "delivery": delivery, "cursor": null})
    }

    /// Subscribes a receiver that serves TLS, or renews that, and gives the result.
    pub async fn subscribe(&mut self, name: &str, receiver: &Receiver) -> Value {
        let params = Self::subscription(name, receiver);
        self.request("events/subscribe", params)
            .await
            .result()
            .clone()
    }
}
