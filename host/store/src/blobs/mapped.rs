//! Getting at a file's bytes without waiting for the disk, which saves handing them from one thread
//! to another.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const MAX_BYTES: u64 = 1 << 20;
/// Fewer bytes than this cost less to copy.
const MIN_BYTES: u64 = 64 << 10;
/// A mapping starts at a multiple of this, which every size of page divides.
const ALIGNMENT: u64 = 64 << 10;

/// A part of a blob's file that seems to be in the page cache, mapped into memory. Sending it
/// touches none of its pages, so it adds nothing to the host's resident memory.
pub struct MappedRange {
    file: Arc<File>,
    mapping: *mut c_void,
    mapping_bytes: usize,
    /// The offset in the file at which the mapping starts.
    mapping_offset: u64,
    /// The number of bytes in the mapping that come before the range.
    lead: usize,
}

// SAFETY: the mapping is read-only and belongs to this value alone, not to any thread.
unsafe impl Send for MappedRange {}
// SAFETY: nothing changes the mapping until this value is dropped.
unsafe impl Sync for MappedRange {}

impl MappedRange {
    /// Maps the start of `unread`, if both its ends are cached. Sending it waits for the disk if
    /// its middle is not.
    pub(super) fn at_start_of(file: &Arc<File>, unread: &Range<u64>) -> Option<Self> {
        let length = (unread.end - unread.start).min(MAX_BYTES);
        let is_cached = |offset| read_cached(file, &mut [0], offset);
        if length < MIN_BYTES || !is_cached(unread.start) || !is_cached(unread.start + length - 1) {
            return None;
        }
        let lead = unread.start % ALIGNMENT;
        let mapping_offset = unread.start - lead;
        let mapping_bytes = (lead + length) as usize;
        let anywhere = std::ptr::null_mut();
        // SAFETY: the kernel chooses the address, so the mapping replaces no memory that is in use.
        let mapping = unsafe {
            mmap(
                anywhere,
                mapping_bytes,
                ProtFlags::READ,
                MapFlags::SHARED,
                &**file,
                mapping_offset,
            )
        };
        Some(Self {
            file: file.clone(),
            mapping: mapping.ok()?,
            mapping_bytes,
            mapping_offset,
            lead: lead as usize,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping lasts as long as `self`, and ends at a byte that the file has. A
        // blob's file never changes once it is finished, and deleting it leaves an open one whole.
        let mapped = unsafe { std::slice::from_raw_parts(self.mapping.cast(), self.mapping_bytes) };
        &mapped[self.lead..]
    }

    /// Whether `part` is a part of [`Self::bytes`] itself, and not a copy.
    pub fn contains(&self, part: &[u8]) -> bool {
        let (own, part) = (self.bytes().as_ptr_range(), part.as_ptr_range());
        own.contains(&part.start) && part.end <= own.end
    }

    /// Sends as much of `part` as the socket takes, and returns how much that was. It fails unless
    /// the range [contains](Self::contains) the part.
    pub fn send(&self, socket: impl AsFd, part: &[u8]) -> io::Result<usize> {
        if !self.contains(part) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let offset = self.mapping_offset + (part.as_ptr().addr() - self.mapping.addr()) as u64;
        sendfile(socket, &self.file, offset, part.len())
    }
}

impl Drop for MappedRange {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every slice of it borrows from `self`.
        let _ = unsafe { munmap(self.mapping, self.mapping_bytes) };
    }
}

/// Reads from the page cache alone. Returns whether it filled `bytes`.
#[cfg(target_os = "linux")]
pub(super) fn read_cached(file: &File, bytes: &mut [u8], offset: u64) -> bool {
    let flags = rustix::io::ReadWriteFlags::NOWAIT;
    rustix::io::preadv2(file, &mut [io::IoSliceMut::new(bytes)], offset, flags) == Ok(bytes.len())
}

#[cfg(target_os = "linux")]
fn sendfile(socket: impl AsFd, file: &File, mut offset: u64, length: usize) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(
        socket,
        file,
        Some(&mut offset),
        length,
    )?)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn read_cached(_: &File, _: &mut [u8], _: u64) -> bool {
    false
}

/// With nothing known to be cached, there is no range to send.
#[cfg(not(target_os = "linux"))]
fn sendfile(_: impl AsFd, _: &File, _: u64, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{Read as _, Write as _};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_range_holds_the_files_bytes_whether_it_is_copied_or_sent() {
        let content: Vec<u8> = (0..300_000_u32).map(|index| (index % 251) as u8).collect();
        // The system's temporary folder may be on a file system that cannot say what is cached.
        let beside_the_test = std::env::current_exe().unwrap();
        let mut file = tempfile::tempfile_in(beside_the_test.parent().unwrap()).unwrap();
        file.write_all(&content).unwrap();
        let is_cached = read_cached(&file, &mut [0], 0);
        let range = MappedRange::at_start_of(&Arc::new(file), &(70_001..300_000));
        assert_eq!(range.is_some(), is_cached);
        let Some(range) = range else { return };

        let copy = range.bytes().to_vec();
        assert!(copy == content[70_001..] && !range.contains(&copy));

        let (sender, mut receiver) = UnixStream::pair().unwrap();
        assert_eq!(range.send(&sender, &range.bytes()[10..110]).unwrap(), 100);
        let mut sent = [0; 100];
        receiver.read_exact(&mut sent).unwrap();
        assert_eq!(sent, content[70_011..70_111]);
    }
}
