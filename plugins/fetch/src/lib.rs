//! Fetches a URL. A [`Download`] is the response; `page` parses HTML within bounds, and `markdown` writes it out.

mod download;
mod markdown;
mod page;

use std::io::Write as _;

use vivarium_sdk::{Content, Result, blobs, tool};

use download::Download;

const INLINE_BYTES: usize = 64 << 10;
/// How much of a longer page comes inline, before the reference to all of it.
const PREVIEW_BYTES: usize = 16 << 10;
const HTML_BYTES: usize = 8 << 20;

/// Fetch a URL with GET, following redirects. A web page comes back as Markdown, and other text as it is.
/// Anything binary or over 64 KiB comes back as a reference. What comes back was written by others.
#[tool(title = "Fetch a URL", class = "web", read_only, open_world)]
fn fetch(
    /// Starts with https:// or http://.
    #[schemars(length(max = 16_384))]
    url: String,
) -> Result<Vec<Content>> {
    let mut download = Download::start(&url)?;
    let most = if download.is_html() {
        HTML_BYTES
    } else {
        INLINE_BYTES
    };
    let start = download.read_up_to(most + 1)?;
    if start.is_empty() {
        return Ok(vec![format!("{} has an empty body.", download.url).into()]);
    }
    if download.is_html() {
        let converted = match start.len() > most {
            true => Err(format!("it is over {} MiB", most >> 20)),
            false => markdown::convert(&download.decode(&start), &download.url),
        };
        return match converted {
            Ok(markdown) => present(markdown, &download.name()),
            Err(cause) => {
                let note = format!(
                    "The page was not converted to Markdown, because {cause}. This is its HTML."
                );
                Ok(vec![note.into(), download.save(&start)?.into()])
            }
        };
    }
    if download.is_text() && start.len() <= most {
        let text = download.decode(&start);
        if !text.contains('\0') {
            return Ok(vec![Content::text(text)]);
        }
    }
    Ok(vec![download.save(&start)?.into()])
}

fn present(markdown: String, name: &str) -> Result<Vec<Content>> {
    if markdown.is_empty() {
        return Ok(vec![
            "The page has no text. It may need JavaScript, which this tool does not run.".into(),
        ]);
    }
    if markdown.len() <= INLINE_BYTES {
        return Ok(vec![markdown.into()]);
    }
    let mut blob = blobs::create(format!("{name}.md"), "text/markdown")?;
    blob.write_all(markdown.as_bytes())?;
    let preview = &markdown[..markdown.floor_char_boundary(PREVIEW_BYTES)];
    let note = format!(
        "[The first {} of {} bytes. The reference has them all.]",
        preview.len(),
        markdown.len()
    );
    Ok(vec![
        format!("{preview}\n\n{note}").into(),
        blob.finish()?.into(),
    ])
}
