//! What carries messages to and from one run of a server: a guest's pipes, its `wasi:http`
//! handler, or the [network](super::remote).

use std::{
    borrow::Cow,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use serde::Serialize;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use vivarium_package::Kind;
use vivarium_policy::{Limit, Permit};
use vivarium_protocol::{Method, Revision, RpcError, code, jsonrpc};
use vivarium_quota::Account;
use vivarium_sandbox::{
    DeploymentContext, Fault, Stop,
    server::{Line, Purpose, ServerContext},
};

use crate::{
    MissingVariable,
    deployment::{Context, Release, calls::CallError},
    missing_variables,
};

const QUEUED_INPUT: usize = 64;

pub(super) type Headers = Vec<(Cow<'static, str>, String)>;

/// The reason why a server was stopped, or stopped.
pub(super) enum Ending {
    /// The server no longer fits its session, which starts another.
    Outdated,
    /// The server was idle, and another session needed its instance or took its place.
    Evicted(RpcError),
    Failed(RpcError),
}

pub(super) struct Link {
    /// Whether the server is a `wasi:http` handler.
    is_handler: bool,
    is_separate: AtomicBool,
    permit: Arc<Permit>,
    sandbox: Arc<DeploymentContext>,
    account: Arc<Account>,
    input: mpsc::Sender<Line>,
    /// The revision that the server chose.
    revision: OnceLock<Revision>,
    /// Whether the host has stopped reading the server's output.
    is_held_up: watch::Sender<bool>,
    stop: CancellationToken,
    /// Only the first reason counts.
    ending: OnceLock<Ending>,
    /// This is cancelled once the guest and its I/O have ended.
    ended: CancellationToken,
}

/// Whether a server's session lasts between requests, in its own memory or on a connection.
pub(super) fn holds_session(release: &Release) -> bool {
    matches!(release.profile.0, Kind::Command | Kind::Remote)
}

impl Link {
    /// Also gives the end from which the guest reads.
    pub fn new(
        context: &Context,
        release: &Release,
        permit: &Arc<Permit>,
    ) -> (Arc<Self>, mpsc::Receiver<Line>) {
        let (input, lines) = mpsc::channel(QUEUED_INPUT);
        let link = Self {
            is_handler: !holds_session(release),
            is_separate: AtomicBool::new(!holds_session(release)),
            permit: permit.clone(),
            sandbox: context.sandbox.clone(),
            account: context.account().clone(),
            input,
            revision: OnceLock::new(),
            is_held_up: watch::Sender::new(false),
            stop: context.shutdown.halted().child_token(),
            ending: OnceLock::new(),
            ended: CancellationToken::new(),
        };
        (Arc::new(link), lines)
    }

    /// Runs the guest until it ends.
    pub async fn run(&self, guest: ServerContext, lines: mpsc::Receiver<Line>) -> Fault {
        if self.is_handler {
            Box::pin(guest.run_http(lines)).await
        } else {
            Box::pin(guest.run_command(lines)).await
        }
    }

    /// Whether each request has a way of its own, which tells whose a message is.
    pub fn separates_requests(&self) -> bool {
        self.is_separate.load(Relaxed)
    }

    /// Hears which kind of transport a remote server has turned out to have.
    pub fn set_separate(&self, is_separate: bool) {
        self.is_separate.store(is_separate, Relaxed);
    }

    /// Whether a request holds an instance for as long as it is open.
    pub fn has_costly_requests(&self) -> bool {
        self.is_handler
    }

    /// Says how to give the server those of these variables that it lacks.
    pub fn advice_on(&self, variables: Vec<MissingVariable>) -> Option<String> {
        missing_variables::advice(variables, &self.permit, &self.sandbox)
    }

    /// The permit that the sandbox consults. Messages pass the session's guard instead.
    pub fn permit(&self) -> &Arc<Permit> {
        &self.permit
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn time_limit(&self, limit: Limit) -> Duration {
        self.permit.limits().time(limit)
    }

    pub fn revision(&self) -> Option<Revision> {
        self.revision.get().copied()
    }

    pub fn set_revision(&self, revision: Revision) {
        let _ = self.revision.set(revision);
    }

    pub async fn notify(&self, method: Method, params: impl Serialize) -> Result<(), RpcError> {
        let text = jsonrpc::notification(method.name(), params);
        self.write(self.line(text, Purpose::Other, Headers::new()))
            .await
    }

    /// Writes a response, which is lost if the server has ended.
    pub async fn respond(&self, text: String) {
        let line = self.line(text, Purpose::Other, Headers::new());
        let _ = self.write(line).await;
    }

    pub async fn write(&self, line: Line) -> Result<(), RpcError> {
        let sending = self.input.send(line);
        match self
            .timeout(self.time_limit(Limit::WallTime), sending)
            .await
        {
            Some(Ok(())) => return Ok(()),
            Some(Err(_closed)) => {}
            None => self.end_for_silence(),
        }
        Err(self.failure().await)
    }

    /// A server that is too far behind to take a cancellation now has no use for it.
    pub fn cancel(&self, id: u64) {
        let text = jsonrpc::notification(Method::Cancelled.name(), json!({"requestId": id}));
        let line = self.line(text, Purpose::Cancellation(id), Headers::new());
        let _ = self.input.try_send(line);
    }

    pub fn line(&self, text: String, purpose: Purpose, mut headers: Headers) -> Line {
        if let Some(revision) = self.revision.get().filter(|_| self.is_handler) {
            headers.push(("mcp-protocol-version".into(), revision.to_string()));
        }
        Line {
            held: self.account.owe(text.len()),
            text,
            purpose,
            is_setting: false,
            headers,
        }
    }

    /// Waits for something while the server's output goes unread. That time is not held against the
    /// server.
    pub async fn hold_up(&self, wait: impl Future) {
        self.is_held_up.send_replace(true);
        wait.await;
        self.is_held_up.send_replace(false);
    }

    /// Gives None once the host has been reading the server for this long, and the work has not
    /// ended.
    pub async fn timeout<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let overdue = async {
            let mut is_held_up = self.is_held_up.subscribe();
            loop {
                let _ = is_held_up.wait_for(|is_held_up| !is_held_up).await;
                tokio::select! {
                    () = tokio::time::sleep(time) => return,
                    _ = is_held_up.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            () = overdue => None,
        }
    }

    /// A token that is cancelled when the guest must stop.
    pub fn stop(&self) -> &CancellationToken {
        &self.stop
    }

    pub fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    pub fn end(&self, ending: Ending) {
        let _ = self.ending.set(ending);
        self.stop.cancel();
    }

    pub fn end_for_silence(&self) {
        let reached = self.permit.limits().reached(Limit::WallTime);
        self.end(Ending::Failed(RpcError::internal(format!(
            "The server was stopped because it answers nothing. {reached}"
        ))));
    }

    /// Resolves once the server has ended, to the error for whatever was waiting on it.
    pub async fn failure(&self) -> RpcError {
        self.ended.cancelled().await;
        match self.ending() {
            Some(Ending::Outdated) => RpcError::new(
                code::CAPABILITY_DENIED,
                "The server was restarted, because its code or its permissions changed, or one of \
                 its secrets did",
            ),
            Some(Ending::Evicted(error) | Ending::Failed(error)) => error.clone(),
            None => CallError::Stopped(Stop::Shutdown).into(),
        }
    }
}
