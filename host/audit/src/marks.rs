//! The marks of gaps in the log: making them for hosts that were killed, and showing them to whom
//! they concern.

use std::ops::Range;

use jiff::Timestamp;
use vivarium_store::{AUDIT_GAP, AUDIT_TRIMMED, AuditFilter, Result, Store};

use crate::{AuditPlace, Audited, HOST_ACTOR, Micros, pack::pack_staged, search};

/// Brings into the log what other hosts have left: the entries that their commits staged, and a
/// mark for each host that ended with entries in memory. If there is nothing of the kind, it writes
/// nothing.
pub async fn recover(store: &Store) -> Result<()> {
    store.mark_audit_gaps(describe_gap).await?;
    if store.has_staged_audit().await? {
        store.pack_staged_audit(pack_staged).await?;
    }
    Ok(())
}

fn describe_gap(since: Micros) -> String {
    let since = Timestamp::from_microsecond(since).unwrap_or_default();
    format!(
        "A host ended without writing its last entries. Those that were in no commit may be missing from {since} on"
    )
}

/// As [`search`], together with the marks of wider gaps, each shown as if it were the filter's own.
/// A tenant is not shown the gaps that were marked before it was `created`.
pub async fn search_with_marks(
    store: &Store,
    filter: &AuditFilter,
    within: Range<AuditPlace>,
    limit: usize,
    created: Micros,
) -> Result<Vec<Audited>> {
    let mut found = search(store, filter, within.clone(), limit).await?;
    let Some(tenant) = filter.tenant.as_deref().filter(|tenant| !tenant.is_empty()) else {
        return Ok(found);
    };
    let mut wider = vec![("", AUDIT_GAP, within.start.max(AuditPlace::at(created)))];
    if filter
        .deployment
        .as_ref()
        .is_some_and(|name| !name.is_empty())
    {
        wider.push((tenant, AUDIT_TRIMMED, within.start));
    }
    let allows =
        |asked: &Option<String>, value: &str| asked.as_deref().is_none_or(|asked| asked == value);
    for (owner, action, start) in wider {
        if !allows(&filter.action, action) || !allows(&filter.actor, HOST_ACTOR) {
            continue;
        }
        let marks = AuditFilter {
            tenant: Some(owner.into()),
            action: Some(action.into()),
            ..AuditFilter::default()
        };
        for mut mark in search(store, &marks, start..within.end, limit).await? {
            mark.entry.tenant = tenant.into();
            mark.entry.deployment = filter.deployment.clone().unwrap_or_default();
            found.push(mark);
        }
    }
    found.sort_by_key(|one| std::cmp::Reverse(one.place));
    found.truncate(limit);
    Ok(found)
}
