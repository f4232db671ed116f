use super::*;

#[tokio::test]
async fn a_lease_has_one_holder_and_fences_the_last() {
    let site = Site::new(ROOMY).await;
    let (_store, other) = site.another_host().await;
    let first = site
        .scope
        .acquire("work", Take::IfFree)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        site.scope.acquire("work", Take::IfFree).await.unwrap(),
        None
    );
    assert_eq!(other.acquire("work", Take::IfFree).await.unwrap(), None);

    let mut transaction = site.scope.begin();
    transaction.fence(Fence {
        lease: Some(first.clone()),
        subscribers_version: None,
    });
    transaction.set("", "key", vec![1]).unwrap();
    transaction.commit().await.unwrap();
    let second = other.acquire("work", Take::Over).await.unwrap().unwrap();
    transaction.set("", "key", vec![2]).unwrap();
    assert!(matches!(transaction.commit().await, Err(Error::Fenced)));

    site.scope.release(&first);
    site.flush().await;
    assert!(!site.scope.holds(&first).await.unwrap() && other.holds(&second).await.unwrap());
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
    let site = Site::new(ROOMY).await;
    // Until the wait is given up before the writer has answered.
    while futures_util::FutureExt::now_or_never(site.scope.acquire("work", Take::Over)).is_some() {}
    site.scope
        .announce(crate::ChangeTopic::Leases)
        .await
        .unwrap();
    assert!(
        site.scope
            .acquire("work", Take::IfFree)
            .await
            .unwrap()
            .is_some()
    );
}

#[tokio::test]
async fn a_host_that_has_not_heard_of_a_purge_writes_nothing_and_is_not_stuck() {
    let site = Site::new(ROOMY).await;
    let (store, other) = site.another_host().await;
    let lease = other.acquire("work", Take::IfFree).await.unwrap().unwrap();
    other
        .subscribe(&agent("early"), "{}", Presence::Durable)
        .await
        .unwrap();
    push(&other, 1, "{}").await.unwrap();
    site.store.purge("local", None).await.unwrap();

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
    let site = Site::new(ROOMY).await;
    let (store, other) = site.another_host().await;
    other.acquire("work", Take::IfFree).await.unwrap().unwrap();
    other
        .subscribe(&agent("~watch"), "{}", Presence::Transient)
        .await
        .unwrap();
    store.close().await;
    assert!(
        site.scope
            .acquire("work", Take::IfFree)
            .await
            .unwrap()
            .is_some()
    );
    assert_eq!(site.scope.subscribers().await.unwrap().list, []);
}

#[tokio::test]
async fn a_dead_hosts_lease_is_free_whichever_way_the_clock_went() {
    for shift in [5001, -DAY] {
        let site = Site::new(ROOMY).await;
        let (store, other) = site.another_host().await;
        store.0.upkeep.stop();
        other.acquire("work", Take::IfFree).await.unwrap().unwrap();
        site.clock.shift(shift);
        assert!(
            site.scope
                .acquire("work", Take::IfFree)
                .await
                .unwrap()
                .is_some()
        );
    }
}

#[tokio::test]
async fn after_a_clock_jump_dead_hosts_are_cleared_and_live_ones_stay() {
    let site = Site::new(ROOMY).await;
    let ((_store, live), dead) = (site.another_host().await, site.another_host().await);
    live.subscribe(&agent("~live"), "{}", Presence::Transient)
        .await
        .unwrap();
    let lease = live.acquire("work", Take::IfFree).await.unwrap().unwrap();
    dead.1
        .subscribe(&agent("~dead"), "{}", Presence::Transient)
        .await
        .unwrap();
    drop(dead);
    site.clock.shift(DAY);
    until(async || site.scope.subscribers().await.unwrap().list.len() < 2).await;
    assert_eq!(
        site.scope.subscribers().await.unwrap().list[0].id,
        agent("~live")
    );
    assert!(live.holds(&lease).await.unwrap());
}
