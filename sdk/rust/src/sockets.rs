//! WebSockets that the host holds, each named after an [`on_socket`](crate::on_socket) handler.
//!
//! Everything here happens after the commit, in order. Open a socket in [`on_start`](crate::on_start), and again
//! on [`Activity::Closed`]; the host paces the dials.

use serde::{Serialize, de::DeserializeOwned};

pub use crate::host::sockets::Message;
use crate::{Error, Result, host::sockets};

/// What happened on a socket.
#[derive(Clone, Debug, PartialEq)]
pub enum Activity {
    Opened,
    Message(Message),
    /// There is no code if the dial failed or the connection broke.
    Closed {
        code: Option<u16>,
        reason: String,
    },
}

/// Dials `url`, first dropping any socket of this name.
pub fn open(name: &str, url: &str, headers: &[(&str, &str)]) -> Result<()> {
    let headers: Vec<_> = headers
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    Ok(sockets::open(name, url, &headers)?)
}

/// Sends text or bytes. The message is dropped if the socket is not open by then.
pub fn send(name: &str, message: impl Into<Message>) -> Result<()> {
    Ok(sockets::send(name, &message.into())?)
}

pub fn send_json(name: &str, message: &impl Serialize) -> Result<()> {
    send(name, serde_json::to_string(message)?)
}

/// [`Activity::Closed`] follows.
pub fn close(name: &str, code: u16, reason: &str) -> Result<()> {
    Ok(sockets::close(name, code, reason)?)
}

impl Message {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        match self {
            Self::Text(text) => serde_json::from_str(text),
            Self::Binary(bytes) => serde_json::from_slice(bytes),
        }
        .map_err(|error| Error::invalid(format!("the message is not the expected JSON: {error}")))
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes)
    }
}
