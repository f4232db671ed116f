//! Blobs through `resources/read`, for clients that cannot or will not fetch a link themselves.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use futures_util::TryStreamExt as _;

use serde_json::json;
use vivarium_protocol::{RpcError, object};

use super::NativeRequest;
use crate::session::{
    flow::overloaded,
    request::{Outcome, raw, resource_not_found, store_failure},
};

/// A part of this size fits in every client's line buffer, once it is in base64.
const PART_BYTES: u64 = 4 << 20;
/// In base64 this is just under the 10 MiB line at which the TypeScript SDKs close a connection on
/// stdio.
const WHOLE_BYTES: u64 = 7 << 20;
/// The bytes are held as chunks, whole, and in base64 on their way into a response.
const COPIES: u64 = 4;

/// Reads a whole blob, or with `?part=N` one piece of it, counted from 1. The `path` is what
/// follows the session's base of blobs in `uri`.
pub(super) async fn read(request: &NativeRequest, uri: &str, path: &str) -> Outcome {
    let position = request.binding.queue_position(request);
    let _alone = match &position {
        Some(position) => Some(position.alone().await),
        None => None,
    };
    let not_found = || resource_not_found(uri, "There is no such resource; it may have expired");
    let (id, part) = match path.split_once("?part=") {
        Some((id, part)) => (id, Some(part)),
        None => (path, None),
    };
    let context = request.context();
    let blob = context.scope.blob(id).await.map_err(store_failure)?;
    let blob = blob.ok_or_else(not_found)?;
    let (size, mime_type) = (blob.info().size, blob.info().mime_type.clone());
    let parts = size.div_ceil(PART_BYTES).max(1);
    let range = match part.map(str::parse::<u64>) {
        None if size <= WHOLE_BYTES => 0..size,
        None => {
            let error = RpcError::invalid_params(format!(
                "{size} bytes are too many for one message. Read {uri}?part=1 to ?part={parts} and \
                 join them"
            ));
            return Err(error.with_data(json!({"uri": uri, "parts": parts})));
        }
        Some(Ok(part)) if (1..=parts).contains(&part) => {
            (part - 1) * PART_BYTES..size.min(part * PART_BYTES)
        }
        Some(_) => return Err(not_found()),
    };
    let weight = (COPIES * (range.end - range.start)) as usize;
    let _held = context.account().hold_message(weight).map_err(overloaded)?;
    let stream = blob.stream(range).await.map_err(store_failure)?;
    let chunks: Vec<_> = stream.try_collect().await.map_err(RpcError::internal)?;
    let bytes = chunks.concat();
    let mut contents = object! { "uri": uri, "mimeType": mime_type };
    match str::from_utf8(&bytes) {
        Ok(text) if part.is_none() && mime_type.starts_with("text/") && fits_as_text(text) => {
            contents.insert("text".into(), text.into())
        }
        _ => contents.insert("blob".into(), STANDARD.encode(bytes).into()),
    };
    raw(json!({"contents": [contents]}))
}

/// JSON's escapes can make text several times longer than its base64.
fn fits_as_text(text: &str) -> bool {
    vivarium_protocol::json::to_string(&text).len() as u64 <= WHOLE_BYTES / 3 * 4
}
