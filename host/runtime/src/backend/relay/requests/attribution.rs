//! Whose a server's log line or question is, when clients that must not hear each other share the
//! server.
//!
//! Nothing on a pipe says which request a line is about. So it counts as a request's only if that
//! request has had the server to itself from the moment that it was sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use vivarium_protocol::Digest;

/// A server need neither stop nor answer a request that is cancelled, so it may be working on it
/// for this long.
const LINGER: Duration = Duration::from_secs(600);
const MAX_ABANDONED: usize = 256;

/// The clients' requests that a server may be working on, by the host's ids.
#[derive(Default)]
pub(super) struct Attribution {
    open: BTreeSet<u64>,
    /// The unanswered requests that nobody waits for, with the time at which each stops counting.
    abandoned: BTreeMap<u64, Instant>,
    /// The same time for the abandoned requests that there was no room to keep.
    overflow: Option<Instant>,
    /// The latest request, if it has overlapped no other.
    alone: Option<u64>,
    begun: u64,
    logs_between_requests: bool,
    asks_between_requests: bool,
    /// What the latest client said of itself.
    client: Option<Digest>,
    /// Until then a line may be a late one, for a client that said otherwise.
    mixed_until: Option<Instant>,
}

impl Attribution {
    /// Notes a request's `clientInfo`. Equal ones prove nothing, but different ones mean different
    /// clients.
    pub fn note_client(&mut self, description: &str) {
        let client = Digest::of(description.as_bytes());
        if self
            .client
            .replace(client)
            .is_some_and(|earlier| earlier != client)
        {
            self.mixed_until = Some(Instant::now() + LINGER);
        }
    }

    /// Returns whether the request has the server to itself.
    pub fn begin(&mut self, id: u64) -> bool {
        let now = Instant::now();
        self.abandoned.retain(|_, until| *until > now);
        self.overflow.take_if(|until| *until <= now);
        let is_alone = self.open.is_empty() && self.abandoned.is_empty() && self.overflow.is_none();
        self.alone = is_alone.then_some(id);
        self.open.insert(id);
        self.begun += 1;
        is_alone
    }

    pub fn answered(&mut self, id: u64) {
        self.open.remove(&id);
        self.abandoned.remove(&id);
    }

    pub fn abandon(&mut self, id: u64) {
        if !self.open.remove(&id) {
            return;
        }
        let until = Instant::now() + LINGER;
        if self.abandoned.len() < MAX_ABANDONED {
            self.abandoned.insert(id, until);
        } else {
            self.overflow = Some(until);
        }
    }

    /// The request that a question belongs to, if that is certain. A server that has ever asked
    /// between requests may be doing so now.
    pub fn asker(&mut self, is_host_asking: bool) -> Option<u64> {
        self.asks_between_requests |= self.is_between_requests(is_host_asking);
        self.only_request().filter(|_| !self.asks_between_requests)
    }

    /// The same for a log line.
    pub fn logger(&mut self, is_host_asking: bool) -> Option<u64> {
        self.logs_between_requests |= self.is_between_requests(is_host_asking);
        self.only_request().filter(|_| !self.logs_between_requests)
    }

    fn is_between_requests(&self, is_host_asking: bool) -> bool {
        self.begun > 0 && self.open.is_empty() && self.abandoned.is_empty() && !is_host_asking
    }

    /// The request that has the server to itself, unless another client has lately had the server.
    fn only_request(&self) -> Option<u64> {
        let is_mixed = self.mixed_until.is_some_and(|until| until > Instant::now());
        self.alone.filter(|id| self.open.contains(id) && !is_mixed)
    }

    /// Whether the server has been sent no other request since it was free to take this one.
    pub fn was_alone(&self, id: u64) -> bool {
        self.alone == Some(id)
    }

    /// Whether the server's output so far may be about more than one request.
    pub fn has_served_several(&self) -> bool {
        self.begun > 1
    }
}
