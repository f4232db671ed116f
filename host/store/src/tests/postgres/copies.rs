use vivarium_backends::{Postgres, S3};

use super::*;

const ODD: &str = "a\0b\u{1}\u{2}\u{1}\u{3}é";

async fn empty(is_shared: bool) -> (Store, TempDir) {
    let (database, bucket) = is_shared
        .then(|| (Postgres::shared().database(), S3::shared().place()))
        .unzip();
    let dir = TempDir::new().unwrap();
    (
        Store::connect(&setup::location(
            &dir,
            database.as_deref(),
            bucket.as_deref(),
        ))
        .await
        .unwrap(),
        dir,
    )
}

#[tokio::test]
async fn a_store_survives_a_copy_to_postgresql_and_back_and_carries_on_numbering() {
    let setup = Setup::at(None, None, ROOMY).await;
    let scope = setup
        .store
        .caller_scope("local", "test", ODD, ROOMY)
        .await
        .unwrap();
    scope
        .subscribe(&agent(ODD), ODD, Presence::Durable)
        .await
        .unwrap();
    let mut transaction = scope.begin();
    let blob = add(&mut transaction, b"attached").await.unwrap();
    transaction
        .push(NewEvent {
            blobs: vec![blob.id.clone()],
            ..event(ODD)
        })
        .await
        .unwrap();
    transaction.set(ODD, ODD, ODD.into()).unwrap();
    [ODD, "gone"]
        .into_iter()
        .try_for_each(|name| transaction.put_job(timer(name, Due::At(1))))
        .unwrap();
    transaction.commit().await.unwrap();
    let newest = scope.all_jobs(JobKind::Timer).await.unwrap()[1].id;
    transaction.cancel_job(JobKind::Timer, "gone").unwrap();
    transaction.commit().await.unwrap();
    let key = |name: &str| RecordKey {
        tenant: "local".into(),
        kind: "note".into(),
        name: name.into(),
    };
    setup
        .store
        .write_records(0, vec![(key(ODD), Some(ODD.into()))], Vec::new())
        .await
        .unwrap();

    let (shared, back) = (empty(true).await, empty(false).await);
    let copied = setup.store.copy_to(&shared.0).await.unwrap();
    assert_eq!((copied.blobs, copied.blob_bytes), (1, 8));
    assert_eq!(shared.0.copy_to(&back.0).await.unwrap(), copied);
    for (store, _dir) in [shared, back] {
        assert_eq!(store.callers("local", "test").await.unwrap(), [ODD]);
        assert_eq!(
            store.records_since(0).await.unwrap(),
            setup.store.records_since(0).await.unwrap()
        );
        let copy = store
            .caller_scope("local", "test", ODD, ROOMY)
            .await
            .unwrap();
        assert_eq!(
            copy.begin().get(ODD, ODD).await.unwrap().unwrap(),
            ODD.as_bytes()
        );
        assert_eq!(
            copy.pending(&agent(ODD), 0, 9).await.unwrap(),
            scope.pending(&agent(ODD), 0, 9).await.unwrap()
        );
        assert_eq!(
            copy.blob(&blob.id)
                .await
                .unwrap()
                .unwrap()
                .read(99)
                .await
                .unwrap(),
            b"attached"
        );

        let (mut transaction, changes) = (copy.begin(), copy.changes(&[crate::ChangeTopic::Jobs]));
        transaction.put_job(timer("new", Due::At(2))).unwrap();
        transaction.commit().await.unwrap();
        let jobs = copy.all_jobs(JobKind::Timer).await.unwrap();
        assert!(jobs[0].name == ODD && jobs[1].id > newest && changes.has_changed().unwrap());
        store.scope("local", "new", ROOMY).await.unwrap();
        copy.subscribe(&agent("new"), "{}", Presence::Durable)
            .await
            .unwrap();
        store
            .write_records(1, vec![(key("new"), Some(String::new()))], Vec::new())
            .await
            .unwrap();
        assert!(
            setup
                .store
                .copy_to(&store)
                .await
                .unwrap_err()
                .to_string()
                .contains("not empty")
        );
    }
}

#[tokio::test]
async fn a_damaged_blob_fails_the_copy_which_can_then_be_run_again() {
    let setup = Setup::at(None, None, ROOMY).await;
    let mut transaction = setup.scope.begin();
    let blob = add(&mut transaction, b"whole").await.unwrap();
    transaction.commit().await.unwrap();
    for (target, _dir) in [empty(true).await, empty(false).await] {
        setup.overwrite_blob(&blob.id, b"wrong").await;
        assert!(
            setup
                .store
                .copy_to(&target)
                .await
                .unwrap_err()
                .to_string()
                .contains("damaged")
        );
        setup.overwrite_blob(&blob.id, b"whole").await;
        assert_eq!(setup.store.copy_to(&target).await.unwrap().blobs, 1);
    }
}

#[tokio::test]
async fn a_copy_of_a_store_in_use_is_of_one_state() {
    for setup in [Setup::new(ROOMY).await, Setup::at(None, None, ROOMY).await] {
        let (target, _dir) = empty(false).await;
        let step = async |number: u8| {
            let mut transaction = setup.scope.begin();
            transaction.set("", "count", vec![number]).unwrap();
            transaction.push(event("news")).await.unwrap();
            transaction.commit().await.unwrap();
        };
        step(1).await;
        let writing = async {
            for number in 2..=100 {
                step(number).await;
            }
        };
        tokio::join!(setup.store.copy_to(&target), writing)
            .0
            .unwrap();
        let copy = target.scope("local", "test", ROOMY).await.unwrap();
        assert_eq!(
            get(&copy, "count").await.unwrap(),
            [copy.recent(999).await.unwrap().len() as u8]
        );

        assert!(!target.is_in_use().await.unwrap());
        let (other, _) = setup.another_host().await;
        assert!(other.is_in_use().await.unwrap());
    }
}
