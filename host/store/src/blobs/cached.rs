//! Getting at a file's bytes without waiting for the disk, which saves handing them from one thread
//! to another.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

/// A part of a blob's file that seems to be in the page cache.
pub struct Stretch {
    file: Arc<(File, PathBuf)>,
    offset: u64,
    pub length: usize,
}

impl Stretch {
    pub const MOST: usize = 1 << 20;
    /// Fewer bytes cost less to copy.
    const LEAST: usize = 64 << 10;

    /// The start of `unread`, if its ends are cached. Sending it waits for the disk if its middle
    /// is not.
    pub(super) fn find(file: &Arc<(File, PathBuf)>, unread: &Range<u64>) -> Option<Self> {
        let (offset, length) = (
            unread.start,
            (unread.end - unread.start).min(Self::MOST as u64) as usize,
        );
        let is_cached = |offset| read_cached(&file.0, &mut [0], offset);
        (length >= Self::LEAST && is_cached(offset) && is_cached(offset + length as u64 - 1)).then(
            || Self {
                file: file.clone(),
                offset,
                length,
            },
        )
    }

    /// Sends as much as the socket takes, and keeps the rest.
    pub fn send(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let sent = sendfile(socket, &self.file.0, self.offset, self.length)?;
        (self.offset, self.length) = (self.offset + sent as u64, self.length - sent);
        Ok(sent)
    }
}

/// Whether it filled `bytes`.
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

/// With nothing known to be cached, there is no stretch to send.
#[cfg(not(target_os = "linux"))]
fn sendfile(_: impl AsFd, _: &File, _: u64, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
