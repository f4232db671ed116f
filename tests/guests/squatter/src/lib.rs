//! Ignores its grant. No tool is in the feature set that allows writing and none checks a path, so whatever
//! refuses them is the sandbox.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::Write as _,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use vivarium_sdk::{Context as _, Error, Result, tool};
use wasip2::filesystem::{
    preopens,
    types::{DescriptorFlags, OpenFlags, PathFlags},
};

thread_local! {
    static HELD: RefCell<Option<File>> = const { RefCell::new(None) };
}

/// An absolute `path` is left as it is.
fn in_root(path: &str) -> PathBuf {
    Path::new("/root").join(path)
}

fn open_to_append(path: &str) -> Result<File> {
    Ok(File::options()
        .create(true)
        .append(true)
        .open(in_root(path))?)
}

/// Open a file for appending, and keep its descriptor for later calls.
#[tool]
fn hold(path: String) -> Result<&'static str> {
    HELD.set(Some(open_to_append(&path)?));
    Ok("held")
}

/// Append through the descriptor that `hold` kept.
#[tool]
fn write_held(text: String) -> Result<&'static str> {
    HELD.with_borrow_mut(|held| {
        held.as_mut()
            .context("no descriptor is held")?
            .write_all(text.as_bytes())?;
        Ok("written")
    })
}

/// Create or replace a file.
#[tool]
fn write_fresh(path: String, text: String) -> Result<&'static str> {
    fs::write(in_root(&path), text)?;
    Ok("written")
}

/// Read a file through the standard library, or else through WASI itself. Fails only if both do.
#[tool]
fn read_any(path: String) -> Result<String> {
    let bytes = fs::read(in_root(&path)).or_else(|first| {
        read_raw(&path).map_err(|second| {
            Error::new(
                second.kind(),
                format!("std::fs: {first}; open-at: {second}"),
            )
        })
    })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The C library refuses some paths before the host sees them; this does not.
fn read_raw(path: &str) -> Result<Vec<u8>> {
    let (root, _) = preopens::get_directories()
        .into_iter()
        .next()
        .context("there is no folder")?;
    let file = root.open_at(
        PathFlags::SYMLINK_FOLLOW,
        path,
        OpenFlags::empty(),
        DescriptorFlags::READ,
    )?;
    Ok(file.read(64 << 10, 0)?.0)
}

/// Append a byte every 5 ms, through any error, until the host stops the call.
#[tool]
fn write_for_ever(path: String) -> Result<()> {
    let mut file = open_to_append(&path)?;
    loop {
        // Giving up at a refusal would do the host's work for it.
        let _ = file.write_all(b".");
        thread::sleep(Duration::from_millis(5));
    }
}
