//! Watches a connection beneath the HTTP and WebSocket libraries, for what those hold without
//! saying.
//!
//! The WebSocket library shows nothing of a message until it is whole, so the bytes are counted
//! here. It keeps the buffer of its largest message, and so that much is held until the connection
//! ends. The HTTP library would wait for ever on a client that does not read, so its writes get a
//! deadline here.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Sleep,
};
use vivarium_policy::{Limit, Limits};
use vivarium_quota::{Account, Held};

/// The size of the header and mask of a client's control frame (RFC 6455 §5.5).
const CONTROL_HEAD: usize = 6;
/// The HTTP library doubles its buffer whenever a read fills it, and keeps it. Reads of this size
/// stop that at 64 KiB.
const MAX_READ_BYTES: usize = 60 << 10;
/// An HTTP client that takes nothing for this many `ping-interval`s is cut off, as a silent
/// WebSocket is.
const STALLED_INTERVALS: u64 = 4;

/// What is known of one connection's buffers, and how long its writes may wait.
#[derive(Default)]
pub(crate) struct StreamMeter {
    /// This is set once the connection is a WebSocket.
    held: OnceLock<Mutex<Held>>,
    /// The bytes that have arrived since the last whole message.
    unfinished: AtomicUsize,
    is_refused: AtomicBool,
    /// The `ping-interval` of the deployment that it last used, in milliseconds. Zero stands for
    /// the default.
    ping_interval: AtomicU64,
}

impl StreamMeter {
    pub fn charge_to(&self, account: &Account) {
        self.held.get_or_init(|| account.hold().into());
    }

    pub fn apply_limits(&self, limits: &Limits) {
        self.ping_interval
            .store(limits.time(Limit::PingInterval).as_millis() as u64, Relaxed);
    }

    fn patience(&self) -> Duration {
        let interval = match self.ping_interval.load(Relaxed) {
            0 => Limits::default().time(Limit::PingInterval).as_millis() as u64,
            interval => interval,
        };
        Duration::from_millis(interval.saturating_mul(STALLED_INTERVALS))
    }

    pub fn finish_message(&self) {
        self.unfinished.store(0, Relaxed);
    }

    /// Leaves a ping or a pong out of the count. One may come between the fragments of a message.
    pub fn pass_control(&self, bytes: usize) {
        self.unfinished.store(
            self.unfinished
                .load(Relaxed)
                .saturating_sub(CONTROL_HEAD + bytes),
            Relaxed,
        );
    }

    /// Whether reading has failed for the quota.
    pub fn is_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }
}

pub(crate) struct MeteredStream<S> {
    stream: S,
    /// This is `None` where the host has no tenants.
    meter: Option<Arc<StreamMeter>>,
    /// The deadline of a write that is waiting.
    stall: Option<Pin<Box<Sleep>>>,
}

impl<S> MeteredStream<S> {
    pub fn new(stream: S, meter: Option<Arc<StreamMeter>>) -> Self {
        Self {
            stream,
            meter,
            stall: None,
        }
    }

    /// Fails a write of HTTP that has got nowhere for too long. A WebSocket has its pings for that.
    fn within_deadline<T>(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let meter = match &self.meter {
            Some(meter) if written.is_pending() && meter.held.get().is_none() => meter,
            _ => {
                self.stall = None;
                return written;
            }
        };
        let stall = self
            .stall
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(meter.patience())));
        stall
            .as_mut()
            .poll(context)
            .map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for MeteredStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { stream, meter, .. } = &mut *self;
        let Some(meter) = meter else {
            return Pin::new(stream).poll_read(context, buffer);
        };
        let Some(held) = meter.held.get() else {
            if buffer.remaining() <= MAX_READ_BYTES {
                return Pin::new(stream).poll_read(context, buffer);
            }
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(MAX_READ_BYTES));
            ready!(Pin::new(stream).poll_read(context, &mut part))?;
            let length = part.filled().len();
            buffer.advance(length);
            return Poll::Ready(Ok(()));
        };
        let unfinished = meter.unfinished.load(Relaxed);
        let before = buffer.filled().len();
        if unfinished > Held::FREE
            && let Err(full) = held.lock().cover(unfinished)
        {
            meter.is_refused.store(true, Relaxed);
            return Poll::Ready(Err(io::Error::other(full)));
        }
        ready!(Pin::new(stream).poll_read(context, buffer))?;
        meter
            .unfinished
            .store(unfinished + buffer.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for MeteredStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.within_deadline(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        all: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, all);
        self.within_deadline(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.within_deadline(context, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let shut = Pin::new(&mut self.stream).poll_shutdown(context);
        self.within_deadline(context, shut)
    }
}
