//! Does nothing but feed the store, for measuring it.

use std::io::Write as _;

use vivarium_sdk::{Content, Event, Result, blobs, events, tool};

const MIB: usize = 1 << 20;

/// Push the text as an event, and return it.
#[tool(feature = "news")]
fn announce(text: String) -> Result<String> {
    events::push(Event::text(&text))?;
    Ok(text)
}

/// Return a blob in which each 4 KiB starts with its own offset.
#[tool]
fn pour(mebibytes: usize) -> Result<Content> {
    let (mut writer, mut piece) = (
        blobs::create("poured", "application/octet-stream")?,
        vec![b'~'; MIB],
    );
    for start in (0..mebibytes as u64).map(|index| index * MIB as u64) {
        for (page, offset) in piece.chunks_mut(4096).zip((start..).step_by(4096)) {
            page[..8].copy_from_slice(&offset.to_le_bytes());
        }
        writer.write_all(&piece)?;
    }
    Ok(writer.finish()?.into())
}
