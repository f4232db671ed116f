//! From a destination to a connection. Only an address that has passed the checks is dialled.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, ToSocketAddrs as _},
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{net::TcpStream, sync::Semaphore, time::timeout};
use url::Host;
use vivarium_policy::{Denial, Destination, Permit};

use crate::{
    Error, NetworkFault,
    proxy::Proxy,
    race::first_to_connect,
    stream::{AbortingTcp, Stream},
    tls,
};

/// The time for the lookup, the connection, the tunnel and TLS together.
pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(30);
/// The time for the lookup of a name that a proxy will resolve again.
const PROXIED_LOOKUP_TIME: Duration = Duration::from_secs(2);
/// A lookup holds a thread and cannot be cancelled, so it may outlive the request that counts it.
const MAX_LOOKUPS: usize = 4;

/// Decides what may be dialled.
pub(crate) trait Reach: Sync {
    /// Checks a destination as the URL spells it.
    fn require_destination(&self, destination: &Destination) -> Result<(), Denial>;

    /// Checks an address that the destination resolved to.
    fn require_address(&self, destination: &Destination, address: IpAddr) -> Result<(), Denial>;
}

impl Reach for Permit {
    fn require_destination(&self, destination: &Destination) -> Result<(), Denial> {
        Permit::require_destination(self, destination)
    }

    fn require_address(&self, destination: &Destination, address: IpAddr) -> Result<(), Denial> {
        Permit::require_address(self, destination, address)
    }
}

/// Opens connections, and bounds the lookups that they have running.
pub struct Dialer {
    lookups: Arc<Semaphore>,
}

pub(crate) struct Connection {
    pub stream: Stream,
    /// Whether the server chose HTTP/2.
    pub is_http2: bool,
    /// The proxy at which the stream ends, if it is one that reads requests and forwards them.
    pub forwarder: Option<Proxy>,
}

/// What a connection will carry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traffic {
    /// Requests in HTTP/2 if the server has it, and otherwise in HTTP/1.1.
    AnyHttp,
    Http1,
    /// A WebSocket, whose bytes any proxy carries unread, even without TLS.
    Upgrade,
}

impl Default for Dialer {
    fn default() -> Self {
        Self {
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }
}

impl Dialer {
    /// The future is boxed, so that a request does not keep its memory once it has connected.
    pub(crate) fn connect<'a>(
        &'a self,
        reach: &'a dyn Reach,
        destination: &'a Destination,
        traffic: Traffic,
        patience: Option<Duration>,
    ) -> BoxFuture<'a, Result<Connection, Error>> {
        Box::pin(async move {
            let routing = self.route(reach, destination, traffic);
            match timeout(patience.unwrap_or(CONNECT_TIME), routing).await {
                Ok(connected) => connected,
                Err(_) => Err(Error::no_answer(
                    NetworkFault::ConnectTimeout,
                    destination,
                    "connecting timed out",
                )),
            }
        })
    }

    async fn route(
        &self,
        reach: &dyn Reach,
        destination: &Destination,
        traffic: Traffic,
    ) -> Result<Connection, Error> {
        reach.require_destination(destination)?;
        let Some(proxy) = Proxy::towards(destination)? else {
            let addresses = allowed(reach, destination, self.resolve(destination).await?)?;
            return open(destination, &addresses, traffic).await;
        };
        self.check_proxied(reach, destination).await?;
        let stream = match self.open_proxy(&proxy).await {
            Err(Error::Network { fault, message }) => {
                let cause = format!("the proxy failed. {message}");
                return Err(Error::no_answer(fault, destination, cause));
            }
            opened => opened?,
        };
        if destination.has_tls() || traffic == Traffic::Upgrade {
            let tunnel = proxy.tunnel(stream, destination).await?;
            return tls::secure(tunnel, destination, traffic).await;
        }
        Ok(Connection {
            stream,
            is_http2: false,
            forwarder: Some(proxy),
        })
    }

    /// The operator chose the proxy, so its own address needs no rule.
    async fn open_proxy(&self, proxy: &Proxy) -> Result<Stream, Error> {
        let addresses = self.resolve(&proxy.address).await?;
        let opening = open(&proxy.address, &addresses, Traffic::Http1);
        Ok(opening.await?.stream)
    }

    /// The proxy resolves the name again and may use any of its addresses, so each must pass. A
    /// name that this machine cannot resolve is left to the proxy, since on many networks only the
    /// proxy can.
    async fn check_proxied(
        &self,
        reach: &dyn Reach,
        destination: &Destination,
    ) -> Result<(), Denial> {
        let Host::Domain(name) = &destination.host else {
            return Ok(());
        };
        // Names under `localhost` mean loopback everywhere (RFC 6761 §6.3).
        if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") {
            return reach.require_address(destination, Ipv4Addr::LOCALHOST.into());
        }
        if let Ok(Ok(addresses)) = timeout(PROXIED_LOOKUP_TIME, self.resolve(destination)).await {
            for address in addresses {
                reach.require_address(destination, address)?;
            }
        }
        Ok(())
    }

    async fn resolve(&self, destination: &Destination) -> Result<Vec<IpAddr>, Error> {
        self.addresses_of(&destination.host)
            .await
            .map_err(|error| Error::no_answer(NetworkFault::Dns, destination, error))
    }

    pub(crate) async fn addresses_of(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let name = match host {
            Host::Domain(name) => name.clone(),
            Host::Ipv4(address) => return Ok(vec![(*address).into()]),
            Host::Ipv6(address) => return Ok(vec![(*address).into()]),
        };
        let turn = self.lookups.clone().acquire_owned().await;
        let lookup = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            Ok((name, 0)
                .to_socket_addrs()?
                .map(|address| address.ip())
                .collect())
        });
        lookup
            .await
            .unwrap_or_else(|error| Err(io::Error::from(error)))
    }
}

/// Returns the addresses that pass, or the first denial if none does.
fn allowed(
    reach: &dyn Reach,
    destination: &Destination,
    addresses: Vec<IpAddr>,
) -> Result<Vec<IpAddr>, Denial> {
    let mut passed = Vec::new();
    let mut first_denial = None;
    for address in addresses {
        match reach.require_address(destination, address) {
            Ok(()) => passed.push(address),
            Err(denial) => first_denial = first_denial.or(Some(denial)),
        }
    }
    match first_denial {
        Some(denial) if passed.is_empty() => Err(denial),
        _ => Ok(passed),
    }
}

async fn open(
    destination: &Destination,
    addresses: &[IpAddr],
    traffic: Traffic,
) -> Result<Connection, Error> {
    let port = destination.port;
    let tcp = first_to_connect(addresses, |address| TcpStream::connect((address, port))).await;
    let tcp = tcp.and_then(AbortingTcp::new);
    let tcp = tcp.map_err(|error| unconnected(destination, &error))?;
    tls::secure(Box::new(tcp), destination, traffic).await
}

pub(crate) fn unconnected(destination: &Destination, error: &io::Error) -> Error {
    let fault = match error.kind() {
        io::ErrorKind::ConnectionRefused => NetworkFault::Refused,
        io::ErrorKind::TimedOut => NetworkFault::ConnectTimeout,
        _ => NetworkFault::Unreachable,
    };
    Error::no_answer(fault, destination, error)
}
