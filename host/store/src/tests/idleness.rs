//! What lets idle scopes cost nothing: nobody need poll one, and a sweep looks at only so many.

use super::*;

#[tokio::test]
async fn a_jump_of_the_clock_is_a_change() {
    let setup = Setup::new(ROOMY).await;
    for shift in [DAY, -DAY] {
        let mut changes = setup.scope.changes(&[crate::ChangeTopic::Leases]);
        // The jump may have come before the store first read the clock.
        let jump = async {
            loop {
                setup.clock.shift(shift);
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            changed = tokio::time::timeout(DEADLINE, changes.changed()) => changed.unwrap().unwrap(),
            () = jump => {}
        }
    }
}

#[tokio::test]
async fn whoever_waits_for_a_lease_is_woken_before_its_dead_holder_is_cleared() {
    let setup = Setup::new(ROOMY).await;
    let (store, other) = setup.another_host().await;
    store.0.upkeep.stop();
    let mut changes = setup.scope.changes(&[crate::ChangeTopic::Leases]);
    let lease = other.acquire("work", Take::IfFree).await.unwrap().unwrap();
    tokio::time::timeout(DEADLINE, changes.changed())
        .await
        .unwrap()
        .unwrap();

    store
        .0
        .database
        .write_in(database::Lane::Heartbeat, |batch| batch.stop_beating())
        .await
        .unwrap();
    tokio::time::timeout(DEADLINE, changes.changed())
        .await
        .unwrap()
        .unwrap();
    assert!(other.holds(&lease).await.unwrap());
    assert!(
        setup
            .scope
            .acquire("work", Take::IfFree)
            .await
            .unwrap()
            .is_some()
    );
}

#[tokio::test]
async fn sweeps_take_scopes_in_turn_but_expired_blobs_at_once() {
    let setup = Setup::new(ROOMY).await;
    setup.store.0.upkeep.stop();
    let fill = |batch: &database::Batch| {
        (0..1500).try_for_each(|n| batch.create_scope("many", &n.to_string(), "").map(drop))
    };
    setup.store.0.database.write(fill).await.unwrap();
    let last = setup.store.scope("local", "last", ROOMY).await.unwrap();
    let mut transaction = setup
        .store
        .scope("local", "blob", ROOMY)
        .await
        .unwrap()
        .begin();
    add(&mut transaction, b"brief").await.unwrap();
    transaction.commit().await.unwrap();

    let count = async |scope: &Scope| scope.subscribers().await.unwrap().list.len();
    for _ in 0..2 {
        for scope in [&setup.scope, &last] {
            scope
                .subscribe(&agent("absent"), "{}", Presence::Durable)
                .await
                .unwrap();
        }
        setup.clock.shift(15 * DAY);
        setup.sweep().await;
        assert_eq!(
            (count(&setup.scope).await, count(&last).await, setup.blobs()),
            (0, 1, 0)
        );
        setup.sweep().await;
        assert_eq!(count(&last).await, 0);
    }
}
