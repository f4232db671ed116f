//! Carries messages between a WebSocket that a guest speaks itself and the one that the host has
//! opened for it.

use std::{future::poll_fn, sync::Arc, task::Poll};

use futures_util::{SinkExt as _, StreamExt as _};
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        protocol::{CloseFrame, Role},
    },
};
use vivarium_policy::Permit;
use vivarium_quota::Account;

use super::{
    MAX_REASON_BYTES, NO_STATUS, Received, Socket, SocketMessage, WRITE_TIME, buffers::Buffers,
    config, lost,
};
use crate::{Error, Reporter, StrayWatch, stream::Stream};

pub(crate) struct Bridge {
    guest: WebSocketStream<Stream>,
    buffers: Buffers,
    /// Whether the guest has yet to take some of the last message, which holds back the next.
    is_behind: bool,
}

enum Step {
    Said(Option<tungstenite::Result<Message>>),
    CaughtUp,
    Heard(Received),
}

impl Bridge {
    /// Takes over the guest's stream, on which the handshake is over.
    pub async fn new(stream: Stream, max_message_bytes: usize, account: &Account) -> Self {
        let (buffers, stream) = Buffers::beneath(stream, account);
        let config = Some(config(max_message_bytes));
        Self {
            guest: WebSocketStream::from_raw_socket(stream, Role::Server, config).await,
            buffers,
            is_behind: false,
        }
    }

    /// Runs until either side closes.
    pub async fn run(
        &mut self,
        mut socket: Socket,
        permit: &Arc<Permit>,
        report: &Reporter,
    ) -> Result<(), Error> {
        loop {
            let is_behind = self.is_behind;
            let step = tokio::select! {
                step = self.follow_guest() => step?,
                received = socket.receive(), if !is_behind => Step::Heard(received),
            };
            match step {
                Step::CaughtUp => self.is_behind = false,
                Step::Said(Some(Ok(Message::Text(text)))) => {
                    StrayWatch::new(socket.secrets.get(), permit, &socket.destination, report)
                        .see(text.as_bytes());
                    let message = SocketMessage::Text(text.as_str().into());
                    socket.send(permit, message).await?;
                }
                Step::Said(Some(Ok(Message::Binary(bytes)))) => {
                    let message = SocketMessage::Binary(bytes.into());
                    socket.send(permit, message).await?;
                }
                Step::Said(Some(Ok(Message::Close(frame)))) => {
                    match frame {
                        Some(frame) => socket.close(frame.code.into(), &frame.reason).await,
                        None => socket.close(NO_STATUS, "").await,
                    }
                    let _ = timeout(WRITE_TIME, self.guest.flush()).await;
                    return Ok(());
                }
                Step::Said(Some(Ok(_))) => {}
                Step::Said(Some(Err(tungstenite::Error::Capacity(_)))) => {
                    return Err(socket.too_large.into());
                }
                Step::Said(Some(Err(_)) | None) => return Ok(()),
                Step::Heard(Received::Message(message)) => {
                    let message = match message {
                        SocketMessage::Text(text) => Message::text(text),
                        SocketMessage::Binary(bytes) => Message::binary(bytes),
                    };
                    self.buffers.count_outgoing(&message)?;
                    if self.guest.feed(message).await.is_err() {
                        return Ok(());
                    }
                    self.is_behind = true;
                }
                Step::Heard(Received::Closed { code: None, reason }) => return Err(lost(reason)),
                Step::Heard(Received::Closed {
                    code: Some(code),
                    reason,
                }) => {
                    drop(socket);
                    let _ = timeout(WRITE_TIME, self.close(code, &reason)).await;
                    return Ok(());
                }
            }
        }
    }

    /// Reads and writes at once, since a guest may write much before it reads.
    async fn follow_guest(&mut self) -> Result<Step, Error> {
        poll_fn(|context| {
            if self.is_behind && self.guest.poll_flush_unpin(context).is_ready() {
                return Poll::Ready(Ok(Step::CaughtUp));
            }
            let said = self.guest.poll_next_unpin(context);
            let message = match &said {
                Poll::Ready(Some(Ok(message))) => Some(message),
                _ => None,
            };
            if let Err(reached) = self.buffers.count_incoming(message) {
                return Poll::Ready(Err(reached.into()));
            }
            said.map(|said| Ok(Step::Said(said)))
        })
        .await
    }

    /// Passes on the server's close frame, and waits for the guest's own.
    async fn close(&mut self, code: u16, reason: &str) {
        // Redaction may have made the reason longer.
        let frame = (code != NO_STATUS).then(|| CloseFrame {
            code: code.into(),
            reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into(),
        });
        if self.guest.close(frame).await.is_ok() {
            while let Ok(Step::Said(Some(Ok(message)))) = self.follow_guest().await {
                if message.is_close() {
                    break;
                }
            }
        }
    }
}
