//! Reading the audit log, and noting in it who was turned away.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use vivarium_audit::{AuditPlace, Audited, Micros, Noted, recover, search, search_with_marks};
use vivarium_runtime::Runtime;
use vivarium_store::{AuditFilter, Store};

use crate::{
    Error, Principal, Result, Right,
    format::{read_time, show_exact_time},
};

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
    /// A time in any of the forms of `since`. It is not included.
    pub until: Option<String>,
    /// The `next` of the page before.
    pub before: Option<String>,
    /// From 1 to 1000; 100 unless given.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    /// The entries, newest first.
    pub entries: Vec<AuditView>,
    /// What to give as `before` for the next page. The last page has none.
    pub next: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditView {
    pub at: String,
    /// The tenant, which is empty for what concerns the whole installation.
    pub tenant: String,
    /// The deployment, which is empty for what concerns the whole tenant.
    pub deployment: String,
    pub actor: String,
    pub action: String,
    pub subject: String,
    /// More about the action, such as a call's outcome.
    pub detail: String,
    /// How long a call took.
    pub micros: Option<u64>,
}

impl From<Audited> for AuditView {
    fn from(Audited { place, entry, took }: Audited) -> Self {
        Self {
            at: show_exact_time(place.0),
            tenant: entry.tenant,
            deployment: entry.deployment,
            actor: entry.actor,
            action: entry.action,
            subject: entry.subject,
            detail: entry.detail,
            micros: took,
        }
    }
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
        let limit = limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_AUDIT_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!(
                "a page has 1 to {MAX_AUDIT_PAGE} entries"
            )));
        }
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
        let since = since.as_deref().map_or(Ok(0), read_time)?.max(earliest);
        let until = AuditPlace::at(until.as_deref().map_or(Ok(Micros::MAX), read_time)?);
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
        Ok(AuditPage {
            entries: found.into_iter().map(AuditView::from).collect(),
            next,
        })
    }
}

pub struct AuditLog {
    runtime: Arc<Runtime>,
}

impl AuditLog {
    pub(crate) fn new(runtime: &Arc<Runtime>) -> Self {
        Self {
            runtime: runtime.clone(),
        }
    }

    /// Reads a page. A query with no tenant is the operator's to make, and a token for one
    /// deployment gets that deployment's part.
    pub async fn read(&self, who: &Principal, query: &AuditQuery) -> Result<AuditPage> {
        let mut query = query.clone();
        if query.deployment.is_none() {
            query.deployment = who.deployment.as_deref().map(String::from);
        }
        who.require(
            Right::View,
            query.tenant.as_deref(),
            query.deployment.as_deref(),
        )?;
        self.runtime.auditor().flush().await;
        let store = self.runtime.store();
        let mut earliest = 0;
        // The entries of an earlier tenant of this name are not the present one's.
        if !who.is_operator()
            && let Some(purged) = last_time_of(store, query.tenant.clone(), TENANT_PURGE).await?
        {
            earliest = purged + 1;
        }
        query.read_since(store, earliest).await
    }

    /// How many entries this host has counted but not kept since it started.
    pub fn dropped_entries(&self) -> u64 {
        self.runtime.auditor().trail.dropped()
    }

    /// Notes a refusal in the log of the principal's own tenant. `request` is a method and a route,
    /// with no names filled in.
    pub fn note_refusal(&self, who: &Principal, action: &str, request: &str) {
        self.runtime.auditor().trail.note(&Noted {
            tenant: who.tenant.as_deref().unwrap_or_default(),
            deployment: who.deployment.as_deref().unwrap_or_default(),
            actor: &who.identity,
            action,
            subject: request,
            ..Noted::default()
        });
    }
}
