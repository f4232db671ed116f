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
    let site = Site::new(ROOMY).await;
    let bytes: Vec<u8> = (0..1_500_000u32).map(|n| (n % 251) as u8).collect();
    let mut transaction = site.scope.begin();
    let info = add(&mut transaction, &bytes).await.unwrap();
    assert_eq!((info.size, info.digest), (1_500_000, Digest::of(&bytes)));
    assert!(site.scope.blob(&info.id).await.unwrap().is_none());
    let mut own = transaction.open_blob(&info.id).await.unwrap().unwrap();
    assert!(own.read(usize::MAX).await.unwrap() == bytes[..1 << 20]);
    assert!(own.read(usize::MAX).await.unwrap() == bytes[1 << 20..]);
    assert!(own.read(1).await.unwrap().is_empty());
    assert!(matches!(
        own.stream(0..1_500_001).await,
        Err(Error::Invalid(_))
    ));
    transaction.commit().await.unwrap();

    let reader = site.scope.blob(&info.id).await.unwrap().unwrap();
    assert_eq!(reader.info(), &info);
    let chunks: Vec<_> = reader
        .stream(7..1_400_000)
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap();
    assert!(chunks.concat() == bytes[7..1_400_000]);
    let other = site.store.scope("local", "other", ROOMY).await.unwrap();
    assert!(other.blob(&info.id).await.unwrap().is_none());
    assert!(site.scope.blob("../store.sqlite").await.unwrap().is_none());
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
    let site = Site::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    let (mut first, mut second) = (site.scope.begin(), site.scope.begin());
    add(&mut first, &[0; 60]).await.unwrap();
    assert_limit(add(&mut second, &[0; 60]).await, "blob-bytes");
    first.fence(Fence {
        lease: None,
        subscribers_version: Some(99),
    });
    assert!(matches!(first.commit().await, Err(Error::Fenced)));
    add(&mut second, &[0; 100]).await.unwrap();
    drop(second);
    until(async || site.blobs() == 0).await;
}

#[tokio::test]
async fn the_quota_holds_across_hosts_and_frees_on_deletion_or_expiry() {
    let site = Site::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    let (_store, other) = site.another_host().await;
    let (mut here, mut there) = (site.scope.begin(), other.begin());
    let info = add(&mut here, &[0; 60]).await.unwrap();
    add(&mut there, &[0; 60]).await.unwrap();
    here.commit().await.unwrap();
    assert_limit(there.commit().await, "blob-bytes");
    here.delete_blob(&info.id).unwrap();
    assert_eq!(here.blob_info(&info.id).await.unwrap(), None);
    here.commit().await.unwrap();
    until(async || site.blobs() == 0).await;
    for _ in 0..2 {
        add(&mut here, &[0; 100]).await.unwrap();
        here.commit().await.unwrap();
        site.clock.shift(DAY);
    }
}

#[tokio::test]
async fn an_undelivered_event_keeps_its_blob_past_deletion_and_expiry() {
    let site = Site::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    site.scope
        .subscribe(&agent("a"), "{}", Presence::Durable)
        .await
        .unwrap();
    let id = add_with_event(&site.scope, &[0; 60]).await.unwrap();
    let mut transaction = site.scope.begin();
    transaction.delete_blob(&id).unwrap();
    transaction.commit().await.unwrap();
    site.clock.shift(DAY);
    site.sweep().await;
    assert_limit(add_with_event(&site.scope, &[0; 60]).await, "blob-bytes");
    assert!(site.scope.blob(&id).await.unwrap().is_some());

    let promised = site.scope.pending(&agent("a"), 0, 1).await.unwrap()[0]
        .blobs_last_until(site.scope.now())
        .unwrap();
    site.scope.settle(&agent("a"), 1, Outcome::Delivered);
    site.flush().await;
    site.clock.shift(50 * 60 * 1000);
    site.sweep().await;
    assert!(site.scope.blob(&id).await.unwrap().unwrap().info().expires >= promised);
    site.clock.shift(11 * 60 * 1000);
    site.sweep().await;
    assert!(site.scope.blob(&id).await.unwrap().is_none());
    until(async || site.blobs() == 0).await;
}

#[tokio::test]
async fn each_event_that_shares_a_blob_gives_its_reader_time_to_fetch_it() {
    let site = Site::new(ROOMY).await;
    site.scope
        .subscribe(&agent("a"), "{}", Presence::Durable)
        .await
        .unwrap();
    let shared = add_with_event(&site.scope, b"shared").await.unwrap();
    let mut transaction = site.scope.begin();
    transaction
        .push(NewEvent {
            blobs: vec![shared.clone(), shared.clone()],
            ..event("again")
        })
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    let unseen = add_with_event(&site.scope, b"for another").await.unwrap();
    site.scope.settle(&agent("a"), 2, Outcome::Delivered);
    site.flush().await;
    site.clock.shift(DAY);
    site.scope.settle(&agent("a"), 1, Outcome::Delivered);
    site.scope.settle(&agent("a"), 3, Outcome::NotAddressed);
    site.sweep().await;
    assert!(site.scope.blob(&shared).await.unwrap().is_some());
    assert!(site.scope.blob(&unseen).await.unwrap().is_none());
}

#[tokio::test]
async fn a_passive_subscriber_cannot_keep_the_blob_quota_full() {
    let site = Site::new(Quotas {
        blob_bytes: 100,
        ..ROOMY
    })
    .await;
    site.scope
        .subscribe(&agent("a"), "{}", Presence::Passive)
        .await
        .unwrap();
    add_with_event(&site.scope, &[0; 60]).await.unwrap();
    site.clock.shift(DAY);
    add_with_event(&site.scope, &[0; 60]).await.unwrap();
    assert_eq!(site.scope.subscribers().await.unwrap().list[0].expired, 1);
}

#[tokio::test]
async fn orphan_files_go_after_a_grace_period_and_cannot_then_be_committed() {
    let site = Site::new(ROOMY).await;
    let mut transaction = site.scope.begin();
    add(&mut transaction, b"forgotten").await.unwrap();
    site.overwrite_blob("notes.txt", b"not ours").await;
    site.sweep().await;
    assert_eq!(site.blobs(), 2);
    site.clock.shift(DAY);
    site.sweep().await;
    until(async || site.blobs() == 1).await;
    assert!(matches!(
        transaction.commit().await,
        Err(Error::Io { .. } | Error::Blobs(_))
    ));
}
