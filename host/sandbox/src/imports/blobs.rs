use std::{any::Any, time::Duration};

use vivarium_quota::Held;
use vivarium_store::{BlobInfo, BlobOptions, BlobReader, BlobWriter};
use wasmtime::component::Resource;

use crate::{
    ErrorKind, Failure,
    bindings::blobs,
    exports::{Entered, value},
    guest::Guest,
};

const DEFAULT_KEEP: Duration = Duration::from_secs(3600);
const MAX_READ_BYTES: usize = 1 << 20;

/// A blob that a guest is writing. It holds nothing once it is finished, or once its call has
/// ended.
pub struct Writer(Option<Unfinished>);

struct Unfinished {
    writer: BlobWriter,
    held: Held,
}

pub struct Reader {
    info: blobs::Blob,
    /// This is `None` once the reader's call has ended.
    open: Option<(BlobReader, Option<Held>)>,
}

/// Kills an entry of the resource table, if it is one of ours.
pub(crate) fn expire(handle: &mut (dyn Any + Send)) {
    if let Some(writer) = handle.downcast_mut::<Writer>() {
        writer.0 = None;
    } else if let Some(reader) = handle.downcast_mut::<Reader>() {
        reader.open = None;
    }
}

pub(crate) fn not_found(id: &str) -> Failure {
    Failure::new(
        ErrorKind::NotFound,
        format!("There is no blob {id:.64}; it may have expired"),
    )
}

fn dead() -> Failure {
    Failure::invalid("This blob handle is finished, or belongs to an earlier call")
}

fn describe(info: &BlobInfo) -> blobs::Blob {
    let BlobInfo {
        id,
        name,
        mime_type,
        size,
        digest,
        ..
    } = info;
    blobs::Blob {
        id: id.clone(),
        name: name.clone(),
        mime_type: mime_type.clone(),
        size: *size,
        digest: digest.to_string(),
    }
}

impl blobs::Host for Guest {
    async fn create(&mut self, options: blobs::Options) -> Entered<Resource<Writer>> {
        let keep = options
            .keep_seconds
            .map_or(DEFAULT_KEEP, Duration::from_secs);
        let options = BlobOptions {
            name: options.name,
            mime_type: options.mime_type,
            keep,
        };
        let writer = value!(self.call().transaction.create_blob(options).await);
        let unfinished = Unfinished {
            writer,
            held: self.context.account.hold(),
        };
        Ok(Ok(self.table.push(Writer(Some(unfinished)))?))
    }

    async fn open(&mut self, id: String) -> Entered<Resource<Reader>> {
        let reader = value!(
            value!(self.call().transaction.open_blob(&id).await).ok_or_else(|| not_found(&id))
        );
        let held = value!(self.context.account.hold_message(reader.read_ahead()));
        Ok(Ok(self.table.push(Reader {
            info: describe(reader.info()),
            open: Some((reader, held)),
        })?))
    }

    fn delete(&mut self, id: String) -> Result<(), Failure> {
        Ok(self.call().transaction.delete_blob(&id)?)
    }
}

impl blobs::HostWriter for Guest {
    async fn write(&mut self, writer: Resource<Writer>, bytes: Vec<u8>) -> Entered<()> {
        let Unfinished { writer, held } =
            value!(self.table.get_mut(&writer)?.0.as_mut().ok_or_else(dead));
        value!(held.cover(writer.buffer_after(bytes.len())));
        Ok(writer.write(&bytes).await.map_err(Failure::from))
    }

    async fn finish(&mut self, writer: Resource<Writer>) -> Entered<blobs::Blob> {
        let Unfinished {
            writer,
            held: _held,
        } = value!(self.table.get_mut(&writer)?.0.take().ok_or_else(dead));
        Ok(Ok(describe(&value!(
            self.call().transaction.finish_blob(writer).await
        ))))
    }

    fn drop(&mut self, writer: Resource<Writer>) -> wasmtime::Result<()> {
        self.table.delete(writer)?;
        Ok(())
    }
}

impl blobs::HostReader for Guest {
    fn info(&mut self, reader: Resource<Reader>) -> wasmtime::Result<blobs::Blob> {
        Ok(self.table.get(&reader)?.info.clone())
    }

    async fn read(&mut self, reader: Resource<Reader>, length: u32) -> Entered<Vec<u8>> {
        let (reader, _) = value!(self.table.get_mut(&reader)?.open.as_mut().ok_or_else(dead));
        Ok(reader
            .read(MAX_READ_BYTES.min(length as usize))
            .await
            .map_err(Failure::from))
    }

    fn drop(&mut self, reader: Resource<Reader>) -> wasmtime::Result<()> {
        self.table.delete(reader)?;
        Ok(())
    }
}
