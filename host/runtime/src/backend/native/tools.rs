//! `tools/call`.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use vivarium_protocol::{
    Block, Revision, RpcError, ToolCall,
    json::{self, Object},
    jsonrpc::Params,
    mcpl::Capability,
};
use vivarium_sandbox::{
    Failure,
    exports::{Tool, ToolResult},
};

use super::{
    ask::{Asked, Inquiry},
    request::{Answer, Outcome, Request, raw},
    tasks::Task,
};
use crate::{
    dispatch::{self, CallError},
    schema::{Mismatch, Schema},
    witness::{Audited as _, Verdict},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct CallResult {
    content: Vec<Block>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
    #[serde(flatten)]
    extra: Object,
}

fn tool_error(message: String) -> Outcome {
    raw(CallResult {
        content: vec![Block::text(message)],
        is_error: true,
        ..CallResult::default()
    })
}

impl Request {
    pub fn call_tool(mut self, params: Params<'_>) -> Result<Answer, RpcError> {
        let ToolCall {
            name,
            arguments,
            has_answers,
            rest,
        } = params.parse()?;
        let inquiry = match has_answers {
            true => Inquiry::new(&self, "tools/call", params)?,
            false => Inquiry::first(&self, "tools/call", params),
        };
        let name = name.and_then(json::text);
        let name = name
            .ok_or_else(|| RpcError::invalid_params("Invalid params: `name` must be a string"))?;
        let arguments = arguments
            .map(RawValue::get)
            .filter(|text| *text != "null")
            .unwrap_or("{}");
        let extra = (!rest.is_empty()).then(|| json::to_string(&rest));
        let entry = Arc::new(Tool {
            name: name.into(),
            arguments: arguments.into(),
            extra,
        });

        if !self.edge.revision.is_stateless() || !self.has_tasks() {
            return Answer::soon(async move { self.run_tool(entry, inquiry).await });
        }
        let task = Arc::new(Task::new(&self.session.deployment));
        self.task = Some(task.clone());
        let request = Arc::new(self);
        Answer::soon(
            request
                .clone()
                .or_task(task, async move { request.run_tool(entry, inquiry).await }),
        )
    }

    async fn run_tool(&self, entry: Arc<Tool>, inquiry: Inquiry) -> Outcome {
        let (catalog, name) = (
            self.session.deployment.refresh_offering().await.catalog(),
            &entry.name,
        );
        let mut witness = self.witness(Tool::ACTION, name, Verdict::Invalid);
        let tool = catalog
            .tools
            .get(name)
            .ok_or_else(|| self.session.deployment.unknown_tool(name))?;
        dispatch::admit(
            &self.session.authority.permit(),
            Some(Capability::Tools),
            tool.feature_set.as_ref(),
        )
        .inspect_err(|_| witness.verdict = Verdict::Denied)?;
        let arguments: Value = serde_json::from_str(&entry.arguments).map_err(|cause| {
            RpcError::invalid_params(format!("Invalid params: in `arguments`, {cause}"))
        })?;
        if !arguments.is_object() {
            return Err(RpcError::invalid_params(
                "Invalid params: `arguments` must be an object",
            ));
        }
        match tool.detail.input.check(&arguments) {
            Ok(()) => drop(arguments),
            Err(Mismatch::Value(cause)) => {
                let message = format!("Invalid arguments for {name}: {cause}");
                // From this revision on the model gets to see the mistake, and so to correct it.
                let is_shown = self.edge.revision >= Revision::V2025_11_25;
                return if is_shown {
                    tool_error(message)
                } else {
                    Err(RpcError::invalid_params(message))
                };
            }
            Err(error) => return Err(RpcError::internal(format!("In the tool {name}, {error}"))),
        }
        witness.dismiss();
        let (feature_set, output) = (tool.feature_set.as_ref(), tool.detail.output.as_ref());
        match self
            .converse(inquiry, Some(Capability::Tools), feature_set, entry, |it| {
                check_output(output, it)
            })
            .await
        {
            Ok(Asked::Done(result)) => self.tool_result(*result),
            Ok(Asked::InputRequired(result)) => raw(result),
            Err(CallError::Failed(failure)) => tool_error(failure.message),
            Err(error) => Err(error.into()),
        }
    }

    fn tool_result(&self, result: ToolResult) -> Outcome {
        let ToolResult {
            mut content,
            structured,
            verbatim,
            mut extra,
            checkpoint,
        } = result;
        let structured = structured
            .map(|value| verbatim.map_or_else(|| raw(value), Ok))
            .transpose()?;
        // Clients that do not read structured results need the same as text.
        content.extend(
            structured
                .as_ref()
                .filter(|_| content.is_empty())
                .map(|value| Block::text(value.get())),
        );
        content.iter_mut().for_each(|block| self.edge.adapt(block));
        extra.retain(|key, _| {
            !matches!(
                key.as_str(),
                "content" | "structuredContent" | "isError" | "resultType"
            )
        });
        if let Some(checkpoint) = checkpoint.filter(|_| self.edge.mcpl) {
            extra
                .entry("state")
                .or_insert(json!({"checkpoint": checkpoint.id, "parent": checkpoint.parent}));
        }
        raw(CallResult {
            content,
            structured_content: structured
                .filter(|value| self.edge.carries_structured(value.get().starts_with('{'))),
            is_error: false,
            extra,
        })
    }
}

fn check_output(schema: Option<&Schema>, result: &ToolResult) -> Result<(), Failure> {
    let Some(schema) = schema else { return Ok(()) };
    let structured = result.structured.as_ref().ok_or_else(|| {
        Failure::invalid("The tool has an output schema, but gave no structured result")
    })?;
    schema.check(structured).map_err(|cause| {
        Failure::invalid(format!(
            "The tool's result breaks its own output schema: {cause}"
        ))
    })
}
