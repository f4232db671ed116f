//! The most that all of a tenant's scopes may hold together.
//!
//! Adding up the scopes for each commit would cost more with every scope, so a host measures once a [`FRESH`] and adds
//! its own commits in between. Other hosts' commits within that time can take a tenant past its quota.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::database::{Batch, Db};
use crate::scope::ScopeId;
use crate::{Error, Result};

const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Allowance {
    most: AtomicU64,
    reading: Mutex<Option<Reading>>,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    bytes: u64,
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

    fn exceeded(&self) -> Error {
        Error::limit("storage", self.most.load(Relaxed), "bytes for the whole tenant. The operator sets that quota")
    }

    /// Whether the last reading shows room, in which case `taken` is added to it.
    pub(crate) fn surely_fits(&self, bytes: u64, taken: u64) -> bool {
        let mut reading = self.reading.lock();
        let fits = |reading: &&mut Reading| {
            reading.at.elapsed() < FRESH && reading.bytes.saturating_add(bytes) <= self.most.load(Relaxed)
        };
        let Some(reading) = reading.as_mut().filter(fits) else { return false };
        reading.bytes += taken;
        reading.is_exact &= taken == 0;
        true
    }

    fn measure(&self, db: &Db, scope: ScopeId) -> Result<u64> {
        if let Some(reading) = self.reading.lock().filter(|reading| reading.is_exact && reading.at.elapsed() < FRESH) {
            return Ok(reading.bytes);
        }
        let bytes = db.bytes_of_tenant_of(scope)?;
        *self.reading.lock() = Some(Reading { at: Instant::now(), bytes, is_exact: true });
        Ok(bytes)
    }

    /// For blobs that are still being written.
    pub(crate) fn check_room(&self, db: &Db, scope: ScopeId, bytes: u64) -> Result<()> {
        let fits = self.surely_fits(bytes, 0) || self.measure(db, scope)? + bytes <= self.most.load(Relaxed);
        fits.then_some(()).ok_or_else(|| self.exceeded())
    }

    /// Makes a commit that adds at most `bound` bytes. Like a scope's quotas, it refuses only growth.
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
        let (all, before) = (self.measure(batch, scope)?, batch.bytes_of_scope(scope)?);
        let committed = commit()?;
        let growth = batch.bytes_of_scope(scope)? as i64 - before as i64;
        if growth > 0 && all.saturating_add_signed(growth) > self.most.load(Relaxed) {
            return Err(self.exceeded());
        }
        self.reading.lock().iter_mut().for_each(|reading| reading.bytes = reading.bytes.saturating_add_signed(growth));
        Ok(committed)
    }
}
