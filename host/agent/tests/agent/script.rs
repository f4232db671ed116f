//! What the scripted servers share.

use std::time::Duration;

use axum::Router;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use vivarium_agent::{Agent, Arrival, Error, Event, Options, Wishes};

/// Returns `host:port`.
pub async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let authority = listener.local_addr().unwrap().to_string();
    tokio::spawn(async { axum::serve(listener, routes).await });
    authority
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work)
        .await
        .expect("it never happened")
}

pub trait NextEvent {
    async fn next_event(&self) -> Result<Event, Error>;
}

impl NextEvent for Agent {
    async fn next_event(&self) -> Result<Event, Error> {
        match self.next().await? {
            Arrival::Event(event) => Ok(event),
            other => panic!("{other:?}"),
        }
    }
}

pub fn request(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub fn denying(pattern: &str) -> Wishes {
    Wishes {
        deny: vec![pattern.into()],
        ..Wishes::default()
    }
}

pub fn with_token() -> Options {
    Options {
        token: Some("s3cret".into()),
        ..Options::default()
    }
}

pub fn mcpl_server() -> Value {
    let sets = json!({"news": {"uses": ["pushEvents"]}, "noise": {"uses": ["pushEvents"]}, "edit": {"uses": ["tools"]}});
    let mcpl = json!({"version": "0.5", "pushEvents": true, "inferenceRequest": true, "featureSets": sets});
    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "experimental": {"mcpl": mcpl}}})
}

pub fn result(request: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

pub fn progress(call: &Value) -> Value {
    let params = json!({"progressToken": call["params"]["_meta"]["progressToken"], "progress": 1, "total": 2});
    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
}

pub fn push(id: u64, set: &str, event: &str) -> Value {
    let params = json!({
        "featureSet": set, "eventId": event, "timestamp": "2030-01-01T00:00:00Z", "tags": ["chat:mention", "chat:ambient"],
        "payload": {"content": [{"type": "text", "text": event}]},
    });
    json!({"jsonrpc": "2.0", "id": id, "method": "push/event", "params": params})
}
