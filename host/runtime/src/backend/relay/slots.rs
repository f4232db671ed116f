//! A deployment's instances for servers, which its sessions compete for, and its tenant's room for
//! them.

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

pub(super) struct ServerSlots {
    free: Arc<Semaphore>,
    full: LimitReached,
    holders: Holders,
    /// The servers of all the tenant's deployments.
    of_tenant: Arc<Holders>,
}

/// Some servers that have had a slot.
#[derive(Default)]
pub(super) struct Holders(Mutex<Vec<Weak<Server>>>);

impl ServerSlots {
    pub fn new(limits: &Limits, of_tenant: Arc<Holders>) -> Self {
        Self {
            free: Arc::new(Semaphore::new(limits.size(Limit::Instances))),
            full: limits.reached(Limit::Instances),
            holders: Holders::default(),
            of_tenant,
        }
    }

    /// The slots from which a server on HTTP takes one for each further request that it has open.
    pub fn free(&self) -> &Arc<Semaphore> {
        &self.free
    }

    pub async fn take(&self, server: &Arc<Server>) -> Result<OwnedSemaphorePermit, RpcError> {
        let acquiring = timeout(PATIENCE, self.free.clone().acquire_owned());
        let acquired = tokio::select! {
            biased;
            acquired = acquiring => acquired,
            never = self.make_room(server) => match never {},
        };
        let Ok(Ok(slot)) = acquired else {
            return Err(overloaded(self.full));
        };
        let _ = timeout(PATIENCE, self.make_room_in_tenant(server)).await;
        self.holders.add(server);
        self.of_tenant.add(server);
        Ok(slot)
    }

    /// Stops idle servers one at a time, since the slot that one frees may go to an earlier waiter.
    /// One whose events are awaited goes only for a client that is active, or two such servers
    /// would stop each other for ever.
    async fn make_room(&self, server: &Server) -> Infallible {
        loop {
            let is_active = !server.attachment.binding().agent.is_idle();
            let oldest = self.holders.longest_idle();
            let oldest = oldest.filter(|_| self.free.available_permits() == 0);
            if let Some(oldest) = oldest.filter(|it| is_active || !it.attachment.must_run()) {
                evict(&oldest, self.full).await;
            }
            sleep(RECHECK).await;
        }
    }

    /// Stops idle servers of any deployment while the tenant is short of instances or memory. Those
    /// whose events are awaited stay.
    async fn make_room_in_tenant(&self, server: &Server) {
        let context = server.attachment.context();
        while let Some(lack) = context
            .account()
            .lack_for(context.limits.get(Limit::Memory))
            && let Some(oldest) = self.of_tenant.longest_idle()
            && !oldest.attachment.must_run()
        {
            evict(&oldest, lack).await;
        }
    }
}

async fn evict(server: &Server, reached: LimitReached) {
    server.link.end(Ending::Evicted(overloaded(reached)));
    server.link.ended().cancelled().await;
}

impl Holders {
    fn add(&self, server: &Arc<Server>) {
        let mut holders = self.0.lock();
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push(Arc::downgrade(server));
    }

    /// Few HTTP clients end their sessions, so the server that has been idle longest gives way. One
    /// whose events are awaited goes last.
    fn longest_idle(&self) -> Option<Arc<Server>> {
        let holders = self.0.lock().clone();
        let holders = holders.iter().filter_map(Weak::upgrade);
        let idle = holders.filter(|it| it.can_give_way());
        idle.min_by_key(|it| (it.attachment.must_run(), it.requests.last_used()))
    }
}
