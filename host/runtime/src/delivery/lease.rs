//! Leases for a session's work, which may be dropped at any point when the session ends.

use std::{ops::Deref, sync::Arc};

use vivarium_store::{Lease, Result, Take};

use crate::Deployment;

/// Released when dropped. A lease that was forgotten would last as long as the host.
pub(super) struct Held {
    deployment: Arc<Deployment>,
    lease: Lease,
}

impl Held {
    pub async fn acquire(
        deployment: &Arc<Deployment>,
        name: String,
        take: Take,
    ) -> Result<Option<Self>> {
        // Boxed, so that an idle session does not hold the room for it.
        let lease = Box::pin(deployment.scope.acquire(&name, take)).await?;
        Ok(lease.map(|lease| Self {
            deployment: deployment.clone(),
            lease,
        }))
    }
}

impl Deref for Held {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.deployment.scope.release(&self.lease);
    }
}
