//! Replacing a deployment's release (MCPL §17) or its secrets under its live sessions.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::Value;
use vivarium_egress::Secrets;
use vivarium_policy::{Offer, Offering, Pending};
use vivarium_store::Result;

use super::{Deployment, Release};

/// How long running calls get to finish on the old plugin.
const PATIENCE: Duration = Duration::from_secs(10);

impl Deployment {
    /// Gives its secrets other values. On return, nothing that was handed an old one takes a new
    /// request.
    pub async fn replace_secrets(&self, secrets: Secrets) {
        self.context.sandbox.set_secrets(secrets);
        let sessions = self.sessions.open();
        let restarts: Vec<_> = sessions.iter().map(|it| it.backend().narrow()).collect();
        join_all(restarts).await;
    }

    /// Approves exactly these changes. That holds here on return, and on other hosts at their next
    /// poll.
    pub async fn approve(&self, pending: &Pending) -> Result<()> {
        self.approval.record(pending).await?;
        self.take_up_approvals().await
    }

    /// Switches to another plugin, less whatever of it has not been approved.
    pub(crate) async fn upgrade(&self, release: &Release) -> Result<()> {
        let _alone = self.upgrading.lock().await;
        let approved = self.approval.read(release).await?;
        let (release, withheld) = release.within(&approved);
        self.approval.set_current(approved);
        self.switch(release).await;
        self.approval.withhold(&withheld);
        Ok(())
    }

    /// Serves whatever has been approved since the last look, on this host or another.
    pub(super) async fn take_up_approvals(&self) -> Result<()> {
        let _alone = self.upgrading.lock().await;
        let old = self.context.release();
        let approved = self.approval.read(&old).await?;
        if approved == self.approval.current() {
            return Ok(());
        }
        let (new, withheld) = old.within(&approved);
        self.approval.set_current(approved);
        if new.offer.manifest() == old.offer.manifest() {
            self.offering.filter_again(&old).await;
        } else {
            self.switch(new).await;
        }
        self.approval.withhold(&withheld);
        self.approval.announce();
        Ok(())
    }

    /// Makes the MCPL feature sets that a running plugin states the deployment's own, once, if it
    /// has no manifest to declare them.
    pub(crate) async fn adopt_feature_sets(&self, release: &Release, mcpl: &Value) {
        let _alone = self.upgrading.lock().await;
        let old = self.context.release();
        let declared = old.offer.declared();
        if old.digest != release.digest || !declared.is_stand_in || !declared.features.is_empty() {
            return;
        }
        let manifest = declared.with_feature_sets(mcpl);
        let Ok(offer) = Offer::new(manifest, old.offer.policy().clone()) else {
            return;
        };
        if offer.declared().features.is_empty() {
            return;
        }
        for shortfall in offer.shortfalls() {
            self.context.warn(shortfall);
        }
        let offer = self.approval.vet_offer(&old, &offer).await;
        self.switch(old.under(offer, &Offering::default())).await;
    }

    /// Switches to a release that has loaded. Queued calls run on it, and state carries over. The
    /// caller holds `upgrading`.
    async fn switch(&self, release: Arc<Release>) {
        let pool = &self.dispatcher.pool;
        let concurrency = release.offer.manifest().concurrency.get().into();
        pool.narrow(concurrency).await;
        // A new policy may be narrower, so it does not wait for running calls.
        let patience = if release.offer.policy() == self.offer().policy() {
            PATIENCE
        } else {
            Duration::ZERO
        };
        let paused = tokio::time::timeout(patience, pool.pause()).await;

        self.context.set_release(release);
        self.offering.follow();
        self.callbacks.supervise();
        let sessions = self.sessions.open();
        let following: Vec<_> = sessions.iter().map(|it| it.follow_release()).collect();
        // A closed session's work follows too, but its grant is not stored, since its subscriber
        // may have sent a later one.
        for binding in self.sessions.closed_bindings() {
            binding.guard.follow_release();
        }
        self.background.restart().await;

        pool.clear();
        drop(paused);
        pool.widen(concurrency);
        join_all(following).await;
    }
}
