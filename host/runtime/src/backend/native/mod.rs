//! The backend for a plugin that implements our WIT, or is a library component. The host answers
//! for it from its catalog, and enters a guest once for each call.

mod blobs;
mod channels;
mod hooks;
mod lists;
mod prompts;
mod questions;
mod request;
mod request_state;
mod resources;
mod rollback;
mod tools;

use std::sync::Arc;

use vivarium_protocol::{Edge, Method, RpcError, jsonrpc::Params};

use self::{channels::Channels, hooks::Hooks, request::NativeRequest};
use crate::session::{
    Binding,
    request::{Answer, Request, raw},
};

pub(crate) struct Native {
    binding: Arc<Binding>,
    hooks: Arc<Hooks>,
    channels: Arc<Channels>,
}

impl Native {
    pub(super) fn new(binding: &Arc<Binding>) -> Arc<Self> {
        Arc::new(Self {
            binding: binding.clone(),
            hooks: Arc::default(),
            channels: Arc::default(),
        })
    }

    pub(super) fn binding(&self) -> &Arc<Binding> {
        &self.binding
    }

    pub(super) fn open(&self, edge: &Edge) -> Result<Answer, RpcError> {
        self.binding.begin();
        let result = self
            .binding
            .introduction(edge.revision)
            .result(edge.revision);
        // An MCPL agent becomes a subscriber with its first grant.
        if edge.mcpl {
            return Answer::now(result);
        }
        let enrollment = self.binding.enrollment.clone();
        Answer::soon(async move {
            enrollment.enrol().await;
            raw(result)
        })
    }

    pub(super) fn take(&self, request: Request, params: Params<'_>) -> Result<Answer, RpcError> {
        let request = NativeRequest::new(&self.binding, request);
        match request.method {
            Method::CallTool => tools::call(request, params),
            Method::GetPrompt => prompts::get(request, params),
            Method::ReadResource => resources::read(request, params),
            Method::Complete => prompts::complete(request, params),
            Method::Discover => {
                let revision = request.edge.revision;
                Answer::now(self.binding.introduction(revision).result(revision))
            }
            Method::BeforeInference => hooks::before_inference(request, params),
            Method::Lifecycle => self.hooks.lifecycle(request, params),
            Method::RollBack => rollback::roll_back(request, params),
            Method::ListChannels => channels::list(request),
            method => match method.list() {
                Some(list) => lists::list(request, list, params),
                None => self.channels.take(request, params),
            },
        }
    }
}
