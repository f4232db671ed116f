use super::{
    Plugin,
    handler::{Given, Payload, dispatch},
};
use crate::{
    exports::inference_results::{Completion, Guest},
    host::types::Error,
    inference::{Answer, Chunk},
};

impl Guest for Plugin {
    fn chunk(handler: String, id: String, payload: String, delta: String) -> Result<(), Error> {
        dispatch!(
            InferenceChunk,
            handler,
            Given(Chunk { id, delta }),
            Payload(payload)
        )
    }

    fn done(
        handler: String,
        id: String,
        payload: String,
        outcome: Result<Completion, Error>,
    ) -> Result<(), Error> {
        dispatch!(
            Inference,
            handler,
            Given(Answer {
                id,
                completion: outcome.map_err(Into::into)
            }),
            Payload(payload)
        )
    }
}
