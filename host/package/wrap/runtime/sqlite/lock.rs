//! SQLite's locks, on the bytes where its Unix builds take them, so that other programs can use the
//! same database: <https://www.sqlite.org/lockingv3.html>.

use std::{ffi::c_int, ops::Range};

use libsqlite3_sys::{
    SQLITE_IOERR_LOCK, SQLITE_LOCK_NONE, SQLITE_LOCK_PENDING, SQLITE_LOCK_RESERVED,
    SQLITE_LOCK_SHARED,
};

const FIRST: u64 = 1 << 30;
const PENDING: Range<u64> = FIRST..FIRST + 1;
const RESERVED: Range<u64> = FIRST + 1..FIRST + 2;
const SHARED: Range<u64> = FIRST + 2..FIRST + 512;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Mode {
    Shared,
    Exclusive,
}

/// A `result` whose value fits in a word, by the canonical ABI.
#[derive(Default)]
#[repr(C)]
struct Answer {
    is_error: bool,
    value: u32,
    message: [usize; 2],
}

#[link(wasm_import_module = "vivarium:plugin/locks@0.1.1")]
unsafe extern "C" {
    #[link_name = "open"]
    fn open(path: *const u8, length: usize, strongest: Mode, answer: &mut Answer);
    #[link_name = "[method]file.try-lock"]
    safe fn try_lock(file: u32, start: u64, length: u64, mode: Mode, answer: &mut Answer);
    #[link_name = "[method]file.unlock"]
    safe fn unlock(file: u32, start: u64, length: u64, answer: &mut Answer);
    #[link_name = "[method]file.is-free"]
    safe fn is_free(file: u32, start: u64, length: u64, mode: Mode, answer: &mut Answer);
    #[link_name = "[resource-drop]file"]
    safe fn close(file: u32);
}

/// SQLite passes on only a code, so the host's reason goes to the log.
fn ask(call: impl FnOnce(&mut Answer)) -> Result<u32, c_int> {
    let mut answer = Answer::default();
    call(&mut answer);
    if !answer.is_error {
        return Ok(answer.value);
    }
    let [start, length] = answer.message;
    // SAFETY: the host has put UTF-8 in memory from our allocator.
    let message = unsafe { String::from_raw_parts(start as *mut u8, length, length) };
    eprintln!("SQLite cannot lock a database: {message}");
    Err(SQLITE_IOERR_LOCK)
}

/// One connection's lock on a database. Dropping it releases it.
pub struct Lock {
    file: u32,
    level: c_int,
}

impl Lock {
    pub fn open(path: &str, strongest: Mode) -> Result<Self, c_int> {
        // SAFETY: the path outlives the call.
        let file = ask(|answer| unsafe { open(path.as_ptr(), path.len(), strongest, answer) })?;
        let level = SQLITE_LOCK_NONE;
        Ok(Self { file, level })
    }

    fn take(&self, Range { start, end }: Range<u64>, mode: Mode) -> Result<bool, c_int> {
        Ok(ask(|answer| try_lock(self.file, start, end - start, mode, answer))? != 0)
    }

    fn release(&self, Range { start, end }: Range<u64>) -> Result<(), c_int> {
        ask(|answer| unlock(self.file, start, end - start, answer)).map(drop)
    }

    /// Gives false if another connection is in the way.
    pub fn raise(&mut self, wanted: c_int) -> Result<bool, c_int> {
        let is_granted = match wanted {
            _ if self.level >= wanted => return Ok(true),
            SQLITE_LOCK_SHARED => self.share()?,
            SQLITE_LOCK_RESERVED => self.take(RESERVED, Mode::Exclusive)?,
            _ => self.exclude()?,
        };
        if is_granted {
            self.level = wanted;
        }
        Ok(is_granted)
    }

    fn share(&self) -> Result<bool, c_int> {
        if !self.take(PENDING, Mode::Shared)? {
            return Ok(false);
        }
        let is_granted = self.take(SHARED, Mode::Shared);
        self.release(PENDING)?;
        is_granted
    }

    fn exclude(&mut self) -> Result<bool, c_int> {
        // Recovery comes straight from a shared lock, and must not make other readers wait.
        if self.level == SQLITE_LOCK_RESERVED {
            if !self.take(PENDING, Mode::Exclusive)? {
                return Ok(false);
            }
            self.level = SQLITE_LOCK_PENDING;
        }
        self.take(SHARED, Mode::Exclusive)
    }

    /// Goes back to a shared lock, or to none.
    pub fn lower(&mut self, wanted: c_int) -> Result<(), c_int> {
        if self.level <= wanted {
            return Ok(());
        }
        if wanted == SQLITE_LOCK_SHARED {
            self.take(SHARED, Mode::Shared)?;
            self.release(PENDING.start..RESERVED.end)?;
        } else {
            self.release(PENDING.start..SHARED.end)?;
        }
        self.level = wanted;
        Ok(())
    }

    /// Whether a writer is alive, which tells its journal from one that a crash left.
    pub fn is_reserved(&self) -> Result<bool, c_int> {
        let probe =
            |answer: &mut Answer| is_free(self.file, RESERVED.start, 1, Mode::Exclusive, answer);
        Ok(self.level > SQLITE_LOCK_SHARED || ask(probe)? == 0)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        close(self.file);
    }
}
