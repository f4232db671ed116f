//! Usage, for charts and bills.

mod bound;
pub mod recorder;

use std::{collections::BTreeMap, sync::Arc};

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use vivarium_store::{Millis, UsageFilter, UsageKey, Used};

use self::recorder::{Measure, UsageRecorder};
use crate::{
    Error, Principal, Result, Right,
    format::{read_time, show_time},
    records::Records,
};

const HOUR: Millis = 3_600_000;
const DAY: Millis = 24 * HOUR;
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
    /// The deployment, which is empty for what is the tenant's own: its plugin files, and what its
    /// quotas refused.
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

/// The start of the month that a time is in.
fn month_of(at: Millis) -> Option<Millis> {
    let day = Timestamp::from_millisecond(at)
        .ok()?
        .to_zoned_datetime(TimeZone::UTC);
    Some(day.first_of_month().ok()?.timestamp().as_millisecond())
}

pub struct Usage {
    records: Arc<Records>,
    recorder: Arc<UsageRecorder>,
}

impl Usage {
    pub(crate) fn new(records: &Arc<Records>, recorder: Arc<UsageRecorder>) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            recorder,
        })
    }

    pub(crate) fn start_recording(&self) {
        self.recorder.start();
    }

    /// Records the last counts. Call it once the host's calls have ended.
    pub async fn finish_recording(&self) {
        if let Err(error) = self.recorder.record(Measure::All).await {
            tracing::error!("The last seconds of usage were not recorded: {error}");
        }
    }

    /// A row for each bucket in which a deployment used anything, oldest first.
    pub async fn report(&self, who: &Principal, query: &UsageQuery) -> Result<Vec<UsageRow>> {
        let UsageQuery {
            tenant,
            deployment,
            since,
            until,
            step,
        } = query.clone();
        let step = step.unwrap_or_default();
        // A token for one deployment gets that one's part.
        let deployment = deployment.or_else(|| who.deployment.as_deref().map(String::from));
        who.require(Right::View, tenant.as_deref(), deployment.as_deref())?;
        if let Some(tenant) = &tenant {
            self.records.ceiling(tenant)?;
        }
        let until = match until {
            Some(text) => read_time(&text)? / 1000,
            None => self.records.store().now() + HOUR,
        };
        let since = match since {
            Some(text) => read_time(&text)? / 1000,
            None => until - 30 * DAY,
        };
        if since >= until {
            return Err(Error::invalid("`since` must come before `until`"));
        }
        self.recorder
            .record(tenant.as_deref().map_or(Measure::All, Measure::Tenant))
            .await?;

        let filter = UsageFilter {
            tenant,
            deployment,
            // Both ends fall back to the start of an hour, so that ranges which meet count every
            // hour once.
            since: since / HOUR * HOUR,
            until: until / HOUR * HOUR,
            step: if step == Step::Hour { HOUR } else { DAY },
            limit: MAX_ROWS + 1,
        };
        let found = self.records.store().usage(filter).await?;
        if found.len() > MAX_ROWS {
            return Err(Error::Invalid(format!(
                "that is over {MAX_ROWS} rows; ask for less time, or for one tenant"
            )));
        }
        let mut buckets = BTreeMap::<UsageKey, Used>::new();
        for (mut key, used) in found {
            if step == Step::Month {
                key.start = month_of(key.start).unwrap_or(key.start);
            }
            buckets.entry(key).or_default().add(used);
        }
        Ok(buckets
            .into_iter()
            .map(|(key, used)| row(key, used))
            .collect())
    }

    /// A tenant's sums for each month, as JSON for the audit log, which outlasts the tenant.
    pub(crate) async fn last_bill(&self, tenant: &str) -> Result<String> {
        self.recorder
            .record(Measure::BeforeDeleting(tenant))
            .await?;
        let filter = UsageFilter {
            tenant: Some(tenant.into()),
            deployment: None,
            since: 0,
            until: Millis::MAX,
            step: DAY,
            limit: usize::MAX,
        };
        let mut stored_by_day = BTreeMap::<Millis, u64>::new();
        let mut months = BTreeMap::<Millis, Used>::new();
        for (UsageKey { start, .. }, used) in self.records.store().usage(filter).await? {
            let stored = stored_by_day.entry(start).or_default();
            *stored += used.stored_bytes;
            let month = months.entry(month_of(start).unwrap_or(start)).or_default();
            month.add(Used {
                stored_bytes: *stored,
                ..used
            });
        }
        let mut bill = Vec::new();
        for (start, used) in months {
            bill.push(json!({
                "start": show_time(start),
                "calls": used.calls,
                "errors": used.errors,
                "refused": used.refused,
                "cpu_micros": used.cpu_micros,
                "events": used.events,
                "stored_bytes": used.stored_bytes,
            }));
        }
        Ok(json!({"usage": bill}).to_string())
    }
}

fn row(key: UsageKey, used: Used) -> UsageRow {
    UsageRow {
        start: show_time(key.start),
        tenant: key.tenant,
        deployment: key.deployment,
        calls: used.calls,
        errors: used.errors,
        refused: used.refused,
        cpu_micros: used.cpu_micros,
        events: used.events,
        stored_bytes: used.stored_bytes,
    }
}
