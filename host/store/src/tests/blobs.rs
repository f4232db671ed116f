use futures_util::TryStreamExt;
use vivarium_protocol::Digest;

use super::*;

async fn add_with_event(scope: &Scope, bytes: &[u8]) -> Result<String> {
    let mut transaction = scope.begin();
    let id = add(&mut transaction, bytes).await?.id;
    transaction
        .push(NewEvent {
            blobs: vec![id.clone()],
            ..event("see this")
        })
        .await?;
    transaction.commit().await.map(|()| id)
}

#[tokio::test]
async fn a_blob_reads_back_in_its_own_scope_once_committed() {
    let setup = Setup::new(ROOMY).await;
    let bytes: Vec<u8> = (0..1_500_000u32).map(|n| (n % 251) as u8).collect();
    let mut transaction = setup.scope.begin();
    let info = add(&mut transaction, &bytes).await.unwrap();
    assert_eq!((info.size, info.digest), (1_500_000, Digest::of(&bytes)));
    assert!(setup.scope.blob(&info.id).await.unwrap().is_none());
    let mut own = transaction.open_blob(&info.id).await.unwrap().unwrap();
    assert!(own.read(usize::MAX).await.unwrap() == bytes[..1 << 20]);
    assert!(own.read(usize::MAX).await.unwrap() == bytes[1 << 20..]);
    assert!(own.read(1).await.unwrap().is_empty());
    assert!(matches!(
        own.stream(0..1_500_001).await,
        Err(Error::Invalid(_))
    ));
    transaction.commit().await.unwrap();

    let reader = setup.scope.blob(&info.id).await.unwrap().unwrap();
    assert_eq!(reader.info(), &info);
    let chunks: Vec<_> = reader
        .stream(7..1_400_000)
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    assert!(chunks.concat() == bytes[7..1_400_000]);
    let other = setup.store.scope("local", "other", ROOMY).await.unwrap();
    assert!(other.blob(&info.id).await.unwrap().is_none());
    assert!(setup.scope.blob("../store.sqlite").await.unwrap().is_none());
    let stolen = other
        .begin()
        .push(NewEvent {
            blobs: vec![info.id],
            ..event("")
        })
        .await;
    assert!(matches!(stolen, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn uncommitted_blobs_take_quota_until_they_are_dropped() {
    let setup = Setup::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    let (mut first, mut second) = (setup.scope.begin(), setup.scope.begin());
    add(&mut first, &[0; 60]).await.unwrap();
    assert_limit(add(&mut second, &[0; 60]).await, "blob-bytes");
    first.fence(Fence {
        lease: None,
        subscribers_version: Some(99),
    });
    assert!(matches!(first.commit().await, Err(Error::Fenced)));
    add(&mut second, &[0; 100]).await.unwrap();
    drop(second);
    until(async || setup.blobs() == 0).await;
}

#[tokio::test]
async fn the_quota_holds_across_hosts_and_frees_on_deletion_or_expiry() {
    let setup = Setup::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    let (_store, other) = setup.another_host().await;
    let (mut here, mut there) = (setup.scope.begin(), other.begin());
    let info = add(&mut here, &[0; 60]).await.unwrap();
    add(&mut there, &[0; 60]).await.unwrap();
    here.commit().await.unwrap();
    assert_limit(there.commit().await, "blob-bytes");
    here.delete_blob(&info.id).unwrap();
    assert_eq!(here.blob_info(&info.id).await.unwrap(), None);
    here.commit().await.unwrap();
    until(async || setup.blobs() == 0).await;
    for _ in 0..2 {
        add(&mut here, &[0; 100]).await.unwrap();
        here.commit().await.unwrap();
        setup.clock.shift(DAY);
    }
}

#[tokio::test]
async fn an_undelivered_event_keeps_its_blob_past_deletion_and_expiry() {
    let setup = Setup::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    setup
        .scope
        .subscribe(&agent("a"), "{}", Presence::Durable)
        .await
        .unwrap();
    let id = add_with_event(&setup.scope, &[0; 60]).await.unwrap();
    let mut transaction = setup.scope.begin();
    transaction.delete_blob(&id).unwrap();
    transaction.commit().await.unwrap();
    setup.clock.shift(DAY);
    setup.sweep().await;
    assert_limit(add_with_event(&setup.scope, &[0; 60]).await, "blob-bytes");
    assert!(setup.scope.blob(&id).await.unwrap().is_some());

    let promised = setup.scope.pending(&agent("a"), 0, 1).await.unwrap()[0]
        .blobs_last_until(setup.scope.now())
        .unwrap();
    setup.scope.settle(&agent("a"), 1, Outcome::Delivered);
    setup.flush().await;
    setup.clock.shift(50 * 60 * 1000);
    setup.sweep().await;
    assert!(setup.scope.blob(&id).await.unwrap().unwrap().info().expires >= promised);
    setup.clock.shift(11 * 60 * 1000);
    setup.sweep().await;
    assert!(setup.scope.blob(&id).await.unwrap().is_none());
    until(async || setup.blobs() == 0).await;
}

#[tokio::test]
async fn each_event_that_shares_a_blob_gives_its_reader_time_to_fetch_it() {
    let setup = Setup::new(ROOMY).await;
    setup
        .scope
        .subscribe(&agent("a"), "{}", Presence::Durable)
        .await
        .unwrap();
    let shared = add_with_event(&setup.scope, b"shared").await.unwrap();
    let mut transaction = setup.scope.begin();
    transaction
        .push(NewEvent {
            blobs: vec![shared.clone(), shared.clone()],
            ..event("again")
        })
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    let unseen = add_with_event(&setup.scope, b"for another").await.unwrap();
    setup.scope.settle(&agent("a"), 2, Outcome::Delivered);
    setup.flush().await;
    setup.clock.shift(DAY);
    setup.scope.settle(&agent("a"), 1, Outcome::Delivered);
    setup.scope.settle(&agent("a"), 3, Outcome::NotAddressed);
    setup.sweep().await;
    assert!(setup.scope.blob(&shared).await.unwrap().is_some());
    assert!(setup.scope.blob(&unseen).await.unwrap().is_none());
}

#[tokio::test]
async fn a_passive_subscriber_cannot_keep_the_blob_quota_full() {
    let setup = Setup::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    setup
        .scope
        .subscribe(&agent("a"), "{}", Presence::Passive)
        .await
        .unwrap();
    add_with_event(&setup.scope, &[0; 60]).await.unwrap();
    setup.clock.shift(DAY);
    add_with_event(&setup.scope, &[0; 60]).await.unwrap();
    assert_eq!(setup.scope.subscribers().await.unwrap().list[0].expired, 1);
}

#[tokio::test]
async fn orphan_files_go_after_a_grace_period_and_cannot_then_be_committed() {
    let setup = Setup::new(ROOMY).await;
    let mut transaction = setup.scope.begin();
    add(&mut transaction, b"forgotten").await.unwrap();
    setup.overwrite_blob("notes.txt", b"not ours").await;
    setup.sweep().await;
    assert_eq!(setup.blobs(), 2);
    setup.clock.shift(DAY);
    setup.sweep().await;
    until(async || setup.blobs() == 1).await;
    assert!(matches!(
        transaction.commit().await,
        Err(Error::Io { .. } | Error::Blobs(_))
    ));
}
