//! Large or binary data, streamed to and from the host. A [`Blob`] in a result or an event travels as a reference.
//!
//! Writers and readers work only during the call that made them.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

pub use crate::host::blobs::Blob;
use crate::{Result, host::blobs};

/// The most that crosses to or from the host at once.
const CHUNK: usize = 1 << 20;

/// A blob that has not been started.
pub struct Options(blobs::Options);

impl Options {
    pub fn new(mime_type: impl Into<String>) -> Self {
        Self(blobs::Options {
            name: None,
            mime_type: mime_type.into(),
            keep_seconds: None,
        })
    }

    /// A label for people, never a path.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// How long the host keeps the blob; one hour by default.
    pub fn keep(mut self, duration: Duration) -> Self {
        self.0.keep_seconds = Some(crate::clock::millis(duration).div_ceil(1000));
        self
    }

    pub fn create(self) -> Result<Writer> {
        Ok(Writer(BufWriter::with_capacity(
            64 << 10,
            Unbuffered(blobs::create(&self.0)?),
        )))
    }
}

/// Starts a blob. [`Options`] has more choices.
pub fn create(name: impl Into<String>, mime_type: impl Into<String>) -> Result<Writer> {
    Options::new(mime_type).name(name).create()
}

/// Fails with `NotFound` unless the blob is this deployment's and has not expired.
pub fn open(id: &str) -> Result<Reader> {
    Ok(Reader(blobs::open(id)?))
}

pub fn delete(id: &str) -> Result<()> {
    Ok(blobs::delete(id)?)
}

/// Gathers small writes, and passes large ones straight on.
#[must_use = "a blob is discarded without `finish`"]
pub struct Writer(BufWriter<Unbuffered>);

impl Writer {
    /// Ends the blob, which then exists if the call commits.
    pub fn finish(mut self) -> Result<Blob> {
        self.0.flush()?;
        Ok(self.0.get_ref().0.finish()?)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

struct Unbuffered(blobs::Writer);

impl Write for Unbuffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK);
        self.0.write(&bytes[..length]).map_err(io::Error::other)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each read asks the host; for small reads, wrap it in a [`BufReader`](io::BufReader).
pub struct Reader(blobs::Reader);

impl Reader {
    pub fn info(&self) -> Blob {
        self.0.info()
    }
}

impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self
            .0
            .read(buffer.len().min(CHUNK) as u32)
            .map_err(io::Error::other)?;
        bytes.as_slice().read(buffer)
    }
}
