use std::sync::Arc;

use super::*;

const HOUR: Millis = DAY / 24;

#[tokio::test]
async fn a_tenants_scopes_share_one_allowance() {
    let setup = Setup::new(ROOMY).await;
    let meter = Meter {
        allowance: Arc::default(),
        events: Arc::default(),
    };
    meter.allowance.set(10_000);
    let open = async |name| {
        setup
            .store
            .scope("acme", name, ROOMY)
            .await
            .unwrap()
            .metered(meter.clone())
    };
    let (a, b) = (open("a").await, open("b").await);
    set(&a, "key", &[0; 6000]).await.unwrap();
    push(&b, 2, &"e".repeat(1000)).await.unwrap();
    assert_limit(set(&b, "key", &[0; 3000]).await, "storage");
    assert_limit(push(&b, 3, &"e".repeat(1000)).await, "storage");
    assert_limit(add(&mut b.begin(), &[0; 3000]).await, "storage");
    assert_eq!(get(&b, "key").await, None);
    delete(&a, "key").await.unwrap();
    let mut transaction = b.begin();
    add(&mut transaction, &[0; 3000]).await.unwrap();
    transaction.commit().await.unwrap();

    let mut stored = setup.store.stored("acme").await.unwrap();
    stored.sort();
    assert_eq!(stored, [("a".into(), 0), ("b".into(), 5000)]);
    assert_eq!(meter.events.load(std::sync::atomic::Ordering::Relaxed), 2);
}

#[tokio::test]
async fn usage_written_twice_counts_once_and_goes_with_its_tenant() {
    let setup = Setup::new(ROOMY).await;
    let store = &setup.store;
    let key = |start| UsageKey {
        start,
        tenant: "acme".into(),
        deployment: "a".into(),
    };
    let used = |calls, stored_bytes| Used {
        calls,
        stored_bytes,
        ..Used::default()
    };
    let read = async |tenant: Option<&str>| {
        let tenant = tenant.map(String::from);
        let filter = UsageFilter {
            tenant,
            deployment: None,
            since: 0,
            until: 2 * DAY,
            step: DAY,
            limit: usize::MAX,
        };
        store.usage(filter).await.unwrap()
    };
    for (writer, start, calls) in [
        ("one", DAY, 1),
        ("one", DAY, 5),
        ("two", DAY, 2),
        ("two", DAY + HOUR, 3),
    ] {
        store
            .write_usage(
                writer.into(),
                0,
                vec![(key(start), used(calls, calls * 10))],
            )
            .await
            .unwrap();
    }
    assert_eq!(read(Some("acme")).await, [(key(DAY), used(10, 50))]);

    let record = RecordKey {
        tenant: "acme".into(),
        kind: "tenant".into(),
        name: String::new(),
    };
    store
        .write_records(0, vec![(record, Some("deleted".into()))], Vec::new())
        .await
        .unwrap();
    store.purge("acme", None).await.unwrap();
    let late = store
        .write_usage("one".into(), 0, vec![(key(DAY), used(6, 0))])
        .await;
    assert!(matches!(late, Err(Error::Conflict)), "{late:?}");
    assert_eq!(read(None).await, []);
}

fn meter(bytes: u64) -> Meter {
    let meter = Meter {
        allowance: Arc::default(),
        events: Arc::default(),
    };
    meter.allowance.set(bytes);
    meter
}

#[tokio::test]
async fn unfinished_blobs_of_all_a_tenants_scopes_count_together() {
    let (setup, meter) = (Setup::new(ROOMY).await, meter(10_000));
    let open = async |name| {
        setup
            .store
            .scope("acme", name, ROOMY)
            .await
            .unwrap()
            .metered(meter.clone())
    };
    let (mut a, mut b) = (open("a").await.begin(), open("b").await.begin());
    add(&mut a, &[0; 6000]).await.unwrap();
    assert_limit(add(&mut b, &[0; 6000]).await, "storage");
    drop(a);
    add(&mut b, &[0; 6000]).await.unwrap();
}

#[tokio::test]
async fn grants_sessions_and_pins_count_past_the_first_mebibyte() {
    let (setup, meter) = (Setup::new(ROOMY).await, meter(100_000));
    setup.store.set_allowance("acme", meter.allowance.clone());
    let scope = setup
        .store
        .scope("acme", "a", ROOMY)
        .await
        .unwrap()
        .metered(meter);
    let large = "g".repeat(600_000);
    scope
        .subscribe(&agent("first"), &large, Presence::Durable)
        .await
        .unwrap();
    assert_limit(
        scope
            .subscribe(&agent("second"), &large, Presence::Durable)
            .await,
        "storage",
    );
    assert_limit(
        scope.swap_kept("pins", None, large.clone().into()).await,
        "storage",
    );
    let session = SessionKey {
        id: "id".into(),
        tenant: "acme".into(),
        owner: "ann".into(),
    };
    assert_limit(setup.store.create_session(&session, large).await, "storage");
    // A grant can always be narrowed.
    scope
        .subscribe(&agent("first"), "{}", Presence::Durable)
        .await
        .unwrap();
}

#[tokio::test]
async fn checkpoints_count_and_a_full_bucket_can_still_be_emptied() {
    let (setup, meter) = (Setup::new(ROOMY).await, meter(1 << 20));
    let scope = setup
        .store
        .scope("acme", "a", ROOMY)
        .await
        .unwrap()
        .metered(meter);
    let write = async |value: Option<u8>| {
        let mut transaction = scope.begin();
        match value {
            Some(byte) => transaction.set("notes", "key", vec![byte; 300_000])?,
            None => transaction.delete("notes", "key")?,
        }
        transaction.checkpoint("notes").await?;
        transaction.commit().await
    };
    for byte in 0..6 {
        write(Some(byte)).await.unwrap();
    }
    assert_limit(write(Some(6)).await, "storage");
    write(None).await.unwrap();
}

#[tokio::test]
async fn the_rows_of_deleted_records_are_used_again() {
    let setup = Setup::new(ROOMY).await;
    for round in 0..150 {
        let key = RecordKey {
            tenant: "acme".into(),
            kind: "token".into(),
            name: round.to_string(),
        };
        setup
            .store
            .write_records(
                2 * round,
                vec![(key.clone(), Some("text".into()))],
                Vec::new(),
            )
            .await
            .unwrap();
        setup
            .store
            .write_records(2 * round + 1, vec![(key, None)], Vec::new())
            .await
            .unwrap();
    }
    assert!(setup.store.records_since(0).await.unwrap().len() < 60);
}

#[tokio::test]
async fn a_passive_backlog_gives_way_to_any_write_of_its_tenant_that_would_then_fit() {
    let (setup, meter) = (Setup::new(ROOMY).await, meter(10_000));
    let open = async |name| {
        let scope = setup.store.scope("acme", name, ROOMY).await.unwrap();
        scope.metered(meter.clone())
    };
    let (a, b, dead) = (open("a").await, open("b").await, agent("dead"));
    a.subscribe(&dead, "{}", Presence::Passive).await.unwrap();
    for _ in 0..3 {
        let mut transaction = a.begin();
        let brief = BlobOptions {
            keep: Duration::ZERO,
            ..options()
        };
        let mut writer = transaction.create_blob(brief).await.unwrap();
        writer.write(&[0; 3000]).await.unwrap();
        let blobs = vec![transaction.finish_blob(writer).await.unwrap().id];
        transaction
            .push(NewEvent {
                blobs,
                ..event("e")
            })
            .await
            .unwrap();
        transaction.commit().await.unwrap();
    }
    let lost = async || a.progress(&dead).await.unwrap().unwrap().expired;
    assert_limit(set(&b, "key", &[0; 20_000]).await, "storage");
    assert_eq!(lost().await, 0);
    set(&b, "key", &[0; 3000]).await.unwrap();
    assert_eq!(lost().await, 1);
    add(&mut b.begin(), &[0; 3000]).await.unwrap();
    assert_eq!(lost().await, 2);
}
