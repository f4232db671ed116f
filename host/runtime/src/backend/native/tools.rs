//! `tools/call`.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use vivarium_protocol::{
    Block, Edge, Revision, RpcError, ToolCall,
    json::{self, Object},
    jsonrpc::Params,
};
use vivarium_sandbox::{
    Failure,
    exports::{Tool, ToolResult},
};

use super::{NativeRequest, questions::Asked};
use crate::{
    audit::Verdict,
    backend::rounds::Round,
    deployment::calls::CallError,
    schema::{Mismatch, Schema},
    session::{
        request::{Answer, Outcome, raw},
        tasks::Task,
    },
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

pub(super) fn call(mut request: NativeRequest, params: Params<'_>) -> Result<Answer, RpcError> {
    let call: ToolCall = params.parse()?;
    let round = if call.has_answers {
        Round::read(&request, params)?
    } else {
        Round::first(&request, params)
    };
    let Some(name) = call.name else {
        let message = "Invalid params: `name` must be a string";
        return Err(RpcError::invalid_params(message));
    };
    let arguments = call.arguments.map(RawValue::get);
    let entry = Arc::new(Tool {
        name: name.into(),
        arguments: arguments.filter(|it| *it != "null").unwrap_or("{}").into(),
        extra: (!call.rest.is_empty()).then(|| json::to_string(&call.rest)),
    });
    if !request.is_stateless() || !request.has_tasks() {
        return Answer::soon(async move { run(&request, entry, round).await });
    }
    let task = Task::new(&request.context().scope);
    request.task = Some(task.clone());
    let deployment = request.binding.deployment.clone();
    let (owner, cancel) = (request.guard().subscriber().clone(), request.cancel.clone());
    let call = async move { run(&request, entry, round).await };
    Answer::soon(task.run(deployment, owner, cancel, call))
}

async fn run(request: &NativeRequest, entry: Arc<Tool>, round: Round) -> Outcome {
    let (catalog, name) = (request.release().await.catalog(), &entry.name);
    let Some(tool) = catalog.tools.get(name) else {
        request.refuse(name, Verdict::Invalid);
        return Err(request.binding.deployment.approval.unknown_tool(name));
    };
    let feature_set = tool.feature_set.as_ref();
    if let Err(denied) = request.guard().check_feature_set(feature_set) {
        request.refuse(name, Verdict::Denied);
        return Err(denied);
    }
    if let Err(refusal) = check_arguments(&request.edge, &tool.detail.input, &entry) {
        request.refuse(name, Verdict::Invalid);
        return refusal;
    }
    let output = tool.detail.output.as_ref();
    match request
        .converse(round, feature_set, entry, |it| check_output(output, it))
        .await
    {
        Ok(Asked::Done(result)) => write_result(&request.edge, *result),
        Ok(Asked::InputRequired(result)) => raw(result),
        Err(CallError::Failed(failure)) => tool_error(failure.message),
        Err(error) => Err(error.into()),
    }
}

/// The error is the outcome with which the request is refused.
fn check_arguments(edge: &Edge, schema: &Schema, entry: &Tool) -> Result<(), Outcome> {
    let invalid = |message: String| Err(Err(RpcError::invalid_params(message)));
    let arguments: Value = match serde_json::from_str(&entry.arguments) {
        Ok(arguments @ Value::Object(_)) => arguments,
        Ok(_) => return invalid("Invalid params: `arguments` must be an object".into()),
        Err(cause) => return invalid(format!("Invalid params: in `arguments`, {cause}")),
    };
    let name = &entry.name;
    match schema.check(&arguments) {
        Ok(()) => Ok(()),
        Err(Mismatch::Value(cause)) => {
            let message = format!("Invalid arguments for {name}: {cause}");
            // From this revision on the model gets to see the mistake, and so to correct it.
            if edge.revision >= Revision::V2025_11_25 {
                Err(tool_error(message))
            } else {
                invalid(message)
            }
        }
        Err(error) => Err(Err(RpcError::internal(format!(
            "In the tool {name}, {error}"
        )))),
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

fn write_result(edge: &Edge, result: ToolResult) -> Outcome {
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
    if let Some(structured) = &structured
        && content.is_empty()
    {
        content.push(Block::text(structured.get()));
    }
    for block in &mut content {
        edge.adapt(block);
    }
    extra.retain(|key, _| {
        !matches!(
            key.as_str(),
            "content" | "structuredContent" | "isError" | "resultType"
        )
    });
    if let Some(checkpoint) = checkpoint.filter(|_| edge.mcpl) {
        let state = json!({"checkpoint": checkpoint.id, "parent": checkpoint.parent});
        extra.entry("state").or_insert(state);
    }
    let is_carried = |value: &RawValue| edge.carries_structured(value.get().starts_with('{'));
    raw(CallResult {
        content,
        structured_content: structured.filter(|value| is_carried(value)),
        is_error: false,
        extra,
    })
}
