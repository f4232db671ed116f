//! A database's main file: SQLite's own code reads and writes it, and a [`DatabaseLock`] locks it.

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_int},
    path::Path,
};

use rusqlite::ffi;
use vivarium_sdk::{Error, locks::Mode};

use super::{open_unlocked, unlocked};
use crate::lock::{DatabaseLock, Level};

thread_local! {
    static FAILURE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// What is added to SQLite's own structure for the file, and follows it in the same allocation.
struct Addition {
    /// The file points here.
    methods: ffi::sqlite3_io_methods,
    own_close: Option<unsafe extern "C" fn(*mut ffi::sqlite3_file) -> c_int>,
    lock: DatabaseLock,
}

/// Why locking last failed. SQLite passes on only the code `SQLITE_IOERR_LOCK`.
pub fn take_failure() -> Option<Error> {
    FAILURE.take()
}

fn fail(error: Error) -> c_int {
    FAILURE.set(Some(error));
    ffi::SQLITE_IOERR_LOCK
}

fn offset() -> usize {
    (unlocked().szOsFile as usize).next_multiple_of(align_of::<Addition>())
}

/// The room that SQLite must give each file.
pub fn size() -> c_int {
    (offset() + size_of::<Addition>()) as c_int
}

pub unsafe extern "C" fn open(
    vfs: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    granted: *mut c_int,
) -> c_int {
    if flags & ffi::SQLITE_OPEN_MAIN_DB == 0 || name.is_null() {
        // SAFETY: the arguments are SQLite's own.
        return unsafe { open_unlocked(vfs, name, file, flags, granted) };
    }
    // SAFETY: `name` is a C string, and `file` has `size()` bytes. Null methods tell SQLite that it is not open.
    let path = unsafe {
        (*file).pMethods = std::ptr::null();
        CStr::from_ptr(name).to_string_lossy()
    };
    let strongest = if flags & ffi::SQLITE_OPEN_READWRITE == 0 {
        Mode::Shared
    } else {
        Mode::Exclusive
    };
    let lock = match DatabaseLock::open(Path::new(&*path), strongest) {
        Ok(lock) => lock,
        Err(error) => return fail(error),
    };
    // SAFETY: the arguments are SQLite's own.
    let code = unsafe { open_unlocked(vfs, name, file, flags, granted) };
    if code != ffi::SQLITE_OK {
        return code;
    }
    // The path was opened twice, and this shows that it led to one file. SQLite closes a file that has methods.
    if let Err(error) = lock.require_in_place() {
        return fail(error);
    }
    // SAFETY: the open file has methods, and aligned room at `offset()` that stays in place until it is closed.
    unsafe {
        let own = *(*file).pMethods;
        let methods = ffi::sqlite3_io_methods {
            xClose: Some(close),
            xLock: Some(raise),
            xUnlock: Some(lower),
            xCheckReservedLock: Some(check_reserved),
            ..own
        };
        let addition = file.byte_add(offset()).cast::<Addition>();
        addition.write(Addition {
            methods,
            own_close: own.xClose,
            lock,
        });
        (*file).pMethods = &raw const (*addition).methods;
    }
    ffi::SQLITE_OK
}

/// `file` must be one that [`open`] gave an addition, and nothing else may use its lock meanwhile.
unsafe fn lock_of<'a>(file: *mut ffi::sqlite3_file) -> &'a mut DatabaseLock {
    // SAFETY: the caller promises that the addition is there.
    unsafe { &mut (*file.byte_add(offset()).cast::<Addition>()).lock }
}

fn level(code: c_int) -> Level {
    match code {
        ffi::SQLITE_LOCK_NONE => Level::Unlocked,
        ffi::SQLITE_LOCK_SHARED => Level::Shared,
        ffi::SQLITE_LOCK_RESERVED => Level::Reserved,
        _ => Level::Exclusive,
    }
}

unsafe extern "C" fn close(file: *mut ffi::sqlite3_file) -> c_int {
    // SAFETY: only a file with an addition has this method, and SQLite calls it once.
    unsafe {
        let addition = file.byte_add(offset()).cast::<Addition>().read();
        addition
            .own_close
            .map_or(ffi::SQLITE_OK, |close| close(file))
    }
}

unsafe extern "C" fn raise(file: *mut ffi::sqlite3_file, wanted: c_int) -> c_int {
    // SAFETY: only a file with an addition has this method, and there is one thread.
    match unsafe { lock_of(file) }.raise(level(wanted)) {
        Ok(true) => ffi::SQLITE_OK,
        Ok(false) => ffi::SQLITE_BUSY,
        Err(error) => fail(error),
    }
}

unsafe extern "C" fn lower(file: *mut ffi::sqlite3_file, wanted: c_int) -> c_int {
    // SAFETY: only a file with an addition has this method, and there is one thread.
    unsafe { lock_of(file) }
        .lower(level(wanted))
        .map_or_else(fail, |()| ffi::SQLITE_OK)
}

unsafe extern "C" fn check_reserved(file: *mut ffi::sqlite3_file, answer: *mut c_int) -> c_int {
    // SAFETY: only a file with an addition has this method, there is one thread, and SQLite passes room for the answer.
    unsafe {
        lock_of(file)
            .is_reserved()
            .map_or_else(fail, |is_reserved| {
                answer.write(is_reserved.into());
                ffi::SQLITE_OK
            })
    }
}
