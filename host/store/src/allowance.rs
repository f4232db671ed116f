//! The most that a tenant may hold in the store: its `storage` quota, and the bounds that follow
//! from it.
//!
//! Adding up the scopes for each commit would cost more with every scope, so a host measures once a
//! [`FRESH`] and adds its own commits in between. Other hosts' commits within that time can take a
//! tenant past its quota.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::database::{Batch, Db, Lane};
use crate::scope::ScopeId;
use crate::{Error, Result, Scope, Store};

const FRESH: Duration = Duration::from_secs(1);
const MIB: u64 = 1 << 20;
/// This much of a tenant's bookkeeping is outside its quota, so that one whose data fills that can
/// still be managed.
const FREE_BOOKKEEPING: u64 = MIB;
/// What a checkpoint's record may take beyond the values that it restores.
const CHECKPOINT_SLACK: u64 = 1024;
/// Bounds how often one write drops part of a backlog to make room for itself.
const MAX_SHEDDINGS: usize = 64;

/// What a tenant, or one of its scopes, holds in the store.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holdings {
    /// Keys, jobs, blobs and waiting events.
    pub data: u64,
    /// Records, sessions, subscribers, pins and checkpoints, and what each row takes beyond its
    /// data.
    pub bookkeeping: u64,
    /// Events that nobody waits for. They count against nothing, but go when the quota has no room
    /// for them.
    pub settled: u64,
}

impl Holdings {
    /// What counts against the quota.
    pub fn counted(self) -> u64 {
        self.data + self.bookkeeping.saturating_sub(FREE_BOOKKEEPING)
    }

    fn all(self) -> u64 {
        self.counted() + self.settled
    }

    /// These holdings, once a part of them has changed from `before` to `after`.
    fn replacing(self, before: Self, after: Self) -> Self {
        Self {
            data: (self.data + after.data).saturating_sub(before.data),
            bookkeeping: (self.bookkeeping + after.bookkeeping).saturating_sub(before.bookkeeping),
            settled: (self.settled + after.settled).saturating_sub(before.settled),
        }
    }
}

/// The events of a scope that only passive and transient subscribers wait for, with the expired
/// blobs that they keep.
pub(crate) struct LooseBacklog {
    pub scope: ScopeId,
    /// The last of the oldest few, which go first.
    pub oldest_through: i64,
    pub holdings: Holdings,
}

/// The bytes that a tenant's audit log and usage may take, beside its quota.
#[derive(Clone, Copy, Debug)]
pub struct LogBounds {
    /// The bound on the audit entries of calls, grants and denials. The oldest make way.
    pub calls: u64,
    /// The bound on the audit entries of changes. No such entry makes way, so further changes are
    /// refused.
    pub changes: u64,
    pub usage: u64,
}

impl LogBounds {
    pub fn for_storage(bytes: u64) -> Self {
        Self {
            calls: (bytes / 8).max(2 * MIB),
            changes: (bytes / 16).max(2 * MIB),
            usage: (bytes / 16).max(MIB),
        }
    }
}

#[derive(Default)]
pub struct Allowance {
    most: AtomicU64,
    reading: Mutex<Option<Reading>>,
    /// The bytes of the blobs that this host has yet to commit, and of its scratch folders, in all
    /// of the tenant's scopes.
    pub(crate) uncommitted: AtomicU64,
    /// This is set once settled events no longer fit beside what counts.
    is_crowded: AtomicBool,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    held: Holdings,
    /// Otherwise it is an upper bound.
    is_exact: bool,
}

/// What a scope's commits count towards.
#[derive(Clone)]
pub struct Meter {
    pub allowance: Arc<Allowance>,
    pub events: Arc<AtomicU64>,
}

impl Allowance {
    pub fn set(&self, most: u64) {
        self.most.store(most, Relaxed);
    }

    pub(crate) fn log_bounds(&self) -> LogBounds {
        LogBounds::for_storage(self.most.load(Relaxed))
    }

    fn exceeded(&self) -> Error {
        Error::limit(
            "storage",
            self.most.load(Relaxed),
            "bytes for the whole tenant. The operator sets that quota",
        )
    }

    /// Whether the last reading shows room, in which case `taken` is added to it.
    pub(crate) fn surely_fits(&self, bytes: u64, taken: u64) -> bool {
        let mut reading = self.reading.lock();
        let fits = |reading: &&mut Reading| {
            reading.at.elapsed() < FRESH
                && reading.held.all().saturating_add(bytes) <= self.most.load(Relaxed)
        };
        let Some(reading) = reading.as_mut().filter(fits) else {
            return false;
        };
        reading.held.data += taken;
        reading.is_exact &= taken == 0;
        true
    }

    fn measure(&self, read: impl FnOnce() -> Result<Holdings>) -> Result<Holdings> {
        if let Some(reading) = self
            .reading
            .lock()
            .filter(|reading| reading.is_exact && reading.at.elapsed() < FRESH)
        {
            return Ok(reading.held);
        }
        let held = read()?;
        *self.reading.lock() = Some(Reading {
            at: Instant::now(),
            held,
            is_exact: true,
        });
        Ok(held)
    }

    fn measure_tenant_of(&self, db: &Db, scope: ScopeId) -> Result<Holdings> {
        self.measure(|| db.holdings_of_tenant(&db.tenant_of(scope)?))
    }

    /// Fails with `Limit` unless the blobs that are still being written fit.
    pub(crate) fn check_room(&self, db: &Db, scope: ScopeId) -> Result<()> {
        let bytes = self.uncommitted.load(Relaxed);
        let fits = self.surely_fits(bytes, 0)
            || self.measure_tenant_of(db, scope)?.counted() + bytes <= self.most.load(Relaxed);
        if fits { Ok(()) } else { Err(self.exceeded()) }
    }

    /// Spares the commits of a tenant that is far from its quota a look at the store. Other hosts
    /// may have added to it since the last reading, hence the wide margin.
    fn is_roomy(&self, bytes: u64) -> bool {
        let counted = self.reading.lock().map(|reading| reading.held.counted());
        counted.is_some_and(|it| it.saturating_add(bytes) <= self.most.load(Relaxed) / 2)
            || self.surely_fits(bytes, 0)
    }

    /// The largest loose backlog, if `added` does not fit now and would without such backlogs.
    fn in_the_way(&self, db: &Db, scope: ScopeId, added: Holdings) -> Result<Option<LooseBacklog>> {
        let fits = |held: Holdings| {
            held.replacing(Holdings::default(), added).counted() <= self.most.load(Relaxed)
        };
        let held = self.measure_tenant_of(db, scope)?;
        if fits(held) {
            return Ok(None);
        }
        let backlogs = db.loose_backlogs(&db.tenant_of(scope)?)?;
        let without = backlogs.iter().fold(held, |held, it| {
            held.replacing(it.holdings, Holdings::default())
        });
        let largest = backlogs
            .into_iter()
            .max_by_key(|it| it.holdings.data + it.holdings.bookkeeping);
        Ok(largest.filter(|_| fits(without)))
    }

    /// Counts more bookkeeping, or fails with `Limit`.
    fn add_bookkeeping(&self, db: &Db, tenant: &str, bytes: u64) -> Result<()> {
        if self.surely_fits(bytes, bytes) {
            return Ok(());
        }
        let mut held = self.measure(|| db.holdings_of_tenant(tenant))?;
        held.bookkeeping += bytes;
        if held.bookkeeping > FREE_BOOKKEEPING && held.counted() > self.most.load(Relaxed) {
            return Err(self.exceeded());
        }
        if let Some(reading) = &mut *self.reading.lock() {
            reading.held.bookkeeping += bytes;
        }
        Ok(())
    }

    /// Makes a commit that adds at most `bound` bytes. Like a scope's quotas, it refuses only
    /// growth.
    pub(crate) fn within<T>(
        &self,
        batch: &Batch,
        scope: ScopeId,
        bound: u64,
        commit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if self.surely_fits(bound, bound) {
            return commit();
        }
        let (tenant, before) = (
            self.measure_tenant_of(batch, scope)?,
            batch.holdings_of_scope(scope)?,
        );
        let committed = commit()?;
        let after = batch.holdings_of_scope(scope)?;
        let (now, most) = (tenant.replacing(before, after), self.most.load(Relaxed));
        // Deleting from a bucket that has checkpoints first moves the values into their log.
        let freed = before.data.saturating_sub(after.data);
        let only_frees =
            freed > 0 && after.bookkeeping <= before.bookkeeping + 2 * freed + CHECKPOINT_SLACK;
        if now.counted() > tenant.counted().max(most) && !only_frees {
            return Err(self.exceeded());
        }
        if now.settled > 0 && now.all() > most {
            self.is_crowded.store(true, Relaxed);
        }
        if let Some(reading) = &mut *self.reading.lock() {
            reading.held = reading.held.replacing(before, after);
        }
        Ok(committed)
    }
}

/// The allowances of the tenants that this host serves. A deleted tenant's stays, for its last
/// audit entries.
#[derive(Default)]
pub(crate) struct Allowances(RwLock<HashMap<String, Arc<Allowance>>>);

impl Allowances {
    pub fn of(&self, tenant: &str) -> Option<Arc<Allowance>> {
        self.0.read().get(tenant).cloned()
    }
}

impl Db {
    /// Counts bookkeeping that is about to be written for a tenant, or fails with `Limit`.
    pub fn charge(&self, tenant: &str, bytes: usize) -> Result<()> {
        match self.host.allowances.of(tenant) {
            Some(allowance) if bytes > 0 => allowance.add_bookkeeping(self, tenant, bytes as u64),
            _ => Ok(()),
        }
    }

    /// Like [`Self::charge`], for the tenant that owns a scope.
    pub fn charge_scope(&self, scope: ScopeId, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.charge(&self.tenant_of(scope)?, bytes)
    }
}

impl Store {
    /// Holds a tenant's bookkeeping and audit log to an allowance. Its scopes' commits need a
    /// [`Meter`] for that.
    pub fn set_allowance(&self, tenant: &str, allowance: Arc<Allowance>) {
        self.0
            .database
            .host
            .allowances
            .0
            .write()
            .insert(tenant.into(), allowance);
    }

    /// What counts against a tenant's quota now.
    pub async fn counted_bytes(&self, tenant: &str) -> Result<u64> {
        let tenant = tenant.to_owned();
        self.read_aside(move |db| db.holdings_of_tenant(&tenant).map(Holdings::counted))
            .await
    }

    /// Counts records that are about to be written for a tenant, or fails with `Limit`.
    pub async fn charge_records(&self, tenant: &str, bytes: usize) -> Result<()> {
        let tenant = tenant.to_owned();
        self.read_aside(move |db| db.charge(&tenant, bytes)).await
    }
}

impl Scope {
    /// Makes room in the tenant's quota for more bytes, if that takes no more than dropping the
    /// oldest events of subscribers that must stop nobody, in any of its scopes.
    pub(crate) async fn shed_backlogs(&self, data: u64, bookkeeping: u64) -> Result<()> {
        let bytes = data + bookkeeping;
        let added = Holdings {
            data,
            bookkeeping,
            settled: 0,
        };
        let Some(Meter { allowance, .. }) = &self.0.meter else {
            return Ok(());
        };
        for _ in 0..MAX_SHEDDINGS {
            if bytes == 0 || allowance.is_roomy(bytes) {
                break;
            }
            let asked = allowance.clone();
            let found = self.read(move |db, scope| asked.in_the_way(db, scope, added));
            let Some(LooseBacklog {
                scope,
                oldest_through,
                ..
            }) = found.await?
            else {
                break;
            };
            let (database, blobs) = (&self.0.store.database, self.0.store.blobs.clone());
            let shed = move |batch: &Batch| batch.shed_events(scope, oldest_through);
            let remove = move |ids: Vec<String>, committed: Result<()>| {
                committed.map(|()| blobs.remove(&ids))
            };
            database
                .write_then(Lane::Scope(scope), shed, remove)
                .await?;
            *allowance.reading.lock() = None;
        }
        Ok(())
    }

    /// Deletes the settled events of the whole tenant, if a commit has found that its quota has no
    /// room for them.
    pub(crate) async fn make_way(&self) {
        let Some(Meter { allowance, .. }) = &self.0.meter else {
            return;
        };
        if !allowance.is_crowded.swap(false, Relaxed) {
            return;
        }
        let deleting = async {
            for scope in self
                .read(|db, scope| db.scopes_with_settled_events(&db.tenant_of(scope)?))
                .await?
            {
                let database = &self.0.store.database;
                while database
                    .write_in(Lane::Scope(scope), move |batch| {
                        batch.delete_settled_events(scope)
                    })
                    .await?
                {}
            }
            Ok::<_, Error>(())
        };
        // The next commit finds the same, and so tries again.
        if let Err(error) = deleting.await {
            tracing::debug!("the store could not delete settled events: {error}");
        }
        *allowance.reading.lock() = None;
    }
}
