//! One agent's conversation with one deployment.

mod aggregate;
mod ask;
mod batch;
mod blobs;
mod channels;
mod conversation;
mod delivery;
mod events;
mod floor;
mod flow;
mod grant;
mod handshake;
mod hooks;
mod inference;
mod kept;
mod lease;
mod lists;
mod manifest;
mod model;
mod observer;
mod peer;
mod prompts;
mod proxy;
mod registration;
mod replica;
mod request;
mod request_state;
mod resources;
mod roster;
mod router;
mod state;
mod subscriptions;
mod tasks;
mod tools;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

pub use aggregate::{Aggregate, Opening, Roster};
pub use conversation::Conversation;
pub use flow::Throttle;
pub(crate) use flow::Turn;
use parking_lot::Mutex;
pub use peer::{Outgoing, Outlet};
pub use replica::{Found, Replica, Replicas, Unsaved};
pub use roster::OpenSession;

use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vivarium_policy::{Grant, Limit, LimitReached};
use vivarium_protocol::{Id, Message, envelope::Meta};
use vivarium_store::SubscriberId;

use self::{handshake::Handshake, peer::Peer};
use crate::{Deployment, authority::Authority};

/// Starts the name of a subscriber that lasts only as long as its session.
const TRANSIENT: char = '~';

pub struct SessionOptions {
    pub subscriber: SubscriberId,
    /// Where this agent fetches blobs, ending in `/`.
    pub blob_base: Arc<str>,
}

/// A transport must [`close`](Session::close) it.
pub struct Session {
    deployment: Arc<Deployment>,
    subscriber: Arc<SubscriberId>,
    blob_base: Arc<str>,
    opened: vivarium_store::Millis,
    handshake: OnceLock<Handshake>,
    /// The latest grant, which `authority` follows. None until there is one.
    grant: Mutex<Option<Grant>>,
    authority: Authority,
    /// Held while the grant is stored, so that the store ends with the latest.
    storing: tokio::sync::Mutex<()>,
    peer: Peer,
    /// The requests that did not finish at once, for `notifications/cancelled`.
    unfinished: Mutex<HashMap<Id, CancellationToken>>,
    tasks: TaskTracker,
    call_queue: flow::CallQueue,
    kept: kept::Kept,
    /// When a session with no handshake was last noted as a subscriber.
    enrolled: Mutex<Option<std::time::Instant>>,
    following: tokio::sync::Mutex<Option<subscriptions::Following>>,
    log_level: Mutex<Option<observer::Severity>>,
    /// The agent will send nothing more, though it may still be reading.
    input_ended: CancellationToken,
    receipts: floor::Receipts,
    /// The MCPL manifest as the agent last heard of it.
    told_manifest: Mutex<Option<Arc<serde_json::Value>>>,
    registration: registration::Registrar,
    model: Mutex<Option<Arc<vivarium_protocol::json::Object>>>,
    inferences: Mutex<hooks::Inferences>,
    streams: inference::Streams,
    proxy: proxy::Proxy,
    /// Where other hosts may adopt it. An aggregate's children have the aggregate's.
    replica: OnceLock<Arc<Replica>>,
    /// Calls whose order matters take turns here, whatever the plugin's concurrency.
    channel_lane: tokio::sync::Mutex<()>,
    lifecycle_lane: tokio::sync::Mutex<()>,
    /// Its place among the tenant's `connections`, until it closes.
    seat: Mutex<Option<vivarium_quota::ConnectionSlot>>,
    closed: CancellationToken,
}

/// What became of a message.
pub enum Handled {
    /// Write out what the outlet already holds, and then this.
    Reply(Outgoing),
    /// The response will come through the outlet, unless the request is cancelled.
    Later,
    /// It needs no answer.
    Done,
}

impl Deployment {
    pub fn open_session(
        self: &Arc<Self>,
        options: SessionOptions,
    ) -> Result<Arc<Session>, LimitReached> {
        let mut sessions = self.sessions.lock();
        if sessions.len() >= self.limits().size(Limit::Sessions) {
            sessions.retain(|_, session| session.strong_count() > 0);
        }
        if sessions.len() >= self.limits().size(Limit::Sessions) {
            return Err(self.limits().reached(Limit::Sessions));
        }
        let session = Arc::new(Session {
            deployment: self.clone(),
            subscriber: Arc::new(options.subscriber),
            blob_base: options.blob_base,
            opened: self.scope.now(),
            handshake: OnceLock::new(),
            grant: Mutex::default(),
            authority: Authority::new(self.release().nothing.clone()),
            storing: tokio::sync::Mutex::default(),
            peer: Peer::default(),
            unfinished: Mutex::default(),
            tasks: TaskTracker::new(),
            call_queue: flow::CallQueue::default(),
            kept: kept::Kept::new(self.account()),
            enrolled: Mutex::default(),
            following: Default::default(),
            log_level: Mutex::default(),
            input_ended: CancellationToken::new(),
            receipts: floor::Receipts::default(),
            told_manifest: Default::default(),
            registration: Default::default(),
            model: Default::default(),
            inferences: Default::default(),
            streams: Default::default(),
            proxy: Default::default(),
            replica: OnceLock::new(),
            channel_lane: Default::default(),
            lifecycle_lane: Default::default(),
            seat: Some(self.account().traffic.take_connection()?).into(),
            closed: CancellationToken::new(),
        });
        sessions.insert(Arc::as_ptr(&session).addr(), Arc::downgrade(&session));
        Ok(session)
    }
}

impl Session {
    pub fn deployment(&self) -> &Arc<Deployment> {
        &self.deployment
    }

    /// Whether the agent has opened with `initialize`, or with a request that needs none.
    pub fn is_initialized(&self) -> bool {
        self.handshake.get().is_some() || self.enrolled.lock().is_some()
    }

    /// Where messages go that belong to no request, replacing any earlier outlet.
    pub fn attach(&self, outlet: Outlet) {
        self.peer.attach(outlet);
    }

    /// Handles the text of one message, without waiting. What belongs to it goes to `outlet`.
    pub fn receive(self: &Arc<Self>, text: &str, outlet: &Outlet) -> Handled {
        let edge = self.handshake.get().map(|handshake| &handshake.edge);
        let may_batch = edge.is_some_and(|edge| batch::is_allowed(edge.revision, edge.mcpl));
        let batch = may_batch.then(|| {
            batch::receive(text, outlet, &self.tasks, |text, to| {
                self.receive_one(text, to)
            })
        });
        batch
            .flatten()
            .unwrap_or_else(|| self.receive_one(text, outlet))
    }

    fn receive_one(self: &Arc<Self>, text: &str, outlet: &Outlet) -> Handled {
        match Message::parse(text, self.deployment.limits().size(Limit::JsonDepth)) {
            Ok(message) => self.handle(message, outlet),
            Err(malformed) => {
                Handled::Reply(Outgoing::error(malformed.id.as_ref(), &malformed.error))
            }
        }
    }

    pub fn handle(self: &Arc<Self>, message: Message<'_>, outlet: &Outlet) -> Handled {
        match message {
            Message::Request { id, method, params } => {
                return self.answer(id, &method, params, Meta::of(params), outlet);
            }
            Message::Notification { method, params } => self.notice(&method, params, outlet),
            Message::Response { id, outcome } => self.peer.resolve(id, outcome),
        }
        Handled::Done
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && !self.peer.is_attached()
    }

    /// For when the agent will send no more: resolves when every request so far has been answered.
    pub async fn answered(&self) {
        self.input_ended.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Ends the session and stops its calls. Its subscriber lives on, unless it is transient.
    pub fn close(&self) {
        {
            let (mut open, mut lingering) = (
                self.deployment.sessions.lock(),
                self.deployment.lingering.lock(),
            );
            let Some(own) = open.remove(&std::ptr::from_ref(self).addr()) else {
                return;
            };
            lingering.retain(|session| session.strong_count() > 0);
            lingering.push(own);
        }
        self.seat.lock().take();
        self.closed.cancel();
        self.peer.detach();
        let goes_on_elsewhere = self
            .replica
            .get()
            .is_some_and(|replica| !replica.is_holder());
        if self.is_transient()
            && !goes_on_elsewhere
            && self.grant.lock().is_some()
            && self.deployment.release().is_live()
        {
            self.deployment.scope.unsubscribe(&self.subscriber);
        }
    }

    fn spawn_until_closed(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Boxed, or the task would hold the room for it twice.
        tokio::spawn(
            self.closed
                .clone()
                .run_until_cancelled_owned(Box::pin(work)),
        );
    }

    fn is_transient(&self) -> bool {
        self.subscriber.name.starts_with(TRANSIENT)
    }
}
