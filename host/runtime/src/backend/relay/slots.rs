//! A deployment's instances for servers, which its sessions compete for.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use vivarium_policy::{Limit, LimitReached, Limits};
use vivarium_protocol::RpcError;

use super::{link::Ending, server::Server};
use crate::session::flow::overloaded;

/// How long a server waits for another to give way.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct ServerSlots {
    free: Arc<Semaphore>,
    full: LimitReached,
    holders: Mutex<Vec<Weak<Server>>>,
}

impl ServerSlots {
    pub fn new(limits: &Limits) -> Self {
        Self {
            free: Arc::new(Semaphore::new(limits.size(Limit::Instances))),
            full: limits.reached(Limit::Instances),
            holders: Mutex::default(),
        }
    }

    /// The slots from which a server on HTTP takes one for each further request that it has open.
    pub(super) fn free(&self) -> &Arc<Semaphore> {
        &self.free
    }

    /// Few HTTP clients end their sessions, so the server that has been idle longest gives way. One
    /// whose events are awaited goes last, and never for another whose agent is away.
    pub(super) async fn take(
        &self,
        server: &Arc<Server>,
    ) -> Result<OwnedSemaphorePermit, RpcError> {
        if self.free.available_permits() == 0 {
            let holders: Vec<_> = self
                .holders
                .lock()
                .iter()
                .filter_map(Weak::upgrade)
                .collect();
            let is_away = server.attachment.is_away();
            let idle = holders
                .iter()
                .filter(|it| it.can_give_way() && !(is_away && it.attachment.must_run()));
            let oldest = idle.min_by_key(|it| (it.attachment.must_run(), it.requests.last_used()));
            if let Some(oldest) = oldest {
                oldest.link.end(Ending::Evicted(overloaded(self.full)));
            }
        }
        let acquiring = tokio::time::timeout(PATIENCE, self.free.clone().acquire_owned());
        let Ok(Ok(slot)) = acquiring.await else {
            return Err(overloaded(self.full));
        };
        let mut holders = self.holders.lock();
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push(Arc::downgrade(server));
        Ok(slot)
    }
}
