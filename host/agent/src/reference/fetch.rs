//! Fetches a reference, failing closed (MCPL §19.7).

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use reqwest::{Method, StatusCode, header::CONTENT_ENCODING};
use tokio::time::timeout;
use url::Url;
use vivarium_protocol::Digest;

use super::{Expiry, Piece, References, Saved, Testimony, View, download::Download};
use crate::error::root_cause;

const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// None of these quotes the address, the credential or the payload, so a model may see them.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("unknown reference")]
    Unknown,
    #[error("the reference has expired")]
    Expired,
    #[error("the reference is not on the origin that was dialled")]
    ForeignOrigin,
    #[error("the payload is larger than the ceiling of {max_bytes} bytes")]
    TooLarge { max_bytes: u64 },
    #[error("the server redirected the request, and redirects are not followed")]
    Redirected,
    #[error("the server answered HTTP {0}")]
    Status(StatusCode),
    #[error("the payload is in an encoding that cannot be read")]
    Encoding,
    #[error("the transfer failed: {0}")]
    Transfer(String),
    #[error("the payload does not match its digest, so it was discarded")]
    DigestMismatch,
    #[error("cannot write in {}: {cause}", .folder.display())]
    Storage { folder: PathBuf, cause: io::Error },
}

impl References {
    /// Saves a payload of at most `max_bytes` decoded bytes in `folder`, under a name made from its
    /// id. A failure leaves no file.
    pub async fn fetch(
        &self,
        id: &str,
        folder: &Path,
        max_bytes: u64,
    ) -> Result<Saved, FetchError> {
        let testimony = self.record(id)?.testimony;
        let url = self.admit(&testimony, max_bytes)?;
        let mut download = Download::start(folder, max_bytes)?;
        let mut response = step(self.dialler.request(Method::GET, &url).send()).await?;
        match response.status() {
            StatusCode::OK => {}
            status if status.is_redirection() => return Err(FetchError::Redirected),
            status => return Err(FetchError::Status(status)),
        }
        // The client takes this header away when it decodes.
        if response
            .headers()
            .get(CONTENT_ENCODING)
            .is_some_and(|coding| coding != "identity")
        {
            return Err(FetchError::Encoding);
        }
        while let Some(chunk) = step(response.chunk()).await? {
            download.write(&chunk).await?;
        }
        let saved = download.finish(id, testimony.digest.as_deref()).await?;
        if let Some(record) = self.registry.lock().get(id) {
            record.saved = Some(saved.clone());
        }
        Ok(saved)
    }

    /// Saves the base64 `data` of a [`Piece::Inline`](super::Piece::Inline) in the same way.
    pub async fn save_inline(
        &self,
        data: &str,
        folder: &Path,
        max_bytes: u64,
    ) -> Result<Saved, FetchError> {
        let mut download = Download::start(folder, max_bytes)?;
        download
            .write(&STANDARD.decode(data).map_err(|_| FetchError::Encoding)?)
            .await?;
        let id = self.registry.lock().new_id();
        download.finish(&id, None).await
    }

    /// Whether inline `data` is what one of the view's references claims to be.
    pub fn is_copy(&self, view: &View, data: &str) -> bool {
        let Ok(bytes) = STANDARD.decode(data) else {
            return false;
        };
        let digest = Some(Digest::of(&bytes).to_string());
        view.pieces.iter().any(|piece| {
            matches!(piece, Piece::Stub { id, .. }
                if self.record(id).is_ok_and(|record| record.testimony.digest == digest))
        })
    }

    /// The refusals that need no request.
    fn admit(&self, testimony: &Testimony, max_bytes: u64) -> Result<Url, FetchError> {
        let is_ours = |url: &Url| {
            self.dialler.address.is_origin_of(url)
                && url.username().is_empty()
                && url.password().is_none()
        };
        let url = Url::parse(&testimony.uri)
            .ok()
            .filter(is_ours)
            .ok_or(FetchError::ForeignOrigin)?;
        match testimony.expiry {
            Expiry::Unreadable => Err(FetchError::Expired),
            Expiry::At(expiry) if expiry <= Timestamp::now() => Err(FetchError::Expired),
            _ if testimony
                .size_bytes
                .is_some_and(|claimed| claimed > max_bytes) =>
            {
                Err(FetchError::TooLarge { max_bytes })
            }
            _ => Ok(url),
        }
    }
}

async fn step<T>(step: impl Future<Output = reqwest::Result<T>>) -> Result<T, FetchError> {
    let stalled = |_| FetchError::Transfer(format!("nothing came for {STALL_TIMEOUT:?}"));
    let outcome = timeout(STALL_TIMEOUT, step).await.map_err(stalled)?;
    outcome.map_err(|error| {
        FetchError::Transfer(super::label(&root_cause(&error.without_url()).to_string()))
    })
}
