//! `tcp://` connections, on which nothing is swapped or redacted.

mod guard;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpSocket, TcpStream},
    sync::OwnedSemaphorePermit,
    time::timeout,
};
use url::Host;
use vivarium_policy::{Destination, Permit, real_address};
use vivarium_quota::Held;

pub use self::guard::Reserved;
use crate::{
    Client, Error, NetworkFault,
    dial::{CONNECT_TIME, unconnected},
};

/// The kernel's buffer in each direction. Left alone, it would grow to megabytes.
pub const SOCKET_BUFFER_BYTES: u32 = 128 * 1024;

/// A connection that the rules allow, counted against the limits but not yet dialled.
pub struct RawRequest {
    destination: Destination,
    address: IpAddr,
    slot: OwnedSemaphorePermit,
    buffers: Held,
}

/// An open connection. Dropping it closes it in good order.
pub struct RawConnection {
    tcp: TcpStream,
    pub local_address: SocketAddr,
    _slot: OwnedSemaphorePermit,
    _buffers: Held,
}

impl Client {
    /// Resolves a name that a rule has. It counts as a request.
    pub async fn look_up(&self, permit: &Permit, name: &str) -> Result<Vec<IpAddr>, Error> {
        permit.require_lookup(name)?;
        let _slot = self.admit()?;
        let host = Host::Domain(name.into());
        let found = timeout(CONNECT_TIME, self.dialer.addresses_of(&host)).await;
        found
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(|error| Error::Network {
                fault: NetworkFault::Dns,
                message: format!("No address was found for {name}: {error}"),
            })
    }

    /// Makes every check that needs no I/O on a connection to an address of `destination`.
    pub fn prepare_raw(
        &self,
        permit: &Permit,
        destination: Destination,
        address: IpAddr,
    ) -> Result<RawRequest, Error> {
        permit.require_destination(&destination)?;
        permit.require_address(&destination, address)?;
        permit.require_no_secret_at(&destination, Some(address))?;
        // The kernel doubles the size that it is asked for, and the guest's streams have a buffer
        // each way too.
        let buffers = self.account.reserve(5 * SOCKET_BUFFER_BYTES as usize)?;
        Ok(RawRequest {
            destination,
            address,
            slot: self.admit()?,
            buffers,
        })
    }

    /// Dials the address directly, unless a secret goes there or it is among `reserved`.
    pub async fn connect_raw(
        &self,
        permit: &Permit,
        request: RawRequest,
        reserved: &[Reserved],
    ) -> Result<RawConnection, Error> {
        let RawRequest {
            destination,
            address,
            slot,
            buffers,
        } = request;
        let target = guard::Target {
            dialer: &self.dialer,
            destination: &destination,
            address: real_address(address),
        };
        let connecting = async {
            target.check(permit, reserved).await?;
            let dialled = dial((address, destination.port).into()).await;
            dialled.map_err(|error| unconnected(&destination, &error))
        };
        let Ok(connected) = timeout(CONNECT_TIME, connecting).await else {
            let fault = NetworkFault::ConnectTimeout;
            return Err(Error::no_answer(
                fault,
                &destination,
                "connecting timed out",
            ));
        };
        let (tcp, local_address) = connected?;
        Ok(RawConnection {
            tcp,
            local_address,
            _slot: slot,
            _buffers: buffers,
        })
    }
}

async fn dial(address: SocketAddr) -> io::Result<(TcpStream, SocketAddr)> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_keepalive(true)?;
    socket.set_nodelay(true)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    let tcp = socket.connect(address).await?;
    let local_address = tcp.local_addr()?;
    Ok((tcp, local_address))
}

impl RawConnection {
    /// Has it reset when it is dropped, so that the kernel sends nothing that is still queued.
    pub fn abort(&self) {
        // This fails only if the peer has reset the connection already.
        let _ = self.tcp.set_zero_linger();
    }
}

impl AsyncRead for RawConnection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_read(cx, buf)
    }
}

impl AsyncWrite for RawConnection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
