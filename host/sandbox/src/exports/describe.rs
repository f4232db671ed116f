use vivarium_policy::{Handler, HandlerKind, Surface};
use wasmtime::Store;

use super::{Entered, Entry, Exports};
use crate::{
    Failure,
    bindings::describe,
    guest::Guest,
    imports::offering::{name, offering},
};

pub struct Describe;

impl Entry for Describe {
    type Output = Surface;

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Surface> {
        Ok(surface(exports.describe()?.call_describe(store).await?))
    }
}

fn surface(surface: describe::Surface) -> Result<Surface, Failure> {
    Ok(Surface {
        offering: offering(
            surface.tools,
            surface.prompts,
            surface.resources,
            surface.templates,
        )?,
        handlers: surface
            .handlers
            .into_iter()
            .map(handler)
            .collect::<Result<_, _>>()?,
        ..Surface::default()
    })
}

fn handler(handler: describe::Handler) -> Result<Handler, Failure> {
    let kind = match handler.kind {
        describe::HandlerKind::Start => HandlerKind::Start,
        describe::HandlerKind::Timer => HandlerKind::Timer,
        describe::HandlerKind::Webhook => HandlerKind::Webhook,
        describe::HandlerKind::Response => HandlerKind::Response,
        describe::HandlerKind::Socket => HandlerKind::Socket,
        describe::HandlerKind::BeforeInference => HandlerKind::BeforeInference,
        describe::HandlerKind::Lifecycle => HandlerKind::Lifecycle,
        describe::HandlerKind::Inference => HandlerKind::Inference,
        describe::HandlerKind::InferenceChunk => HandlerKind::InferenceChunk,
        describe::HandlerKind::Channel => HandlerKind::Channel,
        describe::HandlerKind::ResourceList => HandlerKind::ResourceList,
        describe::HandlerKind::Completion => HandlerKind::Completion,
        describe::HandlerKind::Other(kind) => {
            return Err(Failure::invalid(format!(
                "This host knows no handler of the kind {kind:?}"
            )));
        }
    };
    Ok(Handler {
        kind,
        name: name(handler.name)?,
        feature_set: handler.feature_set.map(name).transpose()?,
    })
}
