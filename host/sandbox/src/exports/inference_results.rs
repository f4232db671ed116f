use vivarium_policy::Name;
use vivarium_protocol::json::Object;
use wasmtime::Store;

use super::{Entered, Entry, Exports};
use crate::{Failure, bindings::inference_results::Completion, guest::Guest, members::Members};

pub struct InferenceResult {
    pub handler: Name,
    pub id: String,
    pub payload: String,
    pub part: InferencePart,
}

#[derive(Clone)]
pub enum InferencePart {
    Chunk(String),
    /// The result of `inference/request`.
    Done(Result<Object, Failure>),
}

impl Entry for InferenceResult {
    type Output = ();

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<()> {
        let results = exports.inference_results()?;
        let Self {
            handler,
            id,
            payload,
            part,
        } = self;
        match part {
            InferencePart::Chunk(delta) => {
                results.call_chunk(store, handler, id, payload, delta).await
            }
            InferencePart::Done(outcome) => {
                let completion = outcome.as_ref().map(completion);
                results
                    .call_done(
                        store,
                        handler,
                        id,
                        payload,
                        completion.as_ref().map_err(|failure| *failure),
                    )
                    .await
            }
        }
    }
}

fn completion(result: &Object) -> Completion {
    use crate::bindings::types::Content;
    let mut rest = Members::of(result);
    let content = rest.content();
    let is_all_text = content
        .iter()
        .all(|block| matches!(block, Content::Text(_)));
    let mut text = String::new();
    for block in content {
        if let Content::Text(block) = block {
            text += &block.text;
        }
    }
    // The record has room only for text, so content with other blocks also stays whole in `extra`.
    let mut result = if is_all_text {
        rest
    } else {
        Members::of(result)
    };
    Completion {
        text,
        model: result.take("model"),
        finish_reason: result.take("finishReason"),
        usage: result.usage(),
        extra: result.extra(),
    }
}
