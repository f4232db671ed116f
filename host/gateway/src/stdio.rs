//! One session on standard input and output, a message to a line.

use std::{
    fs::File,
    future::ready,
    io,
    os::{
        fd::{AsFd as _, BorrowedFd, OwnedFd},
        unix::fs::FileTypeExt as _,
    },
    sync::Arc,
};

use futures_util::{StreamExt as _, TryStreamExt as _};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe,
};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};
use vivarium_protocol::BLOB_SCHEME;
use vivarium_runtime::{Deployment, SessionOptions};
use vivarium_store::SubscriberId;

use crate::{duplex::Duplex, lines::Lines};

const BUFFER_BYTES: usize = 64 * 1024;

/// Serves until input ends or `stop` resolves, and returns once every request has been answered.
pub async fn serve_stdio(
    deployment: &Arc<Deployment>,
    subscriber: String,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let subscriber = SubscriberId {
        identity: vivarium_control::OWNER.into(),
        name: subscriber,
    };
    let session = deployment
        .open_session(SessionOptions {
            subscriber,
            blob_base: BLOB_SCHEME.into(),
        })
        .map_err(io::Error::other)?;
    session.note_stdio();
    let stdin = NonBlocking::new(io::stdin().as_fd())?;
    let stdout = NonBlocking::new(io::stdout().as_fd())?;
    let reader: Box<dyn AsyncRead + Send + Unpin> = match &stdin {
        Some(stream) => Box::new(pipe::Receiver::from_owned_fd_unchecked(
            stream.fd.try_clone()?,
        )?),
        None => Box::new(tokio::io::stdin()),
    };
    let writer: Box<dyn AsyncWrite + Send + Unpin> = match &stdout {
        Some(stream) => Box::new(pipe::Sender::from_owned_fd_unchecked(
            stream.fd.try_clone()?,
        )?),
        None => Box::new(tokio::io::stdout()),
    };

    let mut input =
        FramedRead::with_capacity(reader, Lines::new(deployment.limits()), BUFFER_BYTES)
            .inspect_err(|error| tracing::error!("Cannot read standard input: {error}"))
            .filter_map(|line| ready(line.ok()));
    let mut output = FramedWrite::new(writer, LinesCodec::new());
    output.set_backpressure_boundary(BUFFER_BYTES);

    let mut duplex = Duplex::new(session, output, None);
    duplex
        .pump(&mut input, stop)
        .await
        .map_err(io::Error::other)?;
    duplex.finish().await.map_err(io::Error::other)
}

/// A pipe or socket in non-blocking mode, until dropped. Tokio's own standard streams hop to
/// another thread for every read and write, which costs more than a call.
struct NonBlocking {
    fd: OwnedFd,
    flags: OFlags,
}

impl NonBlocking {
    /// Returns `None` for a file or a terminal.
    fn new(fd: BorrowedFd<'_>) -> io::Result<Option<Self>> {
        let file = File::from(fd.try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        if !kind.is_fifo() && !kind.is_socket() {
            return Ok(None);
        }
        let flags = fcntl_getfl(&file)?;
        fcntl_setfl(&file, flags | OFlags::NONBLOCK)?;
        Ok(Some(Self {
            fd: file.into(),
            flags,
        }))
    }
}

impl Drop for NonBlocking {
    fn drop(&mut self) {
        let _ = fcntl_setfl(&self.fd, self.flags);
    }
}
