//! Streams on files. Wasmtime's hand their work to other threads, which dropping an instance does
//! not stop.

use std::{
    io::{self, Write as _},
    os::unix::fs::FileExt as _,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{FutureExt as _, future::BoxFuture};
use rustix::fs::{OFlags, fcntl_setfl};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::{
    Problem, Writes,
    growth::Promise,
    ledger::{Change, OpenFile},
};
use crate::cpu;

const MAX_CHUNK_BYTES: usize = 64 * 1024;

pub(super) struct Reader {
    pub open: Arc<OpenFile>,
    pub position: u64,
}

pub(super) struct Writer {
    open: Arc<OpenFile>,
    writes: Arc<Writes>,
    /// The offset of the next write, or `None` to append.
    position: Option<u64>,
    /// A write whose room is being reserved. The stream takes no other meanwhile.
    waiting: Option<(Bytes, BoxFuture<'static, Result<Promise, Problem>>)>,
    /// Why the last write failed, until the guest has been told.
    failure: Option<Problem>,
}

impl Writer {
    pub fn new(open: Arc<OpenFile>, writes: Arc<Writes>, position: Option<u64>) -> Self {
        Self {
            open,
            writes,
            position,
            waiting: None,
            failure: None,
        }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        if bytes.is_empty() {
            return Ok(());
        }
        let file = &*self.open.file;
        let length = bytes.len() as u64;
        let change = Change::begin(&self.writes)?;
        let Some(position) = &mut self.position else {
            return change.resize(
                file,
                |before| before.saturating_add(length),
                || append(file, bytes),
            );
        };
        let end = position.saturating_add(length);
        change.resize(
            file,
            |before| before.max(end),
            || file.write_all_at(bytes, *position),
        )?;
        *position = end;
        Ok(())
    }

    fn put_or_wait(&mut self, bytes: Bytes) {
        match self.put(&bytes) {
            Ok(()) => {}
            Err(Problem::Unreserved(need)) => {
                self.waiting = Some((bytes, self.writes.make_room(need)))
            }
            Err(problem) => self.failure = Some(problem),
        }
    }

    /// Makes the write that waits, if one does. The future may be dropped at any point.
    async fn finish(&mut self) {
        while let Some((bytes, making)) = &mut self.waiting {
            let (made, bytes) = (making.await, bytes.clone());
            self.waiting = None;
            match made {
                Ok(_room) => self.put_or_wait(bytes),
                Err(problem) => self.failure = Some(problem),
            }
        }
    }

    fn take_failure(&mut self) -> StreamResult<()> {
        let Some(problem) = self.failure.take() else {
            return Ok(());
        };
        Err(match problem {
            Problem::Io(error) => StreamError::LastOperationFailed(error.into()),
            Problem::Limit(reached) => {
                *self.writes.refusal.lock() = Some(reached);
                StreamError::LastOperationFailed(reached.into())
            }
            Problem::Forbidden(reason) => StreamError::trap(reason),
            Problem::Unreserved(_) => {
                StreamError::LastOperationFailed(io::Error::from(io::ErrorKind::WouldBlock).into())
            }
        })
    }
}

/// The kernel finds the end, so that another program's lines are not overwritten.
fn append(mut file: &std::fs::File, bytes: &[u8]) -> io::Result<()> {
    fcntl_setfl(file, OFlags::APPEND)?;
    let written = file.write_all(bytes);
    fcntl_setfl(file, OFlags::empty())?;
    written
}

#[wasmtime_wasi::async_trait]
impl OutputStream for Writer {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let allowed = if self.waiting.is_some() {
            0
        } else {
            MAX_CHUNK_BYTES
        };
        if bytes.len() > allowed {
            return Err(StreamError::trap("it wrote more than `check-write` allows"));
        }
        self.put_or_wait(bytes);
        self.take_failure()
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.finish().now_or_never();
        self.take_failure()?;
        Ok(if self.waiting.is_some() {
            0
        } else {
            MAX_CHUNK_BYTES
        })
    }

    async fn cancel(&mut self) {
        self.ready().await;
        // The guest no longer listens, but the call is told of a limit.
        let _ = self.take_failure();
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {
        cpu::step_aside().await;
        self.finish().await;
    }
}

#[wasmtime_wasi::async_trait]
impl InputStream for Reader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let mut bytes = vec![0; size.min(MAX_CHUNK_BYTES)];
        let read = self.open.file.read_at(&mut bytes, self.position);
        let length = read.map_err(|error| StreamError::LastOperationFailed(error.into()))?;
        if length == 0 && size > 0 {
            return Err(StreamError::Closed);
        }
        bytes.truncate(length);
        self.position += length as u64;
        Ok(bytes.into())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Reader {
    async fn ready(&mut self) {}
}
