//! Reading what other hosts have changed, often enough for this one to stay
//! [fresh](vivarium_store::Freshness).

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use vivarium_runtime::Replicas;
use vivarium_store::{Moment, Store};

use super::reconciler::Reconciler;
use crate::{Result, Sites, records::Records};

const POLL_PERIOD: Duration = Duration::from_millis(200);
/// The least time between reads, however many requests are waiting for one.
const GAP: Duration = Duration::from_millis(20);
/// How long a host that was stale waits for its deployments to follow. One that takes longer is
/// compiling, and has given up by then whatever was taken from it.
const SETTLING: Duration = Duration::from_millis(500);
const WATCH_PERIOD: Duration = Duration::from_secs(1);
const SWEEP_PERIOD: Duration = Duration::from_secs(600);

pub(crate) struct Follower {
    records: Arc<Records>,
    /// The follower stops when the rest of the control plane has dropped this.
    reconciler: Weak<Reconciler>,
    sites: Arc<Sites>,
    replicas: Arc<Replicas>,
    /// The stamp of the newest record that was in force when the host was last fresh.
    confirmed: i64,
}

impl Follower {
    /// Starts polling in the background. The host is stale until the first read.
    pub fn start(
        records: &Arc<Records>,
        reconciler: &Arc<Reconciler>,
        sites: &Arc<Sites>,
        replicas: &Arc<Replicas>,
    ) {
        let store = records.store().clone();
        store.freshness().confirm(Moment::default());
        let follower = Self {
            records: records.clone(),
            reconciler: Arc::downgrade(reconciler),
            sites: sites.clone(),
            replicas: replicas.clone(),
            confirmed: records.stamp(),
        };
        tokio::spawn(async move {
            tokio::select! {
                () = follower.poll() => {}
                () = watch_freshness(&store), if store.is_shared() => {}
                () = sweep_sessions(&store), if store.is_shared() => {}
            }
        });
    }

    async fn poll(mut self) {
        let mut is_failing = false;
        while let Some(reconciler) = self.reconciler.upgrade() {
            match self.read(reconciler).await {
                Ok(()) => is_failing = false,
                Err(error) if error.is_store_closed() => return,
                Err(error) => {
                    if !is_failing {
                        tracing::warn!("Cannot read what other hosts have changed: {error}");
                    }
                    is_failing = true;
                }
            }
            let soonest = Instant::now() + if is_failing { POLL_PERIOD } else { GAP };
            let _ = timeout(POLL_PERIOD, self.records.store().freshness().wanted()).await;
            sleep_until(soonest).await;
        }
    }

    /// Applies what has changed, and confirms that the host was fresh when the read began.
    async fn read(&mut self, reconciler: Arc<Reconciler>) -> Result<()> {
        let began = Moment::now();
        let store = self.records.store();
        if store.is_shared() {
            self.replicas.hear().await?;
        }
        if self.records.is_managed() {
            reconciler.catch_up().await?;
        }
        let stamp = self.records.stamp();
        let has_changed = stamp != self.confirmed;
        self.confirmed = stamp;
        if has_changed && !store.freshness().is_fresh() {
            // Requests are waiting, and must not get ahead of the tasks that revise deployments and
            // close sessions.
            let sites = self.sites.list(None);
            sleep(GAP).await;
            let _ = timeout(SETTLING, join_all(sites.iter().map(|site| site.settled()))).await;
        }
        store.freshness().confirm(began);
        Ok(())
    }
}

/// Notices a lapse though no request does, so that idle agents move to another host.
async fn watch_freshness(store: &Store) {
    loop {
        sleep(WATCH_PERIOD).await;
        if store.freshness().require().await.is_err() {
            tracing::error!("Refusing all work until the database can be read again");
            store.freshness().regained().await;
            tracing::info!("Serving again");
        }
    }
}

async fn sweep_sessions(store: &Store) {
    loop {
        if let Err(error) = store.sweep_sessions().await {
            tracing::debug!("Cannot remove the sessions that have expired: {error}");
        }
        sleep(SWEEP_PERIOD).await;
    }
}
