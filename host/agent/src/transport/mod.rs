//! Carries messages. A transport hands whatever arrives to the [`Inbox`], and ends it when the line
//! is lost.

mod dialler;
mod http;
mod websocket;

use std::sync::Arc;

pub use dialler::Dialler;
use vivarium_protocol::Revision;

use crate::{Error, inbox::Inbox};

pub(crate) const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub(crate) enum Transport {
    WebSocket(websocket::Socket),
    Http(Arc<http::Session>),
}

impl Transport {
    pub async fn open(dialler: Dialler, inbox: Arc<Inbox>) -> Result<Self, Error> {
        if dialler.address.is_websocket() {
            websocket::Socket::open(&dialler, inbox)
                .await
                .map(Self::WebSocket)
        } else {
            Ok(Self::Http(http::Session::new(dialler, inbox)))
        }
    }

    /// Sends a request. On HTTP this also reads the answer, so the caller drops it once that is in.
    pub async fn request(&self, text: String) -> Result<(), Error> {
        match self {
            Self::WebSocket(socket) => socket.send(text).await,
            Self::Http(session) => session.request(text).await,
        }
    }

    /// Sends a notification or a response.
    pub async fn send(&self, text: String) -> Result<(), Error> {
        match self {
            Self::WebSocket(socket) => socket.send(text).await,
            Self::Http(session) => {
                session.post(text).await?;
                Ok(())
            }
        }
    }

    pub fn set_revision(&self, revision: Revision) {
        if let Self::Http(session) = self {
            session.set_revision(revision);
        }
    }

    /// Lets the server speak unasked, and if `wait` is set, returns only once it can.
    pub async fn listen(&self, wait: bool) {
        if let Self::Http(session) = self {
            session.listen(wait).await;
        }
    }

    pub fn is_listening(&self) -> bool {
        match self {
            Self::WebSocket(_) => true,
            Self::Http(session) => session.is_listening(),
        }
    }

    pub async fn close(&self) {
        match self {
            Self::WebSocket(socket) => socket.close().await,
            Self::Http(session) => session.close().await,
        }
    }
}
