//! Opening files, folders and listings, none of which may block or go uncounted.

use std::{io, path::Path, sync::Arc};

use cap_primitives::fs::{
    self, FollowSymlinks, Metadata, MetadataExt as _, OpenOptions, OpenOptionsExt as _, ReadDir,
};
use rustix::{fs::OFlags, io::Errno};
use tokio::sync::OwnedSemaphorePermit;
use wasmtime::component::Resource;
use wasmtime_wasi::{
    filesystem::{Descriptor, Dir, File, OpenMode},
    p2::{
        FsResult,
        bindings::filesystem::types::{
            DescriptorFlags, DescriptorType, DirectoryEntry, DirectoryEntryStream, ErrorCode,
            HostDirectoryEntryStream, OpenFlags, PathFlags,
        },
    },
};

use super::{
    Fd, Origin, Problem, Writes,
    ledger::{Change, OpenFile, inode},
};
use crate::{cpu, guest::Guest};

const MAX_REMEMBERED_FILES: usize = 4096;

/// A folder's entries, which are read as the guest asks, where Wasmtime's would hold the whole
/// folder in the host's memory.
struct Listing {
    entries: ReadDir,
    _descriptor: OwnedSemaphorePermit,
}

pub(super) fn follow(flags: PathFlags) -> FollowSymlinks {
    if flags.contains(PathFlags::SYMLINK_FOLLOW) {
        FollowSymlinks::Yes
    } else {
        FollowSymlinks::No
    }
}

pub(super) fn require_ordinary(entry: &Metadata) -> Result<(), Problem> {
    let is_ordinary = entry.is_file() || entry.is_dir() || entry.is_symlink();
    if !is_ordinary {
        return Err(Problem::Forbidden(
            "It is a FIFO, a device or a socket, not a regular file",
        ));
    }
    Ok(())
}
/// Returns what is at a path, if anything.
pub(super) fn look(
    folder: &Dir,
    path: &str,
    follow: FollowSymlinks,
) -> io::Result<Option<Metadata>> {
    match fs::stat(&folder.dir, Path::new(path), follow) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Returns the database whose pages SQLite would copy into a file of this name. SQLite's own builds
/// give the file the database's permissions, which WASI has no way to ask for.
fn journalled_by(folder: &Dir, path: &str) -> Option<Metadata> {
    let database = path
        .strip_suffix("-journal")
        .or_else(|| path.strip_suffix("-wal"))?;
    look(folder, database, FollowSymlinks::Yes)
        .ok()?
        .filter(Metadata::is_file)
}

impl Guest {
    pub(super) async fn open_path(
        &mut self,
        fd: Fd,
        follow: FollowSymlinks,
        path: &str,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Fd> {
        let folder = self.folder(&fd)?;
        let synchronous = DescriptorFlags::FILE_INTEGRITY_SYNC
            | DescriptorFlags::DATA_INTEGRITY_SYNC
            | DescriptorFlags::REQUESTED_WRITE_SYNC;
        if flags.intersects(synchronous) {
            return Err(ErrorCode::Unsupported.into());
        }
        if how.contains(OpenFlags::DIRECTORY) && how != OpenFlags::DIRECTORY {
            return Err(ErrorCode::Invalid.into());
        }
        let mut mode = OpenMode::empty();
        let is_write = flags.contains(DescriptorFlags::WRITE);
        mode.set(
            OpenMode::READ,
            flags.contains(DescriptorFlags::READ) || !is_write,
        );
        mode.set(
            OpenMode::WRITE,
            is_write || how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE),
        );
        if mode.contains(OpenMode::WRITE) {
            self.require_writable(&fd, path)?;
            cpu::step_aside().await;
        }
        let writes = self.writes(&fd)?;
        let opened = writes
            .with_room(|| self.open_in(&writes, &folder, follow, path, how, mode))
            .await;
        let (descriptor, open) = self.explain_file(&fd, path, opened)?;
        let origin = Origin {
            mount: self.origin(&fd)?.mount,
            open: Some(open),
        };
        let opened = self.table.push(descriptor)?;
        self.files.origins.insert(opened.rep(), origin);
        Ok(opened)
    }

    fn open_in(
        &mut self,
        writes: &Writes,
        folder: &Dir,
        follow: FollowSymlinks,
        path: &str,
        how: OpenFlags,
        mode: OpenMode,
    ) -> Result<(Descriptor, Arc<OpenFile>), Problem> {
        let ledger = &self.context.ledger;
        let permit = ledger.descriptor()?;
        let change = mode
            .contains(OpenMode::WRITE)
            .then(|| Change::begin(writes))
            .transpose()?;
        // Merely opening a device can act on it, so look first. `NONBLOCK` covers one that is
        // swapped in after that.
        let found = look(folder, path, follow)?;
        if let Some(found) = &found {
            require_ordinary(found)?;
        }
        let mut options = OpenOptions::new();
        options
            .read(mode.contains(OpenMode::READ))
            .write(mode.contains(OpenMode::WRITE));
        options.create_new(how.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE));
        let is_new = found.is_none() && how.contains(OpenFlags::CREATE);
        if is_new {
            self.files.require_unreserved_new_file(folder, path)?;
        }
        options.create(is_new)._cap_fs_ext_follow(follow);
        options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32);
        if is_new && let Some(database) = journalled_by(folder, path) {
            options.mode(database.mode() & 0o666);
        }
        let open = || fs::open(&folder.dir, Path::new(path), &options);
        let file = match &change {
            Some(change) if is_new => {
                change.add_name(open, |file| Metadata::from_file(file).ok())?
            }
            _ => open()?,
        };
        let metadata = Metadata::from_file(&file)?;
        require_ordinary(&metadata)?;
        if mode.contains(OpenMode::WRITE) {
            self.files.require_unreserved_file(&metadata)?;
        }
        if how.contains(OpenFlags::DIRECTORY) && !metadata.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        if let Some(change) = &change
            && how.contains(OpenFlags::TRUNCATE)
        {
            change.resize(&file, |_| 0, || file.set_len(0))?;
        }
        if is_new {
            if self.files.made.len() == MAX_REMEMBERED_FILES {
                self.files.made.clear();
            }
            self.files.made.insert(inode(&metadata));
        }
        let (file, descriptor) = if metadata.is_dir() {
            let opened = Dir::new(file, folder.perms, mode, true);
            (opened.dir.clone(), Descriptor::Dir(opened))
        } else {
            let opened = File::new(file, folder.perms, mode, true);
            (opened.file.clone(), Descriptor::File(opened))
        };
        Ok((descriptor, ledger.hold(file, inode(&metadata), permit)))
    }

    pub(super) fn list(&mut self, fd: &Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let folder = self.folder(fd)?;
        let _descriptor = self.explain_file(fd, ".", self.context.ledger.descriptor())?;
        // The folder is opened afresh, so that two listings of one folder do not share a position.
        let listing = Listing {
            entries: fs::read_dir(&folder.dir, Path::new("."))?,
            _descriptor,
        };
        Ok(Resource::new_own(self.table.push(listing)?.rep()))
    }
}

impl HostDirectoryEntryStream for Guest {
    async fn read_directory_entry(
        &mut self,
        listing: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        let listing = self
            .table
            .get_mut(&Resource::<Listing>::new_borrow(listing.rep()))?;
        // WASI cannot carry a name that is not UTF-8, and guests end a listing at its first error.
        let (entry, name) = loop {
            let Some(entry) = listing.entries.next().transpose()? else {
                return Ok(None);
            };
            if let Ok(name) = entry.file_name().into_string() {
                break (entry, name);
            }
        };
        let is_known = |kind: &fs::FileType| kind.is_file() || kind.is_dir() || kind.is_symlink();
        // Some file systems leave the type out of a listing.
        let kind = entry
            .file_type()
            .ok()
            .filter(is_known)
            .or_else(|| Some(entry.metadata().ok()?.file_type()));
        let type_ = match kind {
            Some(kind) if kind.is_file() => DescriptorType::RegularFile,
            Some(kind) if kind.is_dir() => DescriptorType::Directory,
            Some(kind) if kind.is_symlink() => DescriptorType::SymbolicLink,
            _ => DescriptorType::Unknown,
        };
        self.files.last_listed = Some(name.clone());
        Ok(Some(DirectoryEntry { type_, name }))
    }

    fn drop(&mut self, listing: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.table
            .delete(Resource::<Listing>::new_own(listing.rep()))?;
        Ok(())
    }
}
