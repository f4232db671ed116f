//! HTTP that the host sends after the commit, at least once, and answers with a call to an
//! [`on_response`](crate::on_response) handler.

use std::time::Duration;

use serde::Serialize;

use crate::{
    Result, clock,
    export::handler,
    exports::describe::HandlerKind,
    host::requests,
    http::{Request, Response},
};

/// How a request ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer {
    pub name: String,
    /// An error if no whole response came. A 404 or a 500 is a response.
    pub response: Result<Response>,
}

/// Queues a request for the plugin's only response handler, and returns its name. [`Outgoing`] has more choices.
pub fn send(request: Request, payload: &(impl Serialize + ?Sized)) -> Result<String> {
    Outgoing::new(request).send(payload)
}

pub fn cancel(name: &str) -> Result<()> {
    Ok(requests::cancel(name)?)
}

#[must_use = "nothing happens without `send`"]
pub struct Outgoing {
    http: Request,
    name: Option<String>,
    handler: Option<String>,
    timeout_ms: Option<u32>,
}

impl Outgoing {
    pub fn new(request: Request) -> Self {
        Self {
            http: request,
            name: None,
            handler: None,
            timeout_ms: None,
        }
    }

    /// Replaces the waiting or running request of this name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Needed when the plugin has several response handlers.
    pub fn handler(self, name: impl Into<String>) -> Self {
        Self {
            handler: Some(name.into()),
            ..self
        }
    }

    /// How long to wait for the whole response; 30 seconds by default and 10 minutes at most.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout_ms: Some(clock::millis(timeout).try_into().unwrap_or(u32::MAX)),
            ..self
        }
    }

    /// Queues the request and returns its name. The handler gets `payload` back.
    pub fn send(self, payload: &(impl Serialize + ?Sized)) -> Result<String> {
        Ok(requests::send(&requests::Request {
            name: self.name,
            handler: handler::choose(&HandlerKind::Response, self.handler.as_deref())?.into(),
            http: self.http,
            timeout_ms: self.timeout_ms,
            payload: serde_json::to_string(payload)?,
        })?)
    }
}
