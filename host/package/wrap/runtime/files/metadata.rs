//! The host's `vivarium:files/metadata`, by the canonical ABI.

use std::mem::{ManuallyDrop, MaybeUninit};

use wasip2::filesystem::types::{Descriptor, ErrorCode};

const KIND: u32 = 0o170_000;
pub const FILE: u32 = 0o100_000;
pub const FOLDER: u32 = 0o040_000;
pub const LINK: u32 = 0o120_000;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Details {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub size: u64,
    pub blocks: u64,
    pub accessed: i64,
    pub modified: i64,
    pub changed: i64,
    pub born: i64,
    pub mode: u32,
    pub is_owned: bool,
}

impl Details {
    pub fn kind(&self) -> u32 {
        self.mode & KIND
    }
}

#[repr(C)]
struct Answer<T> {
    is_error: bool,
    payload: Payload<T>,
}

#[repr(C)]
union Payload<T> {
    value: ManuallyDrop<T>,
    error: ErrorCode,
}

#[link(wasm_import_module = "vivarium:files/metadata@1.0.0")]
unsafe extern "C" {
    #[link_name = "status"]
    fn import_status(file: u32, answer: *mut Answer<Details>);
    #[link_name = "status-at"]
    fn import_status_at(
        folder: u32,
        path: *const u8,
        length: usize,
        follow_link: u32,
        answer: *mut Answer<Details>,
    );
    #[link_name = "access-at"]
    fn import_access_at(
        folder: u32,
        path: *const u8,
        length: usize,
        wanted: u32,
        answer: *mut Answer<()>,
    );
    #[link_name = "real-path-at"]
    fn import_real_path_at(
        folder: u32,
        path: *const u8,
        length: usize,
        answer: *mut Answer<[usize; 2]>,
    );
    #[link_name = "set-mode"]
    fn import_set_mode(file: u32, mode: u32, answer: *mut Answer<()>);
}

/// # Safety
///
/// `call` must fill in the answer.
unsafe fn ask<T>(call: impl FnOnce(*mut Answer<T>)) -> Result<T, ErrorCode> {
    let mut answer = MaybeUninit::uninit();
    call(answer.as_mut_ptr());
    // SAFETY: the answer is filled in, and its first byte says which payload it has.
    unsafe {
        let Answer { is_error, payload } = answer.assume_init();
        if is_error {
            Err(payload.error)
        } else {
            Ok(ManuallyDrop::into_inner(payload.value))
        }
    }
}

pub fn status(file: &Descriptor) -> Result<Details, ErrorCode> {
    // SAFETY: the handle is open, and the host answers.
    unsafe { ask(|answer| import_status(file.handle(), answer)) }
}

pub fn status_at(folder: &Descriptor, path: &str, follow: bool) -> Result<Details, ErrorCode> {
    let (folder, start, length) = (folder.handle(), path.as_ptr(), path.len());
    // SAFETY: the handle is open, the path outlives the call, and the host answers.
    unsafe { ask(|answer| import_status_at(folder, start, length, follow.into(), answer)) }
}

/// `wanted` has the bits of `access(2)`.
pub fn access_at(folder: &Descriptor, path: &str, wanted: u32) -> Result<(), ErrorCode> {
    let (folder, start, length) = (folder.handle(), path.as_ptr(), path.len());
    // SAFETY: the handle is open, the path outlives the call, and the host answers.
    unsafe { ask(|answer| import_access_at(folder, start, length, wanted & 7, answer)) }
}

pub fn real_path_at(folder: &Descriptor, path: &str) -> Result<String, ErrorCode> {
    let (folder, start, length) = (folder.handle(), path.as_ptr(), path.len());
    // SAFETY: the handle is open, the path outlives the call, and the host answers with UTF-8 in
    // memory from our allocator.
    unsafe {
        let [start, length] = ask(|answer| import_real_path_at(folder, start, length, answer))?;
        Ok(String::from_raw_parts(start as *mut u8, length, length))
    }
}

pub fn set_mode(file: &Descriptor, mode: u32) -> Result<(), ErrorCode> {
    // SAFETY: the handle is open, and the host answers.
    unsafe { ask(|answer| import_set_mode(file.handle(), mode, answer)) }
}
