//! An HTTP client that the test, in a balancer's place, sends to one host or another.

use reqwest::{Method, RequestBuilder, Response, header::HeaderMap};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::{
    harness::{Cluster, Http, Reply, http_client, in_time},
    mcp::client::{forward, post, stateless, tool_call},
};

/// In place of a host's number.
pub const NGINX: usize = 3;

#[derive(Clone)]
pub struct Roamer {
    /// By host, and then the balancer's.
    urls: [String; 4],
    pub headers: HeaderMap,
}

/// The messages of one response.
pub struct Stream(UnboundedReceiver<(Value, Option<u64>)>);

impl Roamer {
    pub fn new(cluster: &Cluster, place: &str, token: &str) -> Self {
        let direct = |host| format!("http://{}/t/{place}", cluster.address(host));
        Self {
            urls: [direct(0), direct(1), direct(2), cluster.http(place)],
            headers: Http::new("", token).headers,
        }
    }

    pub async fn initialize(mut self, host: usize, revision: &str, capabilities: Value) -> Self {
        let info = json!({"name": "vivarium-tests", "version": "1"});
        let hello =
            json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": info});
        let response = self.start(host, "initialize", hello).await;
        self.headers.insert(
            "mcp-session-id",
            response.headers()["mcp-session-id"].clone(),
        );
        Stream::of(response).reply().await.result();
        self
    }

    /// An MCPL session that has enabled these feature sets.
    pub async fn join(self, host: usize, enabled: &[&str]) -> Self {
        let mcpl = json!({"version": "0.5", "pushEvents": true, "featureSets": true});
        let agent = self
            .initialize(host, "2025-11-25", json!({"experimental": {"mcpl": mcpl}}))
            .await;
        agent.enable(host, enabled).await;
        agent
    }

    pub async fn enable(&self, host: usize, enabled: &[&str]) {
        let grant = json!({"effectiveCapabilities": ["tools", "pushEvents"], "enabled": enabled});
        assert_eq!(
            self.request(host, "featureSets/update", grant)
                .await
                .result()["accepted"],
            true
        );
    }

    pub fn to(&self, host: usize, method: Method) -> RequestBuilder {
        http_client()
            .request(method, &self.urls[host])
            .headers(self.headers.clone())
    }

    pub async fn send(&self, host: usize, message: Value) -> Response {
        self.to(host, Method::POST)
            .body(message.to_string())
            .send()
            .await
            .unwrap()
    }

    pub async fn start(&self, host: usize, method: &str, params: Value) -> Response {
        self.send(
            host,
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
        )
        .await
    }

    pub async fn request(&self, host: usize, method: &str, params: Value) -> Reply {
        Stream::of(self.start(host, method, params).await)
            .reply()
            .await
    }

    pub async fn call(&self, host: usize, tool: &str, arguments: Value) -> Reply {
        self.request(host, "tools/call", tool_call(tool, arguments))
            .await
    }

    pub async fn ping(&self, host: usize) -> u16 {
        self.start(host, "ping", json!({})).await.status().as_u16()
    }

    pub async fn listen(&self, host: usize) -> Stream {
        Stream::of(self.to(host, Method::GET).send().await.unwrap())
    }

    /// A request of 2026-07-28, from a client that answers questions and has tasks.
    pub async fn start_alone(&self, host: usize, method: &str, params: Value) -> Response {
        let (mut message, mut capabilities) =
            (stateless(method, params), crate::mcp::ask::everything());
        capabilities["extensions"] = json!({"io.modelcontextprotocol/tasks": {}});
        message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities;
        let mut http = Http::new(&self.urls[host], "");
        http.headers = self.headers.clone();
        post(&http, &message).send().await.unwrap()
    }

    pub async fn alone(&self, host: usize, method: &str, params: Value) -> Reply {
        Stream::of(self.start_alone(host, method, params).await)
            .reply()
            .await
    }

    pub async fn call_alone(&self, host: usize, tool: &str, arguments: Value) -> Reply {
        self.alone(host, "tools/call", tool_call(tool, arguments))
            .await
    }
}

impl Stream {
    #[track_caller]
    pub fn of(response: Response) -> Self {
        assert_eq!(response.status(), 200, "{response:?}");
        let (sender, receiver) = unbounded_channel();
        tokio::spawn(forward(response, None, sender));
        Self(receiver)
    }

    /// None at its end.
    pub async fn next(&mut self) -> Option<Value> {
        in_time("a message", self.0.recv())
            .await
            .map(|(message, _)| message)
    }

    /// Skips to the next message with this method.
    pub async fn find(&mut self, method: &str) -> Value {
        loop {
            let message = self
                .next()
                .await
                .unwrap_or_else(|| panic!("the stream ended before {method}"));
            if message["method"] == method {
                return message;
            }
        }
    }

    pub async fn rest(mut self) -> Vec<Value> {
        let mut messages = Vec::new();
        while let Some(message) = self.next().await {
            messages.push(message);
        }
        messages
    }

    pub async fn reply(self) -> Reply {
        Reply(
            self.rest()
                .await
                .pop()
                .expect("the stream ended without a reply"),
        )
    }
}
