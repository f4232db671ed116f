//! The messages of one `subscriptions/listen`, which are the same at every endpoint.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{List, Method, RpcError, envelope, json::Object, jsonrpc::Params, object};

use crate::session::{
    Outlet,
    request::{Answer, Request, raw},
};

/// What a client wants to hear of.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListenFilter {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tools_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    prompts_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    resources_list_changed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_subscriptions: Vec<String>,
    /// These are never acknowledged, since tasks are polled.
    #[serde(skip_serializing)]
    pub(super) task_ids: Vec<String>,
}

impl ListenFilter {
    pub fn read(params: Params<'_>) -> Result<Self, RpcError> {
        #[derive(Deserialize)]
        struct Listen {
            notifications: ListenFilter,
        }
        Ok(params.parse::<Listen>()?.notifications)
    }

    pub fn lists(&self) -> Vec<List> {
        let wanted = [
            self.tools_list_changed,
            self.prompts_list_changed,
            self.resources_list_changed,
        ];
        let lists = List::ANNOUNCED.into_iter().zip(wanted);
        lists.filter_map(|(list, is)| is.then_some(list)).collect()
    }
}

/// Sends the notifications of one request, each of which names it.
#[derive(Clone)]
pub(crate) struct Listener {
    outlet: Outlet,
    meta: Value,
}

impl Listener {
    /// Answers with a graceful end once `listen` has returned, unless that refuses the request.
    pub fn answer<F>(
        request: Request,
        listen: impl FnOnce(Request, Self) -> F,
    ) -> Result<Answer, RpcError>
    where
        F: Future<Output = Result<(), RpcError>> + Send + 'static,
    {
        let meta = json!({envelope::SUBSCRIPTION_ID: request.id});
        let farewell = json!({"requestId": request.id, "_meta": meta});
        let (outlet, cancel) = (request.outlet.clone(), request.cancel.clone());
        let listener = Self {
            outlet: outlet.clone(),
            meta: meta.clone(),
        };
        let listening = listen(request, listener);
        let ended = CancellationToken::new();
        let has_ended = ended.clone();
        let outcome = async move {
            listening.await?;
            ended.cancel();
            raw(json!({"_meta": meta}))
        };
        // This follows the result, so that the client sees a graceful end. On HTTP the result has
        // closed the stream.
        Answer::in_order(outcome, move || {
            if has_ended.is_cancelled() && !cancel.is_cancelled() {
                outlet.hint(Method::Cancelled, farewell);
            }
        })
    }

    pub async fn acknowledge(&self, filter: &ListenFilter) {
        let params = object! { "notifications": filter };
        self.notify(Method::ListenAcknowledged, params).await;
    }

    pub async fn notify(&self, method: Method, mut params: Object) {
        params.insert("_meta".into(), self.meta.clone());
        if let Some(slot) = self.outlet.reserve().await {
            slot.notify(method, params);
        }
    }
}
