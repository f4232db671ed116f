//! Giving background work to another host, while this one still takes calls.

use std::time::Duration;

use futures_util::future::join_all;

use crate::Deployment;

impl Deployment {
    /// Starts no more of it, lets what is running commit, and releases the lease.
    pub(crate) async fn hand_over(&self, patience: Duration) {
        let shifts: Vec<_> = {
            let mut state = self.background.state.lock().await;
            state.is_handed_over = true;
            state.shifts.values().cloned().collect()
        };
        shifts.iter().for_each(|shift| shift.leaving.cancel());
        tokio::time::timeout(
            patience,
            join_all(shifts.iter().map(|shift| shift.left.cancelled())),
        )
        .await
        .ok();
        self.end_background().await;
    }
}
