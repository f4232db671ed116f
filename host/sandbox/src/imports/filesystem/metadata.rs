//! `vivarium:files/metadata`: the permissions, inodes and real paths that WASI leaves out.

use std::{fs::File, io, os::unix::fs::PermissionsExt as _, path::Path, sync::Arc};

use cap_primitives::fs::{
    self, AccessModes, AccessType, FollowSymlinks, Metadata, MetadataExt as _,
};
use vivarium_policy::Access;
use wasmtime::{
    StoreContextMut,
    component::{ComponentType, Linker, Lower, flags},
};
use wasmtime_wasi::{
    filesystem::Descriptor,
    p2::{FsResult, bindings::filesystem::types::ErrorCode},
};

use super::{
    Fd, Problem,
    ledger::{Change, inode},
};
use crate::{cpu, guest::Guest};

const PERMISSIONS: u32 = 0o1777;
const SET_ID: u32 = 0o6000;
const NANOSECONDS: i64 = 1_000_000_000;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Details {
    device: u64,
    inode: u64,
    links: u64,
    size: u64,
    blocks: u64,
    accessed: i64,
    modified: i64,
    changed: i64,
    born: i64,
    mode: u32,
    #[component(name = "is-owned")]
    is_owned: bool,
}

flags! {
    Rights {
        #[component(name = "execute")]
        const EXECUTE;
        #[component(name = "write")]
        const WRITE;
        #[component(name = "read")]
        const READ;
    }
}

impl From<Metadata> for Details {
    fn from(found: Metadata) -> Self {
        let time = |seconds: i64, rest| seconds.saturating_mul(NANOSECONDS).saturating_add(rest);
        let born = found.created().ok().and_then(|born| {
            let age = born.into_std().duration_since(std::time::UNIX_EPOCH).ok()?;
            age.as_nanos().try_into().ok()
        });
        Self {
            device: found.dev(),
            inode: found.ino(),
            links: found.nlink(),
            size: found.len(),
            blocks: found.blocks(),
            accessed: time(found.atime(), found.atime_nsec()),
            modified: time(found.mtime(), found.mtime_nsec()),
            changed: time(found.ctime(), found.ctime_nsec()),
            born: born.unwrap_or(0),
            mode: found.mode(),
            is_owned: found.uid() == rustix::process::geteuid().as_raw(),
        }
    }
}

type Store<'a> = StoreContextMut<'a, Guest>;

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    let mut interface = linker.instance("vivarium:files/metadata@1.0.0")?;
    interface.func_wrap("status", |store: Store<'_>, (fd,): (Fd,)| {
        answer(status(store.data(), &fd))
    })?;
    interface.func_wrap(
        "status-at",
        |mut store: Store<'_>, (fd, path, follow): (Fd, String, bool)| {
            answer(status_at(store.data_mut(), &fd, &path, follow))
        },
    )?;
    interface.func_wrap(
        "access-at",
        |mut store: Store<'_>, (fd, path, wanted): (Fd, String, Rights)| {
            answer(access_at(store.data_mut(), &fd, &path, wanted))
        },
    )?;
    interface.func_wrap(
        "real-path-at",
        |store: Store<'_>, (fd, path): (Fd, String)| answer(real_path_at(store.data(), &fd, &path)),
    )?;
    interface.func_wrap_async("set-mode", |mut store: Store<'_>, (fd, mode): (Fd, u32)| {
        Box::new(async move { answer(set_mode(store.data_mut(), fd, mode).await) })
    })
}

fn answer<T>(result: FsResult<T>) -> wasmtime::Result<(Result<T, ErrorCode>,)> {
    match result {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(error.downcast()?),)),
    }
}

fn opened(guest: &Guest, fd: &Fd) -> FsResult<Arc<File>> {
    Ok(match guest.table.get(fd)? {
        Descriptor::File(open) => open.file.clone(),
        Descriptor::Dir(open) => open.dir.clone(),
    })
}

fn status(guest: &Guest, fd: &Fd) -> FsResult<Details> {
    Ok(Metadata::from_file(&*opened(guest, fd)?)?.into())
}

fn status_at(guest: &mut Guest, fd: &Fd, path: &str, follows: bool) -> FsResult<Details> {
    let follow = FollowSymlinks::follow(follows);
    let found = fs::stat(&guest.folder(fd)?.dir, Path::new(path), follow);
    let found = guest.explain_file(fd, path, found.map_err(Problem::Io))?;
    Ok(found.into())
}

fn access_at(guest: &mut Guest, fd: &Fd, path: &str, wanted: Rights) -> FsResult<()> {
    let has = |right| wanted & right == right;
    let modes = AccessType::Access(AccessModes {
        readable: has(Rights::READ),
        writable: has(Rights::WRITE),
        executable: has(Rights::EXECUTE),
    });
    let folder = guest.folder(fd)?;
    // `access` alone would follow a last link out of the folder.
    let checked = fs::canonicalize(&folder.dir, Path::new(path))
        .and_then(|real| fs::access(&folder.dir, &real, modes, FollowSymlinks::Yes));
    guest.explain_file(fd, path, checked.map_err(Problem::Io))?;
    if has(Rights::WRITE) && guest.mount(fd)?.access != Access::Write {
        return Err(ErrorCode::ReadOnly.into());
    }
    Ok(())
}

fn real_path_at(guest: &Guest, fd: &Fd, path: &str) -> FsResult<String> {
    let real = fs::canonicalize(&guest.folder(fd)?.dir, Path::new(path));
    let real = real.map_err(|error| match error.raw_os_error() {
        None if error.kind() == io::ErrorKind::PermissionDenied => ErrorCode::NotPermitted,
        _ => ErrorCode::from(error),
    })?;
    let real = real.into_os_string().into_string();
    Ok(real.map_err(|_| ErrorCode::IllegalByteSequence)?)
}

async fn set_mode(guest: &mut Guest, fd: Fd, mode: u32) -> FsResult<()> {
    guest.require_writable(&fd, "a file")?;
    let (file, writes) = (opened(guest, &fd)?, guest.writes(&fd)?);
    cpu::step_aside().await;
    let change = || {
        if mode & SET_ID != 0 {
            return Err(Problem::Forbidden(
                "A plugin may not set the setuid or setgid bit",
            ));
        }
        let change = Change::begin(&writes)?;
        let found = Metadata::from_file(&file)?;
        guest.files.require_unreserved_file(&found)?;
        let kept = found.mode() & if found.is_dir() { 0o700 } else { 0o400 };
        let permissions = std::fs::Permissions::from_mode(mode & PERMISSIONS | kept);
        change.rearrange(|| file.set_permissions(permissions))?;
        // The guest has chosen these, so they stay if the file replaces another.
        guest.files.made.remove(&inode(&found));
        Ok(())
    };
    let changed = writes.with_room(change).await;
    guest.explain_file(&fd, "a file", changed)
}
