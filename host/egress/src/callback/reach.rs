//! What events may be sent to: the addresses that the rules allow, less the host's own.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use vivarium_policy::{CallbackNet, Denial, Destination};

use crate::dial::Reach;

/// Where the host itself listens. An event that went there could start a loop.
#[derive(Clone)]
pub struct OwnAddress {
    pub socket: SocketAddr,
    /// The origin that agents dial, which may be a proxy's.
    pub origin: String,
}

impl OwnAddress {
    fn answers_at(&self, address: IpAddr, port: u16) -> bool {
        let (own, address) = (self.socket.ip().to_canonical(), address.to_canonical());
        // Only an address of this machine can be bound, and the unspecified one leads to it too.
        port == self.socket.port()
            && (address == own
                || address.is_unspecified()
                || own.is_unspecified() && UdpSocket::bind((address, 0)).is_ok())
    }
}

#[derive(Clone)]
pub struct CallbackReach {
    pub net: CallbackNet,
    /// A host on stdio has no address.
    pub own: Option<OwnAddress>,
}

impl CallbackReach {
    /// Makes every check that needs no lookup.
    pub fn check(&self, destination: &Destination) -> Result<(), Denial> {
        let is_own = |own: &OwnAddress| own.origin == destination.to_string();
        if self.own.as_ref().is_some_and(is_own) {
            return Err(own_listener(destination));
        }
        self.net.require_destination(destination)?;
        match destination.known_address() {
            Some(address) => self.require_address(destination, address),
            None => Ok(()),
        }
    }
}

impl Reach for CallbackReach {
    fn require_destination(&self, destination: &Destination) -> Result<(), Denial> {
        self.check(destination)
    }

    fn require_address(&self, destination: &Destination, address: IpAddr) -> Result<(), Denial> {
        let is_own = |own: &OwnAddress| own.answers_at(address, destination.port);
        if self.own.as_ref().is_some_and(is_own) {
            return Err(own_listener(destination));
        }
        self.net.require_address(destination, address)
    }
}

fn own_listener(destination: &Destination) -> Denial {
    Denial::of_callback(destination, "That is this host's own address")
}
