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
use vivarium_runtime::{Account, Counts};
use vivarium_store::{LogBounds, Millis, UsageKey, Used, random_id};

use crate::{Control, Error, Result, plugins, usage_bound::bound_usage};

pub(crate) const HOUR: Millis = 3_600_000;
const PERIOD: Duration = Duration::from_secs(10);
/// One host measures storage once in this many periods.
const MEASURING: u32 = 60;
const ATTEMPTS: usize = 10;

pub(crate) struct Books {
    writer: String,
    tenants: Mutex<HashMap<String, Book>>,
}

impl Default for Books {
    fn default() -> Self {
        Self {
            writer: random_id(),
            tenants: Mutex::default(),
        }
    }
}

struct Book {
    account: Arc<Account>,
    /// By deployment: the counts that `hours` has taken in.
    entered: HashMap<String, Counts>,
    hours: BTreeMap<(Millis, String), Used>,
    unwritten: BTreeSet<(Millis, String)>,
    /// The hour in which this host last brought the tenant's rows within their bound.
    bounded: Millis,
}

/// Whose storage to measure.
#[derive(Clone, Copy)]
pub(crate) enum Measure<'a> {
    Nobody,
    Tenant(&'a str),
    /// That of a tenant which is to be deleted, so the figures are written even on a full disk.
    BeforeDeleting(&'a str),
    All,
}

impl Book {
    fn enter(&mut self, hour: Millis, deployment: &str, more: Used) {
        let key = (hour, deployment.to_owned());
        let before = self.hours.get(&key).copied().unwrap_or_default();
        let mut used = before;
        used.add(more);
        if used != before {
            self.hours.insert(key.clone(), used);
            self.unwritten.insert(key);
        }
    }

    fn enter_counts(&mut self, hour: Millis) {
        for (deployment, now) in self.account.counts() {
            let was = self.entered.remove(&deployment).unwrap_or_default();
            let more = Used {
                calls: now.calls - was.calls,
                errors: now.errors - was.errors,
                refused: now.refused - was.refused,
                cpu_micros: now.cpu_micros - was.cpu_micros,
                events: now.events - was.events,
                stored_bytes: 0,
            };
            self.enter(hour, &deployment, more);
            if !self.account.settle(&deployment, now) {
                self.entered.insert(deployment, now);
            }
        }
    }
}

/// A state's key starts with its deployment's name. Plugin files are the tenant's own.
fn by_deployment(stored: &[(String, u64)]) -> BTreeMap<&str, u64> {
    let mut sums = BTreeMap::new();
    for (key, bytes) in stored {
        let name = key.split('/').next().filter(|_| key != plugins::SCOPE);
        *sums.entry(name.unwrap_or_default()).or_default() += bytes;
    }
    sums
}

impl Control {
    /// Writes the last counts, once the calls have ended.
    pub async fn close_books(self: &Arc<Self>) {
        if let Err(error) = self.write_books(Measure::All).await {
            tracing::error!("The last seconds of usage were not recorded: {error}");
        }
    }

    pub(crate) async fn write_books(self: &Arc<Self>, measure: Measure<'_>) -> Result<()> {
        let mut books = self.books.tenants.lock().await;
        let hour = self.store().now() / HOUR * HOUR;
        for (tenant, account) in self.runtime.commons().accounts() {
            if books
                .get(&tenant)
                .is_some_and(|book| !Arc::ptr_eq(&book.account, &account))
            {
                books.remove(&tenant);
            }
            let is_measured = matches!(measure, Measure::All)
                || matches!(measure, Measure::Tenant(it) | Measure::BeforeDeleting(it) if it == tenant);
            let stored = if is_measured {
                self.store().stored(&tenant).await?
            } else {
                Vec::new()
            };
            let (entered, hours, unwritten, bounded) = Default::default();
            let book = books.entry(tenant).or_insert(Book {
                account,
                entered,
                hours,
                unwritten,
                bounded,
            });
            book.enter_counts(hour);
            for (deployment, stored_bytes) in by_deployment(&stored) {
                book.enter(
                    hour,
                    deployment,
                    Used {
                        stored_bytes,
                        ..Used::default()
                    },
                );
            }
        }
        for _ in 0..ATTEMPTS {
            // In this order, a deletion that `seen` covers has taken its tenant's book away.
            let seen = self.registry.read().stamp;
            books.retain(|tenant, _| self.ceiling(tenant).is_ok());
            let mut rows = Vec::new();
            for (
                tenant,
                Book {
                    hours, unwritten, ..
                },
            ) in books.iter()
            {
                let key = |(start, deployment)| UsageKey {
                    start,
                    tenant: tenant.clone(),
                    deployment,
                };
                rows.extend(
                    unwritten
                        .iter()
                        .map(|hour| (key(hour.clone()), hours[hour])),
                );
            }
            if rows.is_empty() {
                return Ok(());
            }
            let (store, writer) = (self.store(), self.books.writer.clone());
            let written = match measure {
                Measure::BeforeDeleting(_) => {
                    store.write_usage_with_reserve(writer, seen, rows).await
                }
                _ => store.write_usage(writer, seen, rows).await,
            };
            match written {
                Err(vivarium_store::Error::Conflict) => self.catch_up().await?,
                written => {
                    written?;
                    for (tenant, book) in books.iter_mut() {
                        if !book.unwritten.is_empty()
                            && std::mem::replace(&mut book.bounded, hour) != hour
                        {
                            let most =
                                LogBounds::for_storage(book.account.quota(Quota::Storage)).usage;
                            if let Err(error) = bound_usage(store, tenant, most).await {
                                tracing::warn!(tenant, "Old usage will be merged later: {error}");
                            }
                        }
                        book.unwritten.clear();
                        // The hour before stays, in case the clock is set back into it.
                        book.hours.retain(|(start, _), _| *start >= hour - HOUR);
                    }
                    return Ok(());
                }
            }
        }
        Err(Error::Unavailable(
            "other hosts keep changing the records; try again".into(),
        ))
    }
}

pub(crate) async fn keep(control: Weak<Control>) {
    let mut was_full = false;
    for period in 0.. {
        tokio::time::sleep(PERIOD).await;
        let Some(control) = control.upgrade() else {
            return;
        };
        // Looking is what renews the present rates.
        control.loads();
        let is_full = control.store().is_full().await;
        if is_full && !was_full {
            tracing::error!(
                "The store's disk is full. Tokens can still be revoked, and deployments and tenants deleted"
            );
        }
        was_full = is_full;
        let is_ours = period % MEASURING == 0
            && control
                .store()
                .claim_chore("measure storage", PERIOD * MEASURING)
                .await
                .unwrap_or(false);
        match control
            .write_books(if is_ours {
                Measure::All
            } else {
                Measure::Nobody
            })
            .await
        {
            Ok(()) => {}
            Err(Error::Store(vivarium_store::Error::Closed)) => return,
            Err(error) => tracing::warn!("Usage will be recorded later: {error}"),
        }
    }
}
