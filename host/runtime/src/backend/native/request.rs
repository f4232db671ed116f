//! A request on its way to becoming a call into the guest.

use std::{ops::Deref, sync::Arc};

use vivarium_policy::{Handler, HandlerKind, Name};
use vivarium_protocol::Need;

use crate::{
    audit::{Audited, Verdict},
    deployment::{
        Context, Release,
        calls::{CallError, CallOptions, Dispatcher},
    },
    session::{Binding, guard::Guard, observer::RequestObserver, request::Request, tasks::Task},
};

pub(super) struct NativeRequest {
    pub binding: Arc<Binding>,
    /// The task that the call becomes if it lasts, for a client that takes tasks.
    pub task: Option<Arc<Task>>,
    request: Request,
}

impl Deref for NativeRequest {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl NativeRequest {
    pub fn new(binding: &Arc<Binding>, request: Request) -> Self {
        Self {
            binding: binding.clone(),
            task: None,
            request,
        }
    }

    pub fn context(&self) -> &Context {
        self.binding.context()
    }

    pub fn guard(&self) -> &Guard {
        &self.binding.guard
    }

    pub fn dispatcher(&self) -> &Dispatcher {
        &self.binding.deployment.dispatcher
    }

    /// The release in force, with a dynamic plugin's latest offering.
    pub async fn release(&self) -> Arc<Release> {
        self.binding.deployment.offering.refresh().await
    }

    /// The handlers of a kind that exist for the session.
    pub fn handlers(&self, kind: HandlerKind) -> Vec<Handler> {
        self.guard()
            .view()
            .handlers(&self.context().release(), kind)
    }

    /// Audits the request as one that did not get as far as a call.
    pub fn refuse(&self, name: &str, verdict: Verdict) {
        self.guard().audit_refusal(self, name, verdict);
    }

    /// The options of a call under the session's permit, on behalf of its subscriber.
    pub fn options<'a>(&'a self, feature_set: Option<&'a Name>) -> CallOptions<'a> {
        let (binding, guard) = (&self.binding, self.guard());
        CallOptions {
            capability: match self.method.need() {
                Need::Capability(capability) => Some(capability),
                Need::Nothing | Need::AnyHookCapability => None,
            },
            // What a transient subscriber sets in motion outlives it, so it belongs to nobody.
            caller: (!guard.is_transient()).then(|| guard.caller().clone()),
            agent: Some(guard.subscriber()),
            parent: self.parent.as_deref(),
            model: binding.model.get(),
            observer: RequestObserver::of(self, &binding.agent, self.task.as_ref()),
            position: binding.queue_position(self),
            ..CallOptions::new(guard.authority(), feature_set, &self.cancel)
        }
    }

    /// Runs a handler that asks no questions.
    pub async fn call<E: Audited>(
        &self,
        handler: &Handler,
        entry: E,
    ) -> Result<E::Output, CallError> {
        let options = self.options(handler.feature_set.as_ref());
        self.dispatcher().call(options, entry).await
    }
}
