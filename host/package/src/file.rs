use std::{
    fs::{self, File},
    io::{self, Read as _},
    path::Path,
};

use crate::Problem;

/// Reads a regular file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Problem> {
    // Looked at before it is opened, since opening a FIFO waits for a writer.
    let metadata = fs::metadata(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Problem::Missing,
        _ => Problem::Unreadable(error),
    })?;
    if metadata.is_dir() {
        return Err(Problem::Folder);
    }
    if !metadata.is_file() {
        return Err(Problem::Special);
    }
    if metadata.len() > limit {
        return Err(Problem::TooLarge { limit });
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    #[cfg(target_os = "linux")]
    prefer_huge_pages(&mut bytes);
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(Problem::Unreadable)?;
    if bytes.len() as u64 > limit {
        return Err(Problem::TooLarge { limit });
    }
    Ok(bytes)
}

/// Faulting in a large plugin's buffer 4 KiB at a time takes as long as hashing it.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(buffer: &mut Vec<u8>) {
    const HUGE_PAGE: usize = 2 << 20;
    let spare = buffer.spare_capacity_mut();
    let start = spare.as_ptr().align_offset(HUGE_PAGE);
    let Some(aligned) = spare.get_mut(start..) else {
        return;
    };
    // SAFETY: the range lies within the buffer, and this advice changes none of its contents.
    unsafe {
        libc::madvise(
            aligned.as_mut_ptr().cast(),
            aligned.len() / HUGE_PAGE * HUGE_PAGE,
            libc::MADV_HUGEPAGE,
        )
    };
}

/// Writes a file, and makes the folders above it.
pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), Problem> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, bytes))
        .map_err(|error| Problem::unwritable(path, error))
}
