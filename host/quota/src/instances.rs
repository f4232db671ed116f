//! Who gets the host's instance slots.
//!
//! An idle instance has no claim on its slot. A tenant may have as many busy as there are left for
//! the others, and one slot is kept for each tenant that has none.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use vivarium_policy::{LimitReached, Quota};

use crate::{HostCapacity, eviction::IdleInstances, quotas::Quotas};

/// An idle instance may be on its way into its pool or out of it, so eviction can miss this often
/// before a slot is refused.
const MAX_MISSES: u32 = 64;

/// One tenant's instances. The counts change only under the lock of the host's [`SlotPool`].
pub(crate) struct Instances {
    quotas: Arc<Quotas>,
    idle: Arc<IdleInstances>,
    held: AtomicU64,
    busy: AtomicU64,
}

impl Instances {
    pub fn new(quotas: Arc<Quotas>, idle: Arc<IdleInstances>) -> Self {
        Self {
            quotas,
            idle,
            held: 0.into(),
            busy: 0.into(),
        }
    }

    pub fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    pub fn idle(&self) -> u64 {
        self.held().saturating_sub(self.busy.load(Relaxed))
    }

    /// Drops one idle instance. Returns whether there was one.
    pub fn evict(&self) -> bool {
        self.idle.evict()
    }
}

/// The slots of the whole host.
pub(crate) struct SlotPool {
    size: u64,
    occupancy: Mutex<Occupancy>,
}

#[derive(Default)]
struct Occupancy {
    held: u64,
    busy: u64,
    busy_tenants: u64,
}

/// Why a tenant cannot hold one more slot.
enum Shortage {
    TenantQuota,
    HostFull,
}

impl SlotPool {
    pub fn new(size: u64) -> Self {
        Self {
            size,
            occupancy: Mutex::default(),
        }
    }

    fn hold(&self, tenant: &Instances) -> Result<(), Shortage> {
        let mut all = self.occupancy.lock();
        if tenant.held() >= tenant.quotas.get(Quota::Instances) {
            return Err(Shortage::TenantQuota);
        }
        if all.held >= self.size {
            return Err(Shortage::HostFull);
        }
        all.held += 1;
        tenant.held.fetch_add(1, Relaxed);
        Ok(())
    }

    fn release(&self, tenant: &Instances) {
        let mut all = self.occupancy.lock();
        all.held -= 1;
        tenant.held.fetch_sub(1, Relaxed);
    }

    fn mark_busy(&self, tenant: &Instances, tenant_count: u64) -> Result<(), LimitReached> {
        let mut all = self.occupancy.lock();
        let own = tenant.busy.load(Relaxed);
        let most = tenant.quotas.get(Quota::Instances);
        if own >= most {
            return Err(Quota::Instances.reached(most));
        }
        let kept_for_others = if own == 0 {
            0
        } else {
            tenant_count
                .saturating_sub(all.busy_tenants)
                .min(self.size / 2)
        };
        if self.size - all.busy <= own.max(kept_for_others) {
            return Err(LimitReached::share(own));
        }
        all.busy += 1;
        if tenant.busy.fetch_add(1, Relaxed) == 0 {
            all.busy_tenants += 1;
        }
        Ok(())
    }

    fn mark_idle(&self, tenant: &Instances) {
        let mut all = self.occupancy.lock();
        all.busy -= 1;
        if tenant.busy.fetch_sub(1, Relaxed) == 1 {
            all.busy_tenants -= 1;
        }
    }
}

/// One instance's slot, which is held until this is dropped.
pub struct InstanceSlot {
    tenant: Arc<Instances>,
    /// This is `None` where the host has no tenants, and so nothing is counted.
    host: Option<Arc<HostCapacity>>,
    is_held: bool,
    is_busy: bool,
}

impl InstanceSlot {
    pub(crate) fn take(
        tenant: Arc<Instances>,
        host: Option<Arc<HostCapacity>>,
    ) -> Result<Self, LimitReached> {
        let mut slot = Self {
            tenant,
            host: host.clone(),
            is_held: false,
            is_busy: false,
        };
        let Some(host) = host else {
            return Ok(slot);
        };
        if let Err(reached) = slot.mark_busy() {
            slot.tenant.quotas.count_refusal();
            return Err(reached);
        }
        let mut misses = 0;
        while misses < MAX_MISSES {
            let has_evicted = match host.slots().hold(&slot.tenant) {
                Ok(()) => {
                    slot.is_held = true;
                    return Ok(slot);
                }
                Err(Shortage::TenantQuota) => slot.tenant.evict(),
                Err(Shortage::HostFull) => host.evict(),
            };
            if !has_evicted {
                misses += 1;
                std::thread::yield_now();
            }
        }
        Err(LimitReached::share(slot.tenant.held()))
    }

    /// Claims the slot for a call. It fails if the tenant may have no more instances busy.
    pub fn mark_busy(&mut self) -> Result<(), LimitReached> {
        if !self.is_busy
            && let Some(host) = &self.host
        {
            host.slots().mark_busy(&self.tenant, host.tenant_count())?;
            self.is_busy = true;
        }
        Ok(())
    }

    /// Gives up the claim, so that the instance may be evicted.
    pub fn mark_idle(&mut self) {
        if self.is_busy
            && let Some(host) = &self.host
        {
            host.slots().mark_idle(&self.tenant);
            self.is_busy = false;
        }
    }
}

impl Drop for InstanceSlot {
    fn drop(&mut self) {
        if self.is_held
            && let Some(host) = &self.host
        {
            host.slots().release(&self.tenant);
        }
        self.mark_idle();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tenant_gets_a_slot_after_all_before_it_have_taken_what_they_can() {
        let host = HostCapacity::new(64);
        for tenant in 0..32 {
            host.allot(&tenant.to_string(), &Default::default());
        }
        let mut taken = Vec::new();
        for (_, account) in host.accounts() {
            let slots = std::iter::from_fn(|| account.take_instance_slot().ok());
            taken.push(slots.collect::<Vec<_>>());
        }
        assert_eq!(taken[0].len(), 32);
        assert!(taken.iter().all(|slots| !slots.is_empty()));
        drop(taken);
        let all = host.slots().occupancy.lock();
        assert_eq!((all.held, all.busy, all.busy_tenants), (0, 0, 0));
    }
}
