//! The bodies of signed webhooks, from when they begin to arrive until their signatures have been
//! checked.
//!
//! Anyone can send one, so they have room of their own and spend no tenant's quota. When it is full
//! the oldest give way, so that a stranger who starts bodies and never ends them does not keep real
//! deliveries out.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use vivarium_quota::Held;

const TENANT_ROOM: usize = 64 << 20;
const HOST_ROOM: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct UnverifiedBodies(Mutex<Room>);

#[derive(Default)]
struct Room {
    tenants: HashMap<String, TenantBodies>,
    bytes: usize,
    last_number: u64,
}

#[derive(Default)]
struct TenantBodies {
    /// The bodies, in the order of their arrival.
    bodies: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
}

/// One body that is arriving.
pub(crate) struct UnverifiedBody<'a> {
    room: &'a Mutex<Room>,
    tenant: &'a str,
    /// The whole body, for as long as it is too small to count.
    small: Vec<u8>,
    /// The body's number in the room, once it is larger.
    number: Option<u64>,
}

impl UnverifiedBodies {
    pub fn begin<'a>(&'a self, tenant: &'a str) -> UnverifiedBody<'a> {
        UnverifiedBody {
            room: &self.0,
            tenant,
            small: Vec::new(),
            number: None,
        }
    }
}

impl UnverifiedBody<'_> {
    pub fn append(&mut self, chunk: &[u8]) {
        if self.number.is_none() && self.small.len() + chunk.len() <= Held::FREE {
            self.small.extend_from_slice(chunk);
            return;
        }
        let mut room = self.room.lock();
        let number = *self.number.get_or_insert_with(|| room.admit(self.tenant));
        room.append(self.tenant, number, &std::mem::take(&mut self.small));
        room.append(self.tenant, number, chunk);
        room.trim(self.tenant);
    }

    /// Returns the body, or `None` if it had to give way.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        match self.number.take() {
            Some(number) => self.room.lock().remove(self.tenant, number),
            None => Some(std::mem::take(&mut self.small)),
        }
    }
}

impl Drop for UnverifiedBody<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.room.lock().remove(self.tenant, number);
        }
    }
}

impl Room {
    fn admit(&mut self, tenant: &str) -> u64 {
        self.last_number += 1;
        self.tenants
            .entry(tenant.into())
            .or_default()
            .bodies
            .insert(self.last_number, Vec::new());
        self.last_number
    }

    /// Does nothing for a body that has given way.
    fn append(&mut self, tenant: &str, number: u64, chunk: &[u8]) {
        let Some(held) = self.tenants.get_mut(tenant) else {
            return;
        };
        let Some(body) = held.bodies.get_mut(&number) else {
            return;
        };
        body.extend_from_slice(chunk);
        held.bytes += chunk.len();
        self.bytes += chunk.len();
    }

    fn remove(&mut self, tenant: &str, number: u64) -> Option<Vec<u8>> {
        let held = self.tenants.get_mut(tenant)?;
        let body = held.bodies.remove(&number)?;
        held.bytes -= body.len();
        self.bytes -= body.len();
        if held.bodies.is_empty() {
            self.tenants.remove(tenant);
        }
        Some(body)
    }

    /// A body that is alone may be as large as its `message-size`, even where that is more than the
    /// room.
    fn trim(&mut self, grown: &str) {
        while self
            .tenants
            .get(grown)
            .is_some_and(|held| held.bytes > TENANT_ROOM && held.bodies.len() > 1)
        {
            self.remove_oldest(grown);
        }
        while self.bytes > HOST_ROOM && self.tenants.len() > 1 {
            let Some((fullest, _)) = self.tenants.iter().max_by_key(|(_, held)| held.bytes) else {
                return;
            };
            self.remove_oldest(&fullest.clone());
        }
    }

    fn remove_oldest(&mut self, tenant: &str) {
        if let Some(&oldest) = self
            .tenants
            .get(tenant)
            .and_then(|held| held.bodies.keys().next())
        {
            self.remove(tenant, oldest);
        }
    }
}
