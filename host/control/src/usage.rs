//! Usage, for charts and bills.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_store::{Millis, UsageFilter, UsageKey, Used};

use crate::{
    Control, Error, Principal, Result, Right,
    audit::moment,
    books::{HOUR, Measure},
    time,
};

pub(crate) const DAY: Millis = 24 * HOUR;
const MAX_ROWS: usize = 100_000;

/// The length of a bucket, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    #[default]
    Hour,
    Day,
    Month,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsageQuery {
    pub tenant: Option<String>,
    pub deployment: Option<String>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub step: Option<Step>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    pub start: String,
    pub tenant: String,
    /// Empty for what is the tenant's own: its plugin files, and what its quotas refused.
    pub deployment: String,
    pub calls: u64,
    /// The calls that failed.
    pub errors: u64,
    pub refused: u64,
    pub cpu_micros: u64,
    pub events: u64,
    /// The most that was measured in the bucket.
    pub stored_bytes: u64,
}

pub(crate) fn month_of(at: Millis) -> Option<Millis> {
    let day = Timestamp::from_millisecond(at)
        .ok()?
        .to_zoned_datetime(TimeZone::UTC);
    Some(day.first_of_month().ok()?.timestamp().as_millisecond())
}

impl Control {
    /// A row for each bucket in which a deployment used anything, oldest first.
    pub async fn usage(
        self: &Arc<Self>,
        who: &Principal,
        query: &UsageQuery,
    ) -> Result<Vec<UsageRow>> {
        let UsageQuery {
            tenant,
            deployment,
            since,
            until,
            step,
        } = query.clone();
        // A token for one deployment gets that one's part.
        let deployment = deployment.or_else(|| who.deployment.as_deref().map(String::from));
        who.require(Right::View, tenant.as_deref(), deployment.as_deref())?;
        tenant
            .as_deref()
            .map(|tenant| self.ceiling(tenant))
            .transpose()?;
        let millis = |text: Option<String>, default| {
            text.map_or(Ok(default), |text| moment(&text).map(|it| it / 1000))
        };
        let until = millis(until, self.store().now() + HOUR)?;
        let since = millis(since, until - 30 * DAY)?;
        if since >= until {
            return Err(Error::invalid("`since` must come before `until`"));
        }
        self.write_books(tenant.as_deref().map_or(Measure::All, Measure::Tenant))
            .await?;

        // Both ends fall back to the start of an hour, so that ranges which meet count every hour
        // once.
        let (since, until) = (since / HOUR * HOUR, until / HOUR * HOUR);
        let length = if step.unwrap_or_default() == Step::Hour {
            HOUR
        } else {
            DAY
        };
        let filter = UsageFilter {
            tenant,
            deployment,
            since,
            until,
            step: length,
            limit: MAX_ROWS + 1,
        };
        let found = self.store().usage(filter).await?;
        if found.len() > MAX_ROWS {
            return Err(Error::Invalid(format!(
                "that is over {MAX_ROWS} rows; ask for less time, or for one tenant"
            )));
        }
        let mut buckets = BTreeMap::<UsageKey, Used>::new();
        for (key, used) in found {
            let start = month_of(key.start)
                .filter(|_| step == Some(Step::Month))
                .unwrap_or(key.start);
            buckets
                .entry(UsageKey { start, ..key })
                .or_default()
                .add(used);
        }
        let row = |(
            UsageKey {
                start,
                tenant,
                deployment,
            },
            used,
        ): (UsageKey, Used)| {
            let Used {
                calls,
                errors,
                refused,
                cpu_micros,
                events,
                stored_bytes,
            } = used;
            UsageRow {
                start: time(start),
                tenant,
                deployment,
                calls,
                errors,
                refused,
                cpu_micros,
                events,
                stored_bytes,
            }
        };
        Ok(buckets.into_iter().map(row).collect())
    }

    /// For the audit log, which outlasts the tenant: its sums for each month, as JSON.
    pub(crate) async fn last_bill(self: &Arc<Self>, tenant: &str) -> Result<String> {
        self.write_books(Measure::BeforeDeleting(tenant)).await?;
        let tenant = Some(tenant.into());
        let filter = UsageFilter {
            tenant,
            deployment: None,
            since: 0,
            until: Millis::MAX,
            step: DAY,
            limit: usize::MAX,
        };
        let (mut days, mut months) = (
            BTreeMap::<Millis, u64>::new(),
            BTreeMap::<Millis, Used>::new(),
        );
        for (UsageKey { start, .. }, used) in self.store().usage(filter).await? {
            let stored = days.entry(start).or_default();
            *stored += used.stored_bytes;
            months
                .entry(month_of(start).unwrap_or(start))
                .or_default()
                .add(Used {
                    stored_bytes: *stored,
                    ..used
                });
        }
        let month = |(
            start,
            Used {
                calls,
                errors,
                refused,
                cpu_micros,
                events,
                stored_bytes,
            },
        )| {
            serde_json::json!({
                "start": time(start), "calls": calls, "errors": errors, "refused": refused,
                "cpu_micros": cpu_micros, "events": events, "stored_bytes": stored_bytes,
            })
        };
        Ok(
            serde_json::json!({"usage": months.into_iter().map(month).collect::<Vec<_>>()})
                .to_string(),
        )
    }
}
