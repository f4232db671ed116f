//! WebSockets that the host opens.

mod bridge;
mod buffers;

use std::{fmt::Display, future::poll_fn, task::Poll, time::Duration};

use futures_util::{SinkExt as _, StreamExt as _};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncWriteExt as _,
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout, timeout_at},
};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{
        self, Message,
        client::IntoClientRequest as _,
        protocol::{CloseFrame, WebSocketConfig, frame::coding::CloseCode},
    },
};
use vivarium_policy::{Destination, Limit, LimitReached, Limits, Permit};
use vivarium_quota::Account;

pub(crate) use self::bridge::Bridge;
use self::buffers::Buffers;
use crate::{
    CurrentSecrets, Error, NetworkFault, Outbound, SecretWatch, headers,
    http_connection::Head,
    secrets::{SentTokens, Swap},
    stream::Stream,
};
/// Silence for this long earns the peer a ping, and as long again ends the connection.
const QUIET_TIME: Duration = Duration::from_secs(30);
/// The time that the peer has to answer the handshake, or to take a message.
const WRITE_TIME: Duration = Duration::from_secs(30);
const CLOSE_TIME: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 16 * 1024;
/// A control frame holds 125 bytes, two of them the code (RFC 6455 §5.5).
const MAX_REASON_BYTES: usize = 123;
/// This code stands for a close frame that has none (RFC 6455 §7.4.1).
const NO_STATUS: u16 = 1005;
const SECRET_CHANGED: &str = "A secret that the socket carried has changed";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SocketMessage {
    Text(String),
    Binary(#[serde(with = "hex")] Vec<u8>),
}

#[derive(Clone)]
pub enum Received {
    Message(SocketMessage),
    /// The code is `None` if the connection ended without a close frame.
    Closed {
        code: Option<u16>,
        reason: String,
    },
}

/// An open WebSocket. Dropping it breaks the connection at once.
pub struct Socket {
    destination: Destination,
    /// The headers with which the server accepted it, redacted.
    pub(crate) accepted: HeaderMap,
    stream: WebSocketStream<Stream>,
    buffers: Buffers,
    max_message_bytes: usize,
    too_large: LimitReached,
    keepalive: Keepalive,
    /// When the keepalive takes its next step, unless the peer is heard first.
    deadline: Instant,
    /// The close code and the reason, once the connection has ended.
    closure: Option<(Option<u16>, String)>,
    secrets: CurrentSecrets,
    /// The secrets that were sent, which the peer trusts for as long as the connection lasts.
    carried: SecretWatch,
    _slot: Option<OwnedSemaphorePermit>,
}

#[derive(PartialEq)]
enum Keepalive {
    Heard,
    PingDue,
    Pinged,
}

/// Refuses a code or a reason that a close frame may not carry.
pub fn check_close_frame(code: u16, reason: &str) -> Result<(), Error> {
    if !CloseCode::from(code).is_allowed() || reason.len() > MAX_REASON_BYTES {
        return Err(Error::InvalidMessage(format!(
            "A socket closes with a code such as 1000, or from 3000 to 4999, and a reason of at \
             most {MAX_REASON_BYTES} bytes"
        )));
    }
    Ok(())
}

pub(crate) fn check_handshake_headers(headers: &HeaderMap) -> Result<(), Error> {
    for (name, value) in headers {
        let is_handshake =
            name.as_str().starts_with("sec-websocket-") && name != "sec-websocket-protocol";
        if is_handshake || name == "content-length" {
            return Err(headers::reserved(name));
        }
        // tungstenite would quote the value, secret and all, in its own error.
        if value.to_str().is_err() {
            let message = format!("The header {name} of a socket must be ASCII");
            return Err(Error::InvalidMessage(message));
        }
    }
    Ok(())
}

fn config(max_message_bytes: usize) -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(0)
        .max_write_buffer_size(max_message_bytes + BUFFER_BYTES)
        .max_message_size(Some(max_message_bytes))
        .max_frame_size(Some(max_message_bytes))
}

fn lost(message: String) -> Error {
    let fault = NetworkFault::Terminated;
    Error::Network { fault, message }
}

impl Socket {
    /// Makes the handshake on a stream that reaches the request's destination.
    pub(crate) async fn open(
        request: Outbound,
        stream: Stream,
        secrets: CurrentSecrets,
        carried: SecretWatch,
        limits: &Limits,
        account: &Account,
    ) -> Result<Self, Error> {
        let Head {
            destination,
            target,
            headers,
            ..
        } = request.head;
        let slot = request.slot;
        let (buffers, stream) = Buffers::beneath(stream, account);
        let failed =
            |cause: &dyn Display| Error::no_answer(NetworkFault::Upgrade, &destination, cause);
        // The stream has its TLS already, and `headers` has the Host.
        let request = format!("ws://{}{target}", destination.host).into_client_request();
        let mut request = request.map_err(|error| failed(&error))?;
        request.headers_mut().extend(headers);
        let max_message_bytes = limits.size(Limit::MessageSize);
        let config = config(max_message_bytes);
        let handshake = client_async_with_config(request, stream, Some(config));
        let (stream, response) = timeout(WRITE_TIME, handshake)
            .await
            .map_err(|_| failed(&"the handshake timed out"))?
            .map_err(|error| failed(&error))?;
        Ok(Self {
            destination,
            accepted: secrets
                .get()
                .redact_headers(response.into_parts().0.headers),
            stream,
            buffers,
            max_message_bytes,
            too_large: limits.reached(Limit::MessageSize),
            keepalive: Keepalive::Heard,
            deadline: Instant::now() + QUIET_TIME,
            closure: None,
            secrets,
            carried,
            _slot: slot,
        })
    }

    /// [`Error::Network`] means that the connection is lost, and [`Self::receive`] says so next.
    pub async fn send(&mut self, permit: &Permit, message: SocketMessage) -> Result<(), Error> {
        permit.require_destination(&self.destination)?;
        if self.carried.is_outdated() {
            return Err(lost(SECRET_CHANGED.into()));
        }
        let message = match message {
            SocketMessage::Text(text) => {
                let secrets = self.secrets.get();
                let swap = Swap::new(&secrets, permit, &self.destination);
                if swap.has_json_fields() {
                    self.carried.add_named_in(&secrets, &text);
                }
                let (route, mut sent) = ((permit, &self.destination), SentTokens::default());
                let fill = |swap: &Swap| swap.json(text.clone());
                Message::text(self.secrets.swap(route, &mut sent, fill).await?)
            }
            SocketMessage::Binary(bytes) => Message::binary(bytes),
        };
        if message.len() > self.max_message_bytes {
            return Err(self.too_large.into());
        }
        self.buffers.count_outgoing(&message)?;
        let reason = match timeout(WRITE_TIME, self.stream.send(message)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => self.explain(&error),
            Err(_) => format!("{} stopped reading", self.destination),
        };
        self.closure.get_or_insert((None, reason.clone()));
        Err(lost(reason))
    }

    /// Returns the next message, or `Closed` from the end of the connection on. Cancelling it loses
    /// nothing. Pings are sent and answered only while it is polled.
    pub async fn receive(&mut self) -> Received {
        loop {
            if let Some((code, reason)) = self.closure.clone() {
                if code.is_some() {
                    let _ = timeout(CLOSE_TIME, self.shut_down()).await;
                }
                return Received::Closed { code, reason };
            }
            let carried = self.carried.clone();
            let heard = tokio::select! {
                biased;
                () = carried.outdated() => {
                    return Received::Closed { code: None, reason: SECRET_CHANGED.into() };
                }
                heard = self.step() => heard,
            };
            if let Some(message) = heard {
                return Received::Message(message);
            }
        }
    }

    /// Sends a close frame and waits briefly for the peer's. A code that may not be sent becomes
    /// 1000.
    pub async fn close(mut self, code: u16, reason: &str) {
        let mut code = CloseCode::from(code);
        if !code.is_allowed() {
            code = CloseCode::Normal;
        }
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
        let closing = async {
            if self
                .stream
                .close(Some(CloseFrame { code, reason }))
                .await
                .is_ok()
            {
                while let Some(Ok(message)) = self.stream.next().await {
                    if message.is_close() {
                        break;
                    }
                }
            }
            self.shut_down().await;
        };
        let _ = timeout(CLOSE_TIME, closing).await;
    }

    /// Waits for one frame, or for the keepalive's deadline.
    async fn step(&mut self) -> Option<SocketMessage> {
        if self.keepalive == Keepalive::PingDue {
            self.deadline = Instant::now() + QUIET_TIME;
            // A ping that cannot be written shows as silence or as an error in reading.
            let ping = self.stream.send(Message::Ping(Default::default()));
            let _ = timeout_at(self.deadline, ping).await;
            self.keepalive = Keepalive::Pinged;
        }
        let Ok(heard) = timeout_at(self.deadline, self.next_within_quota()).await else {
            if self.keepalive == Keepalive::Pinged {
                let reason = format!("{} stopped answering pings", self.destination);
                self.closure = Some((None, reason));
            } else {
                self.keepalive = Keepalive::PingDue;
            }
            return None;
        };
        self.keepalive = Keepalive::Heard;
        self.deadline = Instant::now() + QUIET_TIME;
        let secrets = self.secrets.get();
        let closure = match heard.unwrap_or(Err(tungstenite::Error::ConnectionClosed)) {
            Ok(Message::Text(text)) => {
                return Some(SocketMessage::Text(secrets.redact(&text).into()));
            }
            Ok(Message::Binary(bytes)) => {
                return Some(SocketMessage::Binary(secrets.redact_bytes(&bytes).into()));
            }
            Ok(Message::Ping(_) | Message::Pong(_) | Message::Frame(_)) => return None,
            Ok(Message::Close(Some(frame))) => (
                Some(frame.code.into()),
                secrets.redact(&frame.reason).into(),
            ),
            Ok(Message::Close(None)) => (Some(NO_STATUS), String::new()),
            Err(error) => (None, self.explain(&error)),
        };
        self.closure.get_or_insert(closure);
        None
    }

    /// Ends the socket if its tenant has no memory for what is arriving. A message that is whole is
    /// still returned.
    async fn next_within_quota(&mut self) -> Option<tungstenite::Result<Message>> {
        poll_fn(|context| {
            let heard = self.stream.poll_next_unpin(context);
            let message = match &heard {
                Poll::Ready(Some(Ok(message))) => Some(message),
                _ => None,
            };
            if let Err(reached) = self.buffers.count_incoming(message) {
                self.closure = Some((None, reached.to_string()));
                if heard.is_pending() {
                    return Poll::Ready(None);
                }
            }
            heard
        })
        .await
    }

    fn explain(&self, error: &tungstenite::Error) -> String {
        match error {
            tungstenite::Error::Capacity(_) => self.too_large.to_string(),
            // The library's own message may quote the frame.
            tungstenite::Error::Utf8(_) => {
                format!("{} sent text that is not UTF-8", self.destination)
            }
            _ => {
                let message = format!("The socket to {} broke: {error}", self.destination);
                self.secrets.get().redact(&message).into()
            }
        }
    }

    /// Sends the answer to a close frame, if one is owed, and ends the connection in good order.
    async fn shut_down(&mut self) {
        let _ = self.stream.flush().await;
        let _ = self.stream.get_mut().shutdown().await;
    }
}
