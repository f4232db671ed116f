//! Deleting state that no record owns: a deleted tenant's, what a crash left half deleted, and what
//! a host that lagged behind made again.

use std::{
    collections::BTreeSet,
    fs, io, mem,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior, interval_at, sleep},
};
use vivarium_policy::Name;
use vivarium_runtime::Runtime;

use crate::{
    Error, Principal, Result,
    records::{
        RecordKind as _, Records, Writer,
        deployments::record::DeploymentRecord,
        plugins::files,
        tenants::{Tenant, is_being_deleted},
    },
    reports::audit::TENANT_PURGE,
};

const ROUND: Duration = Duration::from_secs(60);
/// One round in this many looks at every tenant, for what a host that has since died left.
const ROUNDS_PER_FULL_CLEAN: u32 = 6 * 60;
/// This pause lets a burst of deletions share one round.
const PAUSE: Duration = Duration::from_millis(500);

/// The tenants in which this host has heard of a deletion, and has yet to look for what that left.
#[derive(Default)]
pub(crate) struct Deletions {
    tenants: Mutex<BTreeSet<String>>,
    noted: Notify,
}

impl Deletions {
    pub fn note(&self, tenant: &str) {
        self.tenants.lock().insert(tenant.into());
        self.noted.notify_one();
    }
}

pub(crate) struct Cleaner {
    runtime: Arc<Runtime>,
    records: Arc<Records>,
    writer: Arc<Writer>,
    deletions: Arc<Deletions>,
}

impl Cleaner {
    pub fn new(
        runtime: &Arc<Runtime>,
        records: &Arc<Records>,
        writer: &Arc<Writer>,
        deletions: &Arc<Deletions>,
    ) -> Arc<Self> {
        Arc::new(Self {
            runtime: runtime.clone(),
            records: records.clone(),
            writer: writer.clone(),
            deletions: deletions.clone(),
        })
    }

    /// Takes up what a crash interrupted, and goes on cleaning in the background.
    pub async fn start(self: &Arc<Self>) {
        let has_failed = self.clean_all().await.inspect_err(warn).is_err();
        tokio::spawn(keep_clean(
            Arc::downgrade(self),
            self.deletions.clone(),
            has_failed,
        ));
    }

    /// Deletes the state of a tenant that is being deleted, and then its last record.
    pub async fn purge_tenant(&self, name: &str) -> Result<()> {
        self.records.store().purge(name, None).await?;
        self.delete_compiled(name)?;
        self.records.store().scrub().await?;
        let host = Principal::host();
        let deleting = self.writer.change(&host, |change| {
            if is_being_deleted(change, name)? {
                change.delete(Tenant::key(name, ""));
                change.audit(name, "", TENANT_PURGE, name, "");
            }
            Ok(())
        });
        deleting.await
    }

    async fn purge_deleted_tenants(&self) -> Result<()> {
        for name in self.records.owners() {
            if !is_being_deleted(&self.records.read(), &name)? {
                continue;
            }
            // Another host may have finished the deletion, and the name may have been given out
            // again.
            self.writer.catch_up().await?;
            if is_being_deleted(&self.records.read(), &name)? {
                self.purge_tenant(&name).await?;
            }
        }
        Ok(())
    }

    async fn clean_all(&self) -> Result<()> {
        let purged = self.purge_deleted_tenants().await;
        purged.and(self.clean(None).await)
    }

    /// Cleans each of these tenants, and returns the first failure.
    async fn clean_each(&self, tenants: &BTreeSet<String>) -> Result<()> {
        let mut outcome = Ok(());
        for tenant in tenants {
            outcome = outcome.and(self.clean(Some(tenant)).await);
        }
        outcome
    }

    /// Finishes the deletions in these tenants that whoever began them has not.
    async fn take_over(&self, tenants: &BTreeSet<String>) -> Result<()> {
        if tenants.is_empty() {
            return Ok(());
        }
        let purged = self.purge_deleted_tenants().await;
        purged.and(self.clean_each(tenants).await)
    }

    /// Deletes the stray state and compiled code of one tenant, or of all.
    async fn clean(&self, only: Option<&str>) -> Result<()> {
        let store = self.records.store();
        // These are listed before the records are read, so that nothing is newer than the records.
        let states = store.states(only).await?;
        let compiled = match only {
            Some(tenant) => vec![tenant.into()],
            None => self.tenants_with_compiled_code(),
        };
        self.writer.catch_up().await?;

        let mut must_scrub = false;
        for (tenant, state) in states {
            if self.is_stray(&tenant, &state)? {
                store.purge(&tenant, Some(&state)).await?;
                must_scrub |= !self.is_known(&tenant);
            }
        }
        for tenant in compiled {
            if !self.is_known(&tenant) {
                self.delete_compiled(&tenant)?;
            }
        }
        if must_scrub {
            store.scrub().await?;
        }
        Ok(())
    }

    fn is_stray(&self, tenant: &str, state: &str) -> Result<bool> {
        if state == files::SCOPE {
            return Ok(!self.is_known(tenant));
        }
        match state.split_once('/') {
            Some((name, id)) if hex::decode(id).is_ok_and(|id| id.len() == 16) => {
                let owner = self.records.read().get::<DeploymentRecord>(tenant, name)?;
                Ok(owner.is_none_or(|owner| owner.state != state))
            }
            // The states of `vivarium run` and of declared deployments have no record, and are
            // kept.
            _ => Ok(false),
        }
    }

    /// Whether a tenant is declared or has records, as one that was once declared still does.
    fn is_known(&self, tenant: &str) -> bool {
        self.records.read().bytes(tenant) > 0
            || self.records.declared().tenants.contains_key(tenant)
    }

    fn tenants_with_compiled_code(&self) -> Vec<String> {
        let Ok(folders) = fs::read_dir(self.runtime.compile_apart()) else {
            return Vec::new();
        };
        folders
            .flatten()
            .filter_map(|folder| folder.file_name().into_string().ok())
            .collect()
    }

    fn delete_compiled(&self, tenant: &str) -> Result<()> {
        // A store may have come from a forged backup, with a path for a name.
        let Ok(tenant) = tenant.parse::<Name>() else {
            return Ok(());
        };
        let folder = self.runtime.compile_apart().join(&*tenant);
        match fs::remove_dir_all(&folder) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::Host(format!(
                "cannot delete {}: {cause}",
                folder.display()
            ))),
            _ => Ok(()),
        }
    }
}

fn warn(error: &Error) {
    if !error.is_store_closed() {
        tracing::warn!("Cannot finish a deletion yet: {error}");
    }
}

/// Looks at a tenant as soon as this host hears of a deletion there, which whoever began it is most
/// likely still at. It looks again in the next round, and then takes over.
async fn keep_clean(cleaner: Weak<Cleaner>, deletions: Arc<Deletions>, mut has_failed: bool) {
    let mut ticks = interval_at(Instant::now() + ROUND, ROUND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut rounds = 0;
    let mut since_last_round = BTreeSet::new();
    loop {
        let is_round = tokio::select! {
            _ = ticks.tick() => true,
            () = deletions.noted.notified() => false,
        };
        sleep(PAUSE).await;
        let Some(cleaner) = cleaner.upgrade() else {
            return;
        };
        rounds += u32::from(is_round);
        let outcome = if !is_round {
            let tenants = mem::take(&mut *deletions.tenants.lock());
            since_last_round.extend(tenants.iter().cloned());
            cleaner.clean_each(&tenants).await
        } else if has_failed || rounds % ROUNDS_PER_FULL_CLEAN == 0 {
            has_failed = false;
            cleaner.clean_all().await
        } else {
            cleaner.take_over(&mem::take(&mut since_last_round)).await
        };
        if let Err(error) = outcome {
            if error.is_store_closed() {
                return;
            }
            warn(&error);
            has_failed = true;
        }
    }
}
