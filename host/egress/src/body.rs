//! The bodies of requests and responses.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt as _, Full, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use tokio::time::timeout;
use vivarium_policy::Destination;

use crate::{CurrentSecrets, Error, secrets::StreamRedactor};

pub type RequestBody = UnsyncBoxBody<Bytes, BodyError>;

/// The reason, in the sender's own type, for which it could not finish a [`RequestBody`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BodyError(pub Box<dyn std::error::Error + Send + Sync>);

/// Makes a body of bytes that are all at hand.
pub fn full_body<E: 'static>(bytes: Vec<u8>) -> UnsyncBoxBody<Bytes, E> {
    Full::new(Bytes::from(bytes))
        .map_err(|never| match never {})
        .boxed_unsync()
}

/// The body of a response, from which secrets are redacted as it arrives.
pub struct ResponseBody {
    incoming: Incoming,
    progress: Arc<Progress>,
    secrets: CurrentSecrets,
    redactor: Option<StreamRedactor>,
    trailers: Option<HeaderMap>,
    destination: Destination,
    /// The longest wait for the next frame.
    patience: Duration,
}

/// How far the reader of a response has come.
pub(crate) struct Progress {
    /// Whether the server's last byte has been read.
    pub has_ended: AtomicBool,
    /// Whether the reader is waiting for the server.
    pub is_waiting: AtomicBool,
}

impl ResponseBody {
    pub(crate) fn new(
        incoming: Incoming,
        secrets: CurrentSecrets,
        redactor: Option<StreamRedactor>,
        destination: Destination,
        patience: Duration,
    ) -> Self {
        Self {
            progress: Arc::new(Progress {
                has_ended: incoming.is_end_stream().into(),
                is_waiting: false.into(),
            }),
            incoming,
            secrets,
            redactor,
            trailers: None,
            destination,
            patience,
        }
    }

    pub(crate) fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    /// After an error, what was held back is lost: it may be most of a secret.
    pub async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Error> {
        while let Some(frame) = self.next_unredacted().await? {
            let data = match frame.into_data() {
                Ok(data) => data,
                Err(frame) => {
                    self.trailers = frame.into_trailers().ok();
                    continue;
                }
            };
            let Some(redactor) = &mut self.redactor else {
                return Ok(Some(Frame::data(data)));
            };
            let clean = redactor.push(&data);
            if !clean.is_empty() {
                return Ok(Some(Frame::data(clean.into())));
            }
        }
        if let Some(redactor) = self.redactor.take() {
            let rest = redactor.finish();
            if !rest.is_empty() {
                return Ok(Some(Frame::data(rest.into())));
            }
        }
        let Some(trailers) = self.trailers.take() else {
            return Ok(None);
        };
        Ok(Some(Frame::trailers(
            self.secrets.get().redact_headers(trailers),
        )))
    }

    async fn next_unredacted(&mut self) -> Result<Option<Frame<Bytes>>, Error> {
        self.progress.is_waiting.store(true, Relaxed);
        let Ok(frame) = timeout(self.patience, self.incoming.frame()).await else {
            return Err(Error::read_timeout(&self.destination));
        };
        self.progress.is_waiting.store(false, Relaxed);
        self.progress.has_ended.fetch_or(frame.is_none(), Relaxed);
        frame
            .transpose()
            .map_err(|error| Error::from_hyper(&self.destination, &error))
    }
}
