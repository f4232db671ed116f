//! One instance across all hosts.

use rustix::process::Signal;

use super::{Cry, NEWS, deploy, first_cry_of_next_run, runs};
use crate::harness::Cluster;

#[tokio::test]
async fn the_server_follows_its_agent_and_outlives_its_host() {
    let mut cluster = Cluster::start(2).await;
    let token = cluster.token("ear").await;
    deploy(cluster.host(0), "acme/crier", &["cry"]).await;
    let mut agent = cluster.host(0).agent("acme/crier", &token, NEWS).await;
    let first = Cry::latest(&mut agent, "status").await;
    agent.close().await;
    first.plus(5).wait_on(&cluster.host(0).process).await;

    // The first run's events end where the second's begin, and none of either is missing.
    let mut agent = cluster.host(1).agent("acme/crier", &token, NEWS).await;
    let second = Cry::latest(&mut agent, "status").await;
    let mut cries = vec![Cry::accept(&mut agent).await];
    while cries.last() != Some(&second.plus(10)) {
        cries.push(Cry::accept(&mut agent).await);
    }
    cries.retain(|cry| [&first.run, &second.run].contains(&&cry.run));
    let spells: Vec<_> = cries.chunk_by(|one, next| one.plus(1) == *next).collect();
    let starts: Vec<_> = spells.iter().map(|it| (&it[0].run, it[0].number)).collect();
    assert_eq!(starts, [(&first.run, 1), (&second.run, 1)], "{cries:?}");
    agent.close().await;

    let earlier = runs(&cluster.host(0).process).len();
    cluster.stop(1, Signal::KILL).await;
    let survivor = cluster.host(0);
    let third = first_cry_of_next_run(&survivor.process, earlier).await;
    third.plus(2).wait_on(&survivor.process).await;
    let mut agent = survivor.agent("acme/crier", &token, NEWS).await;
    while Cry::accept(&mut agent).await != third {}
    third.assert_followed_by(&mut agent, &third.plus(3)).await;
}
