//! The user's cache folder.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::DirBuilderExt as _,
    path::{Path, PathBuf},
};

use crate::Problem;

/// `VIVARIUM_CACHE`, else the platform's cache folder. It is absolute, and may not exist yet.
pub fn cache_dir() -> Result<PathBuf, Problem> {
    let named = env::var_os("VIVARIUM_CACHE").and_then(|dir| std::path::absolute(dir).ok());
    named
        .or_else(|| Some(dirs::cache_dir()?.join("vivarium")))
        .ok_or(Problem::NoCache)
}

/// The folder `toolchains/NAME` in the cache, which `install` fills once, however many processes
/// ask. The name must hold the version. What a failed `install` left is removed before the next.
pub fn installed(
    name: &str,
    install: impl FnOnce(&Path) -> Result<(), Problem>,
) -> Result<PathBuf, Problem> {
    let all = cache_dir()?.join("toolchains");
    let (dir, done) = (all.join(name), all.join(name).join(".installed"));
    let unwritable = |error| Problem::unwritable(&dir, error);
    // The host trusts the compiled code that lies beside this.
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&all)
        .map_err(unwritable)?;
    let lock = File::create(all.join(format!("{name}.lock"))).map_err(unwritable)?;
    lock.lock().map_err(unwritable)?;
    if !done.exists() {
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir(&dir).map_err(unwritable)?;
        // In place and not by rename, since installers write their own path into scripts.
        install(&dir)?;
        crate::file::write(&done, b"")?;
    }
    Ok(dir)
}
