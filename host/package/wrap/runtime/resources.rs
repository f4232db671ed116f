//! Scripts and locale data, which `tools/snapshot.mjs` puts in memory before the runtime boots.

use std::{cell::RefCell, collections::BTreeMap, slice};

thread_local! {
    static ALL: RefCell<BTreeMap<&'static [u8], &'static [u8]>> = RefCell::default();
}

/// # Safety
///
/// Both ranges must be allocations that are never freed or changed.
#[unsafe(no_mangle)]
unsafe extern "C" fn keep(name: *const u8, name_length: usize, data: *const u8, length: usize) {
    // SAFETY: the caller promises this.
    let (name, data) = unsafe {
        (
            slice::from_raw_parts(name, name_length),
            slice::from_raw_parts(data, length),
        )
    };
    ALL.with_borrow_mut(|all| all.insert(name, data));
}

pub fn get(name: &str) -> Option<&'static [u8]> {
    ALL.with_borrow(|all| all.get(name.as_bytes()).copied())
}

pub fn text(name: &str) -> &'static str {
    let found = get(name).and_then(|bytes| str::from_utf8(bytes).ok());
    found.expect("the snapshot tool keeps every script that the runtime names")
}
