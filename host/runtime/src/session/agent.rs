//! The agent's side of a session, which is the same whatever the backend.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vivarium_policy::{Limit, Limits};
use vivarium_protocol::{RpcError, jsonrpc::Params};
use vivarium_quota::Account;

use super::{
    Replica, Severity, flow::overloaded, handshake::Handshake, observer::SetLevel, peer::Peer,
};

/// What a session knows of its agent, and the way to reach it.
pub(crate) struct Agent {
    /// The account of the tenant towards which the agent's messages count.
    pub account: Arc<Account>,
    pub limits: Arc<Limits>,
    pub blob_base: Arc<str>,
    pub peer: Peer,
    pub receipts: Receipts,
    /// Tracks the requests that did not finish at once.
    pub tasks: TaskTracker,
    /// Once this is cancelled the agent will send nothing more, though it may still be reading.
    pub input_ended: CancellationToken,
    pub closed: CancellationToken,
    most_waiting: usize,
    handshake: OnceLock<Handshake>,
    log_level: Mutex<Option<Severity>>,
    replica: OnceLock<Arc<Replica>>,
}

impl Agent {
    pub(super) fn new(
        account: Arc<Account>,
        limits: Arc<Limits>,
        most_waiting: usize,
        blob_base: Arc<str>,
    ) -> Arc<Self> {
        Arc::new(Self {
            account,
            limits,
            blob_base,
            peer: Peer::default(),
            receipts: Receipts::default(),
            tasks: TaskTracker::new(),
            input_ended: CancellationToken::new(),
            closed: CancellationToken::new(),
            most_waiting,
            handshake: OnceLock::new(),
            log_level: Mutex::default(),
            replica: OnceLock::new(),
        })
    }

    pub fn handshake(&self) -> Option<&Handshake> {
        self.handshake.get()
    }

    /// Refuses a second handshake, which could trade a narrow grant for a plain session's.
    pub(super) fn set_handshake(&self, handshake: Handshake) -> Result<(), RpcError> {
        self.handshake
            .set(handshake)
            .map_err(|_| RpcError::invalid_request("This session is already initialized"))
    }

    /// Whether the agent has declared in `initialize` that it sends grants.
    pub fn is_mcpl(&self) -> bool {
        self.handshake().is_some_and(|it| it.edge.mcpl)
    }

    pub fn is_older_mcpl(&self) -> bool {
        self.handshake().is_some_and(|it| it.is_older_mcpl)
    }

    pub fn log_level(&self) -> Option<Severity> {
        *self.log_level.lock()
    }

    /// Takes the parameters of `logging/setLevel`.
    pub fn set_log_level(&self, params: Params<'_>) -> Result<(), RpcError> {
        *self.log_level.lock() = Some(params.parse::<SetLevel>()?.level);
        Ok(())
    }

    /// The copy of the session that other hosts may adopt. A tenant's child sessions share their
    /// parent's.
    pub fn replica(&self) -> Option<&Arc<Replica>> {
        self.replica.get()
    }

    pub fn set_replica(&self, replica: Arc<Replica>) {
        let _ = self.replica.set(replica);
    }

    /// Resolves once other hosts know of every change to the session so far.
    pub async fn replicated(&self) -> Result<(), RpcError> {
        match self.replica() {
            Some(replica) => replica.saved().await.map_err(RpcError::internal),
            None => Ok(()),
        }
    }

    /// Bounds the requests of every kind that the session has waiting.
    pub fn check_room(&self) -> Result<(), RpcError> {
        if self.tasks.len() >= self.most_waiting {
            return Err(overloaded(self.limits.reached(Limit::QueuedCalls)));
        }
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && !self.peer.is_attached()
    }

    pub fn spawn_until_closed(&self, work: impl Future<Output = ()> + Send + 'static) {
        // The task would hold the memory of a future that was not boxed twice.
        let work = Box::pin(work);
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(work));
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.peer.detach();
    }
}

/// Counts the receipts that the host owes the agent for its grants. Until it has read them, an
/// agent does not accept what it granted (MCPL §6.7).
#[derive(Default)]
pub(crate) struct Receipts(watch::Sender<usize>);

impl Receipts {
    pub fn owe(&self) {
        self.0.send_modify(|owed| *owed += 1);
    }

    pub fn pay(&self) {
        self.0.send_modify(|owed| *owed -= 1);
    }

    pub fn owed(&self) -> usize {
        *self.0.borrow()
    }

    /// Resolves at a moment when none is owed.
    pub async fn all_paid(&self) {
        if self.owed() > 0 {
            let _ = self.0.subscribe().wait_for(|owed| *owed == 0).await;
        }
    }
}
