use serde_json::json;
use vivarium_policy::Name;
use vivarium_protocol::{Edge, json::Object, object};
use wasmtime::Store;

use super::{Entered, Entry, Exports, value};
use crate::{bindings::prompts::Role, guest::Guest, inline::InlineRoom, members::assemble_checked};

/// Renders a prompt. The output is the result of `prompts/get`.
pub struct GetPrompt {
    pub name: Name,
    pub arguments: Vec<(String, String)>,
    pub edge: Edge,
}

impl Entry for GetPrompt {
    type Output = Object;

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Object> {
        let prompt = value!(
            exports
                .prompts()?
                .call_get(&mut *store, &self.name, &self.arguments)
                .await?
        );
        let (roles, content): (Vec<_>, Vec<_>) = prompt
            .messages
            .into_iter()
            .map(|message| (message.role, message.content))
            .unzip();
        // A prompt's message has one block, so it has no place for a copy.
        let checking = store.data_mut().blocks_within(content, InlineRoom::NONE);
        let blocks = value!(checking.await).blocks;
        // Prompts are not among the places where MCPL allows a reference (MCPL §19.4).
        let edge = Edge {
            mcpl: false,
            ..self.edge.clone()
        };
        let messages = roles.into_iter().zip(blocks).map(|(role, mut block)| {
            edge.adapt(&mut block);
            json!({"role": if role == Role::User { "user" } else { "assistant" }, "content": block})
        });
        Ok(assemble_checked(
            object! { "description": prompt.description, "messages": messages.collect::<Vec<_>>(), "resultType": null },
            prompt.extra,
        ))
    }
}
