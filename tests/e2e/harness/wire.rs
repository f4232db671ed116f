//! The two transports that carry messages both ways.

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{ChildStdin, ChildStdout};
use tokio_tungstenite::tungstenite::client::ClientRequestBuilder;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

pub enum Wire {
    Socket(Box<WebSocketStream<MaybeTlsStream<TcpStream>>>),
    Pipes {
        stdin: Option<ChildStdin>,
        stdout: Box<Lines<BufReader<ChildStdout>>>,
    },
}

impl Wire {
    /// The error is the status of a refused upgrade.
    pub async fn dial(url: &str, headers: &[(&str, &str)]) -> Result<Self, u16> {
        // The real agent offers this extension, so a host has to decline it gracefully.
        let mut request = ClientRequestBuilder::new(url.parse().unwrap()).with_header(
            "Sec-WebSocket-Extensions",
            "permessage-deflate; client_max_window_bits",
        );
        for (name, value) in headers {
            request = request.with_header(*name, *value);
        }
        match connect_async_with_config(request, None, true).await {
            Ok((socket, _)) => Ok(Self::Socket(Box::new(socket))),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("cannot dial {url}: {error}"),
        }
    }

    pub fn pipes(stdin: ChildStdin, stdout: ChildStdout) -> Self {
        Self::Pipes {
            stdin: Some(stdin),
            stdout: Box::new(BufReader::new(stdout).lines()),
        }
    }

    pub async fn send(&mut self, text: &str) {
        match self {
            Self::Socket(socket) => socket.send(Message::text(text)).await.unwrap(),
            Self::Pipes { stdin, .. } => stdin
                .as_mut()
                .unwrap()
                .write_all(format!("{text}\n").as_bytes())
                .await
                .unwrap(),
        }
    }

    /// The next message, or `None` at the end. Safe to cancel.
    pub async fn receive(&mut self) -> Option<String> {
        let text = match self {
            Self::Pipes { stdout, .. } => stdout.next_line().await.unwrap()?,
            Self::Socket(socket) => loop {
                match socket.next().await?.ok()? {
                    Message::Text(text) => break text.to_string(),
                    Message::Binary(_) => panic!("the host sent a binary message (MCPL §4.2)"),
                    _ => {}
                }
            },
        };
        assert!(
            !text.trim_end().contains('\n'),
            "a message must be one line (MCPL §4.2): {text}"
        );
        Some(text)
    }

    /// Ends our half. A WebSocket closes with no status, as the real agent's does.
    pub async fn close(&mut self) {
        match self {
            Self::Socket(socket) => WebSocketStream::close(socket, None).await.unwrap(),
            Self::Pipes { stdin, .. } => *stdin = None,
        }
    }
}
