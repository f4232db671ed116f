//! Which host does a deployment's background work, as a guest that logs from a timer shows.

use crate::harness::{Cluster, eventually};

/// The next host to log `text`.
pub async fn holder(cluster: &Cluster, text: &str) -> usize {
    next_holder(cluster, text, usize::MAX).await
}

/// The same, but for the host `former`.
pub async fn next_holder(cluster: &Cluster, text: &str, former: usize) -> usize {
    let count = |index: usize| cluster.host(index).process.log().matches(text).count();
    let before: Vec<_> = cluster
        .running()
        .filter(|index| *index != former)
        .map(|index| (index, count(index)))
        .collect();
    let find = || {
        before
            .iter()
            .find(|(index, before)| count(*index) > *before)
            .map(|(index, _)| *index)
    };
    eventually("a timer to fire", async || find().is_some()).await;
    find().unwrap()
}
