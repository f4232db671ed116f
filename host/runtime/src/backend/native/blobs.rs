//! Blobs through `resources/read`, for clients that cannot or will not fetch a link themselves.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use futures_util::TryStreamExt as _;

use serde_json::json;
use vivarium_protocol::{RpcError, object};

use super::{
    flow::overloaded,
    request::{Outcome, Request, raw, store_failure},
};

/// Small enough for every client's line buffer, once in base64.
const PART_BYTES: u64 = 4 << 20;
/// In base64 this is just under the 10 MiB line at which the TypeScript SDKs close a connection on
/// stdio.
const WHOLE_BYTES: u64 = 7 << 20;
/// The bytes are held as chunks, whole, and in base64 on their way into a response.
const COPIES: u64 = 4;

impl Request {
    /// The whole blob, or with `?part=N` one piece of it, counted from 1.
    pub async fn read_blob(&self, uri: &str) -> Outcome {
        let turn = self.turn();
        let _alone = if let Some(turn) = &turn {
            Some(turn.alone().await)
        } else {
            None
        };
        let not_found =
            || super::resources::not_found(uri, "There is no such resource; it may have expired");
        let path = uri
            .strip_prefix(&*self.edge.blob_base)
            .ok_or_else(not_found)?;
        let (id, part) = path
            .split_once("?part=")
            .map_or((path, None), |(id, part)| (id, Some(part)));
        let deployment = &self.session.deployment;
        let blob = deployment
            .blob(id)
            .await
            .map_err(store_failure)?
            .ok_or_else(not_found)?;

        let (size, mime_type) = (blob.info().size, blob.info().mime_type.clone());
        let parts = size.div_ceil(PART_BYTES).max(1);
        let range = match part.map(str::parse::<u64>) {
            None if size <= WHOLE_BYTES => 0..size,
            None => {
                let message = format!(
                    "{size} bytes are too many for one message. Read {uri}?part=1 to ?part={parts} and join them"
                );
                return Err(RpcError::invalid_params(message)
                    .with_data(json!({"uri": uri, "parts": parts})));
            }
            Some(Ok(part)) if (1..=parts).contains(&part) => {
                (part - 1) * PART_BYTES..size.min(part * PART_BYTES)
            }
            Some(_) => return Err(not_found()),
        };
        let _held = deployment
            .account()
            .hold_message((COPIES * (range.end - range.start)) as usize)
            .map_err(overloaded)?;
        let chunks: Vec<_> = blob
            .stream(range)
            .await
            .map_err(store_failure)?
            .try_collect()
            .await
            .map_err(RpcError::internal)?;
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
}

/// JSON's escapes can make text several times longer than its base64.
fn fits_as_text(text: &str) -> bool {
    vivarium_protocol::json::to_string(&text).len() as u64 <= WHOLE_BYTES / 3 * 4
}
