//! An MCPL agent on a WebSocket, which takes one descriptor and no thread.

use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tungstenite::client::{ClientRequestBuilder, client_with_config};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Error, Message, WebSocket};

use crate::load::REVISION;

const READ_BUFFER: usize = 8 * 1024;

pub struct Agent {
    socket: WebSocket<TcpStream>,
    last_id: u64,
    /// Events that it has yet to acknowledge.
    pushes: VecDeque<Value>,
}

impl Agent {
    /// Shakes hands, enables every feature set, and lists the tools.
    pub fn join(stream: TcpStream, url: &str, token: &str) -> Result<Self> {
        let request = ClientRequestBuilder::new(url.parse()?)
            .with_header("Authorization", format!("Bearer {token}"));
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
        let (socket, _) = client_with_config(request, stream, Some(config))
            .map_err(|error| anyhow!("{error}"))?;
        let mut agent = Self {
            socket,
            last_id: 0,
            pushes: VecDeque::new(),
        };

        let capabilities = json!({"experimental": {"mcpl": {"version": "0.5", "pushEvents": true, "featureSets": true}}});
        let client = json!({"name": "vivarium-bench", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": REVISION, "capabilities": capabilities, "clientInfo": client});
        let server = agent.request("initialize", params)?;
        agent.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        let sets = server["capabilities"]["experimental"]["mcpl"]["featureSets"].as_object();
        let enabled = Vec::from_iter(sets.into_iter().flat_map(|sets| sets.keys()));
        let grant = json!({"effectiveCapabilities": ["tools", "pushEvents"], "enabled": enabled});
        let receipt = agent.request("featureSets/update", grant)?;
        ensure!(receipt["accepted"] == true, "the grant got {receipt}");
        let tools = agent.request("tools/list", json!({}))?;
        ensure!(
            tools["tools"][0].is_object(),
            "the list of tools is {tools}"
        );
        Ok(agent)
    }

    /// Gives the text of its result.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<String> {
        text_of(self.request("tools/call", json!({"name": tool, "arguments": arguments}))?)
    }

    /// Makes a call for each number below `count`, and has `is_right` check each result's text.
    pub fn call_many(
        &mut self,
        (tool, count, in_flight): (&str, usize, usize),
        arguments: impl Fn(usize) -> Value,
        is_right: impl Fn(usize, &str) -> bool,
    ) -> Result<()> {
        let (mut numbers, mut unanswered) = (0..count, HashMap::new());
        loop {
            for number in numbers.by_ref().take(in_flight - unanswered.len()) {
                let id = self.ask(
                    "tools/call",
                    json!({"name": tool, "arguments": arguments(number)}),
                )?;
                unanswered.insert(id, number);
            }
            if unanswered.is_empty() {
                return Ok(());
            }
            let (id, result) = self.next_result()?;
            let (number, text) = (
                unanswered.remove(&id).context("an answer to no call")?,
                text_of(result)?,
            );
            ensure!(
                is_right(number, &text),
                "call {number} of {tool} got {text:.200}"
            );
        }
    }

    /// Acknowledges the next event, and gives its text.
    pub fn accept_event(&mut self) -> Result<String> {
        let mut push = self.pushes.pop_front().map_or_else(|| self.receive(), Ok)?;
        ensure!(push["method"] == "push/event", "{push} is no event");
        self.send(&json!({"jsonrpc": "2.0", "id": push["id"], "result": {"accepted": true}}))?;
        text_of(push["params"]["payload"].take())
    }

    /// Does nothing for a while but answer pings, each within a second. Fails if anything else
    /// comes.
    pub fn idle(agents: &mut [Self], period: Duration) -> Result<()> {
        let end = Instant::now() + period;
        agents
            .iter()
            .try_for_each(|agent| agent.socket.get_ref().set_nonblocking(true))?;
        while Instant::now() < end {
            for agent in &mut *agents {
                loop {
                    match agent.socket.read() {
                        Ok(Message::Ping(_)) => {}
                        Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => break,
                        other => bail!("an idle agent got {other:?}"),
                    }
                }
            }
            thread::sleep(
                end.saturating_duration_since(Instant::now())
                    .min(Duration::from_millis(500)),
            );
        }
        Ok(agents
            .iter()
            .try_for_each(|agent| agent.socket.get_ref().set_nonblocking(false))?)
    }

    fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let asked = self.ask(method, params)?;
        let (id, result) = self.next_result()?;
        ensure!(id == asked, "{method} got the answer to another request");
        Ok(result)
    }

    fn ask(&mut self, method: &str, params: Value) -> Result<u64> {
        self.last_id += 1;
        self.send(
            &json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        )?;
        Ok(self.last_id)
    }

    fn next_result(&mut self) -> Result<(u64, Value)> {
        loop {
            let mut message = self.receive()?;
            match message["id"].as_u64() {
                _ if message["method"] == "push/event" => self.pushes.push_back(message),
                Some(id) if message["result"].is_object() => {
                    return Ok((id, message["result"].take()));
                }
                _ => bail!("the host sent {message}"),
            }
        }
    }

    fn send(&mut self, message: &Value) -> Result<()> {
        Ok(self.socket.send(Message::text(message.to_string()))?)
    }

    fn receive(&mut self) -> Result<Value> {
        loop {
            if let Message::Text(text) = self.socket.read()? {
                return Ok(serde_json::from_str(&text)?);
            }
        }
    }
}

fn text_of(mut result: Value) -> Result<String> {
    ensure!(result["isError"] != true, "a call failed: {result}");
    Ok(serde_json::from_value(result["content"][0]["text"].take())?)
}
