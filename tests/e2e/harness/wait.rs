//! Waits that end.

use std::time::Duration;

/// Only a hang should reach this, even on a busy machine with a cold compile cache.
pub const DEADLINE: Duration = Duration::from_secs(90);

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Polls a condition that announces itself in no other way.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await
}
