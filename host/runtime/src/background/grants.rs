//! The permit under which background work runs, and the fence that keeps it from committing under
//! an old one.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use vivarium_policy::{Name, Permit};
use vivarium_sandbox::{Call, ErrorKind, Failure, Pace};
use vivarium_store::{Due, Fence, Job, Lease};

use crate::{
    authority::{Authority, Revoked, Ticket},
    deployment::{Context, calls::CallOptions},
};

const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

/// The union of the grants in force, as this host last read them.
pub(crate) struct CombinedGrants {
    context: Arc<Context>,
    authority: Authority,
    /// The version of the stored grants from which the authority was derived, once they are read.
    version: watch::Sender<Option<u64>>,
    doubted: Notify,
}

impl CombinedGrants {
    pub(super) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            authority: Authority::new(context.release().nothing.clone()),
            version: watch::Sender::new(None),
            doubted: Notify::new(),
        })
    }

    pub fn version(&self) -> u64 {
        self.version.borrow().unwrap_or(0)
    }

    pub(super) fn permit(&self) -> Arc<Permit> {
        self.authority.permit()
    }

    pub(super) fn ticket(&self) -> Ticket {
        self.authority.ticket()
    }

    pub(super) fn replace(&self, permit: Arc<Permit>, version: u64) -> Revoked {
        let revoked = self.authority.replace(permit);
        self.version.send_replace(Some(version));
        revoked
    }

    /// Has the supervisor read the grants and the lease again, for a change that it may not have
    /// heard of.
    pub(super) fn doubt(&self) {
        self.doubted.notify_one();
    }

    pub(super) async fn doubted(&self) {
        self.doubted.notified().await;
    }

    /// Resolves once the permit reflects the grants that are stored now. Hold no ticket meanwhile.
    pub async fn catch_up(&self) -> Result<(), Failure> {
        let stored = Some(self.context.scope.subscribers().await?.version);
        if *self.version.borrow() >= stored {
            return Ok(());
        }
        self.doubt();
        let mut version = self.version.subscribe();
        let draining = &self.context.shutdown.draining;
        let waiting = draining.run_until_cancelled(version.wait_for(|version| *version >= stored));
        match tokio::time::timeout(CATCH_UP_PATIENCE, waiting).await {
            Ok(Some(_)) => Ok(()),
            _ => Err(Failure::new(
                ErrorKind::Unavailable,
                "The host is stopping, or has yet to apply the latest grants",
            )),
        }
    }

    /// The options of a call that runs under these grants.
    pub fn call_options<'a>(
        &'a self,
        feature_set: Option<&'a Name>,
        cancel: &'a CancellationToken,
        commit: CommitTerms<'a>,
    ) -> CallOptions<'a> {
        let owner = commit.job.and_then(|(job, _)| job.owner.clone());
        CallOptions {
            caller: owner.map(Arc::new),
            background: Some(BackgroundWork {
                grants: self,
                commit,
            }),
            ..CallOptions::new(&self.authority, feature_set, cancel)
        }
    }
}

/// What a background call needs in order to commit, and what its commit settles.
#[derive(Default)]
pub(crate) struct CommitTerms<'a> {
    pub lease: Option<&'a Lease>,
    /// The job that the commit consumes, and when it is next due.
    pub job: Option<(&'a Job, Option<Due>)>,
    /// The webhook that some subscriber must want.
    pub webhook: Option<&'a Name>,
    /// Holds back whatever the call sends next.
    pub pace: Pace,
}

/// Makes a background call's commit count only while the work is still this host's to do.
pub(crate) struct BackgroundWork<'a> {
    grants: &'a CombinedGrants,
    commit: CommitTerms<'a>,
}

impl BackgroundWork<'_> {
    pub fn grants(&self) -> &CombinedGrants {
        self.grants
    }

    /// Whether some subscriber wants this work.
    pub fn is_wanted(&self, permit: &Permit) -> bool {
        let webhook = self.commit.webhook;
        !permit.capabilities().is_empty() && webhook.is_none_or(|name| permit.has_webhook(name))
    }

    pub fn begin(&self, call: &mut Call) {
        self.fence(call);
        call.pace = self.commit.pace;
        if let Some((job, next)) = self.commit.job {
            call.transaction.settle_job(job, next);
        }
    }

    pub fn fence(&self, call: &mut Call) {
        call.transaction.fence(Fence {
            lease: self.commit.lease.cloned(),
            subscribers_version: Some(self.grants.version()),
        });
    }
}
