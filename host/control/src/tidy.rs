//! Deleting state that no record owns: what a crash left half deleted, or a host that lagged behind
//! made again.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use vivarium_policy::Name;

use crate::{Control, Error, Result, deployments::Installed, plugins};

const ROUND: Duration = Duration::from_secs(60);
/// One round in this many looks at every tenant, for what a host that has since died left.
const THOROUGH: u32 = 6 * 60;
/// Lets a burst of deletions share one round.
const PAUSE: Duration = Duration::from_millis(500);

/// The tenants in which this host has heard of a deletion, and has yet to look for what that left.
#[derive(Default)]
pub(crate) struct Deletions {
    tenants: Mutex<BTreeSet<String>>,
    heard: Notify,
}

impl Deletions {
    pub fn note(&self, tenant: &str) {
        self.tenants.lock().insert(tenant.into());
        self.heard.notify_one();
    }
}

impl Control {
    /// A tenant that was once declared still has its records.
    fn knows(&self, tenant: &str) -> bool {
        self.registry.read().bytes(tenant) > 0 || self.declared().tenants.contains_key(tenant)
    }

    async fn tidy(self: &Arc<Self>, only: Option<&str>) -> Result<()> {
        // Listed before the records are read, so that nothing is newer than they are.
        let states = self.store().states(only).await?;
        let compiled: Vec<String> = match only {
            Some(tenant) => vec![tenant.into()],
            None => {
                let folders = fs::read_dir(self.runtime.compile_apart())
                    .into_iter()
                    .flatten()
                    .flatten();
                folders
                    .filter_map(|folder| folder.file_name().into_string().ok())
                    .collect()
            }
        };
        self.catch_up().await?;
        let mut gone = HashSet::new();
        for (tenant, state) in states {
            let is_stray = match state.split_once('/') {
                _ if state == plugins::SCOPE => !self.knows(&tenant),
                Some((name, id)) if hex::decode(id).is_ok_and(|id| id.len() == 16) => self
                    .registry
                    .read()
                    .get::<Installed>(&tenant, name)?
                    .is_none_or(|owner| owner.state != state),
                // Those of `vivarium run` and of the configuration file have no record, and are
                // kept.
                _ => false,
            };
            if is_stray {
                self.store().purge(&tenant, Some(&state)).await?;
                gone.extend(Some(tenant).filter(|tenant| !self.knows(tenant)));
            }
        }
        for tenant in compiled {
            if !self.knows(&tenant) {
                self.delete_compiled(&tenant)?;
            }
        }
        if !gone.is_empty() {
            self.store().scrub().await?;
        }
        Ok(())
    }

    pub(crate) fn delete_compiled(&self, tenant: &str) -> Result<()> {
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

    /// Takes up what a crash interrupted, in every tenant.
    pub(crate) async fn tidy_all(self: &Arc<Self>) -> Result<()> {
        let finished = self.finish_deletions().await;
        finished.and(self.tidy(None).await).inspect_err(warn)
    }

    async fn tidy_some(
        self: &Arc<Self>,
        tenants: &BTreeSet<String>,
        takes_over: bool,
    ) -> Result<()> {
        let mut outcome = if takes_over && !tenants.is_empty() {
            self.finish_deletions().await
        } else {
            Ok(())
        };
        for tenant in tenants {
            outcome = outcome.and(self.tidy(Some(tenant)).await);
        }
        outcome.inspect_err(warn)
    }
}

fn warn(error: &Error) {
    if !matches!(error, Error::Store(vivarium_store::Error::Closed)) {
        tracing::warn!("Cannot finish a deletion yet: {error}");
    }
}

/// Looks at a tenant as soon as this host hears of a deletion there, which whoever began it is most
/// likely still at. It looks again in the next round, and then takes over.
pub(crate) async fn keep_tidy(
    control: Weak<Control>,
    deletions: Arc<Deletions>,
    mut has_failed: bool,
) {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + ROUND, ROUND);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let (mut rounds, mut lately) = (0, BTreeSet::new());
    loop {
        let is_round = tokio::select! {
            _ = ticks.tick() => true,
            () = deletions.heard.notified() => false,
        };
        tokio::time::sleep(PAUSE).await;
        let Some(control) = control.upgrade() else {
            return;
        };
        rounds += u32::from(is_round);
        let outcome = if !is_round {
            let tenants = std::mem::take(&mut *deletions.tenants.lock());
            lately.extend(tenants.iter().cloned());
            control.tidy_some(&tenants, false).await
        } else if std::mem::take(&mut has_failed) || rounds % THOROUGH == 0 {
            control.tidy_all().await
        } else {
            control.tidy_some(&std::mem::take(&mut lately), true).await
        };
        if matches!(outcome, Err(Error::Store(vivarium_store::Error::Closed))) {
            return;
        }
        has_failed |= outcome.is_err();
    }
}
