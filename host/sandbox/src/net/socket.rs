use std::{future::poll_fn, sync::Arc, task::Poll, time::Duration};

use futures_util::{SinkExt as _, StreamExt as _};
use http::Method;
use tokio::{
    io::AsyncWriteExt as _,
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout, timeout_at},
};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{
        Error, Message,
        client::IntoClientRequest as _,
        protocol::{CloseFrame, WebSocketConfig, frame::coding::CloseCode},
    },
};
use vivarium_policy::{Destination, Limit, Permit};
use wasmtime_wasi_http::Error as Code;

use super::{NetError, Outbound, buffers::Buffers, dial::Dial, outbound::header_map, wire::Stream};
use crate::{
    Enclosure, ErrorKind, Failure, SocketMessage,
    exports::SocketEvent,
    secrets::{HandedSecrets, Swap},
};

/// Silence for this long earns the peer a ping, and as long again ends the connection.
const QUIET_TIME: Duration = Duration::from_secs(30);
/// For the peer to answer the handshake, or to take a message.
const WRITE_TIME: Duration = Duration::from_secs(30);
const CLOSE_TIME: Duration = Duration::from_secs(2);
const BUFFER_BYTES: usize = 16 * 1024;
/// RFC 6455 §5.5: a control frame holds 125 bytes, two of them the code.
pub(crate) const MAX_REASON_BYTES: usize = 123;
/// RFC 6455 §7.4.1: stands for a close frame that has no code.
const NO_STATUS: u16 = 1005;
const SECRET_CHANGED: &str = "A secret that the socket carried has changed";

/// A WebSocket that the host holds for a plugin. Dropping it breaks the connection at once.
pub struct Socket {
    enclosure: Arc<Enclosure>,
    destination: Destination,
    stream: WebSocketStream<Stream>,
    buffers: Buffers,
    pulse: Pulse,
    /// When the pulse moves on, unless the peer is heard first.
    deadline: Instant,
    closure: Option<(Option<u16>, String)>,
    /// The peer goes on trusting these for as long as the connection lasts.
    secrets: HandedSecrets,
    _slot: OwnedSemaphorePermit,
}

#[derive(PartialEq)]
enum Pulse {
    Heard,
    PingDue,
    Pinged,
}

impl Enclosure {
    /// Opens a WebSocket for a plugin. Dropping the future closes the connection.
    pub async fn connect_socket(
        self: &Arc<Self>,
        permit: &Permit,
        url: &str,
        headers: &[(String, Vec<u8>)],
    ) -> Result<Socket, Failure> {
        Socket::open(self, permit, url, headers)
            .await
            .map_err(|error| error.report(self))
    }
}

impl Socket {
    async fn open(
        enclosure: &Arc<Enclosure>,
        permit: &Permit,
        url: &str,
        headers: &[(String, Vec<u8>)],
    ) -> Result<Self, NetError> {
        let invalid = |message: String| NetError::invalid(Code::HttpProtocolError, message);
        let secrets =
            HandedSecrets::in_request(&enclosure.secrets(), permit.environment(), url, headers);
        let outbound = Outbound::new(enclosure, permit, Method::GET, url, header_map(headers)?)?;
        for (name, value) in &outbound.headers {
            let is_handshake =
                name.as_str().starts_with("sec-websocket-") && name != "sec-websocket-protocol";
            if is_handshake || name == "content-length" {
                return Err(invalid(format!("Only the host sets the header {name}")));
            }
            // tungstenite would quote the value, secret and all, in its own error.
            value
                .to_str()
                .map_err(|_| invalid(format!("The header {name} of a socket must be ASCII")))?;
        }
        let Outbound {
            destination,
            target,
            headers,
            slot,
            ..
        } = outbound;
        let dial = Dial {
            meters: &enclosure.net,
            permit,
            destination: &destination,
            needs_tunnel: true,
        };
        let (stream, _) = dial.connect(None).await?;
        let (buffers, stream) = Buffers::beneath(stream, &enclosure.account);
        let failed = |cause: &dyn std::fmt::Display| {
            NetError::unavailable(Code::HttpUpgradeFailed, &destination, cause)
        };
        // The stream has its TLS already, and `headers` has the Host.
        let request = format!("ws://{}{target}", destination.host).into_client_request();
        let mut request = request.map_err(|error| failed(&error))?;
        request.headers_mut().extend(headers);
        let most = enclosure.limits.size(Limit::MessageSize);
        let config = WebSocketConfig::default()
            .read_buffer_size(BUFFER_BYTES)
            .write_buffer_size(0)
            .max_write_buffer_size(most + BUFFER_BYTES)
            .max_message_size(Some(most))
            .max_frame_size(Some(most));
        let handshake = timeout(
            WRITE_TIME,
            client_async_with_config(request, stream, Some(config)),
        )
        .await;
        let (stream, _) = handshake
            .map_err(|_| failed(&"the handshake timed out"))?
            .map_err(|error| failed(&error))?;
        Ok(Self {
            enclosure: enclosure.clone(),
            destination,
            stream,
            buffers,
            pulse: Pulse::Heard,
            deadline: Instant::now() + QUIET_TIME,
            closure: None,
            secrets,
            _slot: slot,
        })
    }

    /// An `unavailable` failure means that the connection is lost, and [`Self::receive`] says so
    /// next.
    pub async fn send(&mut self, permit: &Permit, message: SocketMessage) -> Result<(), Failure> {
        permit
            .require_destination(&self.destination)
            .map_err(|denial| NetError::from(denial).report(&self.enclosure))?;
        if self.secrets.is_outdated() {
            return Err(Failure::new(ErrorKind::Unavailable, SECRET_CHANGED));
        }
        let swap = Swap {
            secrets: &self.enclosure.secrets(),
            permit,
            destination: &self.destination,
        };
        if let SocketMessage::Text(text) = &message
            && swap.has_json_fields()
        {
            self.secrets.add_named_in(swap.secrets, text);
        }
        let message = match message {
            SocketMessage::Text(text) => Message::text(
                swap.json(text)
                    .map_err(|error| error.report(&self.enclosure))?,
            ),
            SocketMessage::Binary(bytes) => Message::binary(bytes),
        };
        if message.len() > self.enclosure.limits.size(Limit::MessageSize) {
            return Err(self.enclosure.limits.reached(Limit::MessageSize).into());
        }
        self.buffers.count_outgoing(&message)?;
        let reason = match timeout(WRITE_TIME, self.stream.send(message)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => self.explain(&error),
            Err(_) => format!("{} stopped reading", self.destination),
        };
        self.closure.get_or_insert((None, reason.clone()));
        Err(Failure::new(ErrorKind::Unavailable, reason))
    }

    /// The next message, or `Closed` from then on. Cancelling it loses nothing. Pings are sent
    /// and answered only while it is polled.
    pub async fn receive(&mut self) -> SocketEvent {
        loop {
            if let Some((code, reason)) = self.closure.clone() {
                if code.is_some() {
                    let _ = timeout(CLOSE_TIME, self.hang_up()).await;
                }
                return SocketEvent::Closed { code, reason };
            }
            let secrets = self.secrets.clone();
            let heard = tokio::select! {
                biased;
                () = secrets.outdated() => return SocketEvent::Closed { code: None, reason: SECRET_CHANGED.into() },
                heard = self.step() => heard,
            };
            if let Some(message) = heard {
                return SocketEvent::Message(message);
            }
        }
    }

    async fn step(&mut self) -> Option<SocketMessage> {
        if self.pulse == Pulse::PingDue {
            self.deadline = Instant::now() + QUIET_TIME;
            // A ping that cannot be written shows as silence or as an error in reading.
            let _ = timeout_at(
                self.deadline,
                self.stream.send(Message::Ping(Default::default())),
            )
            .await;
            self.pulse = Pulse::Pinged;
        }
        let Ok(heard) = timeout_at(self.deadline, self.next_within_quota()).await else {
            match self.pulse {
                Pulse::Pinged => {
                    self.closure = Some((
                        None,
                        format!("{} stopped answering pings", self.destination),
                    ))
                }
                _ => self.pulse = Pulse::PingDue,
            }
            return None;
        };
        (self.pulse, self.deadline) = (Pulse::Heard, Instant::now() + QUIET_TIME);
        let secrets = &self.enclosure.secrets();
        let closure = match heard.unwrap_or(Err(Error::ConnectionClosed)) {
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
    /// still given.
    async fn next_within_quota(&mut self) -> Option<Result<Message, Error>> {
        poll_fn(|context| {
            let heard = self.stream.poll_next_unpin(context);
            let message = if let Poll::Ready(Some(Ok(message))) = &heard {
                Some(message)
            } else {
                None
            };
            let Err(reached) = self.buffers.count_incoming(message) else {
                return heard;
            };
            self.closure = Some((None, reached.to_string()));
            if heard.is_ready() {
                heard
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }

    fn explain(&self, error: &Error) -> String {
        match error {
            Error::Capacity(_) => self
                .enclosure
                .limits
                .reached(Limit::MessageSize)
                .to_string(),
            // Its own words may quote the frame.
            Error::Utf8(_) => format!("{} sent text that is not UTF-8", self.destination),
            _ => self
                .enclosure
                .secrets()
                .redact(&format!(
                    "The socket to {} broke: {error}",
                    self.destination
                ))
                .into(),
        }
    }

    /// Says goodbye and waits briefly for the peer's. A code that may not be sent becomes 1000.
    pub async fn close(mut self, code: u16, reason: &str) {
        let code = Some(CloseCode::from(code))
            .filter(|code| code.is_allowed())
            .unwrap_or(CloseCode::Normal);
        let frame = CloseFrame {
            code,
            reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into(),
        };
        let goodbye = async {
            if self.stream.close(Some(frame)).await.is_ok() {
                while self
                    .stream
                    .next()
                    .await
                    .is_some_and(|heard| heard.is_ok_and(|message| !message.is_close()))
                {
                }
            }
            self.hang_up().await;
        };
        let _ = timeout(CLOSE_TIME, goodbye).await;
    }

    /// Sends the answer to a close frame, if one is owed, and ends the connection in good order.
    async fn hang_up(&mut self) {
        let _ = self.stream.flush().await;
        let _ = self.stream.get_mut().shutdown().await;
    }
}
