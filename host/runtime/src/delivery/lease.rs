//! Leases for a session's work, which may be dropped at any point when the session ends.

use std::ops::Deref;

use vivarium_store::{Lease, Result, Scope, Take};

/// Releases its lease when it is dropped. A forgotten lease would last as long as the host.
pub(crate) struct LeaseGuard {
    scope: Scope,
    lease: Lease,
}

impl LeaseGuard {
    pub async fn acquire(scope: &Scope, name: &str, take: Take) -> Result<Option<Self>> {
        // The future is boxed, so that an idle session does not hold the memory for it.
        let lease = Box::pin(scope.acquire(name, take)).await?;
        Ok(lease.map(|lease| Self {
            scope: scope.clone(),
            lease,
        }))
    }
}

impl Deref for LeaseGuard {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.scope.release(&self.lease);
    }
}
