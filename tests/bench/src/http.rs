//! Streamable HTTP with one kept-alive connection for each call in flight, served in turn by one
//! thread.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tungstenite::http::Uri;

use crate::link::{Link, connect};
use crate::load::{REVISION, STATELESS_REVISION};

pub struct Connections {
    uri: Uri,
    /// The request line and every header but the length.
    head: String,
    in_session: bool,
    takes_refusals: bool,
    idle: Vec<BufReader<TcpStream>>,
    busy: VecDeque<BufReader<TcpStream>>,
    last_sent: Instant,
}

impl Connections {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let uri: Uri = url.parse()?;
        let head = format!(
            "POST {} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {REVISION}\r\n",
            uri.path(),
            uri.authority().context("the address has no host")?,
        );
        Ok(Self {
            uri,
            head,
            in_session: false,
            takes_refusals: false,
            idle: Vec::new(),
            busy: VecDeque::new(),
            last_sent: Instant::now(),
        })
    }

    /// For [`Dialect::Stateless`](crate::load::Dialect), whose headers repeat the body.
    pub fn stateless(self) -> Self {
        let version = |revision| format!("MCP-Protocol-Version: {revision}\r\n");
        let head = self
            .head
            .replace(&version(REVISION), &version(STATELESS_REVISION));
        Self {
            head: head + "Mcp-Method: tools/call\r\nMcp-Name: echo\r\n",
            ..self
        }
    }

    pub fn taking_refusals(self) -> Self {
        Self {
            takes_refusals: true,
            ..self
        }
    }

    /// Checks a response's head, and gives the length of its body.
    fn accept(&mut self, head: &[u8]) -> Result<usize> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(head)?;
        let is_expected = matches!(response.code, Some(200 | 202))
            || self.takes_refusals && response.code == Some(429);
        ensure!(
            is_expected,
            "the server answered {}",
            String::from_utf8_lossy(head)
        );
        let header = |name| {
            let header = response
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(header.value).ok()
        };
        if !self.in_session
            && let Some(session) = header("mcp-session-id")
        {
            self.head += &format!("Mcp-Session-Id: {session}\r\n");
            self.in_session = true;
        }
        Ok(header("content-length")
            .context("the response has no Content-Length")?
            .parse()?)
    }
}

impl Link for Connections {
    fn send(&mut self, request: &str) -> Result<()> {
        // The server closes connections that sat idle while other subjects had their turns.
        if std::mem::replace(&mut self.last_sent, Instant::now())
            .elapsed()
            .as_secs()
            > 0
        {
            self.idle.clear();
        }
        let mut connection = self
            .idle
            .pop()
            .map_or_else(|| connect(&self.uri).map(BufReader::new), Ok)?;
        let post = format!(
            "{}Content-Length: {}\r\n\r\n{request}",
            self.head,
            request.len()
        );
        connection.get_mut().write_all(post.as_bytes())?;
        self.busy.push_back(connection);
        Ok(())
    }

    fn receive(&mut self, message: &mut Vec<u8>) -> Result<()> {
        let mut connection = self.busy.pop_front().context("no request is in flight")?;
        message.clear();
        while !message.ends_with(b"\r\n\r\n") {
            ensure!(
                connection.read_until(b'\n', message)? > 0,
                "the server closed a connection"
            );
        }
        let length = self.accept(message)?;
        message.resize(length, 0);
        connection.read_exact(message)?;
        self.idle.push(connection);
        Ok(())
    }

    fn notify(&mut self, notification: &str) -> Result<()> {
        self.send(notification)?;
        self.receive(&mut Vec::new())
    }
}
