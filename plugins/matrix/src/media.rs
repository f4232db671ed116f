//! Attachments, to and from the homeserver's content repository.

use std::{
    io::{self, Read as _},
    time::Duration,
};

use serde_json::Value;
use vivarium_sdk::{
    Error, Result,
    blobs::{self, Blob},
    http::Client,
    settings,
};

use crate::{
    api,
    event::{Event, text},
};

/// A homeserver may redirect to its storage. The host checks that address, and the token does not go there.
const CLIENT: Client = Client::new()
    .timeout(Duration::from_secs(30))
    .follow_redirects(3);
const KEEP: Duration = Duration::from_secs(24 * 3600);

pub struct Attachment<'a> {
    pub tag: &'static str,
    content: &'a Value,
}

impl<'a> Attachment<'a> {
    pub fn of(event: &'a Event) -> Option<Self> {
        let content = event.shown();
        let tag = match (event.kind.as_str(), text(&content["msgtype"])) {
            ("m.sticker", _) | ("m.room.message", "m.image") => "chat:has-image",
            ("m.room.message", "m.audio") => "chat:has-audio",
            ("m.room.message", "m.file" | "m.video") => "chat:has-file",
            _ => return None,
        };
        Some(Self { tag, content })
    }

    /// Streams it into a blob.
    pub fn download(&self) -> Result<Blob> {
        let most: u64 = settings::parse("attachment-bytes")?;
        let too_large = || {
            Error::invalid(format!(
                "it is over {most} bytes; to allow more, set `attachment-bytes`"
            ))
        };
        let info = &self.content["info"];
        if info["size"].as_u64().is_some_and(|size| size > most) {
            return Err(too_large());
        }
        let address = text(&self.content["url"])
            .strip_prefix("mxc://")
            .and_then(|rest| rest.split_once('/'));
        let (server, id) =
            address.ok_or_else(|| Error::invalid("it is encrypted, or has no mxc:// address"))?;
        let mut response = CLIENT.open(api::request_to(
            "GET",
            "client/v1",
            &["media", "download", server, id],
        )?)?;
        if !response.head().is_success() {
            return api::check(response.into_response()?)
                .and(Err(Error::other("the download was refused")));
        }
        let is_type = |kind: &&str| {
            kind.len() <= 255 && kind.contains('/') && !kind.contains(char::is_control)
        };
        let kinds = [
            response.head().header("content-type"),
            info["mimetype"].as_str(),
        ];
        let kind = kinds
            .into_iter()
            .flatten()
            .find(is_type)
            .unwrap_or("application/octet-stream");
        let name = self.content["filename"]
            .as_str()
            .unwrap_or(text(&self.content["body"]));
        let mut blob = blobs::Options::new(kind)
            .name(format!("{name:.200}"))
            .keep(KEEP)
            .create()?;
        // The stated size is only the sender's word.
        if io::copy(
            &mut response.by_ref().take(most.saturating_add(1)),
            &mut blob,
        )? > most
        {
            return Err(too_large());
        }
        blob.finish()
    }
}

/// Gives the `mxc://` address.
pub fn upload(bytes: &[u8], mime_type: &str, name: &str) -> Result<Value> {
    let request = api::request_to("POST", "media/v3", &["upload"])?.with_query("filename", name);
    let answer: Value = api::send(
        request
            .with_header("content-type", mime_type)
            .with_body(bytes),
    )?;
    Ok(answer["content_uri"].clone())
}
