//! `wasi:filesystem`: Wasmtime's, with a quota, and without the parts that block, hoard or lead
//! out.
//!
//! Every operation runs on the guest's own thread, so none is left running once the guest has
//! stopped.

mod descriptor;
mod entries;
mod growth;
mod ledger;
mod lock_gate;
mod metadata;
mod named;
mod open;
mod owner;
mod private;
mod recount;
mod reserved;
mod stream;
mod writes;

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    os::unix::fs::MetadataExt as _,
    path::{Component, Path},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use cap_primitives::fs::open_dir_nofollow;
pub(crate) use ledger::Ledger;
use ledger::{Inode, OpenFile};
pub use lock_gate::LockGate;
pub(crate) use lock_gate::Pass;
pub(crate) use named::NamedFile;
pub use owner::FolderOwners;
pub use private::{Frozen, PrivateFolder, PrivateFolders};
use vivarium_policy::{Access, LimitReached, Mount};
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::{
    FsPerms,
    filesystem::{Descriptor, Dir, OpenMode},
    p2::{
        FsError, FsResult,
        bindings::filesystem::{
            preopens,
            types::{self, ErrorCode},
        },
    },
};
use writes::Writes;

use crate::{DeploymentContext, ErrorKind, Failure, guest::Guest};

type Fd = Resource<Descriptor>;

/// Replaces WASI's interfaces, which the linker must already have, and adds ours.
pub(crate) fn shadow(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    types::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)?;
    preopens::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)?;
    linker.allow_shadowing(false);
    metadata::link(linker)
}

/// One instance's view of its folders.
pub(crate) struct Files {
    mounts: Vec<(Mount, Dir)>,
    /// Where each descriptor came from, by its index in the resource table.
    origins: HashMap<u32, Origin>,
    /// Files that this instance made lately.
    made: HashSet<Inode>,
    /// The name of the entry that a listing has just given.
    last_listed: Option<String>,
    /// The changes to the folders that the policy gives.
    writes: Arc<Writes>,
    /// The index among `mounts` of each private folder, and the changes to it.
    private: Vec<(usize, Arc<Writes>)>,
    /// The index of the home, and the way to locks there.
    home: Option<(usize, LockGate)>,
}

struct Origin {
    mount: usize,
    /// This is `None` for the mount itself.
    open: Option<Arc<OpenFile>>,
}

/// Why an operation did not happen.
enum Problem {
    Io(io::Error),
    Limit(LimitReached),
    Forbidden(&'static str),
    /// Nothing has happened yet, and it can be tried again once there is room.
    Unreserved(growth::Need),
}

impl<E: Into<io::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::Io(error.into())
    }
}

impl Files {
    pub fn new(mounts: &[Mount], context: &DeploymentContext) -> Result<Self, Failure> {
        let writes = Arc::new(context.ledger.writes(mounts, &context.account));
        let mounts = mounts.iter().map(open_mount).collect::<Result<_, _>>()?;
        Ok(Self {
            mounts,
            origins: HashMap::new(),
            made: HashSet::new(),
            last_listed: None,
            writes,
            private: Vec::new(),
            home: None,
        })
    }

    /// Returns false once a folder has been moved or removed, whether or not another has taken its
    /// place.
    pub fn are_in_place(&self) -> bool {
        let identity = |metadata: io::Result<std::fs::Metadata>| {
            metadata.ok().map(|found| (found.dev(), found.ino()))
        };
        self.mounts.iter().all(|(mount, open)| {
            identity(open.dir.metadata())
                .is_some_and(|held| Some(held) == identity(mount.host_path.symlink_metadata()))
        })
    }
}

fn open_mount(mount: &Mount) -> Result<(Mount, Dir), Failure> {
    let folder = open_real_folder(&mount.host_path).map_err(|error| {
        let message = format!(
            "Cannot open the folder {}: {error}. If it has moved or become a symbolic link, restart the host",
            mount.guest_path
        );
        Failure::new(ErrorKind::Unavailable, message)
    })?;
    let (perms, mode) = match mount.access {
        Access::Write => (FsPerms::ReadWrite, OpenMode::all()),
        Access::Read => (FsPerms::ReadOnly, OpenMode::READ),
    };
    Ok((mount.clone(), Dir::new(folder, perms, mode, true)))
}

/// The path had no links in it when the policy was checked, so one that is there now leads
/// somewhere unchecked.
fn open_real_folder(path: &Path) -> io::Result<File> {
    let mut names = path
        .components()
        .filter(|component| *component != Component::RootDir);
    names.try_fold(File::open("/")?, |parent, name| {
        open_dir_nofollow(&parent, name.as_ref())
    })
}

impl Guest {
    /// Tells the call what it has done to its folders so far.
    pub(crate) fn note_file_changes(&mut self) {
        self.call().has_effect |= self.files.writes.has_changed.swap(false, Relaxed);
        let mut refusal = self.files.writes.refusal.lock().take();
        for (_, writes) in &self.files.private {
            refusal = refusal.or_else(|| writes.refusal.lock().take());
        }
        if let Some(reached) = refusal {
            self.refuse(reached);
        }
    }

    /// Tells the call of its changes at its end, which then waits until the store has counted its
    /// changes.
    pub(crate) fn end_files(&mut self) {
        self.note_file_changes();
        if self.call().has_effect
            && let Some(growth) = self.files.writes.growth.clone()
        {
            self.call().io.run_to_completion(growth.report());
        }
    }

    fn origin(&self, fd: &Fd) -> FsResult<&Origin> {
        Ok(self
            .files
            .origins
            .get(&fd.rep())
            .ok_or(ErrorCode::BadDescriptor)?)
    }

    fn mount(&self, fd: &Fd) -> FsResult<&Mount> {
        Ok(&self.files.mounts[self.origin(fd)?.mount].0)
    }

    /// Where changes through this descriptor are counted.
    fn writes(&self, fd: &Fd) -> FsResult<Arc<Writes>> {
        let mount = self.origin(fd)?.mount;
        let private = self.files.private.iter().find(|it| it.0 == mount);
        Ok(private.map_or(&self.files.writes, |it| &it.1).clone())
    }

    fn folder(&self, fd: &Fd) -> FsResult<Dir> {
        match self.table.get(fd)? {
            Descriptor::Dir(folder) => Ok(folder.clone()),
            Descriptor::File(_) => Err(ErrorCode::NotDirectory.into()),
        }
    }

    fn require_writable(&mut self, fd: &Fd, path: &str) -> FsResult<()> {
        if self.mount(fd)?.access == Access::Write {
            return Ok(());
        }
        let mount = self.mount(fd)?.clone();
        let denial = self.call().permit.read_only(&mount, path);
        self.refuse(denial);
        Err(ErrorCode::NotPermitted.into())
    }

    /// Reports what the host itself refused, and gives the guest its error code.
    fn explain_file<T>(&mut self, fd: &Fd, path: &str, result: Result<T, Problem>) -> FsResult<T> {
        result.map_err(|problem| match problem {
            // cap-primitives makes this error itself, so it has no number.
            Problem::Io(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && error.raw_os_error().is_none() =>
            {
                self.deny_escape(fd, path)
            }
            Problem::Io(error) => error.into(),
            Problem::Limit(reached) => {
                self.refuse(reached);
                ErrorCode::Quota.into()
            }
            Problem::Forbidden(reason) => self.deny_path(fd, path, reason, None),
            Problem::Unreserved(_) => ErrorCode::WouldBlock.into(),
        })
    }

    /// Explains one of Wasmtime's own lookups, which give `not-permitted` only for a path that
    /// leads out.
    fn explain_lookup<T>(&mut self, fd: &Fd, path: &str, result: FsResult<T>) -> FsResult<T> {
        result.map_err(|error| match error.downcast_ref() {
            Some(ErrorCode::NotPermitted) => self.deny_escape(fd, path),
            _ => error,
        })
    }

    fn deny_escape(&mut self, fd: &Fd, path: &str) -> FsError {
        let remedy = "--dir PATH, with a folder that holds both ends";
        self.deny_path(fd, path, "It leads out of the folder", Some(remedy.into()))
    }

    fn deny_path(&mut self, fd: &Fd, path: &str, reason: &str, remedy: Option<String>) -> FsError {
        let action = format!(
            "use {path:.200} in {}",
            self.mount(fd)
                .map_or("its folder", |mount| &mount.guest_path)
        );
        let denial = self
            .call()
            .permit
            .deny(action, reason, remedy)
            .audited_as("use a path");
        self.refuse(denial);
        ErrorCode::NotPermitted.into()
    }
}

impl preopens::Host for Guest {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let mut folders = Vec::new();
        for (index, (mount, folder)) in self.files.mounts.iter().enumerate() {
            let fd = self.table.push(Descriptor::Dir(folder.clone()))?;
            self.files.origins.insert(
                fd.rep(),
                Origin {
                    mount: index,
                    open: None,
                },
            );
            folders.push((fd, mount.guest_path.clone()));
        }
        Ok(folders)
    }
}

impl types::Host for Guest {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        self.note_file_changes();
        let error = self.table.get(&error)?;
        let over_quota = error.is::<LimitReached>().then_some(ErrorCode::Quota);
        Ok(over_quota.or_else(|| error.downcast_ref::<io::Error>().map(ErrorCode::from)))
    }
}
