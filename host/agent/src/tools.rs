//! Listing and calling tools.

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::mpsc;
use vivarium_protocol::{json::Object, mcpl::Capability};

use crate::{
    Agent, Error, View,
    agent::read,
    inbox::Extras,
    reference::{Source, label},
    transport::MAX_MESSAGE_BYTES,
};

const MAX_PAGES: usize = 1000;
const MAX_QUEUED_PROGRESS: usize = 64;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Progress {
    pub progress: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
    /// We use the request's id.
    #[serde(rename = "progressToken")]
    pub(crate) token: u64,
}

#[derive(Debug)]
pub struct ToolResult {
    pub tool: String,
    pub is_error: bool,
    pub content: View,
    pub structured: Option<Value>,
    /// The checkpoint that the call made, with its parent and any data (MCPL §8.2).
    pub state: Option<Value>,
    /// The result as it came. It holds the addresses of references, so it is not for a model.
    pub raw: Box<RawValue>,
}

impl ToolResult {
    /// What a model's history keeps of the call.
    pub fn history_text(&self) -> String {
        self.content.text(&format!(
            "{} of {}",
            if self.is_error { "Error" } else { "Result" },
            label(&self.tool)
        ))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    next_cursor: Option<String>,
    #[serde(flatten)]
    members: Object,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    content: Option<Vec<Value>>,
    is_error: Option<bool>,
    structured_content: Option<Value>,
    state: Option<Value>,
}

impl Agent {
    /// Every tool, as the server describes it. There are none unless `tools` is granted.
    pub async fn list_tools(&self) -> Result<Vec<Value>, Error> {
        if self.may_use_tools() {
            self.list("tools/list", "tools").await
        } else {
            Ok(Vec::new())
        }
    }

    /// The entries under `member`, from every page of a list.
    pub async fn list(&self, method: &str, member: &str) -> Result<Vec<Value>, Error> {
        let (mut all, mut params, mut bytes) = (Vec::new(), json!({}), 0);
        for _ in 0..MAX_PAGES {
            let raw = self.request(method, &params).await?;
            bytes += raw.get().len();
            if bytes > MAX_MESSAGE_BYTES {
                break;
            }
            let mut page: Page = read(method, &raw)?;
            let Some(Value::Array(entries)) = page.members.remove(member) else {
                return Err(Error::Protocol(format!(
                    "its answer to {method} is malformed: it lists no `{member}`"
                )));
            };
            all.extend(entries);
            let Some(cursor) = page.next_cursor else {
                return Ok(all);
            };
            params = json!({"cursor": cursor});
        }
        Err(Error::Protocol(format!(
            "its list of {member} goes on past {MAX_PAGES} pages or {MAX_MESSAGE_BYTES} bytes"
        )))
    }

    /// A failure that the tool reports is a result, with `is_error` set.
    pub async fn call_tool(
        &self,
        name: &str,
        arguments: Object,
        mut on_progress: impl FnMut(Progress),
    ) -> Result<ToolResult, Error> {
        if !self.may_use_tools() {
            return Err(Error::NotGranted(Capability::Tools));
        }
        let id = self.peer.next_id();
        let params = json!({"name": name, "arguments": arguments, "_meta": {"progressToken": id}});
        let (sender, mut steps) = mpsc::channel(MAX_QUEUED_PROGRESS);
        let extras = Extras {
            progress: Some(sender),
            ..Extras::default()
        };
        let report = async {
            while let Some(step) = steps.recv().await {
                on_progress(step);
            }
        };
        let (raw, ()) = tokio::join!(
            self.peer
                .request(id, "tools/call", params, extras, self.timeout),
            report
        );
        let raw = raw?;
        let outcome: Outcome = read("tools/call", &raw)?;
        Ok(ToolResult {
            tool: name.into(),
            is_error: outcome.is_error.unwrap_or(false),
            content: self
                .references()
                .view(&outcome.content.unwrap_or_default(), Source::Tool(name)),
            structured: outcome.structured_content,
            state: outcome.state,
            raw,
        })
    }

    fn may_use_tools(&self) -> bool {
        self.peer
            .inbox
            .grant
            .lock()
            .capabilities()
            .has(Capability::Tools)
    }
}
