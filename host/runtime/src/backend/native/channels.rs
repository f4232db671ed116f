//! An agent's channel methods (MCPL §14.3).

use serde_json::{Value, json};
use vivarium_policy::{Handler, HandlerKind};
use vivarium_protocol::{RpcError, code, json::Object, jsonrpc::Params, mcpl::Capability};
use vivarium_sandbox::{
    Declared, ErrorKind,
    exports::{Channel, ChannelMethod},
};

use super::request::{Answer, Request, raw, store_failure};
use crate::dispatch::{CallError, admit};

impl Request {
    pub fn list_channels(self) -> Result<Answer, RpcError> {
        admit(
            &self.session.authority.permit(),
            Some(Capability::ChannelsRegister),
            None,
        )?;
        Answer::soon(async move {
            let declared = Declared::all(&mut self.session.deployment.scope.begin())
                .await
                .map_err(store_failure)?;
            let visible = self
                .session
                .visible_channels(declared, &self.session.authority.permit());
            raw(json!({"channels": visible.values().collect::<Vec<_>>()}))
        })
    }

    pub fn use_channel(
        self,
        method: ChannelMethod,
        params: Params<'_>,
    ) -> Result<Answer, RpcError> {
        let capability = match method {
            ChannelMethod::Open | ChannelMethod::Close => Capability::ChannelsLifecycle,
            ChannelMethod::Publish => Capability::ChannelsPublish,
            ChannelMethod::Chunk | ChannelMethod::Complete => Capability::ChannelsStreaming,
            ChannelMethod::Acknowledge => Capability::ChannelsAcknowledge,
            ChannelMethod::Typing => Capability::ChannelsTyping,
        };
        admit(&self.session.authority.permit(), Some(capability), None)?;
        let params: Object = params.parse()?;
        if method == ChannelMethod::Publish
            && !params
                .get("content")
                .is_some_and(|content| content.is_array() || content.is_string())
        {
            return Err(RpcError::invalid_params(
                "Invalid params: `content` must be a list of content blocks",
            ));
        }
        Answer::soon(async move {
            let _in_order = self.session.channel_lane.lock().await;
            let handler = self.channel_handler(method, &params).await?;
            let data = json!({"channelId": params.get("channelId")});
            let order = self.order(Some(capability), handler.feature_set.as_ref());
            let failure = match self
                .session
                .deployment
                .call(
                    order,
                    Channel {
                        handler: handler.name.clone(),
                        method,
                        params,
                    },
                )
                .await
            {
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

    /// The handler that declared the channel; or, to open a new one, the handler of its type.
    async fn channel_handler(
        &self,
        method: ChannelMethod,
        params: &Object,
    ) -> Result<Handler, RpcError> {
        let (release, text) = (self.session.deployment.release(), |key| {
            params.get(key).and_then(Value::as_str)
        });
        let Some(id) = text("channelId") else {
            let kind = text("type").filter(|_| method == ChannelMethod::Open);
            let kind = kind.ok_or_else(|| {
                RpcError::invalid_params("Invalid params: `channelId` must be a string")
            })?;
            let unknown = || {
                RpcError::new(
                    code::CHANNEL_OPEN_FAILED,
                    format!("The plugin has no channels of the type {kind:.64}"),
                )
            };
            return release
                .surface
                .handler(HandlerKind::Channel, kind)
                .cloned()
                .ok_or_else(unknown);
        };
        let refuse = |code, why: &str| {
            RpcError::new(code, format!("{why} {id:.200}")).with_data(json!({"channelId": id}))
        };
        let channel = match Declared::get(&mut self.session.deployment.scope.begin(), id).await {
            Err(vivarium_store::Error::Invalid(_)) => None,
            found => found.map_err(store_failure)?,
        };
        let found = channel.and_then(|channel| {
            Some((
                release
                    .surface
                    .handler(HandlerKind::Channel, &channel.handler)?,
                channel,
            ))
        });
        let (handler, channel) =
            found.ok_or_else(|| refuse(code::UNKNOWN_CHANNEL, "Unknown channel"))?;
        if !self
            .session
            .authority
            .permit()
            .enables(handler.feature_set.as_deref())
        {
            return Err(refuse(
                code::CHANNEL_NOT_PERMITTED,
                "This session has not enabled the feature set of the channel",
            ));
        }
        if method == ChannelMethod::Publish && channel.is("inbound") {
            return Err(refuse(
                code::CHANNEL_NOT_PERMITTED,
                "Nothing can be published to the inbound channel",
            ));
        }
        Ok(handler.clone())
    }
}
