//! The file system that SQLite works through: the one that `node:fs` has, with locks.
//!
//! Every function here is sound only as SQLite calls it: with C strings, with room for each answer,
//! and with a file that [`open`] filled in.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr, slice,
    sync::Once,
};

use libsqlite3_sys::{self as ffi, SQLITE_OK, sqlite3_file, sqlite3_vfs};
use wasip2::filesystem::types::ErrorCode;

use super::lock::{Lock, Mode};
use crate::files::{Fault, File, Path, USUAL_MODE, flag};

const SECTOR_BYTES: c_int = 4096;
const MAY_WRITE: u32 = 2;

#[repr(C)]
struct Open {
    base: sqlite3_file,
    file: File,
    /// Only a database in one of the host's folders has this.
    lock: Option<Lock>,
}

static METHODS: ffi::sqlite3_io_methods = ffi::sqlite3_io_methods {
    iVersion: 1,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xFileSize: Some(size),
    xLock: Some(raise),
    xUnlock: Some(lower),
    xCheckReservedLock: Some(check_reserved),
    xFileControl: Some(control),
    xSectorSize: Some(sector_size),
    xDeviceCharacteristics: Some(characteristics),
    xShmMap: None,
    xShmLock: None,
    xShmBarrier: None,
    xShmUnmap: None,
    xFetch: None,
    xUnfetch: None,
};

/// Makes this the default. It keeps the clock and the sleep of SQLite's own.
pub fn register() {
    static REGISTERED: Once = Once::new();
    // SAFETY: SQLite always has a default, and keeps a pointer to ours, which is never freed.
    REGISTERED.call_once(|| unsafe {
        let vfs = sqlite3_vfs {
            zName: c"vivarium".as_ptr(),
            szOsFile: size_of::<Open>() as c_int,
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(access),
            xRandomness: Some(randomness),
            ..*ffi::sqlite3_vfs_find(ptr::null())
        };
        ffi::sqlite3_vfs_register(Box::into_raw(Box::new(vfs)), 1);
    });
}

unsafe fn path_of(name: *const c_char) -> Path {
    Path::new(&unsafe { CStr::from_ptr(name) }.to_string_lossy())
}

unsafe fn opened<'a>(file: *mut sqlite3_file) -> &'a mut Open {
    unsafe { &mut *file.cast() }
}

fn code(result: Result<(), Fault>, failure: c_int) -> c_int {
    match result {
        Ok(()) => SQLITE_OK,
        Err(Fault::System(ErrorCode::Quota | ErrorCode::InsufficientSpace)) => ffi::SQLITE_FULL,
        Err(_) => failure,
    }
}

fn open_path(path: &Path, flags: &mut c_int) -> Result<Open, c_int> {
    let is_database = *flags & ffi::SQLITE_OPEN_MAIN_DB != 0;
    let may_write = path.access(MAY_WRITE).is_ok();
    // As on Unix, a database that cannot be written is opened for reading.
    if is_database && !may_write && path.status(true).is_ok() {
        *flags &= !(ffi::SQLITE_OPEN_READWRITE | ffi::SQLITE_OPEN_CREATE);
        *flags |= ffi::SQLITE_OPEN_READONLY;
    }
    let translated = [
        (ffi::SQLITE_OPEN_READWRITE, flag::READ_WRITE),
        (ffi::SQLITE_OPEN_CREATE, flag::CREATE),
        (ffi::SQLITE_OPEN_EXCLUSIVE, flag::EXCLUSIVE),
    ];
    let wanted = translated.iter().filter(|(theirs, _)| *flags & theirs != 0);
    let how = wanted.map(|(_, ours)| ours).sum();
    let file = File::open(path, how, USUAL_MODE).map_err(|_| ffi::SQLITE_CANTOPEN)?;
    // Even a reader needs the exclusive lock for a database in WAL mode.
    let strongest = if may_write || how != 0 {
        Mode::Exclusive
    } else {
        Mode::Shared
    };
    let is_shared = is_database && file.descriptor().is_ok();
    let lock = is_shared.then(|| Lock::open(path.as_str(), strongest));
    Ok(Open {
        base: sqlite3_file { pMethods: &METHODS },
        file,
        lock: lock.transpose().map_err(|_| ffi::SQLITE_CANTOPEN)?,
    })
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    mut flags: c_int,
    granted: *mut c_int,
) -> c_int {
    unsafe {
        (*file).pMethods = ptr::null();
        // Only a temporary file has no name, and this build keeps those in memory.
        if name.is_null() {
            return ffi::SQLITE_CANTOPEN;
        }
        match open_path(&path_of(name), &mut flags) {
            Ok(open) => file.cast::<Open>().write(open),
            Err(code) => return code,
        }
        if let Some(granted) = granted.as_mut() {
            *granted = flags;
        }
    }
    SQLITE_OK
}

unsafe extern "C" fn delete(_: *mut sqlite3_vfs, name: *const c_char, _: c_int) -> c_int {
    let path = unsafe { path_of(name) };
    let removed = path
        .changeable()
        .and_then(|(folder, rest)| Ok(folder.unlink_file_at(rest)?));
    match removed {
        Err(Fault::System(ErrorCode::NoEntry)) => ffi::SQLITE_IOERR_DELETE_NOENT,
        removed => code(removed, ffi::SQLITE_IOERR_DELETE),
    }
}

unsafe extern "C" fn access(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    question: c_int,
    answer: *mut c_int,
) -> c_int {
    let path = unsafe { path_of(name) };
    let is_so = match question {
        // An empty journal counts as none.
        ffi::SQLITE_ACCESS_EXISTS => path.status(true).is_ok_and(|found| found.size > 0),
        _ => path.access(MAY_WRITE).is_ok(),
    };
    unsafe { answer.write(is_so.into()) };
    SQLITE_OK
}

unsafe extern "C" fn randomness(_: *mut sqlite3_vfs, length: c_int, out: *mut c_char) -> c_int {
    let bytes = wasip2::random::random::get_random_bytes(length as u64);
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), out.cast(), bytes.len()) };
    length
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    unsafe { file.cast::<Open>().drop_in_place() };
    SQLITE_OK
}

unsafe extern "C" fn read(
    file: *mut sqlite3_file,
    out: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    let (open, length) = (unsafe { opened(file) }, length as usize);
    let Ok(bytes) = open.file.read(length, Some(offset as u64)) else {
        return ffi::SQLITE_IOERR_READ;
    };
    unsafe {
        let (out, rest) = (out.cast::<u8>(), length - bytes.len());
        ptr::copy_nonoverlapping(bytes.as_ptr(), out, bytes.len());
        out.add(bytes.len()).write_bytes(0, rest);
    }
    if bytes.len() < length {
        return ffi::SQLITE_IOERR_SHORT_READ;
    }
    SQLITE_OK
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    start: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    let bytes = unsafe { slice::from_raw_parts(start.cast(), length as usize) };
    let written = unsafe { opened(file) }
        .file
        .write(bytes, Some(offset as u64));
    code(written, ffi::SQLITE_IOERR_WRITE)
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, size: i64) -> c_int {
    let descriptor = unsafe { opened(file) }.file.descriptor();
    let resized = descriptor.and_then(|file| Ok(file.set_size(size as u64)?));
    code(resized, ffi::SQLITE_IOERR_TRUNCATE)
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, _: c_int) -> c_int {
    let descriptor = unsafe { opened(file) }.file.descriptor();
    let synced = descriptor.and_then(|file| Ok(file.sync()?));
    code(synced, ffi::SQLITE_IOERR_FSYNC)
}

unsafe extern "C" fn size(file: *mut sqlite3_file, answer: *mut i64) -> c_int {
    let found = unsafe { opened(file) }.file.status();
    let told = found.map(|found| unsafe { answer.write(found.size as i64) });
    code(told, ffi::SQLITE_IOERR_FSTAT)
}

unsafe extern "C" fn raise(file: *mut sqlite3_file, wanted: c_int) -> c_int {
    let lock = unsafe { opened(file) }.lock.as_mut();
    match lock.map_or(Ok(true), |lock| lock.raise(wanted)) {
        Ok(true) => SQLITE_OK,
        Ok(false) => ffi::SQLITE_BUSY,
        Err(code) => code,
    }
}

unsafe extern "C" fn lower(file: *mut sqlite3_file, wanted: c_int) -> c_int {
    let lock = unsafe { opened(file) }.lock.as_mut();
    let failure = lock.and_then(|lock| lock.lower(wanted).err());
    failure.unwrap_or(SQLITE_OK)
}

unsafe extern "C" fn check_reserved(file: *mut sqlite3_file, answer: *mut c_int) -> c_int {
    let lock = unsafe { opened(file) }.lock.as_ref();
    match lock.map_or(Ok(false), Lock::is_reserved) {
        Ok(is_reserved) => unsafe { answer.write(is_reserved.into()) },
        Err(code) => return code,
    }
    SQLITE_OK
}

unsafe extern "C" fn control(_: *mut sqlite3_file, _: c_int, _: *mut c_void) -> c_int {
    ffi::SQLITE_NOTFOUND
}

unsafe extern "C" fn sector_size(_: *mut sqlite3_file) -> c_int {
    SECTOR_BYTES
}

unsafe extern "C" fn characteristics(file: *mut sqlite3_file) -> c_int {
    match unsafe { opened(file) }.file.descriptor() {
        Ok(_) => ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE,
        Err(_) => ffi::SQLITE_IOCAP_IMMUTABLE,
    }
}
