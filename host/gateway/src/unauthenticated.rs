//! Bounds the connections that nobody answers for, without ever turning a new one away.
//!
//! A connection counts here until a request on it shows a credential. When there are too many, the
//! address that has most of them loses its oldest.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 1024;

#[derive(Default)]
pub(crate) struct UnauthenticatedConnections(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// The token that closes each connection, by address and then in the order of arrival.
    by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    count: usize,
    arrivals: u64,
}

/// Counts one connection as unauthenticated until it is dropped.
pub(crate) struct Unauthenticated {
    table: Arc<Mutex<Table>>,
    address: IpAddr,
    number: u64,
}

impl UnauthenticatedConnections {
    /// `evicted` is cancelled if the connection must close to make room for another.
    pub fn add(&self, address: IpAddr, evicted: CancellationToken) -> Unauthenticated {
        let mut table = self.0.lock();
        if table.count >= MAX_CONNECTIONS {
            table.evict_one();
        }
        table.count += 1;
        table.arrivals += 1;
        let number = table.arrivals;
        table
            .by_address
            .entry(address)
            .or_default()
            .insert(number, evicted);
        Unauthenticated {
            table: self.0.clone(),
            address,
            number,
        }
    }
}

impl Table {
    fn remove(&mut self, address: IpAddr, number: u64) -> Option<CancellationToken> {
        let own = self.by_address.get_mut(&address)?;
        let evicted = own.remove(&number)?;
        if own.is_empty() {
            self.by_address.remove(&address);
        }
        self.count -= 1;
        Some(evicted)
    }

    fn evict_one(&mut self) {
        let oldest_of_most = self
            .by_address
            .iter()
            .filter_map(|(address, own)| Some((own.len(), *address, *own.keys().next()?)))
            .max_by_key(|&(count, _, number)| (count, Reverse(number)));
        if let Some((_, address, number)) = oldest_of_most
            && let Some(evicted) = self.remove(address, number)
        {
            evicted.cancel();
        }
    }
}

impl Drop for Unauthenticated {
    fn drop(&mut self) {
        self.table.lock().remove(self.address, self.number);
    }
}
