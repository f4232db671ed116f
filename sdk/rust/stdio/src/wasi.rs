//! Tokio cannot wait on a WASI stream, and nothing says when its next timer is due. So the reader lets every other
//! task run, and then waits for input in short spells. Input ends a spell at once; a timer may be late by one.

use std::{
    io::{self, Write as _},
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::yield_now,
};
use wasip2::{
    clocks::monotonic_clock::subscribe_duration,
    io::{
        poll::poll,
        streams::{InputStream, StreamError},
    },
};

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(50);

pub struct Stdin {
    stream: InputStream,
    last_input: Instant,
    others: Pin<Box<dyn Future<Output = ()> + Send>>,
}

pub fn stdin() -> Stdin {
    Stdin {
        stream: wasip2::cli::stdin::get_stdin(),
        last_input: Instant::now(),
        others: Box::pin(others()),
    }
}

/// Twice, so that a task which a timer has just woken can wake others in turn.
async fn others() {
    yield_now().await;
    yield_now().await;
}

impl AsyncRead for Stdin {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match self.stream.read(buffer.remaining() as u64) {
                Ok(bytes) if bytes.is_empty() && buffer.remaining() > 0 => {}
                Ok(bytes) => {
                    buffer.put_slice(&bytes);
                    (self.last_input, self.others) = (Instant::now(), Box::pin(others()));
                    return Poll::Ready(Ok(()));
                }
                Err(StreamError::Closed) => return Poll::Ready(Ok(())),
                Err(error) => return Poll::Ready(Err(io::Error::other(error))),
            }
            ready!(self.others.as_mut().poll(cx));
            self.others = Box::pin(others());
            let spell = (self.last_input.elapsed() / 20).clamp(SHORTEST, LONGEST);
            poll(&[
                &self.stream.subscribe(),
                &subscribe_duration(spell.as_nanos() as u64),
            ]);
        }
    }
}

/// Writes block, which is brief: the host reads all the time.
pub struct Stdout(io::Stdout);

pub fn stdout() -> Stdout {
    Stdout(io::stdout())
}

impl AsyncWrite for Stdout {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.0.write(bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.flush())
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
