//! Messages over stdio and WebSocket, at a small fraction of a system call each.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdin, ChildStdout};

use anyhow::{Context, Result, anyhow, ensure};
use tungstenite::client::{ClientRequestBuilder, client_with_config};
use tungstenite::http::Uri;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, WebSocket};

const READ_BUFFER: usize = 16 * 1024;
/// Half of the calls in flight, so that the server works on one half while the other's replies are
/// checked.
const LARGEST_BATCH: usize = 32;

pub trait Link: Send {
    /// The request is on its way by the time that `receive` waits.
    fn send(&mut self, request: &str) -> Result<()>;

    /// Replaces the contents of `message` with the next one.
    fn receive(&mut self, message: &mut Vec<u8>) -> Result<()>;

    fn notify(&mut self, notification: &str) -> Result<()> {
        self.send(notification)
    }
}

/// Holds writes back until the next read. Under a buffered reader, that is one write for each batch
/// of replies. A flush marks the end of a message.
struct Batched<R, W> {
    reader: R,
    writer: W,
    pending: Vec<u8>,
    messages: usize,
}

impl<R, W: Write> Batched<R, W> {
    fn new(reader: R, writer: W) -> Self {
        Self {
            reader,
            writer,
            pending: Vec::new(),
            messages: 0,
        }
    }

    fn send_pending(&mut self) -> io::Result<()> {
        self.writer.write_all(&self.pending)?;
        self.pending.clear();
        self.messages = 0;
        Ok(())
    }
}

impl<R: Read, W: Write> Read for Batched<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.send_pending()?;
        self.reader.read(buffer)
    }
}

impl<R, W: Write> Write for Batched<R, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.messages += 1;
        if self.messages < LARGEST_BATCH {
            Ok(())
        } else {
            self.send_pending()
        }
    }
}

pub struct Pipes(BufReader<Batched<ChildStdout, ChildStdin>>);

impl Pipes {
    pub fn new(stdin: ChildStdin, stdout: ChildStdout) -> Self {
        Self(BufReader::with_capacity(
            READ_BUFFER,
            Batched::new(stdout, stdin),
        ))
    }
}

impl Link for Pipes {
    fn send(&mut self, request: &str) -> Result<()> {
        writeln!(self.0.get_mut(), "{request}")?;
        Ok(self.0.get_mut().flush()?)
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> Result<()> {
        message.clear();
        ensure!(
            self.0.read_until(b'\n', message)? > 0,
            "the server closed its stdout"
        );
        Ok(())
    }
}

pub struct Socket(WebSocket<Batched<TcpStream, TcpStream>>);

impl Socket {
    pub fn dial(url: &str, token: &str) -> Result<Self> {
        let uri: Uri = url.parse()?;
        let stream = connect(&uri)?;
        let stream = Batched::new(stream.try_clone()?, stream);
        let request =
            ClientRequestBuilder::new(uri).with_header("Authorization", format!("Bearer {token}"));
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
        let (socket, _) = client_with_config(request, stream, Some(config))
            .map_err(|error| anyhow!("{error}"))?;
        Ok(Self(socket))
    }
}

impl Link for Socket {
    fn send(&mut self, request: &str) -> Result<()> {
        Ok(self.0.send(Message::text(request))?)
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> Result<()> {
        loop {
            if let Message::Text(text) = self.0.read()? {
                text.as_bytes().clone_into(message);
                return Ok(());
            }
        }
    }
}

pub fn connect(uri: &Uri) -> Result<TcpStream> {
    let stream = TcpStream::connect(uri.authority().context("the address has no host")?.as_str())?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
