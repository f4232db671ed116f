//! Writing the audit log behind the calls' backs, and forgetting its old entries.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;
use vivarium_store::{AuditFilter, Error, Millis, Store};

use crate::{Trail, recover};

/// How long an entry waits for company. A host that is killed loses this much of what no commit
/// holds.
const PACE: Duration = Duration::from_secs(1);
/// How often a host looks for what others have left. It also looks when it starts, and when the log
/// is read.
const RECOVER_EVERY: Duration = Duration::from_secs(60);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);
const DAY: Millis = 24 * 3600 * 1000;

#[derive(Clone)]
pub struct Auditor {
    store: Store,
    pub trail: Arc<Trail>,
    closed: CancellationToken,
}

impl Auditor {
    pub fn start(store: Store) -> Self {
        let auditor = Self {
            store,
            trail: Arc::default(),
            closed: CancellationToken::new(),
        };
        tokio::spawn(auditor.clone().keep_writing());
        auditor
    }

    /// Call it before serving a deployment, or with empty names every tenant. Unless
    /// [`Self::close`] then writes all the entries, the log will show a gap there.
    pub async fn cover(&self, tenant: &str, deployment: &str) {
        if let Err(error) = self.store.enrol_audit_writer(tenant, deployment).await {
            tracing::warn!("The audit log cannot record that this host has started yet: {error}");
        }
        let store = self.store.clone();
        let recovering = async move {
            loop {
                tokio::time::sleep(RECOVER_EVERY).await;
                try_to_recover(&store).await;
            }
        };
        try_to_recover(&self.store).await;
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(recovering));
    }

    async fn keep_writing(self) {
        let mut is_failing = false;
        loop {
            let due = async {
                if !is_failing {
                    self.trail.news().await;
                }
                tokio::time::sleep(PACE).await;
            };
            let Some(()) = self.closed.run_until_cancelled(due).await else {
                return;
            };
            let failure = self.trail.write(&self.store).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                tracing::warn!("The audit log is waiting for the store: {error}");
            }
            is_failing = failure.is_some();
        }
    }

    /// Returns once what this host has noted so far can be read, or cannot be written for now.
    pub async fn flush(&self) {
        let Self { store, trail, .. } = self.clone();
        // This runs in a task, since a reader may leave halfway.
        let flushing = async move {
            let _ = trail.write(&store).await;
            try_to_recover(&store).await;
        };
        let _ = tokio::spawn(flushing).await;
    }

    /// From now on deletes the entries that match once they are this old. No days means never.
    pub fn keep_for(&self, days: u32, filter: AuditFilter) {
        let store = self.store.clone();
        let pruning = async move {
            loop {
                match store
                    .prune_audit(&filter, store.now() - Millis::from(days) * DAY)
                    .await
                {
                    Ok(()) | Err(Error::Closed) => {}
                    Err(error) => {
                        tracing::warn!("Cannot delete old entries of the audit log: {error}")
                    }
                }
                tokio::time::sleep(PRUNE_EVERY).await;
            }
        };
        if days > 0 {
            tokio::spawn(self.closed.clone().run_until_cancelled_owned(pruning));
        }
    }

    pub async fn close(&self) {
        self.closed.cancel();
        if let Err(error) = self.trail.write(&self.store).await {
            tracing::error!(
                "The last entries of the audit log are lost, and it will show a gap: {error}"
            );
        } else if let Err(error) = self.store.withdraw_audit_writer().await {
            tracing::warn!("The audit log will show a gap, though it lacks nothing: {error}");
        }
    }
}

/// What fails is tried again, and the writes that meet the same fault report it.
async fn try_to_recover(store: &Store) {
    if let Err(error) = recover(store).await {
        tracing::debug!("Cannot bring what other hosts have left into the audit log: {error}");
    }
}
