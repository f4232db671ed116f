//! An open file, in one of the host's folders or in the package.

use wasip2::{
    filesystem::types::{
        Descriptor, DescriptorFlags, ErrorCode, OpenFlags, PathFlags, filesystem_error_code,
    },
    io::streams::StreamError,
};

use super::{
    Fault,
    metadata::{self, Details, FOLDER},
    tree::{Entry, Path, Span},
};
use crate::attachment;

/// The flags of `open(2)`, with Linux's values, as `fs.constants` has them.
pub mod flag {
    pub const WRITE_ONLY: u32 = 0o1;
    pub const READ_WRITE: u32 = 0o2;
    pub const CREATE: u32 = 0o100;
    pub const EXCLUSIVE: u32 = 0o200;
    pub const TRUNCATE: u32 = 0o1000;
    pub const APPEND: u32 = 0o2000;
    pub const DIRECTORY: u32 = 0o200_000;
    pub const NO_FOLLOW: u32 = 0o400_000;
}

/// What a new file gets under the usual umask, so that asking for it takes no further call.
pub const USUAL_MODE: u32 = 0o644;
const WRITING: u32 = flag::WRITE_ONLY | flag::READ_WRITE;
const CHUNK_BYTES: usize = 1 << 20;

pub struct File {
    source: Source,
    flags: u32,
    position: u64,
}

enum Source {
    Given(Descriptor),
    Packaged(Span, Details),
}

/// Gives a new file or folder this mode, less what the host's umask has taken from it.
pub fn restrict(made: &Descriptor, mode: u32) -> Result<(), ErrorCode> {
    let given = metadata::status(made)?.mode & 0o777;
    let wanted = mode & (given | (given & 0o444) >> 2);
    if wanted == given {
        return Ok(());
    }
    metadata::set_mode(made, wanted)
}

fn open_given(folder: &Descriptor, path: &str, flags: u32, mode: u32) -> Result<Source, Fault> {
    let has = |flag| flags & flag != 0;
    let mut lookup = PathFlags::empty();
    lookup.set(PathFlags::SYMLINK_FOLLOW, !has(flag::NO_FOLLOW));
    let mut how = OpenFlags::empty();
    how.set(OpenFlags::CREATE, has(flag::CREATE));
    how.set(OpenFlags::EXCLUSIVE, has(flag::EXCLUSIVE));
    how.set(OpenFlags::TRUNCATE, has(flag::TRUNCATE));
    how.set(OpenFlags::DIRECTORY, has(flag::DIRECTORY));
    let mut rights = DescriptorFlags::empty();
    rights.set(DescriptorFlags::READ, !has(flag::WRITE_ONLY));
    rights.set(DescriptorFlags::WRITE, has(WRITING));
    if has(flag::CREATE) && ![USUAL_MODE, 0o666].contains(&mode) {
        // Only a file that this call makes gets the mode.
        match folder.open_at(lookup, path, how | OpenFlags::EXCLUSIVE, rights) {
            Err(ErrorCode::Exist) if !has(flag::EXCLUSIVE) => {}
            made => {
                let made = made?;
                restrict(&made, mode)?;
                return Ok(Source::Given(made));
            }
        }
    }
    Ok(Source::Given(folder.open_at(lookup, path, how, rights)?))
}

impl File {
    pub fn open(path: &Path, flags: u32, mode: u32) -> Result<Self, Fault> {
        if flags & (WRITING | flag::CREATE | flag::TRUNCATE) != 0 {
            path.changeable()?;
        }
        let source = match path.entry()? {
            Entry::Given(folder, rest) => open_given(folder, rest, flags, mode)?,
            Entry::Packaged(span) => Source::Packaged(span, path.status(true)?),
            Entry::Way => Source::Packaged(Span::default(), path.status(true)?),
        };
        Ok(Self {
            source,
            flags,
            position: 0,
        })
    }

    /// Fails for a packaged file, which nothing can change.
    pub fn descriptor(&self) -> Result<&Descriptor, Fault> {
        match &self.source {
            Source::Given(descriptor) => Ok(descriptor),
            Source::Packaged(..) => Err(Fault::Packaged),
        }
    }

    pub fn status(&self) -> Result<Details, Fault> {
        match &self.source {
            Source::Given(descriptor) => Ok(metadata::status(descriptor)?),
            Source::Packaged(_, details) => Ok(*details),
        }
    }

    /// Gives fewer bytes only at the file's end. With no position, it reads at the file's own and
    /// moves that on.
    pub fn read(&mut self, length: usize, position: Option<u64>) -> Result<Vec<u8>, Fault> {
        let start = position.unwrap_or(self.position);
        let bytes = match &self.source {
            Source::Given(descriptor) => self.read_given(descriptor, length, start)?,
            Source::Packaged(_, details) if details.kind() == FOLDER => {
                return Err(ErrorCode::IsDirectory.into());
            }
            Source::Packaged(span, _) => {
                let skipped = start.min(span.length.into()) as u32;
                let length = (span.length - skipped).min(length as u32);
                attachment::read(span.start + skipped, length)
            }
        };
        if position.is_none() {
            self.position += bytes.len() as u64;
        }
        Ok(bytes)
    }

    fn read_given(&self, file: &Descriptor, length: usize, start: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let wanted = (length - bytes.len()).min(CHUNK_BYTES) as u64;
            let chunk = match file.read(wanted, start + bytes.len() as u64) {
                Err(_) if self.status()?.kind() == FOLDER => Err(ErrorCode::IsDirectory),
                Err(_) if self.flags & flag::WRITE_ONLY != 0 => Err(ErrorCode::BadDescriptor),
                read => read.map(|(chunk, _)| chunk),
            }?;
            match (chunk.is_empty(), bytes.is_empty()) {
                (true, _) => break,
                (false, true) => bytes = chunk,
                (false, false) => bytes.extend_from_slice(&chunk),
            }
        }
        Ok(bytes)
    }

    /// With no position, it writes at the file's own and moves that on.
    pub fn write(&mut self, bytes: &[u8], position: Option<u64>) -> Result<(), Fault> {
        if self.flags & WRITING == 0 {
            return Err(ErrorCode::BadDescriptor.into());
        }
        let file = self.descriptor()?;
        if self.flags & flag::APPEND != 0 {
            append(file, bytes)?;
            if self.flags & flag::READ_WRITE != 0 {
                self.position = self.status()?.size;
            }
            return Ok(());
        }
        let (start, mut written) = (position.unwrap_or(self.position), 0);
        while written < bytes.len() {
            let chunk = &bytes[written..bytes.len().min(written + CHUNK_BYTES)];
            written += file.write(chunk, start + written as u64)? as usize;
        }
        if position.is_none() {
            self.position += written as u64;
        }
        Ok(())
    }
}

fn append(file: &Descriptor, mut bytes: &[u8]) -> Result<(), ErrorCode> {
    let explain = |error| match error {
        StreamError::LastOperationFailed(error) => {
            filesystem_error_code(&error).unwrap_or(ErrorCode::Io)
        }
        StreamError::Closed => ErrorCode::Io,
    };
    let stream = file.append_via_stream()?;
    while !bytes.is_empty() {
        let room = stream.check_write().map_err(explain)?;
        let (chunk, rest) = bytes.split_at(room.min(bytes.len() as u64) as usize);
        stream.write(chunk).map_err(explain)?;
        stream.blocking_flush().map_err(explain)?;
        bytes = rest;
    }
    Ok(())
}
