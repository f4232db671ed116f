//! Reading what other hosts have changed, often enough for this one to stay
//! [fresh](vivarium_store::Freshness).

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use vivarium_store::{Moment, Store};

use crate::{Control, Error, Result};

const POLL: Duration = Duration::from_millis(200);
/// The least time between reads, however many requests are waiting for one.
const GAP: Duration = Duration::from_millis(20);
/// How long a host that was stale waits for its deployments to follow. One that takes longer is
/// compiling, and has given up by then whatever was taken from it.
const SETTLING: Duration = Duration::from_millis(500);
const WATCH: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_secs(600);

impl Control {
    /// The host is stale until the first read.
    pub(crate) fn start_following(self: &Arc<Self>) {
        self.store().freshness().confirm(Moment::default());
        let (control, store, stamp) = (
            Arc::downgrade(self),
            self.store().clone(),
            self.registry.read().stamp,
        );
        tokio::spawn(async move {
            tokio::select! {
                () = poll(&control, &store, stamp) => {}
                () = watch(&store), if store.is_shared() => {}
                () = sweep(&store), if store.is_shared() => {}
            }
        });
    }

    /// Waits for what other machines have changed up to now. For a request that names something
    /// unknown.
    pub async fn hear_latest(&self) {
        if self.is_managed() && self.store().is_shared() {
            Box::pin(self.store().freshness().renew()).await.ok();
        }
    }

    /// `confirmed` is the newest record that was in force when the host was last fresh.
    async fn hear(self: &Arc<Self>, confirmed: &mut i64) -> Result<()> {
        let (began, freshness) = (Moment::now(), self.store().freshness());
        if self.store().is_shared() {
            self.replicas.hear().await?;
        }
        if self.is_managed() {
            self.catch_up().await?;
        }
        let stamp = self.registry.read().stamp;
        if std::mem::replace(confirmed, stamp) != stamp && !freshness.is_fresh() {
            // Requests are waiting, and must not get ahead of the tasks that revise deployments and
            // close sessions.
            let sites = self.sites(None);
            sleep(GAP).await;
            timeout(SETTLING, join_all(sites.iter().map(|site| site.settled())))
                .await
                .ok();
        }
        freshness.confirm(began);
        Ok(())
    }
}

async fn poll(control: &Weak<Control>, store: &Store, mut confirmed: i64) {
    let mut was_failing = false;
    loop {
        let Some(control) = control.upgrade() else {
            return;
        };
        match control.hear(&mut confirmed).await {
            Ok(()) => was_failing = false,
            Err(Error::Store(vivarium_store::Error::Closed)) => return,
            Err(error) if !std::mem::replace(&mut was_failing, true) => {
                tracing::warn!("Cannot read what other hosts have changed: {error}");
            }
            Err(_) => {}
        }
        drop(control);
        let soonest = tokio::time::Instant::now() + if was_failing { POLL } else { GAP };
        timeout(POLL, store.freshness().wanted()).await.ok();
        tokio::time::sleep_until(soonest).await;
    }
}

/// Notices a lapse though no request does, so that idle agents move to another host.
async fn watch(store: &Store) {
    loop {
        sleep(WATCH).await;
        if store.freshness().require().await.is_err() {
            tracing::error!("Refusing all work until the database can be read again");
            store.freshness().regained().await;
            tracing::info!("Serving again");
        }
    }
}

async fn sweep(store: &Store) {
    loop {
        if let Err(error) = store.sweep_sessions().await {
            tracing::debug!("Cannot remove the sessions that have expired: {error}");
        }
        sleep(SWEEP).await;
    }
}
