//! JSON-RPC batches, which MCP 2025-03-26 alone has.

use serde_json::value::RawValue;
use tokio_util::task::TaskTracker;
use vivarium_protocol::{Edge, Revision, RpcError};

use super::{Handled, Outgoing, Outlet};

const MAX_MESSAGES: usize = 256;

pub(super) fn is_allowed(edge: &Edge) -> bool {
    edge.revision == Revision::V2025_03_26 && !edge.mcpl
}

/// Gives None unless the text is a batch.
pub(super) fn receive(
    text: &str,
    outlet: &Outlet,
    tasks: &TaskTracker,
    receive_one: impl Fn(&str, &Outlet) -> Handled,
) -> Option<Handled> {
    if !text.trim_start().starts_with('[') {
        return None;
    }
    let messages: Vec<&RawValue> = serde_json::from_str(text).ok()?;
    if !(1..=MAX_MESSAGES).contains(&messages.len()) {
        let error = RpcError::invalid_request(format!("A batch has 1 to {MAX_MESSAGES} messages"));
        return Some(Handled::Reply(Outgoing::error(None, &error)));
    }
    let (inner, mut receiver) = Outlet::for_response(outlet.flow().account().cloned());
    // Responses wait here for the last of them. They count, but hold up no call of the batch.
    let (gathered, _) = Outlet::for_response(outlet.flow().account().cloned());
    let (mut responses, mut owed) = (Vec::new(), 0);
    for message in messages {
        match receive_one(message.get(), &inner) {
            Handled::Reply(reply) => responses.push(gathered.count(reply)),
            Handled::Later => owed += 1,
            Handled::Done => {}
        }
    }
    if responses.is_empty() && owed == 0 {
        return Some(Handled::Done);
    }
    let outlet = outlet.clone();
    tasks.spawn(async move {
        // A cancelled request is never answered, but drops its outlet like the rest.
        while let Some(message) = receiver.recv().await {
            if message.is_response {
                responses.push(gathered.count(message))
            } else {
                outlet.send(message).await
            }
        }
        if !responses.is_empty() {
            outlet.send(join(responses)).await;
        }
    });
    Some(Handled::Later)
}

/// Each response is freed as it is copied.
fn join(responses: Vec<Outgoing>) -> Outgoing {
    let mut text = String::with_capacity(
        responses
            .iter()
            .map(|response| response.text.len() + 1)
            .sum::<usize>()
            + 1,
    );
    for response in responses {
        text.push(if text.is_empty() { '[' } else { ',' });
        text.push_str(&response.text);
    }
    text.push(']');
    Outgoing::response(text)
}
