//! Hooks, inference and the model.

use vivarium_sdk::{
    Disposition, Error, Result, before_inference, call,
    hooks::{Injection, LifecycleEvent, Turn},
    inference::{self, Answer, Chunk, Request},
    on_inference, on_inference_chunk, on_lifecycle,
    serde_json::json,
    tool,
};

use crate::{attachment, record, stall};

/// Injects at every position. The conversation's id, which it always sees, chooses what else it does.
#[before_inference]
fn inject(turn: Turn) -> Result<Vec<Injection>> {
    let model = turn.model.map(|model| model.id);
    record(
        json!({"hook": turn.inference_id, "userMessage": turn.user_message, "model": model, "extra": turn.extra}),
    )?;
    match turn.conversation_id.as_deref().unwrap_or_default() {
        "stall" => stall(),
        "stall-with-system"
            if call::feature_sets()
                .iter()
                .any(|name| name == "live.system") =>
        {
            stall()
        }
        "fail" => return Err(Error::other("the hook was told to fail")),
        "infer" => try_inference()?,
        "attach" => {
            return Ok(vec![Injection::before_user(attachment(
                "attached",
                Disposition::Never,
            )?)]);
        }
        _ => {}
    }
    let heard = format!(
        "heard: {}",
        turn.user_message.as_deref().unwrap_or("nothing")
    );
    Ok(vec![
        Injection::system("system"),
        Injection::before_user(heard)
            .namespace("echo")
            .metadata(&json!({"turn": turn.turn_index}))?,
        Injection::after_user("after"),
    ])
}

#[on_lifecycle(feature = "live.lifecycle")]
fn follow(event: LifecycleEvent) -> Result<()> {
    record(json!({
        "lifecycle": event.inference_id,
        "phase": format!("{:?}", event.phase).trim_start_matches("Phase::"),
        "model": event.model.map(|model| model.id),
        "outputTokens": event.usage.and_then(|usage| usage.output_tokens),
        "extra": event.extra,
    }))?;
    if event.conversation_id.as_deref() == Some("infer") {
        try_inference()
    } else {
        Ok(())
    }
}

fn try_inference() -> Result<()> {
    record(
        json!({"inference": Request::new("from a hook").send("hook").map_err(|error| error.to_string())}),
    )
}

/// Ask for inference. The answer goes to the journal.
#[tool]
fn infer(prompt: String, #[default(false)] stream: bool) -> Result<String> {
    let request = Request::new(&prompt)
        .conversation("talk")
        .max_tokens(50)
        .preferences(&json!({"model": "small"}))?;
    if stream {
        request.stream_to("chunk")
    } else {
        request
    }
    .send(&prompt)
}

#[on_inference(feature = "live.inference")]
fn answered(answer: Answer, prompt: String) -> Result<()> {
    record(match answer.completion {
        Ok(done) => {
            json!({"answer": done.text, "to": prompt, "model": done.model, "finishReason": done.finish_reason})
        }
        Err(error) => json!({"unanswered": error.to_string(), "to": prompt}),
    })
}

#[on_inference_chunk(feature = "live.inference")]
fn chunk(chunk: Chunk) -> Result<()> {
    record(json!({"chunk": chunk.delta}))
}

/// The id of the agent's model.
#[tool]
fn model() -> Result<String> {
    Ok(inference::model()?.id)
}
