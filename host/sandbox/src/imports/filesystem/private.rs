//! A server's own folders: its home and its temporary one. Each has a count of its own, so a file
//! cannot be moved from one to another, as between two disks.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use vivarium_policy::{Access, Environment, Limit, Mount};
use vivarium_store::ScratchFolder;

use super::{
    Files, LockGate, Writes,
    growth::{Count, Growth},
    open_mount,
};
use crate::{DeploymentContext, ErrorKind, Failure};

const HOME: &str = "/home/server";
const TEMPORARY: &str = "/tmp";
/// The usual path is put under this one if a folder that the policy gives is in its way.
const ELSEWHERE: &str = "/.private";

/// A scratch folder that guests may write, up to `home-bytes`.
#[derive(Clone)]
pub struct PrivateFolder {
    path: PathBuf,
    growth: Arc<Growth>,
}

/// While this lives, a guest that would change the folder waits.
pub struct Frozen(Arc<Growth>);

#[derive(Clone)]
pub struct PrivateFolders {
    pub home: PrivateFolder,
    pub home_locks: LockGate,
    pub temporary: PrivateFolder,
}

impl PrivateFolder {
    /// Gives None in a context that may change no folder.
    pub fn new(context: &DeploymentContext, folder: &ScratchFolder) -> Option<Self> {
        let count = Count::Scratch(folder.space().clone());
        Some(Self {
            path: folder.path(),
            growth: context.ledger.private_growth(count)?,
        })
    }

    /// Resolves once no change is under way. Only one [`Frozen`] may live at a time.
    pub async fn freeze(&self) -> Frozen {
        let frozen = Frozen(self.growth.clone());
        self.growth.set_frozen(true);
        let growth = self.growth.clone();
        let _ = tokio::task::spawn_blocking(move || drop(growth.owner().turn())).await;
        frozen
    }

    /// Whether a guest may have changed the folder since [`Frozen::take_changed`].
    pub fn is_changed(&self) -> bool {
        *self.growth.touched().borrow()
    }

    /// Resolves once [`Self::is_changed`] holds.
    pub async fn changed(&self) {
        let _ = self.growth.touched().subscribe().wait_for(|it| *it).await;
    }
}

impl Frozen {
    pub fn take_changed(&self) -> bool {
        self.0.touched().send_replace(false)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.set_frozen(false);
    }
}

impl Files {
    /// Adds the folders to a guest that has yet to ask for any. Returns the variables that name
    /// them, less those that the policy sets.
    pub fn add_private(
        &mut self,
        folders: &PrivateFolders,
        context: &DeploymentContext,
        environment: &Environment,
    ) -> Result<Vec<(&'static str, String)>, Failure> {
        let given = || {
            environment
                .mounts
                .iter()
                .map(|it| Path::new(&it.guest_path))
        };
        let choose = |usual: &str, is_taken: bool| {
            format!("{}{usual}", if is_taken { ELSEWHERE } else { "" })
        };
        let is_taken = given().any(|path| path.starts_with(HOME));
        let home = choose(HOME, is_taken);
        let is_taken = given().any(|path| Path::new(TEMPORARY).starts_with(path));
        let temporary = choose(TEMPORARY, is_taken);
        // A given folder under `/tmp` needs a way to it, as a disk that is mounted there would.
        for inner in given().filter_map(|path| path.strip_prefix(&temporary).ok()) {
            fs::create_dir_all(folders.temporary.path.join(inner)).map_err(unavailable)?;
        }

        self.home = Some((self.mounts.len(), folders.home_locks.clone()));
        let mut variables = Vec::new();
        for (variable, guest_path, folder) in [
            ("HOME", home, &folders.home),
            ("TMPDIR", temporary, &folders.temporary),
        ] {
            if !environment.variables.contains_key(variable) {
                variables.push((variable, guest_path.clone()));
            }
            let limit = context.limits.reached(Limit::HomeBytes);
            let writes = Writes::new(Some(folder.growth.clone()), limit, &context.account);
            self.private.push((self.mounts.len(), Arc::new(writes)));
            self.mounts.push(open_mount(&Mount {
                guest_path,
                host_path: folder.path.clone(),
                access: Access::Write,
            })?);
        }
        Ok(variables)
    }
}

fn unavailable(error: io::Error) -> Failure {
    let message = format!("Cannot prepare the temporary folder: {error}");
    Failure::new(ErrorKind::Unavailable, message)
}
