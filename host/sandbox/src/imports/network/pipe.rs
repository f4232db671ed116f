//! A connection as a pair of `wasi:io` streams, which the host can close whatever handles the guest
//! keeps.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf as _, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio_util::io::poll_read_buf;
use vivarium_egress::RawConnection;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamError, StreamResult,
};

use super::{
    note_placeholders,
    problem::{Cause, LastProblem, Problem},
};
use crate::imports::http::Sender;

pub(super) const CHUNK_BYTES: usize = 64 * 1024;
/// The time that a peer has to take one chunk.
const WRITE_TIME: Duration = Duration::from_secs(600);

pub(super) type Streams = (Resource<DynInputStream>, Resource<DynOutputStream>);

pub(super) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {
    /// Makes sure that nothing which is still queued leaves once this is dropped.
    fn discard_queued(&self) {}
}

impl Transport for DuplexStream {}

impl Transport for RawConnection {
    fn discard_queued(&self) {
        self.abort();
    }
}

pub(super) struct Pipe {
    state: Mutex<State>,
    sender: Sender,
    problem: LastProblem,
}

#[derive(Default)]
struct State {
    transport: Option<Box<dyn Transport>>,
    is_aborted: bool,
    unread: BytesMut,
    reading: Flow,
    /// While this is not empty, a task is sending it.
    unsent: Bytes,
    writing: Flow,
    /// Wakes a guest that waits for `unsent` to empty.
    writer: Option<Waker>,
}

/// How far one direction has come.
#[derive(Default)]
enum Flow {
    #[default]
    Open,
    /// The guest has yet to be told of this.
    Failed(io::Error),
    Closed,
}

fn at_once<T>(poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    poll(&mut Context::from_waker(Waker::noop()))
}

impl State {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let (Some(transport), Flow::Open) = (&mut self.transport, &self.reading)
            && self.unread.is_empty()
        {
            self.unread.reserve(CHUNK_BYTES);
            match ready!(poll_read_buf(
                Pin::new(transport),
                context,
                &mut self.unread
            )) {
                Ok(0) => self.reading = Flow::Closed,
                Ok(_) => {}
                Err(error) => self.reading = Flow::Failed(error),
            }
        }
        Poll::Ready(())
    }

    /// Sends what is unsent, and then the end if the guest has closed its half.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(transport) = &mut self.transport else {
            return Poll::Ready(());
        };
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut *transport).poll_write(context, &self.unsent)) {
                Ok(sent) => self.unsent.advance(sent),
                Err(error) => (self.unsent, self.writing) = (Bytes::new(), Flow::Failed(error)),
            }
        }
        if matches!(self.writing, Flow::Closed) {
            // This fails only if the peer has gone, which reading shows.
            let _ = ready!(Pin::new(transport).poll_shutdown(context));
        }
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
        Poll::Ready(())
    }
}

impl Pipe {
    pub fn new(sender: Sender, problem: LastProblem) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            sender,
            problem,
        })
    }

    /// Gives it its connection, which is dropped if the call has ended meanwhile.
    pub fn attach(&self, transport: impl Transport + 'static) {
        let mut state = self.state.lock();
        if !state.is_aborted {
            state.transport = Some(Box::new(transport));
        }
    }

    /// With `is_raw`, what the guest writes leaves as it is.
    pub fn streams(
        self: &Arc<Self>,
        table: &mut ResourceTable,
        is_raw: bool,
    ) -> wasmtime::Result<Streams> {
        let input: DynInputStream = Box::new(Input(self.clone()));
        let output: DynOutputStream = Box::new(Output {
            pipe: self.clone(),
            is_watched: is_raw,
        });
        Ok((table.push(input)?, table.push(output)?))
    }

    pub fn close_input(&self) {
        let mut state = self.state.lock();
        (state.unread, state.reading) = (BytesMut::new(), Flow::Closed);
    }

    pub fn close_output(&self) {
        let mut state = self.state.lock();
        state.writing = Flow::Closed;
        if state.unsent.is_empty() {
            let _ = at_once(|context| state.poll_send(context));
        }
    }

    pub fn abort(&self) {
        let aborted = State {
            is_aborted: true,
            reading: Flow::Closed,
            writing: Flow::Closed,
            ..State::default()
        };
        let earlier = std::mem::replace(&mut *self.state.lock(), aborted);
        if let Some(transport) = earlier.transport {
            transport.discard_queued();
        }
        if let Some(writer) = earlier.writer {
            writer.wake();
        }
    }

    /// Goes on sending while the guest does something else, even if it drops its handles.
    fn send_later(self: &Arc<Self>) {
        let pipe = self.clone();
        let sending = async move {
            let sent = poll_fn(|context| pipe.state.lock().poll_send(context));
            if tokio::time::timeout(WRITE_TIME, sent).await.is_err() {
                pipe.abort();
            }
        };
        let call_ended = self.sender.call_ended.clone();
        let tracker = &self.sender.tracker;
        tracker.spawn(call_ended.run_until_cancelled_owned(sending));
    }

    /// Fails if a direction has ended. A stream tells of an error once, and is closed from then on.
    fn require_open(&self, flow: &mut Flow) -> StreamResult<()> {
        if matches!(flow, Flow::Open) {
            return Ok(());
        }
        match std::mem::replace(flow, Flow::Closed) {
            Flow::Failed(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                self.problem.set(Problem {
                    fault: Cause::Reset,
                    message: format!("The connection broke: {error}"),
                });
                Err(StreamError::LastOperationFailed(error.into()))
            }
            _ => Err(StreamError::Closed),
        }
    }
}

struct Input(Arc<Pipe>);

impl InputStream for Input {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let state = &mut *self.0.state.lock();
        let _ = at_once(|context| state.poll_receive(context));
        if state.unread.is_empty() {
            self.0.require_open(&mut state.reading)?;
        }
        Ok(state.unread.split_to(size.min(state.unread.len())).freeze())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Input {
    async fn ready(&mut self) {
        poll_fn(|context| self.0.state.lock().poll_receive(context)).await;
    }
}

struct Output {
    pipe: Arc<Pipe>,
    /// Whether to look for placeholders, which are reported once for a connection.
    is_watched: bool,
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > self.check_write()? {
            return Err(StreamError::trap("it wrote more than check-write allowed"));
        }
        if bytes.is_empty() {
            return Ok(());
        }
        if self.is_watched && note_placeholders(&self.pipe.sender, &bytes) {
            self.is_watched = false;
        }
        let mut state = self.pipe.state.lock();
        state.unsent = bytes;
        if at_once(|context| state.poll_send(context)).is_pending() {
            self.pipe.send_later();
        }
        self.pipe.require_open(&mut state.writing)
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.pipe.require_open(&mut self.pipe.state.lock().writing)
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        let mut state = self.pipe.state.lock();
        self.pipe.require_open(&mut state.writing)?;
        Ok(if state.unsent.is_empty() {
            CHUNK_BYTES
        } else {
            0
        })
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {
        poll_fn(|context| {
            let mut state = self.pipe.state.lock();
            if state.unsent.is_empty() {
                return Poll::Ready(());
            }
            state.writer = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.pipe.close_output();
    }
}
