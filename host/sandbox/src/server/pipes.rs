//! A server's standard input and output. Both are bounded, so whichever side is ahead waits for the
//! other.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use wasmtime_wasi::{
    cli::{IsTerminal, StdinStream, StdoutStream},
    p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult},
};

use super::{Line, Purpose};

const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub(super) struct Stdin(Arc<Mutex<Unread>>);

struct Unread {
    lines: mpsc::Receiver<Line>,
    rest: Bytes,
    took_request: Arc<AtomicBool>,
    /// A receiver that is closed wakes nobody.
    reader: Waker,
}

impl Stdin {
    pub fn new(lines: mpsc::Receiver<Line>, took_request: Arc<AtomicBool>) -> Self {
        Self(Arc::new(Mutex::new(Unread {
            lines,
            rest: Bytes::new(),
            took_request,
            reader: Waker::noop().clone(),
        })))
    }

    /// The guest reads what is queued, and then the end.
    pub fn close(&self) {
        let mut unread = self.0.lock();
        unread.lines.close();
        unread.reader.wake_by_ref();
    }
}

impl Unread {
    /// Waits for unread bytes. Returns false at the end of input.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.rest.is_empty() {
            let Some(mut line) = ready!(self.lines.poll_recv(cx)) else {
                return Poll::Ready(false);
            };
            self.took_request
                .fetch_or(matches!(line.purpose, Purpose::Request(_)), Relaxed);
            line.text.reserve_exact(1);
            line.text.push('\n');
            self.rest = Bytes::from_owner(line);
        }
        Poll::Ready(true)
    }
}

impl InputStream for Stdin {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let unread = &mut *self.0.lock();
        match unread.poll_fill(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(false) => Err(StreamError::Closed),
            _ => Ok(unread.rest.split_to(size.min(unread.rest.len()))),
        }
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Stdin {
    async fn ready(&mut self) {
        poll_fn(|cx| {
            let mut unread = self.0.lock();
            unread.reader.clone_from(cx.waker());
            unread.poll_fill(cx)
        })
        .await;
    }
}

impl IsTerminal for Stdin {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdinStream for Stdin {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncRead + Send + Sync> {
        Box::new(tokio::io::empty())
    }
}

#[derive(Clone)]
pub(super) struct Stdout(pub mpsc::Sender<Bytes>);

impl OutputStream for Stdout {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        match bytes.len() {
            0 => Ok(()),
            length if length > self.check_write()? => {
                Err(StreamError::trap("it wrote more than check-write allowed"))
            }
            _ => self.0.try_send(bytes).map_err(|_| StreamError::Closed),
        }
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(if self.0.capacity() > 0 {
            CHUNK_BYTES
        } else {
            0
        })
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Stdout {
    async fn ready(&mut self) {
        let _ = self.0.reserve().await;
    }
}

impl IsTerminal for Stdout {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stdout {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}
