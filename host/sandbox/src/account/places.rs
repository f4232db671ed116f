//! Who gets the engine's instance slots.
//!
//! An idle instance has no claim on its slot. A tenant may have as many busy as there are left for
//! the others, and one slot is kept for each tenant that has none.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use vivarium_policy::{LimitReached, Quota};

use super::{Account, Commons};
use crate::Instance;

/// An idle instance may be on its way to its shelf, or on its way out.
const LOOKS: u32 = 64;

/// Gives up its least recently used instance.
type Shelf = Box<dyn Fn() -> Option<Box<Instance>> + Send>;

/// The counts change only under the lock of the host's [`Occupancy`].
#[derive(Default)]
pub(super) struct Instances {
    pub held: AtomicU64,
    busy: AtomicU64,
    shelves: Mutex<BTreeMap<u64, Shelf>>,
    shelved: AtomicU64,
}

#[derive(Default)]
pub(super) struct Occupancy {
    held: u64,
    busy: u64,
    busy_tenants: u64,
}

/// One instance's slot.
pub(crate) struct Place {
    account: Arc<Account>,
    is_held: bool,
    is_busy: bool,
}

/// Keeps a deployment's idle instances open to eviction.
pub struct Shelved(Arc<Account>, u64);

impl Drop for Shelved {
    fn drop(&mut self) {
        let _shelf = self.0.instances.shelves.lock().remove(&self.1);
    }
}

impl Account {
    pub fn shelve(
        self: &Arc<Self>,
        shelf: impl Fn() -> Option<Box<Instance>> + Send + 'static,
    ) -> Shelved {
        let number = self.instances.shelved.fetch_add(1, Relaxed);
        self.instances
            .shelves
            .lock()
            .insert(number, Box::new(shelf));
        Shelved(self.clone(), number)
    }

    /// Drops one of its idle instances, if it has any.
    pub(super) fn evict(&self) -> bool {
        let evicted = self
            .instances
            .shelves
            .lock()
            .values()
            .find_map(|shelf| shelf());
        evicted.is_some()
    }
}

impl Commons {
    /// Drops an idle instance of the tenant that has the most.
    fn evict(&self) -> bool {
        let idle = |account: &Account| {
            account
                .instances
                .held
                .load(Relaxed)
                .saturating_sub(account.instances.busy.load(Relaxed))
        };
        let mut accounts: Vec<_> = self
            .accounts
            .read()
            .values()
            .filter(|it| idle(it) > 0)
            .cloned()
            .collect();
        accounts.sort_by_cached_key(|account| Reverse(idle(account)));
        accounts.iter().any(|account| account.evict())
    }
}

impl Occupancy {
    fn has_share(&self, slots: u64, tenants: u64, own: u64) -> bool {
        let kept = if own == 0 {
            0
        } else {
            tenants.saturating_sub(self.busy_tenants).min(slots / 2)
        };
        slots - self.busy > own.max(kept)
    }
}

impl Place {
    /// For a new instance, which is busy.
    pub fn take(account: &Arc<Account>) -> Result<Self, LimitReached> {
        let mut place = Self {
            account: account.clone(),
            is_held: false,
            is_busy: false,
        };
        let Some(commons) = &account.commons else {
            return Ok(place);
        };
        place.wake().inspect_err(|_| account.count_refusal())?;
        let (held, mut misses) = (&account.instances.held, 0);
        while misses < LOOKS {
            let mut all = commons.occupancy.lock();
            let is_within = held.load(Relaxed) < account.quota(Quota::Instances);
            if is_within && all.held < commons.slots {
                all.held += 1;
                held.fetch_add(1, Relaxed);
                place.is_held = true;
                return Ok(place);
            }
            drop(all);
            let has_evicted = if is_within {
                commons.evict()
            } else {
                account.evict()
            };
            if !has_evicted {
                misses += 1;
                std::thread::yield_now();
            }
        }
        Err(LimitReached::share(held.load(Relaxed)))
    }

    pub fn wake(&mut self) -> Result<(), LimitReached> {
        let Some(commons) = self.account.commons.as_ref().filter(|_| !self.is_busy) else {
            return Ok(());
        };
        let tenants = commons.accounts.read().len() as u64;
        let (mut all, busy) = (commons.occupancy.lock(), &self.account.instances.busy);
        let (own, most) = (busy.load(Relaxed), self.account.quota(Quota::Instances));
        if own >= most {
            return Err(Quota::Instances.reached(most));
        }
        if !all.has_share(commons.slots, tenants, own) {
            return Err(LimitReached::share(own));
        }
        all.busy += 1;
        all.busy_tenants += u64::from(busy.fetch_add(1, Relaxed) == 0);
        self.is_busy = true;
        Ok(())
    }

    pub fn rest(&mut self) {
        let Some(commons) = self.account.commons.as_ref().filter(|_| self.is_busy) else {
            return;
        };
        let mut all = commons.occupancy.lock();
        all.busy -= 1;
        all.busy_tenants -= u64::from(self.account.instances.busy.fetch_sub(1, Relaxed) == 1);
        self.is_busy = false;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(commons) = self.account.commons.as_ref().filter(|_| self.is_held) {
            let mut all = commons.occupancy.lock();
            all.held -= 1;
            self.account.instances.held.fetch_sub(1, Relaxed);
        }
        self.rest();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tenant_gets_a_slot_after_all_before_it_have_taken_what_they_can() {
        let commons = Commons::new(64);
        (0..32).for_each(|tenant| commons.allot(&tenant.to_string(), &Default::default()));
        let greedy = |(_, account): &(_, _)| {
            std::iter::from_fn(|| Place::take(account).ok()).collect::<Vec<_>>()
        };
        let places: Vec<_> = commons.accounts().iter().map(greedy).collect();
        assert_eq!(places[0].len(), 32);
        assert!(places.iter().all(|places| !places.is_empty()));
        drop(places);
        let all = commons.occupancy.lock();
        assert_eq!((all.held, all.busy, all.busy_tenants), (0, 0, 0));
    }
}
