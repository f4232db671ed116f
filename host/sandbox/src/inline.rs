//! Copies of small images and texts, which travel in the message beside their references.
//!
//! Many clients never fetch a reference, so their models would not see it. A copy is made once, as
//! the guest hands its content over, and so every receiver of an event gets the same.

use vivarium_policy::Limit;
use vivarium_protocol::Block;
use vivarium_store::BlobInfo;

use crate::guest::Guest;

/// Plugins return a longer text as a reference in order to keep it out of the model's context.
const MAX_TEXT_BYTES: u64 = 16 << 10;
/// In base64 this leaves an event within the 256 KiB that some receivers of webhooks allow.
const MAX_MESSAGE_BYTES: u64 = 128 << 10;
/// Copies take only a small part of what one call may write.
const MAX_CALL_BYTES: u64 = 1 << 20;
/// The copies in a message take at most one part in this many of `result-size`.
const RESULT_SHARE: u64 = 4;
/// The types of image that models take. A model's API refuses a whole request for any other.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Image,
}

impl Kind {
    fn of(blob: &BlobInfo) -> Option<Self> {
        let essence = blob.mime_type.split(';').next()?.trim();
        let essence = essence.to_ascii_lowercase();
        if IMAGE_TYPES.contains(&&*essence) {
            return Some(Self::Image);
        }
        let syntax = essence.rsplit(['/', '+']).next()?;
        let is_text = essence.starts_with("text/") || matches!(syntax, "json" | "xml" | "yaml");
        (is_text && blob.size <= MAX_TEXT_BYTES).then_some(Self::Text)
    }

    /// Gives None if the bytes are not what the blob's type says.
    fn block(self, bytes: &[u8]) -> Option<Block> {
        match self {
            Self::Text => {
                let text = vivarium_protocol::text::without_bom(str::from_utf8(bytes).ok()?);
                (!text.trim().is_empty() && !text.contains('\0')).then(|| Block::text(text))
            }
            Self::Image => {
                let mime_type = infer::get(bytes)?.mime_type();
                let is_taken = IMAGE_TYPES.contains(&mime_type);
                is_taken.then(|| Block::media("image", bytes, mime_type))
            }
        }
    }
}

/// The room for copies that is left in one message.
pub(crate) struct InlineRoom(u64);

impl InlineRoom {
    pub const NONE: Self = Self(0);

    pub fn of_message(guest: &mut Guest) -> Self {
        let result_size = guest.call().permit.limits().size(Limit::ResultSize) as u64;
        Self(MAX_MESSAGE_BYTES.min(result_size / RESULT_SHARE))
    }

    /// Gives None for a blob that travels by reference alone. That includes one which cannot be
    /// read at this moment, since its reference is still good.
    pub async fn copy(&mut self, guest: &mut Guest, blob: &BlobInfo) -> Option<Block> {
        let call = guest.call();
        let room = self.0.min(MAX_CALL_BYTES - call.inlined_bytes);
        let kind = Kind::of(blob).filter(|_| (1..=room).contains(&blob.size))?;
        // Bytes that turn out to be of another type count too, which bounds what a call reads.
        self.0 -= blob.size;
        call.inlined_bytes += blob.size;
        let mut reader = call.transaction.open_blob(&blob.id).await.ok()??;
        kind.block(&reader.read(blob.size as usize).await.ok()?)
    }
}
