use futures_util::FutureExt;

use super::*;

#[tokio::test]
async fn a_conflict_leaves_no_key_event_or_job() {
    let setup = Setup::new(ROOMY).await;
    let mut transaction = setup.scope.begin();
    assert_eq!(transaction.get("", "absent").await.unwrap(), None);
    transaction.set("", "key", vec![1]).unwrap();
    transaction.push(event("news")).await.unwrap();
    transaction.put_job(timer("t", Due::At(0))).unwrap();
    set(&setup.scope, "absent", b"now present").await.unwrap();
    assert!(matches!(transaction.commit().await, Err(Error::Conflict)));
    assert!(!transaction.has_writes());
    assert_eq!(get(&setup.scope, "key").await, None);
    assert_eq!(setup.scope.recent(9).await.unwrap(), []);
    assert_eq!(
        setup
            .scope
            .jobs(JobKind::Timer, &[""], &[], 9)
            .await
            .unwrap()
            .due,
        []
    );
}

#[tokio::test]
async fn a_key_deleted_and_recreated_conflicts_with_gets_and_scans() {
    let setup = Setup::new(ROOMY).await;
    set(&setup.scope, "key", b"old").await.unwrap();
    let (mut getter, mut scanner) = (setup.scope.begin(), setup.scope.begin());
    getter.get("", "key").await.unwrap();
    scanner.scan("", "k", None, 9).await.unwrap();
    delete(&setup.scope, "key").await.unwrap();
    set(&setup.scope, "key", b"new").await.unwrap();
    for mut transaction in [getter, scanner] {
        transaction.set("", "other", vec![]).unwrap();
        assert!(matches!(transaction.commit().await, Err(Error::Conflict)));
    }
}

#[tokio::test]
async fn reads_that_saw_two_states_conflict_without_any_write() {
    let setup = Setup::new(ROOMY).await;
    let mut transaction = setup.scope.begin();
    transaction.get("", "key").await.unwrap();
    set(&setup.scope, "key", b"briefly").await.unwrap();
    transaction.get("", "key").await.unwrap();
    delete(&setup.scope, "key").await.unwrap();
    assert!(matches!(transaction.commit().await, Err(Error::Conflict)));
}

#[tokio::test]
async fn writes_beyond_what_was_read_do_not_conflict() {
    let setup = Setup::new(ROOMY).await;
    set(&setup.scope, "a1", b"").await.unwrap();
    let mut transaction = setup.scope.begin();
    transaction.scan("", "a", None, 1).await.unwrap();
    transaction.get("", "b").await.unwrap();
    transaction.set("", "b", vec![]).unwrap();
    set(&setup.scope, "a2", b"").await.unwrap();
    set(
        &setup.store.scope("local", "other", ROOMY).await.unwrap(),
        "b",
        b"",
    )
    .await
    .unwrap();
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn a_commit_that_was_polled_survives_being_dropped() {
    let setup = Setup::new(ROOMY).await;
    let _ = set(&setup.scope, "key", b"value").now_or_never();
    setup.flush().await;
    assert_eq!(get(&setup.scope, "key").await.unwrap(), b"value");
}

#[tokio::test]
async fn the_store_quota_refuses_only_growth() {
    let setup = Setup::new(Quotas {
        store_bytes: 1000,
        ..ROOMY
    })
    .await;
    set(&setup.scope, "a", &[0; 900]).await.unwrap();
    assert_limit(set(&setup.scope, "b", &[0; 100]).await, "store-bytes");
    let lowered = setup
        .store
        .scope(
            "local",
            "test",
            Quotas {
                store_bytes: 10,
                ..ROOMY
            },
        )
        .await
        .unwrap();
    set(&lowered, "a", &[0; 800]).await.unwrap();
    delete(&lowered, "a").await.unwrap();
    set(&setup.scope, "b", &[0; 960]).await.unwrap();
}

#[tokio::test]
async fn sizes_buffers_and_pages_are_bounded() {
    let setup = Setup::new(ROOMY).await;
    let mut transaction = setup.scope.begin();
    assert!(matches!(
        transaction.set("", &"k".repeat(1025), vec![]),
        Err(Error::Invalid(_))
    ));
    assert!(matches!(
        transaction.get(&"b".repeat(129), "").await,
        Err(Error::Invalid(_))
    ));
    assert_limit(
        transaction.set("", "k", vec![0; (1 << 20) + 1]),
        "value-bytes",
    );
    (0..40)
        .try_for_each(|_| transaction.set("", "0", vec![0; 1 << 20]))
        .unwrap();
    assert_limit(
        (0..40).try_for_each(|key| transaction.set("", &key.to_string(), vec![0; 1 << 20])),
        "commit-bytes",
    );
    assert_eq!(
        transaction
            .scan("", "", None, usize::MAX)
            .await
            .unwrap()
            .len(),
        4
    );
    let read_many = async {
        for key in 0..20_000 {
            transaction.get("", &format!("{key:1000}")).await?;
        }
        Ok(())
    };
    assert_limit(read_many.await, "commit-reads");
}

#[tokio::test]
async fn a_scan_reads_on_past_pages_that_the_transaction_has_deleted() {
    let setup = Setup::new(ROOMY).await;
    let (mut transaction, keys) = (setup.scope.begin(), ["a", "b", "c", "d", "e", "f", "g"]);
    keys.iter()
        .try_for_each(|key| transaction.set("", key, vec![0; 1 << 20]))
        .unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(transaction.scan("", "", None, 9).await.unwrap().len(), 4);
    keys[..6]
        .iter()
        .try_for_each(|key| transaction.delete("", key))
        .unwrap();
    transaction.set("", "h", Vec::new()).unwrap();
    let page = transaction.scan("", "", None, 9).await.unwrap();
    assert_eq!(Vec::from_iter(page.iter().map(|(key, _)| key)), ["g", "h"]);
    set(&setup.scope, "f2", b"").await.unwrap();
    assert!(matches!(transaction.commit().await, Err(Error::Conflict)));
}
