//! Where a deployment's events are sent, and how that is going. Any host gives the same answer.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use vivarium_runtime::DeliveryReport;

use crate::{
    Principal, Result, Right, Site,
    format::show_time,
    records::{Records, deliveries::DeliveryRecord},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeliveryView {
    /// Only those who may change the URL are shown its path and query, which may hold a secret.
    pub url: String,
    pub tags: Vec<String>,
    /// The identities whose own events it gets, besides the events for everyone.
    pub callers: Vec<String>,
    /// The number of events that it has yet to send or pass over.
    pub waiting: u64,
    /// The number of events that the receiver refused as too large.
    pub skipped: u64,
    /// The number of events that were lost, because they waited too long or the outbox was full.
    pub expired: u64,
    /// The time of the latest success, to within ten seconds.
    pub delivered_at: Option<String>,
    /// Since when every POST has failed.
    pub failing_since: Option<String>,
    /// The latest failure, which stays after a success.
    pub last_error: Option<String>,
    pub last_error_at: Option<String>,
    /// Why nothing is being sent at all. The backlog is kept meanwhile.
    pub withheld: Option<String>,
}

/// Gives None if the site's deployment has no delivery.
pub(crate) async fn view(
    records: &Records,
    who: &Principal,
    site: &Site,
) -> Result<Option<DeliveryView>> {
    let (tenant, name) = (&*site.tenant, &*site.name);
    let (url, tags, callers, may_change) = match records.declared().deployment(tenant, name) {
        Some(declared) => {
            let Some(it) = declared.callbacks.delivery.target().cloned() else {
                return Ok(None);
            };
            (
                it.url,
                it.tags,
                it.callers,
                who.may(Right::Manage, None, None),
            )
        }
        None => {
            let Some(it) = records.read().get::<DeliveryRecord>(tenant, name)? else {
                return Ok(None);
            };
            let may_change = who.may(Right::Manage, Some(tenant), Some(name));
            (it.url, it.tags, it.callers, may_change)
        }
    };
    let (report, withheld) = match site.running() {
        Some(running) => {
            let report = running.callbacks.report().await?;
            let denial = report.denial.as_ref().map(ToString::to_string);
            (report, denial)
        }
        None => (
            DeliveryReport::default(),
            Some("The deployment is stopped".into()),
        ),
    };
    let (last_error_at, last_error) = report.status.last_error.unzip();
    Ok(Some(DeliveryView {
        url: if may_change {
            url.into()
        } else {
            url.destination().to_string()
        },
        tags: tags.patterns().into(),
        callers,
        waiting: report.waiting,
        skipped: report.skipped,
        expired: report.expired,
        delivered_at: report.status.delivered_at.map(show_time),
        failing_since: report.status.failing_since.map(show_time),
        last_error: last_error.map(|failure| failure.message),
        last_error_at: last_error_at.map(show_time),
        withheld,
    }))
}
