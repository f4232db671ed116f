//! Moving this host's counts into the store, off every call's path.
//!
//! Each run of a host writes rows of its own, with the hour's totals so far. So a write can be
//! repeated after a failure, and hosts never add to one row.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::Mutex;
use vivarium_policy::Quota;
use vivarium_quota::{Account, Counts};
use vivarium_store::{LogBounds, Millis, UsageKey, Used, random_id};

use super::{HOUR, bound::bound_usage};
use crate::{
    Accounts, Error, Result,
    reconcile::reconciler::Reconciler,
    records::{Records, plugins::files},
};

const PERIOD: Duration = Duration::from_secs(10);
/// One host measures storage once in this many periods.
const PERIODS_PER_MEASURING: u32 = 60;
const ATTEMPTS: usize = 10;

/// Whose storage to measure.
#[derive(Clone, Copy)]
pub(super) enum Measure<'a> {
    Nobody,
    Tenant(&'a str),
    /// The tenant is about to be deleted, so the figures are written even on a full disk.
    BeforeDeleting(&'a str),
    All,
}

impl Measure<'_> {
    fn includes(self, tenant: &str) -> bool {
        match self {
            Self::Nobody => false,
            Self::Tenant(only) | Self::BeforeDeleting(only) => only == tenant,
            Self::All => true,
        }
    }
}

pub(crate) struct UsageRecorder {
    records: Arc<Records>,
    reconciler: Arc<Reconciler>,
    accounts: Arc<Accounts>,
    /// The id under which this run of the host writes its rows.
    writer_id: String,
    tenants: Mutex<HashMap<String, TenantUsage>>,
}

impl UsageRecorder {
    pub fn new(
        records: &Arc<Records>,
        reconciler: &Arc<Reconciler>,
        accounts: &Arc<Accounts>,
    ) -> Arc<Self> {
        Arc::new(Self {
            records: records.clone(),
            reconciler: reconciler.clone(),
            accounts: accounts.clone(),
            writer_id: random_id(),
            tenants: Mutex::default(),
        })
    }

    pub(super) fn start(self: &Arc<Self>) {
        tokio::spawn(keep_recording(Arc::downgrade(self)));
    }

    /// Takes in what every account has counted, and writes the rows that have changed.
    pub(super) async fn record(&self, measure: Measure<'_>) -> Result<()> {
        let mut tenants = self.tenants.lock().await;
        let store = self.records.store();
        let hour = store.now() / HOUR * HOUR;
        for (tenant, account) in self.accounts.all() {
            let mut stored = Vec::new();
            if measure.includes(&tenant) {
                stored = store.stored(&tenant).await?;
            }
            let usage = tenants
                .entry(tenant)
                .or_insert_with(|| TenantUsage::new(&account));
            // Another account under the same name is that of a new tenant.
            if !Arc::ptr_eq(&usage.account, &account) {
                *usage = TenantUsage::new(&account);
            }
            usage.add_counts(hour);
            usage.add_stored(hour, &stored);
        }

        for _ in 0..ATTEMPTS {
            // The stamp is read first, so that a deletion which it covers has taken its tenant
            // away.
            let seen = self.records.stamp();
            tenants.retain(|tenant, _| self.records.ceiling(tenant).is_ok());
            let rows: Vec<_> = tenants
                .iter()
                .flat_map(|(tenant, usage)| usage.unwritten_rows(tenant))
                .collect();
            if rows.is_empty() {
                return Ok(());
            }
            let writer = self.writer_id.clone();
            let written = match measure {
                Measure::BeforeDeleting(_) => {
                    store.write_usage_with_reserve(writer, seen, rows).await
                }
                _ => store.write_usage(writer, seen, rows).await,
            };
            if let Err(vivarium_store::Error::Conflict) = written {
                self.reconciler.catch_up().await?;
                continue;
            }
            written?;
            for (tenant, usage) in tenants.iter_mut() {
                if let Some(most) = usage.take_due_bound(hour)
                    && let Err(error) = bound_usage(store, tenant, most).await
                {
                    tracing::warn!(tenant, "Old usage will be merged later: {error}");
                }
                usage.note_written(hour);
            }
            return Ok(());
        }
        Err(Error::contended())
    }
}

/// One tenant's usage on this host, in this hour and the one before.
struct TenantUsage {
    account: Arc<Account>,
    /// The counts of each deployment that `hours` has taken in.
    counted: HashMap<String, Counts>,
    /// The totals by hour and deployment.
    hours: BTreeMap<(Millis, String), Used>,
    /// The keys in `hours` whose totals the store does not have yet.
    unwritten: BTreeSet<(Millis, String)>,
    /// The hour in which this host last brought the tenant's rows within their bound.
    bounded: Millis,
}

impl TenantUsage {
    fn new(account: &Arc<Account>) -> Self {
        Self {
            account: account.clone(),
            counted: HashMap::new(),
            hours: BTreeMap::new(),
            unwritten: BTreeSet::new(),
            bounded: 0,
        }
    }

    fn add(&mut self, hour: Millis, deployment: &str, more: Used) {
        let key = (hour, deployment.to_owned());
        let before = self.hours.get(&key).copied().unwrap_or_default();
        let mut used = before;
        used.add(more);
        if used != before {
            self.hours.insert(key.clone(), used);
            self.unwritten.insert(key);
        }
    }

    fn add_counts(&mut self, hour: Millis) {
        for (deployment, now) in self.account.counts() {
            let was = self.counted.remove(&deployment).unwrap_or_default();
            let more = Used {
                calls: now.calls - was.calls,
                errors: now.errors - was.errors,
                refused: now.refused - was.refused,
                cpu_micros: now.cpu_micros - was.cpu_micros,
                events: now.events - was.events,
                stored_bytes: 0,
            };
            self.add(hour, &deployment, more);
            if !self.account.settle(&deployment, now) {
                self.counted.insert(deployment, now);
            }
        }
    }

    /// Takes in the size of each state, whose key starts with its deployment's name. Plugin files
    /// are the tenant's own.
    fn add_stored(&mut self, hour: Millis, stored: &[(String, u64)]) {
        let mut sums = BTreeMap::<&str, u64>::new();
        for (key, bytes) in stored {
            let deployment = if key == files::SCOPE {
                ""
            } else {
                key.split('/').next().unwrap_or_default()
            };
            *sums.entry(deployment).or_default() += bytes;
        }
        for (deployment, stored_bytes) in sums {
            self.add(
                hour,
                deployment,
                Used {
                    stored_bytes,
                    ..Used::default()
                },
            );
        }
    }

    fn unwritten_rows(&self, tenant: &str) -> Vec<(UsageKey, Used)> {
        let mut rows = Vec::new();
        for key in &self.unwritten {
            let (start, deployment) = key.clone();
            rows.push((
                UsageKey {
                    start,
                    tenant: tenant.into(),
                    deployment,
                },
                self.hours[key],
            ));
        }
        rows
    }

    /// The most bytes that the tenant's rows may take, once in each hour in which they change.
    fn take_due_bound(&mut self, hour: Millis) -> Option<u64> {
        if self.unwritten.is_empty() || self.bounded == hour {
            return None;
        }
        self.bounded = hour;
        Some(LogBounds::for_storage(self.account.quota(Quota::Storage)).usage)
    }

    fn note_written(&mut self, hour: Millis) {
        self.unwritten.clear();
        // The hour before stays, in case the clock is set back into it.
        self.hours.retain(|(start, _), _| *start >= hour - HOUR);
    }
}

async fn keep_recording(recorder: Weak<UsageRecorder>) {
    let mut was_full = false;
    for period in 0.. {
        tokio::time::sleep(PERIOD).await;
        let Some(recorder) = recorder.upgrade() else {
            return;
        };
        // Asking for the loads is what renews the present rates.
        recorder.accounts.loads();
        let store = recorder.records.store();
        let is_full = store.is_full().await;
        if is_full && !was_full {
            tracing::error!(
                "The store's disk is full. Tokens can still be revoked, and deployments and tenants deleted"
            );
        }
        was_full = is_full;
        let measures = period % PERIODS_PER_MEASURING == 0
            && store
                .claim_chore("measure storage", PERIOD * PERIODS_PER_MEASURING)
                .await
                .unwrap_or(false);
        let measure = if measures {
            Measure::All
        } else {
            Measure::Nobody
        };
        match recorder.record(measure).await {
            Ok(()) => {}
            Err(error) if error.is_store_closed() => return,
            Err(error) => tracing::warn!("Usage will be recorded later: {error}"),
        }
    }
}
