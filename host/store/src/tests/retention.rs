//! How long settled events and absent subscribers are kept.

use super::outbox::{counts, join, pending};
use super::*;

#[tokio::test]
async fn the_sweep_keeps_a_hundred_settled_events() {
    let setup = Setup::new(ROOMY).await;
    join(&setup, "a", Presence::Durable).await;
    push(&setup.scope, 5000, "news").await.unwrap();
    (1..=4990).for_each(|seq| setup.scope.settle(&agent("a"), seq, Outcome::Delivered));
    setup.sweep().await;
    let kept: Vec<_> = setup
        .scope
        .recent(1000)
        .await
        .unwrap()
        .iter()
        .map(|event| event.seq)
        .collect();
    assert_eq!(kept, Vec::from_iter(4891..=5000));
}

#[tokio::test]
async fn events_and_absent_subscribers_last_a_week_but_not_fifteen_days() {
    let setup = Setup::new(ROOMY).await;
    join(&setup, "absent", Presence::Durable).await;
    join(&setup, "present", Presence::Durable).await;
    push(&setup.scope, 2, "old").await.unwrap();
    setup.clock.shift(7 * DAY);
    setup.sweep().await;
    assert_eq!(pending(&setup, "absent").await, [1, 2]);
    setup.scope.seen(&agent("present"));
    push(&setup.scope, 1, "new").await.unwrap();
    setup.clock.shift(8 * DAY);
    setup.sweep().await;
    assert_eq!(setup.scope.subscribers().await.unwrap().list.len(), 1);
    assert_eq!(
        (
            pending(&setup, "present").await,
            counts(&setup, "present").await
        ),
        (vec![3], (1, 0, 2))
    );
}

#[tokio::test]
async fn a_subscribers_channels_go_when_it_lapses_or_is_removed() {
    let setup = Setup::new(ROOMY).await;
    let (scope, names) = (&setup.scope, ["lapsed", "removed", "present"]);
    for name in names {
        join(&setup, name, Presence::Durable).await;
        let mut transaction = scope.begin();
        transaction
            .set(&agent(name).channel_bucket(), "square", b"{}".into())
            .unwrap();
        transaction.commit().await.unwrap();
    }
    scope.unsubscribe(&agent("removed"));
    setup.flush().await;
    setup.clock.shift(15 * DAY);
    scope.seen(&agent("present"));
    setup.flush().await;
    setup.sweep().await;
    for name in names {
        let stored = scope
            .begin()
            .get(&agent(name).channel_bucket(), "square")
            .await;
        assert_eq!(stored.unwrap().is_some(), name == "present");
    }
}
