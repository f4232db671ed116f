use std::time::Duration;

use serde::{Deserialize, Serialize};
use vivarium_egress::{SocketMessage, check_close_frame, header_map};
use vivarium_policy::HandlerKind;
use vivarium_store::{Due, JobKind, NewJob};

use crate::{Failure, bindings::sockets, guest::Guest};

/// A stored command for whichever host holds the socket. Its secrets are still placeholders.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SocketCommand {
    Open {
        url: String,
        headers: Vec<(String, Vec<u8>)>,
    },
    Send(SocketMessage),
    Close {
        code: u16,
        reason: String,
    },
}

impl From<SocketMessage> for sockets::Message {
    fn from(message: SocketMessage) -> Self {
        match message {
            SocketMessage::Text(text) => Self::Text(text),
            SocketMessage::Binary(bytes) => Self::Binary(bytes),
        }
    }
}

impl Guest {
    fn queue_command(&mut self, socket: &str, command: SocketCommand) -> Result<(), Failure> {
        let handler = self.handler(HandlerKind::Socket, socket)?;
        let job = self.job(
            JobKind::Socket,
            None,
            &handler,
            &command,
            Due::In(Duration::ZERO),
        );
        // Each socket has a queue to itself, so that a slow one holds up no other.
        Ok(self.call().transaction.put_job(NewJob {
            feature_set: socket.into(),
            ..job
        })?)
    }
}

impl sockets::Host for Guest {
    fn open(
        &mut self,
        name: String,
        url: String,
        headers: Vec<(String, Vec<u8>)>,
    ) -> Result<(), Failure> {
        self.check_url(&url)?;
        header_map(&headers).map_err(Failure::invalid)?;
        self.queue_command(&name, SocketCommand::Open { url, headers })
    }

    fn send(&mut self, name: String, message: sockets::Message) -> Result<(), Failure> {
        let message = match message {
            sockets::Message::Text(text) => SocketMessage::Text(text),
            sockets::Message::Binary(bytes) => SocketMessage::Binary(bytes),
        };
        self.queue_command(&name, SocketCommand::Send(message))
    }

    fn close(&mut self, name: String, code: u16, reason: String) -> Result<(), Failure> {
        check_close_frame(code, &reason).map_err(Failure::invalid)?;
        self.queue_command(&name, SocketCommand::Close { code, reason })
    }
}
