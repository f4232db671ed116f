//! The agent that the harness plays, on a session inside this process.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;
use vivarium_protocol::{BLOB_SCHEME, Revision, mcpl};
use vivarium_runtime::{
    Deployment, Handled, Outgoing, Outlet, Session, SessionOptions, SubscriberId,
};

pub const MODEL: &str = "vivarium-harness";

pub struct Peer {
    session: Arc<Session>,
    outlet: Outlet,
    outgoing: Receiver<Outgoing>,
    /// The host's requests that a test may ask for, oldest first. The rate of events bounds them.
    held: VecDeque<Value>,
    last_id: u64,
}

impl Peer {
    pub async fn open(deployment: &Arc<Deployment>) -> Result<Self> {
        let subscriber = SubscriberId {
            identity: "owner".into(),
            name: "harness".into(),
        };
        let session = deployment.open_session(SessionOptions {
            subscriber,
            blob_base: BLOB_SCHEME.into(),
        })?;
        let (outlet, outgoing) = Outlet::new();
        session.attach(outlet.clone());
        let mut peer = Self {
            session,
            outlet,
            outgoing,
            held: VecDeque::new(),
            last_id: 0,
        };
        let hello = json!({
            "protocolVersion": Revision::V2025_11_25.as_str(),
            "clientInfo": {"name": MODEL, "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {
                "elicitation": {"form": {}, "url": {}},
                "sampling": {},
                "roots": {},
                "experimental": {"mcpl": {"version": mcpl::VERSION, "featureSets": true}},
            },
        });
        peer.request("initialize", hello).await?;
        peer.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        Ok(peer)
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        let mut response = match self.send(request) {
            Handled::Reply(reply) => serde_json::from_str(&reply.text)?,
            Handled::Later | Handled::Done => loop {
                let message = self.receive().await.context("the session has ended")?;
                if message.get("method").is_none() && message["id"] == self.last_id {
                    break message;
                }
            },
        };
        if let Some(message) = response["error"]["message"].as_str() {
            bail!("{message}");
        }
        Ok(response["result"].take())
    }

    /// The host's oldest request with this method, if there is one in time.
    pub async fn take(&mut self, method: &str, patience: Duration) -> Option<Value> {
        let waiting = async {
            loop {
                if let Some(index) = self
                    .held
                    .iter()
                    .position(|request| request["method"] == method)
                {
                    return self.held.remove(index);
                }
                self.receive().await?;
            }
        };
        tokio::time::timeout(patience, waiting).await.ok()?
    }

    pub fn answer(&self, id: &Value, result: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }

    fn send(&self, message: Value) -> Handled {
        self.session.receive(&message.to_string(), &self.outlet)
    }

    /// Reads a message, and accepts whatever it offers.
    pub async fn receive(&mut self) -> Option<Value> {
        let message: Value = serde_json::from_str(&self.outgoing.recv().await?.text).ok()?;
        if let (Some(id), Some(method)) = (message.get("id"), message["method"].as_str()) {
            match method {
                "inference/request" => {}
                "model/info" => self.answer(id, json!({"id": MODEL})),
                _ => self.answer(id, json!({"accepted": true})),
            }
            if matches!(
                method,
                "push/event" | "channels/incoming" | "inference/request"
            ) {
                self.held.push_back(message.clone());
            }
        }
        Some(message)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.session.close();
    }
}
