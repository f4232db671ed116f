use super::*;

pub(super) async fn pending(setup: &Setup, name: &str) -> Vec<u64> {
    setup.flush().await;
    setup
        .scope
        .pending(&agent(name), 0, usize::MAX)
        .await
        .unwrap()
        .iter()
        .map(|event| event.seq)
        .collect()
}

/// Waiting, skipped and expired.
pub(super) async fn counts(setup: &Setup, name: &str) -> (u64, u64, u64) {
    setup.flush().await;
    let found = setup
        .scope
        .subscribers()
        .await
        .unwrap()
        .list
        .into_iter()
        .find(|s| s.id.name == name)
        .unwrap();
    (found.waiting, found.skipped, found.expired)
}

pub(super) async fn join(setup: &Setup, name: &str, presence: Presence) {
    setup
        .scope
        .subscribe(&agent(name), "{}", presence)
        .await
        .unwrap();
}

#[tokio::test]
async fn an_event_comes_back_as_it_was_pushed() {
    let setup = Setup::new(ROOMY).await;
    let mut transaction = setup.scope.begin();
    let (kind, to) = (EventKind::ChannelMessage, Some(agent("b")));
    let id = transaction
        .push(NewEvent {
            kind,
            to: to.clone(),
            ..event("hé\0llo")
        })
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    join(&setup, "a", Presence::Durable).await;
    let events = setup.scope.pending(&agent("a"), 0, 9).await.unwrap();
    let (at, feature_set, body) = (events[0].at, "news".into(), "hé\0llo".into());
    assert_eq!(
        events,
        [Event {
            seq: 1,
            id,
            at,
            kind,
            feature_set,
            to,
            window: None,
            body,
            has_blobs: false
        }]
    );
    assert_eq!(setup.scope.pending(&agent("a"), 1, 9).await.unwrap(), []);
    assert!(matches!(
        setup.scope.pending(&agent("nobody"), 0, 9).await,
        Err(Error::Fenced)
    ));
}

#[tokio::test]
async fn events_settle_once_in_any_order() {
    let setup = Setup::new(ROOMY).await;
    join(&setup, "a", Presence::Durable).await;
    push(&setup.scope, 5, "news").await.unwrap();
    for seq in [4, 2, 4, 6, 0] {
        setup.scope.settle(&agent("a"), seq, Outcome::Skipped);
    }
    assert_eq!(
        (pending(&setup, "a").await, counts(&setup, "a").await),
        (vec![1, 3, 5], (3, 2, 0))
    );
    for seq in [1, 3] {
        setup.scope.settle(&agent("a"), seq, Outcome::Delivered);
    }
    setup.scope.settle(&agent("a"), 2, Outcome::Skipped);
    push(&setup.scope, 1, "news").await.unwrap();
    assert_eq!(
        (pending(&setup, "a").await, counts(&setup, "a").await),
        (vec![5, 6], (2, 2, 0))
    );
}

#[tokio::test]
async fn a_new_subscriber_starts_at_the_oldest_event_that_nobody_settled() {
    let setup = Setup::new(ROOMY).await;
    push(&setup.scope, 2, "early").await.unwrap();
    join(&setup, "~watch", Presence::Transient).await;
    push(&setup.scope, 1, "late").await.unwrap();
    assert_eq!(pending(&setup, "~watch").await, [3]);
    setup.scope.settle(&agent("~watch"), 3, Outcome::Delivered);
    join(&setup, "a", Presence::Durable).await;
    assert_eq!(pending(&setup, "a").await, [1, 2, 3]);
    setup.scope.settle(&agent("a"), 1, Outcome::Delivered);
    join(&setup, "b", Presence::Durable).await;
    assert_eq!(pending(&setup, "b").await, [2, 3]);
}

#[tokio::test]
async fn a_full_outbox_refuses_at_the_push_and_again_at_the_commit() {
    for (quotas, name) in [
        (
            Quotas {
                outbox_events: 3,
                ..ROOMY
            },
            "outbox-events",
        ),
        (
            Quotas {
                outbox_bytes: 12,
                ..ROOMY
            },
            "outbox-bytes",
        ),
    ] {
        let setup = Setup::new(quotas).await;
        join(&setup, "a", Presence::Durable).await;
        assert_limit(push(&setup.scope, 4, "news").await, name);
        let mut slow = setup.scope.begin();
        slow.push(event("news")).await.unwrap();
        push(&setup.scope, 3, "news").await.unwrap();
        assert_limit(slow.commit().await, name);
        setup.scope.settle(&agent("a"), 1, Outcome::Delivered);
        setup.flush().await;
        push(&setup.scope, 1, "news").await.unwrap();
        assert_eq!(pending(&setup, "a").await, [2, 3, 4]);
    }
}

/// Makes each commit wait for the same batch, behind a write that lasts until all are queued.
async fn commit_together(setup: &Setup, transactions: &mut [Transaction]) -> Vec<Result<()>> {
    let (release, released) = std::sync::mpsc::channel();
    let holding = setup.scope.write(move |_, _| Ok(released.recv()));
    let commits = futures_util::future::join_all(transactions.iter_mut().map(Transaction::commit));
    tokio::join!(biased; holding, commits, async { release.send(()).unwrap() }).1
}

#[tokio::test]
async fn commits_that_share_a_batch_are_refused_one_by_one() {
    let setup = Setup::new(Quotas {
        outbox_events: 5,
        ..ROOMY
    })
    .await;
    join(&setup, "a", Presence::Durable).await;
    let mut transactions = Vec::new();
    for bodies in [
        &["1"][..],
        &["stale"],
        &["2"],
        &["fenced"],
        &["3"],
        &["too", "many", "now"],
        &["4", "5"],
        &["6"],
    ] {
        let mut transaction = setup.scope.begin();
        for body in bodies {
            transaction.push(event(body)).await.unwrap();
        }
        transactions.push(transaction);
    }
    transactions[1].get("", "key").await.unwrap();
    set(&setup.scope, "key", b"changed").await.unwrap();
    transactions[3].fence(Fence {
        lease: None,
        subscribers_version: Some(0),
    });
    transactions[4]
        .set("", "key", b"with an event".into())
        .unwrap();

    let outcomes = commit_together(&setup, &mut transactions).await;
    use Error::{Conflict, Fenced, Limit};
    let refused = matches!(
        outcomes[..],
        [
            Ok(()),
            Err(Conflict),
            Ok(()),
            Err(Fenced),
            Ok(()),
            Err(Limit(_)),
            Ok(()),
            Err(Limit(_))
        ]
    );
    assert!(refused, "{outcomes:?}");
    let events = setup.scope.pending(&agent("a"), 0, 9).await.unwrap();
    let stored: Vec<_> = events
        .iter()
        .map(|event| (event.seq, &*event.body))
        .collect();
    assert_eq!(stored, [(1, "1"), (2, "2"), (3, "3"), (4, "4"), (5, "5")]);
}

#[tokio::test]
async fn a_batch_larger_than_the_outbox_leaves_a_passive_subscriber_the_newest() {
    let setup = Setup::new(Quotas {
        outbox_events: 3,
        ..ROOMY
    })
    .await;
    join(&setup, "plain", Presence::Passive).await;
    let mut transactions = [(); 5].map(|()| setup.scope.begin());
    for transaction in &mut transactions {
        transaction.push(event("news")).await.unwrap();
    }
    assert!(
        commit_together(&setup, &mut transactions)
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(
        (
            pending(&setup, "plain").await,
            counts(&setup, "plain").await
        ),
        (vec![3, 4, 5], (3, 0, 2))
    );
}

#[tokio::test]
async fn a_settlement_makes_room_at_once_and_is_written_with_no_other_write() {
    let setup = Setup::new(Quotas {
        outbox_events: 2,
        ..ROOMY
    })
    .await;
    join(&setup, "a", Presence::Durable).await;
    push(&setup.scope, 2, "news").await.unwrap();
    setup.scope.settle(&agent("a"), 1, Outcome::Delivered);
    push(&setup.scope, 1, "news").await.unwrap();
    setup.scope.settle(&agent("a"), 3, Outcome::Skipped);
    until(async || setup.scope.pending(&agent("a"), 0, 9).await.unwrap().len() == 1).await;
    // One settlement of a batch repeats an earlier one, and the next joins the cursor up with it.
    [3, 2]
        .into_iter()
        .for_each(|seq| setup.scope.settle(&agent("a"), seq, Outcome::Skipped));
    assert_eq!(counts(&setup, "a").await, (0, 2, 0));
}

#[tokio::test]
async fn passive_and_transient_subscribers_lose_events_rather_than_fill_the_outbox() {
    for quotas in [
        Quotas {
            outbox_events: 3,
            ..ROOMY
        },
        Quotas {
            outbox_bytes: 13,
            ..ROOMY
        },
    ] {
        let setup = Setup::new(quotas).await;
        join(&setup, "plain", Presence::Passive).await;
        join(&setup, "~watch", Presence::Transient).await;
        push(&setup.scope, 3, "news").await.unwrap();
        setup.scope.settle(&agent("~watch"), 2, Outcome::Delivered);
        push(&setup.scope, 2, "news").await.unwrap();
        assert_eq!(
            (
                pending(&setup, "plain").await,
                counts(&setup, "plain").await
            ),
            (vec![3, 4, 5], (3, 0, 2))
        );
        assert_eq!(counts(&setup, "~watch").await, (3, 0, 1));
        join(&setup, "plain", Presence::Durable).await;
        assert!(matches!(
            push(&setup.scope, 1, "news").await,
            Err(Error::Limit(_))
        ));
    }
}

#[tokio::test]
async fn only_a_changed_grant_or_membership_fences_a_commit() {
    let setup = Setup::new(ROOMY).await;
    join(&setup, "a", Presence::Durable).await;
    let before = setup.scope.subscribers().await.unwrap();
    join(&setup, "a", Presence::Durable).await;
    setup
        .scope
        .subscribe(&agent("a"), "other", Presence::Passive)
        .await
        .unwrap();
    assert!(matches!(
        setup
            .scope
            .subscribe(&agent("a"), "other", Presence::Transient)
            .await,
        Err(Error::Invalid(_))
    ));
    assert_eq!(setup.scope.subscribers().await.unwrap(), before);

    setup
        .scope
        .subscribe(&agent("a"), "narrower", Presence::Durable)
        .await
        .unwrap();
    let mut transaction = setup.scope.begin();
    transaction.fence(Fence {
        lease: None,
        subscribers_version: Some(before.version),
    });
    transaction.push(event("news")).await.unwrap();
    assert!(matches!(transaction.commit().await, Err(Error::Fenced)));
}

#[tokio::test]
async fn subscribers_are_bounded() {
    let setup = Setup::new(ROOMY).await;
    let names: Vec<_> = (0..256).map(|n| n.to_string()).collect();
    futures_util::future::join_all(
        names
            .iter()
            .map(|name| join(&setup, name, Presence::Durable)),
    )
    .await;
    assert_limit(
        setup
            .scope
            .subscribe(&agent("more"), "{}", Presence::Passive)
            .await,
        "subscribers",
    );
    setup.scope.unsubscribe(&agent("0"));
    join(&setup, "more", Presence::Passive).await;
}

#[tokio::test]
async fn changes_reach_this_host_at_once_and_others_soon() {
    let setup = Setup::new(ROOMY).await;
    setup
        .scope
        .subscribe(&agent("a"), "{}", Presence::Durable)
        .await
        .unwrap();
    let (store, other) = setup.another_host().await;
    let unrelated = store.scope("local", "unrelated", ROOMY).await.unwrap();
    let topics = [
        crate::ChangeTopic::Events,
        crate::ChangeTopic::Grants,
        crate::ChangeTopic::Jobs,
        crate::ChangeTopic::Leases,
    ];
    let (mut here, mut there, elsewhere) = (
        setup.scope.changes(&topics),
        other.changes(&topics),
        unrelated.changes(&topics),
    );
    push(&setup.scope, 1, "news").await.unwrap();
    assert!(here.borrow_and_update().has_changed());
    tokio::time::timeout(DEADLINE, there.changed())
        .await
        .unwrap()
        .unwrap();

    setup.scope.settle(&agent("a"), 1, Outcome::Delivered);
    set(&setup.scope, "key", b"value").await.unwrap();
    assert!(!here.has_changed().unwrap() && !elsewhere.has_changed().unwrap());
}
