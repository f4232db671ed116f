//! Which compiled code stays in the cache: all that a deployment runs, and as much of the rest as
//! there is room for.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use vivarium_policy::Quota;
use vivarium_quota::Account;

/// A host that is killed while it compiles leaves a file, which no compiler can still be writing
/// after this long.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);
/// A tenant with few deployments can still go back through their histories without compiling.
const FEWEST_FILES: u64 = 64;
const FEWEST_BYTES: u64 = 64 << 20;
/// Compiled code is several times the size of the plugin files that `storage` counts.
const GROWTH: u64 = 8;

/// What one folder of the cache may hold before unused code is removed.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    files: u64,
    bytes: u64,
}

impl Budget {
    /// The budget of the folder that all commands but `serve` share.
    pub const OF_USER: Self = Self {
        files: 256,
        bytes: u64::MAX,
    };

    /// Each deployment has room for the plugin that it runs, and for the one before or after it.
    pub fn of_tenant(account: &Account) -> Self {
        let files = account
            .quota(Quota::Deployments)
            .saturating_mul(2)
            .max(FEWEST_FILES);
        Self {
            files,
            bytes: account
                .quota(Quota::Storage)
                .saturating_mul(GROWTH)
                .max(FEWEST_BYTES),
        }
    }
}

/// The files that deployments need, by tenant and name.
#[derive(Default)]
pub(super) struct Retention(Mutex<HashMap<(String, String), Weak<()>>>);

impl Retention {
    /// No pruning removes the file for as long as the result is held.
    pub fn keep(&self, tenant: &str, name: String) -> Arc<()> {
        let mut kept = self.0.lock();
        // Dead entries are swept only when the map is full, which spreads the cost of that.
        if kept.len() == kept.capacity() {
            kept.retain(|_, holders| holders.strong_count() > 0);
            let held = kept.len();
            kept.reserve(held);
        }
        let holders = kept.entry((tenant.into(), name)).or_default();
        let hold = holders.upgrade().unwrap_or_default();
        *holders = Arc::downgrade(&hold);
        hold
    }

    fn is_kept(&self, tenant: &str, name: &str) -> bool {
        self.0
            .lock()
            .get(&(tenant.into(), name.into()))
            .is_some_and(|holders| holders.strong_count() > 0)
    }

    /// Whether a new file of this size fits beside those that no pruning removes.
    pub fn fits(&self, tenant: &str, dir: &Path, size: u64, budget: Budget) -> bool {
        let files = fs::read_dir(dir).into_iter().flatten().flatten();
        let kept = files.filter(|file| {
            file.file_name()
                .to_str()
                .is_some_and(|name| self.is_kept(tenant, name))
        });
        kept.filter_map(|file| file.metadata().ok())
            .map(|file| file.len())
            .sum::<u64>()
            + size
            <= budget.bytes
    }

    /// Removes the code that has gone unused longest, until the folder fits its budget. The file
    /// `newest` stays.
    pub fn prune(&self, tenant: &str, dir: &Path, newest: &str, budget: Budget) {
        let mut files = 0;
        let mut bytes = 0;
        let mut unused = Vec::new();
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let (Ok(name), Ok(metadata)) = (entry.file_name().into_string(), entry.metadata())
            else {
                continue;
            };
            let used = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
            if name.ends_with(".cwasm") || name.ends_with(".attached") {
                files += 1;
                bytes += metadata.len();
                if name != newest && !self.is_kept(tenant, &name) {
                    unused.push((used, metadata.len(), entry.path()));
                }
            } else if name.ends_with(".compiling")
                && used.elapsed().is_ok_and(|age| age > ABANDONED)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        unused.sort();
        for (_, size, path) in unused {
            if files <= budget.files && bytes <= budget.bytes {
                return;
            }
            // Another process that has the file mapped keeps its pages.
            let _ = fs::remove_file(path);
            files -= 1;
            bytes -= size;
        }
    }
}

/// Puts a file last in the order of pruning.
pub(super) fn mark_used(path: &Path) {
    let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_deployments_run_keeps_new_code_out() {
        let (retention, dir) = (Retention::default(), tempfile::tempdir().unwrap());
        let fits = |size| {
            retention.fits(
                "acme",
                dir.path(),
                size,
                Budget {
                    files: 10,
                    bytes: 100,
                },
            )
        };
        fs::write(dir.path().join("old.cwasm"), [0; 60]).unwrap();
        let deployed = retention.keep("acme", "old.cwasm".into());
        assert!(fits(40) && !fits(41));
        drop(deployed);
        assert!(fits(100) && !fits(101));
    }
}
