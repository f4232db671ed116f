use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};

use super::bucket::Bucket;
use super::cached::{Stretch, read_cached};
use super::{BlobInfo, BlobStore};
use crate::{Error, Result, blocking};

const MAX_READ: usize = 1 << 20;
/// Small enough to be in the processor's cache still when it is sent.
const CHUNK: usize = 256 << 10;
const REUSED_CHUNKS: usize = 4;
/// What one request asks of a bucket. A slow reader then holds no connection open.
const RANGE: u64 = 2 << 20;

/// An open blob. One in a folder stays readable even if the blob is then deleted.
pub struct BlobReader {
    info: BlobInfo,
    source: Source,
    unread: Range<u64>,
    stand_in: Option<Box<dyn Fn(Stretch) -> Bytes + Send + Sync>>,
}

enum Source {
    File(Arc<(File, PathBuf)>),
    /// With the first of the unread bytes, if they have been fetched.
    Object(Bucket, Bytes),
}

impl BlobReader {
    /// None if the file was deleted after its row was read.
    pub(crate) fn open(store: &BlobStore, info: BlobInfo) -> Result<Option<Self>> {
        let source = match store {
            _ if !super::is_id(&info.id) => return Ok(None),
            BlobStore::Bucket(bucket) => Source::Object(bucket.clone(), Bytes::new()),
            BlobStore::Folder(folder) => {
                let path = folder.path(&info.id);
                match File::open(&path) {
                    Ok(file) => Source::File(Arc::new((file, path))),
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
                    Err(cause) => return Err(Error::io(&path, cause)),
                }
            }
        };
        Ok(Some(Self {
            unread: 0..info.size,
            info,
            source,
            stand_in: None,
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
        self.read_ahead() + self.info.size.min((CHUNK * REUSED_CHUNKS) as u64) as usize
    }

    /// The next bytes, up to `max` and at most 1 MiB. Empty at the end.
    pub async fn read(&mut self, max: usize) -> Result<Vec<u8>> {
        self.read_reusing(Vec::new(), max).await
    }

    async fn read_reusing(&mut self, mut bytes: Vec<u8>, max: usize) -> Result<Vec<u8>> {
        let Range { start, end } = self.unread;
        let length = (end - start).min(max.min(MAX_READ) as u64);
        if length == 0 {
            return Ok(Vec::new());
        }
        let bytes = match &mut self.source {
            Source::File(file) => {
                let file = file.clone();
                bytes.resize(length as usize, 0);
                if read_cached(&file.0, &mut bytes, start) {
                    bytes
                } else {
                    blocking(move || {
                        let (file, path) = &*file;
                        file.read_exact_at(&mut bytes, start)
                            .map_err(|cause| Error::io(path, cause))?;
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

    /// Has its stream give what `stand_in` makes of each cached stretch, in place of that stretch's
    /// bytes.
    pub fn divert(&mut self, stand_in: impl Fn(Stretch) -> Bytes + Send + Sync + 'static) {
        self.stand_in = Some(Box::new(stand_in));
    }

    fn next_stand_in(&mut self) -> Option<Bytes> {
        let (Source::File(file), Some(stand_in)) = (&self.source, &self.stand_in) else {
            return None;
        };
        let stretch = Stretch::find(file, &self.unread)?;
        self.unread.start += stretch.length as u64;
        Some(stand_in(stretch))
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
            (self, VecDeque::<Bytes>::new()),
            |(mut reader, mut sent)| async move {
                if let Some(stand_in) = reader.next_stand_in() {
                    return Ok(Some((stand_in, (reader, sent))));
                }
                // The allocator would give a freed chunk back to the system, and each page would
                // cost a fault again.
                let spare = sent
                    .pop_front_if(|oldest| oldest.is_unique())
                    .map(Vec::from)
                    .unwrap_or_default();
                let chunk = Bytes::from(
                    reader
                        .read_reusing(spare, CHUNK)
                        .await
                        .map_err(io::Error::other)?,
                );
                if sent.len() < REUSED_CHUNKS && matches!(reader.source, Source::File(_)) {
                    sent.push_back(chunk.clone());
                }
                Ok((!chunk.is_empty()).then_some((chunk, (reader, sent))))
            },
        )))
    }
}
