use std::{sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use vivarium_protocol::{Method, Need};

use crate::{
    Address, Error, Grant, Mode, Model, References, Wishes,
    arrival::Queue,
    audit::Audit,
    handshake::{self, Negotiation},
    inbox::{Extras, Inbox},
    inference::Inferences,
    manifest,
    peer::Peer,
    transport::{Dialler, Transport},
};

#[derive(Clone)]
pub struct Options {
    /// Sent as a Bearer header, to the dialled origin only.
    pub token: Option<String>,
    pub wishes: Wishes,
    /// How long each request may take, after the handshake. It bounds each inference too.
    pub timeout: Duration,
    /// Without a model, `inference/request` and `model/info` get an error.
    pub model: Option<Model>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            token: None,
            wishes: Wishes::default(),
            timeout: Duration::from_secs(60),
            model: None,
        }
    }
}

/// One session with one server.
pub struct Agent {
    pub(crate) peer: Arc<Peer>,
    pub(crate) timeout: Duration,
    pub(crate) queue: tokio::sync::Mutex<Queue>,
    server: Value,
    terms: Arc<Negotiation>,
}

impl Agent {
    /// Dials, shakes hands, and returns once the server's receipt for the grant is in.
    pub async fn connect(address: &Address, options: Options) -> Result<Self, Error> {
        let wanted = options.wishes.capabilities()?;
        let dialler = Dialler::new(address, options.token.as_deref())?;
        let inferences = Inferences::new(options.model, options.timeout);
        let (references, audit) = (
            References::with(dialler.clone()),
            Audit::new(address.to_string()),
        );
        let (inbox, outgoing, queue) = Inbox::new(references, inferences, audit);
        let transport = Transport::open(dialler, inbox.clone()).await?;
        let peer = Arc::new(Peer::new(inbox, transport, outgoing));
        let greeting = async {
            let server = handshake::initialize(&peer, wanted).await?;
            let terms = Arc::new(Negotiation::new(&server));
            terms.wish(&peer, &options.wishes).await?;
            Ok((server, terms))
        };
        match greeting.await {
            Ok((server, terms)) => {
                if terms.has_grants() {
                    tokio::spawn(manifest::follow(peer.clone(), terms.clone()));
                }
                Ok(Self {
                    peer,
                    timeout: options.timeout,
                    queue: queue.into(),
                    server,
                    terms,
                })
            }
            Err(error) => {
                peer.close().await;
                Err(error)
            }
        }
    }

    /// The server's whole `initialize` result.
    pub fn server(&self) -> &Value {
        &self.server
    }

    /// The server's `experimental.mcpl`, as last fetched.
    pub fn manifest(&self) -> Value {
        self.terms.manifest.lock().clone()
    }

    pub fn mode(&self) -> Mode {
        self.terms.mode.lock().clone()
    }

    /// The grant in force.
    pub fn grant(&self) -> Grant {
        self.peer.inbox.grant.lock().clone()
    }

    /// Replaces the grant.
    pub async fn regrant(&self, wishes: &Wishes) -> Result<Mode, Error> {
        self.terms.wish(&self.peer, wishes).await
    }

    pub fn references(&self) -> &References {
        &self.peer.inbox.references
    }

    /// Whether the server can speak unasked. One on HTTP need not offer an event stream.
    pub fn is_listening(&self) -> bool {
        self.peer.transport.is_listening()
    }

    /// Any request that the grant allows, with its result as it came. Dropping the future cancels
    /// it.
    pub async fn request(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<Box<RawValue>, Error> {
        self.request_with(method, params, Extras::default()).await
    }

    pub(crate) async fn request_with(
        &self,
        method: &str,
        params: impl Serialize,
        extras: Extras,
    ) -> Result<Box<RawValue>, Error> {
        self.check(method)?;
        self.peer
            .request(self.peer.next_id(), method, params, extras, self.timeout)
            .await
    }

    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<(), Error> {
        self.check(method)?;
        self.peer.notify(method, params).await
    }

    fn check(&self, method: &str) -> Result<(), Error> {
        let request = Method::parse(method).filter(|method| method.is_agent_request(false));
        let Some(Need::Capability(needed)) = request.map(Method::need) else {
            return Ok(());
        };
        self.peer
            .inbox
            .grant
            .lock()
            .require(needed)
            .map_err(|_| Error::NotGranted(needed))
    }

    /// Waits for the session to end, and says why it did.
    pub async fn ended(&self) -> Error {
        self.peer.inbox.ended.cancelled().await;
        self.peer.inbox.why_ended()
    }

    /// Sends the acknowledgements that are due, and ends the session. References can still be
    /// fetched.
    pub async fn close(&self) {
        self.peer.close().await;
    }
}

/// The task that follows the manifest shares the peer, so dropping ours would not end the session.
impl Drop for Agent {
    fn drop(&mut self) {
        self.peer.hang_up();
    }
}

pub(crate) fn read<T: DeserializeOwned>(method: &str, raw: &RawValue) -> Result<T, Error> {
    let malformed = |error: serde_json::Error| {
        format!(
            "its answer to {method} is malformed: {:.200}",
            error.to_string()
        )
    };
    serde_json::from_str(raw.get()).map_err(|error| Error::Protocol(malformed(error)))
}
