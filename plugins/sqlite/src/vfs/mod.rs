//! The file systems that SQLite works through here. Each is its own `unix-none`, which has no locks, with some changes.
//!
//! Its default under WASI makes lock folders, which no other program heeds and which outlive a stopped call.

mod locked_file;

use std::{
    ffi::{CStr, c_char, c_int},
    hash::{BuildHasher as _, RandomState},
    sync::Once,
};

pub use locked_file::take_failure;
use rusqlite::ffi;

/// Takes the locks that other programs' SQLite does.
pub const LOCKING: &CStr = c"locking";

/// The same, but nothing can be changed through it. Opening a database read-only is not enough: SQLite would still
/// open its write-ahead log for writing, and might create or delete it under the program that owns it.
pub const READ_ONLY: &CStr = c"read-only";

/// Changes nothing and takes no locks, for a caller that holds its own.
pub const READ_ONLY_UNLOCKED: &CStr = c"read-only-unlocked";

/// Also makes one of them the default, which is where SQLite gets its seed.
pub fn register() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        let locking = ffi::sqlite3_vfs {
            zName: LOCKING.as_ptr(),
            szOsFile: locked_file::size(),
            xOpen: Some(locked_file::open),
            xRandomness: Some(randomness),
            ..*unlocked()
        };
        let read_only = ffi::sqlite3_vfs {
            zName: READ_ONLY.as_ptr(),
            xOpen: Some(open_for_reading::<true>),
            xDelete: Some(refuse_deletion),
            ..locking
        };
        let read_only_unlocked = ffi::sqlite3_vfs {
            zName: READ_ONLY_UNLOCKED.as_ptr(),
            xOpen: Some(open_for_reading::<false>),
            ..read_only
        };
        for vfs in [locking, read_only_unlocked, read_only] {
            // SAFETY: SQLite keeps the pointer, and the structure is never freed.
            unsafe { ffi::sqlite3_vfs_register(Box::into_raw(Box::new(vfs)), 1) };
        }
    });
}

fn unlocked() -> &'static ffi::sqlite3_vfs {
    // SAFETY: the result is null or one of SQLite's static structures.
    unsafe { ffi::sqlite3_vfs_find(c"unix-none".as_ptr()).as_ref() }
        .expect("SQLite has it on every Unix and WASI")
}

unsafe extern "C" fn open_unlocked(
    vfs: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    granted: *mut c_int,
) -> c_int {
    // SAFETY: the arguments are SQLite's own, and `vfs` is a copy of the structure that this function belongs to.
    unlocked()
        .xOpen
        .map_or(ffi::SQLITE_CANTOPEN, |open| unsafe {
            open(vfs, name, file, flags, granted)
        })
}

unsafe extern "C" fn open_for_reading<const LOCKS: bool>(
    vfs: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    granted: *mut c_int,
) -> c_int {
    const WRITING: c_int = ffi::SQLITE_OPEN_READWRITE
        | ffi::SQLITE_OPEN_CREATE
        | ffi::SQLITE_OPEN_EXCLUSIVE
        | ffi::SQLITE_OPEN_DELETEONCLOSE;
    let open = if LOCKS {
        locked_file::open
    } else {
        open_unlocked
    };
    // SAFETY: the arguments are SQLite's own.
    unsafe {
        open(
            vfs,
            name,
            file,
            flags & !WRITING | ffi::SQLITE_OPEN_READONLY,
            granted,
        )
    }
}

unsafe extern "C" fn refuse_deletion(
    _: *mut ffi::sqlite3_vfs,
    _: *const c_char,
    _: c_int,
) -> c_int {
    ffi::SQLITE_READONLY
}

/// With no /dev/urandom SQLite would seed itself from the clock's seconds, and two instances would make the same ids.
unsafe extern "C" fn randomness(
    _: *mut ffi::sqlite3_vfs,
    length: c_int,
    out: *mut c_char,
) -> c_int {
    let key = RandomState::new();
    for index in 0..length as usize {
        // SAFETY: SQLite passes room for `length` bytes.
        unsafe { out.add(index).write(key.hash_one(index) as c_char) };
    }
    length
}
