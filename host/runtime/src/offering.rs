//! Following a dynamic plugin's changes to what it offers, on every host that serves it.

use std::sync::Arc;

use vivarium_sandbox::{Topic, replaced_offering};

use crate::{
    Deployment,
    background::{IDLE_POLL, SLOW_POLL},
    release::Release,
};

impl Deployment {
    pub(crate) fn follow_offering(self: &Arc<Self>) {
        let release = self.release();
        if !release.offer.manifest().dynamic {
            return;
        }
        let (deployment, release, mut changes) =
            (self.clone(), Arc::downgrade(&release), self.scope.changes());
        tokio::spawn(self.draining.clone().run_until_cancelled_owned(async move {
            while let Some(release) = release.upgrade() {
                let is_read = Box::pin(deployment.read_offering(&release)).await;
                drop(release);
                tokio::time::timeout(
                    if is_read { IDLE_POLL } else { SLOW_POLL },
                    changes.changed(),
                )
                .await
                .ok();
            }
        }));
    }

    /// Takes up the stored offering if it has changed. Requests call it too, so that none sees an
    /// old one. Returns the release that is then in force.
    pub(crate) async fn refresh_offering(&self) -> Arc<Release> {
        let release = self.release();
        if !release.offer.manifest().dynamic {
            return release;
        }
        // Boxed, so that other plugins' calls do not carry its state.
        Box::pin(self.read_offering(&release)).await;
        self.release()
    }

    /// False if the store failed.
    async fn read_offering(&self, release: &Release) -> bool {
        let mut known = release.offering_edition.lock().await;
        let mut transaction = self.scope.begin();
        let refreshed = async {
            let edition = Topic::Offering.edition(&mut transaction).await?;
            if edition != *known {
                let replaced = replaced_offering(&mut transaction, release.digest).await?;
                self.set_catalog(
                    release,
                    replaced.as_ref().unwrap_or(&release.surface.offering),
                );
                *known = edition;
            }
            Ok::<_, vivarium_store::Error>(())
        };
        refreshed
            .await
            .inspect_err(|error| {
                self.warn(format_args!("Cannot read what the plugin offers: {error}"))
            })
            .is_ok()
    }
}
