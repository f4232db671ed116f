//! `resources/read`.

use std::sync::Arc;

use vivarium_protocol::{RpcError, jsonrpc::Params};
use vivarium_sandbox::{ErrorKind, exports::ReadResource};

use super::{NativeRequest, blobs, questions::Asked};
use crate::{
    audit::Verdict,
    backend::rounds::Round,
    delivery::events,
    deployment::calls::CallError,
    session::request::{Answer, Outcome, raw, resource_not_found, uri_of},
};

pub(super) fn read(request: NativeRequest, params: Params<'_>) -> Result<Answer, RpcError> {
    let uri = uri_of(params)?;
    let round = Round::read(&request, params)?;
    Answer::soon(async move {
        let guard = request.guard();
        if uri.starts_with(events::URI) && guard.view().shows_events() {
            let position = request.binding.queue_position(&request);
            events::read(request.context(), guard, position, &request.edge, &uri).await
        } else if let Some(path) = uri.strip_prefix(&*request.edge.blob_base) {
            blobs::read(&request, &uri, path).await
        } else {
            read_from_plugin(&request, &uri, round).await
        }
    })
}

async fn read_from_plugin(request: &NativeRequest, uri: &str, round: Round) -> Outcome {
    let catalog = request.release().await.catalog();
    let Some((resource, variables)) = request.guard().view_of(catalog).find_resource(uri) else {
        request.refuse("", Verdict::Invalid);
        return Err(resource_not_found(uri, "Resource not found"));
    };
    let entry = Arc::new(ReadResource {
        name: resource.name,
        uri: uri.into(),
        variables,
        mime_type: resource.mime_type,
    });
    let feature_set = resource.feature_set.as_ref();
    match request
        .converse(round, feature_set, entry, |_| Ok(()))
        .await
    {
        Ok(Asked::Done(result) | Asked::InputRequired(result)) => raw(result),
        Err(CallError::Failed(failure)) if failure.kind == ErrorKind::NotFound => {
            Err(resource_not_found(uri, failure.message))
        }
        Err(error) => Err(error.into()),
    }
}
