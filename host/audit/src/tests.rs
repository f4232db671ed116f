use std::sync::Arc;

use vivarium_store::{AuditEntry, AuditFilter, AuditRow, Store};

use crate::{AuditPlace, Audited, Auditor, Micros, Noted, Trail, now, pack::Pack, search};

const CALL: Noted = Noted {
    tenant: "acme",
    deployment: "notes",
    actor: "ann",
    action: "call.tool",
    subject: "",
    detail: "ok",
    took: None,
};

fn open() -> (Store, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Store::open(folder.path()).unwrap(), folder)
}

/// Everything that matches, read a page at a time.
async fn read_all(
    store: &Store,
    filter: &AuditFilter,
    times: std::ops::Range<Micros>,
    page: usize,
) -> Vec<Audited> {
    let (mut all, mut within) = (
        Vec::new(),
        AuditPlace::at(times.start)..AuditPlace::at(times.end),
    );
    loop {
        let found = search(store, filter, within.clone(), page).await.unwrap();
        let Some(last) = found.last() else { return all };
        within.end = last.place;
        all.extend(found);
    }
}

#[tokio::test]
async fn pages_of_any_size_give_each_entry_once_in_order_of_time_though_rows_overlap() {
    let (store, _folder) = open();
    let (actors, mut rows) = (["ann", "bob", "cy"], Vec::new());
    let mut open = actors.map(|_| None::<Pack>);
    // Every third pair shares a time, and there are more rows than one read takes.
    let entries: Vec<(Micros, usize)> = (0..2000)
        .map(|n| (1 + (n - n % 3 / 2) * 37_000, (n * n / 7 % 3) as usize))
        .collect();
    for (number, &(at, actor)) in entries.iter().enumerate() {
        let noted = Noted {
            actor: actors[actor],
            subject: &(number / 5).to_string(),
            took: Some(number as u64),
            ..CALL
        };
        rows.extend(
            open[actor]
                .take_if(|pack| !pack.takes(at))
                .map(AuditRow::from),
        );
        open[actor]
            .get_or_insert_with(|| Pack::new(&noted, at))
            .push(&noted, at);
    }
    rows.extend(open.into_iter().flatten().map(AuditRow::from));
    assert!((150..400).contains(&rows.len()), "{}", rows.len());
    store.append_audit(Arc::new(rows)).await.unwrap();

    let bob = AuditFilter {
        actor: Some("bob".into()),
        ..AuditFilter::default()
    };
    for (filter, times) in [
        (AuditFilter::default(), 0..Micros::MAX),
        (bob, 20_000_500..50_400_000),
    ] {
        let fits = |&number: &usize| {
            times.contains(&entries[number].0) && (filter.actor.is_none() || entries[number].1 == 1)
        };
        let expected: Vec<_> = (0..entries.len()).filter(fits).collect();
        for page in [3, 100, 5000] {
            let found = read_all(&store, &filter, times.clone(), page).await;
            assert!(found.is_sorted_by(|newer, older| newer.place > older.place));
            let mut numbers: Vec<_> = found.iter().map(|one| one.took.unwrap() as usize).collect();
            for (Audited { place, entry, .. }, &number) in found.iter().zip(&numbers) {
                let (at, actor) = entries[number];
                assert_eq!(
                    (place.0, &*entry.actor, &entry.subject),
                    (at, actors[actor], &(number / 5).to_string())
                );
            }
            numbers.sort();
            assert_eq!(numbers, expected);
        }
    }
}

#[tokio::test]
async fn a_tenant_that_fills_its_room_loses_only_its_own_entries_and_the_log_counts_them() {
    let ((store, _folder), trail) = (open(), Trail::default());
    let subjects = ["a", "b"].map(|letter| letter.repeat(4000));
    (0..3000).for_each(|number| {
        trail.note(&Noted {
            subject: &subjects[number % 2],
            ..CALL
        })
    });
    trail.note(&Noted {
        tenant: "quiet",
        ..CALL
    });
    trail.write(&store).await.unwrap();

    let all = read_all(&store, &AuditFilter::default(), 0..Micros::MAX, 1000).await;
    let of = |tenant: &str, action: &str| -> Vec<_> {
        all.iter()
            .map(|one| &one.entry)
            .filter(|entry| entry.tenant == tenant && entry.action == action)
            .collect()
    };
    let dropped: usize = of("acme", "audit.dropped")[0].detail.parse().unwrap();
    assert!(dropped > 0);
    assert_eq!(
        (of("acme", "call.tool").len() + dropped, trail.dropped()),
        (3000, dropped as u64)
    );
    assert_eq!(
        (
            of("quiet", "call.tool").len(),
            of("quiet", "audit.dropped").len()
        ),
        (1, 0)
    );
}

#[tokio::test]
async fn what_could_not_be_written_is_kept_for_the_next_time() {
    let ((closed, _first), (store, _second), trail) = (open(), open(), Trail::default());
    closed.close().await;
    for _ in 0..2 {
        trail.note(&CALL);
        trail.write(&closed).await.unwrap_err();
    }
    trail.write(&store).await.unwrap();
    assert_eq!(
        read_all(&store, &AuditFilter::default(), 0..Micros::MAX, 10)
            .await
            .len(),
        2
    );
}

#[tokio::test]
async fn only_entries_that_are_old_enough_and_match_are_deleted() {
    let (store, _folder) = open();
    let row = |tenant: &str, days: i64| {
        let entry = AuditEntry {
            at: now() / 1000 - days * 86_400_000,
            tenant: tenant.into(),
            ..AuditEntry::default()
        };
        AuditRow { entry, pack: None }
    };
    let rows = (0..1500)
        .map(|_| row("acme", 31))
        .chain([row("acme", 29), row("other", 31)]);
    store.append_audit(Arc::new(rows.collect())).await.unwrap();
    Auditor::start(store.clone()).keep_for(
        30,
        AuditFilter {
            tenant: Some("acme".into()),
            ..AuditFilter::default()
        },
    );
    let pruned = async {
        loop {
            match read_all(&store, &AuditFilter::default(), 0..Micros::MAX, 2000).await {
                left if left.len() <= 2 => {
                    return left
                        .into_iter()
                        .map(|one| one.entry.tenant)
                        .collect::<Vec<_>>();
                }
                _ => tokio::task::yield_now().await,
            }
        }
    };
    assert_eq!(
        tokio::time::timeout(std::time::Duration::from_secs(60), pruned)
            .await
            .unwrap(),
        ["acme", "other"]
    );
}
