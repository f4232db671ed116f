//! Follows a conversation, so as to judge each of the host's frames by the right revision and
//! request.

use std::collections::HashMap;

use serde_json::Value;

use super::schema;

const WITH_SESSIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
const STATELESS: &str = "2026-07-28";

#[derive(Clone, Default)]
pub struct Referee {
    /// What `initialize` settled. None for MCPL, whose messages MCP's schemas do not describe.
    session: Option<String>,
    /// By id.
    requests: HashMap<String, Request>,
    has_stateless_requests: bool,
    /// Only this client may be sent the notification of its channel, which MCP does not have.
    is_claude_code: bool,
    /// The revision and the method of each frame that was judged. That of a response is its
    /// request's.
    pub judged: Vec<(String, String)>,
}

#[derive(Clone)]
struct Request {
    method: String,
    is_stateless: bool,
    offers_mcpl: bool,
}

impl Referee {
    /// For one HTTP exchange, whose session is known by its headers.
    pub fn of_exchange(headers: &reqwest::header::HeaderMap) -> Self {
        let revision = headers
            .get("mcp-protocol-version")
            .filter(|_| headers.contains_key("mcp-session-id"));
        let known = revision.and_then(|revision| revision.to_str().ok());
        Self {
            session: known
                .filter(|revision| WITH_SESSIONS.contains(revision))
                .map(String::from),
            ..Self::default()
        }
    }

    /// Notes what the client sent, which need not be well formed.
    pub fn sent(&mut self, text: &str) {
        let message = vivarium_protocol::json::read(text).unwrap_or(Value::Null);
        for request in each(&message) {
            let (Some(id), Some(method)) = (request.get("id"), request["method"].as_str()) else {
                continue;
            };
            let params = &request["params"];
            let is_stateless = params["_meta"]
                .get("io.modelcontextprotocol/protocolVersion")
                .is_some();
            let offers_mcpl = params["capabilities"]["experimental"].get("mcpl").is_some();
            self.has_stateless_requests |= is_stateless;
            self.is_claude_code |= params["clientInfo"]["name"] == "claude-code";
            self.requests.insert(
                id.to_string(),
                Request {
                    method: method.into(),
                    is_stateless,
                    offers_mcpl,
                },
            );
        }
    }

    /// Panics at a frame that its revision does not allow.
    pub fn received(&mut self, message: &Value) {
        if let Err(fault) = self.judge(message) {
            panic!("{fault}\nin {:.2000}", message.to_string());
        }
    }

    pub fn judge(&mut self, message: &Value) -> Result<(), String> {
        each(message)
            .iter()
            .try_for_each(|frame| self.judge_one(frame))
    }

    fn judge_one(&mut self, frame: &Value) -> Result<(), String> {
        if self.is_claude_code && frame["method"] == super::CHANNEL {
            return Ok(());
        }
        let request = self
            .requests
            .get(&frame["id"].to_string())
            .filter(|_| frame.get("method").is_none());
        if let Some(request) = request.filter(|request| request.method == "initialize")
            && let Some(revision) = frame["result"]["protocolVersion"].as_str()
        {
            self.session = (!request.offers_mcpl).then(|| revision.into());
        }
        let is_stateless = match request {
            Some(request) => request.is_stateless,
            None => {
                frame["params"]["_meta"]
                    .get("io.modelcontextprotocol/subscriptionId")
                    .is_some()
                    || self.has_stateless_requests
                        && !self
                            .requests
                            .values()
                            .any(|sent| sent.method == "initialize")
                        && self.session.is_none()
            }
        };
        let Some(revision) = is_stateless
            .then_some(STATELESS)
            .or(self.session.as_deref())
        else {
            return Ok(());
        };
        let method = request.map(|request| request.method.as_str());
        schema::validate(revision, frame, method)
            .map_err(|fault| format!("MCP {revision}: {fault}"))?;
        self.judged.push((
            revision.into(),
            method
                .or(frame["method"].as_str())
                .unwrap_or_default()
                .into(),
        ));
        Ok(())
    }
}

/// The members of a batch, or the one message.
fn each(message: &Value) -> &[Value] {
    message
        .as_array()
        .map_or(std::slice::from_ref(message), Vec::as_slice)
}
