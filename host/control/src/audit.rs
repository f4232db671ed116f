//! Reading the audit log, and noting in it who was turned away.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vivarium_audit::{AuditPlace, Audited, Micros, Noted, recover, search, search_with_marks};
use vivarium_store::{AuditEntry, AuditFilter, Store};

use crate::{Control, Error, Principal, Result, Right, logs::exact_time};

/// The action that ends a tenant's entries. Later ones under its name are those of a new tenant.
pub(crate) const TENANT_PURGE: &str = "tenant.purge";
const DEFAULT_PAGE: usize = 100;
pub const MAX_AUDIT_PAGE: usize = 1000;

/// Each filter that is given must match exactly.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    #[param(ignore)]
    pub tenant: Option<String>,
    pub deployment: Option<String>,
    /// Such as `call.tool`, `denial` or `token.create`.
    pub action: Option<String>,
    pub actor: Option<String>,
    /// An RFC 3339 time, a date in UTC, or an age such as `2h`. It is included.
    pub since: Option<String>,
    /// Likewise, but it is not included.
    pub until: Option<String>,
    /// The `next` of the page before.
    pub before: Option<String>,
    /// From 1 to 1000; 100 unless given.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    /// Newest first.
    pub entries: Vec<AuditView>,
    /// None on the last page.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditView {
    pub at: String,
    /// Empty for what concerns the whole installation.
    pub tenant: String,
    /// Empty for what concerns the whole tenant.
    pub deployment: String,
    pub actor: String,
    pub action: String,
    pub subject: String,
    /// For a call, its outcome.
    pub detail: String,
    /// How long a call took.
    pub micros: Option<u64>,
}

pub(crate) fn moment(text: &str) -> Result<Micros> {
    let text = text.trim();
    let midnight = || format!("{text}T00:00:00Z").parse().ok();
    let ago = || {
        let age: SignedDuration = text
            .parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?;
        Timestamp::now().checked_sub(age.abs()).ok()
    };
    let moment = text
        .parse::<Timestamp>()
        .ok()
        .or_else(midnight)
        .or_else(ago)
        .map(Timestamp::as_microsecond);
    moment.ok_or_else(|| {
        Error::Invalid(format!(
            "{text:.64} is not a time; write it as 2030-01-31T09:00:00Z, 2030-01-31 or 2h"
        ))
    })
}

/// When the newest of a tenant's entries with this action was made.
async fn last_time_of(
    store: &Store,
    tenant: Option<String>,
    action: &str,
) -> Result<Option<Micros>> {
    let filter = AuditFilter {
        tenant,
        action: Some(action.into()),
        ..AuditFilter::default()
    };
    let last = search(
        store,
        &filter,
        AuditPlace::at(0)..AuditPlace::at(Micros::MAX),
        1,
    )
    .await?;
    Ok(last.first().map(|entry| entry.place.0))
}

impl AuditQuery {
    /// Reads a store for someone who may see all of it.
    pub async fn read(&self, store: &Store) -> Result<AuditPage> {
        if let Err(error) = recover(store).await {
            tracing::warn!("The last entries of a host that was killed may not be shown: {error}");
        }
        self.read_since(store, 0).await
    }

    async fn read_since(&self, store: &Store, earliest: Micros) -> Result<AuditPage> {
        let Self {
            tenant,
            deployment,
            action,
            actor,
            since,
            until,
            before,
            limit,
        } = self.clone();
        let limit = Some(limit.unwrap_or(DEFAULT_PAGE))
            .filter(|limit| (1..=MAX_AUDIT_PAGE).contains(limit));
        let limit = limit
            .ok_or_else(|| Error::Invalid(format!("a page has 1 to {MAX_AUDIT_PAGE} entries")))?;
        if deployment.is_some() && tenant.is_none() {
            return Err(Error::invalid(
                "a deployment's entries are in its tenant's audit log",
            ));
        }
        if [&tenant, &deployment, &action, &actor]
            .into_iter()
            .flatten()
            .any(|text| text.contains('\0'))
        {
            return Err(Error::invalid("a filter cannot hold a NUL"));
        }
        let since = since.as_deref().map_or(Ok(0), moment)?.max(earliest);
        let until = AuditPlace::at(until.as_deref().map_or(Ok(Micros::MAX), moment)?);
        let before = before
            .map_or(Ok(until), |place| place.parse())
            .map_err(Error::invalid)?
            .min(until);
        let filter = AuditFilter {
            tenant,
            deployment,
            actor,
            action,
        };
        let created = last_time_of(store, filter.tenant.clone(), "tenant.create")
            .await?
            .unwrap_or(0);
        let mut found = search_with_marks(
            store,
            &filter,
            AuditPlace::at(since)..before,
            limit + 1,
            created,
        )
        .await?;
        let has_more = found.len() > limit;
        found.truncate(limit);
        let next = found
            .last()
            .filter(|_| has_more)
            .map(|last| last.place.to_string());
        let view = |Audited { place, entry, took }| {
            let AuditEntry {
                tenant,
                deployment,
                actor,
                action,
                subject,
                detail,
                ..
            } = entry;
            AuditView {
                at: exact_time(place.0),
                tenant,
                deployment,
                actor,
                action,
                subject,
                detail,
                micros: took,
            }
        };
        Ok(AuditPage {
            entries: found.into_iter().map(view).collect(),
            next,
        })
    }
}

impl Control {
    /// With no tenant it is the operator's to read. A token for one deployment gets that
    /// deployment's part.
    pub async fn audit(&self, who: &Principal, query: &AuditQuery) -> Result<AuditPage> {
        let deployment = query
            .deployment
            .clone()
            .or_else(|| who.deployment.as_deref().map(String::from));
        who.require(Right::View, query.tenant.as_deref(), deployment.as_deref())?;
        self.runtime.auditor().flush().await;
        let earliest = if who.is_operator() {
            0
        } else {
            self.last_deletion(query.tenant.clone()).await?
        };
        AuditQuery {
            deployment,
            ..query.clone()
        }
        .read_since(self.store(), earliest)
        .await
    }

    /// Just after an earlier tenant of this name was deleted, since its entries are not the new
    /// one's.
    async fn last_deletion(&self, tenant: Option<String>) -> Result<Micros> {
        Ok(last_time_of(self.store(), tenant, TENANT_PURGE)
            .await?
            .map_or(0, |deleted| deleted + 1))
    }

    /// Since this host started.
    pub fn dropped_audit_entries(&self) -> u64 {
        self.runtime.auditor().trail.dropped()
    }

    /// Goes in the log of the principal's own tenant. `request` is a method and a route, with no
    /// names filled in.
    pub fn audit_refusal(&self, who: &Principal, action: &str, request: &str) {
        let [tenant, deployment] =
            [&who.tenant, &who.deployment].map(|name| name.as_deref().unwrap_or_default());
        let noted = Noted {
            tenant,
            deployment,
            actor: &who.identity,
            action,
            subject: request,
            ..Noted::default()
        };
        self.runtime.auditor().trail.note(&noted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_timestamp_a_date_or_an_age_and_never_a_guess() {
        assert_eq!(moment("1970-01-01T01:00:01+01:00").unwrap(), 1_000_000);
        assert_eq!(moment(" 1970-01-02\n").unwrap(), 86_400_000_000);
        let age = Timestamp::now().as_microsecond() - moment("2d").unwrap();
        assert!((172_700..=172_800).contains(&(age / 1_000_000)), "{age}");
        assert!(moment("1970-01-02T09:00").is_err() && moment("yesterday").is_err());
    }
}
