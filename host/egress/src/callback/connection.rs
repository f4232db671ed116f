//! A connection that stays open between POSTs.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use vivarium_policy::Destination;
use vivarium_quota::Account;

use super::CallbackReach;
use crate::{Dialer, Error, dial::Traffic, proxy::Proxy};

/// A connection closes this long after its last POST began, which is longer than a POST may take.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Bounds the head of an answer.
const BUFFER_BYTES: usize = 32 << 10;
/// About what the buffers of HTTP and TLS take together.
const WEIGHT: usize = 3 * BUFFER_BYTES;

/// Dropping it closes the connection.
pub(super) struct KeptConnection {
    sender: http1::SendRequest<Full<Bytes>>,
    forwarder: Option<Proxy>,
    used: watch::Sender<()>,
    /// The connection has a task, so that it is freed as soon as the server closes it.
    _driver: AbortOnDropHandle<()>,
}

impl KeptConnection {
    pub async fn open(
        dialer: &Dialer,
        reach: &CallbackReach,
        destination: &Destination,
        account: &Account,
    ) -> Result<Self, Error> {
        let held = account.reserve(WEIGHT)?;
        let dialled = dialer
            .connect(reach, destination, Traffic::Http1, None)
            .await?;
        let handshake = http1::Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(dialled.stream));
        let (sender, connection) = handshake
            .await
            .map_err(|error| Error::from_hyper(destination, &error))?;
        let (used, mut uses) = watch::channel(());
        let driver = tokio::spawn(async move {
            let _held = held;
            let idle = async { while let Ok(Ok(())) = timeout(IDLE_TIME, uses.changed()).await {} };
            tokio::select! {
                _ = connection => {}
                () = idle => {}
            }
        });
        Ok(Self {
            sender,
            forwarder: dialled.forwarder,
            used,
            _driver: AbortOnDropHandle::new(driver),
        })
    }

    /// The proxy at which the connection ends, if it is one that reads requests and forwards them.
    pub fn forwarder(&self) -> Option<&Proxy> {
        self.forwarder.as_ref()
    }

    pub async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> hyper::Result<Response<Incoming>> {
        self.used.send_replace(());
        self.sender.ready().await?;
        self.sender.send_request(request).await
    }
}
