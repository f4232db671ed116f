//! Leases for work that may be dropped at any point, as when its session ends.

use std::{ops::Deref, sync::Arc};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use vivarium_store::{ChangeTopic, Error, Lease, Result, Scope, SubscriberId, Take};

use crate::{
    backoff::{IDLE_POLL, LEASE_POLL},
    deployment::Context,
};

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

/// The right to deliver one subscriber's events, which one reader on one host has at a time.
pub(super) struct DeliveryLease {
    context: Arc<Context>,
    name: String,
    changes: watch::Receiver<()>,
}

impl DeliveryLease {
    pub fn new(context: &Arc<Context>, subscriber: &SubscriberId) -> Self {
        Self {
            context: context.clone(),
            name: format!("deliver/{}/{}", subscriber.identity, subscriber.name),
            changes: context.scope.changes(&[ChangeTopic::Leases]),
        }
    }

    pub async fn try_acquire(&self, take: Take) -> Result<Option<LeaseGuard>> {
        LeaseGuard::acquire(&self.context.scope, &self.name, take).await
    }

    /// Waits until the lease can be had.
    pub async fn acquire(&mut self, take: Take) -> LeaseGuard {
        loop {
            match self.try_acquire(take).await {
                Ok(Some(lease)) => return lease,
                Ok(None) => {
                    let _ = timeout(IDLE_POLL, self.changes.changed()).await;
                }
                Err(error) => self.report(&error),
            }
            sleep(LEASE_POLL).await;
        }
    }

    pub fn report(&self, error: &Error) {
        self.context
            .warn(format_args!("Events are waiting for the store: {error}"));
    }
}
