//! Following a dynamic plugin's changes to what it offers, on every host that serves it.

use std::sync::Arc;

use vivarium_policy::Offering;
use vivarium_sandbox::{Topic, replaced_offering};
use vivarium_store::ChangeTopic;

use super::{Context, Release, approval::Approval, sessions::Sessions};
use crate::backoff::{IDLE_POLL, SLOW_POLL};

/// Keeps a release's catalog equal to the approved part of what its plugin offers.
pub(crate) struct OfferingUpdates {
    context: Arc<Context>,
    approval: Arc<Approval>,
    sessions: Arc<Sessions>,
}

impl OfferingUpdates {
    pub(super) fn new(
        context: &Arc<Context>,
        approval: &Arc<Approval>,
        sessions: &Arc<Sessions>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            approval: approval.clone(),
            sessions: sessions.clone(),
        })
    }

    /// Follows the stored offering for as long as the current release is in use.
    pub fn follow(self: &Arc<Self>) {
        let release = self.context.release();
        if !release.offer.manifest().dynamic {
            return;
        }
        let (this, release) = (self.clone(), Arc::downgrade(&release));
        let mut changes = self.context.scope.changes(&[ChangeTopic::Offering]);
        self.context.shutdown.spawn_until_draining(async move {
            while let Some(release) = release.upgrade() {
                let is_read = Box::pin(this.read(&release)).await;
                drop(release);
                let wait = if is_read { IDLE_POLL } else { SLOW_POLL };
                let _ = tokio::time::timeout(wait, changes.changed()).await;
            }
        });
    }

    /// Takes up the stored offering if it has changed, and returns the release that is then in
    /// force. Requests call this, so that none sees an old offering.
    pub async fn refresh(&self) -> Arc<Release> {
        let release = self.context.release();
        if !release.offer.manifest().dynamic {
            return release;
        }
        // The future is boxed so that other plugins' calls do not carry its state.
        Box::pin(self.read(&release)).await;
        self.context.release()
    }

    /// Builds the catalog anew, after more has been approved.
    pub async fn filter_again(&self, release: &Release) {
        if release.offer.manifest().dynamic {
            // No stored edition is empty, so this one counts as outdated.
            *release.offering_edition.lock().await = Some(Vec::new());
            self.refresh().await;
        } else if release.surface.offering != Offering::default() {
            self.set_catalog(release, &release.surface.offering);
        }
    }

    /// Gives false if the store failed.
    async fn read(&self, release: &Release) -> bool {
        let read = self.try_read(release).await;
        if let Err(error) = &read {
            self.context
                .warn(format_args!("Cannot read what the plugin offers: {error}"));
        }
        read.is_ok()
    }

    async fn try_read(&self, release: &Release) -> vivarium_store::Result<()> {
        let mut known = release.offering_edition.lock().await;
        let mut transaction = self.context.scope.begin();
        let edition = Topic::Offering.edition(&mut transaction).await?;
        if edition != *known {
            let replaced = replaced_offering(&mut transaction, release.digest).await?;
            let offering = replaced.as_ref().unwrap_or(&release.surface.offering);
            self.set_catalog(release, offering);
            *known = edition;
        }
        Ok(())
    }

    fn set_catalog(&self, release: &Release, offering: &Offering) {
        release.set_catalog(&self.approval.filter(release, offering));
        for binding in self.sessions.open_bindings() {
            binding.changes.wake();
        }
    }
}
