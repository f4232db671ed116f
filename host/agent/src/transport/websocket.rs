//! MCPL's WebSocket transport (§4.2).

use std::{sync::Arc, time::Duration};

use futures_util::{
    SinkExt as _, StreamExt as _,
    stream::{SplitSink, SplitStream},
};
use reqwest::header::AUTHORIZATION;
use tokio::{net::TcpStream, sync::Mutex, time::timeout};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
    tungstenite::{
        self, Message,
        client::IntoClientRequest as _,
        error::ProtocolError,
        protocol::{CloseFrame, WebSocketConfig, frame::coding::CloseCode},
    },
};
use tokio_util::task::AbortOnDropHandle;

use super::{Dialler, MAX_MESSAGE_BYTES, dialler::CONNECT_TIMEOUT};
use crate::{Error, error::root_cause, inbox::Inbox};

const PING_AFTER: Duration = Duration::from_secs(20);
const MAX_MISSED_PINGS: u32 = 6;
/// How long to wait for the server's Close.
const LINGER: Duration = Duration::from_secs(1);

type Stream = WebSocketStream<MaybeTlsStream<TcpStream>>;
type Sink = Arc<Mutex<SplitSink<Stream, Message>>>;

pub(crate) struct Socket {
    sink: Sink,
    inbox: Arc<Inbox>,
    reader: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Socket {
    pub async fn open(dialler: &Dialler, inbox: Arc<Inbox>) -> Result<Self, Error> {
        let failed = |error| match error {
            tungstenite::Error::Http(answer) => dialler.refusal(
                answer.status(),
                answer.body().as_deref().unwrap_or_default(),
            ),
            other => dialler.unreachable(&other),
        };
        let mut request = dialler
            .address
            .url()
            .as_str()
            .into_client_request()
            .map_err(failed)?;
        request.headers_mut().extend(
            dialler
                .authorization
                .clone()
                .map(|value| (AUTHORIZATION, value)),
        );
        let limit = Some(MAX_MESSAGE_BYTES);
        let config = WebSocketConfig::default()
            .max_message_size(limit)
            .max_frame_size(limit);
        let dial = connect_async_tls_with_config(
            request,
            Some(config),
            true,
            Some(Connector::Rustls(dialler.tls.clone())),
        );
        let too_slow = |_| Error::Timeout {
            what: format!("at {}", dialler.address),
            after: CONNECT_TIMEOUT,
        };
        let (socket, _) = timeout(CONNECT_TIMEOUT, dial)
            .await
            .map_err(too_slow)?
            .map_err(failed)?;
        let (sink, stream) = socket.split();
        let sink = Arc::new(Mutex::new(sink));
        let reader = tokio::spawn({
            let (sink, inbox) = (sink.clone(), inbox.clone());
            async move { inbox.end(Error::Closed(read(stream, &sink, &inbox).await)) }
        });
        Ok(Self {
            sink,
            inbox,
            reader: Mutex::new(Some(AbortOnDropHandle::new(reader))),
        })
    }

    pub async fn send(&self, text: String) -> Result<(), Error> {
        let sent = self.sink.lock().await.send(Message::text(text)).await;
        let Err(error) = sent else { return Ok(()) };
        // The reader is about to learn the server's own reason, which says more than a broken pipe.
        match timeout(LINGER, self.inbox.ended.cancelled()).await {
            Ok(()) => Err(self.inbox.why_ended()),
            Err(_) => Err(Error::Closed(root_cause(&error).to_string())),
        }
    }

    /// Waits for the server's own Close: leaving unread bytes behind would reset the connection,
    /// and could cost the server our last acknowledgements.
    pub async fn close(&self) {
        let frame = CloseFrame {
            code: CloseCode::Normal,
            reason: "".into(),
        };
        let _ = self
            .sink
            .lock()
            .await
            .send(Message::Close(Some(frame)))
            .await;
        if let Some(reader) = self.reader.lock().await.take() {
            let _ = timeout(LINGER, reader).await;
        }
    }
}

/// Returns why the connection ended.
async fn read(mut stream: SplitStream<Stream>, sink: &Sink, inbox: &Arc<Inbox>) -> String {
    let mut missed = 0;
    loop {
        let Ok(next) = timeout(PING_AFTER, stream.next()).await else {
            missed += 1;
            if missed > MAX_MISSED_PINGS {
                return format!("the server answered none of {MAX_MISSED_PINGS} pings");
            }
            let _ = timeout(PING_AFTER, async {
                sink.lock()
                    .await
                    .send(Message::Ping(Default::default()))
                    .await
            })
            .await;
            continue;
        };
        missed = 0;
        match next {
            Some(Ok(Message::Text(text))) => inbox.receive(&text).await,
            Some(Ok(Message::Close(Some(CloseFrame { code, reason })))) => {
                let colon = if reason.is_empty() { "" } else { ": " };
                return format!("the server closed it (code {code}){colon}{reason}");
            }
            Some(Ok(Message::Close(None))) | None => return "the server closed it".into(),
            Some(Ok(_)) => {}
            Some(Err(tungstenite::Error::Protocol(
                ProtocolError::ResetWithoutClosingHandshake,
            ))) => {
                return "the server went away without closing it".into();
            }
            Some(Err(error)) => return root_cause(&error).to_string(),
        }
    }
}
