//! The agent that the harness plays, on a session inside this process.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use serde_json::{Value, json, value::to_raw_value};
use tokio::sync::mpsc::{Receiver, UnboundedReceiver, unbounded_channel};
use vivarium_protocol::{BLOB_SCHEME, Method, Revision, RpcError, json::Object, mcpl};
use vivarium_runtime::{
    Deployment, HostMessage, Outgoing, Outlet, Session, SessionOptions, SubscriberId,
};

pub const MODEL: &str = "vivarium-harness";

/// A request of the host's that a test may ask for.
pub struct HostRequest {
    pub id: u64,
    pub params: Value,
    method: Method,
}

pub struct Peer {
    session: Arc<Session>,
    outlet: Outlet,
    /// Nothing gets past the outlet's filter, but the session speaks only while this lives.
    _reader: Receiver<Outgoing>,
    /// The host bounds this channel, since it keeps only so many requests unanswered.
    requests: UnboundedReceiver<HostMessage>,
    /// The requests that no test has taken, oldest first. The rate of events bounds them.
    held: VecDeque<HostRequest>,
    /// The test's answers to the plugin's questions, by the names of the questions.
    answers: Object,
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
        let ((outlet, reader), (sender, requests)) = (Outlet::new(), unbounded_channel());
        let outlet = outlet.through(move |message| {
            if message.id.is_some() {
                let _ = sender.send(message);
            }
            None
        });
        session.attach(outlet.clone());
        let mut peer = Self {
            session,
            outlet,
            _reader: reader,
            requests,
            held: VecDeque::new(),
            answers: Object::new(),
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
        peer.request(Method::Initialize, hello).await?;
        Ok(peer)
    }

    pub fn set_answers(&mut self, answers: Object) {
        self.answers = answers;
    }

    pub async fn request(&mut self, method: Method, params: Value) -> Result<Value> {
        let session = &self.session;
        let mut outcome = session.request_through(&0.into(), method, params, &self.outlet);
        let outcome = loop {
            tokio::select! {
                outcome = &mut outcome => break outcome.context("the session has ended")?,
                Some(()) = self.receive() => {}
            }
        };
        let result = outcome.map_err(|error| anyhow!(error.message))?;
        Ok(serde_json::from_str(result.get())?)
    }

    /// The host's oldest request with this method, if there is one in time.
    pub async fn take(&mut self, method: Method, patience: Duration) -> Option<HostRequest> {
        let waiting = async {
            loop {
                if let Some(index) = self.held.iter().position(|it| it.method == method) {
                    return self.held.remove(index);
                }
                self.receive().await?;
            }
        };
        tokio::time::timeout(patience, waiting).await.ok()?
    }

    pub fn answer(&self, id: u64, outcome: Result<Value, String>) {
        let outcome = outcome.and_then(|result| to_raw_value(&result).map_err(|it| it.to_string()));
        let outcome = outcome.as_deref().map_err(RpcError::internal);
        self.session.resolve(Some(id.into()), outcome);
    }

    /// Reads a request, and accepts whatever it offers. It is safe to cancel.
    pub async fn receive(&mut self) -> Option<()> {
        let message = self.requests.recv().await?;
        let (id, method) = (message.id?, message.method);
        match (method, &message.question) {
            (_, Some(name)) => self.answer(id, self.scripted_answer(method, name)),
            (Method::RequestInference, _) => {}
            (Method::ModelInfo, _) => self.answer(id, Ok(json!({"id": MODEL}))),
            _ => self.answer(id, Ok(json!({"accepted": true}))),
        }
        if let Method::PushEvent | Method::ChannelIncoming | Method::RequestInference = method {
            let params = serde_json::from_str(message.params.get()).ok()?;
            self.held.push_back(HostRequest { id, params, method });
        }
        Some(())
    }

    /// An answer is MCP's result for the question. A form also takes its values alone, or a yes or
    /// no.
    fn scripted_answer(&self, method: Method, name: &str) -> Result<Value, String> {
        let is_form = method == Method::Elicit;
        let is_verdict = |answer: &Value| {
            matches!(
                answer["action"].as_str(),
                Some("accept" | "decline" | "cancel")
            )
        };
        match self.answers.get(name) {
            Some(Value::Bool(true)) if is_form => Ok(json!({"action": "accept", "content": {}})),
            Some(Value::Bool(false)) if is_form => Ok(json!({"action": "decline"})),
            Some(values @ Value::Object(_)) if is_form && !is_verdict(values) => {
                Ok(json!({"action": "accept", "content": values}))
            }
            Some(result @ Value::Object(_)) => Ok(result.clone()),
            Some(_) => Err(format!("the test's answer to `{name}` is not an object")),
            None => Err(format!("the test has no answer to `{name}`")),
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.session.close();
    }
}
