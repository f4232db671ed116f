use vivarium_policy::Name;
use vivarium_protocol::{json::Object, object};
use wasmtime::Store;

use super::{Entered, Entry, Exports, value};
use crate::{
    DeclaredChannel,
    bindings::channel_handler::{Acknowledgement, Draft, DraftProgress, Opening, Publication},
    guest::Guest,
    members::{Members, assemble},
};

/// One of an agent's channel methods. Its output is that method's result.
pub struct Channel {
    pub handler: Name,
    pub method: ChannelMethod,
    pub params: Object,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelMethod {
    Open,
    Close,
    Publish,
    Chunk,
    Complete,
    Acknowledge,
    Typing,
}

impl Entry for Channel {
    type Output = Object;

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Object> {
        let export = exports.channel_handler()?;
        let handler = &self.handler;
        let mut params = Members::of(&self.params);
        let named = params.take::<String>("channelId");
        let channel_id = named.clone().unwrap_or_default();
        Ok(match self.method {
            ChannelMethod::Open => {
                params.text("type");
                let opening = Opening {
                    channel_id: named,
                    address: params.json("address"),
                    metadata: params.json("metadata"),
                    extra: params.extra(),
                };
                let opened = value!(export.call_open(&mut *store, handler, &opening).await?);
                let (id, channel) = value!(DeclaredChannel::new(handler, opened.channel));
                let result = object! { "channel": channel.descriptor };
                value!(
                    store
                        .data_mut()
                        .store_channels(handler, [(id, channel)].into(), false)
                        .await
                );
                assemble(result, opened.extra)
            }
            ChannelMethod::Close => export
                .call_close(store, handler, &channel_id)
                .await?
                .map(|()| object! { "closed": true }),
            ChannelMethod::Publish => {
                let (conversation_id, thread_id) =
                    (params.take("conversationId"), params.take("threadId"));
                let content = params.content();
                value!(params.require_taken("content"));
                let publication = Publication {
                    channel_id,
                    conversation_id,
                    thread_id,
                    content,
                    extra: params.extra(),
                };
                let published = value!(export.call_publish(store, handler, &publication).await?);
                assemble(
                    object! { "delivered": true, "messageId": published.message_id },
                    published.extra,
                )
            }
            ChannelMethod::Chunk | ChannelMethod::Complete => {
                let progress = match self.method {
                    ChannelMethod::Chunk => DraftProgress::Chunk((
                        params.take("index").unwrap_or(0),
                        params.text("delta"),
                    )),
                    _ => DraftProgress::Complete(params.content()),
                };
                let (inference_id, conversation_id) =
                    (params.text("inferenceId"), params.take("conversationId"));
                let draft = Draft {
                    channel_id,
                    inference_id,
                    conversation_id,
                    progress,
                    extra: params.extra(),
                };
                export
                    .call_preview(store, handler, &draft)
                    .await?
                    .map(|()| Object::new())
            }
            ChannelMethod::Acknowledge => {
                let (message_id, intent, value) = (
                    params.text("messageId"),
                    params.take("intent"),
                    params.take("value"),
                );
                let acknowledgement = Acknowledgement {
                    channel_id,
                    message_id,
                    intent,
                    value,
                    extra: params.extra(),
                };
                let representation = value!(
                    export
                        .call_acknowledge(store, handler, &acknowledgement)
                        .await?
                );
                assemble(
                    object! { "acknowledged": true, "representation": representation },
                    None,
                )
            }
            ChannelMethod::Typing => {
                let is_typing = params.text("op") != "stop";
                value!(params.require_taken("op"));
                export
                    .call_typing(store, handler, &channel_id, is_typing)
                    .await?
                    .map(|()| Object::new())
            }
        })
    }
}
