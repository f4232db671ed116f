//! What each deployment has used, by the hour.

use std::ops::Range;

use crate::changes::Stamp;
use crate::database::{Batch, Lane};
use crate::{Millis, Result, Store};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    pub start: Millis,
    pub tenant: String,
    /// The name is empty for what the tenant uses outside any deployment.
    pub deployment: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Used {
    pub calls: u64,
    pub errors: u64,
    pub refused: u64,
    pub cpu_micros: u64,
    pub events: u64,
    /// The most that was seen.
    pub stored_bytes: u64,
}

impl Used {
    pub fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.errors += more.errors;
        self.refused += more.refused;
        self.cpu_micros += more.cpu_micros;
        self.events += more.events;
        self.stored_bytes = self.stored_bytes.max(more.stored_bytes);
    }
}

/// What one stored row covers. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    /// An hour of one deployment, as one run of a host counted it.
    Hour = 0,
    Day = 1,
    Month = 2,
    /// A month of all the tenant's deployments together.
    TenantMonth = 3,
}

pub struct UsageFilter {
    pub tenant: Option<String>,
    pub deployment: Option<String>,
    pub since: Millis,
    pub until: Millis,
    /// Hours are added up into buckets of this length.
    pub step: Millis,
    pub limit: usize,
}

impl Store {
    /// Replaces one writer's figures, so it is safe to repeat. Fails with `Conflict` if any record
    /// has changed since `seen`, since that may have been the deletion of a tenant.
    pub async fn write_usage(
        &self,
        writer: String,
        seen: Stamp,
        rows: Vec<(UsageKey, Used)>,
    ) -> Result<()> {
        self.0
            .database
            .write(move |batch| batch.write_usage(&writer, seen, &rows))
            .await
    }

    /// The same, for the last figures of a tenant that is to be deleted, which must work on a full
    /// disk.
    pub async fn write_usage_with_reserve(
        &self,
        writer: String,
        seen: Stamp,
        rows: Vec<(UsageKey, Used)>,
    ) -> Result<()> {
        let write = move |batch: &Batch| batch.write_usage(&writer, seen, &rows);
        self.0
            .database
            .write_with_reserve(Lane::Installation, write)
            .await
    }

    /// The number of a tenant's rows, but for those that release 0.1.0 wrote.
    pub async fn mergeable_usage_rows(&self, tenant: &str) -> Result<u64> {
        let tenant = tenant.to_owned();
        self.read_aside(move |db| db.mergeable_usage_rows(&tenant))
            .await
    }

    /// The start of the oldest row that could be merged into one of this grain.
    pub async fn oldest_usage_finer_than(
        &self,
        tenant: &str,
        grain: Grain,
    ) -> Result<Option<Millis>> {
        let tenant = tenant.to_owned();
        self.read_aside(move |db| db.oldest_usage_finer_than(&tenant, grain))
            .await
    }

    /// Replaces the rows within these times by their sums, and returns by how many rows that leaves
    /// fewer. No host may still be writing those hours.
    pub async fn merge_usage(
        &self,
        tenant: &str,
        times: Range<Millis>,
        grain: Grain,
    ) -> Result<u64> {
        let tenant = tenant.to_owned();
        self.0
            .database
            .write(move |batch| batch.merge_usage(&tenant, times, grain))
            .await
    }

    /// Returns all writers' figures together, oldest first.
    pub async fn usage(&self, filter: UsageFilter) -> Result<Vec<(UsageKey, Used)>> {
        self.read_aside(move |db| db.usage(&filter)).await
    }

    /// What a tenant's scopes hold, under each deployment's key.
    pub async fn stored(&self, tenant: &str) -> Result<Vec<(String, u64)>> {
        let tenant = tenant.to_owned();
        self.read_aside(move |db| db.stored(&tenant)).await
    }

    /// Runs a read that takes too long for a thread that serves connections.
    pub(crate) async fn read_aside<T: Send + 'static>(
        &self,
        read: impl FnOnce(&crate::database::Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.0.clone();
        crate::blocking(move || store.database.read_blocking(read)).await
    }
}
