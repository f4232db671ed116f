//! Sends a blob's cached pages straight from its file, on a connection without TLS. With this,
//! `make bench-reference` gives 0.97 of nginx's speed, and without it 0.84.
//!
//! hyper takes only bytes, so it is given the file's own pages, mapped into memory. The socket
//! beneath it knows those by their address, and has the kernel send them without a copy. Bytes that
//! it does not know, such as a copy that hyper has made, are still the file's, and are written in
//! the ordinary way.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};
use vivarium_store::MappedRange;

/// The parts of files that one connection has yet to write. A GET carries this as an extension.
#[derive(Clone, Default)]
pub(crate) struct MappedRanges(Arc<Mutex<Vec<Weak<MappedRange>>>>);

/// Keeps a range mapped for as long as a body refers to it.
struct Owner(Arc<MappedRange>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl MappedRanges {
    /// Returns the range's bytes, which the connection will know when they reach it.
    pub fn register(&self, range: MappedRange) -> Bytes {
        let range = Arc::new(range);
        let mut ranges = self.0.lock();
        ranges.retain(|range| range.strong_count() > 0);
        ranges.push(Arc::downgrade(&range));
        Bytes::from_owner(Owner(range))
    }

    /// Returns the index of the first slice that lies in one of the ranges, and that range.
    fn first_among(&self, slices: &[IoSlice]) -> Option<(usize, Arc<MappedRange>)> {
        let ranges = self.0.lock();
        slices.iter().enumerate().find_map(|(index, slice)| {
            let mut live = ranges.iter().filter_map(Weak::upgrade);
            Some((index, live.find(|range| range.contains(slice))?))
        })
    }
}

pub(crate) struct SendfileStream {
    tcp: TcpStream,
    ranges: MappedRanges,
}

impl SendfileStream {
    pub fn new(tcp: TcpStream, ranges: MappedRanges) -> Self {
        Self { tcp, ranges }
    }

    fn poll_send(
        &self,
        context: &mut Context,
        range: &MappedRange,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.tcp.poll_write_ready(context))?;
            match self
                .tcp
                .try_io(Interest::WRITABLE, || range.send(&self.tcp, bytes))
            {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

impl AsyncRead for SendfileStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_read(context, buffer)
    }
}

impl AsyncWrite for SendfileStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let ordinary = match self.ranges.first_among(slices) {
            Some((0, range)) => return self.poll_send(context, &range, &slices[0]),
            Some((first, _)) => &slices[..first],
            None => slices,
        };
        Pin::new(&mut self.tcp).poll_write_vectored(context, ordinary)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}
