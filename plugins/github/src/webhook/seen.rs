//! The ids of recent deliveries, in bounded space.
//!
//! They are spread over many short lists, so that deliveries which arrive together seldom conflict.

use vivarium_sdk::{Result, store::Bucket};

const LISTS: Bucket = Bucket::new("deliveries");
const LIST_COUNT: u32 = 251;
const IDS_PER_LIST: usize = 64;

/// Says whether the id is new.
pub fn record(id: &str) -> Result<bool> {
    let key = list_of(id).to_string();
    let mut list = LISTS.get(&key)?.unwrap_or_default();
    let is_new = add(&mut list, id);
    if is_new {
        LISTS.set(&key, &list)?;
    }
    Ok(is_new)
}

/// Stored lists outlive a build, and the standard library's hash may change between builds.
fn list_of(id: &str) -> u32 {
    id.bytes()
        .fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % LIST_COUNT)
}

fn add(list: &mut Vec<String>, id: &str) -> bool {
    if list.iter().any(|seen| seen == id) {
        return false;
    }
    list.push(id.into());
    list.drain(..list.len().saturating_sub(IDS_PER_LIST));
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_ten_thousand_are_remembered_and_the_oldest_forgotten() {
        let id = |n: u64| {
            format!(
                "{:08x}-5d2e-11f0-8a61-{:012x}",
                n * 7919,
                n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16
            )
        };
        let mut lists = vec![Vec::new(); LIST_COUNT as usize];
        let mut is_new = |n| add(&mut lists[list_of(&id(n)) as usize], &id(n));
        assert!((0..50_000).all(&mut is_new));
        assert!(!(40_000..50_000).any(&mut is_new));
        assert!(is_new(0));
        assert!(lists.iter().all(|list| list.len() == IDS_PER_LIST));
    }
}
