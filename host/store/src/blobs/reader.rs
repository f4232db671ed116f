//! Reading a blob from a folder or a bucket.
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};

use super::bucket::Bucket;
use super::mapped::{MappedRange, read_cached};
use super::{BlobInfo, BlobStore};
use crate::{Error, Result, blocking};

const MAX_READ: usize = 1 << 20;
const CHUNK: usize = 256 << 10;
/// A stream's reader, such as an HTTP connection, may hold this many chunks that it has not sent.
const QUEUED_CHUNKS: usize = 4;
/// What one request asks of a bucket. A slow reader then holds no connection open.
const RANGE: u64 = 2 << 20;

/// An open blob. One in a folder stays readable even if the blob is then deleted.
pub struct BlobReader {
    info: BlobInfo,
    source: Source,
    unread: Range<u64>,
    wrap_mapped: Option<Box<dyn Fn(MappedRange) -> Bytes + Send + Sync>>,
}

enum Source {
    File(Arc<File>, PathBuf),
    /// An object comes with the first of the unread bytes, if they have been fetched.
    Object(Bucket, Bytes),
}

impl BlobReader {
    /// Returns `None` if the file was deleted after its row was read.
    pub(crate) fn open(store: &BlobStore, info: BlobInfo) -> Result<Option<Self>> {
        let source = match store {
            _ if !super::is_id(&info.id) => return Ok(None),
            BlobStore::Bucket(bucket) => Source::Object(bucket.clone(), Bytes::new()),
            BlobStore::Folder(folder) => {
                let path = folder.path(&info.id);
                match File::open(&path) {
                    Ok(file) => Source::File(Arc::new(file), path),
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
                    Err(cause) => return Err(Error::io(&path, cause)),
                }
            }
        };
        Ok(Some(Self {
            unread: 0..info.size,
            info,
            source,
            wrap_mapped: None,
        }))
    }

    pub fn info(&self) -> &BlobInfo {
        &self.info
    }

    /// The most memory that it keeps between two reads.
    pub fn read_ahead(&self) -> usize {
        if matches!(self.source, Source::Object(..)) {
            self.info.size.min(RANGE) as usize
        } else {
            0
        }
    }

    /// The most memory that its stream keeps while nobody takes the chunks.
    pub fn stream_buffer(&self) -> usize {
        self.read_ahead() + self.info.size.min((CHUNK * QUEUED_CHUNKS) as u64) as usize
    }

    pub async fn read_to_end(mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let more @ [_, ..] = &*self.read(usize::MAX).await? {
            bytes.extend_from_slice(more);
        }
        Ok(bytes)
    }

    /// Returns the next bytes, up to `max` and at most 1 MiB. There are none at the end.
    pub async fn read(&mut self, max: usize) -> Result<Vec<u8>> {
        let Range { start, end } = self.unread;
        let length = (end - start).min(max.min(MAX_READ) as u64);
        if length == 0 {
            return Ok(Vec::new());
        }
        let bytes = match &mut self.source {
            Source::File(file, path) => {
                let mut bytes = vec![0; length as usize];
                if read_cached(file, &mut bytes, start) {
                    bytes
                } else {
                    let (file, path) = (file.clone(), path.clone());
                    blocking(move || {
                        file.read_exact_at(&mut bytes, start)
                            .map_err(|cause| Error::io(&path, cause))?;
                        Ok(bytes)
                    })
                    .await?
                }
            }
            Source::Object(bucket, ahead) => {
                if ahead.is_empty() {
                    *ahead = bucket
                        .read(&self.info.id, start..end.min(start + RANGE))
                        .await?;
                }
                ahead.split_to(ahead.len().min(length as usize)).into()
            }
        };
        self.unread.start += bytes.len() as u64;
        Ok(bytes)
    }

    /// Has the stream map the parts of a file that are cached, in place of reading them. `wrap`
    /// must return the bytes of the range that it is given.
    pub fn map_cached_ranges(
        &mut self,
        wrap: impl Fn(MappedRange) -> Bytes + Send + Sync + 'static,
    ) {
        self.wrap_mapped = Some(Box::new(wrap));
    }

    async fn next_chunk(&mut self) -> Result<Bytes> {
        if let (Source::File(file, _), Some(wrap)) = (&self.source, &self.wrap_mapped)
            && let Some(range) = MappedRange::at_start_of(file, &self.unread)
        {
            self.unread.start += range.bytes().len() as u64;
            return Ok(wrap(range));
        }
        Ok(self.read(CHUNK).await?.into())
    }
    pub async fn stream(
        mut self,
        range: Range<u64>,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static> {
        if range.start > range.end || range.end > self.info.size {
            return Err(Error::Invalid(format!(
                "bytes {range:?} are not within a blob of {}",
                self.info.size
            )));
        }
        self.unread = range;
        if let Source::Object(_, ahead) = &mut self.source {
            ahead.clear();
        }
        Ok(Box::pin(stream::try_unfold(
            self,
            |mut reader| async move {
                let chunk = reader.next_chunk().await.map_err(io::Error::other)?;
                Ok((!chunk.is_empty()).then_some((chunk, reader)))
            },
        )))
    }
}
