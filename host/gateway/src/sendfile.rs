//! Sends a blob's cached pages straight from its file, on a connection without TLS.
//!
//! hyper takes only bytes. So it is given a stand-in for each stretch of the file, which it queues
//! without reading, and the socket beneath it knows a stand-in by its address.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};
use vivarium_runtime::Stretch;

/// Only its addresses are used.
static STAND_IN: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; Stretch::MOST]);

/// The stretches whose stand-ins one connection has yet to write. A GET carries it as an extension.
#[derive(Clone, Default)]
pub(crate) struct Stretches(Arc<Mutex<VecDeque<Stretch>>>);

impl Stretches {
    pub fn stand_in(&self, stretch: Stretch) -> Bytes {
        let stand_in = Bytes::from_static(&STAND_IN[..stretch.length]);
        self.0.lock().push_back(stretch);
        stand_in
    }
}

pub(crate) struct Sending(pub TcpStream, pub Stretches);

impl Sending {
    fn poll_send(&self, context: &mut Context, length: usize) -> Poll<io::Result<usize>> {
        let Self(stream, Stretches(stretches)) = self;
        let mut stretches = stretches.lock();
        let stretch = stretches
            .front_mut()
            .filter(|stretch| stretch.length == length);
        let stretch = stretch.ok_or_else(|| io::Error::other("a blob's parts are out of step"))?;
        let sent = loop {
            ready!(stream.poll_write_ready(context))?;
            match stream.try_io(Interest::WRITABLE, || stretch.send(stream)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => break sent?,
            }
        };
        stretches.pop_front_if(|stretch| stretch.length == 0);
        Poll::Ready(Ok(sent))
    }
}

impl AsyncRead for Sending {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Sending {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        all: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match all
            .iter()
            .position(|slice| STAND_IN.as_ptr_range().contains(&slice.as_ptr()))
        {
            Some(0) => self.poll_send(context, all[0].len()),
            first => Pin::new(&mut self.0)
                .poll_write_vectored(context, &all[..first.unwrap_or(all.len())]),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
