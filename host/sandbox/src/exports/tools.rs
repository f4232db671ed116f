use serde_json::{Value, value::RawValue};
use vivarium_protocol::{
    Block,
    json::{self, Object},
};
use vivarium_store::Checkpoint;
use wasmtime::Store;

use super::{Entered, Entry, Exports, library, value};
use crate::{content, guest::Guest};

pub struct Tool {
    pub name: String,
    pub arguments: String,
    /// The request's other parameters, as a JSON object.
    pub extra: Option<String>,
}

pub struct ToolResult {
    pub content: Vec<Block>,
    pub structured: Option<Value>,
    /// The structured result as it was written, if it has an integer that a `Value` rounds.
    pub verbatim: Option<Box<RawValue>>,
    pub extra: Object,
    pub checkpoint: Option<Checkpoint>,
}

impl Entry for Tool {
    type Output = Box<ToolResult>;

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Box<ToolResult>> {
        if let Some(function) = store
            .data()
            .surface
            .library
            .functions
            .get(&*self.name)
            .cloned()
        {
            // The future is boxed, so that other calls do not carry its state.
            let result = Box::pin(library::call(
                &exports.instance,
                store,
                &function,
                &self.arguments,
            ))
            .await?;
            return Ok(result.map(Box::new));
        }
        let result = value!(
            exports
                .tools()?
                .call_call(&mut *store, &self.name, &self.arguments, &self.extra)
                .await?
        );
        let inexact = result
            .structured
            .as_deref()
            .filter(|text| json::rounded_integer(text).is_some());
        let verbatim = value!(
            inexact
                .map(|text| content::parse("The structured result", text))
                .transpose()
        );
        Ok(Ok(Box::new(ToolResult {
            verbatim,
            content: value!(store.data_mut().blocks(result.content).await).blocks,
            structured: value!(
                result
                    .structured
                    .map(|text| content::parse("The structured result", &text))
                    .transpose()
            ),
            extra: value!(content::result_extra(result.extra)),
            checkpoint: value!(store.data_mut().call().checkpoint().await).cloned(),
        })))
    }
}
