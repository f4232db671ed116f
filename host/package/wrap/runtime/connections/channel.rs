//! One connection, over TCP or to the host's own HTTP server, whose waits end when it is closed.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    pin::pin,
    rc::Rc,
    task::{Poll, Waker},
};

use wasip2::{
    io::{
        poll::Pollable,
        streams::{InputStream, OutputStream, StreamError},
    },
    sockets::{
        instance_network::instance_network,
        ip_name_lookup::resolve_addresses,
        network::{
            ErrorCode, IpAddress, IpAddressFamily, IpSocketAddress, Ipv4SocketAddress,
            Ipv6SocketAddress,
        },
        tcp::{ShutdownType, TcpSocket},
        tcp_create_socket::create_tcp_socket,
    },
};
use wstd::runtime::AsyncPollable;

use super::abi::{Failure, Web, take_socket_failure};

const CHUNK_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Channel {
    /// A wait keeps its own handle on these, since a stream must outlive its pollable.
    streams: RefCell<Option<Rc<Streams>>>,
    is_closed: Cell<bool>,
    reader: Cell<Option<Waker>>,
    writer: Cell<Option<Waker>>,
}

struct Streams {
    input: InputStream,
    output: OutputStream,
    source: Source,
}

enum Source {
    Tcp(TcpSocket),
    Web(Web),
}

fn closed() -> Failure {
    Failure {
        fault: "reset",
        message: "The connection is closed".into(),
    }
}

fn explain(code: ErrorCode) -> Failure {
    take_socket_failure().unwrap_or_else(|| Failure {
        fault: "invalid",
        message: format!("The socket failed: {}", code.name()),
    })
}

impl Streams {
    /// Why a stream ended, unless it did so in good order.
    fn failure(&self, error: &StreamError) -> Option<Failure> {
        match (&self.source, error) {
            (Source::Web(web), _) => web.failure(),
            (Source::Tcp(_), StreamError::Closed) => None,
            (Source::Tcp(_), StreamError::LastOperationFailed(_)) => take_socket_failure(),
        }
    }
}

pub async fn look_up(name: &str) -> Result<Vec<IpAddr>, Failure> {
    let stream = resolve_addresses(&instance_network(), name).map_err(explain)?;
    AsyncPollable::new(stream.subscribe()).wait_for().await;
    let mut addresses = Vec::new();
    while let Some(address) = stream.resolve_next_address().map_err(explain)? {
        addresses.push(match address {
            IpAddress::Ipv4(octets) => Ipv4Addr::from(<[u8; 4]>::from(octets)).into(),
            IpAddress::Ipv6(segments) => Ipv6Addr::from(<[u16; 8]>::from(segments)).into(),
        });
    }
    Ok(addresses)
}

fn ip_of(address: IpSocketAddress) -> (IpAddr, u16) {
    match address {
        IpSocketAddress::Ipv4(v4) => (<[u8; 4]>::from(v4.address).into(), v4.port),
        IpSocketAddress::Ipv6(v6) => (<[u16; 8]>::from(v6.address).into(), v6.port),
    }
}

impl Channel {
    /// Returns the local address and port.
    pub async fn connect(&self, address: IpAddr, port: u16) -> Result<(IpAddr, u16), Failure> {
        let (family, remote) = match address {
            IpAddr::V4(v4) => {
                let address = v4.octets().into();
                (
                    IpAddressFamily::Ipv4,
                    IpSocketAddress::Ipv4(Ipv4SocketAddress { port, address }),
                )
            }
            IpAddr::V6(v6) => {
                let address = v6.segments().into();
                let remote = Ipv6SocketAddress {
                    port,
                    address,
                    flow_info: 0,
                    scope_id: 0,
                };
                (IpAddressFamily::Ipv6, IpSocketAddress::Ipv6(remote))
            }
        };
        let socket = create_tcp_socket(family).map_err(explain)?;
        socket
            .start_connect(&instance_network(), remote)
            .map_err(explain)?;
        self.wait(&self.writer, socket.subscribe()).await?;
        let (input, output) = socket.finish_connect().map_err(explain)?;
        let local = socket.local_address().map_err(explain)?;
        self.attach(input, output, Source::Tcp(socket));
        Ok(ip_of(local))
    }

    pub fn open_web(&self, host: &str, port: u16, secure: bool) -> Result<(), Failure> {
        let (web, input, output) = Web::open(host, port, secure)?;
        self.attach(input, output, Source::Web(web));
        Ok(())
    }

    fn attach(&self, input: InputStream, output: OutputStream, source: Source) {
        self.streams.replace(Some(Rc::new(Streams {
            input,
            output,
            source,
        })));
    }

    fn streams(&self) -> Result<Rc<Streams>, Failure> {
        self.streams.borrow().clone().ok_or_else(closed)
    }

    async fn wait(&self, waiter: &Cell<Option<Waker>>, pollable: Pollable) -> Result<(), Failure> {
        let mut ready = pin!(AsyncPollable::new(pollable).wait_for());
        poll_fn(|context| {
            if self.is_closed.get() {
                return Poll::Ready(Err(closed()));
            }
            waiter.set(Some(context.waker().clone()));
            ready.as_mut().poll(context).map(Ok)
        })
        .await
    }

    /// The next bytes, or none at the end.
    pub async fn read(&self) -> Result<Vec<u8>, Failure> {
        let streams = self.streams()?;
        loop {
            self.wait(&self.reader, streams.input.subscribe()).await?;
            match streams.input.read(CHUNK_BYTES) {
                Ok(bytes) if bytes.is_empty() => {}
                Ok(bytes) => return Ok(bytes),
                Err(error) => return streams.failure(&error).map_or(Ok(Vec::new()), Err),
            }
        }
    }

    pub async fn write(&self, mut bytes: &[u8]) -> Result<(), Failure> {
        let streams = self.streams()?;
        let failed = |error| streams.failure(&error).unwrap_or_else(closed);
        while !bytes.is_empty() {
            let room = streams.output.check_write().map_err(failed)? as usize;
            if room == 0 {
                self.wait(&self.writer, streams.output.subscribe()).await?;
                continue;
            }
            let (chunk, rest) = bytes.split_at(room.min(bytes.len()));
            streams.output.write(chunk).map_err(failed)?;
            bytes = rest;
        }
        Ok(())
    }

    /// Ends the sending half of a TCP connection. A WebSocket has said that in a frame already.
    pub fn shut_down(&self) {
        if let Some(Source::Tcp(socket)) = self
            .streams
            .borrow()
            .as_ref()
            .map(|streams| &streams.source)
        {
            let _ = socket.shutdown(ShutdownType::Send);
        }
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.streams.take();
        for waiter in [self.reader.take(), self.writer.take()]
            .into_iter()
            .flatten()
        {
            waiter.wake();
        }
    }
}
