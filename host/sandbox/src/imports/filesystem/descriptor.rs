//! The methods of a descriptor: which go straight to Wasmtime, and what comes first for the rest.

use std::sync::Arc;

use cap_primitives::fs;
use futures_util::FutureExt as _;
use wasmtime::component::Resource;
use wasmtime_wasi::{
    filesystem::{Descriptor, Dir, WasiFilesystemView as _},
    p2::{
        DynInputStream, DynOutputStream, FsResult,
        bindings::filesystem::types::{
            Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntryStream,
            ErrorCode, HostDescriptor, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
        },
    },
};

use super::{
    Fd, Files, Problem,
    entries::{Location, NO_LINKS},
    ledger::{Change, OpenFile},
    open::{follow, look, require_ordinary},
    stream::{Reader, Writer},
};
use crate::{cpu, guest::Guest};

fn borrow(fd: &Fd) -> Fd {
    Resource::new_borrow(fd.rep())
}

impl Guest {
    fn file(&self, fd: &Fd) -> FsResult<Arc<OpenFile>> {
        match (self.table.get(fd)?, &self.origin(fd)?.open) {
            (Descriptor::File(_), Some(open)) => Ok(open.clone()),
            _ => Err(ErrorCode::IsDirectory.into()),
        }
    }

    fn writer(&mut self, fd: &Fd, position: Option<u64>) -> FsResult<Writer> {
        self.require_writable(fd, "a file")?;
        Ok(Writer::new(self.file(fd)?, self.writes(fd)?, position))
    }

    fn writable_folder(&mut self, fd: &Fd, path: &str) -> FsResult<Dir> {
        self.require_writable(fd, path)?;
        self.folder(fd)
    }

    /// A file that moved to a folder with another count would take its bytes out of the first.
    fn require_same_count(&self, from: &Fd, to: &Fd) -> FsResult<()> {
        if Arc::ptr_eq(&self.writes(from)?, &self.writes(to)?) {
            return Ok(());
        }
        Err(ErrorCode::CrossDevice.into())
    }

    async fn change_name(
        &mut self,
        fd: &Fd,
        path: &str,
        act: impl Fn(&Files, &Change<'_>, Location<'_>) -> Result<(), Problem> + Send + Sync,
    ) -> FsResult<()> {
        let folder = self.writable_folder(fd, path)?;
        cpu::step_aside().await;
        let (files, writes) = (&self.files, &self.writes(fd)?);
        let changed = writes
            .with_room(|| act(files, &Change::begin(writes)?, Location(&folder, path)))
            .await;
        self.explain_file(fd, path, changed)
    }

    /// Counts as a change, so that a home is saved.
    async fn note_new_times(&mut self, fd: &Fd) -> FsResult<()> {
        self.call().has_effect = true;
        let writes = self.writes(fd)?;
        let noted = writes.with_room(|| Change::begin(&writes).map(drop)).await;
        self.explain_file(fd, "a file", noted)
    }
}

macro_rules! delegate {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {
        $(async fn $name(&mut self, $($argument: $kind),*) -> $output {
            self.filesystem().$name($($argument),*).await
        })*
    };
}

impl HostDescriptor for Guest {
    delegate! {
        get_flags(fd: Fd) -> FsResult<DescriptorFlags>;
        get_type(fd: Fd) -> FsResult<DescriptorType>;
        is_same_object(fd: Fd, other: Fd) -> wasmtime::Result<bool>;
        metadata_hash(fd: Fd) -> FsResult<MetadataHashValue>;
        read(fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)>;
        readlink_at(fd: Fd, path: String) -> FsResult<String>;
        stat(fd: Fd) -> FsResult<DescriptorStat>;
    }

    /// The C library asks this of each entry that it lists, and ends the listing at a failure. So
    /// an entry that another program has removed meanwhile gets a hash that no file has.
    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        let was_listed = self
            .files
            .last_listed
            .take()
            .is_some_and(|name| name == path);
        match self.filesystem().metadata_hash_at(fd, flags, path).await {
            Err(error) if was_listed && error.downcast_ref() == Some(&ErrorCode::NoEntry) => {
                Ok(MetadataHashValue { lower: 1, upper: 0 })
            }
            hash => hash,
        }
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        let found = self
            .filesystem()
            .stat_at(borrow(&fd), flags, path.clone())
            .await;
        self.explain_lookup(&fd, &path, found)
    }

    /// Advice may be ignored, and taking it would let a guest churn the whole machine's page cache.
    async fn advise(&mut self, fd: Fd, _: u64, _: u64, _: Advice) -> FsResult<()> {
        self.file(&fd)?;
        Ok(())
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        cpu::step_aside().await;
        self.filesystem().sync(fd).await
    }

    async fn sync_data(&mut self, fd: Fd) -> FsResult<()> {
        cpu::step_aside().await;
        self.filesystem().sync_data(fd).await
    }

    async fn open_at(
        &mut self,
        fd: Fd,
        path_flags: PathFlags,
        path: String,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> FsResult<Fd> {
        self.open_path(fd, follow(path_flags), &path, how, flags)
            .await
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        self.list(&fd)
    }

    fn read_via_stream(&mut self, fd: Fd, position: u64) -> FsResult<Resource<DynInputStream>> {
        let reader: DynInputStream = Box::new(Reader {
            open: self.file(&fd)?,
            position,
        });
        Ok(self.table.push(reader)?)
    }

    fn write_via_stream(&mut self, fd: Fd, position: u64) -> FsResult<Resource<DynOutputStream>> {
        let writer: DynOutputStream = Box::new(self.writer(&fd, Some(position))?);
        Ok(self.table.push(writer)?)
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        let writer: DynOutputStream = Box::new(self.writer(&fd, None)?);
        Ok(self.table.push(writer)?)
    }

    async fn write(&mut self, fd: Fd, bytes: Vec<u8>, position: u64) -> FsResult<u64> {
        let mut writer = self.writer(&fd, Some(position))?;
        cpu::step_aside().await;
        let writes = self.writes(&fd)?;
        let written = writes.with_room(|| writer.put(&bytes)).await;
        self.explain_file(&fd, "a file", written)?;
        Ok(bytes.len() as u64)
    }

    async fn set_size(&mut self, fd: Fd, size: u64) -> FsResult<()> {
        self.require_writable(&fd, "a file")?;
        let (file, writes) = (self.file(&fd)?.file.clone(), &self.writes(&fd)?);
        cpu::step_aside().await;
        let resized = writes
            .with_room(|| Change::begin(writes)?.resize(&file, |_| size, || file.set_len(size)))
            .await;
        self.explain_file(&fd, "a file", resized)
    }

    async fn set_times(
        &mut self,
        fd: Fd,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        self.require_writable(&fd, "a file")?;
        cpu::step_aside().await;
        self.filesystem()
            .set_times(borrow(&fd), accessed, modified)
            .await?;
        self.note_new_times(&fd).await
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
        accessed: NewTimestamp,
        modified: NewTimestamp,
    ) -> FsResult<()> {
        let folder = self.writable_folder(&fd, &path)?;
        cpu::step_aside().await;
        // Wasmtime opens the file to do this, so no other instance may put a FIFO there meanwhile.
        let writes = self.writes(&fd)?;
        {
            let _turn = writes.growth.as_ref().map(|growth| growth.owner().turn());
            let checked = match look(&folder, &path, follow(flags)) {
                Ok(Some(found)) => require_ordinary(&found),
                Ok(None) => Ok(()),
                Err(error) => Err(Problem::Io(error)),
            };
            self.explain_file(&fd, &path, checked)?;
            let set = self
                .filesystem()
                .set_times_at(borrow(&fd), flags, path, accessed, modified)
                .now_or_never();
            set.ok_or(ErrorCode::WouldBlock)??;
        }
        self.note_new_times(&fd).await
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        self.change_name(&fd, &path, |files, change, name| {
            files.require_unreserved_if_absent(name)?;
            change.create_folder(name)
        })
        .await
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        self.change_name(&fd, &path, |files, change, name| {
            files.require_unreserved(&[name])?;
            change.remove(name, fs::remove_dir)
        })
        .await
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        self.change_name(&fd, &path, |files, change, name| {
            files.require_unreserved(&[name])?;
            change.remove(name, fs::remove_file)
        })
        .await
    }

    async fn symlink_at(&mut self, fd: Fd, _target: String, path: String) -> FsResult<()> {
        self.explain_file(&fd, &path, Err(NO_LINKS))
    }

    async fn link_at(
        &mut self,
        fd: Fd,
        flags: PathFlags,
        path: String,
        to: Fd,
        new_path: String,
    ) -> FsResult<()> {
        if flags.contains(PathFlags::SYMLINK_FOLLOW) {
            return Err(ErrorCode::Invalid.into());
        }
        self.require_same_count(&fd, &to)?;
        // The store would keep each name of a file in the home as a whole copy.
        if !Arc::ptr_eq(&self.writes(&fd)?, &self.files.writes) {
            return Err(ErrorCode::Unsupported.into());
        }
        let to = self.writable_folder(&to, &new_path)?;
        let to = Location(&to, &new_path);
        self.change_name(&fd, &path, |files, change, name| {
            files.require_unreserved(&[name, to])?;
            change.link(name, to)
        })
        .await
    }

    async fn rename_at(&mut self, fd: Fd, path: String, to: Fd, new_path: String) -> FsResult<()> {
        let folder = self.writable_folder(&to, &new_path)?;
        self.require_same_count(&fd, &to)?;
        // The target is checked by itself too, so that a refusal names the file that is reserved.
        let is_free = self
            .files
            .require_unreserved(&[Location(&folder, &new_path)]);
        self.explain_file(&to, &new_path, is_free)?;
        let to = Location(&folder, &new_path);
        self.change_name(&fd, &path, |files, change, name| {
            files.require_unreserved(&[name, to])?;
            change.rename(name, to, &files.made)
        })
        .await
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        // A server's call never ends, and the C library does not ask why a stream has failed.
        self.note_file_changes();
        self.files.origins.remove(&fd.rep());
        self.table.delete(fd)?;
        Ok(())
    }
}
