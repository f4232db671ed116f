//! Calls `echo`, and checks every reply.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::link::Link;

pub const REVISION: &str = "2025-11-25";
pub const STATELESS_REVISION: &str = "2026-07-28";

/// How calls of `echo` are made.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// [`REVISION`], after `initialize`.
    Handshake,
    /// [`STATELESS_REVISION`], where each request says what `initialize` used to.
    Stateless,
    /// No protocol: the request itself must come back.
    Mirror,
}

#[derive(Deserialize)]
struct Reply<'a> {
    id: u64,
    #[serde(borrow)]
    result: Echo<'a>,
}

#[derive(Deserialize)]
pub struct Echo<'a> {
    #[serde(borrow)]
    content: [Text<'a>; 1],
    #[serde(default, rename = "isError")]
    is_error: bool,
}

#[derive(Deserialize)]
struct Text<'a> {
    text: &'a str,
}

impl Echo<'_> {
    /// The number of the call whose text this is.
    pub fn call(&self) -> Option<u64> {
        self.content[0]
            .text
            .strip_prefix("call ")
            .filter(|_| !self.is_error)?
            .parse()
            .ok()
    }
}

pub struct Client {
    link: Box<dyn Link>,
    dialect: Dialect,
    /// What follows the text in a call of `echo`.
    ending: String,
    last_id: u64,
    /// Oldest first, which is the order of nearly all replies.
    unanswered: VecDeque<u64>,
    request: String,
    message: Vec<u8>,
}

impl Client {
    pub fn initialize(link: Box<dyn Link>) -> Result<Self> {
        Self::open(link, Dialect::Handshake)
    }

    pub fn open(mut link: Box<dyn Link>, dialect: Dialect) -> Result<Self> {
        let client = json!({"name": "vivarium-bench", "version": env!("CARGO_PKG_VERSION")});
        let (mut message, mut meta) = (Vec::new(), String::new());
        match dialect {
            Dialect::Handshake => {
                let params =
                    json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client});
                link.send(
                    &json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
                        .to_string(),
                )?;
                link.receive(&mut message)?;
                let reply: Value = serde_json::from_slice(&message)?;
                ensure!(
                    reply["result"]["protocolVersion"] == REVISION,
                    "initialize got {reply}"
                );
                link.notify(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#)?;
            }
            Dialect::Stateless => {
                let members = json!({
                    "io.modelcontextprotocol/protocolVersion": STATELESS_REVISION,
                    "io.modelcontextprotocol/clientCapabilities": {},
                    "io.modelcontextprotocol/clientInfo": client,
                });
                meta = format!(r#","_meta":{members}"#);
            }
            Dialect::Mirror => {}
        }
        let ending = ["\"}", &meta, "}}"].concat();
        Ok(Self {
            link,
            dialect,
            ending,
            last_id: 0,
            unanswered: VecDeque::new(),
            request: String::new(),
            message,
        })
    }

    /// Calls any tool, and gives its result.
    pub fn call_tool(&mut self, name: &str, arguments: Value) -> Result<Value> {
        self.request("tools/call", json!({"name": name, "arguments": arguments}))
    }

    pub fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.link.send(&request.to_string())?;
        loop {
            self.link.receive(&mut self.message)?;
            let mut reply: Value = serde_json::from_slice(&self.message)?;
            if reply["id"] == self.last_id {
                ensure!(reply["result"].is_object(), "{method} got {reply}");
                return Ok(reply["result"].take());
            }
        }
    }

    /// Gives the latency of each call.
    pub fn one_at_a_time(&mut self, period: Duration) -> Result<Vec<Duration>> {
        let start = Instant::now();
        let mut latencies = Vec::new();
        while start.elapsed() < period {
            let sent = Instant::now();
            self.call()?;
            self.check_reply()?;
            latencies.push(sent.elapsed());
        }
        Ok(latencies)
    }

    /// Gives the number of calls, and the time until the last was answered.
    pub fn keep_in_flight(
        &mut self,
        in_flight: usize,
        period: Duration,
    ) -> Result<(u64, Duration)> {
        let (start, id_before) = (Instant::now(), self.last_id);
        for _ in 0..in_flight {
            self.call()?;
        }
        while !self.unanswered.is_empty() {
            self.check_reply()?;
            if start.elapsed() < period {
                self.call()?;
            }
        }
        Ok((self.last_id - id_before, start.elapsed()))
    }

    /// Answers each reply, whatever it says, with another call.
    pub fn flood(
        &mut self,
        tool: &str,
        in_flight: usize,
        period: Duration,
        answered: &AtomicU64,
    ) -> Result<()> {
        let (start, arguments) = (
            Instant::now(),
            if tool == "echo" {
                r#"{"text":"flood"}"#
            } else {
                "{}"
            },
        );
        let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
        for id in (1..).take_while(|_| start.elapsed() < period) {
            self.link.send(&format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#
            ))?;
            if id >= in_flight {
                self.link.receive(&mut self.message)?;
                answered.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        self.last_id += 1;
        self.unanswered.push_back(self.last_id);
        self.write_request(self.last_id)?;
        self.link.send(&self.request)
    }

    fn write_request(&mut self, id: u64) -> Result<()> {
        self.request.clear();
        Ok(write!(
            self.request,
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"echo","arguments":{{"text":"call {id}{}"#,
            self.ending
        )?)
    }

    fn check_reply(&mut self) -> Result<()> {
        self.link.receive(&mut self.message)?;
        let id = if self.dialect == Dialect::Mirror {
            self.mirrored()
        } else {
            self.echoed()
        };
        let place = self
            .unanswered
            .iter()
            .position(|&unanswered| Some(unanswered) == id);
        let place = place
            .with_context(|| format!("wrong reply: {}", String::from_utf8_lossy(&self.message)))?;
        self.unanswered.remove(place);
        Ok(())
    }

    /// The id of the call that the message rightly answers.
    fn echoed(&self) -> Option<u64> {
        let Reply { id, result } =
            serde_json::from_str(str::from_utf8(&self.message).ok()?).ok()?;
        (result.call()? == id).then_some(id)
    }

    /// The id of the oldest request, if the message is that request.
    fn mirrored(&mut self) -> Option<u64> {
        let id = *self.unanswered.front()?;
        self.write_request(id).ok()?;
        (self.message == self.request.as_bytes()).then_some(id)
    }
}
