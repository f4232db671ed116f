//! Byte-range locks. They belong to an open file and not to the process, so the kernel also keeps
//! instances apart.

use std::{any::Any, collections::BTreeSet, io, os::fd::AsRawFd as _};

use libc::{c_int, c_short};
use wasmtime::component::Resource;

use super::filesystem::{NamedFile, Pass};
use crate::{
    ErrorKind, Failure,
    bindings::locks::{self, Mode},
    cpu,
    exports::{Entered, value},
    guest::Guest,
};

/// The kernel keeps a record for each separate range, in memory that no quota counts.
const MAX_EDGES: usize = 64;
const UNLOCKED: c_short = libc::F_UNLCK as c_short;

/// A guest's handle on a file's locks. It holds nothing once its call has ended.
pub struct Handle(Option<Locks>);

struct Locks {
    file: NamedFile,
    strongest: Mode,
    /// Each offset at which one of its ranges has started or ended.
    edges: BTreeSet<i64>,
    /// The start and the end of each range that it holds.
    held: Vec<(i64, i64)>,
    /// In the home, it has this for as long as it holds any.
    pass: Option<Pass>,
}

#[derive(Clone, Copy)]
struct Range {
    start: i64,
    /// A length of zero stands for everything from the start on.
    length: i64,
}

/// Kills an entry of the resource table, if it is one of ours.
pub(crate) fn expire(handle: &mut (dyn Any + Send)) {
    if let Some(handle) = handle.downcast_mut::<Handle>() {
        handle.0 = None;
    }
}

impl Range {
    fn end(self) -> i64 {
        if self.length == 0 {
            i64::MAX
        } else {
            self.start + self.length
        }
    }

    fn new(start: u64, length: u64) -> Result<Self, Failure> {
        match start.checked_add(length).map(i64::try_from) {
            Some(Ok(_)) => Ok(Self {
                start: start.cast_signed(),
                length: length.cast_signed(),
            }),
            _ => Err(Failure::invalid(format!(
                "{length} bytes from {start} pass the largest offset of a file"
            ))),
        }
    }
}

fn lock_type(mode: Mode) -> c_short {
    match mode {
        Mode::Shared => libc::F_RDLCK as c_short,
        Mode::Exclusive => libc::F_WRLCK as c_short,
    }
}

fn unavailable(error: io::Error) -> Failure {
    Failure::new(
        ErrorKind::Unavailable,
        format!("The file system cannot lock this file: {error}"),
    )
}

impl Locks {
    fn try_lock(&mut self, range: Range, mode: Mode) -> Result<bool, Failure> {
        if mode == Mode::Exclusive && self.strongest == Mode::Shared {
            return Err(Failure::invalid(
                "This file was opened for shared locks only",
            ));
        }
        self.count_edges(range)?;
        match self.fcntl(libc::F_OFD_SETLK, lock_type(mode), range) {
            Ok(_) => {
                self.forget(range);
                self.held.push((range.start, range.end()));
                Ok(true)
            }
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(unavailable(error)),
        }
    }

    fn unlock(&mut self, range: Range) -> Result<(), Failure> {
        self.count_edges(range)?;
        self.fcntl(libc::F_OFD_SETLK, UNLOCKED, range)
            .map_err(unavailable)?;
        self.forget(range);
        Ok(())
    }

    /// Takes a range out of those that are held.
    fn forget(&mut self, range: Range) {
        let sides = |&(start, end): &(i64, i64)| {
            [(start, end.min(range.start)), (start.max(range.end()), end)]
        };
        let rest = self.held.iter().flat_map(sides);
        self.held = rest.filter(|(start, end)| start < end).collect();
    }

    fn is_free(&self, range: Range, mode: Mode) -> Result<bool, Failure> {
        Ok(self
            .fcntl(libc::F_OFD_GETLK, lock_type(mode), range)
            .map_err(unavailable)?
            == UNLOCKED)
    }

    fn count_edges(&mut self, range: Range) -> Result<(), Failure> {
        let edges = BTreeSet::from([range.start, range.start + range.length]);
        if self.edges.union(&edges).count() > MAX_EDGES {
            let message = format!(
                "The locks of one handle may start and end in at most {MAX_EDGES} different places"
            );
            return Err(Failure::new(ErrorKind::Limit, message));
        }
        self.edges.extend(edges);
        Ok(())
    }

    /// Returns the type of lock that the kernel leaves in the request.
    fn fcntl(&self, command: c_int, lock_type: c_short, range: Range) -> io::Result<c_short> {
        let mut request = libc::flock {
            l_type: lock_type,
            l_whence: libc::SEEK_SET as c_short,
            l_start: range.start,
            l_len: range.length,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and both commands take a `flock` that they use only
        // during the call.
        if unsafe { libc::fcntl(self.file.as_file().as_raw_fd(), command, &raw mut request) } == -1
        {
            return Err(io::Error::last_os_error());
        }
        Ok(request.l_type)
    }
}

impl Drop for Locks {
    /// Closing is not enough, since a child process that is starting shares the open file until it
    /// executes.
    fn drop(&mut self) {
        let _ = self.fcntl(
            libc::F_OFD_SETLK,
            UNLOCKED,
            Range {
                start: 0,
                length: 0,
            },
        );
    }
}

impl Guest {
    async fn with_locks<T>(
        &mut self,
        handle: Resource<Handle>,
        act: impl FnOnce(&mut Locks) -> Result<T, Failure> + Send,
    ) -> Entered<T> {
        // A network file system asks its server.
        cpu::step_aside().await;
        let locks = self.table.get_mut(&handle)?.0.as_mut();
        Ok(locks
            .ok_or_else(|| {
                Failure::invalid("This handle belongs to an earlier call, and its locks have ended")
            })
            .and_then(|locks| {
                let outcome = act(locks);
                locks.pass.take_if(|_| locks.held.is_empty());
                outcome
            }))
    }
}

impl locks::Host for Guest {
    async fn open(&mut self, path: String, strongest: Mode) -> Entered<Resource<Handle>> {
        let file = value!(self.open_named(&path, strongest == Mode::Exclusive).await?);
        Ok(Ok(self.table.push(Handle(Some(Locks {
            file,
            strongest,
            edges: BTreeSet::new(),
            held: Vec::new(),
            pass: None,
        })))?))
    }
}

impl locks::HostFile for Guest {
    async fn try_lock(
        &mut self,
        handle: Resource<Handle>,
        start: u64,
        length: u64,
        mode: Mode,
    ) -> Entered<bool> {
        if let Some(locks) = &mut self.table.get_mut(&handle)?.0
            && let (Some(gate), None) = (&locks.file.gate, &locks.pass)
        {
            locks.pass = gate.enter().await;
            if locks.pass.is_none() {
                return Ok(Ok(false));
            }
        }
        self.with_locks(handle, |locks| {
            locks.try_lock(Range::new(start, length)?, mode)
        })
        .await
    }

    async fn unlock(&mut self, handle: Resource<Handle>, start: u64, length: u64) -> Entered<()> {
        self.with_locks(handle, |locks| locks.unlock(Range::new(start, length)?))
            .await
    }

    async fn is_free(
        &mut self,
        handle: Resource<Handle>,
        start: u64,
        length: u64,
        mode: Mode,
    ) -> Entered<bool> {
        self.with_locks(handle, |locks| {
            locks.is_free(Range::new(start, length)?, mode)
        })
        .await
    }

    async fn is_in_place(&mut self, handle: Resource<Handle>) -> Entered<bool> {
        self.with_locks(handle, |locks| Ok(locks.file.is_in_place()))
            .await
    }

    fn drop(&mut self, handle: Resource<Handle>) -> wasmtime::Result<()> {
        self.table.delete(handle)?;
        Ok(())
    }
}
