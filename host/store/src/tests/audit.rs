use super::*;

#[tokio::test]
async fn audit_rows_come_by_time_and_number_within_a_range_until_they_are_pruned() {
    let setup = Setup::new(ROOMY).await;
    let (store, _) = setup.another_host().await;
    let row = |tenant: &str, at, began: Option<i64>| AuditRow {
        entry: AuditEntry {
            at,
            tenant: tenant.into(),
            action: "call.tool".into(),
            ..AuditEntry::default()
        },
        pack: began.map(|began| (began, vec![0, 255])),
    };
    let rows = [
        row("a", 20, Some(5)),
        row("a", 10, None),
        row("b", 10, None),
        row("a", 20, Some(9)),
        row("a", 20, None),
    ];
    store.append_audit(rows.to_vec().into()).await.unwrap();
    let of_a = AuditFilter {
        tenant: Some("a".into()),
        action: Some("call.tool".into()),
        ..AuditFilter::default()
    };
    let read = async |filter: &AuditFilter, below, begun_by| {
        let found = store
            .audit_rows(
                filter,
                AuditRange {
                    below,
                    begun_by,
                    limit: 3,
                },
            )
            .await
            .unwrap();
        found.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
    };
    let pick = |indices: [usize; 3]| indices.map(|index| rows[index].clone());

    let (numbers, newest) = read(&of_a, (Millis::MAX, 0), i64::MAX).await;
    assert_eq!(newest, pick([4, 3, 0]));
    assert_eq!(
        read(&of_a, (20, numbers[0]), i64::MAX).await.1,
        pick([3, 0, 1])
    );
    assert_eq!(read(&of_a, (21, 0), 8).await.1, pick([4, 0, 1]));
    store.prune_audit(&of_a, 20).await.unwrap();
    assert_eq!(
        read(&AuditFilter::default(), (20, 0), i64::MAX).await.1,
        [rows[2].clone()]
    );
    assert_eq!(read(&of_a, (21, 0), i64::MAX).await.1, newest);
}
