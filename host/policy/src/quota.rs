//! What a whole tenant may use, however many deployments, callers and connections it has.

use crate::limits::{Bound, GIB, InvalidLimit, LimitReached, MANY, Row, Unit, VAST, assign, table};

table! {
    /// Something that a tenant can use up.
    Quota;
    Deployments "deployments" Count 100, 1_000_000, "deployments";
    Storage "storage" Bytes 10 * GIB, VAST, "stores, waiting events, blobs, plugin files and records";
    Cpu "cpu" Count 400, 1_000_000, "percent of one core";
    Memory "memory" Bytes 4 * GIB, VAST, "instances' memories and tables, and large messages";
    Instances "instances" Count 256, 8192, "instances";
    Connections "connections" Count 4096, 1_000_000, "open sessions and HTTP connections";
    RequestRate "request-rate" Count 5000, MANY, "requests a second from agents and webhooks";
}

impl Quota {
    /// Whether each host counts by itself, as opposed to all that share a store together.
    pub fn is_per_host(self) -> bool {
        !matches!(self, Self::Deployments | Self::Storage)
    }

    pub fn reached(self, value: u64) -> LimitReached {
        LimitReached {
            bound: Bound::Quota(self),
            value,
        }
    }
}

/// A value for every [`Quota`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allotment([u64; TABLE.len()]);

impl Default for Allotment {
    fn default() -> Self {
        Self(std::array::from_fn(|index| TABLE[index].default))
    }
}

impl Allotment {
    pub fn get(&self, quota: Quota) -> u64 {
        self.0[quota as usize]
    }

    /// The value as an operator would write it.
    pub fn show(&self, quota: Quota) -> String {
        quota.row().unit.write(self.get(quota))
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), InvalidLimit> {
        assign("quota", TABLE, &mut self.0, name, value)
    }
}
