//! A remote server with the one tool `echo`, any of whose answers a test can replace.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse as _, Response},
};
use serde_json::{Value, json};

use crate::harness::{Run, serve_site};

#[derive(Clone, Debug)]
pub struct Seen {
    pub verb: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub message: Value,
}

pub struct Mock {
    pub origin: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Seen {
    pub fn is(&self, method: &str) -> bool {
        self.message["method"] == method
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |it| it.to_str().unwrap())
    }

    /// The text that `echo` was called with.
    pub fn text(&self) -> &str {
        let text = self.message["params"]["arguments"]["text"].as_str();
        text.unwrap_or_default()
    }

    pub fn answer(&self, result: Value) -> Response {
        Json(json!({"jsonrpc": "2.0", "id": self.message["id"], "result": result})).into_response()
    }

    pub fn say(&self, text: &str) -> Response {
        self.answer(json!({"content": [{"type": "text", "text": text}]}))
    }

    fn usual_answer(&self) -> Response {
        match self.message["method"].as_str() {
            _ if self.verb != Method::POST => StatusCode::METHOD_NOT_ALLOWED.into_response(),
            _ if self.message["id"].is_null() => StatusCode::ACCEPTED.into_response(),
            Some("initialize") => self.answer(json!({
                "protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                "serverInfo": {"name": "mock", "version": "1"},
            })),
            Some("tools/list") => {
                self.answer(json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}))
            }
            Some("tools/call") => self.say(self.text()),
            _ => self.answer(json!({})),
        }
    }
}

impl Mock {
    pub async fn plain() -> Self {
        Self::with(|_| None).await
    }

    pub async fn with(replace: impl Fn(&Seen) -> Option<Response> + Send + Sync + 'static) -> Self {
        let (seen, replace) = (Arc::<Mutex<Vec<Seen>>>::default(), Arc::new(replace));
        let log = seen.clone();
        let handler = move |verb: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let request = Seen {
                verb,
                uri,
                headers,
                message: serde_json::from_slice(&body).unwrap_or_default(),
            };
            log.lock().unwrap().push(request.clone());
            std::future::ready(replace(&request).unwrap_or_else(|| request.usual_answer()))
        };
        let origin = serve_site(Router::new().fallback(handler)).await;
        Self { origin, seen }
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    pub fn run(&self) -> Run {
        Run::file(self.url())
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn all(&self, method: &str) -> Vec<Seen> {
        Vec::from_iter(self.seen().into_iter().filter(|seen| seen.is(method)))
    }
}
