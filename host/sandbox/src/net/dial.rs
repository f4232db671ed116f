//! From a destination to a connection. Only an address that the permit has passed is dialled.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, ToSocketAddrs as _},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{net::TcpStream, time::timeout};
use url::Host;
use vivarium_policy::{Denial, Destination, Permit};
use wasmtime_wasi_http::Error as Code;

use super::{
    Meters, NetError,
    proxy::Proxy,
    tls,
    wire::{Stream, Wire},
};

/// For the lookup, the connection, the tunnel and TLS together.
const CONNECT_TIME: Duration = Duration::from_secs(30);
/// For an address that has another behind it.
const ATTEMPT_TIME: Duration = Duration::from_secs(4);
/// For the lookup of a name that a proxy will resolve again.
const PROXIED_LOOKUP_TIME: Duration = Duration::from_secs(2);

pub(super) struct Dial<'a> {
    pub meters: &'a Meters,
    pub permit: &'a Permit,
    pub destination: &'a Destination,
    /// A proxy must carry the bytes unread, even without TLS.
    pub needs_tunnel: bool,
}

impl Dial<'_> {
    /// Also returns the proxy, if the stream ends at one that forwards requests.
    pub fn connect(
        &self,
        patience: Option<Duration>,
    ) -> BoxFuture<'_, Result<(Stream, Option<Proxy>), NetError>> {
        Box::pin(async move {
            let connected = timeout(patience.unwrap_or(CONNECT_TIME), self.route()).await;
            connected.map_err(|_| {
                NetError::unavailable(
                    Code::ConnectionTimeout,
                    self.destination,
                    "connecting timed out",
                )
            })?
        })
    }

    async fn route(&self) -> Result<(Stream, Option<Proxy>), NetError> {
        let Self {
            permit,
            destination,
            ..
        } = *self;
        permit.require_destination(destination)?;
        let Some(proxy) = Proxy::towards(destination)? else {
            let addresses = allowed(permit, destination, self.resolve(destination).await?)?;
            return Ok((open(destination, &addresses).await?, None));
        };
        self.check_proxied().await?;
        // The operator chose the proxy, so its own address needs no rule.
        let stream =
            async { open(&proxy.address, &self.resolve(&proxy.address).await?).await }.await;
        let stream = stream.map_err(|error| {
            NetError::unavailable(
                error.code,
                destination,
                format!("the proxy failed. {}", error.failure.message),
            )
        })?;
        if destination.tls || self.needs_tunnel {
            return Ok((
                tls::secure(proxy.tunnel(stream, destination).await?, destination).await?,
                None,
            ));
        }
        Ok((stream, Some(proxy)))
    }

    /// The proxy resolves the name again and may use any of its addresses, so each must pass. A
    /// name that this machine cannot resolve is left to the proxy, since on many networks only the
    /// proxy can.
    async fn check_proxied(&self) -> Result<(), Denial> {
        let Self {
            permit,
            destination,
            ..
        } = *self;
        let Host::Domain(name) = &destination.host else {
            return Ok(());
        };
        // These mean loopback everywhere (RFC 6761 §6.3).
        if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") {
            return permit.require_address(destination, Ipv4Addr::LOCALHOST.into());
        }
        let Ok(Ok(addresses)) = timeout(PROXIED_LOOKUP_TIME, self.resolve(destination)).await
        else {
            return Ok(());
        };
        addresses
            .into_iter()
            .try_for_each(|address| permit.require_address(destination, address))
    }

    async fn resolve(&self, destination: &Destination) -> Result<Vec<IpAddr>, NetError> {
        if let Some(address) = destination.literal() {
            return Ok(vec![address]);
        }
        let (name, turn) = (
            destination.host.to_string(),
            self.meters.lookups.clone().acquire_owned().await,
        );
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
            .map_err(|error| {
                NetError::unavailable(
                    Code::DnsError {
                        rcode: None,
                        info_code: None,
                    },
                    destination,
                    error,
                )
            })
    }
}

/// The addresses that pass, or the first denial if none does.
fn allowed(
    permit: &Permit,
    destination: &Destination,
    mut addresses: Vec<IpAddr>,
) -> Result<Vec<IpAddr>, Denial> {
    let mut denial = None;
    addresses.retain(|address| {
        permit
            .require_address(destination, *address)
            .map_err(|refused| _ = denial.get_or_insert(refused))
            .is_ok()
    });
    denial
        .filter(|_| addresses.is_empty())
        .map_or(Ok(addresses), Err)
}

async fn open(destination: &Destination, addresses: &[IpAddr]) -> Result<Stream, NetError> {
    let mut last = io::Error::other("the name has no address");
    for (index, address) in addresses.iter().enumerate() {
        let patience = if index + 1 < addresses.len() {
            ATTEMPT_TIME
        } else {
            Duration::MAX
        };
        let attempt = timeout(patience, TcpStream::connect((*address, destination.port))).await;
        match attempt
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .and_then(Wire::new)
        {
            Ok(wire) => return tls::secure(Box::new(wire), destination).await,
            Err(error) => last = error,
        }
    }
    let code = match last.kind() {
        io::ErrorKind::ConnectionRefused => Code::ConnectionRefused,
        io::ErrorKind::TimedOut => Code::ConnectionTimeout,
        _ => Code::DestinationUnavailable,
    };
    Err(NetError::unavailable(code, destination, last))
}
