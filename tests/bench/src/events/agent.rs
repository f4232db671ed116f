//! An MCPL agent that calls `announce`, acknowledges each event, and checks that all come once and
//! in order.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::link::Link;
use crate::load::Echo;

/// A result, or a `push/event` request.
#[derive(Deserialize)]
struct Message<'a> {
    id: u64,
    #[serde(borrow)]
    result: Option<Echo<'a>>,
    method: Option<&'a str>,
    params: Option<Push<'a>>,
}

#[derive(Deserialize)]
struct Push<'a> {
    #[serde(borrow)]
    payload: Echo<'a>,
}

pub struct Agent {
    link: Box<dyn Link>,
    last_call: u64,
    /// The last call before it joined, whose event may come again.
    earlier: u64,
    unanswered: VecDeque<u64>,
    /// Each call whose event is due, with the first call that was unanswered when it was sent. All
    /// before that one had committed, so their events must come first.
    unheard: VecDeque<(u64, u64)>,
    message: Vec<u8>,
}

impl Agent {
    pub fn join(mut link: Box<dyn Link>, last_call: u64) -> Result<Self> {
        let capabilities = json!({"experimental": {"mcpl": {"version": "0.5", "pushEvents": true, "featureSets": true}}});
        let client = json!({"name": "vivarium-bench", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": "2024-11-05", "capabilities": capabilities, "clientInfo": client});
        ask(&mut *link, "initialize", params)?;
        link.notify(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#)?;
        let grant = json!({"effectiveCapabilities": ["tools", "pushEvents"], "enabled": ["news"]});
        let receipt = ask(&mut *link, "featureSets/update", grant)?;
        ensure!(receipt["accepted"] == true, "the grant got {receipt}");
        let (unanswered, unheard) = Default::default();
        Ok(Self {
            link,
            last_call,
            earlier: last_call,
            unanswered,
            unheard,
            message: Vec::new(),
        })
    }

    pub fn last_call(&self) -> u64 {
        self.last_call
    }

    /// Gives the number of events, and the time until the acknowledgements of all were durable.
    pub fn announce(&mut self, in_flight: usize, period: Duration) -> Result<(u64, Duration)> {
        let (start, before) = (Instant::now(), self.last_call);
        (0..in_flight).try_for_each(|_| self.call())?;
        while !self.unanswered.is_empty() || !self.unheard.is_empty() {
            self.receive()?;
            if self.unanswered.len() < in_flight && start.elapsed() < period {
                self.call()?;
            }
        }
        // Nothing answers an acknowledgement, but it is durable once a later commit is.
        let events = self.last_call - before;
        self.call()?;
        while !self.unanswered.is_empty() || !self.unheard.is_empty() {
            self.receive()?;
        }
        Ok((events, start.elapsed()))
    }

    fn call(&mut self) -> Result<()> {
        self.last_call += 1;
        let id = self.last_call;
        self.unanswered.push_back(id);
        self.unheard.push_back((id, self.unanswered[0]));
        self.link.send(&format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"announce","arguments":{{"text":"call {id}"}}}}}}"#
        ))
    }

    fn receive(&mut self) -> Result<()> {
        self.link.receive(&mut self.message)?;
        let pushed = self.check().with_context(|| {
            format!("wrong message: {}", String::from_utf8_lossy(&self.message))
        })?;
        pushed.map_or(Ok(()), |id| {
            self.link.send(&format!(
                r#"{{"jsonrpc":"2.0","id":{id},"result":{{"accepted":true}}}}"#
            ))
        })
    }

    /// None if the message is wrong. Otherwise its id, if it is an event.
    fn check(&mut self) -> Option<Option<u64>> {
        let Message {
            id,
            result,
            method,
            params,
        } = serde_json::from_str(str::from_utf8(&self.message).ok()?).ok()?;
        if let Some(result) = result {
            self.unanswered
                .remove(self.unanswered.iter().position(|call| *call == id)?);
            return (result.call()? == id).then_some(None);
        }
        let call = params
            .filter(|_| method == Some("push/event"))?
            .payload
            .call()?;
        if call != self.earlier {
            let (oldest, _) = *self.unheard.front()?;
            let (_, first_concurrent) = self
                .unheard
                .remove(self.unheard.iter().position(|(due, _)| *due == call)?)?;
            (oldest >= first_concurrent).then_some(())?;
        }
        Some(Some(id))
    }
}

fn ask(link: &mut dyn Link, method: &str, params: Value) -> Result<Value> {
    link.send(
        &json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}).to_string(),
    )?;
    let mut message = Vec::new();
    link.receive(&mut message)?;
    let mut reply: Value = serde_json::from_slice(&message)?;
    ensure!(
        reply["id"] == method && reply["result"].is_object(),
        "{method} got {reply}"
    );
    Ok(reply["result"].take())
}
