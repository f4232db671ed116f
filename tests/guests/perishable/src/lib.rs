//! Makes blobs with a chosen lifetime.

use std::{io::Write as _, time::Duration};

use vivarium_sdk::{
    Result,
    blobs::{Blob, Options},
    tool,
};

/// Return the text by reference.
#[tool]
fn keep(text: String, seconds: u64) -> Result<Blob> {
    let mut blob = Options::new("text/plain")
        .keep(Duration::from_secs(seconds))
        .create()?;
    blob.write_all(text.as_bytes())?;
    blob.finish()
}
