//! `subscriptions/listen`: one in each child, heard as one.

use std::sync::{Arc, Weak};

use futures_util::{
    StreamExt as _,
    future::join_all,
    stream::{self, BoxStream, SelectAll},
};
use tokio::{sync::oneshot, time::timeout};
use tokio_util::sync::CancellationToken;
use vivarium_protocol::{Id, Method, RpcError, code, envelope, json::Object, jsonrpc::Params};

use super::{PATIENCE, WaitingSlot, child::Child, children::Children, names::split_uri};
use crate::{
    members::{Members, set_member},
    session::{
        Agent, Outgoing, Outlet,
        request::{Answer, Outcome, Request},
        subscriptions::{ListenFilter, Listener},
    },
};

pub(super) fn answer(
    agent: &Arc<Agent>,
    children: &Arc<Children>,
    slot: WaitingSlot,
    request: Request,
    params: Params<'_>,
) -> Result<Answer, RpcError> {
    let mut filter = ListenFilter::read(params)?;
    filter
        .resource_subscriptions
        .retain(|uri| split_uri(uri).is_some());
    let mut listening = Listening {
        id: request.id.clone().ok_or_else(|| request.unknown_method())?,
        children: children.clone(),
        outlet: request.outlet.clone(),
        params: params.parse()?,
        filter,
        known: Vec::new(),
    };
    let agent = agent.clone();
    Listener::answer(request, move |request, listener| async move {
        let running = agent
            .input_ended
            .run_until_cancelled(listening.run(&listener));
        slot.hold(&request, running).await?.map_or(Ok(()), Err)
    })
}

/// The agent's one request.
struct Listening {
    id: Id,
    children: Arc<Children>,
    outlet: Outlet,
    params: Members,
    filter: ListenFilter,
    /// The children that have been asked.
    known: Vec<Weak<Child>>,
}

/// One child's request, which ends when `news` is dropped.
struct ChildListening {
    child: Arc<Child>,
    acknowledged: CancellationToken,
    outcome: oneshot::Receiver<Outcome>,
    news: BoxStream<'static, Outgoing>,
}

impl Listening {
    /// Returns only if a child finds fault with the request.
    async fn run(&mut self, listener: &Listener) -> RpcError {
        self.children.gather().await;
        let mut changes = self.children.changes();
        let mut edition = self.children.edition();
        let mut first = self.ask_newcomers();
        let faults = join_all(first.iter_mut().map(ChildListening::fault)).await;
        if let Some(fault) = faults.into_iter().flatten().next() {
            return fault;
        }
        listener.acknowledge(&self.filter).await;
        let mut news: SelectAll<_> = first.into_iter().map(|it| it.news).collect();
        loop {
            tokio::select! {
                Some(message) = news.next() => self.outlet.send(message).await,
                _ = changes.changed() => {
                    let known = std::mem::replace(&mut edition, self.children.edition());
                    news.extend(self.ask_newcomers().into_iter().map(|it| it.news));
                    if known != edition {
                        for list in self.filter.lists() {
                            listener.notify(list.changed(), Object::new()).await;
                        }
                    }
                }
            }
        }
    }

    fn ask_newcomers(&mut self) -> Vec<ChildListening> {
        let children = self.children.all();
        let earlier = std::mem::replace(
            &mut self.known,
            children.iter().map(Arc::downgrade).collect(),
        );
        let is_new =
            |child: &Arc<Child>| !earlier.iter().any(|it| it.as_ptr() == Arc::as_ptr(child));
        children
            .into_iter()
            .filter(is_new)
            .map(|it| self.ask(it))
            .collect()
    }

    fn ask(&self, child: Arc<Child>) -> ChildListening {
        let mut filter = self.filter.clone();
        let uris = self
            .filter
            .resource_subscriptions
            .iter()
            .filter_map(|uri| split_uri(uri));
        let own = uris.filter(|(prefix, _)| *prefix == child.prefix());
        filter.resource_subscriptions = own.map(|(_, uri)| uri).collect();
        let mut params = self.params.clone();
        set_member(&mut params, "notifications", filter);

        let (outlet, mut receiver) = Outlet::for_response(self.outlet.flow().account().cloned());
        let acknowledged = CancellationToken::new();
        let (label, signal) = (child.label.clone(), acknowledged.clone());
        // The start and the end of one child's listening are no news to the agent.
        let outlet = outlet.through(move |message| match message.method {
            Method::ListenAcknowledged => {
                signal.cancel();
                None
            }
            Method::Cancelled => None,
            _ => label.message(message),
        });
        ChildListening {
            outcome: child
                .session()
                .request_through(&self.id, Method::Listen, params, &outlet),
            child,
            acknowledged,
            news: stream::poll_fn(move |context| receiver.poll_recv(context)).boxed(),
        }
    }
}

impl ChildListening {
    /// Waits a moment for the child to begin. Gives its error if that is a fault of the request.
    async fn fault(&mut self) -> Option<RpcError> {
        let ended = self.acknowledged.run_until_cancelled(&mut self.outcome);
        let outcome = timeout(PATIENCE, ended).await.ok()??.ok()?;
        let error = envelope::restate(self.child.label.outcome(outcome).err()?);
        matches!(
            error.code,
            code::INVALID_PARAMS | code::MISSING_CLIENT_CAPABILITY
        )
        .then_some(error)
    }
}
