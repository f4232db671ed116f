//! The only way out to the network, for `wasi:http`, host-sent requests and sockets alike.
//!
//! An [`Outbound`] request has passed every check that needs no I/O and holds its secrets. The
//! dialler checks its addresses and connects. What comes back is redacted before anyone sees it.
//! Nothing here spawns a task or pools a connection, so dropping a future closes its socket.

mod buffers;
mod dial;
mod error;
mod exchange;
mod fetch;
mod outbound;
mod proxy;
mod socket;
mod tls;
mod upload;
mod wire;

use std::sync::Arc;

use governor::{DefaultDirectRateLimiter, Quota};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vivarium_policy::{Limit, LimitReached, Limits};

pub use self::socket::Socket;
pub(crate) use self::{
    error::NetError,
    exchange::{Download, whole},
    outbound::{MAX_FIELD_BYTES, Outbound, check_method, header_map, is_reserved_header},
    socket::MAX_REASON_BYTES,
    upload::Upload,
};
use crate::enclosure::meter;

/// A lookup holds a thread and cannot be cancelled, so it may outlive the request that counts it.
const MAX_LOOKUPS: usize = 4;

/// How much of the network one deployment is using.
pub(crate) struct Meters {
    rate: DefaultDirectRateLimiter,
    open: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
}

impl Meters {
    pub fn new(limits: &Limits) -> Self {
        Self {
            rate: meter(limits, Limit::OutboundRate, Quota::per_minute),
            open: Arc::new(Semaphore::new(limits.size(Limit::OpenRequests))),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }

    /// Counts a request. It is open until the result is dropped.
    fn admit(&self, limits: &Limits) -> Result<OwnedSemaphorePermit, LimitReached> {
        let slot = self
            .open
            .clone()
            .try_acquire_owned()
            .map_err(|_| limits.reached(Limit::OpenRequests))?;
        self.rate
            .check()
            .map_err(|_| limits.reached(Limit::OutboundRate))?;
        Ok(slot)
    }
}
