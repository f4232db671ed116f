//! Counts a WebSocket's unfinished message towards its tenant's `memory`.
//!
//! The WebSocket library shows nothing of a message until it is whole, so the bytes are counted beneath it. It keeps the
//! buffer of its largest message, and so that much is held until the connection ends.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use vivarium_runtime::{Account, Held};

/// The header and mask of a client's control frame (RFC 6455 §5.5).
const CONTROL_HEAD: usize = 6;

/// One connection's count. A request that may open a WebSocket carries it as an extension.
#[derive(Default)]
pub(crate) struct Intake {
    /// Set once the connection is a WebSocket.
    held: OnceLock<Mutex<Held>>,
    unfinished: AtomicUsize,
    is_refused: AtomicBool,
}

impl Intake {
    pub fn charge_to(&self, account: &Arc<Account>) {
        self.held.get_or_init(|| account.hold().into());
    }

    pub fn finish_message(&self) {
        self.unfinished.store(0, Relaxed);
    }

    /// A ping or a pong, which may come between the fragments of a message.
    pub fn pass_control(&self, bytes: usize) {
        self.unfinished.store(self.unfinished.load(Relaxed).saturating_sub(CONTROL_HEAD + bytes), Relaxed);
    }

    /// Whether reading has failed for the quota.
    pub fn is_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }
}

pub(crate) struct Counted<S>(pub S, pub Option<Arc<Intake>>);

impl<S: AsyncRead + Unpin> AsyncRead for Counted<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Self(stream, intake) = &mut *self;
        let Some((intake, held)) = intake.as_ref().and_then(|intake| Some((intake, intake.held.get()?))) else {
            return Pin::new(stream).poll_read(context, buffer);
        };
        let (unfinished, before) = (intake.unfinished.load(Relaxed), buffer.filled().len());
        if unfinished > Held::FREE
            && let Err(full) = held.lock().cover(unfinished)
        {
            intake.is_refused.store(true, Relaxed);
            return Poll::Ready(Err(io::Error::other(full)));
        }
        ready!(Pin::new(stream).poll_read(context, buffer))?;
        intake.unfinished.store(unfinished + buffer.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Counted<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        all: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, all)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
