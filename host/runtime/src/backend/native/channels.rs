//! An agent's channel methods (MCPL §14.3).

use std::sync::Arc;

use serde_json::{Value, json};
use vivarium_policy::{Handler, HandlerKind};
use vivarium_protocol::{Method, RpcError, code, json::Object, jsonrpc::Params};
use vivarium_sandbox::{
    DeclaredChannel, ErrorKind,
    exports::{Channel, ChannelMethod},
};

use super::NativeRequest;
use crate::{
    deployment::calls::CallError,
    session::request::{Answer, raw, store_failure},
};

/// Has a session's calls to channels take turns, whatever the plugin's concurrency.
#[derive(Default)]
pub(super) struct Channels(tokio::sync::Mutex<()>);

pub(super) fn list(request: NativeRequest) -> Result<Answer, RpcError> {
    Answer::soon(async move {
        let mut transaction = request.context().scope.begin();
        let registry = &request.binding.outbound.channels;
        let ticket = request.guard().hold(request.method, None)?;
        let visible = registry.visible(&mut transaction, ticket.permit()).await;
        let channels: Vec<_> = visible.map_err(store_failure)?.into_values().collect();
        raw(json!({"channels": channels}))
    })
}

impl Channels {
    pub fn take(
        self: &Arc<Self>,
        request: NativeRequest,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let method = match request.method {
            Method::OpenChannel => ChannelMethod::Open,
            Method::CloseChannel => ChannelMethod::Close,
            Method::Publish => ChannelMethod::Publish,
            Method::OutgoingChunk => ChannelMethod::Chunk,
            Method::OutgoingComplete => ChannelMethod::Complete,
            Method::Acknowledge => ChannelMethod::Acknowledge,
            Method::Typing => ChannelMethod::Typing,
            _ => return Err(request.unknown_method()),
        };
        let params: Object = params.parse()?;
        let content = params.get("content");
        if method == ChannelMethod::Publish
            && !content.is_some_and(|it| it.is_array() || it.is_string())
        {
            return Err(RpcError::invalid_params(
                "Invalid params: `content` must be a list of content blocks",
            ));
        }
        let this = self.clone();
        Answer::soon(async move {
            let _in_order = this.0.lock().await;
            let handler = find_handler(&request, method, &params).await?;
            let data = json!({"channelId": params.get("channelId")});
            let entry = Channel {
                handler: handler.name.clone(),
                method,
                params,
            };
            let failure = match request.call(&handler, entry).await {
                Ok(result) => return raw(result),
                Err(CallError::Failed(failure)) => failure,
                Err(error) => return Err(error.into()),
            };
            let code = match (failure.kind, method) {
                (ErrorKind::Denied, _) => code::CHANNEL_NOT_PERMITTED,
                (_, ChannelMethod::Open) => code::CHANNEL_OPEN_FAILED,
                (_, ChannelMethod::Acknowledge) => {
                    return raw(json!({"acknowledged": false, "reason": failure.message}));
                }
                (ErrorKind::NotFound, _) => code::UNKNOWN_CHANNEL,
                (ErrorKind::Invalid, _) => code::INVALID_PARAMS,
                _ => code::INTERNAL_ERROR,
            };
            Err(RpcError::new(code, failure.message).with_data(data))
        })
    }
}

/// Finds the handler that declared the channel, or, to open a new one, the handler of its type.
async fn find_handler(
    request: &NativeRequest,
    method: ChannelMethod,
    params: &Object,
) -> Result<Handler, RpcError> {
    let release = request.context().release();
    let handler_of = |name: &str| release.surface.handler(HandlerKind::Channel, name);
    let text = |key| params.get(key).and_then(Value::as_str);
    let Some(id) = text("channelId") else {
        let Some(kind) = text("type").filter(|_| method == ChannelMethod::Open) else {
            let message = "Invalid params: `channelId` must be a string";
            return Err(RpcError::invalid_params(message));
        };
        return handler_of(kind).cloned().ok_or_else(|| {
            let message = format!("The plugin has no channels of the type {kind:.64}");
            RpcError::new(code::CHANNEL_OPEN_FAILED, message)
        });
    };
    let refuse = |code, why: &str| {
        let error = RpcError::new(code, format!("{why} {id:.200}"));
        Err(error.with_data(json!({"channelId": id})))
    };
    let channel = match DeclaredChannel::get(&mut request.context().scope.begin(), id).await {
        Err(vivarium_store::Error::Invalid(_)) => None,
        found => found.map_err(store_failure)?,
    };
    let found = channel.and_then(|channel| Some((handler_of(&channel.handler)?, channel)));
    let Some((handler, channel)) = found else {
        return refuse(code::UNKNOWN_CHANNEL, "Unknown channel");
    };
    if !request.guard().view().shows(handler.feature_set.as_ref()) {
        let why = "This session has not enabled the feature set of the channel";
        return refuse(code::CHANNEL_NOT_PERMITTED, why);
    }
    if method == ChannelMethod::Publish && channel.is("inbound") {
        let why = "Nothing can be published to the inbound channel";
        return refuse(code::CHANNEL_NOT_PERMITTED, why);
    }
    Ok(handler.clone())
}
