//! Our half of the JSON-RPC conversation: requests with deadlines, and the task that sends replies.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use serde::Serialize;
use serde_json::json;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::TaskTracker;
use vivarium_protocol::{Id, jsonrpc};

use crate::{
    Error,
    audit::Sender,
    inbox::{Answer, Extras, Inbox},
    transport::Transport,
};

const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Peer {
    pub inbox: Arc<Inbox>,
    pub transport: Arc<Transport>,
    next_id: AtomicU64,
    writer: TaskTracker,
}

impl Peer {
    pub fn new(inbox: Arc<Inbox>, transport: Transport, outgoing: mpsc::Receiver<String>) -> Self {
        let (transport, writer) = (Arc::new(transport), TaskTracker::new());
        writer.spawn(write(inbox.clone(), transport.clone(), outgoing));
        writer.close();
        Self {
            inbox,
            transport,
            next_id: AtomicU64::new(0),
            writer,
        }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Dropping the future cancels the request, and so does its deadline.
    pub async fn request(
        &self,
        id: u64,
        method: &str,
        params: impl Serialize,
        extras: Extras,
        limit: Duration,
    ) -> Answer {
        let id = Id::from(id);
        let text = jsonrpc::request(&id, method, params);
        let mut answer = self.inbox.expect(id.clone(), extras)?;
        self.inbox.audit.note(Sender::Agent, &text);
        let outstanding = Outstanding {
            inbox: &self.inbox,
            id,
            cancellable: method != "initialize",
        };
        let exchange = async {
            let sent = tokio::select! {
                biased;
                answer = &mut answer => return answer.map_err(|_| self.inbox.why_ended())?,
                sent = self.transport.request(text) => sent,
            };
            match sent {
                Ok(()) => answer.await.map_err(|_| self.inbox.why_ended())?,
                Err(error) => answer.try_recv().map_err(|_| error)?,
            }
        };
        timeout(limit, exchange).await.map_err(|_| {
            self.inbox.audit.give_up(&outstanding.id, "timeout");
            Error::Timeout {
                what: method.into(),
                after: limit,
            }
        })?
    }

    /// Returns once the notification has left, so that what follows cannot overtake it.
    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<(), Error> {
        let text = jsonrpc::notification(method, params);
        send(&self.inbox, &self.transport, text).await
    }

    pub async fn close(&self) {
        self.hang_up();
        self.writer.wait().await;
    }

    pub fn hang_up(&self) {
        self.inbox.end(Error::Closed("the agent closed it".into()));
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.hang_up();
    }
}

struct Outstanding<'a> {
    inbox: &'a Inbox,
    id: Id,
    /// MCP forbids cancelling `initialize`.
    cancellable: bool,
}

impl Drop for Outstanding<'_> {
    fn drop(&mut self) {
        self.inbox.audit.give_up(&self.id, "unanswered");
        if self.inbox.forget(&self.id) && self.cancellable {
            let notice =
                jsonrpc::notification("notifications/cancelled", json!({"requestId": self.id}));
            let _ = self.inbox.outgoing.try_send(notice);
        }
    }
}

async fn send(inbox: &Inbox, transport: &Transport, text: String) -> Result<(), Error> {
    inbox.audit.note(Sender::Agent, &text);
    let stalled = |_| Error::Closed(format!("the server took no message for {SEND_TIMEOUT:?}"));
    timeout(SEND_TIMEOUT, transport.send(text))
        .await
        .map_err(stalled)?
}

async fn write(inbox: Arc<Inbox>, transport: Arc<Transport>, mut outgoing: mpsc::Receiver<String>) {
    let work = async {
        // `biased`: acknowledgements that are already queued still leave after the session has
        // ended.
        while let Some(text) = tokio::select! { biased; text = outgoing.recv() => text, () = inbox.ended.cancelled() => None }
        {
            match send(&inbox, &transport, text).await {
                Err(error @ (Error::Rpc(_) | Error::Status { .. })) => {
                    tracing::warn!("a reply was refused: {error}")
                }
                Err(error) => inbox.end(error),
                Ok(()) => {}
            }
        }
        transport.close().await;
    };
    let patience = async {
        inbox.ended.cancelled().await;
        tokio::time::sleep(FAREWELL_TIMEOUT).await;
    };
    tokio::select! { () = work => {}, () = patience => {} }
}
