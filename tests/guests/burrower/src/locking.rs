//! Takes locks and keeps them, by whatever means.

use std::{cell::RefCell, fs, path::Path, thread, time::Duration};

use vivarium_sdk::{
    Context as _, Error, Result,
    locks::{self, File, Mode},
    tool,
};

thread_local! {
    static KEPT: RefCell<Vec<File>> = RefCell::default();
}

/// Lock ten bytes and never drop the handle. With `until`, make the file `holding`, and wait for one of that name.
#[tool]
fn lock(
    path: String,
    start: u64,
    exclusive: bool,
    until: Option<String>,
    then: Option<String>,
) -> Result<String> {
    let mode = if exclusive {
        Mode::Exclusive
    } else {
        Mode::Shared
    };
    let file = locks::open(path, mode)?;
    let is_locked = file.try_lock(start..start + 10, mode)?;
    KEPT.with_borrow_mut(|kept| kept.push(file));
    if let Some(name) = until {
        fs::write("/root/holding", "")?;
        while !Path::new("/root").join(&name).exists() {
            thread::sleep(Duration::from_millis(2));
        }
    }
    match then.as_deref() {
        Some("trap") => panic!("as asked"),
        Some("fail") => Err(Error::other("as asked")),
        _ => Ok(is_locked.to_string()),
    }
}

/// Use the handle of an earlier call.
#[tool]
fn lock_again() -> Result<String> {
    let file = KEPT
        .with_borrow_mut(Vec::pop)
        .context("this instance has no handle")?;
    Ok(file.try_lock(.., Mode::Shared)?.to_string())
}

/// Lock separate bytes until that is refused.
#[tool]
fn scatter_locks(path: String) -> Result<()> {
    let file = locks::open(path, Mode::Shared)?;
    for start in (0..).step_by(2) {
        file.try_lock(start..=start, Mode::Shared)?;
    }
    Ok(())
}
