use super::{
    Plugin,
    handler::{Given, dispatch},
};
use crate::{
    exports::hooks::{Guest, Injection, LifecycleEvent, Turn},
    host::types::Error,
};

impl Guest for Plugin {
    fn before_inference(handler: String, turn: Turn) -> Result<Vec<Injection>, Error> {
        Ok(dispatch!(BeforeInference, handler, Given(turn))?
            .into_iter()
            .map(|injection| injection.0)
            .collect())
    }

    fn lifecycle(handler: String, event: LifecycleEvent) -> Result<(), Error> {
        dispatch!(Lifecycle, handler, Given(event))
    }
}
