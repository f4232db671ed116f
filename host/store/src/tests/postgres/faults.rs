//! Hosts that race or freeze, and servers that restart or do not answer.

use futures_util::future::join_all;
use vivarium_backends::{Postgres, S3};

use super::relay::Relay;
use super::*;
use crate::database::Backend;

#[tokio::test]
async fn five_hosts_migrate_one_new_database_at_once_and_count_exactly() {
    let (dir, database, bucket) = (
        TempDir::new().unwrap(),
        Postgres::shared().database(),
        S3::shared().place(),
    );
    let location = setup::location(&dir, Some(&database), Some(&bucket));
    let host = async |_| {
        let scope = Store::connect(&location)
            .await
            .unwrap()
            .scope("local", "test", ROOMY)
            .await
            .unwrap();
        for _ in 0..10 {
            tokio::join!(increment(&scope), increment(&scope), async {
                push(&scope, 2, "news").await.unwrap()
            });
        }
        scope
    };
    let scope = join_all((0..5).map(host)).await.remove(0);
    assert_eq!(get(&scope, "count").await.unwrap(), 100u32.to_le_bytes());
    assert!(
        scope
            .events_after(0, 1000)
            .await
            .unwrap()
            .iter()
            .map(|event| event.seq)
            .eq(1..=100)
    );
}

#[tokio::test]
async fn a_host_that_freezes_in_a_commit_holds_up_only_that_scope_and_not_for_long() {
    let setup = Setup::new(ROOMY).await;
    let (store, frozen) = setup.another_host().await;
    let ((entered, has_entered), (thaw, thawed)) = (
        tokio::sync::oneshot::channel(),
        std::sync::mpsc::channel::<()>(),
    );
    let commit = frozen.write(move |batch, scope| {
        batch.keep(scope, "lost", vec![1])?;
        batch.kept(scope, "lost")?;
        entered.send(()).unwrap();
        // It keeps the lock until the other scope has been written, and only then freezes.
        while thawed.recv_timeout(Duration::from_millis(100)).is_err() {
            batch.exact_now()?;
        }
        thawed.recv().unwrap();
        batch.keep(scope, "also lost", vec![1])
    });
    let others = async {
        has_entered.await.unwrap();
        for host in [&setup.store, &store] {
            push(
                &host.scope("local", "other", ROOMY).await.unwrap(),
                1,
                "news",
            )
            .await
            .unwrap();
        }
        thaw.send(()).unwrap();
        set(&setup.scope, "key", b"value").await.unwrap();
        thaw.send(()).unwrap();
    };
    let (committed, ()) = tokio::join!(commit, others);
    assert!(
        matches!(committed, Err(Error::Unreachable(_))),
        "{committed:?}"
    );
    assert_eq!(frozen.kept("lost").await.unwrap(), None);
    set(&frozen, "key", b"again").await.unwrap();
}

#[tokio::test]
async fn a_commit_with_no_answer_is_uncertain_and_keeps_its_blobs_but_not_its_lease() {
    let (relay, database) = Relay::start();
    let setup = Setup::at(Some(database), Some(S3::shared().place()), ROOMY).await;
    let mut transaction = setup.scope.begin();
    let blob = add(&mut transaction, b"wanted").await.unwrap();
    relay.lose_commit_after(b"INSERT 0 1");
    assert!(matches!(transaction.commit().await, Err(Error::Uncertain)));
    setup.store.0.blobs.close().await;
    assert_eq!(
        setup
            .scope
            .blob(&blob.id)
            .await
            .unwrap()
            .unwrap()
            .read(99)
            .await
            .unwrap(),
        b"wanted"
    );

    relay.lose_commit_after(b"DELETE 0");
    assert!(matches!(
        setup.scope.acquire("work", Take::IfFree).await,
        Err(Error::Uncertain)
    ));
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
async fn after_the_server_restarts_nothing_is_lost_and_queued_writes_and_hints_resume() {
    let server = Postgres::start();
    let setup = Setup::at(Some(server.database()), Some(S3::shared().place()), ROOMY).await;
    let (_store, other) = setup.another_host().await;
    setup
        .scope
        .subscribe(&agent("a"), "{}", Presence::Durable)
        .await
        .unwrap();
    push(&setup.scope, 2, "news").await.unwrap();
    server.stop();
    setup.scope.settle(&agent("a"), 1, Outcome::Delivered);
    for error in [
        set(&setup.scope, "key", b"no").await.unwrap_err(),
        other.kept("name").await.unwrap_err(),
    ] {
        assert!(
            matches!(&error, Error::Unreachable(why) if !why.contains(Postgres::PASSWORD)),
            "{error}"
        );
    }
    let mut changes = other.changes(&[crate::ChangeTopic::Events]);
    server.resume();
    until(async || {
        other
            .pending(&agent("a"), 0, 9)
            .await
            .is_ok_and(|events| events.len() == 1)
    })
    .await;
    tokio::time::timeout(DEADLINE, changes.changed())
        .await
        .unwrap()
        .unwrap();
    push(&setup.scope, 1, "news").await.unwrap();
    tokio::time::timeout(DEADLINE, changes.changed())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(get(&other, "key").await, None);
}

#[tokio::test]
async fn polling_finds_a_change_that_was_never_told_even_if_later_ones_committed_first() {
    let setup = Setup::new(ROOMY).await;
    let (store, mute) = setup.another_host().await;
    let Backend::Postgres(server) = &store.0.database.host.backend else {
        panic!("it is on PostgreSQL")
    };
    server.hints.stop();
    let held = setup.store.scope("local", "quick", ROOMY).await.unwrap();
    let (mut slow, mut quick) = (
        setup.scope.changes(&[crate::ChangeTopic::Events]),
        held.changes(&[crate::ChangeTopic::Events]),
    );
    let ((entered, has_entered), (go_on, may_go_on)) =
        (tokio::sync::oneshot::channel(), std::sync::mpsc::channel());
    let first = mute.write(move |batch, scope| {
        batch.announce(scope, crate::ChangeTopic::Events);
        batch.exact_now()?;
        entered.send(()).unwrap();
        while may_go_on.recv_timeout(Duration::from_millis(100)).is_err() {
            batch.exact_now()?;
        }
        Ok(())
    });
    let second = async {
        has_entered.await.unwrap();
        push(
            &store.scope("local", "quick", ROOMY).await.unwrap(),
            1,
            "news",
        )
        .await
        .unwrap();
        tokio::time::timeout(DEADLINE, quick.changed())
            .await
            .unwrap()
            .unwrap();
        go_on.send(()).unwrap();
    };
    tokio::join!(first, second).0.unwrap();
    tokio::time::timeout(DEADLINE, slow.changed())
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn a_newer_schema_is_refused_even_by_a_running_host() {
    let setup = Setup::new(ROOMY).await;
    Postgres::shared().psql(
        setup.database.as_ref().unwrap(),
        "UPDATE migrations SET done = 99",
    );
    assert!(matches!(
        set(&setup.scope, "key", b"value").await,
        Err(Error::NewerVersion { found: 99, .. })
    ));
    assert!(matches!(
        Store::connect(&setup.location()).await,
        Err(Error::NewerVersion { found: 99, .. })
    ));
}

#[tokio::test]
async fn a_commit_takes_three_round_trips_however_many_keys_it_read_and_wrote() {
    let setup = Setup::at(
        Some(Postgres::shared().database() + "?pool_size=1"),
        Some(S3::shared().place()),
        ROOMY,
    )
    .await;
    let trips = async || {
        let count = |batch: &crate::database::Batch, _| match &batch.link {
            crate::database::Link::Postgres(session) => Ok(session.borrow().round_trips),
            crate::database::Link::Sqlite(_) => panic!("it is on PostgreSQL"),
        };
        setup.scope.write(count).await.unwrap()
    };
    let commit = async |keys: usize| {
        let mut transaction = setup.scope.begin();
        for key in (0..keys).map(|key| key.to_string()) {
            transaction.get("", &key).await.unwrap();
            transaction.set("", &key, vec![1]).unwrap();
        }
        let before = trips().await;
        transaction.commit().await.unwrap();
        // Asking takes one.
        trips().await - before - 1
    };
    // The first sweep may borrow the connection during one of them.
    assert_eq!(
        [
            commit(1).await.min(commit(1).await),
            commit(200).await.min(commit(200).await)
        ],
        [3, 3]
    );
}
