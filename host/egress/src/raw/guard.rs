//! The servers that no rule opens to a raw connection.
//!
//! Such a connection carries no mark that the admin API could refuse, and nothing that it reads is
//! redacted. Servers are compared by their addresses, and whatever cannot be told apart is refused.

use std::net::{IpAddr, UdpSocket};

use url::Host;
use vivarium_policy::{Denial, Destination, Permit, is_public, parse_host, real_address};

use crate::{dial::Dialer, proxy::Proxy};

/// At these ports a content network answers for a name at far more addresses than a lookup gives.
const WEB_PORTS: [u16; 2] = [80, 443];

/// A server of the installation.
pub struct Reserved {
    /// A name or an IP address. With `None`, the port is reserved at every address.
    pub host: Option<String>,
    pub port: u16,
}

/// Where a connection is about to go.
pub(super) struct Target<'a> {
    pub dialer: &'a Dialer,
    pub destination: &'a Destination,
    pub address: IpAddr,
}

impl Target<'_> {
    pub async fn check(&self, permit: &Permit, reserved: &[Reserved]) -> Result<(), Denial> {
        if self.is_reserved(reserved).await {
            // A tenant is not told which of them it has found.
            let reason = "No rule opens the address of a host, of its store or of its proxy";
            return Err(permit.deny(format!("reach {}", self.destination), reason, None));
        }
        for (secret, host) in permit.secret_hosts(self.destination.port) {
            if self.may_be(&host).await {
                return Err(permit.secret_is_at(secret, self.destination));
            }
        }
        Ok(())
    }

    async fn is_reserved(&self, reserved: &[Reserved]) -> bool {
        let port = self.destination.port;
        let mut hosts = Vec::new();
        for server in reserved.iter().filter(|server| server.port == port) {
            match server.host.as_deref().map(parse_host) {
                Some(Ok(host)) => hosts.push(host),
                _ => return true,
            }
        }
        let proxies = Proxy::all().iter().filter(|proxy| proxy.1 == port);
        hosts.extend(proxies.map(|(host, _)| host.clone()));
        for host in &hosts {
            if self.may_be(host).await {
                return true;
            }
        }
        false
    }

    /// Whether the server that this host has at the same port could be the one that answers.
    async fn may_be(&self, host: &Host) -> bool {
        if *host == self.destination.host {
            return true;
        }
        let Ok(addresses) = self.dialer.addresses_of(host).await else {
            return true;
        };
        let has_many = matches!(host, Host::Domain(_))
            && WEB_PORTS.contains(&self.destination.port)
            && is_public(self.address);
        addresses.into_iter().map(real_address).any(|address| {
            address == self.address
                || has_many && is_public(address)
                || is_this_machine(address) && is_this_machine(self.address)
        })
    }
}

/// A server on this machine may listen at all of its addresses, and only those can be bound.
fn is_this_machine(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified() || UdpSocket::bind((address, 0)).is_ok()
}
