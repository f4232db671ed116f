//! Counts a socket's buffers towards its tenant's `memory`.
//!
//! The WebSocket library keeps the buffers of the largest messages in and out, and shows nothing of
//! a message until it is whole. So the bytes are counted beneath it, and held until the socket
//! closes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::InspectReader;
use vivarium_policy::LimitReached;
use vivarium_quota::{Account, Held};

use crate::stream::Stream;

/// The size of the header of a server's control frame (RFC 6455 §5.5).
const CONTROL_HEAD: usize = 2;

pub(super) struct Buffers {
    /// The bytes that have arrived since the last whole message.
    unfinished: Arc<AtomicUsize>,
    incoming: Held,
    outgoing: Held,
}

impl Buffers {
    /// Starts to count what arrives on a stream. Also returns the stream that the library must
    /// read.
    pub fn beneath(stream: Stream, account: &Account) -> (Self, Stream) {
        let unfinished = Arc::<AtomicUsize>::default();
        let arrived = unfinished.clone();
        let stream = InspectReader::new(stream, move |bytes: &[u8]| {
            arrived.fetch_add(bytes.len(), Relaxed);
        });
        let buffers = Self {
            unfinished,
            incoming: account.hold(),
            outgoing: account.hold(),
        };
        (buffers, Box::new(stream))
    }
    /// Call it after each read, with the message that the read gave.
    pub fn count_incoming(&mut self, message: Option<&Message>) -> Result<(), LimitReached> {
        let arrived = self.unfinished.load(Relaxed);
        let left = match message {
            Some(Message::Ping(data) | Message::Pong(data)) => {
                arrived.saturating_sub(CONTROL_HEAD + data.len())
            }
            Some(_) => 0,
            None => arrived,
        };
        self.unfinished.store(left, Relaxed);
        self.incoming.cover(arrived)
    }

    pub fn count_outgoing(&mut self, message: &Message) -> Result<(), LimitReached> {
        self.outgoing.cover(message.len())
    }
}
