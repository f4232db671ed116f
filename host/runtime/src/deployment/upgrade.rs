//! Replacing a deployment's release (MCPL §17) or its secrets under its live sessions.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::Value;
use vivarium_egress::Secrets;
use vivarium_policy::{Offering, Pending};
use vivarium_store::Result;

use super::{
    Deployment, Release,
    statement::{Statement, set_up},
};

/// How long running calls get to finish on the old plugin.
const PATIENCE: Duration = Duration::from_secs(10);

impl Deployment {
    /// Gives its secrets other values. On return, nothing that was handed an old one takes a new
    /// request.
    pub async fn replace_secrets(&self, secrets: Secrets) {
        self.context.sandbox.set_secrets(secrets);
        let sessions = self.sessions.open();
        let restarts: Vec<_> = sessions.iter().map(|it| it.backend().narrow()).collect();
        self.residents.refresh().await;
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
        let statement = Statement::read(&self.context.scope, release).await?;
        let stated = statement.applied_to(release);
        let (release, withheld) = stated.as_deref().unwrap_or(release).within(&approved);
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

    /// Takes what a server of this release has said in its handshake, under
    /// `capabilities.experimental`. Its feature sets become the deployment's, as far as they are
    /// approved, if its file declares none.
    pub(crate) async fn adopt_statement(&self, release: &Release, experimental: &Value) {
        let _alone = self.upgrading.lock().await;
        let (old, statement) = (self.context.release(), Statement::of(release, experimental));
        if statement.set_up != set_up(&old) {
            return;
        }
        let stated = statement.applied_to(&old);
        let mut offer = old.offer.clone();
        if stated.is_some() || statement.has_features() {
            let whole = &stated.as_ref().unwrap_or(&old).offer;
            offer = self.approval.vet_offer(&old, whole).await;
        }
        self.residents.note(&statement);
        if stated.is_some() || offer.manifest() != old.offer.manifest() {
            for shortfall in offer.shortfalls() {
                self.context.warn(shortfall);
            }
            self.switch(old.under(offer, &Offering::default())).await;
        }
        // This server has its lease before other hosts hear that one should run.
        self.residents.refresh().await;
        if let Err(error) = statement.store(&self.context.scope).await {
            let text = format_args!("Cannot keep what the server says of itself: {error}");
            self.context.warn(text);
        }
    }

    /// Takes up what a server has said on any host.
    pub(crate) async fn take_up_statement(&self) -> Result<()> {
        let _alone = self.upgrading.lock().await;
        let old = self.context.release();
        let statement = Statement::read(&self.context.scope, &old).await?;
        // A statement that this host could not store is newer than the stored one.
        if statement.set_up != set_up(&old) {
            return Ok(());
        }
        self.residents.note(&statement);
        if let Some(stated) = statement.applied_to(&old) {
            let (new, withheld) = stated.within(&*self.approval.read(&old).await?);
            self.switch(new).await;
            self.approval.withhold(&withheld);
        }
        Ok(())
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
        self.context.note_switched();
        self.background.restart().await;
        self.residents.refresh().await;
        self.residents.supervise();

        pool.clear();
        drop(paused);
        pool.widen(concurrency);
        join_all(following).await;
    }
}
