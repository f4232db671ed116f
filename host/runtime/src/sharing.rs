//! Keeping one copy of what many deployments have, for as long as any of them does.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

/// Bounds the comparisons that one value costs.
const MOST_COPIES: usize = 8;

type Slot<V> = Arc<tokio::sync::Mutex<Weak<V>>>;

/// Values that are made once for each key, and go with their last holder.
pub struct WeakMap<K, V>(Mutex<HashMap<K, Slot<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> WeakMap<K, V> {
    /// Others who want the same key wait for `make`. A failure is not shared.
    pub async fn get_or_make<E>(
        &self,
        key: K,
        make: impl Future<Output = Result<Arc<V>, E>>,
    ) -> Result<Arc<V>, E> {
        let slot = self.slot(key);
        let mut slot = slot.lock().await;
        match slot.upgrade() {
            Some(value) => Ok(value),
            None => make.await.inspect(|value| *slot = Arc::downgrade(value)),
        }
    }

    fn slot(&self, key: K) -> Slot<V> {
        let mut slots = self.0.lock();
        if slots.len() == slots.capacity() {
            let is_held =
                |slot: &Slot<V>| slot.try_lock().is_ok_and(|value| value.strong_count() > 0);
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_held(slot));
            // Without spare room, a map that is nearly all held would be searched for each new key.
            let held = slots.len();
            slots.reserve(held);
        }
        slots.entry(key).or_default().clone()
    }
}

/// The latest few values of a kind that are in use.
pub(crate) struct Copies<T>(Mutex<Vec<Weak<T>>>);

impl<T> Default for Copies<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: PartialEq> Copies<T> {
    /// Gives an equal value that somebody holds already, or else this one.
    pub fn share(&self, value: impl Into<Arc<T>>) -> Arc<T> {
        let (value, mut copies) = (value.into(), self.0.lock());
        if let Some(equal) = copies
            .iter()
            .filter_map(Weak::upgrade)
            .find(|copy| *copy == value)
        {
            return equal;
        }
        copies.retain(|copy| copy.strong_count() > 0);
        copies.truncate(MOST_COPIES - 1);
        copies.insert(0, Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_value_is_made_again_only_after_a_failure_or_its_last_holder() {
        let map = WeakMap::default();
        let get =
            async |made: Result<u8, ()>| map.get_or_make("key", async { made.map(Arc::new) }).await;
        assert_eq!(get(Err(())).await, Err(()));
        let held = get(Ok(1)).await;
        assert_eq!(get(Ok(2)).await, Ok(Arc::new(1)));
        drop(held);
        assert_eq!(get(Ok(3)).await, Ok(Arc::new(3)));
    }

    #[test]
    fn only_equal_values_are_shared() {
        let copies = Copies::default();
        let [one, two, again] = [1_u8, 2, 1].map(|value| copies.share(value));
        assert!(Arc::ptr_eq(&one, &again));
        assert_eq!([*one, *two], [1, 2]);
    }
}
