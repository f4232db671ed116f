//! Content from a guest, checked and turned into blocks.

use vivarium_protocol::{
    Block, Disposition, Reference,
    json::{self, Object},
    wellformed,
};

use crate::{
    ErrorKind, Failure,
    bindings::types::{self, Content},
    guest::Guest,
    inline::InlineRoom,
};

const MAX_BLOCKS: usize = 4096;
/// This depth leaves room for our own envelope within what JSON parsers commonly accept.
const MAX_DEPTH: usize = 100;

#[derive(Default)]
pub(crate) struct Blocks {
    pub blocks: Vec<Block>,
    /// The blobs that the blocks refer to.
    pub blobs: Vec<String>,
}

impl Guest {
    /// Checks the content of a message. Copies of its small blobs follow the plugin's own blocks,
    /// so that each of those keeps its place.
    pub(crate) async fn blocks(&mut self, content: Vec<Content>) -> Result<Blocks, Failure> {
        let room = InlineRoom::of_message(self);
        self.blocks_within(content, room).await
    }

    pub(crate) async fn blocks_within(
        &mut self,
        content: Vec<Content>,
        mut room: InlineRoom,
    ) -> Result<Blocks, Failure> {
        if content.len() > MAX_BLOCKS {
            return Err(Failure::new(
                ErrorKind::Limit,
                format!("Content has at most {MAX_BLOCKS} blocks"),
            ));
        }
        let (mut checked, mut copies) = (Blocks::default(), Vec::new());
        for content in content {
            let (block, extra) = match content {
                Content::Text(text) => (Block::text(text.text), text.extra),
                Content::Image(image) => (media("image", &image)?, image.extra),
                Content::Audio(audio) => (media("audio", &audio)?, audio.extra),
                Content::Other(block) => (other(&block)?, None),
                Content::Blob(blob) => {
                    let (block, copy) = Box::pin(self.reference(&blob, &mut room)).await?;
                    if let Some(copy) = copy {
                        copies.push(with_annotations(copy, blob.extra.clone())?);
                    }
                    checked.blobs.push(blob.id);
                    (block, blob.extra)
                }
            };
            checked.blocks.push(with_extra(block, extra)?);
        }
        checked.blocks.append(&mut copies);
        Ok(checked)
    }

    /// Gives the reference to a blob, and its copy if it has one.
    async fn reference(
        &mut self,
        blob: &types::BlobContent,
        room: &mut InlineRoom,
    ) -> Result<(Block, Option<Block>), Failure> {
        let info = self
            .call()
            .transaction
            .blob_info(&blob.id)
            .await?
            .ok_or_else(|| crate::imports::blobs::not_found(&blob.id))?;
        let (disposition, copy) = match blob.disposition {
            types::Disposition::Reference => (Disposition::Ref, room.copy(self, &info).await),
            types::Disposition::Never => (Disposition::Never, None),
        };
        let (name, mime_type) = (info.name.as_deref(), &info.mime_type);
        let reference = Block::reference(&Reference {
            id: &info.id,
            name,
            mime_type,
            size: info.size,
            digest: info.digest,
            expires: info.expires,
            disposition,
        });
        Ok((reference, copy))
    }
}

/// A copy is meant for the same audience as its reference.
fn with_annotations(copy: Block, extra: types::Extra) -> Result<Block, Failure> {
    let Some(annotations) = self::extra(extra)?.remove("annotations") else {
        return Ok(copy);
    };
    let mut copy = copy.into_object();
    copy.insert("annotations".into(), annotations);
    Ok(Block::Other(copy))
}

fn media(kind: &str, media: &types::MediaContent) -> Result<Block, Failure> {
    wellformed::mime_type(&media.mime_type).map_err(malformed)?;
    Ok(Block::media(kind, &media.data, &media.mime_type))
}

pub(crate) fn malformed(mistake: String) -> Failure {
    Failure::new(
        ErrorKind::Other,
        format!("The plugin gave something that clients would refuse: {mistake}"),
    )
}

fn other(text: &str) -> Result<Block, Failure> {
    let block = object("A content block", text)?;
    if !block.get("type").is_some_and(|kind| kind.is_string()) {
        return Err(Failure::invalid("A content block needs a `type`"));
    }
    let is_forged = block.contains_key("disposition");
    let checked = wellformed::block(&block);
    let block = Block::Other(block);
    if is_forged || block.is_reference() {
        return Err(Failure::invalid(
            "Only the host makes references: send a blob, or a `resource_link`",
        ));
    }
    checked.map_err(malformed)?;
    Ok(block)
}

fn with_extra(block: Block, extra: types::Extra) -> Result<Block, Failure> {
    let mut extra = self::extra(extra)?;
    if extra.is_empty() {
        return Ok(block);
    }
    // These would turn inline content into a reference, or the reverse (MCPL §19.8).
    extra.retain(|key, _| !matches!(key.as_str(), "uri" | "data" | "disposition" | "name"));
    wellformed::members(&extra).map_err(malformed)?;
    let mut block = block.into_object();
    json::fill(&mut block, extra);
    Ok(Block::Other(block))
}

pub(crate) fn extra(extra: types::Extra) -> Result<Object, Failure> {
    extra.map_or_else(|| Ok(Object::new()), |text| object("`extra`", &text))
}

/// Reads the further members of a tool's result, of which MCP gives a shape to `_meta` alone.
pub(crate) fn result_extra(extra: types::Extra) -> Result<Object, Failure> {
    let extra = self::extra(extra)?;
    if let Some(meta) = extra.get("_meta") {
        wellformed::meta(meta).map_err(malformed)?;
    }
    Ok(extra)
}

pub(crate) fn object(what: &str, text: &str) -> Result<Object, Failure> {
    let mut object = read(what, text, json::read_exactly)?;
    vivarium_protocol::mcpl::drop_reserved_meta(&mut object);
    Ok(object)
}

/// Reads a value in which an integer beyond 64 bits becomes a double, as a bound in a schema may.
pub(crate) fn parse<T: serde::de::DeserializeOwned>(what: &str, text: &str) -> Result<T, Failure> {
    read(what, text, json::read)
}

fn read<T>(
    what: &str,
    text: &str,
    reader: fn(&str) -> serde_json::Result<T>,
) -> Result<T, Failure> {
    if json::deeper_than(text, MAX_DEPTH) {
        return Err(Failure::invalid(format!(
            "{what} nests more than {MAX_DEPTH} deep"
        )));
    }
    reader(text).map_err(|error| {
        Failure::invalid(format!(
            "{what} is not the JSON that it should be: {:.200}",
            error.to_string()
        ))
    })
}
