//! The time before a scope's first subscriber.

use super::outbox::join;
use super::*;
use crate::StandIn;

#[tokio::test]
async fn the_stand_in_outlasts_any_wait_and_never_follows_a_lapsed_subscriber() {
    let setup = Setup::new(ROOMY).await;
    push(&setup.scope, 2, "old").await.unwrap();
    setup.clock.shift(15 * DAY);
    setup.sweep().await;
    let unclaimed = setup.scope.unclaimed().await.unwrap().unwrap();
    assert_eq!((unclaimed.waiting, unclaimed.expired), (0, 2));
    assert_eq!(setup.scope.stand_in().await.unwrap(), StandIn::Active);

    join(&setup, "plain", Presence::Passive).await;
    setup.clock.shift(15 * DAY);
    setup.sweep().await;
    setup.scope.begin_stand_in().await.unwrap();
    let after = setup.scope.subscribers().await.unwrap();
    assert_eq!((after.list.len(), after.stand_in), (0, StandIn::Ended));
}
