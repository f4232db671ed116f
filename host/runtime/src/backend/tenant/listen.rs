//! `subscriptions/listen`: one in each child, heard as one.

use std::sync::{Arc, Weak};

use futures_util::{
    StreamExt as _,
    future::join_all,
    stream::{self, BoxStream, SelectAll},
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use vivarium_protocol::{Message, RpcError, code, envelope, jsonrpc, jsonrpc::Params};

use super::{
    Aggregate, Asked, PATIENCE,
    lists::{PROMPTS_CHANGED, RESOURCES_CHANGED, TOOLS_CHANGED},
    members::Child,
    names::split_uri,
};
use crate::session::{
    Handled, Outgoing, Outlet, proxy::set_member, request::raw, subscriptions::Filter,
};

const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

/// Dropping it ends the child's request.
type Heard = BoxStream<'static, Outgoing>;

impl Child {
    fn listen(&self, asked: &Asked, filter: &Filter) -> Heard {
        let uris = filter
            .resource_subscriptions
            .iter()
            .filter_map(|uri| split_uri(uri));
        let own = uris
            .filter(|(prefix, _)| *prefix == self.label.prefix.as_str())
            .map(|(_, uri)| uri)
            .collect();
        let mut params = asked.params.clone();
        set_member(
            &mut params,
            "notifications",
            Filter {
                resource_subscriptions: own,
                ..filter.clone()
            },
        );
        let (outlet, mut receiver) = Outlet::for_response(asked.outlet.flow().account().cloned());
        let label = self.label.clone();
        let outlet = outlet.through(move |message| label.apply(message));
        match self.session.receive(
            &jsonrpc::request(&asked.reply.id, &asked.method, params),
            &outlet,
        ) {
            Handled::Reply(reply) => stream::iter([reply]).boxed(),
            _ => stream::poll_fn(move |context| receiver.poll_recv(context))
                .fuse()
                .boxed(),
        }
    }
}

impl Aggregate {
    pub(super) fn listen(
        self: &Arc<Self>,
        asked: Asked,
        params: Params<'_>,
    ) -> Result<Handled, RpcError> {
        #[derive(Deserialize)]
        struct Listen {
            notifications: Filter,
        }
        let mut filter = params.parse::<Listen>()?.notifications;
        filter
            .resource_subscriptions
            .retain(|uri| split_uri(uri).is_some());
        self.later(asked, async move |this, asked| {
            let meta = json!({envelope::SUBSCRIPTION_ID: asked.reply.id});
            if let Some(refusal) = this
                .input_ended
                .run_until_cancelled(this.relay_news(&asked, &filter))
                .await
            {
                return Some(refusal);
            }
            asked
                .outlet
                .send(this.write(&asked, raw(json!({"_meta": meta}))))
                .await;
            asked.outlet.hint(
                "notifications/cancelled",
                json!({"requestId": asked.reply.id, "_meta": meta}),
            );
            None
        })
    }

    /// Returns only if a child finds fault with the request.
    async fn relay_news(self: &Arc<Self>, asked: &Asked, filter: &Filter) -> Outgoing {
        self.gather().await;
        let mut stirred = self.stirred.subscribe();
        let mut edition = self.state.lock().edition;
        let mut known = Vec::new();
        let mut streams = self.listen_to_newcomers(&mut known, asked, filter);
        let firsts = join_all(
            streams
                .iter_mut()
                .map(async |heard| timeout(PATIENCE, heard.next()).await.ok()?),
        )
        .await;
        let is_fault = |first: &Outgoing| {
            matches!(
                first.error,
                Some(code::INVALID_PARAMS | code::MISSING_CLIENT_CAPABILITY)
            )
        };
        if let Some(refusal) = firsts.into_iter().flatten().find(is_fault) {
            return refusal;
        }
        let send = async |method: &str, mut params: serde_json::Value| {
            params["_meta"] = json!({envelope::SUBSCRIPTION_ID: asked.reply.id});
            asked
                .outlet
                .room()
                .await
                .into_iter()
                .for_each(|room| room.notify(method, &params));
        };
        send(ACKNOWLEDGED, json!({"notifications": filter})).await;
        let lists = [
            (filter.tools_list_changed, TOOLS_CHANGED),
            (filter.prompts_list_changed, PROMPTS_CHANGED),
            (filter.resources_list_changed, RESOURCES_CHANGED),
        ];
        let mut streams: SelectAll<_> = streams.into_iter().collect();
        loop {
            tokio::select! {
                Some(message) = streams.next() => if is_news(&message) { asked.outlet.send(message).await },
                _ = stirred.changed() => {
                    let current = self.state.lock().edition;
                    streams.extend(self.listen_to_newcomers(&mut known, asked, filter));
                    let has_changed = std::mem::replace(&mut edition, current) != current;
                    for (is_wanted, method) in lists {
                        if is_wanted && has_changed {
                            send(method, json!({})).await;
                        }
                    }
                }
            }
        }
    }

    fn listen_to_newcomers(
        &self,
        known: &mut Vec<Weak<Child>>,
        asked: &Asked,
        filter: &Filter,
    ) -> Vec<Heard> {
        let children = self.children();
        let earlier = std::mem::replace(known, children.iter().map(Arc::downgrade).collect());
        let is_new = |child: &&Arc<Child>| {
            !earlier
                .iter()
                .any(|known| known.as_ptr() == Arc::as_ptr(child))
        };
        children
            .iter()
            .filter(is_new)
            .map(|child| child.listen(asked, filter))
            .collect()
    }
}

/// As opposed to the start or the end of one child's listening.
fn is_news(message: &Outgoing) -> bool {
    let parsed = Message::parse(&message.text, usize::MAX);
    matches!(parsed, Ok(Message::Notification { method, .. }) if method != ACKNOWLEDGED && method != "notifications/cancelled")
}
