//! A deployment's instances for servers, which its sessions compete for.

use std::{
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use vivarium_policy::{Limit, LimitReached, Limits};
use vivarium_protocol::RpcError;

use super::{link::Ending, server::Server};
use crate::session::flow::overloaded;

/// How long a server waits for another to give way.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often a server that waits for a slot looks again for one that can give way.
const RECHECK: Duration = Duration::from_millis(100);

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

    pub(super) async fn take(
        &self,
        server: &Arc<Server>,
    ) -> Result<OwnedSemaphorePermit, RpcError> {
        let acquiring = timeout(PATIENCE, self.free.clone().acquire_owned());
        let acquired = tokio::select! {
            biased;
            acquired = acquiring => acquired,
            never = self.make_room(server) => match never {},
        };
        let Ok(Ok(slot)) = acquired else {
            return Err(overloaded(self.full));
        };
        let mut holders = self.holders.lock();
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push(Arc::downgrade(server));
        Ok(slot)
    }

    /// Stops idle servers one at a time, since the slot that one frees may go to an earlier waiter.
    /// One whose events are awaited goes only for a client that is active, or two such servers
    /// would stop each other for ever.
    async fn make_room(&self, server: &Server) -> Infallible {
        loop {
            let is_active = !server.attachment.binding().agent.is_idle();
            let oldest = self
                .longest_idle()
                .filter(|_| self.free.available_permits() == 0);
            if let Some(oldest) = oldest.filter(|it| is_active || !it.attachment.must_run()) {
                oldest.link.end(Ending::Evicted(overloaded(self.full)));
                oldest.link.ended().cancelled().await;
            }
            sleep(RECHECK).await;
        }
    }

    /// Few HTTP clients end their sessions, so the server that has been idle longest gives way. One
    /// whose events are awaited goes last.
    fn longest_idle(&self) -> Option<Arc<Server>> {
        let holders = self.holders.lock().clone();
        let holders = holders.iter().filter_map(Weak::upgrade);
        let idle = holders.filter(|it| it.can_give_way());
        idle.min_by_key(|it| (it.attachment.must_run(), it.requests.last_used()))
    }
}
