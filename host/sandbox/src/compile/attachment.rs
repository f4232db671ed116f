//! The data that travels in a plugin file beside its code.

use std::{fs::File, io, os::unix::fs::FileExt as _, path::Path};

/// An attachment is read from its file in the cache as guests ask for it. So a server that nobody
/// calls holds none of it in memory, and all hosts on a machine share its pages.
#[derive(Default)]
pub(crate) struct Attachment {
    /// An empty attachment has no file.
    file: Option<File>,
    size: usize,
}

impl Attachment {
    pub(super) fn open(path: &Path, size: usize) -> io::Result<Self> {
        let file = File::open(path)?;
        if file.metadata()?.len() != size as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let file = Some(file);
        Ok(Self { file, size })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn read(&self, start: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut part = vec![0; length];
        if let Some(file) = &self.file {
            file.read_exact_at(&mut part, start as u64)?;
        }
        Ok(part)
    }
}
