//! Keeping a tenant's usage within its size, by merging old rows. No merge changes a month's sums.

use jiff::{Timestamp, tz::TimeZone};
use vivarium_store::{Grain, Millis, ROW_BYTES, Result, Store};

use super::{DAY, month_of};

/// The end of the month that has this start.
fn month_after(start: Millis) -> Option<Millis> {
    let last_day = Timestamp::from_millisecond(start)
        .ok()?
        .to_zoned_datetime(TimeZone::UTC)
        .last_of_month()
        .ok()?;
    Some(last_day.timestamp().as_millisecond() + DAY)
}

/// Merges the oldest rows until the rest fit: hours into days, then days into months, and then each
/// month's deployments into one row. Today and yesterday stay as they are, since hosts may still be
/// writing those.
pub(super) async fn bound_usage(store: &Store, tenant: &str, most_bytes: u64) -> Result<()> {
    let mut excess = store
        .mergeable_usage_rows(tenant)
        .await?
        .saturating_sub(most_bytes / ROW_BYTES as u64);
    let yesterday = store.now() / DAY * DAY - DAY;
    for grain in [Grain::Day, Grain::Month, Grain::TenantMonth] {
        while excess > 0
            && let Some(oldest) = store.oldest_usage_finer_than(tenant, grain).await?
            && oldest < yesterday
        {
            let day = oldest.div_euclid(DAY) * DAY;
            let month =
                month_of(day).and_then(|start| Some(start..month_after(start)?.min(yesterday)));
            let times = month
                .filter(|_| grain != Grain::Day)
                .unwrap_or(day..day + DAY);
            excess = excess.saturating_sub(store.merge_usage(tenant, times, grain).await?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use vivarium_store::{UsageFilter, UsageKey, Used};

    use super::*;
    use crate::reports::usage::HOUR;

    #[tokio::test]
    async fn merging_meets_any_bound_and_keeps_each_months_sums() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let now = store.now() / HOUR * HOUR;
        let row = |hour: Millis, name: &str| {
            let key = UsageKey {
                start: now - hour * HOUR,
                tenant: "acme".into(),
                deployment: name.into(),
            };
            (
                key,
                Used {
                    calls: 1,
                    cpu_micros: hour.unsigned_abs(),
                    ..Used::default()
                },
            )
        };
        let rows = (48..100 * 24)
            .step_by(6)
            .chain([0])
            .flat_map(|hour| ["a", "b", "c"].map(|name| row(hour, name)));
        store
            .write_usage("host".into(), 0, rows.collect())
            .await
            .unwrap();
        let by_month = async || {
            let (tenant, until) = (Some("acme".into()), Millis::MAX);
            let filter = UsageFilter {
                tenant,
                deployment: None,
                since: 0,
                until,
                step: DAY,
                limit: usize::MAX,
            };
            let mut months = std::collections::BTreeMap::<_, Used>::new();
            for (key, used) in store.usage(filter).await.unwrap() {
                months.entry(month_of(key.start)).or_default().add(used);
            }
            months
        };
        let before = by_month().await;
        for most in [1000, 200, 8] {
            bound_usage(&store, "acme", most * ROW_BYTES as u64)
                .await
                .unwrap();
            let rows = store.mergeable_usage_rows("acme").await.unwrap();
            assert!(
                (most / 2..=most).contains(&rows),
                "{rows} rows for a bound of {most}"
            );
            assert_eq!(by_month().await, before);
        }
    }
}
