use super::*;

#[tokio::test]
async fn a_lease_has_one_holder_and_fences_the_last() {
    let setup = Setup::new(ROOMY).await;
    let (_store, other) = setup.another_host().await;
    let first = setup
        .scope
        .acquire("work", Take::IfFree)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        setup.scope.acquire("work", Take::IfFree).await.unwrap(),
        None
    );
    assert_eq!(other.acquire("work", Take::IfFree).await.unwrap(), None);

    let mut transaction = setup.scope.begin();
    transaction.fence(Fence {
        lease: Some(first.clone()),
        subscribers_version: None,
    });
    transaction.set("", "key", vec![1]).unwrap();
    transaction.commit().await.unwrap();
    let second = other.acquire("work", Take::Over).await.unwrap().unwrap();
    transaction.set("", "key", vec![2]).unwrap();
    assert!(matches!(transaction.commit().await, Err(Error::Fenced)));

    setup.scope.release(&first);
    setup.flush().await;
    assert!(!setup.scope.holds(&first).await.unwrap() && other.holds(&second).await.unwrap());
    other.release(&second);
    assert!(
        other
            .acquire("work", Take::IfFree)
            .await
            .unwrap()
            .is_some_and(|third| third != second)
    );
}

#[tokio::test]
async fn a_lease_that_nobody_waits_for_any_more_is_released() {
    let setup = Setup::new(ROOMY).await;
    // Until the wait is given up before the writer has answered.
    while futures_util::FutureExt::now_or_never(setup.scope.acquire("work", Take::Over)).is_some() {
    }
    setup
        .scope
        .announce(crate::ChangeTopic::Leases)
        .await
        .unwrap();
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
async fn a_host_that_has_not_heard_of_a_purge_writes_nothing_and_is_not_stuck() {
    let setup = Setup::new(ROOMY).await;
    let (store, other) = setup.another_host().await;
    let lease = other.acquire("work", Take::IfFree).await.unwrap().unwrap();
    other
        .subscribe(&agent("early"), "{}", Presence::Durable)
        .await
        .unwrap();
    push(&other, 1, "{}").await.unwrap();
    setup.store.purge("local", None).await.unwrap();

    other.settle(&agent("early"), 1, Outcome::Delivered);
    other.seen(&agent("early"));
    other.unsubscribe(&agent("early"));
    other.release(&lease);
    set(&other, "key", b"late").await.unwrap_err();
    other.keep("name", b"late").await.unwrap_err();
    other.acquire("work", Take::Over).await.unwrap_err();
    other
        .subscribe(&agent("late"), "{}", Presence::Durable)
        .await
        .ok();
    let sql =
        "SELECT 1 FROM subscribers UNION ALL SELECT 1 FROM kept UNION ALL SELECT 1 FROM leases";
    assert!(
        !store
            .0
            .database
            .read(|db| db.exists(sql, ()))
            .await
            .unwrap()
    );
    until(async || other.is_current()).await;
}

#[tokio::test]
async fn closing_gives_up_leases_and_transient_subscribers() {
    let setup = Setup::new(ROOMY).await;
    let (store, other) = setup.another_host().await;
    other.acquire("work", Take::IfFree).await.unwrap().unwrap();
    other
        .subscribe(&agent("~watch"), "{}", Presence::Transient)
        .await
        .unwrap();
    store.close().await;
    assert!(
        setup
            .scope
            .acquire("work", Take::IfFree)
            .await
            .unwrap()
            .is_some()
    );
    assert_eq!(setup.scope.subscribers().await.unwrap().list, []);
}

#[tokio::test]
async fn a_dead_hosts_lease_is_free_whichever_way_the_clock_went() {
    for shift in [5001, -DAY] {
        let setup = Setup::new(ROOMY).await;
        let (store, other) = setup.another_host().await;
        store.0.upkeep.stop();
        other.acquire("work", Take::IfFree).await.unwrap().unwrap();
        setup.clock.shift(shift);
        assert!(
            setup
                .scope
                .acquire("work", Take::IfFree)
                .await
                .unwrap()
                .is_some()
        );
    }
}

#[tokio::test]
async fn after_a_clock_jump_dead_hosts_are_cleared_and_live_ones_stay() {
    let setup = Setup::new(ROOMY).await;
    let ((_store, live), dead) = (setup.another_host().await, setup.another_host().await);
    live.subscribe(&agent("~live"), "{}", Presence::Transient)
        .await
        .unwrap();
    let lease = live.acquire("work", Take::IfFree).await.unwrap().unwrap();
    dead.1
        .subscribe(&agent("~dead"), "{}", Presence::Transient)
        .await
        .unwrap();
    drop(dead);
    setup.clock.shift(DAY);
    until(async || setup.scope.subscribers().await.unwrap().list.len() < 2).await;
    assert_eq!(
        setup.scope.subscribers().await.unwrap().list[0].id,
        agent("~live")
    );
    assert!(live.holds(&lease).await.unwrap());
}
