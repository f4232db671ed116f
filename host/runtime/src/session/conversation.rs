//! What a transport holds: a session with one deployment, or with several.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use vivarium_policy::Limits;
use vivarium_protocol::{Message, envelope::Meta, json};

use super::{Aggregate, Handled, Outlet, Session};

/// Each method is that of [`Session`].
#[derive(Clone)]
pub enum Conversation {
    One(Arc<Session>),
    Many(Arc<Aggregate>),
}

macro_rules! either {
    ($conversation:expr, $session:ident => $does:expr) => {
        match $conversation {
            Conversation::One($session) => $does,
            Conversation::Many($session) => $does,
        }
    };
}

impl Conversation {
    pub fn limits(&self) -> &Limits {
        match self {
            Self::One(session) => session.deployment.limits(),
            Self::Many(aggregate) => &aggregate.limits,
        }
    }

    /// Resolves when the agent's next message should be read. One busy deployment must not stop an
    /// aggregate's input.
    pub async fn room(&self) {
        if let Self::One(session) = self {
            session.deployment.room().await;
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.closing(), other.closing())
    }

    pub fn is_initialized(&self) -> bool {
        either!(self, session => session.is_initialized())
    }

    pub fn attach(&self, outlet: Outlet) {
        either!(self, session => session.attach(outlet));
    }

    pub fn receive(&self, text: &str, outlet: &Outlet) -> Handled {
        either!(self, session => session.receive(&json::mend(text), outlet))
    }

    pub fn handle(&self, message: Message<'_>, outlet: &Outlet) -> Handled {
        either!(self, session => session.handle(message, outlet))
    }

    /// The same for a request whose `_meta` has been read.
    pub fn answer(&self, request: Message<'_>, meta: Meta, outlet: &Outlet) -> Handled {
        match (self, request) {
            (Self::One(session), Message::Request { id, method, params }) => {
                session.answer(id, &method, params, meta, outlet)
            }
            (_, request) => self.handle(request, outlet),
        }
    }

    pub fn is_idle(&self) -> bool {
        either!(self, session => session.is_idle())
    }

    pub async fn answered(&self) {
        either!(self, session => session.answered().await);
    }

    pub fn is_closed(&self) -> bool {
        self.closing().is_cancelled()
    }

    pub async fn closed(&self) {
        self.closing().cancelled().await;
    }

    pub fn close(&self) {
        either!(self, session => session.close());
    }

    pub(super) fn peer(&self) -> &super::Peer {
        either!(self, session => &session.peer)
    }

    pub(super) fn closing(&self) -> &CancellationToken {
        either!(self, session => &session.closed)
    }
}
